//! Receiving frames. All lanes read into one buffer, which one lane holds until it is empty.

use std::sync::atomic::AtomicU8;

use rustix::io::Result as Io;
use tidewire_channel::lane::tcp::Front;
use tidewire_core::driver::{Destination, HEADER_BYTES_MAX, Message, PAYLOAD_BYTES_MIN, Received};
use tidewire_core::memory::{Fault, Memory, cells_at};

use crate::error::PROTOCOL_ERROR;
use crate::socket::{Socket, part};

const BUFFER_BYTES: usize = 64 << 10;
/// A payload up to this long is stored in one piece, so that nobody sees half of a word.
const WHOLE_BYTES_MAX: usize = PAYLOAD_BYTES_MIN;
/// After a payload this long another is likely, and is worth a system call that reads it straight
/// into its region.
const BULK_BYTES_MIN: usize = 16 << 10;
/// How much is read ahead when a long payload is expected.
const READ_AHEAD_BYTES: usize = 256;
/// How much is read beyond one read for each lane, before the other lanes and the core get a turn.
const ROUND_BYTES: usize = 1 << 20;

/// The buffer that the lanes share.
pub(crate) struct ReadBuffer {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    round_bytes_left: usize,
    /// Whether the last read got all that it asked for.
    was_filled: bool,
}

impl ReadBuffer {
    pub fn new() -> Self {
        let buffer = vec![0; BUFFER_BYTES].into();
        Self { buffer, start: 0, end: 0, round_bytes_left: 0, was_filled: false }
    }

    pub const fn begin_round(&mut self) {
        self.round_bytes_left = ROUND_BYTES;
    }

    /// Empties the buffer for another lane. Returns whether the lane that held it should read again
    /// in this round.
    pub const fn release(&mut self) -> bool {
        (self.start, self.end) = (0, 0);
        std::mem::replace(&mut self.was_filled, false) && self.round_bytes_left > 0
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn note_read(&mut self, count: usize, wanted: usize) {
        self.was_filled = count == wanted;
        self.round_bytes_left = self.round_bytes_left.saturating_sub(count.max(BUFFER_BYTES));
    }
}

/// A message whose front has been read.
struct IncomingMessage {
    /// The header, padded because copying a fixed length is quicker.
    header: [u8; HEADER_BYTES_MAX],
    header_bytes: u8,
    payload_bytes: u32,
    done_bytes: usize,
    /// Whether part of it could not be stored, so that the rest is dropped.
    is_lost: bool,
}

impl IncomingMessage {
    const fn bytes_left(&self) -> usize {
        self.payload_bytes as usize - self.done_bytes
    }

    /// Stores the part of the payload that is in the read buffer.
    fn drain<M: Memory>(
        &mut self,
        read_buffer: &mut ReadBuffer,
        destination: &mut Destination<'_, M>,
    ) {
        let bytes = &read_buffer.unread()[..self.bytes_left().min(read_buffer.unread().len())];
        let stored = match destination {
            _ if self.is_lost || bytes.is_empty() => Ok(()),
            Destination::Discard => Ok(()),
            Destination::Bytes(into) => {
                into[self.done_bytes..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            }
            Destination::Region { memory, offset } => (offset.checked_add(self.done_bytes as u64))
                .map_or(Err(Fault), |offset| memory.write(offset, bytes)),
        };
        self.is_lost |= stored.is_err();
        self.done_bytes += bytes.len();
        read_buffer.start += bytes.len();
    }

    /// Makes one read. The rest of the payload goes straight to `place` if there is one, and what
    /// follows goes to the read buffer, which must be empty.
    fn read(
        &mut self,
        socket: &Socket,
        read_buffer: &mut ReadBuffer,
        place: Option<&[AtomicU8]>,
    ) -> Io<()> {
        let ahead = match self.payload_bytes as usize {
            _ if read_buffer.round_bytes_left == 0 => 0,
            BULK_BYTES_MIN.. => READ_AHEAD_BYTES,
            _ => BUFFER_BYTES,
        };
        let rest = place.map_or(&[][..], |place| &place[self.done_bytes..]);
        let direct = rest.len();
        let buffered = (self.bytes_left() - direct + ahead).min(BUFFER_BYTES);
        let mut parts =
            [part(rest.as_ptr().cast(), direct), part(read_buffer.buffer.as_mut_ptr(), buffered)];
        // SAFETY: the first part is cells, and the second is within the buffer.
        let count = unsafe { socket.read_parts(&mut parts[usize::from(place.is_none())..]) }?;
        self.done_bytes += count.min(direct);
        (read_buffer.start, read_buffer.end) = (0, count.saturating_sub(direct));
        read_buffer.note_read(count, direct + buffered);
        Ok(())
    }
}

/// One lane's position in its incoming stream.
#[derive(Default)]
pub(crate) struct FrameReceiver {
    /// The start of a frame that cannot be announced yet.
    partial_frame: heapless::Vec<u8, { Front::BYTES_MAX + WHOLE_BYTES_MAX }>,
    incoming: Option<IncomingMessage>,
    expects_bulk: bool,
}

impl FrameReceiver {
    /// The message that has been announced and not yet received in full.
    pub fn message(&self) -> Option<Message> {
        let incoming = self.incoming.as_ref()?;
        let mut header = heapless::Vec::from_array(incoming.header);
        header.truncate(incoming.header_bytes.into());
        Some(Message { header, payload_bytes: incoming.payload_bytes })
    }

    /// The length of the announced message's payload.
    pub fn payload_bytes(&self) -> Option<u32> {
        self.incoming.as_ref().map(|incoming| incoming.payload_bytes)
    }

    /// Reads into the empty read buffer, between messages. Returns whether anything came.
    pub fn fill(&mut self, socket: &Socket, read_buffer: &mut ReadBuffer) -> Io<bool> {
        let kept = self.partial_frame.len();
        let wanted = if self.expects_bulk { READ_AHEAD_BYTES } else { BUFFER_BYTES - kept };
        let count = socket.read(&mut read_buffer.buffer[kept..][..wanted])?;
        if count > 0 {
            read_buffer.buffer[..kept].copy_from_slice(&self.partial_frame);
            read_buffer.end = kept + count;
            read_buffer.note_read(count, wanted);
            self.partial_frame.clear();
            self.expects_bulk &= count < wanted;
        }
        Ok(count > 0)
    }

    /// Parses the next frame, and returns whether there is a message to announce. If not, the read
    /// buffer can be released.
    pub fn advance(&mut self, read_buffer: &mut ReadBuffer) -> Io<bool> {
        let unread = read_buffer.unread();
        if let Some(incoming) = &self.incoming {
            return Ok(!unread.is_empty() || incoming.bytes_left() == 0);
        }
        let is_due = |front: &Front| {
            let length = front.payload_bytes as usize;
            length > WHOLE_BYTES_MAX || front.length() + length <= unread.len()
        };
        let Some(front) = Front::decode(unread).or(Err(PROTOCOL_ERROR))?.filter(is_due) else {
            return self
                .partial_frame
                .extend_from_slice(unread)
                .map(|()| false)
                .or(Err(PROTOCOL_ERROR));
        };
        let incoming = self.incoming.insert(IncomingMessage {
            header: [0; _],
            header_bytes: front.header.len() as u8,
            payload_bytes: front.payload_bytes,
            done_bytes: 0,
            is_lost: false,
        });
        incoming.header[..front.header.len()].copy_from_slice(front.header);
        if front.payload_bytes > 0 {
            self.expects_bulk = front.payload_bytes as usize >= BULK_BYTES_MIN;
        }
        read_buffer.start += front.length();
        Ok(true)
    }

    /// Stores as much of the announced message as the read buffer and one more read give.
    pub fn receive<M: Memory>(
        &mut self,
        socket: &Socket,
        read_buffer: &mut ReadBuffer,
        mut destination: Destination<'_, M>,
    ) -> Io<Received> {
        let Some(incoming) = &mut self.incoming else { return Ok(Received::Fault) };
        let length = incoming.payload_bytes as usize;
        let place = match destination {
            Destination::Bytes(ref into) if into.len() != length => Err(Fault),
            Destination::Region { memory, offset } => cells_at(memory, offset, length),
            _ => Ok(None),
        };
        incoming.is_lost |= place.is_err();
        incoming.drain(read_buffer, &mut destination);
        if incoming.bytes_left() > 0 {
            let place = place.ok().flatten().filter(|_| !incoming.is_lost);
            incoming.read(socket, read_buffer, place)?;
            incoming.drain(read_buffer, &mut destination);
        }
        if incoming.bytes_left() > 0 {
            return Ok(Received::Partial);
        }
        let received = if incoming.is_lost { Received::Fault } else { Received::Whole };
        self.incoming = None;
        Ok(received)
    }
}
