//! A region's registration with one rail.

use super::Rail;
use super::loopback::Process;
use crate::memory::{Bytes, Placement};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use tidewire_core::PART_OVERLAP_BYTES;
use tidewire_core::memory::{Keys, RailKeys, Rights};
use tidewire_loopback::{PortId, Share};
use tidewire_verbs::{Access, Device, Registration};

/// Keeps the memory alive for as long as the rail can reach it.
pub(crate) enum Pin {
    /// The rail has no key for it.
    None,
    Device(Option<Registered>),
    Loopback(PortId, Keys),
    Shm {
        registration: tidewire_shm::Registration,
        _bytes: Bytes,
    },
}

pub(crate) struct Registered {
    /// The MRs of the region. There is one, unless the region is longer than the device registers at once.
    parts: Vec<Registration>,
    /// A readable MR of the first byte, for the probes of peers that may write this device memory but not read it.
    probe: Option<Registration>,
    bytes: Bytes,
}

/// What a rail is told of a region besides its memory.
#[derive(Clone, Copy)]
pub(crate) struct PinParameters {
    /// The address by which work names its first byte.
    pub iova: u64,
    pub secret: u64,
    /// The access flags of an MR. Shared pages have rights of their own.
    pub access: Access,
}

pub(crate) struct PinError {
    pub reason: String,
    /// Whether the region can work unpinned: the locked-memory limit or a removed device is the cause, or it is
    /// device memory with copy hooks.
    pub is_avoidable: bool,
}

impl Rail {
    /// Its NIC, if it is an RDMA rail.
    pub fn device(&self) -> Option<&Arc<Device>> {
        match self {
            Self::Mlx5(rail) => Some(rail.device()),
            Self::Verbs(rail) => Some(rail.device()),
            Self::Shm(_) | Self::Tcp(_) | Self::Loopback(_) => None,
        }
    }

    /// Makes memory known to a rail that has no NIC.
    pub fn pin_locally(&self, bytes: &Bytes, parameters: PinParameters) -> Result<Pin, String> {
        let PinParameters { iova, secret, access } = parameters;
        let (Some(start), length) = (bytes.start(), bytes.length()) else { return Ok(Pin::None) };
        match self {
            Self::Mlx5(_) | Self::Verbs(_) | Self::Tcp(_) => Ok(Pin::None),
            Self::Shm(rail) => {
                // SAFETY: the pin holds a clone of `bytes`, which makes no reference that a copy would
                // violate. Only the worker drops it, and not while it posts. The core refuses a get
                // into a read-only region.
                let registration = unsafe {
                    match bytes.pages() {
                        Some(pages) => rail.share(pages, iova, secret),
                        None => rail.register(start, length as usize, iova),
                    }
                };
                registration
                    .map(|registration| Pin::Shm { registration, _bytes: bytes.clone() })
                    .map_err(|error| error.to_string())
            }
            Self::Loopback(port) => {
                let (id, Access { rights, is_relaxed, .. }) = (port.id(), access);
                let keys = Process.with(|network| {
                    network.register(id, bytes.clone(), iova, length, rights, is_relaxed)
                });
                keys.map(|keys| Pin::Loopback(id, keys)).map_err(|error| error.to_string())
            }
        }
    }

    /// Lets go of a region that the core has forgotten.
    pub fn withdraw(&mut self, bytes: &Bytes) {
        match self {
            Self::Shm(rail) => rail.withdraw(bytes),
            Self::Tcp(rail) => rail.withdraw(bytes),
            Self::Mlx5(_) | Self::Verbs(_) | Self::Loopback(_) => {}
        }
    }
}

/// Registers the `length` bytes at `offset` in a region that is a device's, or that the CPU can address.
fn register(
    device: &Arc<Device>,
    (bytes, buffer): (&Bytes, Option<&(OwnedFd, u64)>),
    (offset, length): (u64, u64),
    PinParameters { iova, access, .. }: PinParameters,
) -> Result<Registration, tidewire_verbs::Error> {
    let (iova, length, placement) = (iova + offset, length as usize, bytes.placement());
    let by_address = || {
        let start = bytes.address().expect("only a dma-buf has none") + offset;
        // SAFETY: the pin holds a clone of `bytes` until the registration has ended, which keeps the memory's owner
        // alive, and `Bytes` makes no reference that a device's access would violate.
        unsafe {
            device.register(
                std::ptr::with_exposed_provenance_mut(start as usize),
                length,
                iova,
                access,
            )
        }
    };
    match placement.zip(buffer) {
        Some((placement, (buffer, start))) => device
            .register_dma_buf(buffer.as_fd(), start + offset, length, iova, access)
            .or_else(|error| if placement.is_pointer { by_address() } else { Err(error) }),
        None => by_address(),
    }
}

impl Pin {
    /// Registers memory in parts that begin `stride_bytes` apart.
    pub fn on_nic(
        device: &Arc<Device>,
        bytes: &Bytes,
        parameters: PinParameters,
        stride_bytes: u64,
    ) -> Result<Self, PinError> {
        let (placement, length, rights) =
            (bytes.placement(), bytes.length(), parameters.access.rights);
        if placement.is_none() && bytes.start().is_none() {
            return Ok(Self::None);
        }
        let buffer = placement.map_or(Ok(None), Placement::dma_buf).map_err(|error| PinError {
            reason: format!("cannot duplicate a dma-buf's descriptor: {error}"),
            is_avoidable: false,
        })?;
        let memory = (bytes, buffer.as_ref());
        let part_bytes = stride_bytes.saturating_add(PART_OVERLAP_BYTES.into());
        let offsets = (0..length.div_ceil(stride_bytes).max(1)).map(|part| part * stride_bytes);
        let parts = offsets
            .map(|at| register(device, memory, (at, part_bytes.min(length - at)), parameters));
        let registered = parts.collect::<Result<_, _>>().and_then(|parts| {
            let needs_probe =
                placement.is_some() && !rights.is_empty() && !rights.contains(Rights::READ);
            let readable = PinParameters { access: Rights::READ.into(), ..parameters };
            let probe = needs_probe.then(|| register(device, memory, (0, length.min(1)), readable));
            Ok(Registered { parts, probe: probe.transpose()?, bytes: bytes.clone() })
        });
        registered.map(|it| Self::Device(Some(it))).map_err(|error| match placement {
            Some(placement) => PinError {
                reason: format!("{error}; since this is device memory, {}", placement.remedy()),
                is_avoidable: placement.has_hooks,
            },
            None => PinError {
                is_avoidable: error.is_locked_memory() || error.is_removed(),
                reason: error.to_string(),
            },
        })
    }

    /// The keys of one of its parts.
    pub fn part_keys(&self, part: usize) -> Keys {
        match (self, self.keys()) {
            (Self::Device(Some(pinned)), _) => pinned.parts[part].keys(),
            (_, RailKeys::Device(keys) | RailKeys::Mapped(keys)) => keys,
            (_, RailKeys::Local(local)) => Keys { local, remote: 0 },
            (_, RailKeys::None) => Keys::default(),
        }
    }

    pub fn keys(&self) -> RailKeys {
        match self {
            Self::None | Self::Device(None) => RailKeys::None,
            Self::Device(Some(pinned)) => RailKeys::Device(pinned.parts[0].keys()),
            Self::Loopback(_, keys) => RailKeys::Device(*keys),
            Self::Shm { registration, .. } => registration.keys(),
        }
    }

    /// The key with which peers read the first byte, if that has a registration of its own.
    pub fn probe_key(&self) -> Option<u32> {
        let Self::Device(Some(pinned)) = self else { return None };
        pinned.probe.as_ref().map(|probe| probe.keys().remote)
    }

    /// Takes the memory from a device, as dropping does, but tells whether the kernel agreed.
    pub fn release(&mut self) -> io::Result<()> {
        let Self::Device(held) = self else { return Ok(()) };
        let Some(Registered { mut parts, mut probe, bytes }) = held.take() else { return Ok(()) };
        let results = parts.iter_mut().chain(&mut probe).map(Registration::deregister);
        results.fold(Ok(()), io::Result::and).inspect_err(|error| {
            tracing::error!(%error, "the device may still reach a region, so its memory is never freed");
            std::mem::forget(bytes);
        })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        match self {
            Self::None | Self::Shm { .. } => {}
            Self::Device(_) => _ = self.release(),
            // The memory comes back out, so that its owner is not dropped under the network's lock.
            Self::Loopback(port, keys) => {
                drop(Process.with(|network| network.deregister(*port, *keys)))
            }
        }
    }
}
