//! Memory regions, and the check that turns a key and an address into memory.

use std::collections::BTreeMap;

use super::device_memory::Attachment;
use super::locked_memory::Charge;
use super::pcie::{Buffer, Route};
use crate::settings::settings;
use crate::span::Span;
use crate::table::Handle;

/// Bits of `enum ibv_access_flags`.
pub mod access {
    pub const LOCAL_READ: u32 = 0;
    pub const LOCAL_WRITE: u32 = 1;
    pub const REMOTE_WRITE: u32 = 2;
    pub const REMOTE_READ: u32 = 4;
    pub const REMOTE_ATOMIC: u32 = 8;
    pub const RELAXED_ORDERING: u32 = 1 << 20;
}

/// The key that ends a short receive list.
pub const TERMINATOR_KEY: u32 = 0x100;

pub struct MemoryRegion {
    /// The protection domain. It belongs to one context, so this also ties the MR to its device.
    pub pd: Handle,
    pub memory: Span,
    pub route: Route,
    /// The address by which work requests name the first byte.
    pub iova: u64,
    pub access: u32,
    pub charge: Charge,
    /// The dma-buf that holds `memory`, if one does.
    pub _attachment: Option<Attachment>,
}

/// The memory regions (MRs) by key. As on mlx5, the lkey and the rkey are equal.
#[derive(Default)]
pub struct MemoryRegions {
    by_key: BTreeMap<u32, MemoryRegion>,
    keys_issued: u32,
    /// Each device's stack of keys to use again, as in the kernel's cache of them.
    freed_keys: BTreeMap<usize, Vec<u32>>,
}

impl MemoryRegions {
    pub fn insert(&mut self, region: MemoryRegion) -> u32 {
        let freed = self.freed_keys.get_mut(&region.route.device).and_then(Vec::pop);
        let key = freed.unwrap_or_else(|| self.new_key());
        self.by_key.insert(key, region);
        key
    }

    fn new_key(&mut self) -> u32 {
        loop {
            self.keys_issued = self.keys_issued.wrapping_add(1);
            // An odd factor visits all 32-bit values before it repeats one, and keeps the
            // neighbours of a live key invalid.
            let key = self.keys_issued.wrapping_mul(0x9e37_79b1);
            if key > TERMINATOR_KEY && !self.by_key.contains_key(&key) {
                return key;
            }
        }
    }

    pub fn get(&self, key: u32) -> Option<&MemoryRegion> {
        self.by_key.get(&key)
    }

    /// Panics unless a region has the key.
    pub fn remove(&mut self, key: u32) -> MemoryRegion {
        let region = self.by_key.remove(&key).expect("a region has the key");
        if settings().reuses_keys {
            self.freed_keys.entry(region.route.device).or_default().push(key);
        }
        region
    }

    pub fn keys_of(&self, pd: Handle) -> Vec<u32> {
        let regions = self.by_key.iter().filter(|(_, region)| region.pd == pd);
        regions.map(|(&key, _)| key).collect()
    }

    /// The memory that a queue pair of `pd` reaches through `range`, or why it may not.
    pub fn resolve(&self, pd: Handle, range: Range, needed: u32) -> Result<Buffer, &'static str> {
        let region = self.get(range.key).ok_or("no region has the key")?;
        if region.pd != pd {
            return Err("the key belongs to another protection domain");
        }
        if region.access & needed != needed {
            return Err("the region lacks the access right");
        }
        let offset = range.address.checked_sub(region.iova);
        let span = offset
            .and_then(|offset| region.memory.try_part(offset as usize, range.bytes))
            .ok_or("the range leaves the region")?;
        let is_relaxed =
            settings().relaxed_ordering && region.access & access::RELAXED_ORDERING != 0;
        Ok(Buffer { span, route: region.route, is_relaxed })
    }
}

/// Memory as a work request names it, before any check.
#[derive(Clone, Copy)]
pub struct Range {
    pub key: u32,
    pub address: u64,
    pub bytes: usize,
}
