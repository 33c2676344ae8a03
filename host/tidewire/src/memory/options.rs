//! How a region is to be registered.

use crate::Rights;

/// Whether a region is pinned, so that the NIC reaches it directly.
///
/// The bytes of one that is not pass through bounce buffers, and peers can reach it only while its
/// worker makes progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// Pin it if the locked-memory limit allows and no NIC has been removed. If not, log a warning.
    #[default]
    Auto,
    /// Pin it, or fail.
    Always,
    /// Do not pin it, and let no peer map it.
    Never,
}

/// Who does a region's atomics. The CPU's and a NIC's are not atomic against each other, so one of them serves all
/// peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomics {
    /// The device if the worker has only RDMA rails or the CPU cannot copy the memory, and else the
    /// CPU, so that every peer is served.
    #[default]
    Auto,
    /// The owner's CPU, as it makes progress. Peers that map the region do their own.
    Cpu,
    /// The device of the first RDMA rail, which needs nothing of the owner. Peers with no lane to it
    /// are refused. Without such a device, or if the region is not pinned, it is the CPU.
    Device,
}

/// How a region is registered. Plain [`Rights`] convert into this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RegionOptions {
    pub(crate) rights: Rights,
    pub(crate) pinning: Pinning,
    pub(crate) atomics: Atomics,
    pub(crate) is_revocable: bool,
    pub(crate) is_relaxed: Option<bool>,
    pub(crate) is_read_only: bool,
}

impl RegionOptions {
    /// Options that give peers these rights.
    pub const fn new(rights: Rights) -> Self {
        Self {
            rights,
            pinning: Pinning::Auto,
            atomics: Atomics::Auto,
            is_revocable: false,
            is_relaxed: None,
            is_read_only: false,
        }
    }

    /// Sets whether the region is pinned.
    pub const fn pinning(self, pinning: Pinning) -> Self {
        Self { pinning, ..self }
    }

    /// Sets who does its atomics.
    pub const fn atomics(self, atomics: Atomics) -> Self {
        Self { atomics, ..self }
    }

    /// Lets no peer map it, so that any can be [revoked](crate::Worker::revoke). Peers on this machine
    /// then reach it through messages, as its worker makes progress.
    pub const fn revocable(self) -> Self {
        Self { is_revocable: true, ..self }
    }

    /// Sets whether a NIC's writes to it may land in any order, which some servers do faster. Fences
    /// hold all the same, and cost a round trip. It is on for device memory, and host memory follows
    /// [the setting](crate::Builder::relaxed_ordering). A NIC that refuses strict order overrides both.
    pub const fn relaxed_ordering(self, is_relaxed: bool) -> Self {
        Self { is_relaxed: Some(is_relaxed), ..self }
    }

    /// Has nothing write it, so that it may be memory which cannot be written. A get into it,
    /// [`Region::write`](crate::Region::write) and any right but `READ` are refused as [`ReadOnly`](crate::Refusal::ReadOnly).
    pub const fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Whether allocated memory is to be such that peers on this machine can map it.
    pub(crate) fn is_mappable(&self) -> bool {
        !self.rights.is_empty() && !self.is_revocable && self.pinning != Pinning::Never
    }
}

impl From<Rights> for RegionOptions {
    fn from(rights: Rights) -> Self {
        Self::new(rights)
    }
}
