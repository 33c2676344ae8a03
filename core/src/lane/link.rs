//! The life of a lane, generation after generation. Both sides run the same machine.
//!
//! Each side opens its end, connects it to the other's, and says so. When either closes its end, the
//! other follows. Once both have said that, the generation is *retired*: nothing that was posted on
//! it can land any more. After a rest the next generation begins. If the transport was at fault, that
//! is on *probation*: it carries no work until a probe has come back over it, so that a rail which
//! is still down holds nothing up.

use crate::collections::Sequence;
use crate::control::{LaneOutcome, LaneStep};
use crate::driver::{Cause, LaneAddress};
use crate::wire::LaneNews;

/// Starts just short of wrapping, so that the wrap is no rare event.
const FIRST_GENERATION: Sequence = Sequence(u32::MAX);
const REST_US: u64 = 1_000;
const REST_DOUBLINGS_MAX: u8 = 10;

#[derive(Debug)]
enum Phase {
    /// Closed, with nothing more to do.
    Unused,
    Resting,
    Opening,
    /// Open, and the peer must be told.
    Opened(LaneAddress),
    AwaitingAddress,
    Connecting,
    /// Connected, and the peer must be told.
    Connected,
    AwaitingConnection,
    /// Connected on both sides, and a probe must be posted.
    Unproved,
    Proving,
    Live,
    /// To be closed once the rails have been polled dry again, so that no message is dropped that
    /// has arrived. Holds the number of times that they had been.
    Draining(Sequence),
    Stopped,
    Closing,
    /// Closed, and the peer must be told.
    Closed,
    AwaitingClosure,
}

/// Why this side stops a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// The driver reported this.
    Broke(Cause),
    /// It could not be set up.
    Setup,
    /// Somebody wants it stopped.
    Asked,
}

/// What a link needs done.
pub(crate) enum Duty {
    Step(LaneStep),
    Tell(LaneNews),
}

#[derive(Debug)]
pub(crate) struct Link {
    phase: Phase,
    generation: Sequence,
    peer_address: Option<LaneAddress>,
    peer_is_connected: bool,
    peer_is_closed: bool,
    trouble: Option<Trouble>,
    /// Generations in a row that failed without finishing any work.
    strikes: u8,
    /// Those that ended, whatever the cause, while work waited and without delivering any. A message
    /// may finish and yet be lost, so these outlast strikes.
    setbacks: u8,
    is_on_probation: bool,
    /// When the rest ends, or when the peer must have answered.
    deadline_us: Option<u64>,
}

impl Link {
    pub const fn unused() -> Self {
        Self::at(Phase::Unused, FIRST_GENERATION, 0)
    }

    pub const fn new() -> Self {
        Self::at(Phase::Resting, FIRST_GENERATION, 0)
    }

    const fn at(phase: Phase, generation: Sequence, strikes: u8) -> Self {
        Self {
            phase,
            generation,
            peer_address: None,
            peer_is_connected: false,
            peer_is_closed: false,
            trouble: None,
            strikes,
            setbacks: 0,
            is_on_probation: false,
            deadline_us: None,
        }
    }

    pub const fn generation(&self) -> Sequence {
        self.generation
    }

    pub const fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }

    pub const fn strikes(&self) -> u8 {
        self.strikes
    }

    pub const fn keeps_losing_work(&self) -> bool {
        self.setbacks > 1
    }

    /// How often in a row it has failed. One setback may be no failure of its own.
    pub fn failures(&self) -> u8 {
        self.strikes.max(self.setbacks.saturating_sub(1))
    }

    pub const fn deadline_us(&self) -> Option<u64> {
        self.deadline_us
    }

    pub const fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Live)
    }

    pub const fn needs_probe(&self) -> bool {
        matches!(self.phase, Phase::Unproved)
    }

    pub fn note_probe(&mut self) {
        self.phase = Phase::Proving;
    }

    /// The probe has come back, if one was out.
    pub fn prove(&mut self) {
        if matches!(self.phase, Phase::Proving) {
            (self.phase, self.is_on_probation) = (Phase::Live, false);
        }
    }

    /// The fault of the transport that has broken it, if that is what did.
    pub fn fault(&self) -> Option<Cause> {
        let Some(Trouble::Broke(cause)) = self.trouble else { return None };
        (!cause.is_refusal() && cause != Cause::Stopped).then_some(cause)
    }

    pub const fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Draining(_))
    }

    /// Whether this side's end is closed.
    pub const fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Unused | Phase::Closed | Phase::AwaitingClosure)
    }

    pub const fn is_retired(&self) -> bool {
        matches!(self.phase, Phase::AwaitingClosure) && self.peer_is_closed
    }

    /// Whether the peer has taken too long over the present step.
    pub fn is_overdue(&self, now_us: u64) -> bool {
        !matches!(self.phase, Phase::Resting)
            && self.deadline_us.is_some_and(|deadline| deadline <= now_us)
    }

    /// The lane has finished a unit of work.
    pub const fn note_finish(&mut self) {
        self.strikes = 0;
    }

    /// It has delivered some of this side's work, so it is sound.
    #[inline(always)]
    pub const fn forgive(&mut self) {
        (self.strikes, self.setbacks) = (0, 0);
    }

    /// Begins to close this side's end. `drains` counts how often the rails have been polled dry.
    pub fn stop(&mut self, trouble: Trouble, drains: Sequence) {
        // The driver's own account is the best, and may come while the lane drains.
        if self.trouble.is_none() || matches!(trouble, Trouble::Broke(_)) {
            self.trouble = Some(trouble);
        }
        if matches!(self.phase, Phase::Live | Phase::Resting) {
            self.deadline_us = None;
        }
        if matches!(self.phase, Phase::Unproved | Phase::Proving) {
            self.phase = Phase::AwaitingConnection;
        }
        self.phase = match (&self.phase, trouble) {
            (Phase::Resting, _) => Phase::Closed,
            (Phase::Opened(_) | Phase::AwaitingAddress | Phase::Connected, _)
            | (Phase::AwaitingConnection | Phase::Live | Phase::Draining(_), Trouble::Broke(_)) => {
                Phase::Stopped
            }
            (Phase::AwaitingConnection | Phase::Live, _) => Phase::Draining(drains),
            _ => return,
        };
    }

    /// Takes in the peer's news. Returns whether it is about this generation, as it must be.
    pub fn hear(&mut self, generation: Sequence, news: LaneNews, drains: Sequence) -> bool {
        if generation != self.generation {
            return false;
        }
        match news {
            LaneNews::Opened(address) => self.peer_address = Some(address),
            LaneNews::Connected => self.peer_is_connected = true,
            LaneNews::Closed => {
                self.peer_is_closed = true;
                self.stop(
                    if self.peer_is_connected { Trouble::Asked } else { Trouble::Setup },
                    drains,
                );
            }
        }
        true
    }

    /// Takes in how a step went. Returns whether it fits the step that is under way.
    pub fn done(&mut self, outcome: LaneOutcome) -> bool {
        let is_wanted = self.trouble.is_none();
        if matches!(outcome, LaneOutcome::Failed)
            && matches!(self.phase, Phase::Opening | Phase::Connecting)
        {
            self.trouble = Some(Trouble::Setup);
        }
        self.phase = match (&self.phase, outcome) {
            (Phase::Opening, LaneOutcome::Opened(address)) if is_wanted => Phase::Opened(address),
            (Phase::Connecting, LaneOutcome::Connected) if is_wanted => Phase::Connected,
            (Phase::Opening, LaneOutcome::Opened(_))
            | (Phase::Connecting, LaneOutcome::Connected | LaneOutcome::Failed) => Phase::Stopped,
            (Phase::Opening, LaneOutcome::Failed) | (Phase::Closing, LaneOutcome::Closed) => {
                Phase::Closed
            }
            _ => return false,
        };
        true
    }

    /// Moves on as far as it can, and says what must be done next.
    pub fn duty(&mut self, now_us: u64, timeout_us: u64, drains: Sequence) -> Option<Duty> {
        match self.phase {
            Phase::Unused | Phase::Unproved | Phase::Proving | Phase::Live => return None,
            Phase::Resting => {
                let rest_us = self
                    .failures()
                    .checked_sub(1)
                    .map_or(0, |n| REST_US << n.min(REST_DOUBLINGS_MAX));
                // The peer waits meanwhile, and must not be driven to give up.
                let rest_us = rest_us.min(timeout_us / 4);
                if *self.deadline_us.get_or_insert(now_us.saturating_add(rest_us)) > now_us {
                    return None;
                }
                self.deadline_us = None;
            }
            _ => {}
        }
        self.deadline_us.get_or_insert(now_us.saturating_add(timeout_us));
        let (phase, duty) = match &self.phase {
            Phase::Resting => (Phase::Opening, Duty::Step(LaneStep::Open)),
            Phase::Opened(address) => {
                (Phase::AwaitingAddress, Duty::Tell(LaneNews::Opened(address.clone())))
            }
            Phase::AwaitingAddress => {
                (Phase::Connecting, Duty::Step(LaneStep::Connect(self.peer_address.take()?)))
            }
            Phase::Connected => (Phase::AwaitingConnection, Duty::Tell(LaneNews::Connected)),
            Phase::AwaitingConnection if self.peer_is_connected => {
                self.phase = if self.is_on_probation { Phase::Unproved } else { Phase::Live };
                self.deadline_us = None;
                return None;
            }
            Phase::Draining(since) if *since == drains => return None,
            Phase::Draining(_) | Phase::Stopped => (Phase::Closing, Duty::Step(LaneStep::Close)),
            Phase::Closed => (Phase::AwaitingClosure, Duty::Tell(LaneNews::Closed)),
            _ => return None,
        };
        self.phase = phase;
        Some(duty)
    }

    /// Begins the next generation of a retired lane.
    pub fn renew(&mut self, has_work: bool) {
        let is_at_fault = self.fault().is_some() || self.trouble == Some(Trouble::Setup);
        let strikes = self.strikes.saturating_add(is_at_fault.into());
        // Work that is refused has had its answer.
        let is_refusal = matches!(self.trouble, Some(Trouble::Broke(cause)) if cause.is_refusal());
        *self = Self {
            setbacks: if has_work && !is_refusal { self.setbacks.saturating_add(1) } else { 0 },
            is_on_probation: self.is_on_probation || self.fault().is_some(),
            ..Self::at(Phase::Resting, self.generation.next(), strikes)
        };
    }
}
