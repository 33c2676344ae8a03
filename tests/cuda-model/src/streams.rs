//! Streams and events.

use std::collections::BTreeMap;

use crate::contexts::this_thread;
use crate::driver::Driver;
use crate::handle::Handle;
use crate::status::*;
use crate::work::WorkNumber;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    pub context: Handle,
    pub kind: StreamKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamKind {
    Legacy,
    /// A blocking stream, named by its handle, or by the thread's for a per-thread default stream.
    Blocking(Handle),
    NonBlocking(Handle),
}

impl Stream {
    /// Whether new work here waits for what `other` already has.
    pub fn follows(self, other: Stream) -> bool {
        use StreamKind::{Blocking, Legacy};
        let implicitly =
            matches!((self.kind, other.kind), (Legacy, Blocking(_)) | (Blocking(_), Legacy));
        self == other || (implicitly && self.context == other.context)
    }
}

#[derive(Clone, Copy)]
pub struct Event {
    pub context: Handle,
    pub recorded: Option<WorkNumber>,
}

#[derive(Default)]
pub struct Streams {
    pub created: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
}

impl Streams {
    pub fn forget(&mut self, context: Handle) {
        self.created.retain(|_, stream| stream.context != context);
        self.events.retain(|_, event| event.context != context);
    }
}

impl Driver {
    /// The stream behind a handle, if its context can work.
    pub fn stream(&mut self, handle: Handle) -> Result<Stream> {
        let kind = match handle {
            0 | 1 => StreamKind::Legacy,
            2 => StreamKind::Blocking(this_thread()),
            _ => {
                let stream = *self.streams.created.get(&handle).ok_or(INVALID_HANDLE)?;
                return self.contexts.health(stream.context).map(|()| stream);
            }
        };
        Ok(Stream { context: self.contexts.current()?, kind })
    }

    /// The event behind a handle, if its context can work.
    pub fn event(&self, handle: Handle) -> Result<Event> {
        let event = *self.streams.events.get(&handle).ok_or(INVALID_HANDLE)?;
        self.contexts.health(event.context).map(|()| event)
    }
}
