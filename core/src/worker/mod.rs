//! The engine's one public object, which wires the parts together.

mod batches;
mod buffers;
mod burst;
mod chores;
mod exchange;
mod flush_all;
mod inspect;
mod reap;
mod replay;
mod roster;
mod serve;
mod storage;
mod submit;
mod tables;

use crate::config::Config;
use crate::control::{Chore, LaneOutcome, MESSAGE_BYTES_MAX};
use crate::driver::{Driver, LaneId};
use crate::endpoint::sooner;
use crate::error::{Error, Object, Reason, Resource, require};
use crate::id::{EndpointId, RegionId, RemoteId, RequestId, WorkerId};
use crate::index::RegionIndex;
use crate::lane::Trouble;
use crate::memory::{Keys, Memory};
use crate::operation::{Completion, Event, Notification};
use crate::region::RegionInfo;
use crate::request::{Flags, Reserve};
use crate::wire::Descriptor;
use chores::Chores;
use flush_all::WorkerFlushes;
use reap::Harvest;
use tables::{Connection, Tables};

pub use burst::{Burst, Flow, Shortfall};
pub use inspect::Vacancy;
pub use storage::{Arena, StaticStorage, Storage};

/// The most endpoints that are served in one call of [`Worker::progress`].
const ENDPOINTS_PER_TURN: u32 = 16;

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
}

/// One-sided operations over the rails `D`, on regions whose memory is `M`.
///
/// No call blocks, and work moves only during calls. Operations on one endpoint may take effect in
/// any order, unless there is a [`fence`](Self::fence) between them.
pub struct Worker<'a, D, M> {
    tables: Tables<'a, D, M>,
    chores: Chores,
    flushes: WorkerFlushes,
    /// The busy endpoints that have been served since one last moved.
    fruitless: u32,
}

/// Setting up.
impl<'a, D: Driver<M>, M: Memory> Worker<'a, D, M> {
    /// A worker with one driver for each rail, in the order in which it prefers them.
    pub fn new(config: Config, rails: &'a mut [D], storage: Storage<'a, M>) -> Result<Self, Error> {
        config.check()?;
        require(rails.len() == storage.rails, "the storage was made for another number of rails")?;
        let tables = Tables::new(config, rails, storage);
        Ok(Self {
            chores: Chores::new(&tables),
            tables,
            flushes: WorkerFlushes::NONE,
            fruitless: 0,
        })
    }

    /// This worker's id.
    pub const fn id(&self) -> WorkerId {
        self.tables.shared.config.id
    }

    /// The drivers, for the embedder's slow work on them.
    pub const fn rails(&mut self) -> &mut [D] {
        self.tables.shared.rails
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
            || self.tables.has_operation(&|path| path.uses_region(index));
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
        let (index, _) = self.tables.shared.remotes.look_up(remote)?;
        if self.tables.batches.uses_remote(index)
            || self.tables.has_operation(&|path| path.remote == index)
        {
            return Err(Error::Busy(Object::Remote));
        }
        self.tables.shared.remotes.remove(index);
        Ok(())
    }
}

/// Order, and the ends of work.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Sends a copy of `bytes` to the peer's application. Notifications arrive once and in order.
    ///
    /// It is refused as [`Error::Full`] while a batch's notification waits for its turn, or would be
    /// before it across a fence and has not been sent.
    pub fn notify(&mut self, endpoint: EndpointId, bytes: &[u8]) -> Result<RequestId, Error> {
        let index = self.tables.find_open(endpoint)?;
        let Connection { endpoint, schedule, .. } = &mut self.tables.connections[index];
        endpoint.check_notification(bytes)?;
        self.tables.requests.room(Reserve::Operation)?;
        let body =
            schedule.lets_notify(endpoint.epoch()).then(|| endpoint.write_notification(bytes));
        let body = body.flatten().ok_or(Error::Full(Resource::Notifications))?;
        let id = endpoint.enqueue(&mut self.tables.requests, body, Flags::empty());
        self.tables.serve(index);
        Ok(id)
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
        self.tables.requests.room(Reserve::Flush)?;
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

    /// Says why either kind of flush would be refused for want of a slot now, if it would.
    pub fn check_room_for_flush(&self) -> Result<(), Error> {
        self.tables.requests.room(Reserve::Flush).map(drop)
    }

    /// Does a bounded amount of work: takes the drivers' events, and posts what waits.
    #[cfg_attr(for_speed, inline(always))]
    pub fn progress(&mut self) -> Progress {
        let harvest = self.tables.poll();
        let tables = &self.tables;
        // One branch for all of these.
        let rosters =
            tables.busy.len() | tables.restless.len() | u32::from(tables.deferred.is_some());
        if (rosters > 0) | !self.flushes.is_empty() | self.chores.is_draining() {
            return self.serve(harvest);
        }
        Progress { idle: harvest == Harvest::Nothing, chores: false }
    }

    #[cold]
    #[inline(never)]
    fn serve(&mut self, harvest: Harvest) -> Progress {
        let tables = &mut self.tables;
        tables.take_up_deferred();
        let mut moved = !self.flushes.is_empty() && self.flushes.advance(tables);
        if self.chores.is_draining() {
            self.chores.note_turn(tables, harvest);
            moved = true;
        }
        let turns = tables.busy.len().min(ENDPOINTS_PER_TURN);
        for _ in 0..turns {
            let Some(index) = tables.busy.first() else { break };
            let has_moved = tables.serve(index);
            // The peer's answer brings it back, so it need not take the turns of the others.
            if !has_moved && tables.connections[index].waits_for_peer() {
                tables.busy.remove(&mut tables.connections, index);
            }
            moved |= has_moved;
        }
        self.fruitless = if moved || harvest != Harvest::Nothing {
            0
        } else {
            self.fruitless.saturating_add(turns)
        };
        let idle = !moved && harvest == Harvest::Nothing && self.fruitless >= tables.busy.len();
        Progress { idle, chores: tables.restless.len() > 0 }
    }

    /// Asks every rail for a wake-up at its next event. Call [`progress`](Self::progress) once more
    /// before sleeping. Returns `false` if a rail cannot do that, and must be polled.
    pub fn arm(&mut self) -> bool {
        self.fruitless = 0;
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

    /// Takes a notification. Peers take turns.
    pub fn notification(&mut self) -> Option<Notification<'_>> {
        let tables = &mut self.tables;
        let index = tables.unread.pop(&mut tables.connections)?;
        let number = tables.step(index, |step| step.peer.endpoint.take_notification());
        tables.free_if_gone(index);
        let endpoint = tables.endpoint(index);
        Some(Notification { endpoint: endpoint.id(), bytes: endpoint.notification(number) })
    }

    /// Takes the oldest event.
    pub fn event(&mut self) -> Option<Event> {
        self.tables.shared.journal.pop()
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
    /// only if it gets connected.
    pub fn accept(&mut self) -> Result<EndpointId, Error> {
        chores::begin(&mut self.tables, None)
    }

    /// Closes an endpoint once its work has ended and is visible, however long that takes while it
    /// moves. It takes no new work meanwhile. If the peer has notifications that it has not read, that
    /// takes progress by the peer too. [`Event::Disconnected`] follows, and says [`Reason::Closed`] only
    /// if no work has failed that the application has not cancelled, seen or acknowledged.
    pub fn close(&mut self, endpoint: EndpointId) -> Result<(), Error> {
        let index = self.tables.find(endpoint)?;
        self.tables.stir(index, |step| step.peer.close());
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
        require(lane < self.tables.endpoint(index).terms().lanes, "the endpoint has no such lane")?;
        self.tables.stir(index, |step| step.peer.stop_lane(lane.into(), Trouble::Asked));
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
            self.tables.step(index, |step| step.peer.lanes[ordinal].link.done(outcome))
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
        self.tables.stir(index, |step| step.peer.end(reason));
        Ok(())
    }
}
