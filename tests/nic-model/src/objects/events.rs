//! The descriptors from which a program reads completion and asynchronous events.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, MutexGuard};

use crate::report::fatal;

const COMPLETION_EVENT_BYTES: usize = 8;
const ASYNC_EVENT_BYTES: usize = 16;
const BACKLOG_BYTES_MAX: libc::c_int = 1 << 20;
/// How many asynchronous events the pipe holds. They are few, because it is searched whenever an
/// object with events is destroyed.
const ASYNC_EVENTS_IN_PIPE_MAX: usize = 256;

/// Values of `enum ibv_event_type`.
#[derive(Clone, Copy)]
pub enum AsyncEvent {
    CompletionQueueError = 0,
    InvalidRequest = 2,
    AccessError = 3,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
    LidChange = 11,
    LastWqeReached = 16,
    GidChange = 18,
}

/// Asynchronous events that wait for room in the pipe.
#[derive(Default)]
struct Overflow {
    by_serial: BTreeMap<u64, (u64, AsyncEvent)>,
    /// Pairs of an object and a serial number.
    by_object: BTreeSet<(u64, u64)>,
}

impl Overflow {
    fn push(&mut self, object: u64, event: AsyncEvent) {
        let serial = self.by_serial.last_key_value().map_or(0, |(last, _)| last + 1);
        self.by_serial.insert(serial, (object, event));
        self.by_object.insert((object, serial));
    }

    fn pop(&mut self) -> Option<(u64, AsyncEvent)> {
        let (serial, (object, event)) = self.by_serial.pop_first()?;
        self.by_object.remove(&(object, serial));
        Some((object, event))
    }

    fn withdraw(&mut self, object: u64) -> u32 {
        let keys: Vec<_> =
            self.by_object.range((object, 0)..=(object, u64::MAX)).copied().collect();
        for key in &keys {
            self.by_object.remove(key);
            self.by_serial.remove(&key.1);
        }
        keys.len() as u32
    }
}

/// A pipe of records that each start with the 8-byte name of the object they concern.
pub struct EventQueue {
    /// Reads as well as writes, and never blocks, whatever mode the program's end is in.
    pipe: File,
    record_bytes: usize,
    overflow: Mutex<Overflow>,
}

impl EventQueue {
    /// A queue of completion events, and the end that the program reads.
    pub fn for_completions() -> io::Result<(Self, OwnedFd)> {
        Self::new(COMPLETION_EVENT_BYTES)
    }

    /// A queue of asynchronous events, and the end that the program reads.
    pub fn for_async_events() -> io::Result<(Self, OwnedFd)> {
        Self::new(ASYNC_EVENT_BYTES)
    }

    fn new(record_bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let (reader, _writer) = io::pipe()?;
        let pipe = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(format!("/proc/self/fd/{}", reader.as_raw_fd()))?;
        Ok((Self { pipe, record_bytes, overflow: Mutex::default() }, reader.into()))
    }

    pub fn push_completion(&self, object: u64) {
        self.push(&object.to_ne_bytes());
    }

    pub fn push_async(&self, object: u64, event: AsyncEvent) {
        self.overflow().push(object, event);
        self.refill();
    }

    /// Moves asynchronous events into the pipe, as far as the program has made room.
    pub fn refill(&self) {
        let mut overflow = self.overflow();
        if overflow.by_serial.is_empty() {
            return;
        }
        let mut unread_bytes: libc::c_int = 0;
        // SAFETY: this request writes one integer.
        unsafe { libc::ioctl(self.pipe.as_raw_fd(), libc::FIONREAD, &raw mut unread_bytes) };
        for _ in unread_bytes as usize / ASYNC_EVENT_BYTES..ASYNC_EVENTS_IN_PIPE_MAX {
            let Some((object, event)) = overflow.pop() else { return };
            let mut record = [0; ASYNC_EVENT_BYTES];
            record[..8].copy_from_slice(&object.to_ne_bytes());
            record[8..12].copy_from_slice(&(event as u32).to_ne_bytes());
            self.push(&record);
        }
    }

    /// Takes back the unread events of an object that is going away, and returns their number.
    pub fn withdraw(&self, object: u64) -> u32 {
        let mut unread = Vec::new();
        // The model's own end keeps the pipe open, so an empty pipe ends the read with an error.
        let drained = (&self.pipe).read_to_end(&mut unread);
        assert!(drained.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
        let (withdrawn, kept): (Vec<_>, Vec<_>) =
            unread.chunks(self.record_bytes).partition(|it| it.starts_with(&object.to_ne_bytes()));
        // Writes of this size are whole or nothing.
        kept.concat().chunks(libc::PIPE_BUF).for_each(|records| self.push(records));
        let withdrawn = withdrawn.len() as u32 + self.overflow().withdraw(object);
        self.refill();
        withdrawn
    }

    fn overflow(&self) -> MutexGuard<'_, Overflow> {
        self.overflow.lock().expect("a panic ends the process")
    }

    fn push(&self, record: &[u8]) {
        let written = (&self.pipe).write_all(record).or_else(|_| {
            // SAFETY: this request takes an integer and touches no memory.
            unsafe { libc::fcntl(self.pipe.as_raw_fd(), libc::F_SETPIPE_SZ, BACKLOG_BYTES_MAX) };
            (&self.pipe).write_all(record)
        });
        if let Err(error) = written {
            fatal(format_args!("the program has left too many events unread: {error}"));
        }
    }
}
