//! The one loopback network of this process.

use crate::base::{lock, random};
use crate::memory::Bytes;
use crate::{Error, Result};
use std::sync::{Mutex, OnceLock};
use tidewire_core::driver::Fabric;
use tidewire_loopback::{Profile, Share};

/// It has room for this many lane ends and regions, among all workers.
type Network = tidewire_loopback::Network<Bytes, 2048, 8192>;

static NETWORK: Mutex<Network> = Mutex::new(Network::new());

pub(crate) type Port = tidewire_loopback::Port<Process>;

pub(crate) struct Process;

impl Share for Process {
    type Network = Network;

    fn with<R>(&self, act: impl FnOnce(&mut Network) -> R) -> R {
        act(&mut lock(&NETWORK))
    }
}

pub(super) fn open() -> Result<Port> {
    static SCOPE: OnceLock<u64> = OnceLock::new();
    let random = random()?;
    // A forked child has a network of its own.
    let fabric = Fabric::local(SCOPE.get_or_init(|| random) ^ u64::from(std::process::id()));
    Port::new(Process, Profile { fabric, ..Profile::OUT_OF_ORDER })
        .map_err(|error| Error::Driver(error.to_string()))
}
