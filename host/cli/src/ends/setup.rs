//! How an end opens its worker.

use super::Memory;
use anyhow::Result;
use std::net::SocketAddr;
use tidewire::{Builder, Driver, Worker};

/// The settings of an end, from which it can open any number of workers.
#[derive(Clone)]
pub struct Setup {
    pub builder: Builder,
    pub gpu: Option<u32>,
}

/// A worker that has no link yet.
pub struct Opened {
    pub worker: Worker,
    pub(super) memory: Memory,
    pub(super) setup: Setup,
}

impl Setup {
    /// The same with only this RDMA port, and no other driver to stand in for it.
    pub fn on_port(&self, port: &str, driver: Driver) -> Result<Self> {
        Ok(Self { builder: self.builder.clone().set("devices", port)?.driver(driver), ..*self })
    }

    /// The same for a server. That exposes only scratch memory, and its client may know no more than its port.
    pub fn listening(&self, address: SocketAddr) -> Self {
        Self { builder: self.builder.clone().listen(address).open_to_all(true), ..*self }
    }

    pub fn open(&self) -> Result<Opened> {
        let mut worker = self.builder.clone().build()?;
        let memory = Memory::new(&mut worker, self.gpu)?;
        Ok(Opened { worker, memory, setup: self.clone() })
    }
}
