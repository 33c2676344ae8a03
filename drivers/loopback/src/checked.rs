//! Checking work as the two NICs would, and what it does once it has passed.

use tidewire_core::driver::{Cause, DeviceByte, Target};
use tidewire_core::memory::{Atomic, Fault, Memory, Rights};

use crate::PortId;
use crate::regions::{CheckedRange, MemoryPath, Regions};
use crate::unit::{Bytes, OrderClass, StoredWork, zeros};

/// Where the bytes of a write are.
pub(crate) enum WriteSource<'a, M> {
    Inline(&'a [u8]),
    Region(CheckedRange<'a, M>),
}

impl<M> WriteSource<'_, M> {
    const fn path(&self) -> MemoryPath {
        if let Self::Region(place) = self { place.path } else { None }
    }
}

impl<M: Memory> WriteSource<'_, M> {
    /// A copy of the first `length` bytes, which fit in [`Bytes`].
    pub fn fetch(&self, length: u32) -> Result<Bytes, Fault> {
        let mut bytes: Bytes = zeros(length as usize).ok_or(Fault)?;
        match self {
            Self::Inline(inline) => bytes.copy_from_slice(inline),
            Self::Region(place) => place.memory.read(place.offset, &mut bytes)?,
        }
        Ok(bytes)
    }

    pub fn copy_to(&self, to: &CheckedRange<'_, M>, length: u32) -> Result<(), Fault> {
        match self {
            Self::Inline(inline) => to.memory.write(to.offset, inline),
            Self::Region(from) => from.memory.copy_to(from.offset, to.memory, to.offset, length),
        }
    }
}

/// Work whose keys, ranges and rights are good.
pub(crate) enum CheckedWork<'a, M> {
    Write {
        from: WriteSource<'a, M>,
        to: CheckedRange<'a, M>,
        target: Target,
        length: u32,
    },
    Read {
        from: WriteSource<'a, M>,
        to: CheckedRange<'a, M>,
        /// The destination `to` again, as an address with its lkey.
        target: Target,
        length: u32,
    },
    Atomic {
        word: CheckedRange<'a, M>,
        target: Target,
        atomic: Atomic,
    },
    Message,
    /// A probe that takes these paths to memory, at the origin and at the peer.
    DeviceProbe([MemoryPath; 2]),
    /// A plain probe, or a transfer of no bytes.
    Empty(OrderClass),
}

impl<'a, M> CheckedWork<'a, M> {
    /// Checks `stored` on its way from the port `origin` to the port `peer`.
    #[inline]
    pub fn of<const N: usize>(
        stored: &'a StoredWork,
        (origin, peer): (PortId, PortId),
        regions: &'a Regions<M, N>,
    ) -> Result<Self, Cause> {
        let local = |span| regions.local(origin, span).ok_or(Cause::LocalAccess);
        let remote = |target, length, right| {
            regions.remote(peer, target, length, right).ok_or(Cause::RemoteAccess)
        };
        let write = |from, target, length| {
            Ok(Self::Write { from, to: remote(target, length, Rights::WRITE)?, target, length })
        };
        let empty_write = Ok(Self::Empty(OrderClass::Write { relaxed: false }));
        match *stored {
            StoredWork::Write { from, .. } if from.length == 0 => empty_write,
            StoredWork::Write { from, to } => {
                write(WriteSource::Region(local(from)?), to, from.length)
            }
            StoredWork::WriteInline { ref bytes, .. } if bytes.is_empty() => empty_write,
            StoredWork::WriteInline { ref bytes, to } => {
                write(WriteSource::Inline(bytes), to, bytes.len() as u32)
            }
            StoredWork::Read { to, .. } if to.length == 0 => {
                Ok(Self::Empty(OrderClass::Read { relaxed: false }))
            }
            StoredWork::Read { from, to } => {
                let from = WriteSource::Region(remote(from, to.length, Rights::READ)?);
                let target = Target { address: to.address, key: to.key };
                Ok(Self::Read { from, to: local(to)?, target, length: to.length })
            }
            StoredWork::Atomic { at, .. } if !at.address.is_multiple_of(8) => {
                Err(Cause::RemoteRequest)
            }
            StoredWork::Atomic { at, atomic } => {
                Ok(Self::Atomic { word: remote(at, 8, Rights::ATOMIC)?, target: at, atomic })
            }
            StoredWork::Probe => Ok(Self::Empty(OrderClass::Probe)),
            StoredWork::DeviceProbe(DeviceByte::Local(span)) => {
                Ok(Self::DeviceProbe([local(span)?.path, None]))
            }
            StoredWork::DeviceProbe(DeviceByte::Remote(target)) => {
                Ok(Self::DeviceProbe([None, remote(target, 1, Rights::READ)?.path]))
            }
            StoredWork::Send => Ok(Self::Message),
        }
    }

    /// The paths on which this work pushes earlier writes to memory, at the origin and at the peer.
    pub const fn paths(&self) -> [MemoryPath; 2] {
        match self {
            Self::Write { from, to, .. } => [from.path(), to.path],
            Self::Read { from, .. } => [None, from.path()],
            Self::Atomic { word, .. } => [None, word.path],
            Self::DeviceProbe(paths) => *paths,
            Self::Message | Self::Empty(_) => [None; 2],
        }
    }

    pub const fn class(&self) -> OrderClass {
        match self {
            Self::Write { to, .. } => OrderClass::Write { relaxed: to.relaxed },
            Self::Read { to, .. } => OrderClass::Read { relaxed: to.relaxed },
            Self::DeviceProbe(_) => OrderClass::Probe,
            Self::Atomic { .. } => OrderClass::Atomic,
            Self::Message => OrderClass::Message,
            Self::Empty(class) => *class,
        }
    }
}
