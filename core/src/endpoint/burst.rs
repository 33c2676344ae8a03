//! Operations that nothing holds up: they are posted as they are submitted, and they end as their
//! units do.

use super::{Endpoint, lanes};
use crate::collections::lowest_one;
use crate::driver::{Driver, Taken, Transfer};
use crate::id::RequestId;
use crate::lane::{Class, DOORBELL_BYTES, Hazard, Lane, LaneBurst, Owner, PostFlags, Recorder};
use crate::region::{Binding, Bounds, OperationKind, Route};
use crate::request::{Requests, Reserve, Stamp};

impl Endpoint<'_> {
    /// How plain operations are posted on the first lane, unless it takes a [closer look](Self::find_binding) to
    /// tell. That is never more than fenced.
    #[inline(always)]
    pub fn post_flags(&mut self, lane: &mut Lane, kind: OperationKind) -> Option<PostFlags> {
        if !self.is_clear {
            let (class, epoch) = (Class::of(kind), self.order.current());
            let may_ride = self.open & 1 != 0 && lane.is_dirty() && self.riders.intersects(class);
            if !(may_ride && self.order.rides(epoch)) {
                rare!();
                return None;
            }
            self.order.join();
            self.post_flags = match (lane.hazard(class, epoch, self.ordered), kind) {
                (Hazard::None, _) => PostFlags::empty(),
                (Hazard::Response, OperationKind::Put) => return None,
                _ => PostFlags::FENCED,
            };
        }
        Some(self.post_flags.intersection(PostFlags::FENCED))
    }

    /// Lets any route's operations past their fence if it can, and binds them to the first open lane that suits them.
    /// There is no binding if they must wait, or take more than one unit of the driver's. `lanes` is the worker's
    /// table.
    #[cfg_attr(for_speed, inline(always))]
    pub fn find_binding<M>(
        &mut self,
        lanes: &mut [Lane],
        rails: &mut [impl Driver<M>],
        route: Route<M>,
    ) -> Option<(Binding, PostFlags)> {
        if self.is_clear && route.is_plain() {
            return Some((route.import().binding, PostFlags::empty()));
        }
        if self.open == 0 || !route.is_native() || route.fills_device() {
            return None;
        }
        let lanes = &mut lanes[self.lanes()];
        let suited = lanes::suited(lanes, self.live, route);
        // A new request for a nearer lane is sent only by a step, so the operation must go through one.
        let open =
            if self.request_nearer_lane(lanes, suited, route) { 0 } else { self.open & suited };
        let (class, epoch) = (Class::of(route.path().kind), self.order.current());
        let can_ride = || self.riders.intersects(class) && !route.is_relaxed();
        if open == 0 || !self.order.clears(epoch, can_ride, || self.visibility.is_complete(lanes)) {
            return None;
        }
        self.order.join();
        self.set_open(self.open);
        if route.is_relaxed() {
            self.order.note_relaxed();
        }
        let lane = &mut lanes[lowest_one(open)];
        let hazard = self.hazard(lane, class, epoch);
        lane.prepare(rails, route, hazard).ok()
    }

    /// Ends up to `count` of a lane's oldest units, for as long as each is a whole operation. Returns
    /// how many those are.
    #[cfg_attr(for_speed, inline(always))]
    pub fn finish_operations(
        &mut self,
        lane: &mut Lane,
        requests: &mut Requests,
        count: u32,
    ) -> u32 {
        let (units, mut done) = (lane.posted.oldest(count), 0);
        while let Some(unit) = units.get(done) {
            match unit.owner {
                Owner::Operation(first) => {
                    let next = || {
                        done += 1;
                        let Owner::Operation(index) = units.get(done)?.owner else { return None };
                        Some(index)
                    };
                    requests.end_in_flight(first, core::iter::from_fn(next));
                }
                Owner::Silent => done += 1,
                _ => break,
            }
        }
        let count = done as u32;
        if count > 0 {
            if self.retried.is_some() {
                self.reset_retries(&units[..done]);
            }
            self.order.leave_native(count);
            lane.posted.finish(count);
            lane.state.clear_failures();
        }
        count
    }
}

/// Records the operations that are posted as they are submitted, in the endpoint's order and the table of requests.
pub(crate) struct OperationRecorder<'b, 'a> {
    pub endpoint: &'b mut Endpoint<'a>,
    pub requests: &'b mut Requests<'a>,
    pub is_silent: bool,
}

impl OperationRecorder<'_, '_> {
    /// Posts an operation that has been checked, unless the lane does not take it now or as one piece, or it
    /// gets a completion and there is no slot for that. The request of a silent one means nothing.
    #[inline(always)]
    pub fn post<M>(
        self,
        burst: LaneBurst<M>,
        rails: &mut [impl Driver<M>],
        ranges: Transfer,
        is_urgent: bool,
    ) -> Option<RequestId> {
        if !self.is_silent {
            self.requests.room(Reserve::Operation).ok()?;
        }
        burst.post(rails, ranges, is_urgent, self).ok()
    }

    /// Like [`post`](Self::post), for callers that share one copy of it in a build for size.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    pub fn post_apart<M>(
        self,
        burst: LaneBurst<M>,
        rails: &mut [impl Driver<M>],
        ranges: Transfer,
        is_urgent: bool,
    ) -> Option<RequestId> {
        self.post(burst, rails, ranges, is_urgent)
    }

    /// Posts the first of some transfers that have not been checked, and puts the request of each in `ids` unless they
    /// are silent. Returns how many it has posted.
    #[inline(always)]
    pub fn post_run<M>(
        self,
        mut burst: LaneBurst<M>,
        rails: &mut [impl Driver<M>],
        (bounds, transfers): (&Bounds, &[Transfer]),
        ids: &mut [RequestId],
    ) -> usize {
        let Self { endpoint, requests, is_silent } = self;
        let slots =
            if is_silent { usize::MAX } else { requests.spare(Reserve::Operation) as usize };
        let transfers = &transfers[..transfers.len().min(burst.room()).min(slots)];
        let (count, bytes) =
            bounds.count_allowed(transfers, burst.binding.piece_bytes, DOORBELL_BYTES);
        if count == 0 {
            return 0;
        }
        let Taken { finished, pending, .. } =
            burst.post_run(rails, (&transfers[..count], bytes), true);
        let (transfers, index) = (&transfers[finished..][..pending], endpoint.index());
        let mut next = endpoint.order.take_stamps((finished + pending) as u32);
        let mut stamp = || Stamp { serial: next.serial.advance(), ..next };
        endpoint.order.enter_native(pending as u32);
        if is_silent {
            burst.record_run(transfers, 0..pending, |_, _| (stamp(), Owner::Silent));
        } else {
            let (ended, ids) = ids.split_at_mut(finished);
            ended.fill_with(|| requests.insert_ended(0));
            requests.insert_many(pending as u32, |requests| {
                burst.record_run(transfers, ids.iter_mut(), |_, id| {
                    let owner;
                    (*id, owner) = requests.insert_in_flight(index);
                    (stamp(), Owner::Operation(owner))
                });
            });
        }
        finished + pending
    }
}

impl Recorder for OperationRecorder<'_, '_> {
    const MAY_FINISH: bool = true;
    type Receipt = RequestId;

    #[inline(always)]
    fn note_pending(self) -> (RequestId, Stamp, Owner) {
        let stamp = self.endpoint.order.take_stamp();
        self.endpoint.order.enter_native(1);
        if self.is_silent {
            return (RequestId::NONE, stamp, Owner::Silent);
        }
        let (id, index) = self.requests.insert_in_flight(self.endpoint.index());
        (id, stamp, Owner::Operation(index))
    }

    #[inline(always)]
    fn note_finished(self, value: u64) -> RequestId {
        self.endpoint.order.take_stamp();
        if self.is_silent { RequestId::NONE } else { self.requests.insert_ended(value) }
    }
}
