//! A lane's units that wait for copies to or from staged memory.
//!
//! They stay in its two rings, so that flushes, cancels and recovery find them like any others.

use super::{Lane, Role, Unit};
use crate::collections::Sequence;
use crate::memory::Fault;
use crate::region::Method;
use crate::staging::{Share, Stage};

/// How far the two ends have come with one share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Untried,
    /// It is being made or opened, and then the peer must be told.
    Preparing(Share),
    /// This side's share waits for the peer to say whether it could open it.
    Offered(Share),
    Open(Share),
    /// The peer's cannot be opened, and the peer must be told.
    Refusing,
    Refused,
}

impl Sharing {
    pub const fn share(self) -> Option<Share> {
        match self {
            Self::Preparing(share) | Self::Offered(share) | Self::Open(share) => Some(share),
            _ => None,
        }
    }

    const fn is_due(self) -> bool {
        matches!(self, Self::Preparing(_) | Self::Refusing)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Copies {
    /// The newest awaited units, which have not been sent since their bytes are being loaded.
    pub loading: u16,
    /// The oldest awaited units, which the peer has completed, and the oldest posted ones, which the driver has
    /// finished. The first of each is landing, and units end in order.
    pub answered: u16,
    pub held: u16,
    /// Whether any of its units may need a stage.
    pub is_used: bool,
    /// Whether a copy may be under way, for either side's work. The lane is not closed meanwhile.
    pub is_copying: bool,
    /// Whether a probe waits for the loading units, so that no more may join them.
    pub is_yielding: bool,
    /// Whether any piece has passed through a stage in host memory.
    pub has_used_host: bool,
    /// The stage of the peer's put that has partly arrived.
    pub arriving: Option<Result<Stage, Fault>>,
    pub ours: Sharing,
    pub theirs: Sharing,
}

impl Copies {
    pub const NONE: Self = Self {
        loading: 0,
        answered: 0,
        held: 0,
        is_used: false,
        is_copying: false,
        is_yielding: false,
        has_used_host: false,
        arriving: None,
        ours: Sharing::Untried,
        theirs: Sharing::Untried,
    };

    /// Whether anything can move without news from the peer.
    pub const fn needs_service(&self) -> bool {
        self.is_copying || self.loading > 0 || self.ours.is_due() || self.theirs.is_due()
    }
}

impl Default for Copies {
    fn default() -> Self {
        Self::NONE
    }
}

impl Lane<'_> {
    /// Whether it has been stopped, and cannot be closed yet.
    #[inline(always)]
    pub fn waits_for_copies(&self) -> bool {
        self.copies.get().is_copying && self.state.stop_cause().is_some()
    }

    /// Whether a piece waits for a share that is being made, of which no event tells.
    #[inline(always)]
    pub fn is_preparing_share(&self) -> bool {
        matches!(self.copies.get().ours, Sharing::Preparing(_)) && self.state.is_live()
    }

    /// Whether a probe would pass loading units that it must cover. If so, they drain.
    #[inline(always)]
    pub fn holds_probe_back(&mut self, covers_software: bool) -> bool {
        let is_loading =
            self.copies.get().loading > 0 && (covers_software || self.is_loading_native_work());
        if is_loading {
            self.copies.get_mut().is_yielding = true;
        }
        is_loading
    }

    #[cold]
    fn is_loading_native_work(&self) -> bool {
        let mut loading = self.awaited.iter().skip(self.asked() as usize);
        loading.any(|unit| unit.path.is_some_and(|path| path.method == Method::Staged))
    }

    /// How many of its awaited units the peer has been asked for.
    #[inline(always)]
    pub fn asked(&self) -> u32 {
        self.awaited.len() - u32::from(self.copies.get().loading)
    }

    /// The number of the next unit that the peer is asked for.
    #[inline(always)]
    pub fn next_ask(&self) -> Sequence {
        self.awaited.tail().plus(u32::from(self.copies.get().loading).wrapping_neg())
    }

    /// The oldest unit that the peer has yet to complete, and its place.
    #[inline(always)]
    pub fn unanswered(&self) -> Option<(u32, Unit)> {
        let place = self.copies.get().answered.into();
        Some((place, *self.awaited.get(place).filter(|_| place < self.asked())?))
    }

    /// Moves the newest awaited unit, which has just been asked for, ahead of those that are loading.
    #[cold]
    pub(super) fn pass_loading(&mut self) {
        (self.asked()..self.awaited.len()).rev().for_each(|place| self.awaited.swap_back(place));
    }

    /// Takes a unit whose stage is being loaded. The ring has room.
    pub fn push_loading(&mut self, unit: Unit) {
        self.awaited.push(unit);
        self.copies.get_mut().loading += 1;
    }

    /// The oldest unit whose stage is being loaded, and that stage.
    pub fn first_loading(&self) -> Option<(Unit, Stage)> {
        let unit = *self.awaited.get(self.asked())?;
        if let Role::Loading(stage) = unit.role { Some((unit, stage)) } else { None }
    }

    /// Ends the loading of the oldest such unit. It now awaits the peer's answer as `asked`, or else leaves the ring.
    pub fn end_loading(&mut self, asked: Option<Unit>) {
        let place = self.asked();
        match asked {
            Some(unit) => self.awaited.set(place, unit),
            None => self.awaited.remove(place),
        }
        let copies = self.copies.get_mut();
        copies.loading -= 1;
        copies.is_yielding &= copies.loading > 0;
    }
}
