//! The record of one unit of work that a driver or the peer's core has.

use crate::collections::Sequence;
use crate::index::{BatchIndex, RequestIndex, TaskIndex};
use crate::region::{BounceBuffer, Extent, RouteKey};
use crate::request::{Requests, Stamp};
use crate::staging::Stage;

/// Who waits for a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Owner {
    /// Only the endpoint: it is a silent operation, and has no other record.
    Silent,
    /// An operation with a completion, of which it is the one native piece.
    Operation(RequestIndex),
    /// Any other request.
    Request(RequestIndex),
    Tasks(Tasks),
    /// The seal of a batch.
    Seal(BatchIndex),
    /// A fence or a close.
    Fence,
    /// The peer's rendezvous with this number.
    Peer(Sequence),
    /// None any more: it is a software piece whose tasks have ended at their deadline. A put may still land.
    Expired {
        is_put: bool,
    },
    Nobody,
}

/// The tasks in a row that share a slice. They take half a word, so that an owner has no padding to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tasks(u32);

impl Tasks {
    /// A worker has few enough tasks for the number of one to fit.
    const FIRST_BITS: u32 = 24;

    #[inline(always)]
    pub const fn new(first: TaskIndex, count: u16) -> Self {
        Self(first.0 | (count as u32 - 1) << Self::FIRST_BITS)
    }

    #[inline(always)]
    pub const fn first(self) -> TaskIndex {
        TaskIndex(self.0 % (1 << Self::FIRST_BITS))
    }

    #[inline(always)]
    pub const fn count(self) -> u32 {
        (self.0 >> Self::FIRST_BITS) + 1
    }
}

impl Owner {
    #[inline(always)]
    pub const fn request(self) -> Option<RequestIndex> {
        match self {
            Self::Operation(index) | Self::Request(index) => Some(index),
            _ => None,
        }
    }
}

/// What a unit does for its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Role {
    /// It is a piece that the driver carries out.
    Native,
    /// It is a piece that the driver carries out on a bounce buffer.
    Staged(BounceBuffer),
    /// It is a piece that the peer's core must acknowledge, with the buffer of a rendezvous.
    Software(Option<BounceBuffer>),
    /// It is a probe or a notification.
    Marker,
    /// It is the message that asks the peer's core for a piece or a probe.
    Ask,
    /// It is a piece of a put from staged memory, which has not been sent.
    Loading(Stage),
    /// It is a software piece whose bytes the peer takes from this stage, or brings to it.
    Through(Stage),
    /// It is a piece of a get, whose bytes are on their way from this stage to their place.
    Landing(Stage),
    /// It is a piece that has failed, and waits behind one that is landing.
    Failed,
}

/// It has all that posting its piece again takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unit {
    pub owner: Owner,
    pub role: Role,
    pub stamp: Stamp,
    /// The regions that it uses, if any, and where.
    pub path: Option<RouteKey>,
    pub local_offset: u64,
    pub remote_offset: u64,
    pub length: u32,
}

static_assertions::assert_eq_size!(Unit, [u8; 48]);

impl Unit {
    /// A message or a probe whose end means nothing.
    pub const UNOWNED: Self = Self::marker(Owner::Nobody, Stamp::NONE);

    /// The unit of a piece, which is no longer than a lane takes.
    #[inline(always)]
    pub const fn piece(owner: Owner, role: Role, stamp: Stamp, extent: &Extent) -> Self {
        let &Extent { local_offset, remote_offset, path, .. } = extent;
        let length = extent.bytes() as u32;
        Self { owner, role, stamp, path: Some(path), local_offset, remote_offset, length }
    }

    #[inline(always)]
    pub const fn marker(owner: Owner, stamp: Stamp) -> Self {
        let role = Role::Marker;
        Self { owner, role, stamp, path: None, local_offset: 0, remote_offset: 0, length: 0 }
    }

    /// Whether it is a piece of an operation or a task of this side's.
    #[inline(always)]
    pub const fn is_piece(&self) -> bool {
        self.path.is_some() && !matches!(self.role, Role::Marker | Role::Ask)
    }

    /// Whether it is part of a put or a get, other than the message that asks for one.
    pub fn is_transfer(&self) -> bool {
        !matches!(self.role, Role::Ask) && self.path.is_some_and(|path| !path.kind.is_atomic())
    }

    pub fn is_atomic(&self) -> bool {
        self.is_piece() && !self.is_transfer()
    }

    /// The bytes of a piece of a put or a get.
    pub fn extent(&self) -> Option<Extent> {
        let Self { local_offset, remote_offset, .. } = *self;
        Some(Extent { local_offset, remote_offset, length: self.length.into(), path: self.path? })
    }

    pub const fn buffer(&self) -> Option<BounceBuffer> {
        match self.role {
            Role::Staged(buffer) => Some(buffer),
            Role::Software(buffer) => buffer,
            _ => None,
        }
    }

    #[inline(always)]
    pub const fn stage(&self) -> Option<Stage> {
        match self.role {
            _ if !crate::HAS_STAGING => None,
            Role::Loading(stage) | Role::Through(stage) | Role::Landing(stage) => Some(stage),
            _ => None,
        }
    }

    /// The ask that its owner counts, if it is a software piece that has not been sent.
    #[inline(always)]
    pub fn unsent_ask(&self) -> Option<Self> {
        let is_loading = crate::HAS_STAGING && matches!(self.role, Role::Loading(_));
        let has_ask = is_loading && self.path.is_some_and(|path| path.method.units() == 2);
        has_ask.then_some(Self { role: Role::Ask, ..*self })
    }

    /// Records the value that it has found, if it is an atomic with a request.
    #[inline]
    pub fn note_fetched(&self, requests: &mut Requests, value: u64) {
        if let (Some(index), true) = (self.owner.request(), self.is_atomic()) {
            requests[index].set_fetched(value);
        }
    }

    /// What tells it from other units, however often it is posted.
    pub const fn id(&self) -> UnitId {
        UnitId(self.stamp.serial, self.owner, self.local_offset, self.is_piece())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UnitId(Sequence, Owner, u64, bool);

impl UnitId {
    pub const fn serial(self) -> Sequence {
        self.0
    }
}
