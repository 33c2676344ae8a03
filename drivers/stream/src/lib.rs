//! Tidewire's driver for firmware whose only way to a peer is a byte stream, such as a serial port or a connection of a
//! small TCP stack. It needs no `std`, heap or `unsafe`.
//!
//! A lane is one [`Stream`] that carries messages in [the tcp driver's format](tidewire_channel::lane::tcp), so its
//! peer can be a host's tcp rail. The core makes puts, gets and atomics from those messages.
//!
//! [`Streams`] is the rail, over a table of [`Lane`]s that its caller owns. The caller also makes the streams: the side
//! that has called the peer dials one for [`Streams::connect`], and the other side hands that to [`Streams::admit`].
//! The crate `tidewire-embedded` does both.

#![no_std]
#![forbid(unsafe_code)]

mod lane;

pub use lane::Lane;

use tidewire_channel::Stream;
use tidewire_channel::lane::tcp::{Ticket, abilities};
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, PAYLOAD_BYTES_MIN,
    Received,
};
use tidewire_core::memory::Memory;

/// Why a lane could not be opened or connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The rail has no lane of this number, or the lane has already taken the step.
    #[error("the rail's table has no such lane, or the lane has already taken this step")]
    Lane,
    /// The peer's lane address is no ticket.
    #[error("the peer's lane address is not that of a tcp lane")]
    Address,
}

/// A rail whose lanes are streams of type `S`.
#[derive(Debug)]
pub struct Streams<'a, S> {
    lanes: &'a mut [Lane<S>],
    /// The lane that the next poll begins with, so that lanes take turns.
    next: usize,
}

impl<'a, S: Stream> Streams<'a, S> {
    /// A rail with room for as many lanes as its worker has.
    pub const fn new(lanes: &'a mut [Lane<S>]) -> Self {
        Self { lanes, next: 0 }
    }

    /// Creates `lane` and returns its address for the peer. `secret` must be random.
    pub fn open(&mut self, lane: LaneId, secret: [u8; 16]) -> Result<LaneAddress, Error> {
        let own = Ticket { worker_index: 0, lane, secret: u128::from_le_bytes(secret) };
        self.lanes.get_mut(lane.index()).ok_or(Error::Lane)?.open(own)?;
        Ok(own.encode().into())
    }

    /// Joins `lane` to the peer's. `dialled` is a new stream to the peer's listener, on exactly one of the two sides.
    pub fn connect(&mut self, lane: LaneId, peer: &[u8], dialled: Option<S>) -> Result<(), Error> {
        let peer = Ticket::decode(peer).ok().flatten().ok_or(Error::Address)?;
        self.lanes.get_mut(lane.index()).ok_or(Error::Lane)?.connect(peer, dialled)
    }

    /// Takes a stream from which just this ticket has been read, or gives it back if no lane expects that.
    pub fn admit(&mut self, stream: S, ticket: Ticket) -> Result<(), S> {
        match self.lanes.get_mut(ticket.lane.index()) {
            Some(lane) => lane.admit(stream, ticket),
            None => Err(stream),
        }
    }

    /// Frees `lane` and drops its stream.
    pub fn close(&mut self, lane: LaneId) {
        if let Some(lane) = self.lanes.get_mut(lane.index()) {
            lane.close();
        }
    }
}

impl<S: Stream, M: Memory> Driver<M> for Streams<'_, S> {
    type Queue<'a>
        = &'a mut Lane<S>
    where
        Self: 'a;

    fn abilities(&self) -> Abilities {
        abilities(PAYLOAD_BYTES_MIN as u32)
    }

    fn queue(&mut self, lane: LaneId) -> Option<&mut Lane<S>> {
        self.lanes.get_mut(lane.index())
    }

    fn poll(&mut self) -> Option<Event> {
        (self.next..self.lanes.len()).chain(0..self.next).find_map(|index| {
            let event = self.lanes.get_mut(index)?.poll(LaneId(index as u16))?;
            self.next = index + 1;
            Some(event)
        })
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.lanes.get(lane.index()).and_then(Lane::message).unwrap_or_default()
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        let payload = self.lanes.get_mut(lane.index()).and_then(Lane::take_payload);
        payload.map_or(Received::Fault, |payload| destination.store(payload))
    }

    /// The streams are the embedder's, and so is any wake-up that they raise.
    fn arm(&mut self) -> bool {
        false
    }

    fn release_payloads(&mut self, _: LaneId, _: &M) -> bool {
        true
    }
}
