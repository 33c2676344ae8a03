//! The asynchronous side of the memory seam, for regions whose copies end late, such as a GPU's.
//!
//! Where no driver reaches such a region, each piece passes through a *stage*: a buffer of the embedder's, with at
//! most one copy under way. A stage is host memory, or part of a *share*, which is device memory that a peer on this
//! machine has opened. The core gives a stage back only when its copy has ended.

use crate::HAS_STAGING;
use crate::memory::{Atomic, Fault, Memory};
use core::task::Poll;

/// The embedder's number for a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed)]
pub struct Stage(pub u16);

/// The embedder's number for a share, this side's or a peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share(pub u32);

/// What a peer needs to open a share.
pub type ShareHandle = [u8; 64];

/// Stages and shares for the [staged](Memory::is_staged) regions of `M`. No method waits for a copy.
pub trait Staging<M> {
    /// A stage of `length` bytes in host memory.
    fn take(&self, length: u32) -> Result<Stage, Fault>;

    /// One in a share of this side's, unless that has no room now. An empty share has room for any message's payload.
    fn take_shared(&self, share: Share, length: u32) -> Result<Option<Stage>, Fault>;

    /// Takes a stage that is part of a peer's share. The range comes from the peer, and may be anything.
    fn take_peers(&self, share: Share, offset: u32, length: u32) -> Result<Stage, Fault>;

    /// Where a stage starts in its share, if it is in one.
    fn shared_offset(&self, stage: Stage) -> Option<u32>;

    /// Lends the bytes of a stage in host memory that has no copy under way.
    fn lend(&self, stage: Stage, borrower: &mut dyn FnMut(&mut [u8]));

    /// Begins to fill a stage from a region. A failure shows in [`poll`](Self::poll).
    fn load(&self, stage: Stage, memory: &M, offset: u64);

    /// Begins to copy a stage into a region.
    fn store(&self, stage: Stage, memory: &M, offset: u64);

    /// Begins to apply an atomic, in a new stage.
    fn apply(&self, memory: &M, offset: u64, atomic: Atomic) -> Result<Stage, Fault>;

    /// Whether a stage's copy has ended, and how. An atomic gives the word's old value, and anything else 0.
    fn poll(&self, stage: Stage) -> Poll<Result<u64, Fault>>;

    /// Frees a stage.
    fn give_back(&self, stage: Stage);

    /// Begins to make a share on a region's device or, given a peer's handle, to open one for it.
    fn share(&self, memory: &M, handle: Option<ShareHandle>) -> Share;

    /// Tells whether the making or opening of a share has ended, and then gives the share's handle.
    fn poll_share(&self, share: Share) -> Poll<Result<ShareHandle, Fault>>;

    /// Frees a share that has no stages, in any state.
    fn unshare(&self, share: Share);
}

/// The staging of a worker that has met a staged region.
pub(crate) fn staging<'s, M: Memory + 's>() -> &'s dyn Staging<M> {
    M::staging().expect("staged memory has its staging")
}

/// Whether a region's pieces pass through stages.
#[inline(always)]
pub(crate) fn is_staged(memory: &impl Memory) -> bool {
    HAS_STAGING && memory.is_staged()
}

/// Gives `borrower` the bytes of a stage in host memory.
pub(crate) fn with_bytes<M: Memory, T>(stage: Stage, borrower: impl FnOnce(&mut [u8]) -> T) -> T {
    let (mut borrower, mut result) = (Some(borrower), None);
    staging::<M>().lend(stage, &mut |bytes| result = borrower.take().map(|it| it(bytes)));
    result.expect("the stage is in host memory")
}

/// State that takes no room in a build without staging, where it always has its default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IfStaging<T>([T; HAS_STAGING as usize]);

impl<T: Copy + Default> IfStaging<T> {
    pub const fn new(value: T) -> Self {
        Self([value; HAS_STAGING as usize])
    }

    #[inline(always)]
    pub fn get(&self) -> T {
        self.0.first().copied().unwrap_or_default()
    }

    #[inline(always)]
    pub fn get_mut(&mut self) -> &mut T {
        self.0.first_mut().expect("only a build with staging stages")
    }
}
