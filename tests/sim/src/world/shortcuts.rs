//! Which of the core's shortcuts the work on the lanes has taken.
//!
//! They are meant to look alike from outside, so each is known by the file that calls the driver.

use std::collections::{HashMap, VecDeque};
use std::panic::Location;

use tidewire_core::driver::LaneId;

/// Something that only a shortcut leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortcut {
    InstantWork,
    InstantFlush,
    /// The driver would not do work at once.
    InstantDeclined,
    LoggedFlush,
    /// The driver refused work that was in the log already.
    TakenBack,
    /// The general path posted behind logged work.
    Spill,
    /// It did so behind a logged flush, or the lane of one was lost.
    FlushSpill,
    LogLosesLane,
    RunLosesLane,
}

impl Shortcut {
    pub const ALL: [Self; 9] = [
        Self::InstantWork,
        Self::InstantFlush,
        Self::InstantDeclined,
        Self::LoggedFlush,
        Self::TakenBack,
        Self::Spill,
        Self::FlushSpill,
        Self::LogLosesLane,
        Self::RunLosesLane,
    ];
}

/// The way by which a unit of work came to its lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Log,
    LoggedFlush,
    Run,
    General,
}

impl Way {
    pub fn of(caller: &Location<'_>, is_probe: bool) -> Self {
        match caller.file() {
            file if file.contains("express") && is_probe => Self::LoggedFlush,
            file if file.contains("express") => Self::Log,
            file if file.contains("runs") => Self::Run,
            _ => Self::General,
        }
    }
}

#[derive(Default)]
pub(crate) struct Shortcuts {
    /// The unfinished units on each lane of each node, oldest first.
    lanes: HashMap<(usize, u16), VecDeque<Way>>,
    pub seen: Vec<Shortcut>,
}

impl Shortcuts {
    pub(super) fn note_post(&mut self, node: usize, lane: LaneId, way: Way, is_taken: bool) {
        let units = self.lanes.entry((node, lane.0)).or_default();
        self.seen.extend(match (way, is_taken, units.back()) {
            (Way::Log | Way::LoggedFlush, false, _) => Some(Shortcut::TakenBack),
            (Way::LoggedFlush, true, _) => Some(Shortcut::LoggedFlush),
            (Way::Run | Way::General, true, Some(Way::Log)) => Some(Shortcut::Spill),
            (Way::Run | Way::General, true, Some(Way::LoggedFlush)) => Some(Shortcut::FlushSpill),
            _ => None,
        });
        units.extend(is_taken.then_some(way));
    }

    /// The core must not ask for this on a lane with unfinished work. Returns whether it has not.
    pub(super) fn note_instant(&mut self, node: usize, lane: LaneId, seen: Shortcut) -> bool {
        self.seen.push(seen);
        self.lanes.get(&(node, lane.0)).is_none_or(VecDeque::is_empty)
    }

    pub(super) fn note_finished(&mut self, node: usize, lane: LaneId, count: u16) {
        let units = self.lanes.entry((node, lane.0)).or_default();
        units.drain(..units.len().min(count.into()));
    }

    pub(super) fn note_closed(&mut self, node: usize, lane: LaneId) {
        let units = self.lanes.remove(&(node, lane.0)).unwrap_or_default();
        let losses = [
            (Way::Log, Shortcut::LogLosesLane),
            (Way::LoggedFlush, Shortcut::FlushSpill),
            (Way::Run, Shortcut::RunLosesLane),
        ];
        self.seen.extend(losses.iter().filter(|(way, _)| units.contains(way)).map(|loss| loss.1));
    }
}
