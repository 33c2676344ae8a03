//! One lane: its stream, the exchange of tickets with which that begins, and a buffer for each direction.

use crate::Error;
use heapless::Vec;
use tidewire_channel::lane::tcp::{Front, Ticket};
use tidewire_channel::stream::drain;
use tidewire_channel::{Closed, Stream};
use tidewire_core::driver::{
    Cause, Event, LaneId, Message, Mode, PAYLOAD_BYTES_MIN, Posted, Queue, Refusal, Work,
};
use tidewire_core::memory::Memory;

/// The longest frame. A peer learns the longest payload from the greeting.
const FRAME_BYTES: usize = Front::BYTES_MAX + PAYLOAD_BYTES_MIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LaneState {
    Closed,
    /// It has this ticket of its own, and has not been told the peer's.
    Open(Ticket),
    /// It knows the peer's ticket, and waits for a stream that shows its own.
    Listening(Ticket),
    /// It has dialled, and waits for the peer to answer with its own ticket.
    Dialled(Ticket),
    Joined,
    /// Its failure has been reported.
    Failed,
}

/// The storage for one lane.
#[derive(Debug)]
pub struct Lane<S> {
    state: LaneState,
    stream: Option<S>,
    /// What is left to send of the peer's ticket, which goes before any frame.
    greeting: Vec<u8, { Ticket::BYTES }>,
    /// Whole frames, less what the stream has taken.
    unsent: Vec<u8, FRAME_BYTES>,
    /// The units of work that no event has counted.
    posted: u16,
    /// The part that has come of the next frame, or of the peer's answer.
    received: [u8; FRAME_BYTES],
    filled: usize,
}

impl<S> Lane<S> {
    /// A lane that is not open.
    pub const CLOSED: Self = Self {
        state: LaneState::Closed,
        stream: None,
        greeting: Vec::new(),
        unsent: Vec::new(),
        posted: 0,
        received: [0; _],
        filled: 0,
    };
}

impl<S: Stream> Lane<S> {
    pub(crate) fn open(&mut self, own: Ticket) -> Result<(), Error> {
        let LaneState::Closed = self.state else { return Err(Error::Lane) };
        self.state = LaneState::Open(own);
        Ok(())
    }

    pub(crate) fn connect(&mut self, peer: Ticket, dialled: Option<S>) -> Result<(), Error> {
        let LaneState::Open(own) = self.state else { return Err(Error::Lane) };
        if peer == own {
            return Err(Error::Address);
        }
        self.greeting = peer.encode().into();
        self.state = match (dialled, &self.stream) {
            (Some(stream), _) => {
                self.stream = Some(stream);
                LaneState::Dialled(own)
            }
            (None, Some(_)) => LaneState::Joined,
            (None, None) => LaneState::Listening(own),
        };
        Ok(())
    }

    pub(crate) fn admit(&mut self, stream: S, ticket: Ticket) -> Result<(), S> {
        match self.state {
            LaneState::Listening(own) if own == ticket => self.state = LaneState::Joined,
            LaneState::Open(own) if own == ticket && self.stream.is_none() => {}
            _ => return Err(stream),
        }
        self.stream = Some(stream);
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        (self.state, self.stream, self.posted, self.filled) = (LaneState::Closed, None, 0, 0);
        self.unsent.clear();
    }

    pub(crate) fn poll(&mut self, lane: LaneId) -> Option<Event> {
        let (LaneState::Dialled(_) | LaneState::Joined) = self.state else { return None };
        let sent = self.send();
        if self.posted > 0 && self.unsent.is_empty() {
            return Some(Event::Finished {
                lane,
                count: core::mem::take(&mut self.posted),
                value: 0,
            });
        }
        // Whole messages that have arrived are taken even if nothing more can be sent.
        let cause = match (self.read(), sent) {
            (Ok(true), _) => return Some(Event::Message { lane }),
            (Ok(false), Ok(())) => return None,
            (Ok(false), Err(Closed)) => Cause::Stopped,
            (Err(cause), _) => cause,
        };
        (self.state, self.stream) = (LaneState::Failed, None);
        Some(Event::Failed { lane, finished: 0, cause, vendor_code: 0 })
    }

    fn send(&mut self) -> Result<(), Closed> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        drain(&mut self.greeting, stream)?;
        if self.state == LaneState::Joined && self.greeting.is_empty() {
            drain(&mut self.unsent, stream)?;
        }
        Ok(())
    }

    /// Reads on, and returns whether a whole frame has come. It reads nothing beyond that frame.
    fn read(&mut self) -> Result<bool, Cause> {
        let Some(stream) = &mut self.stream else { return Ok(false) };
        loop {
            let arrived = self.received.get(..self.filled).unwrap_or_default();
            let end = match self.state {
                LaneState::Dialled(own) => match Ticket::decode(arrived) {
                    Ok(None) => Ticket::BYTES,
                    Ok(Some(answer)) if answer == own => {
                        (self.state, self.filled) = (LaneState::Joined, 0);
                        continue;
                    }
                    _ => return Err(Cause::BadResponse),
                },
                _ => Front::frame_bytes(arrived).map_err(|_| Cause::BadResponse)?,
            };
            let room = self.received.get_mut(self.filled..end).ok_or(Cause::BadResponse)?;
            if room.is_empty() {
                return Ok(true);
            }
            match stream.read(room).map_err(|Closed| Cause::Stopped)? {
                0 => return Ok(false),
                count => self.filled += count.min(room.len()),
            }
        }
    }

    fn front(&self) -> Option<Front<'_>> {
        Front::decode(self.received.get(..self.filled)?).ok()?
    }

    pub(crate) fn message(&self) -> Option<Message> {
        let Front { header, payload_bytes } = self.front()?;
        Some(Message { header: Vec::from_slice(header).ok()?, payload_bytes })
    }

    /// Lets the whole frame go, and lends its payload.
    pub(crate) fn take_payload(&mut self) -> Option<&[u8]> {
        let front = self.front()?;
        let (start, end) = (front.length(), front.length() + front.payload_bytes as usize);
        (self.filled == end).then(|| self.filled = 0)?;
        self.received.get(start..end)
    }
}

impl<S: Stream, M: Memory> Queue<M> for &mut Lane<S> {
    fn post(&mut self, work: Work<'_, M>, _: Mode) -> Result<Posted, Refusal> {
        let Work::Send { header, payload } = work else { return Err(Refusal::Fault) };
        let front = Front::new(header, payload.length()).ok();
        let front =
            front.filter(|_| payload.length() <= PAYLOAD_BYTES_MIN).ok_or(Refusal::Fault)?;
        let start = self.unsent.len();
        if matches!(self.state, LaneState::Closed | LaneState::Open(_) | LaneState::Failed)
            || self.posted == u16::MAX
            || self.unsent.resize_default(start + front.length() + payload.length()).is_err()
        {
            return Err(Refusal::Full);
        }
        let (front_bytes, payload_bytes) = self.unsent[start..].split_at_mut(front.length());
        front.encode(front_bytes);
        payload.copy_to(payload_bytes).inspect_err(|_| self.unsent.truncate(start))?;
        self.posted += 1;
        Ok(Posted::Pending)
    }

    fn ring(&mut self) {
        // The next poll sends again, and reports the failure.
        _ = self.send();
    }
}
