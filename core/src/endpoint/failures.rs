//! Failing and cancelling work, and who is told: later fences, the next flush and a close, until the
//! failure is acknowledged.

use super::failure_log::FailureLog;
use super::{Endpoint, Peer};
use crate::driver::Driver;
use crate::error::{Error, Failure, Reason};
use crate::index::RequestIndex;
use crate::lane::{Owner, Unit};
use crate::operation::Event;
use crate::request::{Body, Flags, Probes, RequestState, Requests, Stamp};

impl Endpoint<'_> {
    /// Ends a new request that is behind a broken fence.
    #[cold]
    pub(super) fn refuse(&mut self, requests: &mut Requests, index: RequestIndex) {
        let request = &mut requests[index];
        if let Body::Notify(number) = request.body() {
            self.outbox.withdraw(number);
        }
        request.fail(Failure::FenceBroken);
        request.enter(RequestState::InFlight);
        let is_silent = request.flags().contains(Flags::SILENT);
        self.failure_log.note_failure(request.stamp().serial, Failure::FenceBroken, is_silent);
        self.queues.end(requests, index);
    }
}

impl<D, M> Peer<'_, '_, D, M> {
    /// Fails a pending request. It posts no more, and ends when its units have.
    ///
    /// Returns whether this broke fences that were whole: then [break them](Self::break_fences) before
    /// posting.
    pub(super) fn fail(&mut self, index: RequestIndex, failure: Failure) -> bool {
        let is_news = self.record_failure(index, failure);
        // What a get has written to device memory must have landed before it ends, even so. That takes a
        // probe, or the close of the lanes if the endpoint is ending.
        let request = &self.requests[index];
        let is_posting =
            request.flags().contains(Flags::POSTED) && request.stage() != RequestState::InFlight;
        let unproved =
            request.path().filter(|&path| is_posting && self.shared.route(path).fills_device());
        match (unproved, request.body()) {
            (Some(path), Body::Operation(_)) => {
                self.requests[index].advance(0, Body::DeviceGet(path, Probes::NONE));
            }
            (Some(_), _) => {}
            (None, _) => self.leave_queue(index),
        }
        is_news
    }

    /// Like [`fail`](Self::fail), but leaves the request in its queue.
    pub(super) fn record_failure(&mut self, index: RequestIndex, failure: Failure) -> bool {
        let request = &mut self.requests[index];
        let before = request.failure();
        request.fail(failure);
        match (before, request.body()) {
            (None, Body::Notify(number)) => self.endpoint.outbox.withdraw(number),
            (None, Body::Parts) => self.drop_outgoing(),
            _ => {}
        }
        let request = &self.requests[index];
        let counts = match request.flags().contains(Flags::ACKNOWLEDGED) {
            true => request.failure() != Some(Failure::Cancelled),
            false => before.is_none(),
        };
        counts && self.note_failure_of(index)
    }

    pub fn fail_and_break(&mut self, index: RequestIndex, failure: Failure) {
        if self.fail(index, failure) {
            self.break_fences();
        }
    }

    /// Fails the owner of a unit that has not been ended, if that is the endpoint's. Then
    /// [break the fences](Self::break_fences) before posting.
    pub fn fail_owner(&mut self, unit: &Unit, failure: Failure) {
        match unit.owner {
            Owner::Silent => _ = self.note_failure(unit.stamp, failure, true),
            Owner::Operation(index) | Owner::Request(index) => {
                self.requests[index].set_stamp(unit.stamp);
                self.fail(index, failure);
            }
            _ => {}
        }
    }

    /// Fails all queued work that is behind a fence after a failure. Flushes stay, to report it.
    pub fn break_fences(&mut self) {
        if self.endpoint.order.is_whole() {
            return;
        }
        for stage in self.ready_queues().chain([RequestState::Parked]) {
            let mut next = self.first_in(stage);
            while let Some(index) = next {
                next =
                    self.endpoint.queues.of(self.lanes, stage).after(self.requests.slots(), index);
                let request = &self.requests[index];
                if !request.is_flush() && self.endpoint.order.is_broken(request.stamp().epoch) {
                    self.fail(index, Failure::FenceBroken);
                }
            }
        }
    }

    /// Counts the failure of a request, unless that is a flush.
    fn note_failure_of(&mut self, index: RequestIndex) -> bool {
        let request = &mut self.requests[index];
        request.unmark(Flags::ACKNOWLEDGED);
        let (stamp, is_silent) = (request.stamp(), request.flags().contains(Flags::SILENT));
        let failure = request.failure().filter(|_| !request.is_flush());
        failure.is_some_and(|failure| self.note_failure(stamp, failure, is_silent))
    }

    /// Counts a failure against fences and flushes. Returns whether it has broken fences that were whole.
    fn note_failure(&mut self, stamp: Stamp, failure: Failure, is_silent: bool) -> bool {
        if self.endpoint.failure_log.note_failure(stamp.serial, failure, is_silent) {
            self.shared.flush_all_failure =
                Some(FailureLog::report(self.shared.flush_all_failure, failure, is_silent));
        }
        self.endpoint.order.note_failure(stamp.epoch)
    }

    /// Refuses to cancel on an endpoint whose driver has opted out.
    pub fn check_cancelling(&self) -> Result<(), Error>
    where
        D: Driver<M>,
    {
        let mut rails = self.lanes.iter().map(|lane| &self.shared.rails[usize::from(lane.rail())]);
        rails.all(Driver::allows_cancelling).then_some(()).ok_or(Error::Unsupported)
    }

    /// Drops what is not posted of an operation or a notification, and has nothing of it tried again. A
    /// flush only waits for others, and runs its course.
    pub fn cancel(&mut self, index: RequestIndex) {
        let request = &mut self.requests[index];
        // A notification that has been posted once has its place in the peer's order.
        let is_sent =
            matches!(request.body(), Body::Notify(_)) && request.flags().contains(Flags::POSTED);
        if request.is_flush() || is_sent || request.flags().contains(Flags::CANCELLED) {
            return;
        }
        request.mark(Flags::CANCELLED);
        self.endpoint.note_cancellation();
        if request.stage() != RequestState::InFlight
            && !matches!(request.body(), Body::DeviceGet(..))
        {
            self.fail_and_break(index, Failure::Cancelled);
        }
    }

    /// Marks a batch's anchor as cancelled, so that it takes a later acknowledgement to excuse this.
    pub fn note_cancel(&mut self, anchor: RequestIndex) {
        self.requests[anchor].mark(Flags::CANCELLED);
        self.requests[anchor].unmark(Flags::ACKNOWLEDGED);
    }

    /// Forgets the endpoint's failures, and its cancels that are still draining. A request that has failed
    /// in another way and still waits for units counts as before: the application cannot know of it yet.
    pub fn acknowledge(&mut self) {
        let own = self.endpoint.index();
        self.endpoint.order.acknowledge();
        self.endpoint.failure_log.take_unclaimed();
        self.requests.acknowledge_ended(own);
        for lane in &*self.lanes {
            for unit in lane.posted.all() {
                if let Owner::Operation(index) = unit.owner {
                    self.requests[index].set_stamp(unit.stamp);
                }
            }
        }
        // A flush, or work behind a fence, that already waits for a cancel must hear of it.
        let latest = self.endpoint.order.latest();
        let is_flushing = self.endpoint.failure_log.is_being_flushed();
        for index in self.requests.slots().indices() {
            let request = &mut self.requests[index];
            if !request.is_pending() || request.is_flush() || request.endpoint() != own {
                continue;
            }
            if request.failure().is_some_and(|failure| failure != Failure::Cancelled) {
                self.note_failure_of(index);
            } else if request.flags().contains(Flags::CANCELLED)
                && !is_flushing
                && request.stamp().epoch == latest
            {
                request.mark(Flags::ACKNOWLEDGED);
            }
        }
    }

    /// Tells what is lost with an endpoint whose work has all ended, and returns why it has ended.
    /// `was_delivered` is whether the peer was known to have everything before that, and `has_unseen`
    /// whether the application has yet to see that a batch has failed.
    pub(super) fn report_losses(
        &mut self,
        reason: Reason,
        was_delivered: bool,
        has_unseen: bool,
    ) -> Reason {
        let endpoint = &*self.endpoint;
        let has_unseen = self.requests.acknowledge_ended(endpoint.index()) || has_unseen;
        // A peer that says goodbye has first let all writes land that it has acknowledged.
        let is_orderly = matches!(reason, Reason::Closed | Reason::PeerClosed);
        let is_forced = matches!(reason, Reason::Aborted | Reason::Revoked);
        let is_in_doubt = !was_delivered && !is_forced;
        let unproved = (endpoint.was_closed && !is_orderly).then_some(Failure::Indeterminate);
        let untold = endpoint.failure_log.untold().or(endpoint
            .outbox
            .loss()
            .or(unproved)
            .filter(|_| is_in_doubt));
        if let Some(failure) = untold {
            self.shared.events.push(Event::WorkLost { endpoint: endpoint.id, failure });
        }
        let is_incomplete = endpoint.was_closed && is_orderly && (has_unseen || untold.is_some());
        if is_incomplete { Reason::Incomplete } else { reason }
    }
}
