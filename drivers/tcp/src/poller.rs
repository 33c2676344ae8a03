//! One epoll descriptor for all of a rail's sockets, and the timer that is its only clock.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Result;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tidewire_core::driver::LaneId;
use tidewire_fork::Uninherited;

const TICK_MAX: Duration = Duration::from_millis(250);
const TICKS_MIN: u32 = 4;
const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Says whose descriptor is ready. It may be stale, so its owner takes it only as a reason to
/// check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PollKey {
    Lane(LaneId),
    Timer,
}

impl PollKey {
    fn data(self) -> EventData {
        EventData::new_u64(match self {
            Self::Lane(lane) => lane.0.into(),
            Self::Timer => u64::MAX,
        })
    }

    pub fn of(event: Event) -> Self {
        event.data.u64().try_into().map_or(Self::Timer, |lane| Self::Lane(LaneId(lane)))
    }
}

/// A descriptor that a poller watches, level-triggered.
pub(crate) struct Watched {
    fd: Uninherited<OwnedFd>,
    epoll: Arc<OwnedFd>,
    is_listed: bool,
}

impl Watched {
    pub fn watch(&mut self, key: PollKey, interest: EventFlags) -> Result<()> {
        if self.is_listed {
            return epoll::modify(&self.epoll, &self.fd, key.data(), interest);
        }
        epoll::add(&self.epoll, &self.fd, key.data(), interest).map(|()| self.is_listed = true)
    }

    /// Takes it off the poller's list until the next [`watch`](Self::watch).
    pub fn unwatch(&mut self) {
        self.is_listed = self.is_listed && epoll::delete(&self.epoll, &self.fd).is_err();
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Watched {
    /// Closing is not enough while a new child process has yet to close its copy of the descriptor.
    fn drop(&mut self) {
        self.unwatch();
    }
}

/// The epoll set and the timer. Time is counted in the ticks that were taken, so a rail that is not
/// polled for a while does not blame its peers for the delay.
pub(crate) struct Poller {
    epoll: Arc<OwnedFd>,
    timer: OwnedFd,
    timeout: Duration,
    timeout_ticks: u32,
    is_ticking: bool,
}

impl Poller {
    pub fn new(timeout: Duration) -> Result<Self> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        epoll::add(&epoll, &timer, PollKey::Timer.data(), EventFlags::IN)?;
        let timeout_ticks = TICKS_MIN.max(timeout.div_duration_f32(TICK_MAX).ceil() as u32);
        Ok(Self { epoll, timer, timeout, timeout_ticks, is_ticking: false })
    }

    pub const fn timeout(&self) -> Duration {
        self.timeout
    }

    pub const fn timeout_ticks(&self) -> u32 {
        self.timeout_ticks
    }

    pub fn add(
        &self,
        fd: Uninherited<OwnedFd>,
        key: PollKey,
        interest: EventFlags,
    ) -> Result<Watched> {
        epoll::add(&self.epoll, &fd, key.data(), interest)?;
        Ok(Watched { fd, epoll: Arc::clone(&self.epoll), is_listed: true })
    }

    /// The descriptors that are ready now.
    pub fn ready<'a>(&self, room: &'a mut [std::mem::MaybeUninit<Event>]) -> &'a [Event] {
        // The only error that can come is a signal, and the next call then finds the same events.
        epoll::wait(&self.epoll, room, Some(&NOW)).map_or(&[], |(events, _)| events)
    }

    /// Asks for one tick, unless one is on its way.
    pub fn want_tick(&mut self) {
        if !self.is_ticking {
            let tick_ns = (self.timeout / self.timeout_ticks).subsec_nanos();
            let once = Itimerspec {
                it_interval: NOW,
                it_value: Timespec { tv_nsec: tick_ns as _, ..NOW },
            };
            self.is_ticking =
                timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).is_ok();
        }
    }

    pub fn take_tick(&mut self) {
        _ = rustix::io::read(&self.timer, &mut [0; 8]);
        self.is_ticking = false;
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
