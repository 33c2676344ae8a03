//! The rail, which wires the parts together.

use std::mem::{MaybeUninit, replace, take};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use tidewire_channel::lane::tcp::{PAYLOAD_BYTES_MAX, Ticket, abilities};
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, Mode, Posted, Queue,
    Received, Refusal, Setup, Work,
};
use tidewire_core::memory::Memory;
use tidewire_fork::Uninherited;

use crate::delayed_ack::DelayedAck;
use crate::error::{Error, SocketFailure, Step};
use crate::hot_lane::HotLane;
use crate::lane::{AckDelay, Lane, LaneEvent};
use crate::lanes::Lanes;
use crate::poller::{PollKey, Poller};
use crate::receive::ReadBuffer;

const EVENTS_PER_EPOLL: usize = 64;

/// A rail of TCP connections, for regions whose memory is `M`.
pub struct Tcp<M> {
    lanes: Lanes<M>,
    read_buffer: ReadBuffer,
    /// The lane whose bytes are in the read buffer.
    reader: Option<LaneId>,
    /// Whether the sockets have been read since `poll` last found nothing. If so, `poll` returns
    /// nothing once more without a system call, so that the core answers at once.
    has_read: bool,
    hot_lane: HotLane,
    /// The hot lane, while it is out of the epoll set. Every round then reads it directly.
    unwatched: Option<LaneId>,
    delayed_ack: DelayedAck,
    delay: AckDelay,
    poller: Poller,
    worker_index: u8,
    /// The peer's listener, which the next lane dials.
    listener: Option<SocketAddr>,
    error: Option<Error>,
}

impl<M: Memory + Clone> Tcp<M> {
    /// A rail whose lanes break when their peer's machine has been silent for `timeout`, or their work has waited
    /// that long for the connection, or for a peer that has stopped reading. The kernel probes an idle lane in whole
    /// seconds, and needs at least two. It is from 1 ms to a day.
    pub fn new(timeout: Duration) -> Result<Self, Error> {
        if !(Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&timeout) {
            return Err(Error::Timeout(timeout));
        }
        let poller =
            Poller::new(timeout).map_err(|errno| SocketFailure(Step::Start, errno).at(None))?;
        Ok(Self {
            lanes: Lanes::new(),
            read_buffer: ReadBuffer::new(),
            reader: None,
            has_read: false,
            hot_lane: HotLane::default(),
            unwatched: None,
            delayed_ack: DelayedAck::default(),
            delay: AckDelay::InKernel,
            poller,
            worker_index: 0,
            listener: None,
            error: None,
        })
    }

    /// Promises that the rail is always polled or armed soon after a doorbell, as under a progress
    /// thread.
    pub const fn expect_progress(&mut self) {
        self.delay = AckDelay::InSendBuffer;
    }

    /// Sets the index of the rail's worker among those that share a listener. Its tickets carry the
    /// index, so that the listener can pass each connection to the right worker.
    pub const fn set_worker_index(&mut self, worker_index: u8) {
        self.worker_index = worker_index;
    }

    /// Has the lanes that are connected from now on dial the peer's listener. With `None`, as at first, they wait
    /// to be dialled. Exactly one of a lane's two sides must dial.
    pub const fn dial_at(&mut self, listener: Option<SocketAddr>) {
        self.listener = listener;
    }

    /// Takes a non-blocking connection from which exactly this ticket has been read. The connection
    /// is closed unless a lane expects the ticket.
    pub fn admit(&mut self, connection: Uninherited<OwnedFd>, ticket: Ticket) {
        self.lanes.with(ticket.lane, |lane| lane.admit(connection, ticket, &self.poller));
    }

    /// Becomes readable at the next event after [`arm`](Driver::arm) has returned `true`. It may be
    /// watched by edge or by level.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    /// Makes connections and keeps time. Polling does so too, but only while a lane is open.
    pub fn service(&mut self) {
        self.poll_epoll();
    }

    /// Stops all use of a region: when this returns, the rail holds no clone of it and never reads
    /// it again. Messages that were posted from it are still sent whole, from a copy.
    pub fn withdraw(&mut self, memory: &M) {
        let Some(cells) = memory.cells() else { return };
        let mut wants_tick = false;
        self.lanes.for_each(|lane| {
            lane.withdraw(cells);
            wants_tick |= lane.wants_tick();
        });
        self.want_tick(wants_tick);
    }

    /// Takes the error with which a lane last failed.
    pub const fn take_error(&mut self) -> Option<Error> {
        self.error.take()
    }

    /// Closes every lane, for a rail whose work is over but which is not dropped yet.
    pub fn close_sockets(&mut self) {
        self.lanes.ids().for_each(|lane| self.close(lane));
    }

    fn want_tick(&mut self, is_wanted: bool) {
        if is_wanted {
            self.poller.want_tick();
        }
    }

    /// The next event that is known without polling the sockets.
    fn next_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.next_message() {
                return Some(event);
            }
            let lane = self.lanes.pop()?;
            match self.lanes.with(lane, |open| open.take_event(&mut self.read_buffer)).flatten() {
                None => {}
                Some(LaneEvent::Finished(count)) => {
                    return Some(Event::Finished { lane, count, value: 0 });
                }
                Some(LaneEvent::Input) => {
                    self.reader = Some(lane);
                    self.hot_lane.note_input(lane);
                }
                Some(LaneEvent::More) => {
                    self.reader = Some(lane);
                    return Some(Event::Message { lane });
                }
                Some(LaneEvent::Broken(failure)) => {
                    let peer = self.lanes.get(lane).and_then(Lane::peer);
                    self.error = Some(failure.at(peer));
                    let (cause, vendor_code) = (failure.cause(), failure.code());
                    return Some(Event::Failed { lane, finished: 0, cause, vendor_code });
                }
            }
        }
    }

    /// Announces the next message in the read buffer. If there is none, the buffer is freed for
    /// another lane.
    fn next_message(&mut self) -> Option<Event> {
        let lane = self.reader?;
        let payload_bytes = self.lanes.with(lane, |open| {
            let payload_bytes = open.advance(&mut self.read_buffer);
            if payload_bytes.is_none() && self.read_buffer.release() {
                open.wake(EventFlags::IN, &self.poller);
            }
            payload_bytes
        });
        self.reader = payload_bytes.flatten().and(Some(lane));
        self.delayed_ack.note_message(lane, payload_bytes?? > 0);
        Some(Event::Message { lane })
    }

    fn begin_round(&mut self) {
        self.delayed_ack.note_round();
        self.read_buffer.begin_round();
        let can_read = |&lane: &LaneId| self.lanes.get(lane).is_some_and(Lane::is_between_messages);
        let hot_lane = self.hot_lane.pick().filter(can_read);
        self.set_unwatched(hot_lane.filter(|_| self.hot_lane.may_leave_epoll()));
        if hot_lane.is_none() || self.hot_lane.is_epoll_due() {
            self.poll_epoll();
        }
        if let Some(lane) = hot_lane {
            self.lanes.with(lane, |lane| lane.wake(EventFlags::IN, &self.poller));
        }
    }

    fn set_unwatched(&mut self, next: Option<LaneId>) {
        if next == self.unwatched {
            return;
        }
        if let Some(lane) = replace(&mut self.unwatched, next) {
            self.hot_lane.note_back_in_epoll();
            self.lanes.with(lane, |lane| lane.set_watched(true));
        }
        if let Some(lane) = next {
            self.lanes.with(lane, |lane| lane.set_watched(false));
        }
    }

    /// Asks epoll which descriptors are ready, handles them, and returns whether there were any.
    fn poll_epoll(&mut self) -> bool {
        let mut room = [MaybeUninit::uninit(); EVENTS_PER_EPOLL];
        let (events, mut has_ticked) = (self.poller.ready(&mut room), false);
        for &event in events {
            match PollKey::of(event) {
                PollKey::Lane(lane) => {
                    _ = self.lanes.with(lane, |lane| lane.wake(event.flags, &self.poller))
                }
                PollKey::Timer => has_ticked = true,
            }
        }
        if has_ticked {
            self.tick();
        }
        !events.is_empty()
    }

    #[cold]
    fn tick(&mut self) {
        self.poller.take_tick();
        let mut wants_tick = false;
        self.lanes.for_each(|lane| {
            lane.tick(self.poller.timeout_ticks());
            wants_tick |= lane.wants_tick();
        });
        self.want_tick(wants_tick);
    }

    /// Sends an acknowledgement that was delayed for an answer which has not come.
    fn flush_delayed_ack(&mut self) {
        if let Some(lane) = self.delayed_ack.note_poll() {
            self.lanes.with(lane, Lane::push);
        }
    }
}

impl<M: Memory + Clone> Driver<M> for Tcp<M> {
    type Queue<'a>
        = SendQueue<'a, M>
    where
        Self: 'a;

    fn abilities(&self) -> Abilities {
        abilities(PAYLOAD_BYTES_MAX)
    }

    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_, M>> {
        Some(SendQueue { rail: self, lane })
    }

    fn poll(&mut self) -> Option<Event> {
        if self.lanes.is_empty() {
            return None;
        }
        self.flush_delayed_ack();
        loop {
            if let Some(event) = self.next_event() {
                return Some(event);
            }
            if take(&mut self.has_read) {
                return None;
            }
            self.has_read = true;
            self.begin_round();
        }
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.lanes.get(lane).and_then(Lane::message).unwrap_or_default()
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        if self.reader != Some(lane) {
            return Received::Fault;
        }
        let received =
            self.lanes.with(lane, |lane| lane.receive(&mut self.read_buffer, destination));
        received.unwrap_or(Received::Fault)
    }

    /// Returns `false` if a descriptor is ready already, since that would raise no edge.
    fn arm(&mut self) -> bool {
        self.flush_delayed_ack();
        self.set_unwatched(None);
        !self.poll_epoll()
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &M) -> bool {
        let wants_tick = memory.cells().and_then(|cells| {
            self.lanes.with(lane, |lane| {
                lane.withdraw(cells);
                lane.wants_tick()
            })
        });
        self.want_tick(wants_tick == Some(true));
        true
    }
}

/// The send queue of one lane of [`Tcp`].
pub struct SendQueue<'a, M: Memory + Clone> {
    rail: &'a mut Tcp<M>,
    lane: LaneId,
}

impl<M: Memory + Clone> Queue<M> for SendQueue<'_, M> {
    fn post(&mut self, work: Work<'_, M>, _: Mode) -> Result<Posted, Refusal> {
        let Work::Send { header, payload } = work else { return Err(Refusal::Fault) };
        let answer = self.rail.lanes.with(self.lane, |lane| lane.post(header, &payload));
        answer.unwrap_or(Err(Refusal::Full)).map(|()| Posted::Pending)
    }

    fn ring(&mut self) {
        let delay =
            if self.rail.delayed_ack.note_ring(self.lane) { self.rail.delay } else { AckDelay::No };
        let wants_tick = self.rail.lanes.with(self.lane, |lane| {
            lane.ring(delay);
            lane.wants_tick()
        });
        self.rail.want_tick(wants_tick == Some(true));
    }
}

impl<M: Memory + Clone> Setup for Tcp<M> {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        if self.lanes.get(lane).is_some() {
            return Err(Error::Lane { lane, state: "open already" });
        }
        let failed = |cause| Error::Socket { step: Step::Open, peer: None, cause };
        let mut secret = [0; _];
        getrandom::fill(&mut secret)
            .map_err(|error| failed(std::io::Error::other(error.to_string())))?;
        let own =
            Ticket { worker_index: self.worker_index, lane, secret: u128::from_le_bytes(secret) };
        self.lanes.insert(lane, Lane::new(own).map_err(failed)?);
        Ok(own.encode().into())
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let open = self.lanes.get(lane).ok_or(Error::Lane { lane, state: "not open" })?;
        if open.is_connected() {
            return Err(Error::Lane { lane, state: "connected already" });
        }
        let ticket = Ticket::decode(peer).ok().flatten().filter(|&ticket| !open.has(ticket));
        let ticket = ticket.ok_or(Error::Address(peer.len()))?;
        let begun = self.lanes.with(lane, |lane| {
            lane.connect(ticket, self.listener, &self.poller)
                .map_err(|failure| failure.at(lane.peer()))
        });
        begun.unwrap_or(Ok(()))
    }

    fn close(&mut self, lane: LaneId) {
        if self.reader.take_if(|reader| *reader == lane).is_some() {
            self.read_buffer.release();
        }
        self.unwatched.take_if(|unwatched| *unwatched == lane);
        self.lanes.remove(lane);
    }
}

impl<M> std::fmt::Debug for Tcp<M> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Tcp").field("worker_index", &self.worker_index).finish_non_exhaustive()
    }
}
