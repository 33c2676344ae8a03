//! An engine's one rail, of either kind, so that the archive has one copy of the core.

use crate::mlx5::{DeviceBoard, Mlx5Rings};
use crate::platform::PlatformStream;
use core::task::Poll;
use tidewire_channel::lane::tcp::Ticket;
use tidewire_core::control::LaneOutcome;
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneId, Message, Mode, Posted, Queue, Received, Refusal,
    Work,
};
use tidewire_embedded::{LaneError, Ram, Step, Streams};

/// One of two things with the same calls.
pub(crate) enum Either<S, M> {
    Streams(S),
    Mlx5(M),
}

/// cbindgen:ignore
pub(crate) type Rail = Either<Streams<'static, PlatformStream>, Mlx5Rings>;

macro_rules! either {
    ($value:expr, $it:ident => $call:expr) => {
        match $value {
            Either::Streams($it) => $call,
            Either::Mlx5($it) => $call,
        }
    };
}

impl<S: Queue<Ram>, M: Queue<Ram>> Queue<Ram> for Either<S, M> {
    fn post(&mut self, work: Work<'_, Ram>, mode: Mode) -> Result<Posted, Refusal> {
        either!(self, queue => queue.post(work, mode))
    }

    fn ring(&mut self) {
        either!(self, queue => queue.ring());
    }
}

impl<S: Driver<Ram>, M: Driver<Ram>> Driver<Ram> for Either<S, M> {
    type Queue<'a>
        = Either<S::Queue<'a>, M::Queue<'a>>
    where
        Self: 'a;

    fn abilities(&self) -> Abilities {
        either!(self, rail => rail.abilities())
    }

    fn queue(&mut self, lane: LaneId) -> Option<Self::Queue<'_>> {
        match self {
            Self::Streams(rail) => rail.queue(lane).map(Either::Streams),
            Self::Mlx5(rail) => rail.queue(lane).map(Either::Mlx5),
        }
    }

    fn poll(&mut self) -> Option<Event> {
        either!(self, rail => rail.poll())
    }

    fn message(&mut self, lane: LaneId) -> Message {
        either!(self, rail => rail.message(lane))
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, Ram>) -> Received {
        either!(self, rail => rail.receive(lane, destination))
    }

    fn arm(&mut self) -> bool {
        either!(self, rail => rail.arm())
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &Ram) -> bool {
        either!(self, rail => rail.release_payloads(lane, memory))
    }
}

impl tidewire_embedded::Rail<DeviceBoard> for Rail {
    fn take_step(
        &mut self,
        board: &mut DeviceBoard,
        step: Step,
    ) -> Poll<Result<LaneOutcome, LaneError>> {
        either!(self, rail => rail.take_step(board, step))
    }

    fn admit(&mut self, stream: PlatformStream, ticket: Ticket) -> Result<(), PlatformStream> {
        either!(self, rail => tidewire_embedded::Rail::<DeviceBoard>::admit(rail, stream, ticket))
    }
}
