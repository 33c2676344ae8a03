//! A peer's regions, as this process has mapped them.

use crate::asks::Offer;
use crate::exports::{Directory, offset_of, slot};
use crate::mapping::Mapping;
use crate::pages::grant;
use std::os::fd::BorrowedFd;
use tidewire_core::driver::Target;
use tidewire_core::memory::Rights;

/// Where a region is, for as long as its window lasts.
#[derive(Clone, Copy)]
pub(crate) struct View {
    key: u32,
    slot: u16,
    rights: Rights,
    /// The address by which work names the first byte.
    address: u64,
    start: *mut u8,
    length: usize,
}

// SAFETY: a mapping belongs to the process, and this type makes no access to it.
unsafe impl Send for View {}

impl View {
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
    pub fn reach(&self, target: Target, length: u32, right: Rights) -> Option<*mut u8> {
        let offset = offset_of(target.address, length, self.address, self.length)?;
        self.rights.contains(right).then(|| self.start.wrapping_add(offset))
    }

    /// The same for all the bytes from there, with their number.
    #[inline(always)]
    pub fn reach_rest(&self, target: Target, right: Rights) -> Option<(*mut u8, usize)> {
        let start = self.reach(target, 0, right)?;
        Some((start, self.length - (start.addr() - self.start.addr())))
    }
}

struct Window {
    view: View,
    _mapping: Mapping,
}

/// At most one window for each slot of the peer's directory. Only the part in use becomes resident.
pub(crate) struct Windows {
    /// That of the window which was found last, until any is unmapped.
    recent: View,
    slot_mask: u16,
    /// Where each slot's window is, or anything if it has none.
    places: Box<[u16]>,
    windows: Vec<Window>,
}

impl Windows {
    pub fn new(slot_mask: u16) -> Self {
        let slots = usize::from(slot_mask) + 1;
        Self {
            recent: View::NONE,
            slot_mask,
            places: vec![0; slots].into(),
            windows: Vec::with_capacity(slots),
        }
    }

    /// The region with this key, if it is mapped and its owner has not withdrawn it.
    #[inline(always)]
    pub fn find(&mut self, key: u32, directory: &Directory) -> Option<&View> {
        if self.recent.key != key {
            self.turn_to(key)?;
        }
        directory.lists_at(key, self.recent.slot).then_some(&self.recent)
    }

    #[cold]
    #[inline(always)]
    fn turn_to(&mut self, key: u32) -> Option<()> {
        let place = *self.places.get(slot(key, self.slot_mask))?;
        let window = self.windows.get(usize::from(place))?;
        (window.view.key == key).then(|| self.recent = window.view)
    }

    pub fn is_listed(&self, key: u32, directory: &Directory) -> bool {
        key != 0 && directory.lists(key, self.slot_mask)
    }

    /// Whether the owner has a region with this key that is not mapped.
    pub fn is_missing(&mut self, key: u32, directory: &Directory) -> bool {
        self.is_listed(key, directory) && self.find(key, directory).is_none()
    }

    /// Maps a region, unless it is mapped already. Fails if it is withdrawn, or cannot be mapped.
    pub fn insert(&mut self, offer: &Offer, file: BorrowedFd, directory: &Directory) -> Option<()> {
        let &Offer { key, rights, address, length } = offer;
        if !self.is_missing(key, directory) {
            return self.is_listed(key, directory).then_some(());
        }
        let mapping = Mapping::adopt(file, length.try_into().ok()?, grant(rights)).ok()?;
        let (start, length, slot) =
            (mapping.start().as_ptr(), mapping.length(), slot(key, self.slot_mask) as u16);
        let window =
            Window { view: View { key, slot, rights, address, start, length }, _mapping: mapping };
        let place = &mut self.places[usize::from(slot)];
        self.recent = View::NONE;
        match self.windows.get_mut(usize::from(*place)) {
            Some(old) if old.view.slot == slot => *old = window,
            _ => {
                *place = self.windows.len() as u16;
                self.windows.push(window);
            }
        }
        Some(())
    }

    /// Unmaps the regions that have been withdrawn.
    pub fn sweep(&mut self, directory: &Directory) {
        self.recent = View::NONE;
        self.windows.retain(|window| directory.lists_at(window.view.key, window.view.slot));
        for (place, window) in self.windows.iter().enumerate() {
            self.places[usize::from(window.view.slot)] = place as u16;
        }
    }

    pub fn clear(&mut self) {
        self.recent = View::NONE;
        self.windows.clear();
    }
}
