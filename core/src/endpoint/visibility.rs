//! Which lanes carry writes that the peer may not see yet.

/// A lane is *dirty* from a write until a probe is posted behind it.
#[derive(Debug)]
pub(crate) struct Visibility {
    dirty: u64,
    /// The unfinished probes of fences. Those of flushes are pieces of their requests.
    probes: u32,
    /// Whether a dirty lane was retired, so that every live lane must be probed in its place.
    is_owed_everywhere: bool,
}

impl Visibility {
    pub const CALM: Self = Self { dirty: 0, probes: 0, is_owed_everywhere: false };

    /// Whether every write that has finished is visible.
    #[inline(always)]
    pub const fn is_calm(&self) -> bool {
        self.dirty == 0 && self.probes == 0 && !self.is_owed_everywhere
    }

    /// Whether that is so of all but the first of `lanes` lanes.
    pub const fn is_calm_beyond_first(&self, lanes: u16) -> bool {
        self.dirty <= 1 && (self.probes == 0 || lanes == 1) && !self.is_owed_everywhere
    }

    #[inline(always)]
    pub const fn note_write(&mut self, ordinal: usize) {
        self.dirty |= 1 << ordinal;
    }

    /// The lanes that need a probe, or `None` if that cannot be said until one is live.
    pub const fn dirty(&mut self, live: u64) -> Option<u64> {
        if self.is_owed_everywhere {
            if live == 0 {
                return None;
            }
            (self.dirty, self.is_owed_everywhere) = (self.dirty | live, false);
        }
        Some(self.dirty)
    }

    pub const fn note_probe(&mut self, ordinal: usize) {
        self.dirty &= !(1 << ordinal);
    }

    pub const fn begin_fence_probe(&mut self) {
        self.probes += 1;
    }

    pub const fn end_fence_probe(&mut self) {
        self.probes -= 1;
    }

    pub const fn note_retirement(&mut self, ordinal: usize, was_busy: bool) {
        self.is_owed_everywhere |= was_busy || self.dirty >> ordinal & 1 != 0;
        self.dirty &= !(1 << ordinal);
    }
}
