//! The sockets on which the responder's thread sleeps.

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::io::{self, Result};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

pub(crate) struct Poller {
    epoll: OwnedFd,
    stop: OwnedFd,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let stop = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // No descriptor has this number.
        epoll::add(&epoll, &stop, epoll::EventData::new_u64(u64::MAX), epoll::EventFlags::IN)?;
        Ok(Self { epoll, stop })
    }

    pub fn add(&self, socket: BorrowedFd) -> Result<()> {
        let number = epoll::EventData::new_u64(socket.as_raw_fd() as u64);
        epoll::add(&self.epoll, socket, number, epoll::EventFlags::IN)
    }

    pub fn remove(&self, socket: BorrowedFd) {
        _ = epoll::delete(&self.epoll, socket);
    }

    /// Sleeps until a socket is readable, and returns its descriptor, or `None` after
    /// [`stop`](Self::stop). The kernel reports a socket that stays readable only after the others.
    pub fn wait(&self) -> Option<RawFd> {
        let wait = || {
            let mut room = [MaybeUninit::uninit(); 1];
            let (events, _) = epoll::wait(&self.epoll, &mut room, None)?;
            Ok(events.first().map(|event| event.data.u64()))
        };
        io::retry_on_intr(wait).ok()??.try_into().ok()
    }

    pub fn stop(&self) {
        _ = io::write(&self.stop, &1_u64.to_ne_bytes());
    }
}
