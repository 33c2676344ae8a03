//! What has happened on a network.

use tidewire_core::driver::Work;

use crate::Mishap;

/// The variants of [`Work`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// [`Work::Write`].
    Write,
    /// [`Work::WriteInline`].
    WriteInline,
    /// [`Work::Read`].
    Read,
    /// [`Work::Atomic`].
    Atomic,
    /// [`Work::Probe`] and [`Work::DeviceProbe`].
    Probe,
    /// [`Work::Send`].
    Send,
}

impl Kind {
    pub(crate) const fn of<M>(work: &Work<'_, M>) -> Self {
        match work {
            Work::Write { .. } => Self::Write,
            Work::WriteInline { .. } => Self::WriteInline,
            Work::Read { .. } => Self::Read,
            Work::Atomic { .. } => Self::Atomic,
            Work::Probe | Work::DeviceProbe(_) => Self::Probe,
            Work::Send { .. } => Self::Send,
        }
    }
}

/// Totals over all the ports of a network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    posted: [u64; Kind::Send as usize + 1],
    fenced_posts: u64,
    rings: u64,
    coalesced_events: u64,
    happened: [u64; Mishap::ALL.len()],
}

impl Counters {
    pub(crate) const ZERO: Self = Self {
        posted: [0; Kind::Send as usize + 1],
        fenced_posts: 0,
        rings: 0,
        coalesced_events: 0,
        happened: [0; Mishap::ALL.len()],
    };

    /// The units of `kind` that lanes have taken.
    pub const fn posted(&self, kind: Kind) -> u64 {
        self.posted[kind as usize]
    }

    /// The units of any kind that lanes have taken.
    pub fn posts(&self) -> u64 {
        self.posted.iter().sum()
    }

    /// The units that were posted with the fence bit.
    pub const fn fenced_posts(&self) -> u64 {
        self.fenced_posts
    }

    /// The doorbells that started some work.
    pub const fn rings(&self) -> u64 {
        self.rings
    }

    /// The events that finished more than one unit.
    pub const fn coalesced_events(&self) -> u64 {
        self.coalesced_events
    }

    /// How often `mishap` changed the course of some work.
    pub const fn happened(&self, mishap: Mishap) -> u64 {
        self.happened[mishap as usize]
    }

    pub(crate) const fn count_post(&mut self, kind: Kind, fenced: bool) {
        self.posted[kind as usize] += 1;
        self.fenced_posts += fenced as u64;
    }

    pub(crate) const fn count_ring(&mut self) {
        self.rings += 1;
    }

    pub(crate) const fn count_event(&mut self, units: u16) {
        self.coalesced_events += (units > 1) as u64;
    }

    pub(crate) const fn count_mishap(&mut self, mishap: Mishap) {
        self.happened[mishap as usize] += 1;
    }
}
