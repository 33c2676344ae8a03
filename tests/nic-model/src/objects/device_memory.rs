//! Memory that the NIC reaches and the program's CPU does not, as a GPU's.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::{io, mem, ptr};

use super::pcie::{FileId, Owner};
use crate::span::Span;

/// What the GPUs' drivers know.
#[derive(Default)]
pub struct DeviceMemory {
    /// The real memory behind each device pointer.
    by_address: BTreeMap<u64, (Span, Owner)>,
    exporters: BTreeMap<FileId, Owner>,
    /// The memory of those dma-bufs whose file is only a name for it.
    exported: BTreeMap<FileId, Span>,
}

impl DeviceMemory {
    /// Puts `backing` behind a device pointer. An empty `backing` takes the range away.
    pub fn map(&mut self, address: u64, backing: Span, owner: Owner) {
        if backing.bytes() == 0 {
            self.by_address.remove(&address);
        } else {
            self.by_address.insert(address, (backing, owner));
        }
    }

    /// The memory behind a range of device pointers. The range may span adjacent mappings of the
    /// same GPU, if their backings are adjacent too.
    pub fn find(&self, address: u64, bytes: u64) -> Option<(Span, Owner)> {
        let (start, &(mut backing, owner)) = self.by_address.range(..=address).next_back()?;
        loop {
            if let Some(part) = backing.try_part((address - start) as usize, bytes as usize) {
                return Some((part, owner));
            }
            let next = self.by_address.get(&(start + backing.bytes() as u64));
            backing = backing.join(next.filter(|next| next.1 == owner)?.0)?;
        }
    }

    pub fn export(&mut self, dma_buf: RawFd, backing: Span, owner: Owner) -> io::Result<()> {
        self.exported.insert(describe(dma_buf)?.0, backing);
        self.assign(dma_buf, owner)
    }

    pub fn assign(&mut self, dma_buf: RawFd, owner: Owner) -> io::Result<()> {
        self.exporters.insert(describe(dma_buf)?.0, owner);
        Ok(())
    }

    /// The memory of a dma-buf, and the mapping that holds it if it lies in the file itself.
    ///
    /// # Safety
    ///
    /// The span must not be used after the attachment is dropped.
    pub unsafe fn attach(&self, dma_buf: RawFd) -> io::Result<(Span, Owner, Option<Attachment>)> {
        let (file, bytes) = describe(dma_buf)?;
        let owner = self.exporters.get(&file).copied().unwrap_or(Owner::Exporter(file));
        if let Some(&backing) = self.exported.get(&file) {
            return Ok((backing, owner, None));
        }
        let attachment = Attachment::new(dma_buf, bytes)?;
        // SAFETY: the attachment maps the range, and the caller keeps it.
        Ok((unsafe { Span::new(attachment.address as u64, bytes) }, owner, Some(attachment)))
    }
}

/// Which file a descriptor leads to, and its length.
fn describe(descriptor: RawFd) -> io::Result<(FileId, usize)> {
    // SAFETY: `fstat` writes only `status`, for which zeros are valid.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        if libc::fstat(descriptor, &mut status) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(((status.st_dev, status.st_ino), status.st_size as usize))
    }
}

/// A file that stands for a dma-buf, kept alive as the kernel keeps one.
pub struct Attachment {
    address: usize,
    bytes: usize,
}

impl Attachment {
    fn new(descriptor: RawFd, bytes: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is new.
        match unsafe { libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, descriptor, 0) }
        {
            libc::MAP_FAILED => Err(io::Error::from_raw_os_error(libc::EINVAL)),
            start => Ok(Self { address: start.expose_provenance(), bytes }),
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.bytes) };
    }
}
