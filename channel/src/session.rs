//! A control channel over one stream.

use crate::Error;
use crate::access::Credentials;
use crate::frame::{FRAME_BYTES_MAX, Frame, FrameReader, HANDSHAKE_BYTES_MAX, LENGTH_BYTES};
use crate::frame::{MESSAGE_HEADER_BYTES, Message, Nonce};
use crate::handshake::{Agreement, Dialler, Reaction};
use crate::sequence::Sequence;
use crate::stream::{Stream, drain};
use heapless::{Vec, VecView};
use tidewire_core::control::MESSAGE_BYTES_MAX;

/// This side's number for the channel. It need not be unique, since no further connection can join.
const CHANNEL: u64 = 1;
/// The frame of the core's longest message.
const MESSAGE_FRAME_BYTES: usize = LENGTH_BYTES + MESSAGE_HEADER_BYTES + MESSAGE_BYTES_MAX;
/// The frame of the longest reply. Nothing is read while less than this is free.
const REPLY_FRAME_BYTES: usize = LENGTH_BYTES + MESSAGE_HEADER_BYTES + Session::REPLY_BYTES_MAX;
const SEND_BUFFER_BYTES: usize = 2048;
/// A hello and a proof fit.
const HANDSHAKE_BUFFER_BYTES: usize = 96;

/// A control channel over one stream, with buffers of a fixed size.
///
/// Begin it with [`dial`](Self::dial) or [`welcome`](Self::welcome). Then, in every turn of the main loop, call
/// [`receive`](Self::receive) and [`flush`](Self::flush) with the same stream. After an error, close the stream. The
/// session can then be begun again.
///
/// It dials no further connection and lets none join, so it keeps no message to send again.
#[derive(Debug)]
pub struct Session {
    /// The handshake, while this side waits for the welcome.
    dialler: Option<Dialler>,
    sequence: Sequence,
    /// What the last receipt said.
    receipted: u64,
    /// Since when the stream has taken none of the bytes that wait.
    stalled_since_us: Option<u64>,
    reader: FrameReader,
    /// The frames of the handshake, which go before any message.
    unsent_handshake: Vec<u8, HANDSHAKE_BUFFER_BYTES>,
    unsent: Vec<u8, SEND_BUFFER_BYTES>,
    received: [u8; LENGTH_BYTES + FRAME_BYTES_MAX],
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

impl Session {
    /// After each message that [`receive`](Self::receive) gives, there is room to send one with a body of this size.
    pub const REPLY_BYTES_MAX: usize = 384;

    /// A session that has not begun.
    pub const fn new() -> Self {
        Self {
            dialler: None,
            sequence: Sequence::new(),
            receipted: 0,
            stalled_since_us: None,
            reader: FrameReader::new(),
            unsent_handshake: Vec::new(),
            unsent: Vec::new(),
            received: [0; _],
        }
    }

    /// Begins as the caller. `nonce` must be random. Messages can be sent at once, and wait for the welcome.
    pub fn dial(&mut self, credentials: Credentials, nonce: Nonce) {
        let (dialler, hello) = Dialler::new(credentials, nonce);
        self.begin(&hello);
        self.dialler = Some(dialler);
    }

    /// Begins as the listener, on the stream of an [`Incoming`](crate::Incoming) connection whose proof was right.
    pub fn welcome(&mut self, agreement: &Agreement) {
        self.begin(&agreement.welcome(CHANNEL));
        self.dialler = None;
    }

    fn begin(&mut self, first: &Frame) {
        (self.sequence, self.reader) = (Sequence::new(), FrameReader::new());
        (self.receipted, self.stalled_since_us) = (0, None);
        self.unsent.clear();
        self.unsent_handshake.clear();
        append(&mut self.unsent_handshake, first);
    }

    /// Whether this side has checked the peer's proof.
    pub const fn is_open(&self) -> bool {
        self.dialler.is_none()
    }

    /// Whether [`send`](Self::send) has room for the core's longest message, and for a reply besides.
    /// Two sides that send nothing but replies without this never both stop reading.
    pub fn has_room(&self) -> bool {
        self.room_bytes() >= MESSAGE_FRAME_BYTES + REPLY_FRAME_BYTES
    }

    /// Whether the stream has taken all that can be sent now.
    pub fn is_flushed(&self) -> bool {
        self.unsent_handshake.is_empty() && (self.unsent.is_empty() || !self.is_open())
    }

    fn room_bytes(&self) -> usize {
        SEND_BUFFER_BYTES - self.unsent.len()
    }

    /// Queues a message. If there is no room, this changes nothing and gives [`Error::Stalled`].
    pub fn send(&mut self, message: Message) -> Result<(), Error> {
        if Frame::Message(0, message).encoded_bytes() > self.room_bytes() {
            return Err(Error::Stalled);
        }
        append(&mut self.unsent, &self.sequence.number(message));
        Ok(())
    }

    /// Reads at most one frame, and returns its message if it has a new one. The flag says whether a frame was whole, so
    /// that there may be more.
    pub fn receive(
        &mut self,
        stream: &mut dyn Stream,
    ) -> Result<(Option<Message<'_>>, bool), Error> {
        let length = match self.dialler {
            Some(_) => HANDSHAKE_BYTES_MAX,
            None if self.room_bytes() < REPLY_FRAME_BYTES => return Ok((None, false)),
            None => FRAME_BYTES_MAX,
        };
        let buffer = &mut self.received[..LENGTH_BYTES + length];
        let Some(frame) = self.reader.next(buffer, |into| stream.read(into))?? else {
            return Ok((None, false));
        };
        let Some(dialler) = &mut self.dialler else {
            return Ok((self.sequence.take(frame)?, true));
        };
        match dialler.receive(&frame, CHANNEL)? {
            Reaction::Send(proof) => append(&mut self.unsent_handshake, &proof),
            Reaction::Done(_) => self.dialler = None,
        }
        Ok((None, true))
    }

    /// Sends what the stream takes, with a receipt if one is due. It fails once the stream has taken nothing for
    /// `timeout_us`. `now_us` is any clock that does not go back.
    pub fn flush(
        &mut self,
        stream: &mut dyn Stream,
        now_us: u64,
        timeout_us: u64,
    ) -> Result<(), Error> {
        // A receipt waits for an empty buffer, so that one stands for many messages when the stream is slow.
        if self.receipted != self.sequence.received() && self.unsent.is_empty() {
            self.receipted = self.sequence.received();
            append(&mut self.unsent, &Frame::Receipt(self.receipted));
        }
        let mut sent = drain(&mut self.unsent_handshake, stream)?;
        if self.is_open() && self.unsent_handshake.is_empty() {
            sent += drain(&mut self.unsent, stream)?;
        }
        if sent > 0 || self.is_flushed() {
            self.stalled_since_us = None;
        } else if now_us.saturating_sub(*self.stalled_since_us.get_or_insert(now_us)) >= timeout_us
        {
            return Err(Error::Stalled);
        }
        Ok(())
    }
}

/// The caller knows that the frame fits.
fn append(buffer: &mut VecView<u8>, frame: &Frame) {
    frame.encode(&mut |bytes| _ = buffer.extend_from_slice(bytes));
}
