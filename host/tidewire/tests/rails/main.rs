//! Hosts with several NICs and GPUs, each test on a NIC model of its own. Two workers in one process stand for two hosts.

mod fallback;
mod nearest;
mod pairing;
mod parts;
mod rig;
