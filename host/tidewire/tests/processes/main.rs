//! The host library between real processes, on shm and on tcp.
//!
//! A test runs its own binary again for each other process. With `TIDEWIRE_TEST_DRIVER`, the tests
//! that run on each driver use that one alone.

mod access;
mod cancelling;
mod choice;
mod crowds;
mod deaths;
mod forks;
mod frozen;
mod imports;
mod links;
mod origin;
mod pulls;
mod revocation;
mod room;
