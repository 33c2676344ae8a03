//! A connection that a listener has taken, until it is known what it is for.

use crate::frame::{Frame, FrameReader, HANDSHAKE_BYTES_MAX, LENGTH_BYTES, Nonce};
use crate::handshake::{Listener, Reaction, Unverified};
use crate::lane::tcp::Ticket;
use crate::stream::{Stream, drain};
use crate::{Denial, Error};

/// A challenge and a denial fit.
const SEND_BUFFER_BYTES: usize = 32;

/// What the other side of an [`Incoming`] connection wants.
#[derive(Debug)]
pub enum Intent {
    /// A control channel. Verify its proof, and then [welcome](crate::Session::welcome) or [deny](Incoming::deny) it.
    Channel(Unverified),
    /// To be the stream of the lane with this ticket. Nothing behind the ticket has been read.
    Lane(Ticket),
}

/// The listening side of a connection whose caller has proved nothing yet. Drop it when it has taken too long.
#[derive(Debug)]
pub struct Incoming {
    listener: Listener,
    /// The first bytes, for as long as they may be a ticket. Afterwards those that the frame reader has not had.
    first: heapless::Vec<u8, { Ticket::BYTES }>,
    is_channel: bool,
    reader: FrameReader,
    received: [u8; LENGTH_BYTES + HANDSHAKE_BYTES_MAX],
    unsent: heapless::Vec<u8, SEND_BUFFER_BYTES>,
    denial: Option<Denial>,
}

impl Incoming {
    /// `challenge` must be random.
    pub const fn new(challenge: Nonce) -> Self {
        Self {
            listener: Listener::new(challenge),
            first: heapless::Vec::new(),
            is_channel: false,
            reader: FrameReader::new(),
            received: [0; _],
            unsent: heapless::Vec::new(),
            denial: None,
        }
    }

    /// Goes as far as the stream allows, and returns the caller's request once it is whole. After an error, close the
    /// stream. A denial is reported as one once it has been sent.
    pub fn advance(&mut self, stream: &mut dyn Stream) -> Result<Option<Intent>, Error> {
        while !self.is_channel {
            // Single bytes, since no more may be taken from a lane than its ticket.
            let mut byte = [0];
            if stream.read(&mut byte)? == 0 {
                return Ok(None);
            }
            self.first.push(byte[0]).map_err(|_| Error::Malformed)?;
            match Ticket::decode(&self.first) {
                Ok(None) => {}
                Ok(Some(ticket)) => return Ok(Some(Intent::Lane(ticket))),
                Err(_) => self.is_channel = true,
            }
        }
        loop {
            drain(&mut self.unsent, stream)?;
            match self.denial {
                _ if !self.unsent.is_empty() => return Ok(None),
                Some(denial) => return Err(Error::Denied(denial)),
                None => {}
            }
            let frame = self.reader.next(&mut self.received, |into| match into.first_mut() {
                Some(byte) if !self.first.is_empty() => {
                    *byte = self.first.remove(0);
                    Ok(1)
                }
                _ => stream.read(into),
            })?;
            let Some(frame) = frame.transpose() else { return Ok(None) };
            match frame.and_then(|frame| self.listener.receive(&frame)) {
                Ok(Reaction::Send(frame)) => self.queue(&frame),
                Ok(Reaction::Done(proof)) => return Ok(Some(Intent::Channel(proof))),
                Err(_) => self.deny(Denial::NotUnderstood),
            }
        }
    }

    /// Turns the caller away. Go on calling [`advance`](Self::advance) until that has been sent.
    pub fn deny(&mut self, denial: Denial) {
        self.is_channel = true;
        if self.denial.is_none() {
            self.denial = Some(denial);
            self.queue(&Frame::Denial(denial));
        }
    }

    fn queue(&mut self, frame: &Frame) {
        frame.encode(&mut |bytes| _ = self.unsent.extend_from_slice(bytes));
    }
}
