//! The send queue of a lane on any of the host's rails.

use super::{Rail, outlined};
use crate::memory::Bytes;
use tidewire_core::driver::{self, Driver, LaneId, Mode, Posted, Poster, Refusal, Work};

/// A queue that matches on the driver at each call. The fast path uses [`lend`], which matches once.
pub(crate) struct AnyQueue<'a>(pub &'a mut Rail, pub LaneId);

impl driver::Queue<Bytes> for AnyQueue<'_> {
    fn post(&mut self, work: Work<'_, Bytes>, mode: Mode) -> Result<Posted, Refusal> {
        let Self(rail, lane) = self;
        match rail {
            Rail::Mlx5(rail) => post(rail, *lane, work, mode),
            Rail::Verbs(rail) => post(rail, *lane, work, mode),
            Rail::Shm(rail) => post(rail, *lane, work, mode),
            Rail::Tcp(rail) => post(rail, *lane, work, mode),
            Rail::Loopback(rail) => post(rail, *lane, work, mode),
        }
    }

    fn ring(&mut self) {
        let Self(rail, lane) = self;
        match rail {
            Rail::Mlx5(rail) => ring(rail, *lane),
            Rail::Verbs(rail) => ring(rail, *lane),
            Rail::Shm(rail) => ring(rail, *lane),
            Rail::Tcp(rail) => ring(rail, *lane),
            Rail::Loopback(rail) => ring(rail, *lane),
        }
    }
}

#[inline(always)]
fn post(
    rail: &mut impl Driver<Bytes>,
    lane: LaneId,
    work: Work<'_, Bytes>,
    mode: Mode,
) -> Result<Posted, Refusal> {
    driver::Queue::post(&mut rail.queue(lane).ok_or(Refusal::Full)?, work, mode)
}

#[inline(always)]
fn ring(rail: &mut impl Driver<Bytes>, lane: LaneId) {
    if let Some(mut queue) = rail.queue(lane) {
        driver::Queue::ring(&mut queue);
    }
}

/// Lends `poster` a lane's queue. Each driver that does native work gets code of its own, for just the kind of work
/// that `poster` has.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn lend<P: Poster<Bytes>>(rail: &mut Rail, lane: LaneId, poster: P) -> P::Output {
    if let Rail::Mlx5(rail) = rail {
        return rail.lend_queue(lane, poster);
    }
    match rail {
        Rail::Shm(rail) => rail.lend_queue(lane, poster),
        Rail::Verbs(rail) => rail.lend_queue(lane, poster),
        other => outlined(move || poster.post_to(&mut AnyQueue(other, lane))),
    }
}
