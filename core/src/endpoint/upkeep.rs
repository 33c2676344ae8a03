//! An endpoint's slow side: its session, the lives of its lanes, and its timers.

use super::{Endpoint, Peer, Session, TICKS};
use crate::collections::ones;
use crate::control::LaneStep;
use crate::counters::Traffic;
use crate::driver::{Cause, Driver, Native};
use crate::error::Reason;
use crate::lane::{Duty, Lane, Trouble, table};
use crate::operation::Event;
use crate::wire::{ControlMessage, LaneNews, RailOffers};

/// What an endpoint needs next, from the embedder or from its worker.
pub(crate) enum Errand {
    Greet,
    Step(usize, LaneStep),
    Tell(usize, LaneNews),
    Ping,
    Pong,
    /// Its lanes are closed for good, so all of its work must be ended, and it must then
    /// [leave](Peer::leave).
    Abandon(Reason),
    SayGoodbye(Reason),
    HangUp(Reason),
}

/// What a [tick](Peer::tick) must know of the work that other concerns have for the peer.
pub(crate) struct Others {
    /// Whether this side owes the peer answers, and a number that changes with each that it gives.
    pub is_owing: bool,
    pub answers: u32,
    /// Whether a batch waits for the credit to send its notification.
    pub is_announcing: bool,
}

impl Endpoint<'_> {
    /// Has a ping sent, and returns what [`pongs`](Self::pongs) is once that has been answered.
    pub const fn ping(&mut self) -> u64 {
        self.watch.ping()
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
                self.shared.beginnings.advance();
            }
            Session::Closing => {}
            _ => self.end(Reason::Closed),
        }
    }

    /// Begins to end the endpoint, unless it has begun to.
    pub fn end(&mut self, reason: Reason) {
        if !self.endpoint.session.is_over() {
            self.endpoint.enter(Session::Ending(reason));
            (0..self.lanes.len()).for_each(|ordinal| self.stop_lane(ordinal, Trouble::Asked));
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

    /// Takes a control message, or `None` for one that could not be read. Returns the lane whose link it
    /// has changed, which must be [followed](Self::follow_link).
    pub fn hear(&mut self, message: Option<ControlMessage<RailOffers>>) -> Option<usize> {
        self.endpoint.watch.hear();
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
                let (lane, drains) = (self.lanes.get_mut(usize::from(ordinal)), self.shared.drains);
                if lane.is_some_and(|lane| lane.link.hear(generation, news, drains)) {
                    return Some(ordinal.into());
                }
                Err(Reason::Protocol)
            }
            (Some(ControlMessage::Ping), session) if session.has_lanes() => {
                self.endpoint.watch.hear_ping();
                Ok(())
            }
            (Some(ControlMessage::Pong), session) if session.has_lanes() => {
                self.endpoint.watch.hear_pong();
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
    pub fn tick(&mut self, others: Others) -> bool {
        let is_closing = self.endpoint.session == Session::Closing;
        let is_laneless = self.is_laneless();
        let is_losing_mail = self.endpoint.outbox.has_unread()
            && self.lanes.iter().all(|lane| lane.link.keeps_losing_work());
        // A peer's rendezvous holds bounce buffers that other endpoints need.
        let has_work = self.endpoint.has_work() || others.is_owing || is_closing || is_losing_mail;
        if !has_work || !self.endpoint.session.has_lanes() {
            self.endpoint.watch.rest();
            return false;
        }
        self.fail_hung_lanes();
        // The rails of a frozen peer still finish native work, which must not hide what waits for its core.
        let needs_core =
            others.is_announcing || self.lanes.iter().any(|lane| !lane.awaited.is_empty());
        let rings =
            self.lanes.iter().map(|lane| if needs_core { &lane.awaited } else { &lane.posted });
        let read = self.endpoint.outbox.first_unread().plus(others.answers);
        let mark = rings.fold(read, |sum, ring| sum.plus(ring.head().0));
        let is_held = is_closing && !self.lanes.iter().any(Lane::is_busy);
        if let Some(reason) = self.endpoint.watch.tick(mark.0, is_laneless, is_held) {
            self.end(reason);
        }
        true
    }

    /// Moves the endpoint on as far as it can, and says what must be done next.
    pub fn next_errand(&mut self, now_us: u64) -> Option<Errand> {
        let timeout_us = self.shared.config.timeout_us;
        let endpoint = &mut *self.endpoint;
        if endpoint.session.is_timed() {
            endpoint.deadline_us.get_or_insert(now_us.saturating_add(timeout_us));
        }
        if endpoint.deadline_us.is_some_and(|deadline| deadline <= now_us)
            || self.lanes.iter().any(|lane| lane.link.is_overdue(now_us))
        {
            self.end(Reason::TimedOut);
        }

        match self.endpoint.session {
            Session::Calling | Session::Answering => {
                let is_caller = self.endpoint.session == Session::Calling;
                self.endpoint.enter(if is_caller { Session::Called } else { Session::Joining });
                Some(Errand::Greet)
            }
            Session::Called | Session::Listening | Session::Gone => None,
            Session::Joining | Session::Open | Session::Closing => {
                self.lane_errand(now_us).or_else(|| {
                    self.open_if_joined();
                    let watch = &mut self.endpoint.watch;
                    watch
                        .take_pong()
                        .then_some(Errand::Pong)
                        .or_else(|| watch.take_ping().then_some(Errand::Ping))
                })
            }
            Session::Ending(reason) => {
                // The goodbye speaks for all lanes.
                let step = core::iter::from_fn(|| self.lane_errand(now_us))
                    .find(|errand| matches!(errand, Errand::Step(..)));
                let are_closed = self.lanes.iter().all(|lane| lane.link.is_closed());
                step.or(are_closed.then_some(Errand::Abandon(reason)))
            }
            Session::Leaving(reason) => Some(Errand::HangUp(reason)),
        }
    }

    /// Opens an endpoint when each of its lanes has been tried once, and one works.
    fn open_if_joined(&mut self) {
        let endpoint = &mut *self.endpoint;
        let is_tried =
            || self.lanes.iter().all(|lane| lane.link.is_live() || lane.link.strikes() > 0);
        if endpoint.session == Session::Joining && endpoint.live != 0 && is_tried() {
            endpoint.enter(Session::Open);
            endpoint.is_known = true;
            self.shared
                .journal
                .push(Event::Connected { endpoint: endpoint.id, worker: endpoint.peer });
        }
    }

    /// Goes on from [`Errand::Abandon`]. The other arguments are those of
    /// [`report_losses`](Self::report_losses).
    pub fn leave(&mut self, reason: Reason, was_delivered: bool, has_unseen: bool) -> Errand {
        debug_assert!(
            self.endpoint.session == Session::Ending(reason) && !self.endpoint.has_work()
        );
        let reason = self.report_losses(reason, was_delivered, has_unseen);
        self.endpoint.enter(Session::Leaving(reason));
        if reason == Reason::ControlLost {
            Errand::HangUp(reason)
        } else {
            Errand::SayGoodbye(reason)
        }
    }

    /// Gives back its lanes and its imports, and tells the application.
    pub fn hang_up(&mut self, reason: Reason) {
        debug_assert!(self.endpoint.session == Session::Leaving(reason));
        for lane in &mut *self.lanes {
            let traffic = &mut self.shared.tallies[usize::from(lane.rail())].traffic;
            *traffic = traffic.plus(core::mem::replace(&mut lane.traffic, Traffic::NONE));
            self.shared.rails[usize::from(lane.rail())].forget_imports(lane.id());
        }
        table::release(self.lanes);
        self.endpoint.lanes = 0..0;
        self.endpoint.enter(Session::Gone);
        self.shared.remotes.remove_all(self.endpoint.index());
        if self.endpoint.is_known {
            self.shared.journal.push(Event::Disconnected { endpoint: self.endpoint.id, reason });
        }
    }

    /// When the endpoint must be looked at again, if nothing happens before.
    pub fn deadline_us(&self) -> Option<u64> {
        let timers = self.lanes.iter().map(|lane| lane.link.deadline_us());
        timers.fold(self.endpoint.deadline_us, sooner).filter(|_| !self.endpoint.session.is_over())
    }
}

/// The lives of its lanes.
impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    pub fn stop_lane(&mut self, ordinal: usize, trouble: Trouble) {
        self.lanes[ordinal].link.stop(trouble, self.shared.drains);
        self.endpoint.live &= !(1 << ordinal);
    }

    /// The driver has reported that a lane is broken.
    pub fn fail_lane(&mut self, ordinal: usize, cause: Cause, vendor_code: u8) {
        if !self.endpoint.session.is_over() {
            let (endpoint, rail) = (self.endpoint.id, self.lanes[ordinal].rail());
            self.shared.journal.push(Event::LaneFailed { endpoint, rail, cause, vendor_code });
        }
        self.stop_lane(ordinal, Trouble::Broke(cause));
        if !self.shared.config.failover && self.lanes[ordinal].link.fault().is_some() {
            self.end(Reason::NoLane);
        }
    }

    /// Fails the lanes whose device neither finishes nor fails its work, while the peer answers pings. One
    /// event may stand for many pieces, so this is slower than giving up on a silent peer.
    fn fail_hung_lanes(&mut self) {
        const HUNG_TICKS: u8 = 3 * TICKS as u8;
        if self.endpoint.terms.native.contains(Native::TRANSFERS) {
            for ordinal in ones(self.endpoint.live) {
                if self.lanes[ordinal].tick() >= HUNG_TICKS {
                    self.fail_lane(ordinal, Cause::RetriesExceeded, 0);
                }
            }
        }
    }

    /// Takes in what a lane's link has just done. Returns whether that has retired it: then its work must
    /// be judged, and it must be [renewed](Self::renew_lane). Do all that at once, since the peer's next
    /// message may be about the next generation.
    pub fn follow_link(&mut self, ordinal: usize) -> bool {
        let (link, endpoint) = (&self.lanes[ordinal].link, &mut *self.endpoint);
        endpoint.live = endpoint.live & !(1 << ordinal) | u64::from(link.is_live()) << ordinal;
        link.is_retired() && !endpoint.session.is_over()
    }

    /// Begins a retired lane's next generation, unless the endpoint gives up.
    pub fn renew_lane(&mut self, ordinal: usize) {
        let endpoint = &*self.endpoint;
        let has_work = endpoint.has_work() || endpoint.was_closed || endpoint.outbox.has_unread();
        self.lanes[ordinal].link.renew(has_work);
        self.shared.beginnings.advance();
        let is_hopeless = match self.shared.config.failover {
            true => self.endpoint.session == Session::Joining && self.is_laneless(),
            false => self.lanes[ordinal].link.strikes() > 0,
        };
        if is_hopeless {
            self.end(Reason::NoLane);
        }
    }

    /// Whether every lane has failed since it last did any work.
    fn is_laneless(&self) -> bool {
        self.lanes.iter().all(|lane| lane.link.failures() > 0)
    }

    /// Probes the lanes that are on probation. Returns whether there were any.
    #[inline]
    pub fn prove_lanes(&mut self) -> bool {
        let unproved = core::mem::take(&mut self.endpoint.unproved);
        for ordinal in ones(unproved) {
            let lane = &mut self.lanes[ordinal];
            if !lane.link.needs_probe() {
                continue;
            }
            if !self.endpoint.terms.native.contains(Native::TRANSFERS) {
                // Without a probe of the driver's, having connected must do.
                lane.link.note_probe();
                self.prove(ordinal);
            } else if lane.probe_link(self.shared.rails).is_ok() {
                lane.link.note_probe();
            } else {
                self.endpoint.unproved |= 1 << ordinal;
            }
        }
        unproved != 0
    }

    /// The probe of a lane on probation has come back, if one was out.
    pub fn prove(&mut self, ordinal: usize) {
        self.lanes[ordinal].link.prove();
        self.endpoint.live |= u64::from(self.lanes[ordinal].link.is_live()) << ordinal;
    }

    fn lane_errand(&mut self, now_us: u64) -> Option<Errand> {
        let (timeout_us, drains) = (self.shared.config.timeout_us, self.shared.drains);
        for (ordinal, Lane { link, .. }) in self.lanes.iter_mut().enumerate() {
            match link.duty(now_us, timeout_us, drains) {
                Some(Duty::Step(step)) => return Some(Errand::Step(ordinal, step)),
                Some(Duty::Tell(news)) => return Some(Errand::Tell(ordinal, news)),
                None if link.is_live() => self.endpoint.live |= 1 << ordinal,
                None if link.needs_probe() => self.endpoint.unproved |= 1 << ordinal,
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
