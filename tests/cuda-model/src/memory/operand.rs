//! The source or destination of a copy: checked when it is queued, and found again when it runs.

use std::sync::Arc;

use super::pages::Mapping;
use super::{Kind, Memory, Owner, Region};
use crate::handle::Handle;
use crate::status::*;

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryClass {
    Pageable,
    Pinned,
    Managed,
    Device,
}

pub struct CopyOperand {
    pub address: usize,
    pub bytes: usize,
    pub class: MemoryClass,
    pub sync_memops: bool,
    /// The start and ID of each region that it touches.
    regions: Vec<(usize, Handle)>,
}

impl CopyOperand {
    pub fn on_device(&self) -> bool {
        matches!(self.class, MemoryClass::Managed | MemoryClass::Device)
    }
}

/// Adjacent bytes that the CPU can reach.
pub struct Piece {
    pub backing: usize,
    pub bytes: usize,
    _kept_mapped: Option<Arc<Mapping>>,
}

impl Piece {
    pub fn new(backing: usize, bytes: usize) -> Self {
        Self { backing, bytes, _kept_mapped: None }
    }
}

impl Memory {
    /// The regions that hold all of a range: one, or adjacent chunks of one reservation.
    pub(super) fn cover(&self, address: usize, bytes: usize) -> Result<Vec<&Region>> {
        let end = address.checked_add(bytes).ok_or(INVALID_VALUE)?;
        let mut last = self.find(address).ok_or(INVALID_VALUE)?;
        let limit = self.reserved_range(address).map_or(last.end(), |range| range.end);
        require(end <= limit, INVALID_VALUE)?;
        let mut regions = vec![last];
        while last.end() < end {
            last = self.find(last.end()).ok_or(INVALID_VALUE)?;
            regions.push(last);
        }
        Ok(regions)
    }

    pub fn operand(
        &self,
        user: Owner,
        address: usize,
        bytes: usize,
        rights: u32,
    ) -> Result<CopyOperand> {
        require(address.checked_add(bytes).is_some(), INVALID_VALUE)?;
        let class = match self.find(address).map(|region| (region.kind, region.context)) {
            Some((Kind::Registered { portable: false, .. }, at)) if at != user.context => {
                MemoryClass::Pageable
            }
            Some((Kind::Pinned | Kind::Registered { .. }, _)) => MemoryClass::Pinned,
            Some((Kind::Managed, _)) => MemoryClass::Managed,
            Some(_) => MemoryClass::Device,
            None => MemoryClass::Pageable,
        };
        let regions = if class == MemoryClass::Pageable {
            require(self.is_program_memory(address, bytes), INVALID_VALUE)?;
            Vec::new()
        } else {
            self.cover(address, bytes)?
        };
        require(regions.iter().all(|it| it.rights(user.gpu) & rights == rights), INVALID_VALUE)?;
        let sync_memops = regions.iter().any(|region| region.sync_memops);
        let regions = regions.iter().map(|region| (region.start, region.id)).collect();
        Ok(CopyOperand { address, bytes, class, sync_memops, regions })
    }

    /// Fails if the memory has gone since the operand was checked.
    pub fn pieces(&self, operand: &CopyOperand) -> Result<Vec<Piece>> {
        if operand.class == MemoryClass::Pageable {
            return Ok(vec![Piece::new(operand.address, operand.bytes)]);
        }
        let piece = |&(start, id): &(usize, Handle)| {
            let region =
                self.regions.get(&start).filter(|it| it.id == id).ok_or(ILLEGAL_ADDRESS)?;
            let (from, to) =
                (start.max(operand.address), region.end().min(operand.address + operand.bytes));
            let backing = region.backing + (from - start);
            Ok(Piece { backing, bytes: to - from, _kept_mapped: region.mapping.clone() })
        };
        operand.regions.iter().map(piece).collect()
    }
}
