//! The engine's one public object, which wires the parts together.

mod batches;
mod buffers;
mod burst;
mod chores;
mod copies;
mod exchange;
mod flush_all;
mod inspect;
mod ready_list;
mod reap;
mod replay;
mod room;
mod serve;
mod storage;
mod submit;
mod tables;
mod uses;

use crate::budget::Budget;
use crate::config::Config;
use crate::control::{Chore, LaneOutcome, MESSAGE_BYTES_MAX};
use crate::driver::{Driver, LaneId};
use crate::endpoint::{Session, TICKS, sooner};
use crate::error::{Error, Object, Reason, Resource, require};
use crate::id::{EndpointId, RegionId, RemoteId, RequestId, WorkerId};
use crate::index::{EndpointIndex, RegionIndex};
use crate::lane::StopCause;
use crate::memory::{Keys, Memory};
use crate::operation::{Completion, Event, Notification, NotificationPart};
use crate::region::{Import, RegionInfo};
use crate::request::Reserve;
use crate::wire::Descriptor;
use chores::Chores;
use flush_all::WorkerFlushes;
use reap::Polled;
use tables::{Step, Tables};

pub use burst::{Burst, Flow, Shortfall};
pub use copies::StagingUse;
pub use inspect::Vacancy;
pub use storage::{Arena, StaticStorage, Storage};
pub use uses::LastUse;

/// The length of a region's descriptor on a worker with `rails` rails.
pub const fn descriptor_bytes(rails: usize) -> usize {
    Descriptor::length(rails)
}

/// What a call of [`Worker::progress`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Progress {
    /// Nothing happened, and nothing will before a driver's next event or the next deadline.
    pub idle: bool,
    /// [`Worker::chore`] may have something to do.
    pub chores: bool,
    /// For a worker that [joins notifications](Config::joins_notifications): some have arrived.
    pub notifications: bool,
}

/// One-sided operations over the rails `D`, on regions whose memory is `M`.
///
/// No call blocks, and work moves only during calls. Operations on one endpoint may take effect in
/// any order, unless there is a [`fence`](Self::fence) between them.
pub struct Worker<'a, D, M> {
    tables: Tables<'a, D, M>,
    chores: Chores,
    flushes: WorkerFlushes,
}

/// Setting up.
impl<'a, D: Driver<M>, M: Memory> Worker<'a, D, M> {
    /// A worker with one driver for each rail, in the order in which it prefers them.
    pub fn new(config: Config, rails: &'a mut [D], storage: Storage<'a, M>) -> Result<Self, Error> {
        config.check()?;
        require(rails.len() == storage.rails, "the storage was made for another number of rails")?;
        let is_one_sided = |rail: &D| rail.abilities().receive_depth == 0;
        require(
            D::carries_messages() || rails.iter().all(is_one_sided),
            "a driver without messages has a receive depth of 0",
        )?;
        let tables = Tables::new(config, rails, storage);
        Ok(Self { chores: Chores::new(&tables), tables, flushes: WorkerFlushes::NONE })
    }

    /// This worker's id.
    pub const fn id(&self) -> WorkerId {
        self.tables.shared.config.id
    }

    /// The drivers, for the embedder's slow work on them.
    pub const fn rails(&mut self) -> &mut [D] {
        self.tables.shared.rails
    }

    /// Has the lanes that wait for a rail look whether it is [up](Driver::is_up).
    pub fn review_rails(&mut self) {
        for index in self.tables.connections.indices() {
            if self.tables.endpoint(index).session().has_lanes() {
                self.tables.wake(index);
            }
        }
    }
}

/// Memory.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Makes a region known. `keys` has its keys on each rail, or is empty if no NIC can reach it:
    /// its bytes then pass through bounce buffers or messages.
    ///
    /// Choose `secret` at random for each region. The descriptor carries it, and software
    /// operations and rendezvous that do not present it are refused.
    pub fn register(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: &[Keys],
        secret: u64,
    ) -> Result<RegionId, Error> {
        self.tables.make_room_for_region()?;
        self.tables.shared.regions.insert(memory, info, keys, secret)
    }

    /// Forgets a region that no request uses, and gives its memory back. Peers' software work on it
    /// is refused from now on; their native work is refused once the rails have dropped its keys.
    pub fn deregister(&mut self, region: RegionId) -> Result<M, Error> {
        let index = self.find_unused(region)?;
        Ok(self.tables.shared.regions.remove(index))
    }

    /// Says why [`deregister`](Self::deregister) would be refused now, if it would.
    pub fn check_unused(&self, region: RegionId) -> Result<(), Error> {
        self.find_unused(region).map(drop)
    }

    fn find_unused(&self, region: RegionId) -> Result<RegionIndex, Error> {
        let (index, region) = self.tables.shared.regions.look_up(region)?;
        let is_used = region.holds_buffers
            || self.tables.batches.uses_region(index)
            || self.tables.has_operation(None, &|path| path.uses_region(index));
        if is_used { Err(Error::Busy(Object::Region)) } else { Ok(index) }
    }

    /// Writes the descriptor with which peers can reach a region, into a buffer of at least
    /// [`descriptor_bytes`], and returns the part that it takes.
    pub fn describe<'b>(&self, region: RegionId, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        exchange::describe(&self.tables, region, buffer)
    }

    /// Makes a region of a connected peer usable, until it is released or the endpoint ends.
    pub fn import(&mut self, endpoint: EndpointId, descriptor: &[u8]) -> Result<RemoteId, Error> {
        let index = self.tables.find_open(endpoint)?;
        exchange::import(&mut self.tables, index, descriptor)
    }

    /// Forgets a peer's region that no request uses.
    pub fn release(&mut self, remote: RemoteId) -> Result<(), Error> {
        let (index, &Import { endpoint, .. }) = self.tables.shared.remotes.look_up(remote)?;
        if self.tables.batches.uses_remote(index)
            || self.tables.has_operation(Some(endpoint), &|path| path.remote == index)
        {
            return Err(Error::Busy(Object::Remote));
        }
        let imports = &mut self.tables.connections[endpoint].endpoint.imports;
        self.tables.shared.remotes.remove(imports, index);
        Ok(())
    }
}

/// Order, and the ends of work.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Sends a copy of `bytes` to the peer's application. Notifications arrive once and in order.
    ///
    /// It is refused as [`Error::Full`] while the peer has no room, while a long notification or a batch's waits for
    /// its turn, and while a batch's would be before it across a fence and has not been sent.
    pub fn notify(&mut self, endpoint: EndpointId, bytes: &[u8]) -> Result<RequestId, Error> {
        let index = self.tables.find_open(endpoint)?;
        let Step { mut peer, batches, .. } = self.tables.borrow(index);
        peer.endpoint.check_notification(bytes)?;
        if !batches.schedule.lets_notify(peer.endpoint.epoch()) {
            return Err(Error::Full(Resource::Notifications));
        }
        let id = peer.notify(bytes)?;
        self.tables.serve(index);
        Ok(id)
    }

    /// Says that a notification which was refused as [`Error::Full`] waits for room. That counts as work, so the
    /// endpoint ends if its peer is silent for the timeout. It lapses unless it is said again within the microseconds
    /// that this returns.
    pub fn await_room_for_notification(&mut self, endpoint: EndpointId) -> Result<u64, Error> {
        let index = self.tables.find_open(endpoint)?;
        self.tables.connections[index].endpoint.await_credit();
        self.chores.start_ticking(self.tables.shared.now_us);
        Ok(self.tables.shared.config.timeout_us / (2 * TICKS))
    }

    /// Orders the endpoint's work: nothing submitted after this takes effect at the peer before all
    /// that was submitted before it has. If any of that fails, what is behind the fence ends as
    /// [`Failure::FenceBroken`](crate::Failure::FenceBroken).
    #[cfg_attr(for_speed, inline(always))]
    pub fn fence(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let index = self.tables.find(endpoint)?;
        self.tables.connections[index].endpoint.fence();
        Ok(())
    }

    /// Declares that the application knows of the endpoint's requests and batches that have ended in
    /// failure, and of those that it has cancelled. Work behind later fences runs again, and neither a
    /// later flush nor a close fails for them.
    pub fn acknowledge(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let index = self.tables.find(endpoint)?;
        self.tables.step(index, |step| step.peer.acknowledge());
        self.tables.batches.acknowledge_ended(index);
        Ok(())
    }

    /// Starts a request that ends when all submitted before it on the endpoint has ended and is in
    /// the peer's memory. It fails if anything has failed since the flush before. It does not hold
    /// up later work.
    #[inline]
    pub fn flush(&mut self, endpoint: EndpointId) -> Result<RequestId, Error> {
        let index = self.tables.find_open(endpoint)?;
        let held = self.tables.endpoint(index).held();
        self.tables.requests.make_room(Reserve::Flush, held)?;
        let (id, is_posted) = self.tables.borrow(index).peer.flush();
        if is_posted {
            // Nothing of the endpoint's was queued, and all of it has been rung.
            self.tables.deferred.take_if(|deferred| *deferred == index);
        } else {
            self.tables.serve(index);
        }
        Ok(id)
    }

    /// Like [`flush`](Self::flush), for every endpoint. It also fails if an endpoint has ended with
    /// work that no flush had covered. Those that overlap may report each other's failures.
    pub fn flush_all(&mut self) -> Result<RequestId, Error> {
        self.flushes.begin(&mut self.tables)
    }

    /// Says why a flush of every endpoint would be refused for want of a slot now, if it would.
    pub fn check_room_for_flush(&mut self) -> Result<(), Error> {
        self.flushes.make_room(&mut self.tables).map(drop)
    }

    /// Does a bounded amount of work: takes the drivers' events, and posts what waits.
    #[cfg_attr(for_speed, inline(always))]
    pub fn progress(&mut self) -> Progress {
        self.turn(Budget::FULL.events)
    }

    /// Like [`progress`](Self::progress), for a caller that has little time. It does at most `budget` units of work, where
    /// 0 counts as 1, and never more than `progress` would.
    ///
    /// A unit is one event from each rail, and one step of each kind on one endpoint: it admits a request, posts a piece, a
    /// flush or a lost piece, and answers the peer. So no kind of work starves another, however small the budget is. The
    /// time of a unit grows with the sizes of the worker's tables, and not with the load.
    pub fn progress_within(&mut self, budget: u32) -> Progress {
        self.tables.shared.budget = Budget::of(budget, self.tables.busy.len());
        let progress = self.turn(self.tables.shared.budget.events);
        self.tables.shared.budget = Budget::FULL;
        progress
    }

    #[cfg_attr(for_speed, inline(always))]
    fn turn(&mut self, events_max: u32) -> Progress {
        let polled = self.tables.poll(events_max);
        let tables = &self.tables;
        // One branch for all of these.
        let ready_lists =
            tables.busy.len() | tables.changed.len() | u32::from(tables.deferred.is_some());
        if (ready_lists > 0) | !self.flushes.is_empty() | self.chores.is_draining() {
            let (idle, tables) = (self.serve(polled), &self.tables);
            let (chores, notifications) = (tables.changed.len() > 0, tables.unread.len() > 0);
            return Progress { idle, chores, notifications };
        }
        Progress { idle: polled == Polled::Nothing, chores: false, notifications: false }
    }

    /// Returns whether the worker is idle.
    #[cold]
    #[inline(never)]
    fn serve(&mut self, polled: Polled) -> bool {
        let tables = &mut self.tables;
        tables.take_up_deferred();
        let mut moved = !self.flushes.is_empty() && self.flushes.advance(tables);
        if self.chores.is_draining() {
            self.chores.note_turn(tables, polled);
            moved = true;
        }
        let turns = tables.busy.len().min(tables.shared.budget.endpoints);
        let mut served_in_vain = tables.served_in_vain;
        tables.shared.is_turn_spent = false;
        for _ in 0..turns {
            let Some(index) = tables.busy.first().filter(|_| !tables.shared.is_turn_spent) else {
                break;
            };
            let has_moved = tables.serve(index);
            // The peer's answer brings it back, so it need not take the turns of the others.
            if !has_moved && tables.connections[index].waits_for_peer() {
                tables.busy.remove(&mut tables.connections, index);
            }
            served_in_vain =
                served_in_vain.saturating_add(tables.busy.has(&tables.connections[index]).into());
            moved |= has_moved;
        }
        let is_still = !moved && polled == Polled::Nothing;
        tables.served_in_vain = if is_still { served_in_vain } else { 0 };
        is_still && served_in_vain >= tables.busy.len()
    }

    /// Asks every rail for a wake-up at its next event. Call [`progress`](Self::progress) once more
    /// before sleeping. Returns `false` if a rail cannot do that, and must be polled.
    pub fn arm(&mut self) -> bool {
        self.tables.served_in_vain = 0;
        self.rails().iter_mut().fold(true, |armed, rail| rail.arm() & armed)
    }

    /// Takes the completion of the request that ended first, and frees its slot.
    #[cfg_attr(for_speed, inline(always))]
    pub fn completion(&mut self) -> Option<Completion> {
        self.tables.requests.take_next()
    }

    /// Takes the completion of one request, if it has ended, and frees its slot.
    #[inline]
    pub fn completion_of(&mut self, request: RequestId) -> Result<Option<Completion>, Error> {
        self.tables.requests.take(request)
    }

    /// Takes a notification, on a worker that does not join them. Peers take turns.
    pub fn notification(&mut self) -> Option<Notification<'_>> {
        let index = self.tables.unread.pop(&mut self.tables.connections)?;
        let (endpoint, bytes) = self.take_fragment(index);
        Some(Notification { endpoint, bytes })
    }

    /// Takes a part of one, on a worker that [does](Config::joins_notifications).
    ///
    /// Before a notification's first part, `has_room` is told its endpoint, its length, and whether that has ended. If it
    /// says no, the endpoint is passed over until it [resumes](Self::resume_notifications) or ends.
    pub fn notification_part(
        &mut self,
        has_room: &mut dyn FnMut(EndpointId, usize, bool) -> bool,
    ) -> Option<NotificationPart<'_>> {
        loop {
            let index = self.tables.unread.pop(&mut self.tables.connections)?;
            let endpoint = &mut self.tables.connections[index].endpoint;
            let ((offset, total_bytes), has_ended) =
                (endpoint.next_part(), endpoint.session() == Session::Gone);
            if offset > 0 || has_room(endpoint.id(), total_bytes, has_ended) {
                let (endpoint, bytes) = self.take_fragment(index);
                return Some(NotificationPart { endpoint, offset, total_bytes, bytes });
            }
            endpoint.set_paused(true);
        }
    }

    /// Offers an endpoint's notifications again, also after it has ended.
    pub fn resume_notifications(&mut self, endpoint: EndpointId) {
        if let Some(index) = self.tables.connections.find(endpoint.0) {
            self.tables.step(index, |step| step.peer.endpoint.set_paused(false));
        }
    }

    fn take_fragment(&mut self, index: EndpointIndex) -> (EndpointId, &[u8]) {
        let tables = &mut self.tables;
        let number = tables.step(index, |step| step.peer.endpoint.take_notification());
        tables.free_if_gone(index);
        let endpoint = tables.endpoint(index);
        (endpoint.id(), endpoint.notification(number))
    }

    /// Takes the oldest event.
    pub fn event(&mut self) -> Option<Event> {
        self.tables.shared.events.pop()
    }
}

/// Connections: the [control seam](crate::control).
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Begins an endpoint on a control channel that this side has made. With `peer`, no other worker
    /// will do. [`Event::Connected`] or [`Event::Disconnected`] follows.
    pub fn connect(&mut self, peer: Option<WorkerId>) -> Result<EndpointId, Error> {
        chores::begin(&mut self.tables, Some(peer.unwrap_or(WorkerId(0))))
    }

    /// Begins an endpoint on a control channel that a peer has made. The application hears of it
    /// only if it gets connected, or if the peer leaves when it may have been.
    pub fn accept(&mut self) -> Result<EndpointId, Error> {
        chores::begin(&mut self.tables, None)
    }

    /// Closes an endpoint once its work has ended and is visible, however long that takes while it
    /// moves. It takes no new work meanwhile. If the peer has notifications that it has not read, that
    /// takes progress by the peer too. [`Event::Disconnected`] follows, and says [`Reason::Closed`] only
    /// if no work has failed that the application has not cancelled, seen or acknowledged.
    pub fn close(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let index = self.tables.find(endpoint)?;
        self.tables.step_and_wake(index, |step| step.peer.close());
        Ok(())
    }

    /// Closes an endpoint now. Its requests fail. [`Event::Disconnected`] follows.
    pub fn abort(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        self.end(endpoint, Reason::Aborted)
    }

    /// Closes an endpoint now, and tells the peer that its access is revoked. From the
    /// [`Event::Disconnected`] that follows, nothing of the peer's lands or is read through its lanes,
    /// whether or not it is alive. That needs nothing from the peer, which may connect again.
    pub fn revoke(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        self.end(endpoint, Reason::Revoked)
    }

    /// Asks the peer's core for a sign of life, over the control channel. It has come when
    /// [`EndpointInfo::pongs`](crate::EndpointInfo::pongs) has reached the number that this returns.
    pub fn ping(&mut self, endpoint: EndpointId) -> Result<u64, Error> {
        let index = self.tables.find_open(endpoint)?;
        self.tables.wake(index);
        Ok(self.tables.connections[index].endpoint.ping())
    }

    /// Retires one of an endpoint's lanes, counted from 0, and sets up its next generation. Its work
    /// is treated as if it had failed.
    pub fn replace_lane(&mut self, endpoint: EndpointId, lane: u16) -> Result<(), Error> {
        let index = self.tables.find_open(endpoint)?;
        require(
            lane < self.tables.endpoint(index).parameters().lanes,
            "the endpoint has no such lane",
        )?;
        self.tables.step_and_wake(index, |step| step.peer.stop_lane(lane.into(), StopCause::Asked));
        Ok(())
    }

    /// The next thing for the embedder to do. `now_us` is any clock that does not go back.
    pub fn chore<'b>(
        &mut self,
        now_us: u64,
        buffer: &'b mut [u8; MESSAGE_BYTES_MAX],
    ) -> Option<Chore<'b>> {
        self.set_time(now_us);
        self.chores.next(&mut self.tables, now_us, buffer)
    }

    /// When [`chore`](Self::chore) must be called next, if nothing happens before.
    pub fn deadline_us(&self) -> Option<u64> {
        let batch = self.tables.batches.next_deadline().map(|(at_us, _)| at_us);
        sooner(self.chores.deadline_us(&self.tables), batch)
    }

    /// Reports how a [`Chore::Lane`] went.
    pub fn lane_done(&mut self, lane: LaneId, outcome: LaneOutcome) -> Result<(), Error> {
        let fits = self.tables.locate(lane).is_some_and(|(index, ordinal)| {
            self.tables.wake(index);
            self.tables.step(index, |step| step.peer.lanes[ordinal].state.done(outcome))
        });
        require(fits, "the lane has no such step under way")
    }

    /// Hands in a message from the endpoint's control channel. It may hold anything.
    pub fn control_received(&mut self, endpoint: EndpointId, message: &[u8]) -> Result<(), Error> {
        let index = self.tables.find(endpoint)?;
        chores::hear(&mut self.tables, index, message);
        Ok(())
    }

    /// Reports that the endpoint's control channel is gone, which ends the endpoint.
    pub fn control_lost(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        self.end(endpoint, Reason::ControlLost)
    }

    fn end(&mut self, endpoint: EndpointId, reason: Reason) -> Result<(), Error> {
        let index = self.tables.find(endpoint)?;
        self.tables.step_and_wake(index, |step| step.peer.end(reason));
        Ok(())
    }
}
