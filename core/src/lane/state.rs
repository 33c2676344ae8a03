//! The life of a lane, generation after generation. Both sides run the same machine.
//!
//! Each side opens its end, connects it to the other's, and says so. When either closes its end, the
//! other follows. Once both have said that, the generation is *retired*: nothing that was posted on
//! it can land any more. After a rest the next generation begins. If the transport was at fault, that
//! is on *probation*: it carries no work until a probe has come back over it, so that a rail which
//! is still down holds nothing up. So is the first generation on RDMA, where two rails may not reach each other.
//!
//! A lane is *on trial* until it has first worked, if its endpoint can do without it. It then waits for its rail to be
//! up, and for the peer for any time, and gives up on its probe long before the device would.

use crate::HAS_REROUTING;
use crate::collections::Sequence;
use crate::control::{LaneOutcome, LaneStep};
use crate::driver::{Cause, LaneAddress};
use crate::wire::LaneNews;

/// Starts just short of wrapping, so that the wrap is no rare event.
const FIRST_GENERATION: Sequence = Sequence(u32::MAX);
const REST_US: u64 = 1_000;
const REST_DOUBLINGS_MAX: u8 = 10;
/// A lane on trial may never work, so it rests for up to a minute.
const TRIAL_DOUBLINGS_MAX: u8 = 16;
/// It waits this long for its probe, which takes microseconds on a path that works.
pub(crate) const PROBE_TIMEOUT_US: u64 = 250_000;

#[derive(Debug)]
enum LanePhase {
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
pub(crate) enum StopCause {
    /// The driver reported this.
    Broke(Cause),
    /// It could not be set up.
    Setup,
    /// Somebody wants it stopped.
    Asked,
}

/// What a lane needs done next.
pub(crate) enum LaneAction {
    Step(LaneStep),
    Tell(LaneNews),
}

#[derive(Debug)]
pub(crate) struct LaneState {
    phase: LanePhase,
    generation: Sequence,
    peer_address: Option<LaneAddress>,
    peer_is_connected: bool,
    peer_is_closed: bool,
    /// Whether this side's probe has come back in this generation.
    is_proved: bool,
    /// The same for the peer, which says so when it closes its end.
    peer_is_proved: bool,
    stop_cause: Option<StopCause>,
    /// Generations in a row that failed without finishing any work.
    faults: u8,
    /// The generations that ended, whatever the cause, while work waited and without delivering any. A message may
    /// finish and yet be lost, so these outlast faults.
    losses: u8,
    is_on_probation: bool,
    is_on_trial: bool,
    /// When the rest ends, or when the peer must have answered.
    deadline_us: Option<u64>,
}

impl LaneState {
    pub const fn unused() -> Self {
        Self::at(LanePhase::Unused, FIRST_GENERATION, 0)
    }

    /// Begins the life of one that is unused.
    pub fn start(&mut self, is_on_probation: bool, is_on_trial: bool) {
        *self = Self {
            is_on_probation,
            is_on_trial,
            ..Self::at(LanePhase::Resting, self.generation, 0)
        };
    }

    /// Leaves one that has just been renewed unused.
    pub fn shelve(&mut self) {
        *self = Self::at(LanePhase::Unused, self.generation, 0);
    }

    pub const fn is_unused(&self) -> bool {
        matches!(self.phase, LanePhase::Unused)
    }

    pub const fn is_on_trial(&self) -> bool {
        HAS_REROUTING && self.is_on_trial
    }

    /// Whether it is on trial, has not been opened yet, and so waits until its rail is up.
    pub fn is_untried(&self) -> bool {
        self.is_on_trial() && self.faults == 0 && matches!(self.phase, LanePhase::Resting)
    }

    /// Whether the lane's next action is to say that this side's end is closed.
    pub const fn has_just_closed(&self) -> bool {
        matches!(self.phase, LanePhase::Closed)
    }

    /// Whether it is on trial, and its probe has not come back in time.
    pub fn has_lost_probe(&self, now_us: u64) -> bool {
        matches!(self.phase, LanePhase::Unproved | LanePhase::Proving)
            && self.is_on_trial()
            && self.deadline_us.is_some_and(|deadline| deadline <= now_us)
    }

    const fn at(phase: LanePhase, generation: Sequence, faults: u8) -> Self {
        Self {
            phase,
            generation,
            peer_address: None,
            peer_is_connected: false,
            peer_is_closed: false,
            is_proved: false,
            peer_is_proved: false,
            stop_cause: None,
            faults,
            losses: 0,
            is_on_probation: false,
            is_on_trial: false,
            deadline_us: None,
        }
    }

    pub const fn generation(&self) -> Sequence {
        self.generation
    }

    pub const fn stop_cause(&self) -> Option<StopCause> {
        self.stop_cause
    }

    pub const fn faults(&self) -> u8 {
        self.faults
    }

    pub const fn keeps_losing_work(&self) -> bool {
        self.losses > 1
    }

    /// How often in a row it has failed. One loss may be no failure of its own.
    pub fn failures(&self) -> u8 {
        self.faults.max(self.losses.saturating_sub(1))
    }

    pub const fn deadline_us(&self) -> Option<u64> {
        self.deadline_us
    }

    pub const fn is_live(&self) -> bool {
        matches!(self.phase, LanePhase::Live)
    }

    pub const fn needs_probe(&self) -> bool {
        matches!(self.phase, LanePhase::Unproved)
    }

    pub fn note_probe(&mut self) {
        self.phase = LanePhase::Proving;
    }

    /// The probe has come back, if one was out.
    pub fn prove(&mut self) {
        if matches!(self.phase, LanePhase::Proving) {
            (self.phase, self.deadline_us) = (LanePhase::Live, None);
            if self.is_on_trial() {
                // Its failures were those of rails that do not reach each other.
                self.clear_failures();
            }
            (self.is_proved, self.is_on_probation, self.is_on_trial) = (true, false, false);
        }
    }

    /// Whether either side's probe has come back in this generation. Once it is retired, both sides give the same answer.
    pub const fn has_reached_peer(&self) -> bool {
        self.is_proved || self.peer_is_proved
    }

    /// Lets the peer's probe stand for this side's in a retired generation. The peer posts work as soon as its own has
    /// come back, and a refusal of that work breaks the lane, whether or not this side's probe has been answered.
    pub const fn accept_peers_probe(&mut self) {
        if self.peer_is_proved && self.is_on_probation {
            (self.stop_cause, self.faults) = (None, 0);
            (self.is_on_probation, self.is_on_trial) = (false, false);
        }
    }

    /// The fault of the transport that has broken it, if that is what did.
    pub fn fault(&self) -> Option<Cause> {
        let Some(StopCause::Broke(cause)) = self.stop_cause else { return None };
        (!cause.is_refusal() && cause != Cause::Stopped).then_some(cause)
    }

    pub const fn is_draining(&self) -> bool {
        matches!(self.phase, LanePhase::Draining(_))
    }

    /// Whether this side's end is closed.
    pub const fn is_closed(&self) -> bool {
        matches!(self.phase, LanePhase::Unused | LanePhase::Closed | LanePhase::AwaitingClosure)
    }

    pub const fn is_retired(&self) -> bool {
        matches!(self.phase, LanePhase::AwaitingClosure) && self.peer_is_closed
    }

    /// Whether the peer has taken too long over the present step.
    pub fn is_overdue(&self, now_us: u64) -> bool {
        !matches!(self.phase, LanePhase::Resting)
            && !self.is_on_trial()
            && self.deadline_us.is_some_and(|deadline| deadline <= now_us)
    }

    /// Puts it on trial again if the peer has not opened its end, for which it may still be on trial. Returns whether it has.
    pub fn resume_trial(&mut self) -> bool {
        let is_unopened = matches!(self.phase, LanePhase::AwaitingAddress);
        if is_unopened {
            (self.is_on_probation, self.is_on_trial, self.deadline_us) = (true, true, None);
        }
        is_unopened
    }

    /// The lane has finished a unit of work.
    pub const fn note_finish(&mut self) {
        self.faults = 0;
    }

    /// It has delivered some of this side's work, so it is sound.
    #[inline(always)]
    pub const fn clear_failures(&mut self) {
        (self.faults, self.losses) = (0, 0);
    }

    /// Begins to close this side's end. `drains` counts how often the rails have been polled dry.
    pub fn stop(&mut self, stop_cause: StopCause, drains: Sequence) {
        // The driver's own account is the best, and may come while the lane drains.
        if self.stop_cause.is_none() || matches!(stop_cause, StopCause::Broke(_)) {
            self.stop_cause = Some(stop_cause);
        }
        if matches!(self.phase, LanePhase::Live | LanePhase::Resting) || self.is_on_trial() {
            self.deadline_us = None;
        }
        if matches!(self.phase, LanePhase::Unproved | LanePhase::Proving) {
            self.phase = LanePhase::AwaitingConnection;
        }
        self.phase = match (&self.phase, stop_cause) {
            (LanePhase::Resting, _) => LanePhase::Closed,
            (LanePhase::Opened(_) | LanePhase::AwaitingAddress | LanePhase::Connected, _)
            | (
                LanePhase::AwaitingConnection | LanePhase::Live | LanePhase::Draining(_),
                StopCause::Broke(_),
            ) => LanePhase::Stopped,
            (LanePhase::AwaitingConnection | LanePhase::Live, _) => LanePhase::Draining(drains),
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
            LaneNews::Rails(_) => {}
            LaneNews::Closed { is_proved } => {
                (self.peer_is_closed, self.peer_is_proved) = (true, is_proved);
                self.stop(
                    if self.peer_is_connected { StopCause::Asked } else { StopCause::Setup },
                    drains,
                );
            }
        }
        true
    }

    /// Takes in how a step went. Returns whether it fits the step that is under way.
    pub fn done(&mut self, outcome: LaneOutcome) -> bool {
        let is_wanted = self.stop_cause.is_none();
        if matches!(outcome, LaneOutcome::Failed)
            && matches!(self.phase, LanePhase::Opening | LanePhase::Connecting)
        {
            self.stop_cause = Some(StopCause::Setup);
        }
        self.phase = match (&self.phase, outcome) {
            (LanePhase::Opening, LaneOutcome::Opened(address)) if is_wanted => {
                LanePhase::Opened(address)
            }
            (LanePhase::Connecting, LaneOutcome::Connected) if is_wanted => LanePhase::Connected,
            (LanePhase::Opening, LaneOutcome::Opened(_))
            | (LanePhase::Connecting, LaneOutcome::Connected | LaneOutcome::Failed) => {
                LanePhase::Stopped
            }
            (LanePhase::Opening, LaneOutcome::Failed)
            | (LanePhase::Closing, LaneOutcome::Closed) => LanePhase::Closed,
            _ => return false,
        };
        true
    }

    /// Moves on as far as it can, and says what must be done next.
    pub fn next_action(
        &mut self,
        now_us: u64,
        timeout_us: u64,
        drains: Sequence,
    ) -> Option<LaneAction> {
        match self.phase {
            LanePhase::Unused | LanePhase::Unproved | LanePhase::Proving | LanePhase::Live => {
                return None;
            }
            LanePhase::Resting => {
                let doublings_max =
                    if self.is_on_trial() { TRIAL_DOUBLINGS_MAX } else { REST_DOUBLINGS_MAX };
                let rest_us =
                    self.failures().checked_sub(1).map_or(0, |n| REST_US << n.min(doublings_max));
                // The peer waits meanwhile, and must not be driven to give up.
                let rest_us =
                    if self.is_on_trial() { rest_us } else { rest_us.min(timeout_us / 4) };
                if *self.deadline_us.get_or_insert(now_us.saturating_add(rest_us)) > now_us {
                    return None;
                }
                self.deadline_us = None;
            }
            _ => {}
        }
        if !self.is_on_trial() {
            self.deadline_us.get_or_insert(now_us.saturating_add(timeout_us));
        }
        let (phase, next_action) = match &self.phase {
            LanePhase::Resting => (LanePhase::Opening, LaneAction::Step(LaneStep::Open)),
            LanePhase::Opened(address) => {
                (LanePhase::AwaitingAddress, LaneAction::Tell(LaneNews::Opened(address.clone())))
            }
            LanePhase::AwaitingAddress => (
                LanePhase::Connecting,
                LaneAction::Step(LaneStep::Connect(self.peer_address.take()?)),
            ),
            LanePhase::Connected => {
                (LanePhase::AwaitingConnection, LaneAction::Tell(LaneNews::Connected))
            }
            LanePhase::AwaitingConnection if self.peer_is_connected => {
                self.phase =
                    if self.is_on_probation { LanePhase::Unproved } else { LanePhase::Live };
                self.deadline_us =
                    self.is_on_trial().then(|| now_us.saturating_add(PROBE_TIMEOUT_US));
                return None;
            }
            LanePhase::Draining(since) if *since == drains => return None,
            LanePhase::Draining(_) | LanePhase::Stopped => {
                (LanePhase::Closing, LaneAction::Step(LaneStep::Close))
            }
            LanePhase::Closed => (
                LanePhase::AwaitingClosure,
                LaneAction::Tell(LaneNews::Closed { is_proved: self.is_proved }),
            ),
            _ => return None,
        };
        self.phase = phase;
        Some(next_action)
    }

    /// Begins the next generation of a retired lane.
    pub fn renew(&mut self, has_work: bool) {
        let is_at_fault = self.fault().is_some()
            || self.stop_cause == Some(StopCause::Setup)
            || self.is_on_trial();
        let faults = self.faults.saturating_add(is_at_fault.into());
        // Work that is refused has had its answer.
        let is_refusal =
            matches!(self.stop_cause, Some(StopCause::Broke(cause)) if cause.is_refusal());
        *self = Self {
            losses: if has_work && !is_refusal { self.losses.saturating_add(1) } else { 0 },
            is_on_probation: self.is_on_probation || self.fault().is_some(),
            is_on_trial: self.is_on_trial,
            ..Self::at(LanePhase::Resting, self.generation.next(), faults)
        };
    }
}
