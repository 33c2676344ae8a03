//! Numbered work that any driver can carry, for cases about lanes rather than about one operation.

use tidewire_core::driver::{Native, Payload, Refusal, Work};
use tidewire_core::memory::Rights;

use crate::harness::{Harness, LaneEnd};
use crate::region::Region;

const UNIT_BYTES: u32 = 8;

/// Units that each leave a trace of their own: writes where the rails have them, or else messages.
pub(crate) struct Traffic {
    end: LaneEnd,
    /// The source and the target of the writes.
    regions: Option<(Region, Region)>,
    /// For each unit so far, whether the lane took it.
    taken: Vec<bool>,
}

impl Traffic {
    /// Prepares for up to `units` units from `end`, which must send no other message.
    pub fn new(harness: &mut Harness, end: LaneEnd, units: u32) -> Self {
        let regions = harness.has(Native::TRANSFERS).then(|| {
            let source = harness.region(end.side(), units * UNIT_BYTES, Rights::empty());
            let target = harness.region(end.peer().side(), units * UNIT_BYTES, Rights::WRITE);
            (source.filled(end.lane().0.into()), target)
        });
        Self { end, regions, taken: Vec::new() }
    }

    /// Shows that the lane works.
    pub fn prove(harness: &mut Harness, end: LaneEnd) {
        let mut traffic = Self::new(harness, end, 5);
        traffic.post(harness, 5);
        traffic.verify(harness);
    }

    /// Posts the next `units` units, waiting for room.
    pub fn post(&mut self, harness: &mut Harness, units: u32) {
        for _ in 0..units {
            let offset = self.next_offset();
            match &self.regions {
                Some((source, target)) => {
                    harness.post(self.end, source.write(offset, UNIT_BYTES, target.at(offset)));
                }
                None => harness.send(self.end, &offset.to_le_bytes(), Payload::Bytes(&[])),
            }
            self.taken.push(true);
        }
    }

    /// Posts the next unit once. If it is refused, it must never arrive.
    pub fn try_post(&mut self, harness: &mut Harness) -> Result<(), Refusal> {
        let offset = self.next_offset();
        let work = match &self.regions {
            Some((source, target)) => source.write(offset, UNIT_BYTES, target.at(offset)),
            None => Work::Send { header: &offset.to_le_bytes(), payload: Payload::Bytes(&[]) },
        };
        let answer = harness.try_post(self.end, &work, false);
        self.taken.push(answer.is_ok());
        answer
    }

    /// Waits for all the units that were taken, and asserts that they and no others arrived.
    pub fn verify(&self, harness: &mut Harness) {
        harness.flush(self.end);
        let offsets = (0..).step_by(UNIT_BYTES as usize).zip(&self.taken);
        let taken = offsets.filter_map(|(offset, taken)| taken.then_some(offset));
        if let Some((source, target)) = &self.regions {
            let mut expected = vec![0; self.next_offset() as usize];
            for offset in taken {
                expected[offset as usize..][..UNIT_BYTES as usize]
                    .copy_from_slice(&source.bytes(offset, UNIT_BYTES));
            }
            target.assert_only(0, &expected);
        } else {
            let headers: Vec<_> = taken.map(u32::to_le_bytes).collect();
            let deliveries = harness.deliveries(self.end, headers.len());
            let arrived = deliveries.iter().map(|delivery| &delivery.message.header[..]);
            assert!(arrived.eq(&headers), "messages were lost, repeated or reordered");
        }
    }

    fn next_offset(&self) -> u32 {
        self.taken.len() as u32 * UNIT_BYTES
    }
}
