//! The slow side of a rail: how each kind takes the steps in a lane's life.

use crate::LaneError;
use crate::board::{Board, random};
use core::net::SocketAddr;
use core::ops::DerefMut;
use core::task::{Poll, ready};
use tidewire_channel::lane::rc::{Address, QpSettings};
use tidewire_channel::lane::tcp::Ticket;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::LaneId;
use tidewire_mlx5::{LaneBuffer, Platform, ProbeWords, ReceiveRing, Rings, SendRing, Slot};
use tidewire_stream::Streams;

/// A step for a [`Rail`] to take.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Step<'s> {
    /// The rail's index among the engine's.
    pub rail: u16,
    /// The lane.
    pub lane: LaneId,
    /// What to do with it.
    pub step: &'s LaneStep,
    /// The address that the lane got when it was opened.
    pub own_address: &'s [u8],
    /// The peer's listener, if this side has called it.
    pub listener: Option<SocketAddr>,
}

/// A driver whose lanes an [`Engine`](crate::Engine) on the board `B` can set up.
pub trait Rail<B: Board> {
    /// Takes a step. One that is pending is asked for again in every turn. A lane that could not be opened is closed.
    fn take_step(&mut self, board: &mut B, step: Step) -> Poll<Result<LaneOutcome, LaneError>>;

    /// Takes a stream that has begun with a lane's ticket, or gives it back if no lane of this rail expects that.
    fn admit(&mut self, stream: B::Stream, _ticket: Ticket) -> Result<(), B::Stream> {
        Err(stream)
    }
}

impl<B: Board> Rail<B> for Streams<'_, B::Stream> {
    fn take_step(&mut self, board: &mut B, step: Step) -> Poll<Result<LaneOutcome, LaneError>> {
        Poll::Ready(Ok(match step.step {
            LaneStep::Open => LaneOutcome::Opened(self.open(step.lane, random(board))?),
            LaneStep::Connect(peer) => {
                let refusal = LaneError::Board("the board could not dial a stream for the lane");
                let dialled = step.listener.map(|listener| board.dial(listener).ok_or(refusal));
                self.connect(step.lane, peer, dialled.transpose()?)?;
                LaneOutcome::Connected
            }
            LaneStep::Close => {
                self.close(step.lane);
                LaneOutcome::Closed
            }
        }))
    }

    fn admit(&mut self, stream: B::Stream, ticket: Ticket) -> Result<(), B::Stream> {
        Streams::admit(self, stream, ticket)
    }
}

/// A new queue pair in the INIT state. Both of its rings report to its rail's completion ring.
#[derive(Debug)]
pub struct QueuePair {
    /// Its send ring.
    pub send: SendRing,
    /// Its receive ring.
    pub receive: ReceiveRing,
    /// Registered memory for its messages, and for the results of its atomics.
    pub buffer: LaneBuffer,
    /// What the peer must know of it.
    pub address: Address,
}

/// A board that can have an mlx5 device's queue pairs made, which usually is another processor's job.
///
/// A call may answer [`Poll::Pending`] while that processor works. It is then repeated in every turn, with the same
/// arguments. A lane has one call under way at a time.
pub trait QueuePairs {
    /// Creates the reliably connected queue pair of a lane, with scatter-to-CQE and WQE signatures off.
    fn create(&mut self, rail: u16, lane: LaneId) -> Poll<Result<QueuePair, LaneError>>;

    /// Moves it to the states RTR and RTS.
    fn connect(
        &mut self,
        rail: u16,
        lane: LaneId,
        own: &Address,
        peer: &Address,
        path: &QpSettings,
    ) -> Poll<Result<(), LaneError>>;

    /// Destroys or resets it, so that the device no longer touches its memory. This follows every
    /// [`create`](Self::create), also one that has failed.
    fn destroy(&mut self, rail: u16, lane: LaneId) -> Poll<()>;
}

impl<B, P, T, const BUCKETS: usize> Rail<B> for Rings<P, T, BUCKETS>
where
    B: Board + QueuePairs,
    P: Platform,
    T: DerefMut<Target = [Slot]>,
{
    fn take_step(&mut self, board: &mut B, step: Step) -> Poll<Result<LaneOutcome, LaneError>> {
        let Step { rail, lane, .. } = step;
        Poll::Ready(Ok(match step.step {
            LaneStep::Open => {
                let QueuePair { send, receive, buffer, address } =
                    ready!(board.create(rail, lane))?;
                address.check().map_err(LaneError::OwnAddress)?;
                self.attach(lane, send, receive, buffer)?;
                LaneOutcome::Opened(address.encode())
            }
            LaneStep::Connect(peer) => {
                let own = Address::decode(step.own_address).map_err(LaneError::OwnAddress)?;
                let peer = Address::decode(peer).map_err(LaneError::PeerAddress)?;
                let path = own.path_to(&peer).ok_or(LaneError::NoCommonGid)?;
                ready!(board.connect(rail, lane, &own, &peer, &path))?;
                self.connect(lane, ProbeWords::new(peer.probe, peer.sink_key));
                LaneOutcome::Connected
            }
            LaneStep::Close => {
                self.stop(lane);
                ready!(board.destroy(rail, lane));
                self.detach(lane);
                LaneOutcome::Closed
            }
        }))
    }
}
