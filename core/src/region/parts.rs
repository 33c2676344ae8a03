//! The keys of regions that are longer than a device can register at once.
//!
//! Such a region is registered in *parts*, which begin a stride apart and all name its bytes by the same addresses. Each
//! reaches a little into the next, so a short piece lies wholly in the part where it begins, and only its key differs.

use crate::HAS_GROWTH;
use crate::collections::{Pool, Slot};
use crate::config::RAILS_MAX;
use crate::error::{Error, Resource};
use crate::memory::Keys;

/// How far each part of a region reaches into the next. It is also the longest piece of such a region.
pub const PART_OVERLAP_BYTES: u32 = 256 << 10;
/// The most parts of one region.
pub const PARTS_MAX: usize = 512;

/// A part other than the first, whose keys are the region's own.
pub(crate) struct RegionPart {
    /// By rail, or for an import by column.
    keys: [Keys; RAILS_MAX],
    stride_bytes: u64,
    next: PartChain,
}

impl RegionPart {
    pub const fn slot() -> Slot<Self> {
        let keys = [Keys { local: 0, remote: 0 }; RAILS_MAX];
        Slot::new(Self { keys, stride_bytes: 0, next: PartChain::NONE })
    }
}

/// The further parts of one region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PartChain(u32);

impl PartChain {
    pub const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    pub const fn is_some(self) -> bool {
        HAS_GROWTH && self.0 != Self::NONE.0
    }
}

/// The keys of the further parts of long regions. Only a table that grows has room for any.
pub(crate) struct Parts<'a>(pub Pool<'a, RegionPart>);

impl Parts<'_> {
    /// Stores `count` further parts. `fill` gets the number of each among those, and its keys to set.
    pub fn store(
        &mut self,
        stride_bytes: u64,
        count: usize,
        mut fill: impl FnMut(usize, &mut [Keys]),
    ) -> Result<PartChain, Error> {
        if !HAS_GROWTH || !self.0.make_room(count as u32, |_| true) {
            return Err(Error::Full(Resource::Memory));
        }
        Ok((0..count).rev().fold(PartChain::NONE, |next, number| {
            let index = self.0.next_index();
            let part = self.0.claim().expect("there is room").1;
            (part.stride_bytes, part.next) = (stride_bytes, next);
            fill(number, &mut part.keys);
            PartChain(index)
        }))
    }

    pub fn free(&mut self, mut chain: PartChain) {
        while chain.is_some() {
            self.0.release(chain.0);
            chain = self.0[chain.0].next;
        }
    }

    pub fn stride_bytes(&self, chain: PartChain) -> Option<u64> {
        chain.is_some().then(|| self.0[chain.0].stride_bytes)
    }

    /// The keys of each part.
    pub fn keys(&self, chain: PartChain) -> impl Iterator<Item = &[Keys]> + Clone {
        let part = |chain: PartChain| chain.is_some().then(|| &self.0[chain.0]);
        core::iter::successors(part(chain), move |last| part(last.next)).map(|it| &it.keys[..])
    }

    /// The keys of the part in which `offset` lies, unless that is the first. An empty piece may begin past the last.
    pub fn keys_at(&self, chain: PartChain, offset: u64) -> Option<&[Keys]> {
        self.keys(chain).take((offset / self.stride_bytes(chain)?) as usize).last()
    }
}

/// Whether a region of `length` bytes has so many parts after its first.
pub(crate) fn is_cut_into(length: u64, stride_bytes: u64, count: usize) -> bool {
    (1..PARTS_MAX).contains(&count)
        && stride_bytes > 0
        && length.div_ceil(stride_bytes) == count as u64 + 1
}
