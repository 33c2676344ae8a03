//! Virtual memory management: reserved addresses, physical allocations and the chunks that join them.

use std::ffi::c_int;
use std::ops::Range;

use super::{GRANULARITY, Kind, Memory, Owner, Region};
use crate::handle::{Handle, new_handle};
use crate::nic;
use crate::settings::{GPUS_MAX, Gpu};
use crate::status::*;

/// `CUmemLocation`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Location {
    pub kind: u32,
    pub id: c_int,
}

/// `CUmemAllocationProp`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct Properties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub win32_metadata: usize,
    pub compression: u8,
    pub rdma_capable: u8,
    pub usage: u16,
    pub reserved: [u8; 4],
}

pub struct Reservation {
    bytes: usize,
    /// The runs of chunks that the NIC model knows.
    announced: Vec<Run>,
}

/// Adjacent chunks that one registration may span.
#[derive(PartialEq)]
struct Run {
    range: Range<usize>,
    gpu: Gpu,
    /// Each chunk's backing and length.
    parts: Vec<(usize, usize)>,
}

pub struct Physical {
    pub bytes: usize,
    backing: usize,
    gpu: Gpu,
    properties: Properties,
    references: u64,
    chunks: u64,
}

impl Memory {
    pub fn reserve(&mut self, bytes: usize, alignment: usize) -> Result<usize> {
        let start = self.space.take(bytes, alignment.max(GRANULARITY))?;
        self.reservations.insert(start, Reservation { bytes, announced: Vec::new() });
        Ok(start)
    }

    pub fn reserved_range(&self, address: usize) -> Option<Range<usize>> {
        let (&start, reservation) = self.reservations.range(..=address).next_back()?;
        Some(start..start + reservation.bytes).filter(|range| range.contains(&address))
    }

    pub fn unreserve(&mut self, start: usize, bytes: usize) -> Result {
        require(self.reservations.get(&start).is_some_and(|it| it.bytes == bytes), INVALID_VALUE)?;
        require(!self.overlaps(start, start + bytes), INVALID_VALUE)?;
        self.reservations.remove(&start);
        self.space.give_back(start);
        Ok(())
    }

    pub fn create(&mut self, gpu: Gpu, bytes: usize, properties: Properties) -> Result<Handle> {
        let (backing, handle) = (self.store.take(gpu, bytes)?, new_handle());
        self.physical
            .insert(handle, Physical { bytes, backing, gpu, properties, references: 1, chunks: 0 });
        Ok(handle)
    }

    fn referenced(&mut self, handle: Handle) -> Result<&mut Physical> {
        self.physical.get_mut(&handle).filter(|it| it.references > 0).ok_or(INVALID_VALUE)
    }

    pub fn properties(&mut self, handle: Handle) -> Result<Properties> {
        Ok(self.referenced(handle)?.properties)
    }

    pub fn properties_of(&self, region: &Region) -> Option<Properties> {
        let Kind::Chunk { handle, .. } = region.kind else { return None };
        Some(self.physical[&handle].properties)
    }

    pub fn retain(&mut self, address: usize) -> Result<Handle> {
        let Some(Kind::Chunk { handle, .. }) = self.find(address).map(|region| region.kind) else {
            return Err(INVALID_VALUE);
        };
        self.physical.entry(handle).and_modify(|physical| physical.references += 1);
        Ok(handle)
    }

    pub fn release(&mut self, handle: Handle) -> Result {
        self.referenced(handle)?.references -= 1;
        self.free_if_unused(handle);
        Ok(())
    }

    pub(super) fn forget_chunk(&mut self, handle: Handle) {
        self.physical.entry(handle).and_modify(|physical| physical.chunks -= 1);
        self.free_if_unused(handle);
    }

    fn free_if_unused(&mut self, handle: Handle) {
        if let Physical { references: 0, chunks: 0, gpu, backing, bytes, .. } =
            self.physical[&handle]
        {
            self.store.give_back(gpu, backing, bytes);
            self.physical.remove(&handle);
        }
    }

    pub fn map(&mut self, start: usize, bytes: usize, handle: Handle) -> Result {
        let reserved = self.reserved_range(start).ok_or(INVALID_VALUE)?;
        require(
            bytes <= reserved.end - start && !self.overlaps(start, start + bytes),
            INVALID_VALUE,
        )?;
        let physical = self.referenced(handle)?;
        require(bytes <= physical.bytes, INVALID_VALUE)?;
        physical.chunks += 1;
        let rdma = physical.properties.rdma_capable != 0;
        let kind = Kind::Chunk { handle, rdma, rights: [0; GPUS_MAX] };
        let owner = Owner { gpu: physical.gpu, context: None };
        let region = Region::new(start, bytes, physical.backing, owner, kind);
        self.insert(region);
        self.announce(start)
    }

    /// The start and ID of the chunks that make up exactly this range.
    fn whole_chunks(&self, start: usize, bytes: usize) -> Result<Vec<(usize, Handle)>> {
        require(self.reserved_range(start).is_some(), INVALID_VALUE)?;
        let chunks = self.cover(start, bytes)?;
        require(
            chunks[0].start == start && chunks[chunks.len() - 1].end() == start + bytes,
            INVALID_VALUE,
        )?;
        Ok(chunks.iter().map(|chunk| (chunk.start, chunk.id)).collect())
    }

    pub fn unmap(&mut self, start: usize, bytes: usize) -> Result {
        for (start, id) in self.whole_chunks(start, bytes)? {
            self.free(start, id);
        }
        self.announce(start)
    }

    pub fn set_rights(&mut self, start: usize, bytes: usize, gpu: Gpu, new: u32) -> Result {
        for (start, _) in self.whole_chunks(start, bytes)? {
            if let Some(Region { kind: Kind::Chunk { rights, .. }, .. }) = self.find_mut(start) {
                rights[gpu] = new;
            }
        }
        Ok(())
    }

    fn runs(&self, reserved: Range<usize>) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for (_, chunk) in self.regions.range(reserved).filter(|(_, it)| it.is_rdma_capable()) {
            let part = (chunk.backing, chunk.bytes);
            match runs.last_mut() {
                Some(run) if run.range.end == chunk.start && run.gpu == chunk.gpu => {
                    run.range.end = chunk.end();
                    run.parts.push(part);
                }
                _ => runs.push(Run {
                    range: chunk.start..chunk.end(),
                    gpu: chunk.gpu,
                    parts: vec![part],
                }),
            }
        }
        runs
    }

    /// Tells the NIC model what has changed in the reservation around an address.
    fn announce(&mut self, address: usize) -> Result {
        let Some(reserved) = self.reserved_range(address).filter(|_| nic::is_present()) else {
            return Ok(());
        };
        let runs = self.runs(reserved.clone());
        let known = &mut self.reservations.get_mut(&reserved.start).unwrap().announced;
        for run in runs.iter().filter(|run| !known.contains(run)) {
            let backing = self.store.join(&run.parts)?;
            // SAFETY: what `join` returns stays mapped.
            unsafe { nic::map(run.range.start, backing, run.range.len(), run.gpu) };
        }
        for old in
            known.iter().filter(|old| runs.iter().all(|it| it.range.start != old.range.start))
        {
            nic::unmap(old.range.start, old.gpu);
        }
        *known = runs;
        Ok(())
    }
}
