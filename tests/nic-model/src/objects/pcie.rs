//! Writes that a NIC has sent on to PCIe, and that have not reached their memory.
//!
//! PCIe keeps order only along one route. There, nothing passes a write except a relaxed write.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crate::settings::settings;
use crate::span::{Payload, Span};
use crate::table::Handle;

/// Whose memory a region is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Host,
    Gpu(u32),
    /// The GPU of a dma-buf that the test has not assigned, which holds nothing else.
    Exporter(FileId),
}

/// The numbers of a file's file system and inode.
pub type FileId = (u64, u64);

/// The way from one NIC to one memory. All of the NIC's queue pairs share it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub device: usize,
    pub owner: Owner,
}

/// Memory that has passed the check of its key.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub span: Span,
    pub route: Route,
    pub is_relaxed: bool,
}

/// Packets of one RDMA WRITE.
pub struct Write {
    pub target: Buffer,
    pub payload: Payload,
    pub responder: Handle,
    /// Rises in the order in which the requesters sent their packets.
    pub number: u64,
}

/// The writes on one route, in the order in which they will land.
struct Backlog {
    since: Instant,
    writes: VecDeque<Write>,
}

#[derive(Default)]
pub struct Pcie {
    backlogs: BTreeMap<Route, Backlog>,
    numbers_issued: u64,
}

impl Pcie {
    pub fn next_number(&mut self) -> u64 {
        self.numbers_issued += 1;
        self.numbers_issued
    }

    /// Lands a strictly ordered write to host memory, and holds any other back.
    pub fn post(&mut self, write: Write) {
        let Buffer { span, route, is_relaxed } = write.target;
        if settings().write_delay.is_zero() || (route.owner == Owner::Host && !is_relaxed) {
            self.drain(route);
            return write.payload.scatter(&[span]);
        }
        let empty = || Backlog { since: Instant::now(), writes: VecDeque::new() };
        let writes = &mut self.backlogs.entry(route).or_insert_with(empty).writes;
        let passed = is_relaxed.then(|| writes.iter().position(|held| held.number < write.number));
        let place = passed.flatten().unwrap_or(writes.len());
        // The requester may reuse its buffer as soon as it has the completion.
        writes.insert(place, Write { payload: write.payload.fetch(), ..write });
    }

    /// The memory of a buffer, for an access that stays behind the writes on its route.
    pub fn reach(&mut self, buffer: Buffer) -> Span {
        self.drain(buffer.route);
        buffer.span
    }

    pub fn drain(&mut self, route: Route) {
        if let Some(backlog) = self.backlogs.remove(&route) {
            backlog.land();
        }
    }

    /// Lands the writes that came through a QP. The command that closes one takes far longer than
    /// PCIe.
    pub fn drain_responder(&mut self, qp: Handle) {
        self.drain_where(|backlog| backlog.writes.iter().any(|write| write.responder == qp));
    }

    /// Lands the writes that have waited for the write delay, so that a program may poll for one.
    pub fn drain_overdue(&mut self) {
        self.drain_where(|backlog| backlog.since.elapsed() >= settings().write_delay);
    }

    pub fn drain_all(&mut self) {
        self.drain_where(|_| true);
    }

    fn drain_where(&mut self, is_due: impl Fn(&Backlog) -> bool) {
        self.backlogs.retain(|_, backlog| {
            let is_due = is_due(backlog);
            if is_due {
                backlog.land();
            }
            !is_due
        });
    }
}

impl Backlog {
    fn land(&self) {
        for write in &self.writes {
            write.payload.scatter(&[write.target.span]);
        }
    }
}
