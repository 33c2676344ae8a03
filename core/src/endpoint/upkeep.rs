//! An endpoint's slow side: its session, the lives of its lanes, and its timers.

use super::{Endpoint, Peer, Session, TICKS};
use crate::HAS_REROUTING;
use crate::collections::ones;
use crate::control::LaneStep;
use crate::counters::Traffic;
use crate::driver::{Cause, Driver, Native};
use crate::error::Reason;
use crate::lane::{Lane, LaneAction, StopCause, table};
use crate::operation::Event;
use crate::wire::{ControlMessage, LaneNews, RailOffers, RailPair};

/// What an endpoint needs next, from the embedder or from its worker.
pub(crate) enum UpkeepAction {
    Greet,
    Step(usize, LaneStep),
    Tell(usize, LaneNews),
    Ping,
    Pong,
    LaneRequest(RailPair),
    Handover,
    /// Its lanes are closed for good, so all of its work must be ended, and it must then
    /// [leave](Peer::leave).
    Abandon(Reason),
    SayGoodbye(Reason),
    HangUp(Reason),
}

/// What a [tick](Peer::tick) must know of the work that other concerns have for the peer.
pub(crate) struct OtherWork {
    /// Whether this side owes the peer answers, and a number that changes with each that it gives.
    pub is_owing: bool,
    pub answers: u32,
}

impl Endpoint<'_> {
    /// Has a ping sent, and returns what [`pongs`](Self::pongs) is once that has been answered.
    pub const fn ping(&mut self) -> u64 {
        self.watchdog.ping()
    }
}

/// The session.
impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    /// Takes no more work, and ends once all that it has is visible.
    pub fn close(&mut self) {
        match self.endpoint.session {
            Session::Open => {
                self.endpoint.enter(Session::Closing);
                self.endpoint.was_closed = true;
                self.shared.slotless_work.advance();
            }
            Session::Closing => {}
            _ => self.end(Reason::Closed),
        }
    }

    /// Begins to end the endpoint, unless it has begun to.
    pub fn end(&mut self, reason: Reason) {
        if !self.endpoint.session.is_over() {
            // A caller whose probe came back first may have done all of its work and left.
            let has_left =
                matches!(reason, Reason::PeerClosed | Reason::PeerRevoked | Reason::ControlLost);
            if has_left && self.endpoint.is_reachable && !self.endpoint.is_known {
                self.tell_connection();
            }
            self.endpoint.enter(Session::Ending(reason));
            (0..self.lanes.len()).for_each(|ordinal| self.stop_lane(ordinal, StopCause::Asked));
        }
    }

    /// Ends an endpoint that is closing, once nothing of its own is under way.
    #[inline]
    pub fn end_if_settled(&mut self) -> bool {
        let is_done = self.endpoint.session == Session::Closing && self.is_delivered();
        if is_done {
            self.end(Reason::Closed);
        }
        is_done
    }

    /// Whether it is settled, and the peer's core is known to have its notifications.
    pub fn is_delivered(&self) -> bool {
        let outbox = &self.endpoint.outbox;
        self.endpoint.is_settled(self.lanes) && outbox.due().is_none() && !outbox.needs_receipt()
    }

    /// Takes a control message, or `None` for one that could not be read. Returns the lane whose state it has changed,
    /// which must then be [followed](Self::follow_state).
    pub fn hear(&mut self, message: Option<ControlMessage<RailOffers>>) -> Option<usize> {
        self.endpoint.watchdog.hear();
        let result = match (message, self.endpoint.session) {
            (_, session) if session.is_over() => Ok(()),
            (Some(ControlMessage::Goodbye(reason, expected)), _) => {
                self.endpoint.outbox.take_last_receipt(expected);
                Err(reason)
            }
            (
                Some(ControlMessage::Greeting(greeting, rails)),
                Session::Called | Session::Listening,
            ) => self.agree(&greeting, rails),
            (Some(ControlMessage::Lane { ordinal, generation, news }), session)
                if session.has_lanes() =>
            {
                let (ordinal, drains) = (usize::from(ordinal), self.shared.drains);
                let rails = if let LaneNews::Rails(pair) = news { Some(pair) } else { None };
                match (
                    self.lanes.get_mut(ordinal).map(|it| it.state.hear(generation, news, drains)),
                    rails,
                ) {
                    (Some(true), Some(pair)) if HAS_REROUTING => self.hear_rails(ordinal, pair),
                    (Some(true), _) => return Some(ordinal),
                    (None, _) if self.endpoint.is_left_spare(ordinal) => Ok(()),
                    _ => Err(Reason::Protocol),
                }
            }
            (Some(ControlMessage::LaneRequest(pair)), session)
                if HAS_REROUTING && session.has_lanes() =>
            {
                self.endpoint.hear_lane_request(pair)
            }
            (Some(ControlMessage::Handover), session) if HAS_REROUTING && session.has_lanes() => {
                self.endpoint.hear_handover()
            }
            (Some(ControlMessage::Ping), session) if session.has_lanes() => {
                self.endpoint.watchdog.hear_ping();
                Ok(())
            }
            (Some(ControlMessage::Pong), session) if session.has_lanes() => {
                self.endpoint.watchdog.hear_pong();
                Ok(())
            }
            _ => Err(Reason::Protocol),
        };
        if let Err(reason) = result {
            self.end(reason);
        }
        None
    }

    /// Looks whether the endpoint's work has moved since the last tick. Returns whether it has any.
    pub fn tick(&mut self, others: OtherWork) -> bool {
        let is_closing = self.endpoint.session == Session::Closing;
        let is_laneless = self.is_laneless();
        let is_losing_notifications = self.endpoint.outbox.has_unread()
            && self.usable_lanes().all(|lane| lane.state.keeps_losing_work());
        // A peer's rendezvous holds bounce buffers that other endpoints need.
        let has_work =
            self.endpoint.has_work() || others.is_owing || is_closing || is_losing_notifications;
        let awaits_credit = core::mem::take(&mut self.endpoint.watchdog.awaits_credit)
            && !self.endpoint.outbox.has_credit();
        if !(has_work || awaits_credit) || !self.endpoint.session.has_lanes() {
            self.endpoint.watchdog.rest();
            return false;
        }
        self.fail_hung_lanes();
        // The rails of a frozen peer still finish native work, which must not hide what waits for its core.
        let awaits_any = self.lanes.iter().any(|lane| !lane.awaited.is_empty());
        let needs_core = awaits_any || self.endpoint.has_outgoing() || awaits_credit;
        let rings =
            self.lanes.iter().map(|lane| if needs_core { &lane.awaited } else { &lane.posted });
        let read = self.endpoint.outbox.first_unread().plus(others.answers);
        let mark = rings.fold(read, |sum, ring| sum.plus(ring.head().0));
        let is_held = is_closing && !self.lanes.iter().any(Lane::is_busy);
        self.endpoint.watchdog.note_answers(mark.0, awaits_any);
        if let Some(reason) = self.endpoint.watchdog.tick(mark.0, is_laneless, is_held) {
            self.end(reason);
        }
        true
    }

    /// Moves the endpoint on as far as it can, and says what must be done next.
    pub fn next_action(&mut self, now_us: u64) -> Option<UpkeepAction> {
        let timeout_us = self.shared.config.timeout_us;
        let endpoint = &mut *self.endpoint;
        // Lanes on trial set no time of their own.
        let is_joining = endpoint.session == Session::Joining && endpoint.routing().is_some();
        if endpoint.session.is_timed() || is_joining && endpoint.live == 0 {
            endpoint.deadline_us.get_or_insert(now_us.saturating_add(timeout_us));
        } else if is_joining {
            endpoint.deadline_us = None;
        }
        if endpoint.deadline_us.is_some_and(|deadline| deadline <= now_us) {
            let has_failed = is_joining && self.lanes.iter().any(|lane| lane.state.faults() > 0);
            self.end(if has_failed { Reason::NoLane } else { Reason::TimedOut });
        } else if self.has_overdue_lane(now_us) {
            self.end(Reason::TimedOut);
        }

        match self.endpoint.session {
            Session::Calling | Session::Answering => {
                let is_caller = self.endpoint.session == Session::Calling;
                self.endpoint.enter(if is_caller { Session::Called } else { Session::Joining });
                Some(UpkeepAction::Greet)
            }
            Session::Called | Session::Listening | Session::Gone => None,
            Session::Joining | Session::Open | Session::Closing => {
                let action = self.lane_action(now_us).or_else(|| self.routing_action(now_us));
                action.or_else(|| {
                    self.open_if_joined(now_us);
                    let watchdog = &mut self.endpoint.watchdog;
                    watchdog
                        .take_pong()
                        .then_some(UpkeepAction::Pong)
                        .or_else(|| watchdog.take_ping().then_some(UpkeepAction::Ping))
                })
            }
            Session::Ending(reason) => {
                // The goodbye speaks for all lanes.
                let step = core::iter::from_fn(|| self.lane_action(now_us))
                    .find(|action| matches!(action, UpkeepAction::Step(..)));
                let are_closed = self
                    .lanes
                    .iter()
                    .all(|lane| lane.state.is_closed() && !lane.waits_for_copies());
                step.or(are_closed.then_some(UpkeepAction::Abandon(reason)))
            }
            Session::Leaving(reason) => Some(UpkeepAction::HangUp(reason)),
        }
    }

    fn has_overdue_lane(&mut self, now_us: u64) -> bool {
        let routing = self.endpoint.routing().filter(|_| self.endpoint.live != 0);
        let dispensable = routing.map_or(0, |routing| routing.rdma_lanes());
        let mut links = self.lanes.iter_mut().map(|lane| &mut lane.state).enumerate();
        links.any(|(at, state)| {
            state.is_overdue(now_us) && !(at < dispensable && state.resume_trial())
        })
    }

    /// Opens an endpoint when each of its lanes has been tried once or has had its time, and one works.
    fn open_if_joined(&mut self, now_us: u64) {
        if self.endpoint.session != Session::Joining || self.endpoint.live == 0 {
            return;
        }
        let is_tried = self.usable_lanes().all(|lane| match lane.state.is_on_trial() {
            true => self.waits_for_rail(lane),
            false => lane.state.is_live() || lane.state.faults() > 0,
        });
        let endpoint = &mut *self.endpoint;
        if is_tried || endpoint.has_waited_for_lanes(now_us, self.shared.config.timeout_us) {
            endpoint.enter(Session::Open);
            self.tell_connection();
        }
    }

    fn tell_connection(&mut self) {
        let endpoint = &mut *self.endpoint;
        endpoint.is_known = true;
        self.shared.events.push(Event::Connected { endpoint: endpoint.id, worker: endpoint.peer });
    }

    /// Goes on from [`UpkeepAction::Abandon`]. The other arguments are those of
    /// [`report_losses`](Self::report_losses).
    pub fn leave(&mut self, reason: Reason, was_delivered: bool, has_unseen: bool) -> UpkeepAction {
        debug_assert!(
            self.endpoint.session == Session::Ending(reason) && !self.endpoint.has_work()
        );
        let reason = self.report_losses(reason, was_delivered, has_unseen);
        self.endpoint.enter(Session::Leaving(reason));
        if reason == Reason::ControlLost {
            UpkeepAction::HangUp(reason)
        } else {
            UpkeepAction::SayGoodbye(reason)
        }
    }

    /// Gives back its lanes and its imports, and tells the application.
    pub fn hang_up(&mut self, reason: Reason) {
        debug_assert!(self.endpoint.session == Session::Leaving(reason));
        (0..self.lanes.len()).for_each(|ordinal| self.leave_rail(ordinal));
        table::release(self.lanes);
        self.endpoint.lanes = 0..0;
        self.endpoint.enter(Session::Gone);
        self.shared.remotes.remove_all(&mut self.endpoint.imports);
        self.endpoint.set_paused(false);
        if self.endpoint.is_known {
            self.shared.events.push(Event::Disconnected { endpoint: self.endpoint.id, reason });
        }
    }

    /// Takes a closed lane off its rail, if it is on one.
    pub(super) fn leave_rail(&mut self, ordinal: usize) {
        let lane = &mut self.lanes[ordinal];
        if lane.state.is_unused() {
            return;
        }
        let counters = &mut self.shared.rail_counters[usize::from(lane.rail())];
        let traffic = core::mem::replace(&mut lane.traffic, Traffic::NONE);
        for sum in [&mut counters.traffic, &mut self.endpoint.counters.traffic] {
            *sum = sum.plus(traffic);
        }
        counters.lanes -= 1;
        self.shared.rails[usize::from(lane.rail())].forget_imports(lane.id());
    }

    /// When the endpoint must be looked at again, if nothing happens before.
    pub fn deadline_us(&self) -> Option<u64> {
        let timers = self.lanes.iter().map(|lane| lane.state.deadline_us());
        let timers = timers.chain([self.endpoint.routing_deadline_us(self.shared.now_us)]);
        timers.fold(self.endpoint.deadline_us, sooner).filter(|_| !self.endpoint.session.is_over())
    }
}

/// The lives of its lanes.
impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    pub fn stop_lane(&mut self, ordinal: usize, stop_cause: StopCause) {
        self.lanes[ordinal].state.stop(stop_cause, self.shared.drains);
        self.endpoint.set_working(ordinal, false);
    }

    /// The driver has reported that a lane is broken.
    pub fn fail_lane(&mut self, ordinal: usize, cause: Cause, vendor_code: u8) {
        // Nothing was on it, and the endpoint does not count on it.
        if self.lanes[ordinal].state.is_on_trial() || self.endpoint.is_left_spare(ordinal) {
            if !self.endpoint.is_left_spare(ordinal) {
                self.endpoint.note_probe_failure(cause);
            }
            return self.stop_lane(ordinal, StopCause::Broke(cause));
        }
        self.stop_lane(ordinal, StopCause::Broke(cause));
        // A peer that closes or dies stops its lanes before it says so, and credit or answers that are on their way then
        // go unacknowledged. That is no failure of the lanes, so it is told only if the peer goes on to replace them.
        if cause == Cause::Stopped || cause == Cause::RetriesExceeded && !self.endpoint.has_work() {
            self.lanes[ordinal].untold_failure = Some((cause, vendor_code));
        } else {
            self.tell_failure(ordinal, cause, vendor_code);
        }
        // A stream breaks only when its own timeout has run out. Trying again would take another.
        let is_spent = !self.endpoint.parameters.native.contains(Native::TRANSFERS)
            && self.endpoint.watchdog.is_unanswered();
        let lane = &self.lanes[ordinal];
        let is_at_fault = lane.state.fault().is_some() && lane.untold_failure.is_none();
        if is_spent || !self.shared.config.failover && is_at_fault {
            self.end(Reason::NoLane);
        }
    }

    fn tell_failure(&mut self, ordinal: usize, cause: Cause, vendor_code: u8) {
        if !self.endpoint.session.is_over() {
            let (endpoint, rail) = (self.endpoint.id, self.lanes[ordinal].rail());
            self.shared.events.push(Event::LaneFailed { endpoint, rail, cause, vendor_code });
        }
    }

    /// Fails the lanes whose device neither finishes nor fails its work, while the peer answers pings. One
    /// event may stand for many pieces, so this is slower than giving up on a silent peer.
    fn fail_hung_lanes(&mut self) {
        const HUNG_TICKS: u8 = 3 * TICKS as u8;
        if self.endpoint.parameters.native.contains(Native::TRANSFERS) {
            for ordinal in ones(self.endpoint.live) {
                if self.lanes[ordinal].tick() >= HUNG_TICKS {
                    self.fail_lane(ordinal, Cause::RetriesExceeded, 0);
                }
            }
        }
    }

    /// Takes in a change of a lane's state. Returns whether the lane is now retired: then its work must be analysed,
    /// and it must be [renewed](Self::renew_lane). Do all that at once, since the peer's next message may be about the
    /// next generation.
    pub fn follow_state(&mut self, ordinal: usize) -> bool {
        let (state, endpoint) = (&self.lanes[ordinal].state, &mut *self.endpoint);
        endpoint.set_working(ordinal, state.is_live());
        state.is_retired() && !endpoint.session.is_over()
    }

    /// Begins a retired lane's next generation, unless the endpoint gives up.
    pub fn renew_lane(&mut self, ordinal: usize) {
        if let Some((cause, vendor_code)) = self.lanes[ordinal].untold_failure.take() {
            self.tell_failure(ordinal, cause, vendor_code);
        }
        let endpoint = &*self.endpoint;
        let has_work = endpoint.has_work() || endpoint.was_closed || endpoint.outbox.has_unread();
        let lane = &mut self.lanes[ordinal];
        if HAS_REROUTING && lane.state.has_reached_peer() {
            // The caller may have chosen others before it heard that these work.
            lane.next_rails = None;
        }
        if endpoint.session == Session::Joining {
            lane.state.accept_peers_probe();
        }
        lane.state.renew(has_work);
        self.move_lane(ordinal);
        self.shared.slotless_work.advance();
        let state = &self.lanes[ordinal].state;
        let is_exhausted = match self.shared.config.failover || state.is_on_trial() {
            true => {
                self.endpoint.session == Session::Joining
                    && self.is_laneless()
                    && self.has_tried_all_pairs()
            }
            false => state.faults() > 0 && !self.endpoint.is_left_spare(ordinal),
        };
        if is_exhausted {
            self.end(Reason::NoLane);
        }
    }

    /// Whether every lane has failed since it last did any work.
    fn is_laneless(&self) -> bool {
        self.usable_lanes().all(|lane| lane.state.failures() > 0 || self.waits_for_rail(lane))
    }

    fn usable_lanes(&self) -> impl Iterator<Item = &Lane<'_>> {
        self.endpoint.usable_lanes(self.lanes)
    }

    /// Probes the lanes that are on probation. Returns whether there were any.
    #[inline]
    pub fn prove_lanes(&mut self) -> bool {
        let unproved = core::mem::take(&mut self.endpoint.unproved);
        for ordinal in ones(unproved) {
            let lane = &mut self.lanes[ordinal];
            if !lane.state.needs_probe() {
                continue;
            }
            let is_rdma = self.endpoint.routing().map(|routing| ordinal < routing.rdma_lanes());
            if !is_rdma.unwrap_or(self.endpoint.parameters.native.contains(Native::TRANSFERS)) {
                // Without a probe of the driver's, having connected must do.
                lane.state.note_probe();
                self.prove(ordinal);
            } else if lane.probe_path(self.shared.rails).is_ok() {
                lane.state.note_probe();
            } else {
                self.endpoint.unproved |= 1 << ordinal;
            }
        }
        unproved != 0
    }

    /// The probe of a lane on probation has come back, if one was out.
    pub fn prove(&mut self, ordinal: usize) {
        if self.lanes[ordinal].state.is_on_trial() && self.endpoint.session == Session::Open {
            self.endpoint.visibility.note_other_lanes();
        }
        self.lanes[ordinal].state.prove();
        self.endpoint.set_working(ordinal, self.lanes[ordinal].state.is_live());
    }

    fn lane_action(&mut self, now_us: u64) -> Option<UpkeepAction> {
        let (timeout_us, drains) = (self.shared.config.timeout_us, self.shared.drains);
        for ordinal in 0..self.lanes.len() {
            let lane = &self.lanes[ordinal];
            if self.waits_for_rail(lane) || lane.waits_for_copies() {
                continue;
            } else if lane.state.has_lost_probe(now_us) {
                self.fail_lane(ordinal, Cause::RetriesExceeded, 0);
            } else if lane.state.has_just_closed()
                && let Some(news) = self.pair_anew(ordinal)
            {
                return Some(UpkeepAction::Tell(ordinal, news));
            }
            let state = &mut self.lanes[ordinal].state;
            match state.next_action(now_us, timeout_us, drains) {
                Some(LaneAction::Step(step)) => return Some(UpkeepAction::Step(ordinal, step)),
                Some(LaneAction::Tell(news)) => {
                    self.endpoint.is_reachable |= matches!(news, LaneNews::Connected);
                    return Some(UpkeepAction::Tell(ordinal, news));
                }
                None if state.is_live() => self.endpoint.set_working(ordinal, true),
                None if state.needs_probe() => self.endpoint.unproved |= 1 << ordinal,
                None => {}
            }
        }
        None
    }
}

/// The first of two times, either of which may be never.
pub(crate) fn sooner(one_us: Option<u64>, other_us: Option<u64>) -> Option<u64> {
    one_us.zip(other_us).map(|(one, other)| one.min(other)).or(one_us).or(other_us)
}
