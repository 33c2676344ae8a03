//! The messages that one end of a lane reads from the other's [outbox](crate::shared::outbox).

use crate::lane::copy_tuner::{CopyMethod, CopyTuner, TUNED_BYTES_MIN};
use crate::shared::outbox::{Outbox, PAYLOAD_BYTES_MAX, Stamp};
use crate::sys::copy::{WORD_BYTES, copy_bytes, copy_out, stream_bytes};
use crate::sys::mapping::acquire;
use crate::sys::pull::{Process, PullError};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, fence};
use std::time::Instant;
use tidewire_core::driver::{Destination, Message, Received};
use tidewire_core::memory::{Fault, Memory, cells_at};

/// The peer's outbox holds something that no correct peer writes.
pub(crate) struct CorruptOutbox;

pub(crate) struct Receiver {
    received: u64,
    /// The message that has been announced.
    current: Option<Stamp>,
    /// The peer's process, while this side can pull from it.
    process: Option<Process>,
    /// Whether the current message could not be pulled, and waits to be recalled.
    is_stalled: bool,
    /// The last value of the peer's `awaited` for which it has been alerted.
    alerted: u64,
    tuner: CopyTuner,
}

impl Receiver {
    pub const fn new(process: Option<Process>) -> Self {
        Self {
            received: 0,
            current: None,
            process,
            is_stalled: false,
            alerted: 0,
            tuner: CopyTuner::NEW,
        }
    }

    pub const fn pulls(&self) -> bool {
        self.process.is_some()
    }

    /// Whether a message waits. If so, it is the current one until it is received.
    pub fn peek(&mut self, theirs: &Outbox) -> Result<bool, CorruptOutbox> {
        let stamp = Stamp(acquire(&theirs.slot(self.received + 1).stamp));
        if self.current.is_none() && stamp.is_numbered(self.received + 1) {
            if stamp.payload_bytes() > PAYLOAD_BYTES_MAX {
                return Err(CorruptOutbox);
            }
            self.current = Some(stamp);
        }
        self.is_stalled = self.is_stalled && !self.is_recalled(theirs);
        Ok(self.current.is_some() && !self.is_stalled)
    }

    fn is_recalled(&self, theirs: &Outbox) -> bool {
        acquire(&theirs.recalled.0) > self.received
    }

    /// Whether the peer waits for room that has been made since it was last alerted.
    pub fn has_made_room(&mut self, theirs: &Outbox) -> bool {
        if self.current.is_none() {
            // Pairs with the fence of a sender that has found no room.
            fence(SeqCst);
        }
        let awaited = theirs.awaited.0.load(Relaxed);
        let is_due = self.alerted < awaited && awaited <= self.received;
        self.alerted = if is_due { awaited } else { self.alerted };
        is_due
    }

    pub fn message(&self, theirs: &Outbox) -> Message {
        let mut message = Message::default();
        if let Some(stamp) = self.current {
            _ = message.header.resize_default(stamp.header_bytes());
            copy_out(theirs.slot(self.received + 1).header(stamp), &mut message.header);
            message.payload_bytes = stamp.payload_bytes() as u32;
        }
        message
    }

    /// Receives the current message, and frees its slot. Returns [`Received::Partial`] if the
    /// payload could not be pulled: the caller must then alert the peer, which recalls it.
    /// `scratch` has room for any payload.
    pub fn receive<M: Memory>(
        &mut self,
        outboxes @ [ours, _]: [&Outbox; 2],
        to: Destination<'_, M>,
        scratch: &mut [u8],
    ) -> Received {
        let Some(stamp) = self.current else { return Received::Fault };
        let length = stamp.payload_bytes();
        let mut fetch = |into: &[AtomicU8]| self.fetch(outboxes, stamp, into);
        let received = match to {
            Destination::Discard => Received::Whole,
            Destination::Bytes(bytes) if bytes.len() != length => Received::Fault,
            Destination::Bytes(bytes) => fetch(as_cells(bytes)),
            Destination::Region { memory, offset } => match cells_at(memory, offset, length) {
                Err(Fault) => Received::Fault,
                // A payload of one word goes through the region's own `write`, which stores it in
                // one piece.
                Ok(Some(cells)) if length != WORD_BYTES => fetch(cells),
                Ok(_) => match fetch(as_cells(&mut scratch[..length])) {
                    Received::Whole => to.store(&scratch[..length]),
                    other => other,
                },
            },
        };
        self.is_stalled = received == Received::Partial;
        if !self.is_stalled {
            (self.current, self.received) = (None, self.received + 1);
            ours.taken.0.store(self.received, Release);
        }
        received
    }

    /// Copies the current message's payload to `into`, which has the same length.
    fn fetch(&mut self, [ours, theirs]: [&Outbox; 2], stamp: Stamp, into: &[AtomicU8]) -> Received {
        let slot = theirs.slot(self.received + 1);
        let is_pulled = stamp.is_lent() && !stamp.is_inline() && !self.is_recalled(theirs);
        let is_tuned = into.len() >= TUNED_BYTES_MIN;
        let method = match is_pulled {
            true => CopyMethod::Pull,
            false if is_tuned => self.tuner.method_of_copying(),
            false => CopyMethod::Copy,
        };
        let began = (is_tuned && self.tuner.is_running()).then(Instant::now);
        if is_pulled {
            let process = self.process.ok_or(PullError::Refused);
            let pulled = process.and_then(|it| it.pull(slot.source(), into, &ours.pulling.0));
            if pulled == Err(PullError::Refused) {
                self.process = None;
                ours.can_pull.0.store(0, Release);
            }
            if pulled.is_err() {
                return Received::Partial;
            }
        } else {
            let Some(room) = theirs.room(slot, stamp) else { return Received::Fault };
            let copy = if method == CopyMethod::Stream { stream_bytes } else { copy_bytes };
            // SAFETY: both are cells of the payload's length, and a destination is writable.
            unsafe { copy(room.as_ptr().cast(), into.as_ptr().cast_mut().cast(), room.len()) };
        }
        if is_tuned {
            // A plain copy returns before its stores have ended.
            let time = began.inspect(|_| fence(SeqCst)).map(|began| began.elapsed());
            self.tuner.note(method, into.len() as u64, time);
            let wants_copies = self.tuner.wants_copies().into();
            // The sender reads this line for each long payload.
            if ours.wants_copies.0.load(Relaxed) != wants_copies {
                ours.wants_copies.0.store(wants_copies, Relaxed);
            }
        }
        Received::Whole
    }
}

fn as_cells(bytes: &mut [u8]) -> &[AtomicU8] {
    // SAFETY: the two types have one layout, and the bytes are borrowed mutably for as long.
    unsafe { std::slice::from_raw_parts(bytes.as_mut_ptr().cast(), bytes.len()) }
}
