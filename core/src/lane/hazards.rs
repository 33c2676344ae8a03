//! When work that follows a fence on the same lane needs the hardware's fence bit.
//!
//! A lane lets work overtake a read or an atomic, and may let a write overtake a write.

use super::units::Units;
use crate::collections::Sequence;
use crate::driver::Ordered;
use crate::region::OperationKind;

flags! {
    /// The rows and columns of a lane's ordering table.
    pub(crate) struct Class: u8 {
        const WRITE = 1;
        const READ = 1 << 1;
        const ATOMIC = 1 << 2;
    }
}

impl Class {
    #[inline(always)]
    pub const fn of(kind: OperationKind) -> Self {
        match kind {
            OperationKind::Put => Self::WRITE,
            OperationKind::Get => Self::READ,
            OperationKind::FetchAdd | OperationKind::CompareSwap => Self::ATOMIC,
        }
    }

    /// The classes of work that a lane with these orders can keep behind any work, given the fence bit.
    pub fn following(ordered: Ordered) -> Self {
        let mut classes = Self::empty();
        let writes = Ordered::WRITE_AFTER_WRITE | Ordered::FENCED_WRITE_AFTER_WRITE;
        classes.set(Self::WRITE, ordered.intersects(writes));
        classes.set(Self::READ, ordered.contains(Ordered::READ_AFTER_WRITE));
        classes.set(Self::ATOMIC, ordered.contains(Ordered::ATOMIC_AFTER_WRITE));
        if ordered.contains(Ordered::FENCE_BIT) { classes } else { Self::empty() }
    }
}

/// What work could overtake, of that from before its fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hazard {
    None,
    Write,
    /// A read or an atomic, which may also have yet to fill the work's source.
    Response,
}

/// The number of the unit after the last read or atomic, and after the last atomic.
#[derive(Clone, Copy)]
struct Ends {
    responses: Sequence,
    atomics: Sequence,
}

pub(super) struct Hazards {
    /// The epoch of the last work that rode, and the number of its first unit.
    epoch: Option<Sequence>,
    start: Sequence,
    /// The last reads and atomics of the work before that epoch, and of all work.
    earlier: Ends,
    latest: Ends,
}

impl Hazards {
    /// The hazards of a lane whose next unit has number `start`.
    pub const fn new(start: Sequence) -> Self {
        let ends = Ends { responses: start, atomics: start };
        Self { epoch: None, start, earlier: ends, latest: ends }
    }

    /// Notes a read whose unit comes before number `end`.
    #[inline(always)]
    pub const fn note_read(&mut self, end: Sequence) {
        self.latest.responses = end;
    }

    #[inline(always)]
    pub const fn note_atomic(&mut self, end: Sequence) {
        self.latest = Ends { responses: end, atomics: end };
    }

    /// Ask before posting any work that rides. Epochs come in order.
    #[cfg_attr(for_speed, inline(always))]
    pub fn find(
        &mut self,
        class: Class,
        epoch: Sequence,
        ordered: Ordered,
        units: &Units,
    ) -> Hazard {
        if self.epoch != Some(epoch) {
            (self.epoch, self.start, self.earlier) = (Some(epoch), units.tail(), self.latest);
        }
        if !units.has_before(self.start) {
            return Hazard::None;
        }
        let follows_reads = class == Class::READ && ordered.contains(Ordered::READ_AFTER_READ);
        let Ends { responses, atomics } = self.earlier;
        if units.has_before(if follows_reads { atomics } else { responses }) {
            Hazard::Response
        } else if class == Class::WRITE && !ordered.contains(Ordered::WRITE_AFTER_WRITE) {
            Hazard::Write
        } else {
            Hazard::None
        }
    }
}
