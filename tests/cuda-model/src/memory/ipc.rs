//! Legacy IPC. An importer opens the exporter's store through `/proc`, and finds a copy of the handle
//! there for as long as the allocation lives.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::{mem, process};

use super::pages::{Mapping, page_size};
use super::{GRANULARITY, Kind, Memory, Owner, Region, store};
use crate::settings::{Gpu, settings};
use crate::status::*;

const MAGIC: u32 = u32::from_le_bytes(*b"CUDM");

/// `CUipcMemHandle`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct IpcHandle {
    magic: u32,
    process: u32,
    descriptor: i32,
    gpu: u32,
    /// The store's inode, which tells apart processes that had the same number.
    store: u64,
    /// The offsets in the store of this handle's copy and of the bytes.
    record: usize,
    offset: usize,
    address: usize,
    bytes: usize,
    id: u64,
}

impl IpcHandle {
    fn to_bytes(self) -> [u8; 64] {
        // SAFETY: it is integers without padding.
        unsafe { mem::transmute(self) }
    }

    /// The exporter's store, if the exporter and the allocation are still there.
    fn open_store(&self) -> Option<File> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        fs::read_link(&path).ok().filter(|link| link == Path::new(store::LINK))?;
        let file = File::options().read(true).write(true).open(path).ok()?;
        let mut record = [0; 64];
        file.read_exact_at(&mut record, self.record as u64).ok()?;
        (record == self.to_bytes()).then_some(file)
    }

    /// Whether both had some of the same addresses in the same exporter.
    fn collides_with(&self, other: &Self) -> bool {
        (self.process, self.store) == (other.process, other.store)
            && self.address < other.address + other.bytes
            && other.address < self.address + self.bytes
    }
}

impl Memory {
    /// The handle of the whole allocation around an address.
    pub fn export(&mut self, address: usize) -> Result<IpcHandle> {
        let &Region { start, bytes, backing, gpu, id, kind, .. } =
            self.find(address).ok_or(INVALID_VALUE)?;
        let Kind::Device(exported) = kind else { return Err(INVALID_VALUE) };
        if let Some(handle) = exported {
            return Ok(handle);
        }
        let handle = IpcHandle {
            magic: MAGIC,
            process: process::id(),
            descriptor: self.store.file.as_raw_fd(),
            gpu: gpu as u32,
            store: self.store.file.metadata().or(Err(MAP_FAILED))?.ino(),
            record: self.store.take_blank(page_size())? - self.store.start,
            offset: backing - self.store.start,
            address: start,
            bytes,
            id,
        };
        self.store
            .file
            .write_all_at(&handle.to_bytes(), handle.record as u64)
            .or(Err(MAP_FAILED))?;
        self.find_mut(start).ok_or(INVALID_VALUE)?.kind = Kind::Device(Some(handle));
        Ok(handle)
    }

    pub(super) fn revoke(&self, handle: &IpcHandle) {
        self.store.erase(self.store.start + handle.record, page_size());
    }

    pub fn import(&mut self, owner: Owner, handle: IpcHandle, enable_peer: bool) -> Result<usize> {
        require(handle.magic == MAGIC, INVALID_VALUE)?;
        require(handle.process != process::id(), INVALID_CONTEXT)?;
        let file = handle.open_store().ok_or(INVALID_HANDLE)?;
        let reachable = handle.gpu as Gpu == owner.gpu || (enable_peer && settings().peer_access);
        require(reachable, PEER_ACCESS_UNSUPPORTED)?;
        for region in self.regions.values_mut().filter(|region| region.gpu == owner.gpu) {
            if let Kind::Imported { handle: other, opened } = &mut region.kind
                && handle.collides_with(other)
            {
                require(handle == *other && region.context == owner.context, ALREADY_MAPPED)?;
                *opened += 1;
                return Ok(region.start);
            }
        }
        let lead = handle.address % GRANULARITY;
        let mapping = Mapping::of_file(&file, handle.offset - lead, lead + handle.bytes)?;
        let start = self.space.take(mapping.bytes, GRANULARITY)? + lead;
        let kind = Kind::Imported { handle, opened: 1 };
        let region = Region::new(start, handle.bytes, mapping.start + lead, owner, kind);
        Ok(self.insert(Region { mapping: Some(Arc::new(mapping)), ..region }))
    }

    pub fn close_import(&mut self, address: usize) -> Result {
        let region =
            self.find_mut(address).filter(|it| it.start == address).ok_or(INVALID_VALUE)?;
        let Kind::Imported { opened, .. } = &mut region.kind else { return Err(INVALID_VALUE) };
        *opened -= 1;
        if *opened == 0 {
            let id = region.id;
            self.free(address, id);
        }
        Ok(())
    }
}
