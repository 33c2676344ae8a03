//! An operation, or a piece of one, once it has been checked.

use crate::driver::Transfer;
use crate::index::{RegionIndex, RemoteIndex};
use crate::memory::Atomic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OperationKind {
    Put,
    Get,
    FetchAdd,
    CompareSwap,
}

impl OperationKind {
    #[inline(always)]
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

/// How an operation's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// The driver does it all.
    Native,
    /// The driver does it all, with the keys of [parts](super::parts) that are found for each piece.
    Parted,
    /// Natively, through a local bounce buffer.
    Staged,
    /// In messages.
    Software,
    /// Through bounce buffers at both ends, moved by the target.
    Rendezvous,
}

impl Method {
    /// Whether the driver moves the bytes straight between the two regions.
    #[inline(always)]
    pub const fn is_direct(self) -> bool {
        matches!(self, Self::Native | Self::Parted)
    }

    /// The units that one piece takes. The peer's core must be asked, and must answer.
    #[inline(always)]
    pub const fn units(self) -> u16 {
        if matches!(self, Self::Software | Self::Rendezvous) { 2 } else { 1 }
    }
}

/// What a [route](super::Route) is found again by. It is one word, so that it is copied as one.
#[derive(Clone, Copy, Debug, Eq)]
#[repr(C, align(8))]
pub(crate) struct RouteKey {
    pub remote: RemoteIndex,
    /// The local region. An atomic has none, and then this means nothing.
    pub local: RegionIndex,
    pub kind: OperationKind,
    pub method: Method,
}

impl PartialEq for RouteKey {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        const fn word(RouteKey { remote, local, kind, method }: RouteKey) -> u64 {
            remote.0 as u64 | (local.0 as u64) << 32 | (kind as u64) << 48 | (method as u64) << 56
        }
        word(*self) == word(*other)
    }
}

impl RouteKey {
    pub fn uses_region(self, index: RegionIndex) -> bool {
        self.local == index && !self.kind.is_atomic()
    }
}

/// Bytes that lie in a row in both memories. An atomic has its operands in place of a local range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Extent {
    pub local_offset: u64,
    pub remote_offset: u64,
    pub length: u64,
    pub path: RouteKey,
}

impl Extent {
    pub const NONE: Self = {
        let (remote, local) = (RemoteIndex(0), RegionIndex(0));
        let path = RouteKey { remote, local, kind: OperationKind::Get, method: Method::Native };
        Self { local_offset: 0, remote_offset: 0, length: 0, path }
    };

    #[inline(always)]
    pub const fn new(
        path: RouteKey,
        Transfer { local_offset, remote_offset, length }: Transfer,
    ) -> Self {
        Self { local_offset, remote_offset, length, path }
    }

    #[inline(always)]
    pub const fn ranges(&self) -> Transfer {
        let Self { local_offset, remote_offset, length, .. } = *self;
        Transfer { local_offset, remote_offset, length }
    }

    /// The update of an atomic.
    #[inline(always)]
    pub const fn update(&self) -> Atomic {
        match self.path.kind {
            OperationKind::FetchAdd => Atomic::FetchAdd(self.local_offset),
            _ => Atomic::CompareSwap { expected: self.length, desired: self.local_offset },
        }
    }

    /// The bytes that it reaches at the peer.
    #[inline(always)]
    pub const fn bytes(&self) -> u64 {
        if self.path.kind.is_atomic() { 8 } else { self.length }
    }

    /// Its first piece of at most `bytes_max`, and what is left after that. An atomic is one piece.
    #[inline(always)]
    pub const fn split(self, bytes_max: u64) -> (Self, Option<Self>) {
        if self.length <= bytes_max || self.path.kind.is_atomic() {
            return (self, None);
        }
        (Self { length: bytes_max, ..self }, Some(self.after(bytes_max)))
    }

    /// What is left of a transfer after its first `bytes`.
    #[inline(always)]
    pub const fn after(self, bytes: u64) -> Self {
        Self {
            local_offset: self.local_offset + bytes,
            remote_offset: self.remote_offset + bytes,
            length: self.length - bytes,
            path: self.path,
        }
    }
}
