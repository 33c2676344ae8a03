//! Which of an endpoint's lanes take a piece of work.

use super::{Endpoint, Peer, Shared};
use crate::collections::{Sequence, ones};
use crate::driver::{Driver, Refusal};
use crate::lane::{Class, Hazard, Lane, LaneBurst};
use crate::region::{Binding, Route, RouteKey};
use crate::request::Stamp;

/// Work that only some lanes can do stops waiting when each of them has failed this often.
const DOMAIN_FAULTS_MAX: u8 = 2;
/// A lane is full before it has more pieces than this, so shorter ones than this share of the quota pass.
const UNCOUNTED_PIECES: u64 = 512;

/// Selects from `among` the lanes that have the keys for a route's work. It prefers those that are near both regions of
/// a transfer, and then those that are near one. For a native atomic, it selects the lanes that reach the word's
/// domain.
#[cfg_attr(for_speed, inline(always))]
pub(super) fn suited<M>(lanes: &[Lane], among: u64, route: Route<M>) -> u64 {
    if route.region().is_none() && route.path().method.is_direct() {
        return among & route.import().atomic_lanes;
    }
    let [ours, theirs] = route.far_rails();
    if ours.union(theirs).is_empty() {
        return among;
    }
    rare!();
    nearest(lanes, among, route)
}

#[inline(never)]
fn nearest<M>(lanes: &[Lane], among: u64, route: Route<M>) -> u64 {
    let ([ours, theirs], mut near_here, mut near_there) = (route.far_rails(), 0, 0);
    for (ordinal, lane) in lanes.iter().enumerate() {
        near_here |= u64::from(!ours.contains(lane.rail())) << ordinal;
        near_there |= u64::from(!theirs.contains(lane.peer_rail())) << ordinal;
    }
    // A rail without a key counts as far, so these lanes have keys.
    if among & near_here & near_there != 0 {
        return among & near_here & near_there;
    }
    let keyed = keyed(lanes, among, route);
    [near_here, near_there]
        .into_iter()
        .map(|near| keyed & near)
        .find(|&it| it != 0)
        .unwrap_or(keyed)
}

/// Selects from `among` the lanes on which a transfer has the keys that its method takes.
fn keyed<M>(lanes: &[Lane], among: u64, route: Route<M>) -> u64 {
    let (method, region) = (route.path().method, route.region());
    let has_keys = |&ordinal: &usize| {
        let lane = &lanes[ordinal];
        (method.units() > 1 || route.import().keyed.contains(lane.peer_rail()))
            && (!method.is_direct() || region.is_some_and(|region| region.has_key(lane.rail())))
    };
    ones(among).filter(has_keys).fold(0, |mask, ordinal| mask | 1 << ordinal)
}

impl Endpoint<'_> {
    /// What admitted work of `epoch` could overtake on one of its lanes.
    #[inline(always)]
    pub(super) fn hazard(&self, lane: &mut Lane, class: Class, epoch: Sequence) -> Hazard {
        if self.order.is_riding() { lane.hazard(class, epoch, self.ordered) } else { Hazard::None }
    }
}

impl<'a, D, M> Peer<'_, 'a, D, M> {
    /// The lanes that this side's work may take, live or not.
    #[inline(always)]
    pub const fn all_lanes(&self) -> u64 {
        self.endpoint.usable
    }

    /// Selects from `among` the lanes that suit work of `path` best.
    #[inline]
    pub fn suited_lanes(&self, among: u64, path: RouteKey) -> u64 {
        suited(self.lanes, among, self.shared.route(path))
    }

    /// The live lanes that suit it best. If none is near both of its regions, this asks for one that is.
    #[inline]
    pub fn choose_lanes(&mut self, path: RouteKey) -> u64 {
        let route = self.shared.route(path);
        let suited = suited(self.lanes, self.endpoint.live, route);
        self.endpoint.request_nearer_lane(self.lanes, suited, route);
        suited
    }

    /// Selects from `among` the lanes whose operations leave room in the quota for a piece of so many `bytes`. The
    /// quota bounds how long an urgent batch or a short operation waits behind long ones.
    #[inline]
    pub fn lanes_with_quota(&self, among: u64, bytes: u64) -> u64 {
        let quota = self.shared.config.rail_bytes_max;
        if bytes <= quota / UNCOUNTED_PIECES {
            return among;
        }
        let has_room = |&ordinal: &usize| {
            let posted = self.lanes[ordinal].operation_bytes();
            posted == 0 || posted + bytes <= quota
        };
        ones(among).filter(has_room).fold(0, |mask, ordinal| mask | 1 << ordinal)
    }

    /// The lane in whose queue work of `path` waits, unless all lanes suit it.
    #[inline]
    pub fn home_lane(&self, path: RouteKey) -> Option<u8> {
        if self.lanes.len() == 1 {
            return None;
        }
        let suited = self.suited_lanes(self.all_lanes(), path);
        ones(suited).next().filter(|_| suited != self.all_lanes()).map(|ordinal| ordinal as u8)
    }

    /// Whether only some lanes can do the work of `path`, and those all keep failing.
    #[cold]
    pub fn is_out_of_reach(&self, path: RouteKey) -> bool {
        let (route, all) = (self.shared.route(path), self.all_lanes());
        let domain = match path.kind.is_atomic() {
            true if path.method.is_direct() => route.import().atomic_lanes,
            true => return false,
            false => keyed(self.lanes, all, route),
        };
        (domain != all || path.kind.is_atomic())
            && domain & self.endpoint.live == 0
            && ones(domain).all(|at| self.lanes[at].state.faults() >= DOMAIN_FAULTS_MAX)
    }

    /// The lane among `lanes` to try next. Short operations prefer the first, so that few lanes get dirty, and the
    /// pieces of long ones go round all of them.
    #[inline]
    pub fn next_lane(&mut self, lanes: u64, is_striped: bool) -> Option<usize> {
        if !is_striped {
            return ones(lanes).next();
        }
        let start = self.endpoint.next_lane;
        let ordinal = (ones(lanes.rotate_right(start.into())).next()? + usize::from(start)) % 64;
        self.endpoint.next_lane = (ordinal as u8 + 1) % 64;
        Some(ordinal)
    }

    /// Begins a burst of admitted work on a live lane. The burst borrows `binding`, which this fills.
    #[inline(always)]
    pub fn burst_on<'b>(
        &'b mut self,
        ordinal: usize,
        path: RouteKey,
        stamp: Stamp,
        binding: &'b mut Binding,
    ) -> Result<(LaneBurst<'b, 'a, M>, &'b mut [D]), Refusal>
    where
        D: Driver<M>,
    {
        let Shared { rails, regions, remotes, .. } = &mut *self.shared;
        let (lane, route) = (&mut self.lanes[ordinal], Route::of(regions, remotes, path));
        let hazard = self.endpoint.hazard(lane, Class::of(path.kind), stamp.epoch);
        let post_flags;
        (*binding, post_flags) = lane.prepare(rails, route, hazard)?;
        Ok((LaneBurst { lane, route, binding, post_flags }, rails))
    }

    /// Starts what has been posted on the working lanes. Returns whether that was anything.
    #[inline]
    pub fn ring_lanes(&mut self) -> bool
    where
        D: Driver<M>,
    {
        let mut is_any = false;
        for ordinal in ones(self.endpoint.working) {
            is_any |= self.lanes[ordinal].ring(self.shared.rails);
        }
        is_any
    }
}
