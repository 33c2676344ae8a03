//! Where an endpoint's requests wait. Each queue is in the order of submission.
//!
//! A request is *parked* until its fence lets it pass, and then *ready* until all of it is posted.
//! Work that only some rails suit is ready in the queue of the first such lane, so that a full rail
//! holds up no other. A batch is *running* until it ends, and a flush until its probes are posted.

use crate::collections::{List, Sequence, ones};
use crate::index::RequestIndex;
use crate::lane::Lane;
use crate::request::{Requests, Stage};

/// Some of an endpoint's ready queues: those of single lanes, and the common one.
pub(crate) struct ReadyQueues {
    lanes: u64,
    has_common: bool,
}

impl ReadyQueues {
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.lanes == 0 && !self.has_common
    }
}

impl Iterator for ReadyQueues {
    type Item = Stage;

    fn next(&mut self) -> Option<Stage> {
        let Some(ordinal) = ones(self.lanes).next() else {
            return core::mem::take(&mut self.has_common).then_some(Stage::Ready);
        };
        self.lanes &= !(1 << ordinal);
        Some(Stage::ReadyFor(ordinal as u8))
    }
}

pub(super) struct Queues {
    parked: List<RequestIndex>,
    ready: List<RequestIndex>,
    /// The lanes whose own ready queue is not empty.
    backlogged: u64,
    running: List<RequestIndex>,
    /// Whether the first running request is a flush, which then waits for no batch.
    has_flush: bool,
    /// The anchors that have ended, until their batches are told.
    ended: List<RequestIndex>,
}

impl Queues {
    pub const EMPTY: Self = Self {
        parked: List::EMPTY,
        ready: List::EMPTY,
        backlogged: 0,
        running: List::EMPTY,
        has_flush: false,
        ended: List::EMPTY,
    };

    #[inline(always)]
    pub const fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub const fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether any request waits only for room on a lane.
    #[inline(always)]
    pub const fn has_ready(&self) -> bool {
        !self.ready.is_empty() || self.backlogged != 0 || self.has_flush
    }

    /// Whether new work would pass a request on any lane.
    #[inline(always)]
    pub const fn holds_all_lanes(&self) -> bool {
        self.has_parked() || !self.ready.is_empty() || self.has_flush
    }

    #[inline(always)]
    pub const fn backlogged(&self) -> u64 {
        self.backlogged
    }

    /// The queue of a stage.
    #[inline(always)]
    pub fn of(&self, lanes: &[Lane], stage: Stage) -> List<RequestIndex> {
        match stage {
            Stage::Parked => self.parked,
            Stage::Ready => self.ready,
            Stage::ReadyFor(ordinal) => lanes[usize::from(ordinal)].ready,
            Stage::Running => self.running,
            Stage::Idle | Stage::InFlight | Stage::Ended => List::EMPTY,
        }
    }

    /// The ready queues that have any request.
    #[inline(always)]
    pub const fn ready_queues(&self) -> ReadyQueues {
        ReadyQueues { lanes: self.backlogged, has_common: !self.ready.is_empty() }
    }

    /// Takes the queue with the oldest request out of `among`.
    #[inline]
    pub fn take_oldest(
        &self,
        among: &mut ReadyQueues,
        requests: &Requests,
        lanes: &[Lane],
    ) -> Option<Stage> {
        let common = self.ready.first().filter(|_| among.has_common);
        let mut oldest = common.map(|first| (first, Stage::Ready));
        for ordinal in ones(among.lanes) {
            let Some(first) = lanes[ordinal].ready.first() else { continue };
            if oldest.is_none_or(|(it, _)| serial(requests, first).is_before(serial(requests, it)))
            {
                oldest = Some((first, Stage::ReadyFor(ordinal as u8)));
            }
        }
        match oldest?.1 {
            Stage::ReadyFor(ordinal) => among.lanes &= !(1 << ordinal),
            _ => among.has_common = false,
        }
        Some(oldest?.1)
    }

    /// The oldest flush, if all that is before it has been posted or has ended.
    #[inline]
    pub fn due_flush(&self, requests: &Requests, lanes: &[Lane]) -> Option<RequestIndex> {
        let flush = self.running.first().filter(|_| self.has_flush)?;
        let is_earlier = |other| serial(requests, other).is_before(serial(requests, flush));
        let waits = self.ready.first().is_some_and(is_earlier)
            || ones(self.backlogged).any(|at| lanes[at].ready.first().is_some_and(is_earlier));
        (!waits).then_some(flush)
    }

    /// Parks the newest request.
    #[inline]
    pub fn park(&mut self, requests: &mut Requests, index: RequestIndex) {
        requests[index].enter(Stage::Parked);
        self.parked.push(requests.slots(), index);
    }

    /// Puts an admitted request that is in no queue in that of `stage`, ahead of all later ones.
    #[cfg_attr(for_speed, inline(always))]
    pub fn add(
        &mut self,
        requests: &mut Requests,
        lanes: &mut [Lane],
        index: RequestIndex,
        stage: Stage,
    ) {
        requests[index].enter(stage);
        let queue = match stage {
            Stage::Ready => &mut self.ready,
            Stage::ReadyFor(ordinal) => {
                self.backlogged |= 1 << ordinal;
                &mut lanes[usize::from(ordinal)].ready
            }
            _ => &mut self.running,
        };
        let serial = serial(requests, index);
        queue.insert(requests.slots(), index, |other| serial.is_before(other.stamp().serial));
        if stage == Stage::Running {
            self.look_for_flush(requests);
        }
    }

    /// Takes a pending request out of its queue, if it is in one.
    #[cfg_attr(for_speed, inline(always))]
    pub fn remove(&mut self, requests: &mut Requests, lanes: &mut [Lane], index: RequestIndex) {
        let stage = requests[index].stage();
        requests[index].enter(Stage::InFlight);
        let queue = match stage {
            Stage::Parked => &mut self.parked,
            Stage::Ready => &mut self.ready,
            Stage::ReadyFor(ordinal) => &mut lanes[usize::from(ordinal)].ready,
            Stage::Running => &mut self.running,
            Stage::Idle | Stage::InFlight | Stage::Ended => return,
        };
        queue.remove(requests.slots(), index);
        match stage {
            Stage::ReadyFor(ordinal) if queue.is_empty() => self.backlogged &= !(1 << ordinal),
            Stage::Running => self.look_for_flush(requests),
            _ => {}
        }
    }

    #[inline(always)]
    fn look_for_flush(&mut self, requests: &Requests) {
        self.has_flush = self.running.first().is_some_and(|first| requests[first].is_flush());
    }

    /// Ends a request that is due. An anchor gets no completion.
    #[inline(always)]
    pub fn end(&mut self, requests: &mut Requests, index: RequestIndex) {
        if requests.is_anchor(index) {
            requests[index].enter(Stage::Ended);
            self.ended.push(requests.slots(), index);
        } else {
            requests.end(index);
        }
    }

    #[inline(always)]
    pub fn take_ended_anchor(&mut self, requests: &mut Requests) -> Option<RequestIndex> {
        let anchor = self.ended.pop(requests.slots())?;
        requests[anchor].enter(Stage::Idle);
        Some(anchor)
    }
}

#[inline(always)]
fn serial(requests: &Requests, index: RequestIndex) -> Sequence {
    requests[index].stamp().serial
}
