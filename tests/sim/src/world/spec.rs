//! Giving an operation ranges of memory that no other work uses.

use fastrand::Rng;
use tidewire_core::memory::Atomic;

use super::Region;
use crate::history::{Area, AreaId, Claim, End, History, Kind, Place, SideId, User, WorkId};

/// What an [`OperationSpec`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationKind {
    /// Puts this many bytes.
    Put(usize),
    /// Gets this many bytes.
    Get(usize),
    /// Adds to a word.
    FetchAdd,
    /// Swaps a word if it still has the value that it has now.
    CompareSwap,
}

/// An operation to submit.
#[derive(Clone, Copy, Debug)]
pub struct OperationSpec {
    /// What it does.
    pub op: OperationKind,
    /// Its region, counted among those of its node.
    pub local: usize,
    /// The peer's region, counted among those of the peer's node.
    pub remote: usize,
    /// Whether it gets no completion.
    pub silent: bool,
    /// The end at which the CPU faults.
    pub faulty: Option<End>,
    /// An earlier transfer of the same length and the other direction, whose range it shares at one
    /// end. A fence must lie between them.
    pub shares: Option<(WorkId, End)>,
    /// Whether its ranges follow, with no gap, those that were last taken in their regions.
    pub adjoins: bool,
}

impl From<OperationKind> for OperationSpec {
    fn from(op: OperationKind) -> Self {
        Self { op, local: 0, remote: 0, silent: false, faulty: None, shares: None, adjoins: false }
    }
}

/// Bytes that differ for each `salt`.
pub(super) fn pattern(salt: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(salt).fill(&mut bytes);
    bytes
}

impl OperationSpec {
    /// Begins its record, and returns that with the offsets of its ranges in the two regions.
    pub(super) fn begin(
        &self,
        history: &mut History,
        side: SideId,
        [own, peers]: [&Region; 2],
    ) -> (WorkId, [u64; 2]) {
        let id = history.begin(side, self.kind(history, peers.area));
        history.note(format_args!("work {} is {self:?} of area {}", id.0, peers.area.0));
        self.place(history, id, own.area, peers.area);
        (id, [history[id].local, history[id].remote].map(|place| place.map_or(0, |at| at.offset)))
    }

    /// The request's kind. Its operand is made from the number that the request will have.
    fn kind(&self, history: &History, remote: AreaId) -> Kind {
        let number = history.works.len();
        let operand = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match self.op {
            OperationKind::Put(_) => Kind::Put,
            OperationKind::Get(_) => Kind::Get,
            OperationKind::FetchAdd => Kind::Atomic(Atomic::FetchAdd(operand)),
            OperationKind::CompareSwap => {
                let expected = history.areas[remote.0].words[number % Area::WORDS];
                Kind::Atomic(Atomic::CompareSwap { expected, desired: operand })
            }
        }
    }

    /// Gives `work` its places and its bytes.
    fn place(&self, history: &mut History, work: WorkId, local: AreaId, remote: AreaId) {
        history.works[work.0].targets.push(remote);
        let (source, length) = match self.op {
            OperationKind::Put(length) => (End::Local, length),
            OperationKind::Get(length) => (End::Remote, length),
            OperationKind::FetchAdd | OperationKind::CompareSwap => {
                let offset = 8 * (work.0 % Area::WORDS) as u64;
                history.works[work.0].remote = Some(Place { area: remote, offset });
                return;
            }
        };
        let bytes = match self.shares {
            Some((earlier, end)) if end == source => history[earlier].bytes.clone(),
            _ => pattern(work.0 as u64, length),
        };
        let [local, remote] = [(End::Local, local), (End::Remote, remote)].map(|(end, area)| {
            let shared = self.shares.filter(|&(_, shared)| shared == end);
            let shared = shared.and_then(|(earlier, _)| match end {
                End::Local => history[earlier].local,
                End::Remote => history[earlier].remote,
            });
            let place = shared.unwrap_or_else(|| {
                let offset = history.areas[area.0].reserve(length as u64, self.adjoins);
                let bytes = if end == source { bytes.clone() } else { vec![0; length] };
                history.areas[area.0].add(Claim { offset, bytes, ..Claim::default() });
                Place { area, offset }
            });
            if let Some([claim]) = history.areas[place.area.0].find(place.offset, length) {
                claim.faulty |= self.faulty == Some(end);
                *(if end == source { &mut claim.reader } else { &mut claim.writer }) =
                    Some(User { work, end, start: 0 });
            }
            Some(place)
        });
        let work = &mut history.works[work.0];
        (work.local, work.remote, work.bytes) = (local, remote, bytes);
    }
}
