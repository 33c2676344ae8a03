//! Frames on their way in. All lanes read into one buffer, which one lane has until it is empty.

use rustix::io::Result as Io;
use tidewire_core::driver::{Destination, HEADER_BYTES_MAX, Message, PAYLOAD_BYTES_MIN, Received};
use tidewire_core::memory::Fault;

use crate::error::GARBAGE;
use crate::memory::{Direct, locate};
use crate::socket::{Socket, part};
use crate::wire::Front;

const BUFFER_BYTES: usize = 64 << 10;
/// A payload up to this long is stored in one piece, so that nobody sees half of a word.
const WHOLE_BYTES_MAX: usize = PAYLOAD_BYTES_MIN;
/// After a payload this long another is likely, which is worth a system call of its own,
const BULK_BYTES_MIN: usize = 16 << 10;
/// so no more than this is read ahead.
const GLIMPSE_BYTES: usize = 256;
/// How much is read beyond one read for each lane, before the other lanes and the core get a turn.
const ROUND_BYTES: usize = 1 << 20;

/// The buffer that the lanes share.
pub(crate) struct Intake {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    round_bytes_left: usize,
    /// Whether the last read got all that it asked for.
    is_brimming: bool,
}

impl Intake {
    pub fn new() -> Self {
        let buffer = vec![0; BUFFER_BYTES].into();
        Self { buffer, start: 0, end: 0, round_bytes_left: 0, is_brimming: false }
    }

    pub const fn begin_round(&mut self) {
        self.round_bytes_left = ROUND_BYTES;
    }

    /// Empties it for another lane. Returns whether the last should read again in this round.
    pub const fn release(&mut self) -> bool {
        (self.start, self.end) = (0, 0);
        std::mem::replace(&mut self.is_brimming, false) && self.round_bytes_left > 0
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn note_read(&mut self, count: usize, wanted: usize) {
        self.is_brimming = count == wanted;
        self.round_bytes_left = self.round_bytes_left.saturating_sub(count.max(BUFFER_BYTES));
    }
}

/// A message whose front has been read.
struct Arrival {
    /// Padded, since copying a fixed length is quicker.
    header: [u8; HEADER_BYTES_MAX],
    header_bytes: u8,
    payload_bytes: u32,
    done_bytes: usize,
    /// Whether part of it could not be stored, so that the rest is dropped.
    is_lost: bool,
}

impl Arrival {
    const fn bytes_left(&self) -> usize {
        self.payload_bytes as usize - self.done_bytes
    }

    /// Stores what the intake has of the payload.
    fn drain<M: Direct>(&mut self, intake: &mut Intake, destination: &mut Destination<'_, M>) {
        let bytes = &intake.unread()[..self.bytes_left().min(intake.unread().len())];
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
        intake.start += bytes.len();
    }

    /// Reads once: the rest of the payload straight to `place` if there is one, and what follows to
    /// the intake, which is empty.
    ///
    /// # Safety
    ///
    /// The kernel must be free to write a whole payload at `place`.
    unsafe fn read(
        &mut self,
        socket: &Socket,
        intake: &mut Intake,
        place: Option<*mut u8>,
    ) -> Io<()> {
        let ahead = match self.payload_bytes as usize {
            _ if intake.round_bytes_left == 0 => 0,
            BULK_BYTES_MIN.. => GLIMPSE_BYTES,
            _ => BUFFER_BYTES,
        };
        let direct = place.map_or(0, |_| self.bytes_left());
        let buffered = (self.bytes_left() - direct + ahead).min(BUFFER_BYTES);
        let rest = place.unwrap_or_default().wrapping_add(self.done_bytes);
        let mut parts = [part(rest, direct), part(intake.buffer.as_mut_ptr(), buffered)];
        // SAFETY: the caller answers for the first part, and the second is within the buffer.
        let count = unsafe { socket.read_parts(&mut parts[usize::from(place.is_none())..]) }?;
        self.done_bytes += count.min(direct);
        (intake.start, intake.end) = (0, count.saturating_sub(direct));
        intake.note_read(count, direct + buffered);
        Ok(())
    }
}

/// One lane's place in its stream.
#[derive(Default)]
pub(crate) struct Inbox {
    /// The start of a frame that cannot be announced yet.
    scrap: heapless::Vec<u8, { Front::BYTES_MAX + WHOLE_BYTES_MAX }>,
    arrival: Option<Arrival>,
    expects_bulk: bool,
}

impl Inbox {
    /// The message that was announced and is not gone.
    pub fn message(&self) -> Option<Message> {
        let arrival = self.arrival.as_ref()?;
        let mut header = heapless::Vec::from_array(arrival.header);
        header.truncate(arrival.header_bytes.into());
        Some(Message { header, payload_bytes: arrival.payload_bytes })
    }

    /// The length of that message's payload.
    pub fn payload_bytes(&self) -> Option<u32> {
        self.arrival.as_ref().map(|arrival| arrival.payload_bytes)
    }

    /// Reads into the empty intake, between messages. Returns whether anything came.
    pub fn fill(&mut self, socket: &Socket, intake: &mut Intake) -> Io<bool> {
        let kept = self.scrap.len();
        let wanted = if self.expects_bulk { GLIMPSE_BYTES } else { BUFFER_BYTES - kept };
        let count = socket.read(&mut intake.buffer[kept..][..wanted])?;
        if count > 0 {
            intake.buffer[..kept].copy_from_slice(&self.scrap);
            intake.end = kept + count;
            intake.note_read(count, wanted);
            self.scrap.clear();
            self.expects_bulk &= count < wanted;
        }
        Ok(count > 0)
    }

    /// Returns whether there is a message to announce. If not, the intake can be released.
    pub fn advance(&mut self, intake: &mut Intake) -> Io<bool> {
        let unread = intake.unread();
        if let Some(arrival) = &self.arrival {
            return Ok(!unread.is_empty() || arrival.bytes_left() == 0);
        }
        let is_due = |front: &Front| {
            let length = front.payload_bytes as usize;
            length > WHOLE_BYTES_MAX || front.length() + length <= unread.len()
        };
        let Some(front) = Front::decode(unread).or(Err(GARBAGE))?.filter(is_due) else {
            return self.scrap.extend_from_slice(unread).map(|()| false).or(Err(GARBAGE));
        };
        let arrival = self.arrival.insert(Arrival {
            header: [0; _],
            header_bytes: front.header.len() as u8,
            payload_bytes: front.payload_bytes,
            done_bytes: 0,
            is_lost: false,
        });
        arrival.header[..front.header.len()].copy_from_slice(front.header);
        if front.payload_bytes > 0 {
            self.expects_bulk = front.payload_bytes as usize >= BULK_BYTES_MIN;
        }
        intake.start += front.length();
        Ok(true)
    }

    /// Stores as much of the announced message as the intake and one more read give.
    pub fn receive<M: Direct>(
        &mut self,
        socket: &Socket,
        intake: &mut Intake,
        mut destination: Destination<'_, M>,
    ) -> Io<Received> {
        let Some(arrival) = &mut self.arrival else { return Ok(Received::Fault) };
        let length = arrival.payload_bytes as usize;
        let place = match &destination {
            Destination::Bytes(into) if into.len() != length => Err(Fault),
            Destination::Region { memory, offset } => locate(*memory, *offset, length),
            _ => Ok(None),
        };
        arrival.is_lost |= place.is_err();
        arrival.drain(intake, &mut destination);
        if arrival.bytes_left() > 0 {
            let place = place.ok().flatten().filter(|_| !arrival.is_lost);
            // SAFETY: the payload was located in a region that `destination` keeps alive.
            unsafe { arrival.read(socket, intake, place) }?;
            arrival.drain(intake, &mut destination);
        }
        if arrival.bytes_left() > 0 {
            return Ok(Received::Partial);
        }
        let received = if arrival.is_lost { Received::Fault } else { Received::Whole };
        self.arrival = None;
        Ok(received)
    }
}
