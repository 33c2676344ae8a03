//! Everything that a worker holds, and the way from an endpoint's number to its state.

use super::roster::{Busy, Memberships, Restless, Unread};
use super::storage::{Storage, cut};
use crate::batch::{Batches, Schedule, Scheduler};
use crate::collections::{Pool, Sequence, Slot};
use crate::config::Config;
use crate::counters::Counters;
use crate::driver::LaneId;
use crate::emulation::{Answers, Emulated, Emulation};
use crate::endpoint::{Endpoint, Inbox, Outbox, Peer, Session, Shared};
use crate::error::{Error, Object};
use crate::id::EndpointId;
use crate::index::EndpointIndex;
use crate::journal::Journal;
use crate::lane::Lane;
use crate::region::{Bounce, Path, RailSet, Regions, Remotes};
use crate::request::Requests;

/// What each concern keeps for one peer.
pub(super) struct Connection<'a> {
    pub endpoint: Endpoint<'a>,
    pub emulated: Emulated,
    pub schedule: Schedule,
    pub rosters: Memberships,
}

impl Connection<'_> {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self {
            endpoint: Endpoint::vacant(Outbox::new(&mut []), Inbox::new(&mut [])),
            emulated: Emulated::NONE,
            schedule: Schedule::EMPTY,
            rosters: Memberships::NONE,
        })
    }
}

/// The same, borrowed for one step with what each concern needs of the worker.
pub(super) struct Step<'w, 'a, D, M> {
    pub peer: Peer<'w, 'a, D, M>,
    pub emulation: Emulation<'w, 'a>,
    pub batches: Scheduler<'w, 'a>,
}

pub(super) struct Tables<'a, D, M> {
    pub connections: Pool<'a, Connection<'a>, EndpointIndex>,
    pub lanes: &'a mut [Lane<'a>],
    pub requests: Requests<'a>,
    pub shared: Shared<'a, D, M>,
    pub bounce: Bounce,
    answers: &'a mut [Answers<'a>],
    pub batches: Batches<'a>,
    pub busy: Busy,
    /// An endpoint that is busy too. A run of silent operations or a burst notes it here for less.
    pub deferred: Option<EndpointIndex>,
    pub restless: Restless,
    pub unread: Unread,
    /// The first rail that has lanes, or a number that no rail has, and the others.
    pub first_rail: usize,
    pub other_rails: RailSet,
}

impl<'a, D, M> Tables<'a, D, M> {
    pub fn new(config: Config, rails: &'a mut [D], mut storage: Storage<'a, M>) -> Self {
        let (limits, generation, start) =
            (storage.limits, config.id.0, Sequence(config.id.0 as u32));
        for (id, (lane, answers)) in
            (0..=u16::MAX).zip(storage.lanes.iter_mut().zip(&mut *storage.answers))
        {
            let posted = cut(&mut storage.posted, limits.lane_depth);
            *lane = Lane::new(LaneId(id), posted, cut(&mut storage.awaited, limits.window), start);
            *answers = Answers::new(cut(&mut storage.owed, limits.window), start);
        }
        let mut connections = Pool::new(storage.endpoints, generation);
        for index in connections.indices() {
            let outbox = Outbox::new(cut(&mut storage.letters, limits.notifications));
            let inbox = Inbox::new(cut(&mut storage.letters, limits.notifications));
            connections[index].endpoint.set_mailboxes(outbox, inbox);
        }
        let (regions, remotes) =
            (Pool::new(storage.regions, generation), Pool::new(storage.remotes, generation));
        Self {
            connections,
            lanes: storage.lanes,
            requests: Requests::new(Pool::new(storage.requests, generation), limits.batches as u32),
            shared: Shared {
                config,
                regions: Regions::new(regions, storage.region_keys, rails.len(), config.id),
                remotes: Remotes::new(remotes, storage.remote_keys, rails.len()),
                rails,
                journal: Journal::new(storage.events),
                counters: Counters::default(),
                tallies: storage.tallies,
                now_us: 0,
                beginnings: start,
                drains: start,
                orphaned: None,
                swept: None,
            },
            bounce: Bounce::NONE,
            answers: storage.answers,
            batches: Batches::new(storage.batches, generation, limits.slices as u32),
            busy: Busy::EMPTY,
            deferred: None,
            restless: Restless::EMPTY,
            unread: Unread::EMPTY,
            first_rail: usize::MAX,
            other_rails: RailSet::EMPTY,
        }
    }

    #[inline(always)]
    pub fn endpoint(&self, index: EndpointIndex) -> &Endpoint<'a> {
        &self.connections[index].endpoint
    }

    /// Finds an endpoint that has not ended.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn find(&self, id: EndpointId) -> Result<EndpointIndex, Error> {
        match self.connections.look_up(id.0) {
            Some((index, it)) if it.endpoint.session() != Session::Gone => Ok(index),
            _ => {
                rare!();
                Err(Error::Stale(Object::Endpoint))
            }
        }
    }

    /// Finds one that takes work.
    #[inline]
    pub fn find_open(&self, id: EndpointId) -> Result<EndpointIndex, Error> {
        let index = self.find(id)?;
        (self.endpoint(index).session() == Session::Open)
            .then_some(index)
            .ok_or(Error::NotConnected)
    }

    /// The endpoint that a lane belongs to, and the lane's ordinal there.
    #[inline]
    pub fn locate(&self, lane: LaneId) -> Option<(EndpointIndex, usize)> {
        let owner = self.lanes.get(lane.index())?.owner()?;
        Some((owner, lane.index() - self.endpoint(owner).lanes().start))
    }

    /// Takes a step on one endpoint, and then puts it on the rosters that it belongs on.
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
    pub fn stir(&mut self, index: EndpointIndex, act: impl FnOnce(&mut Step<'_, 'a, D, M>)) {
        self.step(index, act);
        self.wake(index);
    }

    /// For a step that changes nothing that puts an endpoint on a roster.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn borrow(&mut self, index: EndpointIndex) -> Step<'_, 'a, D, M> {
        let Connection { endpoint, emulated, schedule, .. } = &mut self.connections[index];
        Step {
            peer: Peer::new(endpoint, self.lanes, &mut self.requests, &mut self.shared),
            emulation: Emulation {
                state: emulated,
                bounce: &mut self.bounce,
                answers: self.answers,
            },
            batches: Scheduler { batches: &mut self.batches, schedule },
        }
    }

    #[inline(never)]
    fn review(&mut self, index: EndpointIndex) {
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
        self.restless.add(&mut self.connections, index);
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
            self.busy.add(&mut self.connections, index);
        }
    }

    /// Whether any operation that has not ended has such a path.
    pub fn has_operation(&self, is_like: &dyn Fn(Path) -> bool) -> bool {
        let has_unit = |lane: &Lane| lane.units().any(|unit| unit.path.is_some_and(is_like));
        let mut busy = self.connections.used().filter(|it| it.endpoint.has_work());
        busy.any(|it| self.lanes[it.endpoint.lanes()].iter().any(has_unit))
            || self.requests.pending().any(|request| request.path().is_some_and(is_like))
    }

    /// Finds the rails that are worth polling, after lanes have been dealt out or given back.
    pub fn survey_rails(&mut self) {
        let used = self.lanes.iter().filter(|lane| lane.owner().is_some());
        let mut rails = RailSet::of(used.map(Lane::rail)).iter();
        self.first_rail = rails.next().unwrap_or(usize::MAX);
        self.other_rails = RailSet::of(rails.map(|rail| rail as u16));
    }

    /// Frees an endpoint that has ended, unless it has unread notifications.
    pub fn free_if_gone(&mut self, index: EndpointIndex) {
        let endpoint = self.endpoint(index);
        if endpoint.session() == Session::Gone && !endpoint.has_notification() {
            self.take_up_deferred();
            self.busy.remove(&mut self.connections, index);
            self.restless.remove(&mut self.connections, index);
            self.unread.remove(&mut self.connections, index);
            self.connections.release(index);
        }
    }
}
