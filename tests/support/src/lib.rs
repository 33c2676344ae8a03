//! What the tests of Tidewire's crates share. It is never published, so they depend on it by path alone.
//!
//! | To test | Use | Feature |
//! | --- | --- | --- |
//! | Two workers that one thread drives | `workers::Pair`, or `device_memory::DevicePair` | `host` |
//! | Engines | `engines::connect`, or `engines::EnginePair` | `host` |
//! | Several processes | `process`, and `target` for the one that serves | `host` |
//! | Two rails of an RDMA driver | `rdma::RailPair` | `rdma` |
//! | Parsers, with any input | `fuzzing` | `fuzzing` |
//! | Anything on the NIC model | [`nic_model`], or in a benchmark [`stepped_nic`] | |
//!
//! Workers and engines take their driver and devices from the environment, as `settings` describes.

#![allow(missing_docs, reason = "only the tests of this repository use it")]

#[cfg(feature = "host")]
pub mod cancelling;
#[cfg(feature = "host")]
pub mod device_memory;
#[cfg(feature = "host")]
pub mod engines;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod nic_model;
#[cfg(feature = "host")]
pub mod process;
#[cfg(feature = "rdma")]
pub mod rdma;
pub mod seccomp;
#[cfg(feature = "host")]
pub mod settings;
pub mod stepped_nic;
#[cfg(feature = "host")]
pub mod target;
#[cfg(feature = "host")]
pub mod workers;

use std::time::Duration;

/// How long a test waits before it calls something lost. It is long enough for an emulated guest.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Random bytes that depend only on the seed.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
