//! Operations that nothing holds up: they are posted as they are submitted, and they end as their
//! units do.

use super::{Endpoint, lanes};
use crate::collections::Handle;
use crate::driver::{Driver, Mode, Posted, Queue};
use crate::id::RequestId;
use crate::lane::{self, Class, Hazard, Lane, Owner, Role};
use crate::region::{Extent, Route};
use crate::request::{Flags, Requests, Reserve};

/// The application's operations of one route, which have passed their fence, on one lane.
pub(crate) struct Burst<'b, 'a, Q, M>(lane::Burst<'b, 'a, Q, M>);

impl<'a> Endpoint<'a> {
    /// Begins a burst on the first lane that suits a route, unless its work must wait, or takes more than
    /// one unit of the driver's. `lanes` is the worker's table.
    #[cfg_attr(for_speed, inline(always))]
    pub fn burst<'b, D: Driver<M>, M>(
        &mut self,
        lanes: &'b mut [Lane<'a>],
        rails: &'b mut [D],
        route: Route<'b, 'a, M>,
    ) -> Option<Burst<'b, 'a, D::Queue<'b>, M>> {
        let mut open = self.open;
        if lanes::is_choosy(&route) {
            open &= lanes::suited(&lanes[self.lanes()], self.live, route);
        }
        if open == 0 || !route.is_native() || route.fills_device() {
            rare!();
            return None;
        }
        let (class, epoch) = (Class::of(route.path().kind), self.order.current());
        let can_ride = || self.riders.intersects(class) && !route.is_relaxed();
        let own = self.lanes();
        if !self.order.clears(epoch, can_ride, || self.proofs.is_calm(&lanes[own])) {
            return None;
        }
        if route.is_relaxed() {
            rare!();
            self.order.note_relaxed();
        }
        let lane = &mut lanes[usize::from(self.lanes.start) + open.trailing_zeros() as usize];
        let hazard = match self.order.is_riding() {
            true => lane.hazard(class, epoch, self.ordered),
            false => Hazard::None,
        };
        match lane.burst(rails, route, self.cuts, hazard, Mode::MAY_FINISH) {
            Ok(burst) => Some(Burst(burst)),
            Err(_) => None,
        }
    }

    /// Ends up to `count` of a lane's oldest units, for as long as they are native pieces of operations.
    /// Returns how many those are.
    #[cfg_attr(for_speed, inline(always))]
    pub fn finish_operations(
        &mut self,
        lane: &mut Lane,
        requests: &mut Requests,
        count: u32,
    ) -> u32 {
        let units = lane.posted.oldest(count);
        let (mut rest, mut unended) = (units, 0);
        while let [unit, later @ ..] = rest {
            match (unit.owner, unit.role) {
                (Owner::Request(index), Role::Native) if requests[index].release() => {
                    requests.end(index);
                }
                (Owner::Request(_), Role::Native) => unended += 1,
                (Owner::Silent, _) => {}
                _ => break,
            }
            rest = later;
        }
        let finished = &units[..units.len() - rest.len()];
        let count = finished.len() as u32;
        if count > 0 {
            if self.suspect.is_some() {
                self.acquit(finished);
            }
            self.order.leave_native(count - unended);
            lane.posted.finish(count);
            lane.link.forgive();
        }
        count
    }
}

impl<Q: Queue<M>, M> Burst<'_, '_, Q, M> {
    /// Posts an operation, unless the lane does not take it now or as one piece, or it gets a
    /// completion and there is no slot for that.
    #[cfg_attr(for_speed, inline(always))]
    pub fn post(
        &mut self,
        endpoint: &mut Endpoint,
        requests: &mut Requests,
        extent: &Extent,
        flags: Flags,
    ) -> Option<RequestId> {
        let (index, order) = (endpoint.index(), &mut endpoint.order);
        let is_silent = flags.contains(Flags::SILENT);
        let owner = match is_silent {
            true => Owner::Silent,
            false => Owner::Request(requests.room(Reserve::Operation).ok()?),
        };
        let stamp = order.next_stamp();
        let Ok(posted) = self.0.post(extent, stamp, owner) else {
            rare!();
            return None;
        };
        order.take_stamp();
        order.join();
        if let Posted::Pending = posted {
            order.enter_native();
        }
        Some(match posted {
            _ if is_silent => RequestId(Handle(0)),
            Posted::Pending => requests.insert_in_flight(index, stamp),
            Posted::Finished(value) => requests.insert_ended(value),
        })
    }

    #[inline(always)]
    pub fn ring(&mut self) {
        self.0.ring();
    }

    /// See [`lane::Burst::ring_if_due`].
    #[inline(always)]
    pub fn ring_if_due(&mut self, bytes: u64) {
        self.0.ring_if_due(bytes);
    }
}
