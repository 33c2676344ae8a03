//! The handles that a worker gives out.
//!
//! Each is a slot's index and a 44-bit generation. One whose object is gone is refused as
//! [`Error::Stale`](crate::Error::Stale), and so is one from another worker, since generations start at
//! the worker's id.

use crate::collections::{Handle, Pool};

macro_rules! ids {
    ($($(#[$meta:meta])* $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(pub(crate) Handle);

        impl $name {
            /// The index of its slot, which no other object of its kind in its worker has meanwhile.
            #[inline(always)]
            pub const fn slot(self) -> usize {
                self.0.index() as usize
            }

            /// The handle as a number.
            #[inline(always)]
            pub const fn to_bits(self) -> u64 {
                self.0.0
            }

            /// The handle that a number stands for. A worker refuses one that it has not given out.
            #[inline(always)]
            pub const fn from_bits(bits: u64) -> Self {
                Self(Handle(bits))
            }
        }
    )*};
}

ids! {
    /// An operation or flush whose completion has not been taken yet.
    RequestId;
    /// A batch of tasks, until it is freed.
    BatchId;
    /// A connection to one peer.
    EndpointId;
    /// Local memory that the worker knows.
    RegionId;
    /// A peer's region, imported on one endpoint.
    RemoteId;
}

impl RequestId {
    /// An id that no request has, to fill an array with.
    pub const NONE: Self = Self(Handle(u64::MAX));

    /// The [slots](Self::slot) of all requests and batches are below this, and no request has that of a batch.
    pub const SLOTS: usize = Pool::<()>::SLOTS_MAX;
}

/// Tells workers apart, and a restarted worker from its earlier self. Choose it at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct WorkerId(pub u64);
