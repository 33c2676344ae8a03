//! What a driver says about its rail.

/// What a rail can do. The core supplies the rest in software.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Abilities {
    /// The rails of a peer that this one can be paired with.
    pub fabric: Fabric,
    /// The work that it does besides sending messages.
    pub native: Native,
    /// The pairs of work that a lane keeps in order at the peer.
    pub ordered: Ordered,
    /// The longest [`Work::WriteInline`](super::Work::WriteInline).
    pub inline_bytes_max: u32,
    /// The longest write or read.
    pub transfer_bytes_max: u32,
    /// The longest message payload: at least [`PAYLOAD_BYTES_MIN`](super::PAYLOAD_BYTES_MIN).
    pub payload_bytes_max: u32,
    /// How many messages a lane takes in while nobody polls it, without holding up the peer's
    /// other work. It is at least 8, or else 0 on a rail that has native transfers and takes no messages.
    pub receive_depth: u16,
}

/// Names a kind of network. Two rails can be paired only if theirs are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Fabric(pub u64);

impl Fabric {
    /// RC queue pairs on InfiniBand.
    pub const INFINIBAND: Self = Self(1);
    /// RC queue pairs on RoCE.
    pub const ROCE: Self = Self(2);

    /// A fabric that reaches only those who share `scope`, such as one process or one machine.
    pub const fn local(scope: u64) -> Self {
        Self(scope | 1 << 63)
    }

    pub(crate) const fn is_rdma(self) -> bool {
        matches!(self, Self::INFINIBAND | Self::ROCE)
    }
}

/// Where a rail is on its [`Fabric`]. It decides which of a peer's rails this one faces, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Reach {
    /// Digests of the subnets that it is on, or 0 for none. Rails that share one are paired first.
    pub subnets: [u32; 2],
    /// Its position among all of its machine's ports on the fabric, used or not. Where subnets leave a choice, equal
    /// places are paired.
    pub place: u8,
    /// A digest of its position on the machine's bus, or 0. If most of these agree, the machines are of one make, and
    /// equal slots are paired before equal places. Unlike a place, it does not shift when a card is missing.
    pub slot: u8,
    /// How much worse it is than its worker's best. Only the cheapest pairs get lanes, but a lone
    /// one is joined by those that cost 1 more, so that it has a spare.
    pub cost: u8,
}

impl Reach {
    /// The cost of a rail that was not [up](super::Driver::is_up) when its worker began. It gets lanes that wait for it.
    pub const DOWN: u8 = u8::MAX;
    /// What a greeting gives for such a rail once it is up. Only its position is known.
    pub(crate) const LATE: u8 = Self::DOWN - 1;

    /// Whether the two rails are known to be on one subnet.
    pub fn shares_subnet(&self, other: &Self) -> bool {
        self.subnets.iter().any(|subnet| *subnet != 0 && other.subnets.contains(subnet))
    }
}

flags! {
    /// Work that a driver does without help from the peer's CPU.
    pub struct Native: u8 {
        /// Writes, reads and probes.
        const TRANSFERS = 1;
        /// Atomics.
        const ATOMICS = 1 << 1;
    }
}

flags! {
    /// Pairs of work that take effect at the peer in the order in which one lane took them.
    ///
    /// A message counts as a write. Messages among themselves are always in order, and so is a
    /// probe after anything.
    pub struct Ordered: u8 {
        /// A write after a write, both to strictly ordered regions.
        const WRITE_AFTER_WRITE = 1;
        /// A read after a write.
        const READ_AFTER_WRITE = 1 << 1;
        /// An atomic after a write.
        const ATOMIC_AFTER_WRITE = 1 << 2;
        /// A read after a read.
        const READ_AFTER_READ = 1 << 3;
        /// Anything posted as `fenced` after a read or an atomic.
        const FENCE_BIT = 1 << 4;
        /// The same as `WRITE_AFTER_WRITE`, if the later write is posted as `fenced`, or once the
        /// earlier has finished.
        const FENCED_WRITE_AFTER_WRITE = 1 << 5;
    }
}
