//! The descriptors from which a program reads completion and asynchronous events.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use crate::report::fatal;

const COMPLETION_EVENT_BYTES: usize = 8;
const ASYNC_EVENT_BYTES: usize = 16;
const BACKLOG_BYTES_MAX: libc::c_int = 1 << 20;

/// Values of `enum ibv_event_type`.
#[derive(Clone, Copy)]
pub enum AsyncEvent {
    CompletionQueueError = 0,
    InvalidRequest = 2,
    AccessError = 3,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
    GidChange = 18,
}

/// A pipe of records that each start with the 8-byte name of the object they concern.
pub struct EventQueue {
    /// Reads as well as writes, and never blocks, whatever mode the program's end is in.
    pipe: File,
    record_bytes: usize,
}

impl EventQueue {
    /// Also returns the program's end.
    pub fn for_completions() -> io::Result<(Self, OwnedFd)> {
        Self::new(COMPLETION_EVENT_BYTES)
    }

    /// Also returns the program's end.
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
        Ok((Self { pipe, record_bytes }, reader.into()))
    }

    pub fn push_completion(&self, object: u64) {
        self.push(&object.to_ne_bytes());
    }

    pub fn push_async(&self, object: u64, event: AsyncEvent) {
        let mut record = [0; ASYNC_EVENT_BYTES];
        record[..8].copy_from_slice(&object.to_ne_bytes());
        record[8..12].copy_from_slice(&(event as u32).to_ne_bytes());
        self.push(&record);
    }

    /// Takes back the unread events of an object that is going away, and returns their number.
    pub fn withdraw(&self, object: u64) -> u32 {
        let mut unread = Vec::new();
        // The model's own end keeps the pipe open, so an empty pipe ends the read with an error.
        let drained = (&self.pipe).read_to_end(&mut unread);
        assert!(drained.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
        let mut withdrawn = 0;
        for record in unread.chunks(self.record_bytes) {
            if record.starts_with(&object.to_ne_bytes()) {
                withdrawn += 1;
            } else {
                self.push(record);
            }
        }
        withdrawn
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
