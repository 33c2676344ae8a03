//! Everything that a worker holds, and how an endpoint's id leads to its state.

use super::ready_list::{Busy, Changed, Memberships, Timed, Unread};
use super::storage::{RingStorage, Storage};
use crate::HAS_REROUTING;
use crate::batch::{Batches, Schedule, Scheduler};
use crate::budget::Budget;
use crate::collections::{Pool, Sequence, Slot, SlotIndex, Table};
use crate::config::{Config, Limits};
use crate::counters::Counters;
use crate::driver::{Driver, LaneId};
use crate::emulation::{Answers, Emulated, Emulation};
use crate::endpoint::{
    Endpoint, NotificationInbox, NotificationOutbox, Peer, Session, Shared, Texts,
};
use crate::error::{Error, Object};
use crate::events::EventQueue;
use crate::id::EndpointId;
use crate::index::EndpointIndex;
use crate::lane::Lane;
use crate::region::{Bounce, Parts, RailSet, Regions, Remotes, RouteKey};
use crate::request::Requests;

/// What each concern keeps for one peer.
pub(super) struct EndpointEntry<'a> {
    pub endpoint: Endpoint<'a>,
    pub emulated: Emulated,
    pub schedule: Schedule,
    pub ready_lists: Memberships,
}

impl EndpointEntry<'_> {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self {
            endpoint: Endpoint::vacant(
                NotificationOutbox::new(&mut []),
                NotificationInbox::new(&mut []),
            ),
            emulated: Emulated::NONE,
            schedule: Schedule::EMPTY,
            ready_lists: Memberships::NONE,
        })
    }
}

/// A [`EndpointEntry`], borrowed for one step with what each concern needs of the worker.
pub(super) struct Step<'w, 'a, D, M> {
    pub peer: Peer<'w, 'a, D, M>,
    pub emulation: Emulation<'w, 'a>,
    pub batches: Scheduler<'w, 'a>,
}

pub(super) struct Tables<'a, D, M> {
    pub connections: Pool<'a, EndpointEntry<'a>, EndpointIndex>,
    pub lanes: Table<'a, Lane<'a>>,
    pub requests: Requests<'a>,
    pub shared: Shared<'a, D, M>,
    pub bounce: Bounce,
    pub answers: Table<'a, Answers<'a>>,
    pub limits: Limits,
    /// For the lanes and the endpoints that have none yet.
    pub rings: RingStorage<'a>,
    pub batches: Batches<'a>,
    pub busy: Busy,
    /// How many busy endpoints have been served in vain since any endpoint last changed.
    pub served_in_vain: u32,
    /// An endpoint that is busy too. A run of silent operations or a burst notes it here for less.
    pub deferred: Option<EndpointIndex>,
    pub changed: Changed,
    pub unread: Unread,
    pub timed: Timed,
    /// The first rail that has lanes, or a number that no rail has, and the others.
    pub first_rail: usize,
    pub other_rails: RailSet,
}

impl<'a, D, M> Tables<'a, D, M> {
    pub fn new(config: Config, rails: &'a mut [D], storage: Storage<'a, M>) -> Self
    where
        D: Driver<M>,
    {
        let (limits, generation, start) =
            (storage.limits, config.id.0, Sequence(config.id.0 as u32));
        let (regions, remotes) =
            (Pool::on(storage.regions, generation), Pool::on(storage.remotes, generation));
        let (requests, anchors) =
            (Pool::on(storage.requests, generation), storage.batches.batches.length_max());
        let [region_parts, remote_parts] = storage.parts.map(|it| Parts(Pool::on(it, generation)));
        let reroutes = HAS_REROUTING && rails.iter().any(|rail| rail.abilities().fabric.is_rdma());
        let room = reroutes.then(|| storage.remote_keys.length_max().checked_div(limits.remotes));
        let columns = room.flatten().unwrap_or(rails.len());
        let mut tables = Self {
            connections: Pool::on(storage.endpoints, generation),
            lanes: storage.lanes,
            requests: Requests::new(requests, anchors as u32, limits.requests as u32),
            limits,
            rings: storage.rings,
            shared: Shared {
                config,
                regions: Regions::new(
                    regions,
                    storage.region_keys,
                    region_parts,
                    rails.len(),
                    config.id,
                ),
                remotes: Remotes::new(remotes, storage.remote_keys, columns, remote_parts),
                rails,
                events: EventQueue::new(storage.events),
                texts: Texts(Pool::on(storage.texts, generation)),
                counters: Counters::default(),
                rail_counters: storage.rail_counters,
                now_us: 0,
                slotless_work: start,
                budget: Budget::FULL,
                is_turn_spent: false,
                drains: start,
                unreported_failure: None,
                flush_all_failure: None,
            },
            bounce: Bounce::NONE,
            answers: storage.answers,
            batches: Batches::new(storage.batches, generation, &limits),
            busy: Busy::EMPTY,
            served_in_vain: 0,
            deferred: None,
            changed: Changed::EMPTY,
            unread: Unread::EMPTY,
            timed: Timed::EMPTY,
            first_rail: usize::MAX,
            other_rails: RailSet::EMPTY,
        };
        for number in 0..tables.lanes.len() {
            tables.set_up_lane(number).expect("the rings were sized by the same limits");
        }
        tables
    }

    #[inline(always)]
    pub fn endpoint(&self, index: EndpointIndex) -> &Endpoint<'a> {
        &self.connections[index].endpoint
    }

    /// Finds an endpoint that has not ended.
    #[inline(always)]
    pub fn find(&self, id: EndpointId) -> Result<EndpointIndex, Error> {
        self.look_up(id).map(|(index, _)| index)
    }

    /// Finds one that takes work.
    #[inline(always)]
    pub fn find_open(&self, id: EndpointId) -> Result<EndpointIndex, Error> {
        let (index, is_open) = self.look_up(id)?;
        is_open.then_some(index).ok_or(Error::NotConnected)
    }

    /// The error is made by each caller, since passing one on takes more code.
    #[inline(always)]
    fn look_up(&self, id: EndpointId) -> Result<(EndpointIndex, bool), Error> {
        let Some(found) = self.index_of(id) else {
            rare!();
            return Err(Error::Stale(Object::Endpoint));
        };
        Ok(found)
    }

    /// The index of an endpoint that has not ended, and whether it takes work.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn index_of(&self, id: EndpointId) -> Option<(EndpointIndex, bool)> {
        let (index, connection) = self.connections.look_up(id.0)?;
        let session = connection.endpoint.session();
        (session != Session::Gone).then_some((index, session == Session::Open))
    }

    /// The endpoint that a lane belongs to, and the lane's ordinal there.
    #[inline]
    pub fn locate(&self, lane: LaneId) -> Option<(EndpointIndex, usize)> {
        let owner = self.lanes.get(lane.index())?.owner()?;
        Some((owner, lane.index() - self.endpoint(owner).lanes().start))
    }

    /// Takes a step on one endpoint, and then puts it on the ready lists that it belongs on.
    #[inline(always)]
    pub fn step<T>(
        &mut self,
        index: EndpointIndex,
        act: impl FnOnce(&mut Step<'_, 'a, D, M>) -> T,
    ) -> T {
        let step = &mut self.borrow(index);
        let result = act(step);
        step.batches.collect(&mut step.peer);
        self.review(index);
        result
    }

    /// Like [`step`](Self::step), for one after which there may be a chore.
    pub fn step_and_wake(
        &mut self,
        index: EndpointIndex,
        act: impl FnOnce(&mut Step<'_, 'a, D, M>),
    ) {
        self.step(index, act);
        self.wake(index);
    }

    /// For a step that changes nothing that puts an endpoint on a ready list.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn borrow(&mut self, index: EndpointIndex) -> Step<'_, 'a, D, M> {
        let EndpointEntry { endpoint, emulated, schedule, .. } = &mut self.connections[index];
        Step {
            peer: Peer::new(endpoint, &mut self.lanes, &mut self.requests, &mut self.shared),
            emulation: Emulation {
                state: emulated,
                bounce: &mut self.bounce,
                answers: &mut self.answers,
            },
            batches: Scheduler { batches: &mut self.batches, schedule },
        }
    }

    #[inline(never)]
    fn review(&mut self, index: EndpointIndex) {
        self.served_in_vain = 0;
        let connection = &mut self.connections[index];
        let has_changed = connection.endpoint.review();
        let has_unread = connection.endpoint.has_notification();
        if !self.busy.has(connection) && connection.needs_service() {
            self.busy.add(&mut self.connections, index);
        }
        if has_changed {
            self.wake(index);
        }
        if has_unread {
            self.unread.add(&mut self.connections, index);
        }
    }

    /// Notes that an endpoint may have a chore.
    pub fn wake(&mut self, index: EndpointIndex) {
        self.changed.add(&mut self.connections, index);
    }

    /// Has the next `progress` serve an endpoint, which rings its doorbells.
    #[inline(always)]
    pub fn defer(&mut self, index: EndpointIndex) {
        if self.deferred != Some(index) {
            rare!();
            self.take_up_deferred();
            self.deferred = Some(index);
        }
    }

    #[inline(always)]
    pub fn take_up_deferred(&mut self) {
        if let Some(index) = self.deferred.take() {
            self.served_in_vain = 0;
            self.busy.add(&mut self.connections, index);
        }
    }

    /// Whether any operation that has not ended has such a path, which leads to `endpoint` if that is given.
    pub fn has_operation(
        &self,
        endpoint: Option<EndpointIndex>,
        is_like: &dyn Fn(RouteKey) -> bool,
    ) -> bool {
        let has_unit = |lane: &Lane| lane.units().any(|unit| unit.path.is_some_and(is_like));
        let numbers =
            endpoint.map_or(0..self.connections.capacity(), |it| it.number()..it.number() + 1);
        let endpoints = numbers.map(|number| self.endpoint(EndpointIndex::new(number)));
        let mut busy = endpoints.filter(|endpoint| endpoint.has_work()).peekable();
        busy.peek().is_some()
            && (busy.any(|endpoint| self.lanes[endpoint.lanes()].iter().any(has_unit))
                || self.requests.pending().any(|request| request.path().is_some_and(is_like)))
    }

    /// Finds the rails that are worth polling, after lanes have been dealt out or given back.
    pub fn find_used_rails(&mut self) {
        let used =
            (0..).zip(&*self.shared.rail_counters).filter(|(_, counters)| counters.lanes > 0);
        let mut rails = RailSet::of(used.map(|(rail, _)| rail)).iter();
        self.first_rail = rails.next().unwrap_or(usize::MAX);
        self.other_rails = RailSet::of(rails.map(|rail| rail as u16));
    }

    /// Frees an endpoint that has ended, unless it has unread notifications.
    pub fn free_if_gone(&mut self, index: EndpointIndex) {
        let endpoint = self.endpoint(index);
        if endpoint.session() == Session::Gone && !endpoint.has_unread() {
            self.take_up_deferred();
            self.busy.remove(&mut self.connections, index);
            self.changed.remove(&mut self.connections, index);
            self.unread.remove(&mut self.connections, index);
            self.timed.remove(&mut self.connections, index);
            self.connections.release(index);
        }
    }
}
