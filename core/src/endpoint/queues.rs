//! Where an endpoint's requests wait. Each queue is in the order of submission.
//!
//! A request is *parked* until its fence lets it pass, and then *ready* until all of it is posted.
//! Work that only some rails suit is ready in the queue of the first such lane, so that a full rail
//! holds up no other. Long operations have a queue of their own, so that short ones pass them.
//! A batch is *running* until it ends, and a flush until its probes are posted.

use crate::collections::{List, Sequence, ones};
use crate::index::RequestIndex;
use crate::lane::Lane;
use crate::request::{RequestState, Requests};

/// Some of an endpoint's ready queues: those of single lanes, and the two common ones.
#[derive(Clone)]
pub(crate) struct ReadyQueues {
    lanes: u64,
    has_short: bool,
    has_long: bool,
}

impl ReadyQueues {
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.lanes == 0 && !self.has_short && !self.has_long
    }

    #[inline(always)]
    const fn remove(&mut self, stage: RequestState) {
        match stage {
            RequestState::ReadyFor(ordinal) => self.lanes &= !(1 << ordinal),
            RequestState::ReadyLong => self.has_long = false,
            _ => self.has_short = false,
        }
    }
}

impl Iterator for ReadyQueues {
    type Item = RequestState;

    #[inline]
    fn next(&mut self) -> Option<RequestState> {
        let stage = match ones(self.lanes).next() {
            _ if self.has_short => RequestState::Ready,
            _ if self.has_long => RequestState::ReadyLong,
            ordinal => RequestState::ReadyFor(ordinal? as u8),
        };
        self.remove(stage);
        Some(stage)
    }
}

pub(super) struct Queues {
    parked: List<RequestIndex>,
    parked_count: u32,
    ready: List<RequestIndex>,
    long: List<RequestIndex>,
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
        parked_count: 0,
        ready: List::EMPTY,
        long: List::EMPTY,
        backlogged: 0,
        running: List::EMPTY,
        has_flush: false,
        ended: List::EMPTY,
    };

    #[inline(always)]
    pub const fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub const fn parked_count(&self) -> u32 {
        self.parked_count
    }

    pub const fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether any request waits only for room on a lane.
    #[inline(always)]
    pub const fn has_ready(&self) -> bool {
        !self.ready_queues().is_empty() || self.has_flush
    }

    /// Whether new work would pass a request on any lane, other than a long operation.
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
    pub fn of(&self, lanes: &[Lane], stage: RequestState) -> List<RequestIndex> {
        match stage {
            RequestState::Parked => self.parked,
            RequestState::Ready => self.ready,
            RequestState::ReadyLong => self.long,
            RequestState::ReadyFor(ordinal) => lanes[usize::from(ordinal)].ready,
            RequestState::Running => self.running,
            RequestState::Idle | RequestState::InFlight | RequestState::Ended => List::EMPTY,
        }
    }

    /// The ready queues that have any request.
    #[inline(always)]
    pub const fn ready_queues(&self) -> ReadyQueues {
        ReadyQueues {
            lanes: self.backlogged,
            has_short: !self.ready.is_empty(),
            has_long: !self.long.is_empty(),
        }
    }

    /// Takes the queue with the oldest request out of `among`.
    #[inline]
    pub fn take_oldest(
        &self,
        among: &mut ReadyQueues,
        requests: &Requests,
        lanes: &[Lane],
    ) -> Option<RequestState> {
        let mut oldest = None;
        for stage in among.clone() {
            let Some(first) = self.of(lanes, stage).first() else { continue };
            if oldest.is_none_or(|(it, _)| serial(requests, first).is_before(serial(requests, it)))
            {
                oldest = Some((first, stage));
            }
        }
        among.remove(oldest?.1);
        Some(oldest?.1)
    }

    /// The oldest flush, if all that is before it has been posted or has ended.
    #[inline]
    pub fn due_flush(&self, requests: &Requests, lanes: &[Lane]) -> Option<RequestIndex> {
        let flush = self.running.first().filter(|_| self.has_flush)?;
        let is_earlier = |other| serial(requests, other).is_before(serial(requests, flush));
        let waits =
            self.ready_queues().any(|stage| self.of(lanes, stage).first().is_some_and(is_earlier));
        (!waits).then_some(flush)
    }

    /// Parks the newest request.
    #[inline]
    pub fn park(&mut self, requests: &mut Requests, index: RequestIndex) {
        requests[index].enter(RequestState::Parked);
        self.parked.push(requests.slots(), index);
        self.parked_count += 1;
    }

    /// Puts an admitted request that is in no queue in that of `stage`, ahead of all later ones.
    #[cfg_attr(for_speed, inline(always))]
    pub fn add(
        &mut self,
        requests: &mut Requests,
        lanes: &mut [Lane],
        index: RequestIndex,
        stage: RequestState,
    ) {
        requests[index].enter(stage);
        let queue = match stage {
            RequestState::Ready => &mut self.ready,
            RequestState::ReadyLong => &mut self.long,
            RequestState::ReadyFor(ordinal) => {
                self.backlogged |= 1 << ordinal;
                &mut lanes[usize::from(ordinal)].ready
            }
            _ => &mut self.running,
        };
        let serial = serial(requests, index);
        queue.insert(requests.slots(), index, |other| serial.is_before(other.stamp().serial));
        if stage == RequestState::Running {
            self.look_for_flush(requests);
        }
    }

    /// Takes a pending request out of its queue, if it is in one.
    #[cfg_attr(for_speed, inline(always))]
    pub fn remove(&mut self, requests: &mut Requests, lanes: &mut [Lane], index: RequestIndex) {
        let stage = requests[index].stage();
        requests[index].enter(RequestState::InFlight);
        let queue = match stage {
            RequestState::Parked => {
                self.parked_count -= 1;
                &mut self.parked
            }
            RequestState::Ready => &mut self.ready,
            RequestState::ReadyLong => &mut self.long,
            RequestState::ReadyFor(ordinal) => &mut lanes[usize::from(ordinal)].ready,
            RequestState::Running => &mut self.running,
            RequestState::Idle | RequestState::InFlight | RequestState::Ended => return,
        };
        queue.remove(requests.slots(), index);
        match stage {
            RequestState::ReadyFor(ordinal) if queue.is_empty() => {
                self.backlogged &= !(1 << ordinal)
            }
            RequestState::Running => self.look_for_flush(requests),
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
            requests[index].enter(RequestState::Ended);
            self.ended.push(requests.slots(), index);
        } else {
            requests.end(index);
        }
    }

    #[inline(always)]
    pub fn take_ended_anchor(&mut self, requests: &mut Requests) -> Option<RequestIndex> {
        let anchor = self.ended.pop(requests.slots())?;
        requests[anchor].enter(RequestState::Idle);
        Some(anchor)
    }
}

#[inline(always)]
fn serial(requests: &Requests, index: RequestIndex) -> Sequence {
    requests[index].stamp().serial
}
