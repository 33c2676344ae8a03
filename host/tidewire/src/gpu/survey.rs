//! A machine's GPUs, and how NICs would reach them.

use super::context::Device;
use super::driver;
use crate::base::far_nics;
use crate::{PciAddress, Result};
use std::fmt;

/// One GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its number in this process.
    pub ordinal: u32,
    /// Its model.
    pub name: String,
    /// Where it is on the bus.
    pub pci_address: PciAddress,
    /// The names of the NICs that are nearest to it. There are none if sysfs does not know the GPU.
    pub nearest_nics: Vec<String>,
    /// The way of registering its memory that is tried first.
    pub registration: Registration,
}

/// How NICs are given a GPU's memory. One that refuses a way is tried with the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Registration {
    /// The driver exports it as a dma-buf.
    DmaBuf,
    /// By its address, through a peer-memory module that is loaded.
    PeerMemory,
    /// Not at all, so its bytes pass through pinned host memory.
    Staged,
}

impl fmt::Display for Registration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::DmaBuf => "dma-buf",
            Self::PeerMemory => "peer-memory",
            Self::Staged => "staged",
        })
    }
}

/// The GPUs that this process sees, for a worker with the RDMA devices named `nics`. It initialises the driver, and
/// makes no context. A machine without the driver has none.
pub fn gpus(nics: &[&str]) -> Result<Vec<GpuInfo>> {
    let (root, numbered) =
        (tidewire_verbs::sysfs_root(), Vec::from_iter((0..).zip(nics.iter().copied())));
    let modules = ["module/nvidia_peermem", "module/nv_peer_mem", "kernel/mm/memory_peers/nv_mem"];
    let has_module = modules.iter().any(|module| root.join(module).exists());
    let describe = |ordinal| {
        let device = Device::get(ordinal)?;
        let pci_address = device.pci_address()?;
        let far = far_nics(&root, pci_address, &numbered);
        let near =
            numbered.iter().filter(|nic| far.as_ref().is_some_and(|far| !far.contains(&nic.0)));
        let registration = match nics {
            [_, ..] if device.has_dma_buf() => Registration::DmaBuf,
            [_, ..] if device.has_rdma() && has_module => Registration::PeerMemory,
            _ => Registration::Staged,
        };
        let nearest_nics = near.map(|nic| nic.1.into()).collect();
        Ok(GpuInfo { ordinal, name: device.name()?, pci_address, nearest_nics, registration })
    };
    (0..driver::start()?).map(describe).collect()
}
