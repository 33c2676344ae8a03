//! One unit of posted work, and the rules of order between two of them.

use tidewire_core::driver::{DeviceByte, Native, Ordered, Refusal, Span, Target, Work, frame};
use tidewire_core::memory::{Atomic, Memory};

use crate::{Mishap, Profile};

/// The bytes of a write that the network holds a copy of.
pub(crate) type Bytes = heapless::Vec<u8, { Profile::INLINE_BYTES_MAX }>;
/// A message.
pub(crate) type Frame = heapless::Vec<u8, { frame::BYTES }>;

/// `length` zeros, if they fit.
pub(crate) fn zeros<const CAPACITY: usize>(length: usize) -> Option<heapless::Vec<u8, CAPACITY>> {
    heapless::Vec::from_slice([0; frame::BYTES].get(..length)?).ok()
}

/// What is left to do of some [`Work`].
#[expect(clippy::large_enum_variant, reason = "there is no heap to box it in")]
#[derive(Clone)]
pub(crate) enum StoredWork {
    Write {
        from: Span,
        to: Target,
    },
    WriteInline {
        bytes: Bytes,
        to: Target,
    },
    Read {
        from: Target,
        to: Span,
    },
    Atomic {
        at: Target,
        atomic: Atomic,
    },
    Probe,
    DeviceProbe(DeviceByte),
    /// A message, whose frame the lane's queue keeps.
    Send,
}

impl StoredWork {
    /// Copies what `work` borrows, except for a message.
    pub fn new<M: Memory>(work: &Work<'_, M>) -> Result<Self, Refusal> {
        Ok(match *work {
            Work::Write { from, to } => Self::Write { from, to },
            Work::WriteInline { memory, offset, length, to } => {
                let mut bytes: Bytes = zeros(length as usize).ok_or(Refusal::Fault)?;
                memory.read(offset, &mut bytes)?;
                Self::WriteInline { bytes, to }
            }
            Work::Read { from, to } => Self::Read { from, to },
            Work::Atomic { at, atomic } => Self::Atomic { at, atomic },
            Work::Probe => Self::Probe,
            Work::DeviceProbe(byte) => Self::DeviceProbe(byte),
            Work::Send { .. } => Self::Send,
        })
    }

    /// Forgets the first `length` bytes of a transfer, and says whether that was all of it.
    #[inline]
    pub fn advance(&mut self, length: u32) -> bool {
        let (Self::Write { from: span, to: target } | Self::Read { from: target, to: span }) = self
        else {
            return true;
        };
        span.address = span.address.wrapping_add(length.into());
        target.address = target.address.wrapping_add(length.into());
        span.length -= length;
        span.length == 0
    }

    /// Whether later work with the fence bit waits for this work.
    pub const fn awaits_reply(&self) -> bool {
        matches!(self, Self::Read { .. } | Self::Atomic { .. } | Self::Probe | Self::DeviceProbe(_))
    }
}

/// Whether a port with `profile` can ever take `work`.
pub(crate) fn is_within<M: Memory>(profile: &Profile, work: &Work<'_, M>, fenced: bool) -> bool {
    let abilities = profile.abilities();
    let (native, length, limit) = match *work {
        Work::Write { from: span, .. } | Work::Read { to: span, .. } => {
            (Native::TRANSFERS, span.length as usize, abilities.transfer_bytes_max)
        }
        Work::WriteInline { length, .. } => {
            (Native::TRANSFERS, length as usize, abilities.inline_bytes_max)
        }
        Work::Atomic { .. } => (Native::ATOMICS, 0, 0),
        Work::Probe | Work::DeviceProbe(_) => (Native::TRANSFERS, 0, 0),
        Work::Send { ref payload, .. } => {
            (Native::empty(), payload.length(), abilities.payload_bytes_max)
        }
    };
    abilities.native.contains(native)
        && length <= limit as usize
        && (!fenced || abilities.ordered.contains(Ordered::FENCE_BIT))
}

/// All that matters about work for its order.
#[derive(Clone, Copy)]
pub(crate) enum OrderClass {
    Write {
        relaxed: bool,
    },
    Message,
    /// A read, which is relaxed if its local region is.
    Read {
        relaxed: bool,
    },
    Probe,
    Atomic,
}

impl OrderClass {
    /// The mishap by which this work may take effect before `earlier`, if it may. The queue deals
    /// with the fence bit.
    pub fn passing(self, earlier: Self, ordered: Ordered) -> Option<Mishap> {
        use OrderClass::*;
        let unless = |order, mishap| (!ordered.contains(order)).then_some(mishap);
        match (earlier, self) {
            (_, Probe) | (Message, Message) => None,
            (Read { relaxed: false } | Probe, Read { relaxed: false }) => {
                unless(Ordered::READ_AFTER_READ, Mishap::Overtaking)
            }
            (Read { .. } | Probe | Atomic, _) => Some(Mishap::Overtaking),
            (Write { relaxed: one }, Write { relaxed: other }) if one || other => {
                Some(Mishap::Reordering)
            }
            (_, Write { .. } | Message) => unless(Ordered::WRITE_AFTER_WRITE, Mishap::Reordering),
            (_, Read { .. }) => unless(Ordered::READ_AFTER_WRITE, Mishap::Reordering),
            (_, Atomic) => unless(Ordered::ATOMIC_AFTER_WRITE, Mishap::Reordering),
        }
    }
}
