//! A peer's regions, as this process has mapped them.

use crate::exports::offset_of;
use crate::file_request::FileReply;
use crate::pages::grant;
use crate::shared::directory::{Directory, slot};
use crate::sys::mapping::Mapping;
use rustc_hash::FxHashMap;
use std::os::fd::BorrowedFd;
use tidewire_core::driver::Target;
use tidewire_core::memory::Rights;

/// Where a peer's region is in this process. It is valid while the region stays mapped.
#[derive(Clone, Copy)]
pub(crate) struct RegionView {
    key: u32,
    slot: u16,
    rights: Rights,
    /// The address by which work names the first byte.
    address: u64,
    start: *mut u8,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and this type makes no access to it.
unsafe impl Send for RegionView {}

impl RegionView {
    const NONE: Self = Self {
        key: 0,
        slot: 0,
        rights: Rights::empty(),
        address: 0,
        start: std::ptr::null_mut(),
        length: 0,
    };

    /// The first of `length` bytes, if they are all in the region and it grants `right`.
    #[inline(always)]
    pub fn resolve(&self, target: Target, length: u32, right: Rights) -> Option<*mut u8> {
        let offset = offset_of(target.address, length, self.address, self.length)?;
        self.rights.contains(right).then(|| self.start.wrapping_add(offset))
    }

    /// The address of `target` and the number of bytes from there to the region's end, if the
    /// region grants `right`.
    #[inline(always)]
    pub fn resolve_rest(&self, target: Target, right: Rights) -> Option<(*mut u8, usize)> {
        let start = self.resolve(target, 0, right)?;
        Some((start, self.length - (start.addr() - self.start.addr())))
    }
}

struct MappedRegion {
    view: RegionView,
    _mapping: Mapping,
}

pub(crate) struct MappedRegions {
    /// A cache of the region that was found last. It is cleared when any region is unmapped.
    recent: RegionView,
    slot_mask: u16,
    regions: FxHashMap<u32, MappedRegion>,
}

impl MappedRegions {
    pub fn new(slot_mask: u16) -> Self {
        Self { recent: RegionView::NONE, slot_mask, regions: FxHashMap::default() }
    }

    /// Makes room for `count` regions. A map that is at most half full never allocates to be rid of
    /// its removed entries.
    pub fn reserve(&mut self, count: usize) {
        self.regions.reserve((2 * count + 1).saturating_sub(self.regions.len()));
    }

    /// The region with this key, if it is mapped and its owner has not withdrawn it.
    #[inline(always)]
    pub fn find(&mut self, key: u32, directory: &Directory) -> Option<&RegionView> {
        if self.recent.key != key {
            self.load_recent(key)?;
        }
        directory.lists_at(key, self.recent.slot).then_some(&self.recent)
    }

    #[cold]
    #[inline(never)]
    fn load_recent(&mut self, key: u32) -> Option<()> {
        self.regions.get(&key).map(|region| self.recent = region.view)
    }

    pub fn is_listed(&self, key: u32, directory: &Directory) -> bool {
        key != 0 && directory.lists(key, self.slot_mask)
    }

    /// Whether the owner has a region with this key that is not mapped.
    pub fn is_missing(&mut self, key: u32, directory: &Directory) -> bool {
        self.is_listed(key, directory) && self.find(key, directory).is_none()
    }

    /// Maps a region, unless it is mapped already. Fails if it is withdrawn, or cannot be mapped.
    pub fn insert(
        &mut self,
        reply: &FileReply,
        file: BorrowedFd,
        directory: &Directory,
    ) -> Option<()> {
        let &FileReply { key, rights, address, length } = reply;
        if !self.is_missing(key, directory) {
            return self.is_listed(key, directory).then_some(());
        }
        let mapping = Mapping::adopt(file, length.try_into().ok()?, grant(rights)).ok()?;
        let (start, length, slot) =
            (mapping.start().as_ptr(), mapping.length(), slot(key, self.slot_mask) as u16);
        let region = MappedRegion {
            view: RegionView { key, slot, rights, address, start, length },
            _mapping: mapping,
        };
        self.recent = RegionView::NONE;
        self.regions.insert(key, region);
        Some(())
    }

    pub fn remove(&mut self, key: u32) {
        self.recent = RegionView::NONE;
        self.regions.remove(&key);
    }

    /// Unmaps all regions that have been withdrawn.
    pub fn sweep(&mut self, directory: &Directory) {
        self.recent = RegionView::NONE;
        self.regions.retain(|&key, region| directory.lists_at(key, region.view.slot));
    }

    pub fn clear(&mut self) {
        self.recent = RegionView::NONE;
        self.regions.clear();
    }
}
