//! A region on every rank of a group, and blocking work on any of them.

use super::words::Words;
use crate::group::{Group, GroupError, Packer, Patience, Result, Unpacker, blame};
use crate::{Atomic, Descriptor, Error, Operation, Peer, Region, RemoteId, Request, Rights};
use std::time::Duration;

struct Target {
    descriptor: Descriptor,
    length: u64,
    /// It is imported when it is first used.
    link: Option<(Peer, RemoteId)>,
}

impl Target {
    fn pack(descriptor: &Descriptor, length: usize) -> Packer {
        Packer::default().bytes(descriptor.as_bytes()).count(length)
    }

    fn unpack(it: &mut Unpacker) -> Option<Self> {
        Some(Self { descriptor: it.bytes()?.into(), length: it.number()?, link: None })
    }
}

pub(crate) struct Exposure {
    pub group: Group,
    targets: Vec<Target>,
}

impl Exposure {
    /// Collective: returns this rank's region too, which the caller keeps for as long. An error in
    /// place of a length fails it on every rank.
    pub fn new(group: &Group, length: Result<usize>, timeout: Duration) -> Result<(Self, Region)> {
        let own = length.and_then(|length| {
            let region = group.node.engine.allocate(length, Rights::all())?;
            let card = Target::pack(region.descriptor(), length);
            Ok((region, card))
        });
        let (region, targets) = group.share(own, timeout, Target::unpack)?;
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
        patience: &'a mut Patience,
    ) -> RemoteWords<'a> {
        RemoteWords { exposure: self, rank, offset, patience }
    }

    /// Does an operation on a rank's region. If the wait ends first, it goes on ahead of later ones.
    #[inline]
    pub fn run(
        &mut self,
        rank: usize,
        patience: &mut Patience,
        operation: impl FnOnce(RemoteId) -> Operation,
    ) -> Result<u64> {
        let name = self.group.name(rank);
        let (peer, remote) = self.link(rank, patience)?;
        let request = peer.submit(operation(*remote)).map_err(|error| fail(name, peer, error))?;
        match request.result() {
            Some(result) => result.map_err(|error| fail(name, peer, error)),
            None => finish(name, peer, request, patience),
        }
    }

    /// Waits until all earlier work is in a rank's memory.
    pub fn flush(&mut self, rank: usize, patience: &mut Patience) -> Result<()> {
        let name = self.group.name(rank);
        let (peer, _) = self.link(rank, patience)?;
        let mut flush = || {
            let request = peer.flush().map_err(|error| fail(name, peer, error))?;
            finish(name, peer, request, patience).map(drop)
        };
        // A flush also reports earlier failures, which their own calls have reported already.
        match flush() {
            Err(GroupError::Engine(Error::Failed(_)) | GroupError::Lost { .. }) => flush(),
            result => result,
        }
    }

    #[inline]
    fn link(&mut self, rank: usize, patience: &mut Patience) -> Result<&(Peer, RemoteId)> {
        let Target { descriptor, link, .. } = &mut self.targets[rank];
        match link {
            Some(link) => Ok(link),
            None => Ok(link.insert(import(&self.group, rank, descriptor, patience)?)),
        }
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        for (peer, remote) in self.targets.iter().filter_map(|target| target.link.as_ref()) {
            _ = peer.release(*remote);
        }
    }
}

#[cold]
fn import(
    group: &Group,
    rank: usize,
    descriptor: &Descriptor,
    patience: &mut Patience,
) -> Result<(Peer, RemoteId)> {
    let name = group.name(rank);
    let peer = group.node.reach(name, patience)?;
    Ok((peer.clone(), peer.import(descriptor).map_err(|error| blame(name, error))?))
}

#[inline(never)]
fn finish(rank: usize, peer: &Peer, request: Request, patience: &mut Patience) -> Result<u64> {
    let unfinished = match patience.answer(|turn| request.wait(turn)) {
        Ok(Some(result)) => return result.map_err(|error| fail(rank, peer, error)),
        Ok(None) => GroupError::Unanswered { rank },
        Err(interrupted) => interrupted,
    };
    request.detach();
    _ = peer.fence();
    Err(unfinished)
}

/// The caller learns of the failure, so later work need not fail for it.
#[cold]
fn fail(rank: usize, peer: &Peer, error: Error) -> GroupError {
    match matches!(error, Error::Failed(_)).then(|| peer.acknowledge()) {
        Some(Err(gone)) => blame(rank, gone),
        _ => blame(rank, error),
    }
}

pub(crate) struct RemoteWords<'a> {
    pub exposure: &'a mut Exposure,
    pub rank: usize,
    offset: u64,
    pub patience: &'a mut Patience,
}

impl Words for RemoteWords<'_> {
    #[inline]
    fn apply(&mut self, word: usize, atomic: Atomic) -> Result<u64> {
        let offset = self.offset.saturating_add(8 * word as u64);
        let operation = |remote: RemoteId| Operation::Atomic(remote.at(offset), atomic);
        self.exposure.run(self.rank, self.patience, operation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_card_of_a_region_keeps_its_layout() {
        let bytes = b"\x02\0\0\0\0\0\0\0Tr\x09\0\0\0\0\0\0\0";
        let Target { descriptor, length, .. } = Target::unpack(&mut Unpacker(bytes)).unwrap();
        assert_eq!((descriptor.as_bytes(), length), (&b"Tr"[..], 9));
        assert_eq!(Target::pack(&descriptor, 9).0, bytes);
    }
}
