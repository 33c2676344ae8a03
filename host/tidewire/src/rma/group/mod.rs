//! The processes of one job, numbered and known to each other.

mod builder;
mod error;
mod gather;
mod launch;
mod meeting;
mod messenger;
mod node;
mod packing;
mod partition;
mod secret_server;
mod waiting;

pub use builder::GroupBuilder;
pub use error::GroupError;
pub use partition::{Segment, apportion, overlap, partition};
pub use waiting::WaitHook;

pub(crate) use error::Result;

pub(crate) use node::blame;
pub(crate) use packing::{Packer, Unpacker};
pub(crate) use partition::{Owners, check_items, starts};
pub(crate) use waiting::{AfterPause, Deadline};

use crate::{Error, Route, Traffic};
use gather::Gather;
use node::GroupEngine;
use std::fmt;
use std::sync::{Arc, TryLockError};
use std::time::Duration;

/// The most ranks of a group.
pub const RANKS_MAX: usize = 16_384;

/// The ranks of a job, each with an engine that serves the others while it computes.
///
/// Some calls are *collective*: every rank makes them, in the same order and one at a time. They are
/// for setting up, and go through rank 0. When one runs out, it names the missing ranks on all others.
///
/// Clones are the same group. The engine runs until they and their windows and fields are gone, so
/// end with a [`barrier`](Self::barrier).
///
/// ```
/// use std::time::Duration;
/// use tidewire::Group;
///
/// let timeout = Duration::from_secs(60);
/// let group = Group::builder().join_as(0, 1)?; // or `join`, under a launcher
/// let names = group.all_gather(b"hub", timeout)?;
/// assert_eq!(names[group.rank()], b"hub");
/// group.barrier(timeout)?;
/// # Ok::<(), tidewire::GroupError>(())
/// ```
#[derive(Clone)]
pub struct Group {
    pub(crate) node: Arc<GroupEngine>,
    /// The numbers that its ranks joined with.
    members: Arc<[usize]>,
    rank: usize,
    /// Tells its messages from those of other groups on the node.
    id: u64,
}

impl Group {
    /// The default settings, to be changed before joining.
    pub fn builder() -> GroupBuilder {
        GroupBuilder::new()
    }

    /// This process's number, from 0.
    pub const fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Which driver reaches a rank, and why. It connects, if nothing has yet.
    pub fn route(&self, rank: usize) -> Result<Route> {
        let rank = self.check(rank).map(|()| self.name(rank))?;
        let peer = self.node.reach(rank, &mut self.node.deadline(Duration::MAX))?;
        peer.route().map_err(|error| blame(rank, error))
    }

    /// What this rank's engine has posted and served on all of its rails, for every group that shares it.
    pub fn traffic(&self) -> Traffic {
        let engine = &self.node.engine;
        let rails = (0..engine.rails().len()).flat_map(|rail| engine.rail_counters(rail).flatten());
        rails.fold(Traffic::default(), |sum, rail| sum.plus(rail.traffic))
    }

    /// Collective: returns the bytes of every rank, in order.
    pub fn all_gather(&self, bytes: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        self.gather(bytes, timeout, "at a collective call")
    }

    /// Collective: returns when every rank has called it.
    pub fn barrier(&self, timeout: Duration) -> Result<()> {
        self.gather(&[], timeout, "at a barrier").map(drop)
    }

    /// Collective: returns the group of the ranks that give the same colour, in their order here.
    pub fn split(&self, color: u64, timeout: Duration) -> Result<Self> {
        let own = random().map(|id| ((), pack_choice(color, id)));
        let ((), all) = self.share(own.map_err(GroupError::from), timeout, unpack_choice)?;
        let alike: Vec<_> = (0..all.len()).filter(|&rank| all[rank].0 == color).collect();
        let rank =
            alike.binary_search(&self.rank).map_err(|_| GroupError::garbled(self.name(0)))?;
        let members = alike.iter().map(|&rank| self.name(rank)).collect();
        Ok(Self { node: Arc::clone(&self.node), members, rank, id: all[alike[0]].1 })
    }

    /// Shuts this rank's engine down now, for every group that shares it. To the others it is lost.
    pub fn leave(&self) {
        self.node.engine.shutdown();
    }
}

impl Group {
    fn whole(node: GroupEngine, rank: usize, size: usize) -> Self {
        Self { node: Arc::new(node), members: (0..size).collect(), rank, id: 0 }
    }

    /// The number that a rank joined with, by which the node and errors know it.
    pub(crate) fn name(&self, rank: usize) -> usize {
        self.members[rank]
    }

    pub(crate) fn is_lost(&self, rank: usize) -> bool {
        self.node.is_lost(self.name(rank))
    }

    #[inline]
    pub(crate) fn check(&self, rank: usize) -> Result<()> {
        let refusal = || format!("there is no rank {rank} in a group of {}", self.size());
        if rank < self.size() { Ok(()) } else { Err(GroupError::Invalid(refusal())) }
    }

    /// Collective: exchanges what each rank has made, so that all of them fail if one has.
    pub(crate) fn share<T, U>(
        &self,
        own: Result<(T, Packer)>,
        timeout: Duration,
        take: impl Fn(&mut Unpacker) -> Option<U>,
    ) -> Result<(T, Vec<U>)> {
        packing::share(own, |part| self.all_gather(part, timeout), |rank| self.name(rank), take)
    }

    fn gather(&self, part: &[u8], timeout: Duration, place: &str) -> Result<Vec<Vec<u8>>> {
        let messenger = &mut *match self.node.messenger.try_lock() {
            Ok(messenger) => messenger,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                let reason = "another thread of this rank is in a collective call";
                return Err(GroupError::Invalid(reason.into()));
            }
        };
        let (call, deadline) = (messenger.begin(self.id), self.node.deadline(timeout));
        Gather { group: self, messenger, call, deadline, place }.run(part)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Group")
            .field("rank", &self.rank)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

fn random() -> crate::Result<u64> {
    getrandom::u64().map_err(|cause| Error::system("get a random number", cause.into()))
}

/// What a rank brings to a split: its colour, and the id that it proposes for its new group.
fn pack_choice(color: u64, id: u64) -> Packer {
    Packer::default().number(color).number(id)
}

fn unpack_choice(it: &mut Unpacker) -> Option<(u64, u64)> {
    it.number().zip(it.number())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_keeps_its_layout() {
        let bytes = b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0";
        assert_eq!(pack_choice(1, 2).0, bytes);
        assert_eq!(unpack_choice(&mut Unpacker::new(bytes)), Some((1, 2)));
    }
}
