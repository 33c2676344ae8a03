//! A lane together with its peer: which steps are possible, and when they are taken.

use tidewire_core::driver::{Cause, Event, Work};
use tidewire_core::memory::{Keys, Memory};

use crate::chance::FaultInjector;
use crate::checked::CheckedWork;
use crate::inbound::HELD_WRITES_MAX;
use crate::lane::Lane;
use crate::regions::Regions;
use crate::unit::{StoredWork, is_within};
use crate::wire::Wire;
use crate::{Action, Mishap, PortId, Profile};

pub(crate) struct LanePair<'a, M, const REGIONS: usize> {
    lane: &'a mut Lane,
    /// The other end, if both ends are sound and connected to each other.
    peer: Option<&'a mut Lane>,
    regions: &'a Regions<M, REGIONS>,
    injector: &'a mut FaultInjector,
}

impl<'a, M: Memory, const REGIONS: usize> LanePair<'a, M, REGIONS> {
    pub fn new(
        (lane, peer): (&'a mut Lane, Option<&'a mut Lane>),
        regions: &'a Regions<M, REGIONS>,
        injector: &'a mut FaultInjector,
    ) -> Self {
        Self { lane, peer, regions, injector }
    }

    pub fn lane(&mut self) -> &mut Lane {
        self.lane
    }

    /// Starts what was posted, and says whether that was anything.
    pub fn ring(&mut self) -> bool {
        let started = self.lane.queue.ring();
        if started {
            self.injector.counters.count_ring();
        }
        started
    }

    /// Does native work at once, with no queue and no event. Returns `None` if anything is in its
    /// way.
    pub fn do_at_once(&mut self, work: &Work<'_, M>) -> Option<u64> {
        let (profile, peer) = (self.lane.profile(), self.peer.as_ref()?);
        let is_free = is_within(profile, work, false)
            && self.lane.queue.is_empty()
            && !self.lane.is_stalled()
            && !peer.is_stalled()
            && !self.injector.injects(Mishap::RefusedPost);
        let stored = is_free.then(|| StoredWork::new(work).ok())??;
        self.wire()?.carry_whole(&stored)
    }

    /// The lane's next event, if it belongs to `port`.
    pub fn event_for(&mut self, port: PortId) -> Option<Event> {
        if self.lane.port() == port { self.lane.event(self.injector) } else { None }
    }

    /// Lands what is held back, if any of it is for the region with these keys.
    pub fn land_writes_to(&mut self, Keys { local, remote }: Keys) {
        if self.lane.inbound.held().iter().any(|write| [local, remote].contains(&write.to.key)) {
            self.lane.land_all(self.regions);
        }
    }

    /// Every action that is possible now.
    pub fn actions(&self) -> impl Iterator<Item = Action> {
        let executions = self.lane.queue.waiting().map(|position| Action::Execute { position });
        let landings =
            (0..self.lane.inbound.held().len()).map(|position| Action::Land { position });
        executions
            .chain(landings)
            .chain([Action::Acknowledge, Action::Arrive, Action::Fail])
            .filter(|&action| self.is_possible(action))
    }

    /// Takes an action if it is possible, and says whether it was.
    pub fn take(&mut self, action: Action) -> bool {
        let possible = self.is_possible(action);
        if possible {
            self.perform(action);
        }
        possible
    }

    /// Takes the steps that the faults do not delay, and deducts the bytes that they move from the
    /// budget.
    pub fn turn(&mut self, budget_bytes: &mut u32) {
        self.take_if_due(Action::Fail);
        loop {
            while self.take_if_due(Action::Acknowledge) {}
            let Some(position) = self.choose_unit() else { break };
            if *budget_bytes == 0 || self.injector.injects(Mishap::DelayedEffect) {
                break;
            }
            *budget_bytes = budget_bytes.saturating_sub(self.execute(position));
        }
        if !self.lane.inbound.is_empty() {
            while self.choose_landing().is_some_and(|action| self.take_if_due(action)) {}
            while self.take_if_due(Action::Arrive) {}
        }
    }

    /// Breaks the lane. Unless some work is to blame, more of it may be on the wire.
    pub fn fail(&mut self, cause: Cause) {
        if let Some(wire) = self.wire().filter(|_| !cause.blames_work()) {
            wire.send_late_packets();
        }
        self.lane.fail(cause);
    }

    /// Breaks the lane and lands its held writes, as must happen before it is freed.
    pub fn stop(&mut self) {
        self.fail(Cause::Stopped);
        self.lane.land_all(self.regions);
    }

    #[inline]
    fn is_possible(&self, action: Action) -> bool {
        let Lane { queue, inbound, .. } = &*self.lane;
        let peer_moves = self.peer.as_ref().is_none_or(|peer| !peer.is_stalled());
        !self.lane.is_stalled()
            && match action {
                Action::Execute { position } => peer_moves && self.may_execute(position),
                Action::Acknowledge => peer_moves && queue.can_acknowledge(),
                Action::Land { position } => {
                    inbound.may_land(position)
                        && (position == 0 || self.injector.allows(Mishap::Reordering))
                }
                Action::Arrive => inbound.has_late_packets(),
                Action::Fail => {
                    self.injector.allows(Mishap::LaneFailure) && queue.has_work_in_flight()
                }
            }
    }

    #[inline]
    fn perform(&mut self, action: Action) {
        match action {
            Action::Execute { position } => _ = self.execute(position),
            Action::Acknowledge => self.lane.queue.acknowledge(),
            Action::Land { position } => {
                if position > 0 {
                    self.injector.counters.count_mishap(Mishap::Reordering);
                }
                self.lane.land(position, self.regions);
            }
            Action::Arrive => self.lane.arrive(self.regions),
            Action::Fail => {
                self.injector.counters.count_mishap(Mishap::LaneFailure);
                self.fail(Cause::RetriesExceeded);
            }
        }
    }

    /// Takes an action if it is possible and its time has come, and says whether it did.
    #[inline]
    fn take_if_due(&mut self, action: Action) -> bool {
        let due = self.is_possible(action)
            && match action {
                Action::Execute { .. } => !self.injector.injects(Mishap::DelayedEffect),
                Action::Acknowledge => !self.injector.injects(Mishap::DelayedAcknowledgement),
                Action::Land { .. } | Action::Arrive => !self.injector.injects(Mishap::Lingering),
                Action::Fail => self.injector.would_inject(Mishap::LaneFailure),
            };
        if due {
            self.perform(action);
        }
        due
    }

    /// The unit to execute next: the oldest, unless a mishap lets another pass it.
    fn choose_unit(&mut self) -> Option<usize> {
        let possible = |pair: &Self, position| pair.is_possible(Action::Execute { position });
        let oldest = self.lane.queue.waiting().next()?;
        if self.injector.would_inject(Mishap::Overtaking)
            || self.injector.would_inject(Mishap::Reordering)
        {
            let later = self.lane.queue.waiting().skip(1).filter(|&later| possible(self, later));
            let later: heapless::Vec<_, { Profile::LANE_DEPTH_MAX }> = later.collect();
            if let Some(position) = self.injector.pick(&later) {
                return Some(position);
            }
        }
        possible(self, oldest).then_some(oldest)
    }

    fn choose_landing(&mut self) -> Option<Action> {
        let landings = (0..HELD_WRITES_MAX).map(|position| Action::Land { position });
        let landings: heapless::Vec<_, HELD_WRITES_MAX> =
            landings.filter(|&action| self.is_possible(action)).collect();
        self.injector.pick(&landings)
    }

    fn may_execute(&self, position: usize) -> bool {
        let queue = &self.lane.queue;
        let Some(rank) = queue.waiting().position(|waiting| waiting == position) else {
            return false;
        };
        let finds_room = !matches!(queue.stored(position), StoredWork::Send)
            || self.peer.as_ref().is_none_or(|peer| peer.receive_queue.has_room());
        let may_pass = |earlier| {
            !queue.is_fenced_off(earlier)
                && self
                    .passing(position, earlier)
                    .is_some_and(|mishap| self.injector.allows(mishap))
        };
        finds_room && !queue.is_fenced_off(position) && queue.waiting().take(rank).all(may_pass)
    }

    /// The mishap by which one unit may pass another. Faulty work neither passes nor is passed,
    /// since a NIC checks requests in order.
    fn passing(&self, later: usize, earlier: usize) -> Option<Mishap> {
        let ports = (self.lane.port(), self.peer.as_ref()?.port());
        let class = |position| {
            let checked = CheckedWork::of(self.lane.queue.stored(position), ports, self.regions);
            checked.ok().map(|checked| checked.class())
        };
        let profile = self.lane.profile();
        let is_fenced = self.lane.queue.is_fenced(later);
        let ordered = if is_fenced { profile.ordered_when_fenced() } else { profile.ordered };
        class(later)?.passing(class(earlier)?, ordered)
    }

    /// Executes a unit, or some of it, and returns how many bytes that moved.
    fn execute(&mut self, position: usize) -> u32 {
        let limits = [Some(&*self.lane), self.peer.as_deref()].map(|end| end?.resets_at_bytes);
        if limits.into_iter().flatten().any(|bytes| self.lane.queue.length(position) >= bytes) {
            self.peer.iter_mut().for_each(|peer| peer.fail(Cause::Stopped));
            self.lane.fail(Cause::Stopped);
            return 0;
        }
        let oldest = self.lane.queue.waiting().next().filter(|&oldest| oldest != position);
        if let Some(mishap) = oldest.and_then(|oldest| self.passing(position, oldest)) {
            self.injector.counters.count_mishap(mishap);
        }
        match self.wire().map_or(Err(Cause::RetriesExceeded), |wire| wire.carry(position)) {
            Ok((length, value)) => {
                self.lane.queue.note_effect(position, length, value);
                length
            }
            Err(cause) => {
                self.refuse(position, cause);
                0
            }
        }
    }

    /// Breaks the lane because a unit could not be carried out.
    fn refuse(&mut self, position: usize, cause: Cause) {
        if !cause.blames_work() {
            return self.lane.fail(cause);
        }
        if let Some(peer) = self.peer.as_mut().filter(|_| cause != Cause::LocalAccess) {
            peer.fail(Cause::Stopped);
        }
        let queue = &mut self.lane.queue;
        if !queue.is_in_turn(position) {
            // Blaming it would claim that earlier work has taken effect and later work has not.
            return self.lane.fail(Cause::Stopped);
        }
        // A refusal acknowledges all that came before it.
        while queue.can_acknowledge() {
            queue.acknowledge();
        }
        self.lane.fail(cause);
    }

    fn wire(&mut self) -> Option<Wire<'_, M, REGIONS>> {
        Some(Wire::new(self.lane, self.peer.as_deref_mut()?, self.regions, self.injector))
    }
}
