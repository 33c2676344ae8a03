//! The registered memory of one lane.
//!
//! Any work that names the buffer's key can make the device write anywhere in it, at any time. So
//! it is only ever copied to and from, with volatile accesses, and nothing read there is trusted.

use crate::{INLINE_BYTES_MAX, RECEIVE_DEPTH, ReceivedFrame};
use core::ptr::NonNull;
use tidewire_core::driver::{Event, LaneId, PAYLOAD_BYTES_MIN, Payload, Refusal, Span, frame};
use tidewire_core::memory::{Fault, Memory};

const WORD_BYTES: usize = size_of::<u64>();

/// How many atomics can be unfinished. The memory begins with the word where probes land and the
/// words where atomics do. Then come the staging frames, and then the receive buffers.
const RESULTS: u8 = 64;
const RESULTS_OFFSET: usize = WORD_BYTES;
const FRAMES_OFFSET: usize = RESULTS_OFFSET + RESULTS as usize * WORD_BYTES;
const _: () = assert!(frame::BYTES.is_multiple_of(WORD_BYTES));

/// How many messages a lane has memory for. Each takes 1,088 bytes of its [`LaneBuffer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageRoom {
    receives: u8,
    sends: u8,
}

impl MessageRoom {
    /// The most room, which a lane has by default.
    pub const FULL: Self = Self { receives: RECEIVE_DEPTH as u8, sends: 8 };
    /// The least room with which notifications and software operations work.
    pub const LEAST: Self = Self { receives: 8, sends: 1 };
    /// No room, for a lane that carries only what the device does by itself.
    pub const NONE: Self = Self { receives: 0, sends: 0 };
    /// The room of a lane that uses a shared receive queue (SRQ). Its buffer fits a page.
    #[doc(hidden)]
    pub const SENDS_ONLY: Self = Self { receives: 0, sends: 3 };

    /// Room for 8 to 32 messages that have arrived, and 1 to 8 that are on their way out and too
    /// long to be inline. Returns `None` for other numbers.
    pub const fn new(receives: u8, sends: u8) -> Option<Self> {
        let fits = Self::LEAST.receives <= receives
            && receives <= Self::FULL.receives
            && Self::LEAST.sends <= sends
            && sends <= Self::FULL.sends;
        if fits { Some(Self { receives, sends }) } else { None }
    }

    /// How many receive buffers the lane keeps posted.
    pub const fn receives(self) -> u16 {
        self.receives as u16
    }

    /// The size of the lane's buffer.
    pub const fn buffer_bytes(self) -> usize {
        FRAMES_OFFSET + (self.sends + self.receives) as usize * frame::BYTES
    }
}

/// A ring of slots that are taken and given back in the same order. To keep it small, each call is
/// told how many slots there are.
#[derive(Clone, Copy, Debug, Default)]
struct SlotRing {
    oldest: u8,
    taken: u8,
}

impl SlotRing {
    #[inline]
    fn next_free(&self, count: u8) -> Option<usize> {
        (self.taken < count).then(|| usize::from((self.oldest + self.taken) % count))
    }

    #[inline]
    fn take(&mut self, count: u8) -> Option<usize> {
        self.next_free(count).inspect(|_| self.taken += 1)
    }

    #[inline]
    fn give_back(&mut self, count: u8) -> Option<usize> {
        self.taken = self.taken.checked_sub(1)?;
        let next = if self.oldest + 1 == count { 0 } else { self.oldest + 1 };
        Some(core::mem::replace(&mut self.oldest, next).into())
    }
}

const fn frame_offset(number: usize) -> usize {
    FRAMES_OFFSET + number * frame::BYTES
}

/// How a message goes out.
#[derive(Debug)]
pub enum Outgoing<'a> {
    /// The message is inline in the work request.
    Inline(&'a [u8]),
    /// The message is in a staging frame, which must be [released](LaneBuffer::release_frames)
    /// afterwards.
    Staged(Span),
}

/// A lane's receive buffers, staging frames for messages, and the words where atomics and probes
/// land.
#[derive(Debug)]
// With its padding, a lane of the direct driver would not fit two cache lines.
#[repr(Rust, packed(4))]
pub struct LaneBuffer {
    start: NonNull<u64>,
    address: u64,
    lkey: u32,
    room: MessageRoom,
    receiving: SlotRing,
    staging: SlotRing,
    results: SlotRing,
}

// SAFETY: the memory is this value's alone among CPUs, and belongs to no thread.
unsafe impl Send for LaneBuffer {}

impl LaneBuffer {
    /// The size of the memory, with the [most room](MessageRoom::FULL) for messages.
    pub const BYTES: usize = MessageRoom::FULL.buffer_bytes();
    /// The least scratch for [`frame`](Self::frame): it holds any inline message, and any header.
    pub const SCRATCH_BYTES_MIN: usize = (INLINE_BYTES_MAX as usize).next_multiple_of(WORD_BYTES);

    /// A buffer at `start`, which the device knows as `address` in a memory region (MR) with this
    /// `lkey`.
    ///
    /// # Safety
    ///
    /// `start` must be aligned, and point to [`Self::BYTES`] initialised bytes that only this value
    /// and the device access for as long as this value is used.
    pub unsafe fn new(start: NonNull<u64>, address: u64, lkey: u32) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::with_room(start, address, lkey, MessageRoom::FULL) }
    }

    /// Like [`new`](Self::new), with the given room for messages.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new), with [`MessageRoom::buffer_bytes`].
    pub unsafe fn with_room(
        start: NonNull<u64>,
        address: u64,
        lkey: u32,
        room: MessageRoom,
    ) -> Self {
        let (receiving, staging, results) = Default::default();
        Self { start, address, lkey, room, receiving, staging, results }
    }

    /// The room that it has for messages.
    pub const fn room(&self) -> MessageRoom {
        self.room
    }

    const fn receive_offset(&self, number: usize) -> usize {
        frame_offset(self.room.sends as usize + number)
    }

    /// The next receive buffer to post, until all of them are.
    pub fn next_receive(&mut self) -> Option<Span> {
        let number = self.receiving.take(self.room.receives)?;
        Some(self.span(self.receive_offset(number), frame::BYTES))
    }

    /// Moves the message in the oldest receive buffer to `received`, and returns the event that
    /// announces it. `length` comes from the CQE, and an impossible one makes an empty message.
    pub fn deliver(&mut self, lane: LaneId, length: u32, received: &mut ReceivedFrame) -> Event {
        let length = ReceivedFrame::checked_length(length);
        let (offset, length) = self
            .receiving
            .give_back(self.room.receives)
            .map_or((0, 0), |number| (self.receive_offset(number), length));
        received.fill(lane, length, |within| self.load(offset + within))
    }

    /// Frames a message in `scratch`, and stages it if it is longer than `inline_bytes_max`.
    ///
    /// The scratch is whole words, and at least [`Self::SCRATCH_BYTES_MIN`]. With less than
    /// [`frame::BYTES`], a long payload is read in several parts.
    pub fn frame<'a, M: Memory, const SCRATCH_BYTES: usize>(
        &mut self,
        header: &[u8],
        payload: &Payload<'_, M>,
        inline_bytes_max: u32,
        scratch: &'a mut [u8; SCRATCH_BYTES],
    ) -> Result<Outgoing<'a>, Refusal> {
        const {
            assert!(
                SCRATCH_BYTES >= Self::SCRATCH_BYTES_MIN
                    && SCRATCH_BYTES.is_multiple_of(WORD_BYTES)
            )
        };
        if payload.length() > PAYLOAD_BYTES_MIN {
            return Err(Refusal::Fault);
        }
        let front = frame::write::<M>(scratch, header, &Payload::Bytes(&[]))?;
        let length = front + payload.length();
        let mut end = length.min(SCRATCH_BYTES);
        read_part(payload, 0, &mut scratch[front..end])?;
        if length <= inline_bytes_max.min(INLINE_BYTES_MAX) as usize {
            return Ok(Outgoing::Inline(&scratch[..length]));
        }

        let offset = frame_offset(self.staging.next_free(self.room.sends).ok_or(Refusal::Full)?);
        let mut start = 0;
        loop {
            let (words, _) = scratch.as_chunks::<WORD_BYTES>();
            for (index, word) in words.iter().take((end - start).div_ceil(WORD_BYTES)).enumerate() {
                self.store(offset + start + index * WORD_BYTES, u64::from_ne_bytes(*word));
            }
            if end == length {
                break;
            }
            (start, end) = (end, length.min(end + SCRATCH_BYTES));
            read_part(payload, start - front, &mut scratch[..end - start])?;
        }
        self.staging.take(self.room.sends);
        Ok(Outgoing::Staged(self.span(offset, length)))
    }

    /// Frees the `count` oldest staging frames.
    pub fn release_frames(&mut self, count: u8) {
        for _ in 0..count {
            self.staging.give_back(self.room.sends);
        }
    }

    /// Reserves the word in which an atomic's result will land.
    pub fn next_result(&mut self) -> Result<Span, Refusal> {
        let number = self.results.take(RESULTS).ok_or(Refusal::Full)?;
        Ok(self.span(RESULTS_OFFSET + number * WORD_BYTES, WORD_BYTES))
    }

    /// The result of the oldest atomic, which has finished.
    pub fn take_result(&mut self) -> u64 {
        self.results
            .give_back(RESULTS)
            .map_or(0, |number| self.load(RESULTS_OFFSET + number * WORD_BYTES))
    }

    /// The word where the responses to probes land. Nobody reads it.
    pub fn probe_landing(&self) -> Span {
        self.span(0, WORD_BYTES)
    }

    fn span(&self, offset: usize, length: usize) -> Span {
        let address = self.address.wrapping_add(offset as u64);
        Span { address, length: length as u32, key: self.lkey }
    }

    fn load(&self, offset: usize) -> u64 {
        // SAFETY: callers stay within a slot, and slots are aligned and within the memory.
        unsafe { self.start.byte_add(offset).read_volatile() }
    }

    fn store(&mut self, offset: usize, word: u64) {
        // SAFETY: callers stay within a slot, and slots are aligned and within the memory.
        unsafe { self.start.byte_add(offset).write_volatile(word) }
    }
}

/// Fills `into` from a payload, from its byte `start` on.
fn read_part<M: Memory>(
    payload: &Payload<'_, M>,
    start: usize,
    into: &mut [u8],
) -> Result<(), Fault> {
    match *payload {
        Payload::Bytes(bytes) => into.copy_from_slice(&bytes[start..][..into.len()]),
        Payload::Region { memory, offset, .. } => {
            memory.read(offset.checked_add(start as u64).ok_or(Fault)?, into)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidewire_core::memory::Atomic;

    /// Memory of the given length, in which each byte is the low byte of its offset.
    struct Ramp(u64);

    impl Memory for Ramp {
        fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
            into.iter_mut().zip(offset..).for_each(|(byte, at)| *byte = at as u8);
            (offset + into.len() as u64 <= self.0).then_some(()).ok_or(Fault)
        }

        fn write(&self, _: u64, _: &[u8]) -> Result<(), Fault> {
            Err(Fault)
        }

        fn apply(&self, _: u64, _: Atomic) -> Result<u64, Fault> {
            Err(Fault)
        }
    }

    #[test]
    fn every_room_has_its_slots_side_by_side_within_its_bytes() {
        assert!(MessageRoom::SENDS_ONLY.buffer_bytes() <= 4096);
        let chosen = (0..40).flat_map(|receives| (0..10).map(move |sends| (receives, sends)));
        let chosen = chosen.filter_map(|(receives, sends)| MessageRoom::new(receives, sends));
        assert_eq!(chosen.clone().count(), 25 * 8);
        for room in chosen.chain([MessageRoom::NONE, MessageRoom::SENDS_ONLY]) {
            let mut words = [0_u64; LaneBuffer::BYTES / WORD_BYTES];
            // SAFETY: the words outlive the buffer, and nothing else uses them.
            let mut buffer =
                unsafe { LaneBuffer::with_room(NonNull::from(&mut words).cast(), 0, 0, room) };
            let payload = Payload::<Ramp>::Bytes(&[7; PAYLOAD_BYTES_MIN]);
            let stage = |buffer: &mut LaneBuffer| match buffer.frame(
                &[1; 63],
                &payload,
                0,
                &mut [0; frame::BYTES],
            ) {
                Ok(Outgoing::Staged(span)) => Some(span),
                _ => None,
            };
            let mut end = buffer.probe_landing().length.into();
            type Taker<'a> = &'a dyn Fn(&mut LaneBuffer) -> Option<Span>;
            let takers: [Taker; 3] =
                [&|buffer| buffer.next_result().ok(), &stage, &LaneBuffer::next_receive];
            for take in takers {
                while let Some(span) = take(&mut buffer) {
                    assert_eq!(span.address, end);
                    end += u64::from(span.length);
                }
            }
            assert_eq!(end, room.buffer_bytes() as u64);
            buffer.release_frames(1);
            let first = (room.sends > 0).then_some(FRAMES_OFFSET as u64);
            assert_eq!(
                [(); 2].map(|()| stage(&mut buffer).map(|span| span.address)),
                [first, None]
            );
        }
    }

    #[test]
    fn the_least_scratch_stages_whole_frames_and_a_fault_midway_takes_none() {
        let mut words = [0_u64; LaneBuffer::BYTES / WORD_BYTES];
        // SAFETY: the words outlive the buffer, and nothing else uses them.
        let mut buffer = unsafe { LaneBuffer::new(NonNull::from(&mut words).cast(), 0, 0) };
        let mut scratch = [0; LaneBuffer::SCRATCH_BYTES_MIN];
        let mut wanted = [0; frame::BYTES];
        for length in 0..=PAYLOAD_BYTES_MIN as u32 {
            let header = &[0xee; 63][..length as usize % 64];
            let short = Payload::Region { memory: &Ramp(u64::from(length) + 2), offset: 3, length };
            assert_eq!(buffer.frame(header, &short, 0, &mut scratch).err(), Some(Refusal::Fault));

            let payload = Payload::Region { memory: &Ramp(u64::MAX), offset: 3, length };
            let Ok(Outgoing::Staged(span)) = buffer.frame(header, &payload, 0, &mut scratch) else {
                panic!("{length} bytes were not staged");
            };
            let offsets = (span.address as usize..).step_by(WORD_BYTES);
            let staged = offsets.flat_map(|offset| buffer.load(offset).to_ne_bytes());
            let whole = frame::write(&mut wanted, header, &payload).unwrap();
            assert!(staged.take(span.length as usize).eq(wanted[..whole].iter().copied()));
            buffer.release_frames(1);
        }
    }
}
