//! A lane's own work, from its post to its event.

use heapless::Deque;
use tidewire_core::driver::{Event, LaneId, Refusal, Work, frame};
use tidewire_core::memory::Memory;

use crate::chance::FaultInjector;
use crate::unit::{Frame, StoredWork, zeros};
use crate::{Mishap, Profile};

const FRAMES_MAX: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum UnitState {
    Waiting,
    /// The unit is still waiting, while later work has taken effect.
    Passed,
    Executed {
        value: u64,
    },
}

struct Unit {
    stored: StoredWork,
    fenced: bool,
    /// Whether an event must end with this unit.
    signalled: bool,
    progress: UnitState,
}

/// Units in the order of posting: those acknowledged, then those in flight, then those not rung.
pub(crate) struct WorkQueue {
    units: Deque<Unit, { Profile::LANE_DEPTH_MAX }>,
    acknowledged: usize,
    rung: usize,
    /// The frames of the messages that are waiting.
    frames: Deque<Frame, FRAMES_MAX>,
}

impl WorkQueue {
    pub const fn new() -> Self {
        Self { units: Deque::new(), acknowledged: 0, rung: 0, frames: Deque::new() }
    }

    pub fn has_room<M>(&self, work: &Work<'_, M>, depth: u16) -> bool {
        self.units.len() < depth.into()
            && !(matches!(work, Work::Send { .. }) && self.frames.is_full())
    }

    /// Adds work for which there [is room](Self::has_room).
    pub fn push<M: Memory>(&mut self, work: &Work<'_, M>, fenced: bool) -> Result<(), Refusal> {
        let stored = StoredWork::new(work)?;
        if let Work::Send { header, payload } = work {
            let mut frame: Frame = zeros(frame::length(header, payload)).ok_or(Refusal::Fault)?;
            frame::write(&mut frame, header, payload)?;
            self.frames.push_back(frame).map_err(|_| Refusal::Full)?;
        }
        let signalled = matches!(stored, StoredWork::Atomic { .. });
        let unit = Unit { stored, fenced, signalled, progress: UnitState::Waiting };
        self.units.push_back(unit).map_err(|_| Refusal::Full)
    }

    /// Starts what was posted, and says whether that was anything.
    #[inline]
    pub fn ring(&mut self) -> bool {
        let posted = self.units.len();
        let Some(last) = self.units.back_mut().filter(|_| self.rung < posted) else { return false };
        last.signalled = true;
        self.rung = posted;
        true
    }

    /// Whether all work has been reported.
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    /// Whether all work that was rung has been reported.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.rung == 0
    }

    #[inline]
    pub fn has_work_in_flight(&self) -> bool {
        self.acknowledged < self.rung
    }

    /// The positions of the work that has been rung and has yet to take effect, oldest first.
    #[inline]
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        (self.acknowledged..self.rung).filter(|&position| !self.is_executed(position))
    }

    #[inline]
    pub fn stored(&self, position: usize) -> &StoredWork {
        &self.unit(position).stored
    }

    /// The bytes that a waiting unit has yet to move. A message is the oldest of those that wait.
    pub fn length(&self, position: usize) -> u32 {
        match self.stored(position) {
            StoredWork::Write { from: span, .. } | StoredWork::Read { to: span, .. } => span.length,
            StoredWork::WriteInline { bytes, .. } => bytes.len() as u32,
            StoredWork::Send => self.frames.front().map_or(0, |frame| frame.len() as u32),
            StoredWork::Atomic { .. } | StoredWork::Probe | StoredWork::DeviceProbe(_) => 8,
        }
    }

    pub fn is_fenced(&self, position: usize) -> bool {
        self.unit(position).fenced
    }

    /// Whether the unit's fence bit still holds it back, and with it all later work.
    #[inline]
    pub fn is_fenced_off(&self, position: usize) -> bool {
        self.unit(position).fenced
            && (self.acknowledged..position).any(|earlier| self.stored(earlier).awaits_reply())
    }

    /// Whether the unit is the oldest that waits, and no later one has taken effect.
    pub fn is_in_turn(&self, position: usize) -> bool {
        self.waiting().next() == Some(position)
            && self.unit(position).progress == UnitState::Waiting
    }

    /// The frame of the oldest message that waits.
    pub fn take_frame(&mut self) -> Frame {
        self.frames.pop_front().unwrap_or_default()
    }

    /// Notes that a unit has taken effect, or `length` more bytes of it if it is a transfer.
    #[inline]
    pub fn note_effect(&mut self, position: usize, length: u32, value: u64) {
        for earlier in self.acknowledged..position {
            if !self.is_executed(earlier) {
                self.unit_mut(earlier).progress = UnitState::Passed;
            }
        }
        let unit = self.unit_mut(position);
        if unit.stored.advance(length) {
            unit.progress = UnitState::Executed { value };
        }
    }

    #[inline]
    pub fn can_acknowledge(&self) -> bool {
        self.has_work_in_flight() && self.is_executed(self.acknowledged)
    }

    /// Acknowledges the next unit, which must [be possible](Self::can_acknowledge).
    #[inline]
    pub fn acknowledge(&mut self) {
        self.acknowledged += 1;
    }

    /// Forgets all unacknowledged work.
    pub fn abandon(&mut self) {
        self.units.truncate(self.acknowledged);
        self.rung = self.acknowledged;
        self.frames.clear();
    }

    /// How many units the next event may count, once one is due.
    #[inline]
    pub fn reportable(&self) -> Option<usize> {
        (0..self.acknowledged).position(|at| self.unit(at).signalled).map(|last| last + 1)
    }

    /// Reports the oldest units, if an event is due.
    #[inline]
    pub fn report(&mut self, lane: LaneId, injector: &mut FaultInjector) -> Option<Event> {
        let count = injector.shorten(Mishap::SplitEvent, self.reportable()? as u32) as u16;
        let UnitState::Executed { value } = self.unit(usize::from(count) - 1).progress else {
            unreachable!("acknowledged work has taken effect");
        };
        for _ in 0..count {
            self.units.pop_front();
        }
        self.acknowledged -= usize::from(count);
        self.rung -= usize::from(count);
        injector.counters.count_event(count);
        Some(Event::Finished { lane, count, value })
    }

    /// Forgets all work, and returns how many units were acknowledged.
    pub fn clear(&mut self) -> u16 {
        let acknowledged = core::mem::take(&mut self.acknowledged);
        self.abandon();
        acknowledged as u16
    }

    #[inline]
    fn is_executed(&self, position: usize) -> bool {
        matches!(self.unit(position).progress, UnitState::Executed { .. })
    }

    #[inline]
    fn unit(&self, position: usize) -> &Unit {
        self.units.get(position).expect("positions come from this queue")
    }

    #[inline]
    fn unit_mut(&mut self, position: usize) -> &mut Unit {
        self.units.get_mut(position).expect("positions come from this queue")
    }
}
