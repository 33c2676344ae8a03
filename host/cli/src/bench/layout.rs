//! The memory of a measurement, and what it must hold after a round.
//!
//! Each side has one region: first an inbox, if bytes arrive at that side, and then an outbox, if
//! bytes leave it. An atomic's word is an inbox.

use super::case::{BLOCKS_MAX, Case, LAST_BALL, Op, Side};
use crate::pattern::{pattern, shuffled};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tidewire::{Driver, Region, RemoteId, Task};

/// Slots start on cache lines, as timed transfers do. Each is filled from one line further into the
/// outbox, so that all get different bytes from an outbox that is little longer than one transfer.
const LINE_BYTES: u64 = 64;
/// A check has slots beyond its depth within these two limits, and so takes fewer rounds.
const SLOTS_WANTED: u64 = 256;
const INBOX_BYTES_WANTED: u64 = 8 << 20;
/// A check gives up depth rather than have a longer inbox.
const INBOX_BYTES_MAX: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CasePhase {
    /// Each operation or batch of a round has one of the inbox's slots to itself.
    Checked { slots: u64 },
    /// All go to one slot, which shows only the last.
    Timed,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub case: Case,
    pub phase: CasePhase,
}

impl Layout {
    /// The layout for checking `count` operations or batches.
    pub fn checked(case: Case, count: u64) -> Self {
        let wanted = (INBOX_BYTES_WANTED / case.span()).min(SLOTS_WANTED).max(case.depth);
        let most = (INBOX_BYTES_MAX / case.span()).min(BLOCKS_MAX / case.blocks()).min(count);
        Self { case, phase: CasePhase::Checked { slots: wanted.min(most).max(1) } }
    }

    /// The same with half of the slots, if it has several.
    pub fn halved(self) -> Option<Self> {
        let slots = self.slots() / 2;
        (slots > 0).then_some(Self { phase: CasePhase::Checked { slots }, ..self })
    }

    /// Refuses a client's layout that is past a limit.
    pub fn check(self) -> Result<()> {
        self.case.check()?;
        let (slots, most) = (self.slots(), Self::checked(self.case, u64::MAX).slots());
        ensure!((1..=most).contains(&slots), "{} has 1 to {most} slots, not {slots}", self.case);
        Ok(())
    }

    pub const fn slots(self) -> u64 {
        match self.phase {
            CasePhase::Checked { slots } => slots,
            CasePhase::Timed => 1,
        }
    }

    pub fn region_bytes(self, side: Side) -> u64 {
        let outbox_bytes = if self.has_outbox(side) { self.outbox_bytes() } else { 0 };
        // A side that only makes atomics has neither box, and a word that must stay 0.
        (self.outbox(side) + outbox_bytes).max(self.case.span())
    }

    /// A side's task for each block of each slot.
    pub fn tasks(self, side: Side, local: &Region, remote: RemoteId) -> Vec<Task<'static>> {
        let size = self.case.size;
        let task = |(from, to): (u64, u64)| match self.case.op {
            Op::Get => {
                Task::Get(local.slice(to, size), remote.at(self.outbox(side.other()) + from))
            }
            _ => Task::Put(local.slice(self.outbox(side) + from, size), remote.at(to)),
        };
        self.moves(self.slots()).map(task).collect()
    }

    /// Clears a side's inbox, and gives its outbox the seed's pattern.
    pub fn refill(self, side: Side, region: &Region, seed: u64) -> Result<()> {
        if self.has_inbox(side) {
            let zeros = vec![0; self.case.span() as usize];
            (0..self.slots()).try_for_each(|slot| region.write(self.slot(slot), &zeros))?;
        }
        if self.has_outbox(side) {
            region.write(self.outbox(side), &self.pattern(side, seed))?;
        }
        Ok(())
    }

    /// Whether a side's inbox holds what a round of `count` transfers brings from the other's pattern.
    pub fn has_arrived(
        self,
        (side, driver): (Side, Driver),
        region: &Region,
        seed: u64,
        count: u64,
    ) -> Result<bool> {
        if !self.has_inbox(side) {
            return Ok(true);
        }
        let (mut sent, size) = (self.pattern(side.other(), seed), self.case.size as usize);
        if self.phase == CasePhase::Timed {
            sent[size - self.case.ball_bytes(driver) as usize..size].fill(LAST_BALL);
        }
        let mut arrived = vec![0; size];
        for (from, to) in self.moves(count.min(self.slots())) {
            region.read(to, &mut arrived)?;
            if sent[from as usize..][..size] != arrived {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Where a side's outbox starts.
    pub fn outbox(self, side: Side) -> u64 {
        if self.has_inbox(side) { self.slot(self.slots() - 1) + self.case.span() } else { 0 }
    }

    fn outbox_bytes(self) -> u64 {
        (self.slots() - 1) * LINE_BYTES + self.case.span()
    }

    /// Where a slot starts.
    fn slot(self, slot: u64) -> u64 {
        slot * self.case.span().next_multiple_of(LINE_BYTES)
    }

    fn has_inbox(self, side: Side) -> bool {
        let case = self.case;
        case.bidirectional || case.is_ping_pong() || (side == Side::Client) == (case.op == Op::Get)
    }

    fn has_outbox(self, side: Side) -> bool {
        !self.case.op.is_atomic() && self.has_inbox(side.other())
    }

    /// Where each block of the first `slots` lies in the outbox, and where it goes in the inbox.
    fn moves(self, slots: u64) -> impl Iterator<Item = (u64, u64)> {
        let (blocks, size) = (self.case.blocks(), self.case.size);
        let [sources, targets] = [1, 2].map(|seed| shuffled(seed, blocks as u32));
        (0..slots * blocks).map(move |index| {
            let (slot, block) = (index / blocks, (index % blocks) as usize);
            let [from, to] = [&sources, &targets].map(|order| u64::from(order[block]) * size);
            (slot * LINE_BYTES + from, self.slot(slot) + to)
        })
    }

    fn pattern(self, side: Side, seed: u64) -> Vec<u8> {
        pattern(seed ^ side as u64, self.outbox_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::case::Mode;

    const PUT: Case = Case {
        op: Op::Put,
        mode: Mode::Rate,
        size: 8,
        batch: None,
        depth: 3,
        bidirectional: false,
        paced_per_s: None,
    };

    #[test]
    fn a_check_has_slots_for_its_depth_within_the_limit_on_memory() {
        for (size, batch, depth, count, slots) in [
            (8, None, 96, 2048, 256),
            (8, None, 1024, 2048, 1024),
            (8, None, 96, 5, 5),
            (1 << 20, None, 1, 2048, 8),
            (1 << 20, None, 32, 2048, 32),
            (1 << 20, None, 1024, 2048, 256),
            (1 << 30, None, 3, 2048, 1),
            (1, Some(8192), 4, 2048, 4),
        ] {
            let layout = Layout::checked(Case { size, batch, depth, ..PUT }, count);
            assert_eq!(layout.slots(), slots, "{layout:?}");
            layout.check().unwrap();
        }
    }

    #[test]
    fn a_client_cannot_ask_for_more_slots_or_none() {
        for slots in [0, 257, u64::MAX] {
            let error =
                Layout { case: PUT, phase: CasePhase::Checked { slots } }.check().unwrap_err();
            assert!(error.to_string().contains("1 to 256 slots"), "{error}");
        }
    }
}
