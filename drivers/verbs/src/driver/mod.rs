//! The driver: a [`Rail`], and libibverbs' data path.

mod cq_poller;
mod lane;
mod srq_poster;
mod wr_chain;

use crate::driver::cq_poller::{CqPoller, PollFailed, WorkCompletion, WrId};
use crate::driver::lane::Lane;
use crate::driver::srq_poster::SrqPoster;
use crate::rail::{Done, Finished, Job, Opened, Plain, Rail, StepProgress, Steps};
use crate::{Device, Error, Options, PortChange};
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, LaneAddress, LaneId, Message, Mode, Ordered,
    Posted, Queue, Reach, Received, Refusal, Setup, Work,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{Ledger, ReceivedFrame};

/// The depth of a send queue, given the rail's. libmlx5 takes 448 bytes for each request, so at the default
/// depth a lane on a crowded rail gets the 36 that fit 16 KiB.
fn send_requests(lane_depth: u16, is_crowded: bool) -> u16 {
    if is_crowded { (lane_depth / 32 * 9).max(36).min(lane_depth) } else { lane_depth }
}

/// One rail: a port of any libibverbs device that has RC queue pairs.
pub struct Verbs {
    lanes: Vec<Option<Lane>>,
    ledger: Ledger,
    cqs: CqPoller,
    srq: Option<SrqPoster>,
    abilities: Abilities,
    received: ReceivedFrame,
    generation: u16,
    rail: Rail,
}

impl Verbs {
    /// Opens the port. It must be active, unless it may [wait](Options::waits), and the device must really
    /// make a queue pair.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let (rail, ledger) = Rail::sharing(options, send_requests, |_| Ok(Plain))?;
        let (queue, is_soft_roce) = (rail.completion_queue(), rail.device().is_soft_roce());
        // SAFETY: the queue lives as long as the rail, which this value keeps.
        let cqs = unsafe { CqPoller::new(queue, is_soft_roce) }.ok_or_else(|| {
            let reason = "its provider cannot poll completion queues".into();
            Error::Unusable { device: rail.device().name().into(), reason }
        })?;
        let mut abilities = tidewire_rc::abilities(rail.limits());
        // No verb asks for these orders or tells of them. Soft-RoCE takes packets only in sequence.
        if is_soft_roce {
            abilities.ordered |= Ordered::WRITE_AFTER_WRITE | Ordered::READ_AFTER_READ;
        }
        // SAFETY: the queue and its chunk are the rail's, which this value keeps.
        let srq = rail.shared_queue().map(|(queue, chunk)| unsafe {
            let mut srq = SrqPoster::new(queue);
            srq.add(chunk).map(|()| srq)
        });
        Ok(Self {
            srq: srq.transpose().map_err(|error| cannot_post(rail.device(), error))?,
            lanes: Vec::new(),
            ledger,
            cqs,
            abilities,
            received: ReceivedFrame::EMPTY,
            generation: 0,
            rail,
        })
    }

    /// The open port, with which memory is registered.
    pub fn device(&self) -> &Arc<Device> {
        self.rail.device()
    }

    /// Sets what peers are told of the rail's place among its worker's others. Call it before a
    /// worker has the rail.
    pub fn set_reach(&mut self, reach: Reach) {
        self.rail.set_reach(reach);
    }

    /// The completion channel and the device's asynchronous events, both non-blocking. When either
    /// is readable, call [`Self::service`].
    pub fn wake_fds(&self) -> [BorrowedFd<'_>; 2] {
        self.rail.wake_fds()
    }

    /// Consumes wake-ups and asynchronous events, and returns what happened to the port. Lanes that
    /// they show to be broken fail in later polls, after the events that came before.
    ///
    /// It never blocks, and makes at least two system calls.
    pub fn service(&mut self) -> Vec<PortChange> {
        let found = self.rail.service();
        for (lane, cause) in found.broken {
            if let Some(lane) = open_lane(&mut self.lanes, lane) {
                self.ledger.suspect(&mut lane.account, cause.into());
            }
        }
        found.changes
    }

    fn attach(&mut self, id: LaneId, opened: Opened) -> Result<LaneAddress, Error> {
        self.generation = self.generation.wrapping_add(1);
        let (address, inline_bytes_max) = (opened.address.clone(), self.abilities.inline_bytes_max);
        // SAFETY: the queues live as long as the rail, and have one context.
        unsafe { self.cqs.adopt(opened.completion_queue) };
        let chunk = opened.chunk;
        // SAFETY: the lane is not used again once its close has begun.
        let mut lane = unsafe { Lane::new(opened, id, self.generation, inline_bytes_max) };
        let posted = match (&mut self.srq, chunk) {
            // SAFETY: the chunk is the rail's.
            (Some(srq), Some(chunk)) => unsafe { srq.add(chunk) },
            _ => lane.post_receives(),
        };
        if let Err(error) = posted {
            self.rail.close(id);
            return Err(cannot_post(self.device(), error));
        }
        if let Some(srq) = &mut self.srq {
            srq.lanes.insert(lane.qpn, id);
        }
        self.lanes.resize_with(self.lanes.len().max(id.index() + 1), || None);
        self.lanes[id.index()] = Some(lane);
        Ok(address)
    }

    /// Turns the CQE of an SRQ buffer into an event, and posts the buffer again. Any other CQE is
    /// ignored.
    #[cold]
    #[inline(never)]
    fn receive_shared(
        &mut self,
        WorkCompletion { wr_id, outcome }: WorkCompletion,
    ) -> Option<Event> {
        let ((buffer, qpn), srq) = (wr_id.as_srq_buffer()?, self.srq.as_ref()?);
        let event = srq.lanes.get(&qpn).and_then(|&id| {
            let lane = open_lane(&mut self.lanes, id).filter(|it| !it.account.has_failed())?;
            match outcome {
                Ok(length) => Some(srq.buffers.deliver(buffer, id, length, &mut self.received)),
                Err(failure) => self.ledger.receive_failed(id, &mut lane.account, failure),
            }
        });
        if srq.post(buffer).is_err() {
            self.suspect_all();
        }
        event
    }

    /// Posts again the SRQ buffers whose CQEs belong to a closing lane. This must come before its
    /// QP is destroyed, which drops those CQEs and frees the QP's number.
    fn reclaim_buffers(&mut self, id: LaneId) {
        let (Some(srq), Some(lane)) = (&mut self.srq, open_lane(&mut self.lanes, id)) else {
            return;
        };
        // If this lane's QP is gone already, another lane may have its number.
        if srq.lanes.get(&lane.qpn) != Some(&id) {
            return;
        }
        srq.lanes.remove(&lane.qpn);
        let mut is_broken = false;
        self.cqs.purge(|wr_id: WrId| {
            let own = wr_id.as_srq_buffer().filter(|&(_, qpn)| qpn == lane.qpn);
            own.inspect(|&(buffer, _)| is_broken |= srq.post(buffer).is_err()).is_some()
        });
        if is_broken {
            self.suspect_all();
        }
    }

    #[cold]
    fn suspect_all(&mut self) {
        for lane in self.lanes.iter_mut().flatten() {
            self.ledger.suspect(&mut lane.account, Cause::Device.into());
        }
    }
}

fn cannot_post(device: &Device, error: std::io::Error) -> Error {
    Error::call(device.name(), "post receive buffers", error)
}

#[inline(always)]
fn open_lane(lanes: &mut [Option<Lane>], lane: LaneId) -> Option<&mut Lane> {
    lanes.get_mut(lane.index())?.as_mut()
}

impl<M: Memory> Driver<M> for Verbs {
    type Queue<'a> = SendQueue<'a>;

    #[inline]
    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn reach(&self) -> Reach {
        self.rail.reach()
    }

    fn is_up(&self) -> bool {
        self.rail.is_up()
    }

    #[inline(always)]
    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_>> {
        let Self { lanes, ledger, abilities, .. } = self;
        Some(SendQueue { lane: open_lane(lanes, lane)?, ledger, abilities })
    }

    fn poll(&mut self) -> Option<Event> {
        while let Some(completion) = self.cqs.next().unwrap_or_else(|PollFailed| {
            self.suspect_all();
            None
        }) {
            let event = match open_lane(&mut self.lanes, completion.wr_id.lane) {
                Some(lane) => lane.complete(completion, &mut self.ledger, &mut self.received),
                None => self.receive_shared(completion),
            };
            if event.is_some() {
                return event;
            }
        }
        if !self.ledger.has_suspects() {
            return None;
        }
        self.ledger.settle(self.lanes.iter_mut().map(|lane| Some(&mut lane.as_mut()?.account)))
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.received.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.received.receive(lane, destination)
    }

    /// The wake-up makes the first of [`Verbs::wake_fds`] readable.
    fn arm(&mut self) -> bool {
        !self.ledger.has_suspects() && self.cqs.arm()
    }

    fn release_payloads(&mut self, _: LaneId, _: &M) -> bool {
        true
    }
}

/// The send queue of one lane of [`Verbs`].
pub struct SendQueue<'a> {
    lane: &'a mut Lane,
    ledger: &'a mut Ledger,
    abilities: &'a Abilities,
}

impl<M: Memory> Queue<M> for SendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        self.lane.post(work, mode.contains(Mode::FENCED), self.ledger, self.abilities)?;
        Ok(Posted::Pending)
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.lane.ring(self.ledger);
    }
}

impl Steps for Verbs {
    fn begin(&mut self, id: LaneId, step: &LaneStep) -> Result<Job, Error> {
        if let (LaneStep::Close, Some(lane)) = (step, open_lane(&mut self.lanes, id)) {
            // With nothing left to ring, a lane that has failed never touches its queue pair or buffer.
            lane.ring(&mut self.ledger);
            self.ledger.stop(&mut lane.account);
            self.received.forget(id);
        }
        self.rail.begin(id, step)
    }

    fn finish(&mut self, done: Done) -> Result<StepProgress, Error> {
        let id = done.lane();
        // SAFETY: a lane is not used again once its close has begun.
        Ok(StepProgress::Ended(match unsafe { self.rail.finish(done) }? {
            Finished::Opened(opened) => LaneOutcome::Opened(self.attach(id, opened)?),
            Finished::Connected(words) => {
                open_lane(&mut self.lanes, id).into_iter().for_each(|lane| lane.connect(words));
                LaneOutcome::Connected
            }
            Finished::Drained(destroy) => {
                self.reclaim_buffers(id);
                return Ok(StepProgress::Continues(destroy));
            }
            Finished::Closed => {
                // A lane that was never connected was not drained, so its QP's number is given up
                // here.
                self.reclaim_buffers(id);
                if let Some(lane) = self.lanes.get_mut(id.index()).and_then(Option::take) {
                    self.cqs.purge(|wr_id| wr_id.lane == id);
                    self.ledger.close(lane.account);
                }
                LaneOutcome::Closed
            }
        }))
    }
}

impl Setup for Verbs {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        self.take_open(lane)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        self.take_connect(lane, peer)
    }

    fn close(&mut self, lane: LaneId) {
        _ = self.take(lane, &LaneStep::Close);
    }
}

impl fmt::Debug for Verbs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Verbs").field(self.device()).finish()
    }
}

const _: () = {
    const fn is_send<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_send::<Verbs>();
    is_shared::<Device>();
    is_shared::<crate::Registration>();
    is_shared::<Error>();
};
