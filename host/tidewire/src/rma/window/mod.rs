//! Memory on every rank that the others lock, read and write while its owner computes.

mod group_region;
mod lock;
#[cfg(test)]
pub(crate) mod model;
#[cfg(test)]
mod tests;
mod words;

pub use lock::LockMode;

pub(crate) use group_region::GroupRegion;
pub(crate) use words::Words;

use crate::rma::group::{AfterPause, Deadline, Group, GroupError, Result};
use crate::{Atomic, Object, Operation, Refusal, Region, Rights};
use group_region::RemoteWords;
use lock::{Lock, LockWords};
use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Duration;

/// The caller's bytes pass through a registered buffer, in pieces of this size.
const STAGE_BYTES: usize = 256 << 10;

/// A region on each rank of a [`Group`], with a lock for each. No call needs anything of its target's
/// application, on any driver. A rank may be its own target.
///
/// Every call has ended when it returns, but a put is in the target's memory only after a
/// [`flush`](Self::flush) or an [`unlock`](Self::unlock). Work needs no lock: a lock only keeps out other
/// locks. A call without a timeout fails when its target has been silent for the engine's.
///
/// Dropping it [finishes](Self::finish) it and takes its memory from the others, so a
/// [barrier](Group::barrier) should come first.
///
/// ```
/// use std::time::Duration;
/// use tidewire::{Group, LockMode, Window};
///
/// let timeout = Duration::from_secs(60);
/// let group = Group::builder().join_as(0, 1)?; // or `join`, under a launcher
/// let mut window = Window::new(&group, 5, timeout)?;
///
/// window.lock(0, LockMode::Exclusive, timeout)?;
/// window.put(0, 0, b"hello")?;
/// window.unlock(0)?;
///
/// group.barrier(timeout)?;
/// assert_eq!(window.memory().to_vec()?, b"hello");
/// # Ok::<(), tidewire::GroupError>(())
/// ```
pub struct Window {
    data: GroupRegion,
    locks: GroupRegion,
    targets: Vec<RankState>,
    memory: Arc<Region>,
    _lock_words: Region,
    /// The registered buffer for the caller's bytes. It is replaced if work that uses it may not have ended.
    stage: Option<Region>,
}

#[derive(Clone)]
struct RankState {
    lock: Lock,
    is_locked: bool,
    has_unflushed_puts: bool,
}

impl Window {
    /// Collective: gives this rank `length` bytes of zeros. Each rank has a length of its own.
    pub fn new(group: &Group, length: usize, timeout: Duration) -> Result<Self> {
        Self::with_locks(GroupRegion::new(group, Ok(length), timeout)?, timeout)
    }

    /// Collective: makes a window of the caller's own memory. Each rank may use this or [`new`](Self::new).
    ///
    /// # Safety
    ///
    /// As for [`Engine::register`](crate::Engine::register).
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn over(
        group: &Group,
        memory: NonNull<[u8]>,
        owner: impl Any + Send + Sync,
        timeout: Duration,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let region = unsafe { group.node.engine.register(memory, owner, Rights::all()) };
        Self::with_locks(
            GroupRegion::of(group, region.map_err(GroupError::from), timeout)?,
            timeout,
        )
    }

    fn with_locks((data, memory): (GroupRegion, Region), timeout: Duration) -> Result<Self> {
        let group = &data.group;
        let (locks, _lock_words) =
            GroupRegion::new(group, Ok(8 * Lock::words(group.size())), timeout)?;
        let lock = Lock::new(group.rank(), group.size());
        let targets =
            vec![RankState { lock, is_locked: false, has_unflushed_puts: false }; group.size()];
        Ok(Self { data, locks, targets, memory: Arc::new(memory), _lock_words, stage: None })
    }

    /// This rank's own bytes. Lock this rank to keep others' locked work away from them.
    ///
    /// A clone can still be read and written after the window is dropped, but no rank reaches it.
    pub const fn memory(&self) -> &Arc<Region> {
        &self.memory
    }

    /// How many bytes a rank has.
    pub fn length(&self, target: usize) -> Result<u64> {
        self.data.length(target)
    }

    /// Takes a rank's lock. With a timeout of 0 it tries once, and after an error it holds nothing.
    #[inline]
    pub fn lock(&mut self, target: usize, mode: LockMode, timeout: Duration) -> Result<()> {
        self.expect_locked(target, false)?;
        let (mut deadline, state) = (self.deadline(timeout), &mut self.targets[target]);
        state.lock.acquire(&mut self.locks.words(target, 0, &mut deadline), mode)?;
        state.is_locked = true;
        Ok(())
    }

    /// Flushes, and lets a rank's lock go. If the flush fails, the lock is kept.
    #[inline]
    pub fn unlock(&mut self, target: usize) -> Result<()> {
        self.expect_locked(target, true)?;
        self.flush(target)?;
        let (mut deadline, state) = (self.deadline(Duration::MAX), &mut self.targets[target]);
        state.is_locked = false;
        state.lock.release(&mut self.locks.words(target, 0, &mut deadline))
    }

    /// Takes a rank's lock from a [dead holder](GroupError::DeadHolder), which must be lost.
    ///
    /// A holder that is only cut off from this rank breaks the lock when it goes on.
    pub fn evict(&mut self, target: usize, holder: usize) -> Result<()> {
        self.expect_locked(target, false)?;
        let group = &self.locks.group;
        let rank =
            (0..group.size()).find(|&rank| group.name(rank) == holder && group.is_lost(rank));
        let rank = rank.ok_or_else(|| {
            GroupError::Invalid(format!("rank {holder} is not a lost rank of this group"))
        })?;
        let mut deadline = self.deadline(Duration::MAX);
        self.targets[target].lock.evict(&mut self.locks.words(target, 0, &mut deadline), rank)
    }

    /// Fills a buffer from a rank's bytes.
    #[inline]
    pub fn get(&mut self, target: usize, offset: u64, into: &mut [u8]) -> Result<()> {
        self.check(target, offset, into.len())?;
        for (piece, offset) in into.chunks_mut(STAGE_BYTES).zip((offset..).step_by(STAGE_BYTES)) {
            let local = self.stage()?.slice(0, piece.len() as u64);
            self.run(target, |remote| Operation::Get(local, remote.at(offset)))?;
            self.stage()?.read(0, piece)?;
        }
        Ok(())
    }

    /// Copies bytes to a rank.
    #[inline]
    pub fn put(&mut self, target: usize, offset: u64, from: &[u8]) -> Result<()> {
        self.check(target, offset, from.len())?;
        for (piece, offset) in from.chunks(STAGE_BYTES).zip((offset..).step_by(STAGE_BYTES)) {
            let stage = self.stage()?;
            stage.write(0, piece)?;
            let local = stage.slice(0, piece.len() as u64);
            self.targets[target].has_unflushed_puts = true;
            self.run(target, |remote| Operation::Put(local, remote.at(offset)))?;
        }
        Ok(())
    }

    /// Adds to an aligned 64-bit word of a rank, and returns its old value.
    pub fn fetch_add(&mut self, target: usize, offset: u64, addend: u64) -> Result<u64> {
        self.apply(target, offset, Atomic::FetchAdd(addend))
    }

    /// Replaces an aligned 64-bit word of a rank if it is as expected, and returns its old value.
    pub fn compare_swap(
        &mut self,
        target: usize,
        offset: u64,
        expected: u64,
        desired: u64,
    ) -> Result<u64> {
        self.apply(target, offset, Atomic::CompareSwap { expected, desired })
    }

    /// Returns when this rank's puts to a rank are in its memory. A flush of this rank itself also orders its own loads
    /// and stores.
    #[inline]
    pub fn flush(&mut self, target: usize) -> Result<()> {
        self.data.group.check(target)?;
        if self.targets[target].has_unflushed_puts {
            self.data.flush(target, &mut self.deadline(Duration::MAX))?;
            self.targets[target].has_unflushed_puts = false;
        }
        if target == self.data.group.rank() {
            fence(SeqCst);
        }
        Ok(())
    }

    /// Flushes every rank, and unlocks those that it holds. It goes on past a failure, and returns the first.
    pub fn finish(&mut self) -> Result<()> {
        let mut result = Ok(());
        for target in 0..self.targets.len() {
            let is_locked = self.targets[target].is_locked;
            result = result.and(if is_locked { self.unlock(target) } else { self.flush(target) });
        }
        result
    }
}

impl Window {
    #[inline]
    fn deadline(&self, timeout: Duration) -> Deadline {
        self.data.group.node.deadline(timeout)
    }

    #[inline]
    fn stage(&mut self) -> Result<&Region> {
        let engine = &self.data.group.node.engine;
        match &mut self.stage {
            Some(stage) => Ok(stage),
            stage => Ok(stage.insert(engine.allocate(STAGE_BYTES, Rights::empty())?)),
        }
    }

    fn apply(&mut self, target: usize, offset: u64, atomic: Atomic) -> Result<u64> {
        self.check(target, offset, 8)?;
        self.run(target, |remote| Operation::Atomic(remote.at(offset), atomic))
    }

    #[inline]
    fn run(
        &mut self,
        target: usize,
        operation: impl FnOnce(crate::RemoteId) -> Operation,
    ) -> Result<u64> {
        let result = self.data.run(target, &mut self.deadline(Duration::MAX), operation);
        result.inspect_err(|error| {
            if !matches!(error, GroupError::Engine(crate::Error::Refused(_))) {
                self.stage = None;
            }
        })
    }

    #[inline]
    fn check(&self, target: usize, offset: u64, length: usize) -> Result<()> {
        let (length, region_bytes) = (length as u64, self.data.length(target)?);
        if offset.checked_add(length).is_none_or(|end| end > region_bytes) {
            let object = Object::Remote;
            return Err(Refusal::OutOfBounds { object, offset, length, region_bytes }.into());
        }
        Ok(())
    }

    #[inline]
    fn expect_locked(&self, target: usize, is_locked: bool) -> Result<()> {
        self.data.group.check(target)?;
        if self.targets[target].is_locked != is_locked {
            let state = if is_locked { "does not hold" } else { "already holds" };
            let target = self.data.group.name(target);
            return Err(GroupError::Invalid(format!(
                "this rank {state} the lock of rank {target}"
            )));
        }
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.data.group.node.engine.is_inherited() {
            _ = self.finish();
            // The caller may hold a share of the region, which would keep it registered.
            _ = self.data.group.node.engine.deregister(&self.memory);
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Window")
            .field("group", &self.data.group)
            .field("length", &self.memory.length())
            .finish_non_exhaustive()
    }
}

impl LockWords for RemoteWords<'_> {
    fn pause(&mut self) -> Result<AfterPause> {
        self.deadline.pause()
    }

    fn is_lost(&self, rank: usize) -> bool {
        self.region.group.is_lost(rank)
    }

    fn timed_out(&self, ranks: Vec<usize>) -> GroupError {
        let (group, timeout) = (&self.region.group, self.deadline.timeout);
        let ranks = ranks.into_iter().map(|rank| group.name(rank)).collect();
        GroupError::LockTimedOut { target: group.name(self.rank), ranks, timeout }
    }

    fn dead_holder(&self, rank: usize) -> GroupError {
        let group = &self.region.group;
        GroupError::DeadHolder { target: group.name(self.rank), holder: group.name(rank) }
    }
}
