//! Which of an endpoint's lanes take a piece of work.

use super::{Endpoint, Peer, Shared};
use crate::collections::{Sequence, ones};
use crate::driver::{Driver, Refusal};
use crate::lane::{Burst, Class, Hazard, Lane};
use crate::region::{Method, Path, Route, Way};
use crate::request::Stamp;

/// An atomic stops waiting for its rail when each lane there has failed this often.
const ATOMIC_PATIENCE: u8 = 2;

/// Those of `among` that are near both regions of a transfer, or else near one, or else all. For a
/// native atomic, those that reach its domain.
#[cfg_attr(for_speed, inline(always))]
pub(super) fn suited<M>(lanes: &[Lane], mut among: u64, route: Route<M>) -> u64 {
    if route.region().is_none() && matches!(route.path().method, Method::Native) {
        return among & route.import().atomic_lanes;
    }
    for far in route.far_rails() {
        if !far.is_empty() {
            rare!();
            let near = ones(among).filter(|&ordinal| !far.contains(lanes[ordinal].rail()));
            let near = near.fold(0, |mask, ordinal| mask | 1 << ordinal);
            among = if near == 0 { among } else { near };
        }
    }
    among
}

impl Endpoint<'_> {
    /// What admitted work of `epoch` could overtake on one of its lanes.
    #[inline(always)]
    pub(super) fn hazard(&self, lane: &mut Lane, class: Class, epoch: Sequence) -> Hazard {
        if self.order.is_riding() { lane.hazard(class, epoch, self.ordered) } else { Hazard::None }
    }
}

impl<'a, D, M> Peer<'_, 'a, D, M> {
    #[inline(always)]
    pub const fn all_lanes(&self) -> u64 {
        u64::MAX.unbounded_shr(u64::BITS - self.lanes.len() as u32)
    }

    /// Those of `among` that suit work of `path` best.
    #[inline]
    pub fn suited_lanes(&self, among: u64, path: Path) -> u64 {
        suited(self.lanes, among, self.shared.route(path))
    }

    /// The lane in whose queue work of `path` waits, unless all lanes suit it.
    #[inline]
    pub fn home_lane(&self, path: Path) -> Option<u8> {
        if self.lanes.len() == 1 {
            return None;
        }
        let suited = self.suited_lanes(self.all_lanes(), path);
        (suited != self.all_lanes()).then_some(suited.trailing_zeros() as u8)
    }

    /// Whether `path` is that of a native atomic whose lanes all keep failing.
    pub fn is_out_of_reach(&self, path: Path) -> bool {
        path.kind.is_atomic() && path.method == Method::Native && {
            let domain = self.suited_lanes(self.all_lanes(), path);
            domain & self.endpoint.live == 0
                && ones(domain).all(|at| self.lanes[at].link.strikes() >= ATOMIC_PATIENCE)
        }
    }

    /// The one of `lanes` to try next. Short operations prefer the first, so that few lanes get dirty,
    /// and the pieces of long ones go round all of them.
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

    /// Begins a burst of admitted work on a live lane, and keeps its way in `way`.
    #[inline(always)]
    pub fn burst_on<'b>(
        &'b mut self,
        ordinal: usize,
        path: Path,
        stamp: Stamp,
        way: &'b mut Way,
    ) -> Result<(Burst<'b, 'a, M>, &'b mut [D]), Refusal>
    where
        D: Driver<M>,
    {
        let Shared { rails, regions, remotes, .. } = &mut *self.shared;
        let (lane, route) = (&mut self.lanes[ordinal], Route::of(regions, remotes, path));
        let hazard = self.endpoint.hazard(lane, Class::of(path.kind), stamp.epoch);
        let manner;
        (*way, manner) = lane.prepare(rails, route, hazard)?;
        Ok((Burst { lane, route, way, manner }, rails))
    }

    /// Starts what has been posted on the live lanes. Returns whether that was anything.
    #[inline]
    pub fn ring_lanes(&mut self) -> bool
    where
        D: Driver<M>,
    {
        let mut is_any = false;
        for ordinal in ones(self.endpoint.live) {
            is_any |= self.lanes[ordinal].ring(self.shared.rails);
        }
        is_any
    }
}
