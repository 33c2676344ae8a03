//! One request as an observer sees it.

use std::fmt;
use std::ops::Range;

use tidewire_core::Failure;
use tidewire_core::memory::Atomic;

use super::{Actor, AreaId, SideId, Tick};

/// The number of a request among those that a run has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkId(pub(crate) usize);

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A put.
    Put,
    /// A get.
    Get,
    /// An atomic. No other has the same operand.
    Atomic(Atomic),
    /// A notification.
    Notify,
    /// A batch without a notification. One that has one counts as that notification.
    Batch,
    /// A flush of one endpoint.
    Flush,
    /// A flush of a whole worker.
    FlushAll,
}

/// How work was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Request,
    /// A batch. Its tasks have the numbers that follow its own.
    Batch {
        tasks: usize,
        merges: bool,
    },
    Task {
        batch: WorkId,
    },
}

/// One of the two ends of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The origin's memory.
    Local,
    /// The target's memory.
    Remote,
}

/// Where a range starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub area: AreaId,
    pub offset: u64,
}

/// The accesses to one end of an operation. A notification is accessed when it is read.
#[derive(Debug, Default)]
pub struct Accesses {
    /// The first access.
    pub first: Option<Tick>,
    /// The last access.
    pub last: Option<Tick>,
    /// The access after which every byte had been accessed.
    pub whole: Option<Tick>,
    /// How many accesses there were.
    pub count: u32,
    /// How many different bytes they reached.
    pub bytes: u64,
    /// Whether an access by the CPU faulted.
    pub(crate) faulted: bool,
    seen: Vec<bool>,
}

impl Accesses {
    pub(crate) fn add(&mut self, now: Tick, range: Range<usize>, length: usize) {
        self.first.get_or_insert(now);
        self.last = Some(now);
        self.count += 1;
        self.seen.resize(length, false);
        self.bytes += self.seen[range.clone()].iter().filter(|&&seen| !seen).count() as u64;
        self.seen[range].fill(true);
        if self.whole.is_none() && self.bytes == length as u64 {
            self.whole = Some(now);
        }
    }
}

/// What was submitted, what memory showed of it, and what was reported.
#[derive(Debug)]
pub struct Work {
    /// Its number.
    pub id: WorkId,
    pub(crate) kind: Kind,
    pub(crate) role: Role,
    pub(crate) node: usize,
    /// `None` for a flush of the whole worker.
    pub(crate) side: Option<SideId>,
    pub(crate) silent: bool,
    /// The number of fences before it on its side.
    pub(crate) epoch: usize,
    pub(crate) submitted: Tick,
    /// The time at which it was submitted.
    pub submitted_us: u64,
    /// Where its local and its remote range start. A block list has neither.
    pub(crate) local: Option<Place>,
    pub(crate) remote: Option<Place>,
    /// The peer's regions that it names.
    pub(crate) targets: Vec<AreaId>,
    /// Where the ids of its local and its remote blocks are.
    pub(crate) ids: [Option<Place>; 2],
    /// When the ids were last read.
    pub(crate) ids_read: Option<Tick>,
    /// When one of the ids was changed to one that is out of range.
    pub(crate) id_corrupted: Option<Tick>,
    /// When a cancel of it was first accepted.
    pub(crate) cancelled: Option<Tick>,
    /// When its worker was first told a time past its deadline.
    pub(crate) expired: Option<Tick>,
    /// Whether the cancel or the deadline came before its worker had posted anything more.
    pub(crate) stopped_unposted: bool,
    /// When a part of it was last seen to be handed to a lane, or copied for that.
    pub(crate) posted: Option<Tick>,
    /// Whether one access reached it and another task, or two of its blocks.
    pub merged: bool,
    /// The bytes that its status counts, if it is a task or a batch.
    pub counted: u64,
    /// The bytes that it must deliver.
    pub(crate) bytes: Vec<u8>,
    /// When it first delivered wrong bytes.
    pub(crate) garbled: Option<Tick>,
    /// Who applied the atomic, and the value that the word had.
    pub(crate) applied: Option<(Actor, u64)>,
    /// The accesses to the origin's memory.
    pub at_origin: Accesses,
    /// The accesses to the target's memory.
    pub at_target: Accesses,
    /// When its completion was taken, or its status first showed an end.
    pub ended: Option<Tick>,
    /// The time on the clock when it ended.
    pub ended_us: u64,
    /// The time of its node's last post before it ended.
    pub(crate) moved_us: u64,
    /// The result in its completion or status.
    pub result: Option<Result<u64, Failure>>,
}

impl Work {
    pub(crate) fn accesses(&mut self, end: End) -> &mut Accesses {
        match end {
            End::Local => &mut self.at_origin,
            End::Remote => &mut self.at_target,
        }
    }

    pub(crate) fn is_flush(&self) -> bool {
        matches!(self.kind, Kind::Flush | Kind::FlushAll)
    }

    pub(crate) fn is_task(&self) -> bool {
        matches!(self.role, Role::Task { .. })
    }

    pub(crate) fn is_batch(&self) -> bool {
        matches!(self.role, Role::Batch { .. })
    }

    pub(crate) fn is_block_list(&self) -> bool {
        self.is_task() && self.local.is_none()
    }

    /// When a cancel or its deadline first stopped it.
    pub(crate) fn stopped(&self) -> Option<Tick> {
        self.cancelled.into_iter().chain(self.expired).min()
    }

    /// Whether it is a get whose deadline has passed, so that the peer's answers may be dropped.
    pub(crate) fn is_expired_get(&self) -> bool {
        self.kind == Kind::Get && self.failed() && self.expired.is_some()
    }

    /// Whether it ended because of a cancel or its deadline.
    pub(crate) fn was_cut_short(&self) -> bool {
        matches!(self.failure(), Some(Failure::Cancelled | Failure::TimedOut))
    }

    /// Whether it starts where `earlier` ends, in both memories.
    pub(crate) fn adjoins(&self, earlier: &Self) -> bool {
        let end =
            |place: Place| Place { offset: place.offset + earlier.bytes.len() as u64, ..place };
        self.local.is_some()
            && (self.local, self.remote) == (earlier.local.map(end), earlier.remote.map(end))
    }

    /// The accesses to the memory that its data is meant for.
    pub fn at_sink(&self) -> &Accesses {
        if self.kind == Kind::Get { &self.at_origin } else { &self.at_target }
    }

    /// Whether doing it shows in memory.
    pub(crate) fn moves_data(&self) -> bool {
        match self.kind {
            Kind::Put | Kind::Get => !self.bytes.is_empty(),
            Kind::Atomic(_) => true,
            Kind::Notify | Kind::Batch | Kind::Flush | Kind::FlushAll => false,
        }
    }

    /// When the last of its data reached the memory that it was meant for.
    pub fn landed(&self) -> Option<Tick> {
        self.at_sink().whole
    }

    pub(crate) fn landed_before(&self, tick: Tick) -> bool {
        !self.moves_data() || self.landed().is_some_and(|landed| landed < tick)
    }

    pub(crate) fn ended_before(&self, tick: Tick) -> bool {
        self.ended.is_some_and(|ended| ended < tick)
    }

    pub(crate) fn succeeded(&self) -> bool {
        matches!(self.result, Some(Ok(_)))
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.result?.err()
    }

    /// Whether it is known to have failed: it said so, or it is silent and its data is missing.
    pub(crate) fn failed(&self) -> bool {
        self.failure().is_some() || self.silent && !self.landed_before(Tick::MAX)
    }
}

impl fmt::Display for Work {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let silent = if self.silent { "silent " } else { "" };
        write!(out, "work {} ({silent}{:?}, {} bytes", self.id.0, self.kind, self.bytes.len())?;
        if self.role != Role::Request {
            write!(out, ", {:?}, counts {}", self.role, self.counted)?;
        }
        if let Some(side) = self.side {
            write!(out, ", side {}, epoch {}", side.0, self.epoch)?;
        }
        match self.result.zip(self.ended) {
            Some((result, ended)) => write!(out, ", {result:?} at {ended})"),
            None => write!(out, ")"),
        }
    }
}
