//! What the core posts on a lane.

use crate::memory::{Atomic, Fault, Memory};

/// One unit of work. A lane finishes its work in the order in which it was posted.
#[derive(Debug)]
pub enum Work<'a, M> {
    /// Writes local memory to the peer. It is finished when the peer has acknowledged it, which does
    /// not prove that the peer's CPU or another lane can see it.
    Write {
        /// The bytes to send.
        from: Span,
        /// Where they go.
        to: Target,
    },
    /// Reads the peer's memory.
    Read {
        /// Where the bytes are.
        from: Target,
        /// Where they go.
        to: Span,
    },
    /// Updates an aligned word at the peer. The old value comes back in the event.
    Atomic {
        /// The word.
        at: Target,
        /// The update.
        atomic: Atomic,
    },
    /// Reads a word that the peer's driver has set aside for the purpose. When that has finished,
    /// the lane's earlier writes are in the peer's memory.
    Probe,
    /// Has the NIC beside a device read a byte of it, after the lane's earlier work. PCIe keeps a read
    /// behind writes only along the same path, so nothing less proves that those have reached the
    /// device. A rail that has no such path treats it as a [`Probe`](Self::Probe).
    DeviceProbe(DeviceByte),
    // With the two that carry bytes at the end, the compiler leaves them out of code for the others.
    /// A write whose bytes the driver copies during the call.
    WriteInline {
        /// The region that holds the bytes.
        memory: &'a M,
        /// Where they start in it.
        offset: u64,
        /// How many there are.
        length: u32,
        /// Where they go.
        to: Target,
    },
    /// Sends a message.
    Send {
        /// At most [`HEADER_BYTES_MAX`](super::HEADER_BYTES_MAX) bytes, copied during the call.
        header: &'a [u8],
        /// What follows the header.
        payload: Payload<'a, M>,
    },
}

/// Local memory as a NIC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Span {
    /// The first byte.
    pub address: u64,
    /// The number of bytes, which may be 0.
    pub length: u32,
    /// The region's local key on this rail.
    pub key: u32,
}

/// A place in the peer's memory as its NIC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Target {
    /// The first byte.
    pub address: u64,
    /// The region's remote key on the peer's rail.
    pub key: u32,
}

/// A byte of a device's memory, such as a GPU's, to which a lane has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum DeviceByte {
    /// The device is the peer's, and has had writes or atomics.
    Remote(Target),
    /// The device is on this side, and has had the responses to reads. The span is one byte long.
    Local(Span),
}

/// The body of a message.
#[derive(Debug)]
pub enum Payload<'a, M> {
    /// Bytes that the driver copies during the call.
    Bytes(&'a [u8]),
    /// Part of a region, which stays valid until the work has finished.
    Region {
        /// The region.
        memory: &'a M,
        /// Where the part starts.
        offset: u64,
        /// Its length.
        length: u32,
    },
}

impl<M: Memory> Payload<'_, M> {
    /// The number of bytes.
    pub const fn length(&self) -> usize {
        match *self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Region { length, .. } => length as usize,
        }
    }

    /// Copies the payload to the start of `buffer`.
    pub fn copy_to(&self, buffer: &mut [u8]) -> Result<(), Fault> {
        let buffer = buffer.get_mut(..self.length()).ok_or(Fault)?;
        match *self {
            Self::Bytes(bytes) => buffer.copy_from_slice(bytes),
            Self::Region { memory, offset, .. } => memory.read(offset, buffer)?,
        }
        Ok(())
    }
}

flags! {
    /// How a unit of work is posted.
    pub struct Mode: u8 {
        /// It starts only when the lane's earlier reads and atomics have finished, and a write also keeps
        /// [`FENCED_WRITE_AFTER_WRITE`](super::Ordered::FENCED_WRITE_AFTER_WRITE) if that is stated. Only
        /// a driver that states [`FENCE_BIT`](super::Ordered::FENCE_BIT) gets this.
        const FENCED = 1;
        /// It may be [finished](Posted::Finished) within the call, if events have counted all earlier
        /// work of the lane. Only native work gets this, and a driver is free to ignore it.
        const MAY_FINISH = 1 << 1;
    }
}

/// What has become of work that a driver has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Posted {
    /// An event will tell of it.
    Pending,
    /// It has finished, as [`Mode::MAY_FINISH`] allows, and no event counts it. The value is what an
    /// atomic found, and else 0.
    Finished(u64),
}

/// Why work was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Refusal {
    /// The lane has no room now, or is not open.
    Full,
    /// The work can never be posted: its memory could not be read, or it is beyond the driver's
    /// [`Abilities`](super::Abilities).
    Fault,
}

impl From<Fault> for Refusal {
    fn from(_: Fault) -> Self {
        Self::Fault
    }
}
