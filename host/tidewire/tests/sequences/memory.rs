//! What each cell and each atomic word may hold.
//!
//! A run never lets two accesses to a cell race if either writes: the earlier one is quiet, or a fence is between
//! them. So replaying all writes in the order of their calls, over sets of bytes, gives what a cell may hold.

use crate::Checked;
use crate::model::{Cell, Effect, Model, Time, Transfer, Work};
use crate::outcome::Outcome;
use std::collections::BTreeSet;

pub const CELLS: usize = 6;

/// The bytes that a cell may hold.
#[derive(Clone)]
struct Bytes {
    /// What its owner may read now.
    now: BTreeSet<u64>,
    /// What work may find that is ordered behind all of its writes.
    last: BTreeSet<u64>,
}

impl Bytes {
    fn exactly(byte: u64) -> Self {
        Self { now: [byte].into(), last: [byte].into() }
    }
}

#[derive(Default)]
pub struct Memory {
    /// The writes by the regions' owners.
    writes: Vec<(Time, Cell, u64)>,
    /// The values that each region's word has been seen to have.
    words: Vec<(usize, u64)>,
}

/// Whether a transfer may still write the cell, or with `or_read` still touch it at all.
pub fn is_using(transfer: &Transfer, cell: Cell, or_read: bool) -> bool {
    transfer.local == cell && !transfer.is_quiet_locally && (or_read || !transfer.is_put)
        || transfer.remote == cell && !transfer.is_quiet_remotely && (or_read || transfer.is_put)
}

/// Whether an access to a cell races with no work. `endpoint` is that of the access, unless the owner makes it.
pub fn is_free(model: &Model, cell: Cell, is_write: bool, endpoint: Option<usize>) -> bool {
    let is_fenced = |work: &Work| {
        Some(work.endpoint) == endpoint && work.fences < model.endpoints[work.endpoint].fences
    };
    model.work.iter().all(|work| {
        is_fenced(work) || !work.transfers.iter().any(|it| is_using(it, cell, is_write))
    })
}

impl Memory {
    pub fn write(&mut self, time: Time, cell: Cell, byte: u64) {
        self.writes.push((time, cell, byte));
    }

    /// What a cell may hold just before `time`.
    fn bytes(&self, model: &Model, cell: Cell, time: Time) -> Bytes {
        let written = self.writes.iter().rfind(|&&(at, place, _)| at < time && place == cell);
        let (since, byte) = written.map_or((0, 0), |&(at, _, byte)| (at, byte));
        let mut bytes = Bytes::exactly(byte);
        for work in model.work.iter().filter(|work| since < work.submitted && work.submitted < time)
        {
            for transfer in &work.transfers {
                let (from, to) = if transfer.is_put {
                    (transfer.local, transfer.remote)
                } else {
                    (transfer.remote, transfer.local)
                };
                if to != cell || transfer.effect == Effect::Nothing {
                    continue;
                }
                let source = self.bytes(model, from, work.submitted).last;
                // A put that the peer has only acknowledged may be lost with its connection.
                let is_lost = transfer.is_put && transfer.is_quiet_remotely && !transfer.is_visible;
                if transfer.effect == Effect::Whole && !is_lost {
                    bytes.last.clear();
                }
                if transfer.is_visible {
                    bytes.now.clear();
                }
                bytes.last.extend(&source);
                bytes.now.extend(source);
            }
        }
        bytes
    }

    /// Checks the distinct bytes that the owner has read from a cell.
    pub fn check_cell(&self, model: &Model, cell: Cell, found: &[u64]) -> Checked {
        let allowed = self.bytes(model, cell, Time::MAX).now;
        ensure!(
            !found.is_empty() && found.iter().all(|byte| allowed.contains(byte)),
            "{cell:?} may hold only {allowed:?}"
        );
        Ok(())
    }

    /// The bit for a region's next atomic, if one is left. Every other bit stays clear, to show an addition that is done twice.
    pub fn next_bit(model: &Model, region: usize) -> Option<u64> {
        1_u64.checked_shl(2 * atomics(model, region).count() as u32)
    }

    /// The value of a region's word if each atomic so far has added its bit.
    pub fn sum(model: &Model, region: usize) -> u64 {
        atomics(model, region).map(|(_, bit)| bit).sum()
    }

    /// Checks a value of a region's word, which the atomic `reader` has returned, or else its owner has read.
    pub fn check_word(
        &mut self,
        model: &mut Model,
        region: usize,
        value: u64,
        reader: Option<usize>,
    ) -> Checked {
        let strange = value & !Self::sum(model, region);
        ensure!(
            strange == 0,
            "the word of region {region} has bits {strange:#x} that no atomic has added"
        );
        for (id, bit) in Vec::from_iter(atomics(model, region)) {
            let (work, has_bit) = (&model.work[id], value & bit != 0);
            let old = work
                .seen
                .as_ref()
                .filter(|(_, reply)| reply.outcome == Outcome::OK)
                .map(|(_, reply)| reply.values[0]);
            let has_added = match work.atomic.and_then(|atomic| atomic.expected) {
                Some(expected) => old.map(|old| old == expected),
                None => work.proof.map(|_| true),
            };
            let is_earlier = match reader.map(|reader| &model.work[reader]) {
                Some(reader) => {
                    work.ended.is_some_and(|at| at < reader.submitted)
                        || work.endpoint == reader.endpoint && work.fences < reader.fences
                }
                None => work.is_flushed,
            };
            ensure!(
                has_bit || !(is_earlier && has_added == Some(true)),
                "the word of region {region} lacks the bit of work {id}"
            );
            if has_bit {
                ensure!(
                    has_added != Some(false) && reader != Some(id),
                    "the word of region {region} has the bit of work {id}"
                );
                model.prove(id, "its bit is in the word")?;
            }
        }
        for &(_, other) in self.words.iter().filter(|(of, _)| *of == region) {
            ensure!(
                [value, other].contains(&(value & other)),
                "no order of atomics gives both {value:#x} and {other:#x}"
            );
        }
        self.words.push((region, value));
        Ok(())
    }
}

/// The number and the bit of each atomic on a region.
fn atomics(model: &Model, region: usize) -> impl Iterator<Item = (usize, u64)> {
    let all = model.work.iter().enumerate().filter_map(|(id, work)| Some((id, work.atomic?)));
    all.filter(move |(_, atomic)| atomic.region == region).map(|(id, atomic)| (id, atomic.bit))
}
