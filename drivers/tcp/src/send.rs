//! Sending frames.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU8;

use memmap2::{Advice, MmapMut, MmapOptions, UncheckedAdvice};
use rustix::io::Result as Io;
use tidewire_channel::lane::tcp::{Front, PAYLOAD_BYTES_MAX};
use tidewire_core::driver::{Payload, Refusal};
use tidewire_core::memory::{Fault, Memory, cells_at, overlap};

use crate::socket::{Socket, part};

const BUFFER_BYTES: usize = 2 * PAYLOAD_BYTES_MAX as usize + KEPT_BYTES;
/// The part of the buffer whose pages an idle lane keeps.
const KEPT_BYTES: usize = 16 << 10;
/// The longest payload that is copied to the buffer. Up to here a copy costs less than another
/// `iovec`.
const COPIED_BYTES_MAX: usize = 2 << 10;
const PARTS_MAX: usize = 128;
/// The most messages that are unsent or unreported.
const UNITS_MAX: u16 = 4096;

/// A contiguous piece of the outgoing stream.
struct Segment<M> {
    /// The region that has the bytes. Without one, the buffer has them.
    lender: Option<M>,
    /// The offsets of what is unsent, in that region or in the buffer.
    unsent: Range<usize>,
    /// How many messages end in this part.
    units: u16,
}

/// Frames in order. Fronts and short payloads are copied to a buffer, which fills from its start
/// until all is sent. Long payloads stay in their regions, but the buffer keeps room for them, so
/// that a region can always be withdrawn.
pub(crate) struct SendBuffer<M> {
    buffer: MmapMut,
    parts: VecDeque<Segment<M>>,
    used_bytes: usize,
    lent_bytes: usize,
    /// How far the buffer has been used since it was trimmed.
    touched_bytes: usize,
    has_payload: bool,
    units: u16,
    finished: u16,
}

impl<M: Memory + Clone> SendBuffer<M> {
    pub fn new() -> io::Result<Self> {
        let buffer = MmapOptions::new().len(BUFFER_BYTES).no_reserve_swap().map_anon()?;
        // This fails only where there are no huge pages.
        _ = buffer.advise(Advice::NoHugePage);
        Ok(Self {
            buffer,
            parts: VecDeque::with_capacity(PARTS_MAX),
            used_bytes: 0,
            lent_bytes: 0,
            touched_bytes: 0,
            has_payload: false,
            units: 0,
            finished: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub const fn has_payload(&self) -> bool {
        self.has_payload
    }

    /// How many messages the kernel has taken since the last call.
    pub fn take_finished(&mut self) -> u16 {
        self.units -= self.finished;
        std::mem::take(&mut self.finished)
    }

    pub const fn has_finished(&self) -> bool {
        self.finished > 0
    }

    /// Queues a message. Memory that has no addresses is read now, while a fault can still refuse
    /// the message.
    pub fn post(&mut self, header: &[u8], payload: &Payload<'_, M>) -> Result<(), Refusal> {
        let length = payload.length();
        let front = Front::new(header, length).or(Err(Refusal::Fault))?;
        let (start, middle) = (self.used_bytes, self.used_bytes + front.length());
        if middle + self.lent_bytes + length > BUFFER_BYTES
            || self.parts.len() + 2 > PARTS_MAX
            || self.units == UNITS_MAX
        {
            return Err(Refusal::Full);
        }
        let loan = match *payload {
            Payload::Region { memory, offset, .. } if length > COPIED_BYTES_MAX => {
                cells_at(memory, offset, length)?.map(|_| (memory, offset as usize))
            }
            _ => None,
        };
        front.encode(&mut self.buffer[start..middle]);
        if let Some((memory, offset)) = loan {
            self.append(middle, 0);
            let (lender, unsent) = (Some(memory.clone()), offset..offset + length);
            self.parts.push_back(Segment { lender, unsent, units: 1 });
            self.lent_bytes += length;
        } else {
            payload.copy_to(&mut self.buffer[middle..])?;
            self.append(middle + length, 1);
        }
        self.has_payload |= length > 0;
        self.units += 1;
        Ok(())
    }

    /// Queues the buffer's bytes up to `end`.
    fn append(&mut self, end: usize, units: u16) {
        match self.parts.back_mut() {
            Some(last) if last.lender.is_none() && last.unsent.end == self.used_bytes => {
                last.unsent.end = end;
                last.units += units;
            }
            _ => {
                self.parts.push_back(Segment { lender: None, unsent: self.used_bytes..end, units })
            }
        }
        self.used_bytes = end;
        self.touched_bytes = self.touched_bytes.max(end);
    }

    /// Gives the socket as much as it takes, in one call.
    pub fn send(&mut self, socket: &Socket, is_held: bool) -> Io<()> {
        let mut sent = match self.parts.front() {
            None => 0,
            Some(Segment { lender: None, unsent, .. }) if self.parts.len() == 1 => {
                socket.write(&self.buffer[unsent.clone()], is_held)?
            }
            Some(_) => self.send_parts(socket)?,
        };
        while let Some(first) = self.parts.front_mut() {
            let taken = sent.min(first.unsent.len());
            first.unsent.start += taken;
            sent -= taken;
            self.lent_bytes -= if first.lender.is_some() { taken } else { 0 };
            if !first.unsent.is_empty() {
                return Ok(());
            }
            self.finished += first.units;
            self.parts.pop_front();
        }
        self.clear();
        Ok(())
    }

    fn send_parts(&self, socket: &Socket) -> Io<usize> {
        let place = |Segment { lender, unsent, .. }: &Segment<M>| match lender {
            Some(memory) => part(lent(memory, unsent).as_ptr().cast(), unsent.len()),
            None => part(self.buffer[unsent.clone()].as_ptr(), unsent.len()),
        };
        let mut parts: heapless::Vec<_, PARTS_MAX> = self.parts.iter().map(place).collect();
        // SAFETY: each part is in the buffer, or in the cells of its lender.
        unsafe { socket.write_parts(&mut parts) }
    }

    /// Drops all that is unsent.
    pub fn clear(&mut self) {
        self.parts.clear();
        (self.used_bytes, self.lent_bytes, self.has_payload) = (0, 0, false);
    }

    /// Copies what is unsent of the payloads that overlap `cells`, and lets their regions go.
    pub fn withdraw(&mut self, cells: &[AtomicU8]) -> Result<(), Fault> {
        for Segment { lender, unsent, .. } in &mut self.parts {
            let is_withdrawn = |memory: &mut M| overlap(lent(memory, unsent), cells);
            let Some(memory) = lender.take_if(is_withdrawn) else { continue };
            let copy = self.used_bytes..self.used_bytes + unsent.len();
            let offset = std::mem::replace(unsent, copy.clone()).start;
            (self.used_bytes, self.lent_bytes) = (copy.end, self.lent_bytes - copy.len());
            self.touched_bytes = self.touched_bytes.max(copy.end);
            memory.read(offset as u64, &mut self.buffer[copy])?;
        }
        Ok(())
    }

    /// Whether it holds more pages than an idle lane should.
    pub const fn has_spare_pages(&self) -> bool {
        self.touched_bytes > KEPT_BYTES
    }

    /// Gives the spare pages back to the kernel, if nothing is unsent.
    pub fn trim(&mut self) {
        if self.has_spare_pages() && self.is_empty() {
            // SAFETY: nothing borrows the buffer, and no byte of it is read before it is written again.
            _ = unsafe { self.buffer.unchecked_advise(UncheckedAdvice::DontNeed) };
            self.touched_bytes = 0;
        }
    }
}

/// The bytes of a part that stays in its region.
fn lent<'m>(memory: &'m impl Memory, offsets: &Range<usize>) -> &'m [AtomicU8] {
    &memory.cells().expect("a region keeps its cells")[offsets.clone()]
}
