//! `tidewire bench` and `tidewire check`, run as a user runs them.

mod bench;
mod check;
mod cluster;
mod ends;
mod long_runs;
mod perftest;
mod program;
