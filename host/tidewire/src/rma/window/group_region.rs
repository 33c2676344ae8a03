//! A region on every rank of a group, and blocking work on any of them.

use super::words::Words;
use crate::rma::group::{Deadline, Group, GroupError, Packer, Result, Unpacker, blame};
use crate::{Atomic, Descriptor, Error, Operation, Peer, Region, RemoteId, Request, Rights};
use std::time::Duration;

struct RankRegion {
    descriptor: Descriptor,
    length: u64,
    /// The rank's peer and its region, which is imported when it is first used.
    imported: Option<(Peer, RemoteId)>,
}

impl RankRegion {
    fn pack(descriptor: &Descriptor, length: usize) -> Packer {
        Packer::default().bytes(descriptor.as_bytes()).count(length)
    }

    fn unpack(it: &mut Unpacker) -> Option<Self> {
        Some(Self { descriptor: it.bytes()?.into(), length: it.number()?, imported: None })
    }
}

pub(crate) struct GroupRegion {
    pub group: Group,
    targets: Vec<RankRegion>,
}

impl GroupRegion {
    /// Collective: allocates a region on every rank. Also returns this rank's region, which the caller must keep for
    /// as long. An error in place of a length fails the call on every rank.
    pub fn new(group: &Group, length: Result<usize>, timeout: Duration) -> Result<(Self, Region)> {
        let allocate = |length| Ok(group.node.engine.allocate(length, Rights::all())?);
        Self::of(group, length.and_then(allocate), timeout)
    }

    /// Collective: like [`new`](Self::new), with a region that the caller has made.
    pub fn of(group: &Group, region: Result<Region>, timeout: Duration) -> Result<(Self, Region)> {
        let own = region.map(|region| {
            let introduction = RankRegion::pack(region.descriptor(), region.length() as usize);
            (region, introduction)
        });
        let (region, targets) = group.share(own, timeout, RankRegion::unpack)?;
        Ok((Self { group: group.clone(), targets }, region))
    }

    #[inline]
    pub fn length(&self, rank: usize) -> Result<u64> {
        self.group.check(rank).map(|()| self.targets[rank].length)
    }

    /// The words that begin at an offset of a rank's region.
    #[inline]
    pub const fn words<'a>(
        &'a mut self,
        rank: usize,
        offset: u64,
        deadline: &'a mut Deadline,
    ) -> RemoteWords<'a> {
        RemoteWords { region: self, rank, offset, deadline }
    }

    /// Does an operation on a rank's region. If the wait ends first, it goes on ahead of later ones.
    #[inline]
    pub fn run(
        &mut self,
        rank: usize,
        deadline: &mut Deadline,
        operation: impl FnOnce(RemoteId) -> Operation,
    ) -> Result<u64> {
        let name = self.group.name(rank);
        let (peer, remote) = self.imported(rank, deadline)?;
        let request = peer.submit(operation(*remote)).map_err(|error| fail(name, peer, error))?;
        match request.result() {
            Some(result) => result.map_err(|error| fail(name, peer, error)),
            None => finish(name, peer, request, deadline),
        }
    }

    /// Waits until all earlier work is in a rank's memory.
    pub fn flush(&mut self, rank: usize, deadline: &mut Deadline) -> Result<()> {
        let name = self.group.name(rank);
        let (peer, _) = self.imported(rank, deadline)?;
        let mut flush = || {
            let request = peer.flush().map_err(|error| fail(name, peer, error))?;
            finish(name, peer, request, deadline).map(drop)
        };
        // A flush also reports earlier failures, which their own calls have reported already.
        match flush() {
            Err(GroupError::Engine(Error::Failed(_)) | GroupError::Lost { .. }) => flush(),
            result => result,
        }
    }

    #[inline]
    fn imported(&mut self, rank: usize, deadline: &mut Deadline) -> Result<&(Peer, RemoteId)> {
        let RankRegion { descriptor, imported, .. } = &mut self.targets[rank];
        match imported {
            Some(imported) => Ok(imported),
            None => Ok(imported.insert(import(&self.group, rank, descriptor, deadline)?)),
        }
    }
}

impl Drop for GroupRegion {
    fn drop(&mut self) {
        for (peer, remote) in self.targets.iter().filter_map(|target| target.imported.as_ref()) {
            _ = peer.release(*remote);
        }
    }
}

#[cold]
fn import(
    group: &Group,
    rank: usize,
    descriptor: &Descriptor,
    deadline: &mut Deadline,
) -> Result<(Peer, RemoteId)> {
    let name = group.name(rank);
    let peer = group.node.reach(name, deadline)?;
    Ok((peer.clone(), peer.import(descriptor).map_err(|error| blame(name, error))?))
}

#[inline(never)]
fn finish(rank: usize, peer: &Peer, request: Request, deadline: &mut Deadline) -> Result<u64> {
    let unfinished = match deadline.answer(|turn| request.wait(turn)) {
        Ok(Some(result)) => return result.map_err(|error| fail(rank, peer, error)),
        Ok(None) => GroupError::Unanswered { rank },
        Err(interrupted) => interrupted,
    };
    request.detach();
    _ = peer.fence();
    Err(unfinished)
}

/// Acknowledges a failure, since the caller learns of it and later work need not fail for it, and names the rank if
/// it is lost.
#[cold]
fn fail(rank: usize, peer: &Peer, error: Error) -> GroupError {
    match matches!(error, Error::Failed(_)).then(|| peer.acknowledge()) {
        Some(Err(gone)) => blame(rank, gone),
        _ => blame(rank, error),
    }
}

pub(crate) struct RemoteWords<'a> {
    pub region: &'a mut GroupRegion,
    pub rank: usize,
    offset: u64,
    pub deadline: &'a mut Deadline,
}

impl Words for RemoteWords<'_> {
    #[inline]
    fn apply(&mut self, word: usize, atomic: Atomic) -> Result<u64> {
        let offset = self.offset.saturating_add(8 * word as u64);
        let operation = |remote: RemoteId| Operation::Atomic(remote.at(offset), atomic);
        self.region.run(self.rank, self.deadline, operation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_introduction_of_a_region_keeps_its_layout() {
        let bytes = b"\x02\0\0\0\0\0\0\0Tr\x09\0\0\0\0\0\0\0";
        let RankRegion { descriptor, length, .. } =
            RankRegion::unpack(&mut Unpacker::new(bytes)).unwrap();
        assert_eq!((descriptor.as_bytes(), length), (&b"Tr"[..], 9));
        assert_eq!(RankRegion::pack(&descriptor, 9).0, bytes);
    }
}
