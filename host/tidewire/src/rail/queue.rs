//! The send queue of a lane on any of the host's rails.

use super::{Rail, outlined};
use crate::memory::Bytes;
use tidewire_core::driver::{self, Driver, LaneId, Mode, Posted, Refusal, Work};
use tidewire_mlx5::Mlx5;

/// Those of the drivers that do native work are inlined, so each caller gets only the code for its kind of work.
pub(crate) enum Queue<'a> {
    Mlx5(<Mlx5 as Driver<Bytes>>::Queue<'a>),
    Shm(tidewire_shm::SendQueue<'a>),
    Verbs(tidewire_verbs::SendQueue<'a>),
    Other(&'a mut Rail, LaneId),
}

impl<'a> Queue<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn of(rail: &'a mut Rail, lane: LaneId) -> Option<Self> {
        match rail {
            Rail::Mlx5(rail) => Driver::<Bytes>::queue(rail, lane).map(Self::Mlx5),
            Rail::Shm(rail) => Driver::<Bytes>::queue(rail, lane).map(Self::Shm),
            Rail::Verbs(rail) => Driver::<Bytes>::queue(rail, lane).map(Self::Verbs),
            Rail::Tcp(_) | Rail::Loopback(_) => Some(Self::Other(rail, lane)),
        }
    }
}

impl driver::Queue<Bytes> for Queue<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn post(&mut self, work: Work<'_, Bytes>, mode: Mode) -> Result<Posted, Refusal> {
        match self {
            Self::Mlx5(queue) => queue.post(work, mode),
            Self::Shm(queue) => queue.post(work, mode),
            Self::Verbs(queue) => queue.post(work, mode),
            &mut Self::Other(ref mut rail, lane) => {
                let rail = &mut **rail;
                outlined(move || match rail {
                    Rail::Tcp(rail) => rail.queue(lane).ok_or(Refusal::Full)?.post(work, mode),
                    Rail::Loopback(rail) => rail.queue(lane).ok_or(Refusal::Full)?.post(work, mode),
                    _ => unreachable!(),
                })
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ring(&mut self) {
        match self {
            Self::Mlx5(queue) => driver::Queue::<Bytes>::ring(queue),
            Self::Shm(queue) => driver::Queue::<Bytes>::ring(queue),
            Self::Verbs(queue) => driver::Queue::<Bytes>::ring(queue),
            &mut Self::Other(ref mut rail, lane) => {
                let rail = &mut **rail;
                outlined(move || match rail {
                    Rail::Tcp(rail) => rail.queue(lane).map(|mut queue| queue.ring()),
                    Rail::Loopback(rail) => rail.queue(lane).map(|mut queue| queue.ring()),
                    _ => unreachable!(),
                });
            }
        }
    }
}
