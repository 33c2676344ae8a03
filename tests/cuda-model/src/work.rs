//! The work that waits in streams, and the order in which it may run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::c_void;
use std::time::Instant;

use crate::driver::{Driver, notify};
use crate::handle::Handle;
use crate::memory::CopyOperand;
use crate::settings::settings;
use crate::status::Status;
use crate::streams::Stream;

/// Numbers work in the order of its submission.
pub type WorkNumber = u64;

pub type HostFunction = unsafe extern "C" fn(*mut c_void);

pub enum Source {
    Memory(CopyOperand),
    /// Pageable memory, as it was during the call.
    Staged(Vec<u8>),
    Fill(u8),
}

pub enum Action {
    /// An event's record, or a wait for one.
    Mark,
    Write {
        to: CopyOperand,
        from: Source,
        synchronous: bool,
    },
    Free {
        address: usize,
        id: Handle,
    },
    Call {
        function: HostFunction,
        argument: usize,
    },
}

pub struct Work {
    pub number: WorkNumber,
    pub action: Action,
    after: Vec<WorkNumber>,
    due: Instant,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Work>,
    tail: WorkNumber,
}

#[derive(Default)]
pub struct Queues {
    /// The queues of the streams that have work, destroyed or not.
    by_stream: BTreeMap<Stream, Queue>,
    /// The work that waits or runs.
    pending: BTreeSet<WorkNumber>,
    issued: WorkNumber,
    pub held: bool,
    /// The error of the next copy or memset.
    pub failure: Option<Status>,
    /// The context whose bytes the engine is moving without the lock.
    pub copying: Option<Handle>,
}

impl Queues {
    pub fn push(
        &mut self,
        stream: Stream,
        action: Action,
        event: Option<WorkNumber>,
    ) -> WorkNumber {
        let mut after = self.before(stream);
        after.extend(event);
        self.issued += 1;
        let (number, due) = (self.issued, Instant::now() + settings().delay);
        let queue = self.by_stream.entry(stream).or_default();
        queue.waiting.push_back(Work { number, action, after, due });
        queue.tail = number;
        self.pending.insert(number);
        notify();
        number
    }

    /// The last work of each chosen stream.
    pub fn tails(&self, chosen: impl Fn(Stream) -> bool) -> Vec<WorkNumber> {
        let queues = self.by_stream.iter().filter(|&(&stream, _)| chosen(stream));
        queues.map(|(_, queue)| queue.tail).collect()
    }

    /// What new work in this stream would wait for.
    pub fn before(&self, stream: Stream) -> Vec<WorkNumber> {
        self.tails(|other| stream.follows(other))
    }

    pub fn have_ended(&self, numbers: &[WorkNumber]) -> bool {
        !numbers.iter().any(|number| self.pending.contains(number))
    }

    /// The work that waits for nothing but its time: host functions, or all the rest.
    fn ready(&self, host_functions: bool) -> impl Iterator<Item = (Stream, &Work)> {
        let heads = self.by_stream.iter().filter_map(|(&at, it)| Some((at, it.waiting.front()?)));
        heads.filter(move |(_, work)| {
            matches!(work.action, Action::Call { .. }) == host_functions
                && (!self.held || matches!(work.action, Action::Write { synchronous: true, .. }))
                && self.have_ended(&work.after)
        })
    }

    pub fn next_due(&self, host_functions: bool) -> Option<Instant> {
        self.ready(host_functions).map(|(_, work)| work.due).min()
    }

    /// Takes the newest work that was due by `time`, so that streams overtake each other.
    pub fn take(&mut self, host_functions: bool, time: Instant) -> Option<(Stream, Work)> {
        let due = self.ready(host_functions).filter(|(_, work)| work.due <= time);
        let (stream, _) = due.max_by_key(|(_, work)| work.number)?;
        Some((stream, self.by_stream.get_mut(&stream)?.waiting.pop_front()?))
    }

    pub fn end(&mut self, stream: Stream, number: WorkNumber) {
        self.pending.remove(&number);
        if self.by_stream.get(&stream).is_some_and(|queue| queue.tail == number) {
            self.by_stream.remove(&stream);
        }
        notify();
    }
}

impl Driver {
    /// Drops the work of a context that has not begun. Memory that it was to free is freed.
    pub fn drop_work(&mut self, context: Handle) {
        self.queues.by_stream.retain(|stream, queue| {
            if stream.context != context {
                return true;
            }
            for work in &queue.waiting {
                self.queues.pending.remove(&work.number);
                if let Action::Free { address, id } = work.action {
                    self.memory.free(address, id);
                }
            }
            false
        });
        notify();
    }
}
