//! Memory that peers can map.

use crate::error::{Error, during};
use crate::sys::mapping::{Grant, MAPPINGS_MAX, Mapping};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire_core::memory::Rights;
use tidewire_fork::keep_if_spare;

/// The memory of one region: zeros at first, in a sealed file of their own that has no name. Clones
/// share it, and keep it mapped.
///
/// A peer that was once given it can reach it for good, so do not use it for another region.
#[derive(Clone, Debug)]
pub struct Pages(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    mapping: Mapping,
    /// The memfd. It is closed at once if there are no rights, so that it cannot be handed over.
    file: Option<OwnedFd>,
    rights: Rights,
}

/// The least access to a file with which a peer can use `rights`.
pub(crate) fn grant(rights: Rights) -> Grant {
    if rights.intersects(Rights::WRITE | Rights::ATOMIC) { Grant::Write } else { Grant::Read }
}

impl Pages {
    /// `length` bytes that this process can read and write, and peers can use with `rights`. Leave
    /// out [`Rights::ATOMIC`] if a device is to do the region's atomics.
    pub fn new(length: usize, rights: Rights) -> Result<Self, Error> {
        if Mapping::count() >= MAPPINGS_MAX {
            return Err(Error::Scarce("half of the mappings that the kernel allows by default"));
        }
        let (mapping, file) = Mapping::create("tidewire-region", length, grant(rights))
            .map_err(during("allocate a region"))?;
        let scarce = Error::Scarce("half of the file descriptors that `ulimit -Hn` allows");
        let file = (!rights.is_empty()).then(|| keep_if_spare(file).ok_or(scarce)).transpose()?;
        Ok(Self(Arc::new(Inner { mapping, file, rights })))
    }

    /// The first byte, which starts a page. Peers may write at any time, so make no reference to
    /// the bytes that this would violate.
    pub fn start(&self) -> NonNull<u8> {
        self.0.mapping.start()
    }

    /// The number of bytes.
    pub fn length(&self) -> usize {
        self.0.mapping.length()
    }

    /// What peers may do.
    pub fn rights(&self) -> Rights {
        self.0.rights
    }

    pub(crate) fn file(&self) -> Option<BorrowedFd<'_>> {
        self.0.file.as_ref().map(AsFd::as_fd)
    }
}
