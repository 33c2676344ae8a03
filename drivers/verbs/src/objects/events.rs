//! Completion queues (CQs), their completion channel, and the device's asynchronous events.

use crate::sys::{self, Owned, check};
use crate::{Device, Error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io, ptr};

/// Something that happened to a rail's port or device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortChange {
    /// The port became active.
    Up,
    /// The port went down. Lanes fail when their retries run out, and survive a shorter outage.
    Down,
    /// The GID table changed. Lanes fail if their entry has gone, or a better one has come.
    Gids,
    /// The LID changed. Every lane fails, and new ones have the new LID.
    Lid,
    /// The table of partition keys changed. Lanes fail if their key has moved.
    Partitions,
    /// The device, or a queue that its lanes share, failed. Every lane fails, and no more can be opened.
    Fatal,
}

impl fmt::Display for PortChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Up => "the port came up",
            Self::Down => "the port went down",
            Self::Gids => "the port's GID table changed",
            Self::Lid => "the port's LID changed",
            Self::Partitions => "the port's partition keys changed",
            Self::Fatal => "the device or its completion queue failed",
        })
    }
}

/// How long to wait for the event that says a failed QP has reached its last WQE, and so holds no
/// SRQ buffer.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The shorter wait for a device that has missed that deadline, and has never raised the event.
const DRAIN_TIMEOUT_IF_MUTE: Duration = Duration::from_millis(1);

/// What asynchronous events have said of a QP. It is kept in the QP's `qp_context`, so it cannot be
/// taken for that of a later QP with the same address or number.
#[derive(Clone, Copy)]
pub enum QpMark {
    /// The QP is in the error state.
    Broken = 1,
    /// The QP takes no more WQEs from its SRQ, and has completed those that it took.
    Drained = 2,
}

impl QpMark {
    /// # Safety
    ///
    /// `qp` must be alive for `'a`.
    unsafe fn word<'a>(qp: *mut sys::ibv_qp) -> &'a AtomicUsize {
        // SAFETY: the field is an aligned word that starts as null, and nothing else accesses it.
        unsafe { AtomicUsize::from_ptr((&raw mut (*qp).qp_context).cast()) }
    }

    /// # Safety
    ///
    /// `qp` must be alive.
    pub unsafe fn is_on(self, qp: *mut sys::ibv_qp) -> bool {
        // SAFETY: the caller's promise.
        unsafe { Self::word(qp) }.load(Ordering::Acquire) & self as usize != 0
    }
}

/// The asynchronous events that concern the rail.
#[derive(Default)]
pub struct AsyncEvents {
    pub changes: Vec<PortChange>,
    /// Whether a queue pair has been marked as [broken](QpMark::Broken).
    pub is_any_broken: bool,
}

#[derive(Default)]
struct EventLog {
    /// The events that the rail has not taken yet.
    pending: AsyncEvents,
    has_drained: bool,
    has_failed_to_drain: bool,
}

/// The completion channel of a rail's CQs, together with the device's asynchronous events.
pub struct CompletionChannel {
    channel: Owned<sys::ibv_comp_channel>,
    log: Mutex<EventLog>,
    device: Arc<Device>,
}

/// A completion queue.
pub struct CompletionQueue {
    cq: Owned<sys::ibv_cq>,
    _channel: Arc<CompletionChannel>,
}

impl CompletionQueue {
    pub fn new(channel: &Arc<CompletionChannel>, entries: u32) -> Result<Self, Error> {
        let (device, raw) = (&channel.device, channel.channel.as_ptr());
        let library = device.library();
        // SAFETY: the channel outlives the queue, whose events are acknowledged as they are read.
        let cq = unsafe {
            let cq = library.ibv_create_cq(device.context(), entries as _, ptr::null_mut(), raw, 0);
            Owned::new(cq, library.ibv_destroy_cq)
        }
        .map_err(|error| {
            let action = format!("create a completion queue of {entries} entries");
            Error::locking(device.name(), action, (entries as usize + 1) * 64, error)
        })?;
        Ok(Self { cq, _channel: Arc::clone(channel) })
    }

    pub fn as_ptr(&self) -> *mut sys::ibv_cq {
        self.cq.as_ptr()
    }
}

impl CompletionChannel {
    pub fn new(device: &Arc<Device>) -> Result<Self, Error> {
        let (library, context, name) = (device.library(), device.context(), device.name());
        // SAFETY: the context is open, and outlives the channel.
        let channel = unsafe {
            Owned::new(library.ibv_create_comp_channel(context), library.ibv_destroy_comp_channel)
        }
        .map_err(|error| Error::call(name, "create a completion channel", error))?;
        let this = Self { channel, log: Mutex::default(), device: Arc::clone(device) };
        (this.fds().into_iter().try_for_each(make_non_blocking))
            .map_err(|error| Error::call(name, "make the event descriptors non-blocking", error))?;
        Ok(this)
    }

    /// The completion channel, and the device's asynchronous events.
    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: the channel and the context keep these open for as long as `self` is borrowed.
        unsafe {
            [(*self.channel.as_ptr()).fd, (*self.device.context()).async_fd]
                .map(|fd| BorrowedFd::borrow_raw(fd))
        }
    }

    /// Consumes a completion event, if one has come, and returns its CQ. The pointer serves only to
    /// identify the CQ.
    pub fn next_wake_up(&self) -> Option<*mut sys::ibv_cq> {
        let (library, channel) = (self.device.library(), self.channel.as_ptr());
        let (mut cq, mut queue_context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and the queue that it names is ours.
        unsafe {
            check(library.ibv_get_cq_event(channel, &mut cq, &mut queue_context)).ok()?;
            library.ibv_ack_cq_events(cq, 1);
        }
        Some(cq)
    }

    /// Consumes the asynchronous events that have come.
    pub fn take_events(&self) -> AsyncEvents {
        std::mem::take(&mut self.read_events().pending)
    }

    /// Waits until `is_drained`, or gives up. Other events that come meanwhile are kept for the rail.
    pub fn wait_for_drain(&self, is_drained: impl Fn() -> bool) {
        let started = Instant::now();
        loop {
            let mut log = self.read_events();
            let is_mute = log.has_failed_to_drain && !log.has_drained;
            if is_drained() {
                return;
            }
            if started.elapsed() > if is_mute { DRAIN_TIMEOUT_IF_MUTE } else { DRAIN_TIMEOUT } {
                log.has_failed_to_drain = true;
                return;
            }
            drop(log);
            // The wait is short, since another thread may read the event.
            let pause = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
            _ = poll(&mut [PollFd::from_borrowed_fd(self.fds()[1], PollFlags::IN)], Some(&pause));
        }
    }

    /// Reads all asynchronous events that have come. No other rail shares the context.
    fn read_events(&self) -> MutexGuard<'_, EventLog> {
        let (library, context) = (self.device.library(), self.device.context());
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the context is open, and the call writes only the event.
        while check(unsafe { library.ibv_get_async_event(context, &mut event) }).is_ok() {
            // SAFETY: the union was zeroed, and any bits are a valid pointer or integer.
            let (qp, port) = unsafe { (event.element.qp, event.element.port_num) };
            let mark = |mark: QpMark| {
                // SAFETY: the event is of a queue pair, whose destruction waits for the acknowledgement.
                unsafe { QpMark::word(qp) }.fetch_or(mark as usize, Ordering::Release);
            };
            match event.event_type {
                sys::IBV_EVENT_QP_FATAL
                | sys::IBV_EVENT_QP_REQ_ERR
                | sys::IBV_EVENT_QP_ACCESS_ERR => {
                    mark(QpMark::Broken);
                    log.pending.is_any_broken = true;
                }
                sys::IBV_EVENT_QP_LAST_WQE_REACHED => {
                    mark(QpMark::Drained);
                    log.has_drained = true;
                }
                kind => {
                    log.pending.changes.extend(change_of(kind, port == self.device.port().into()))
                }
            }
            // SAFETY: the event has just been read. Acknowledging at once keeps teardown from blocking.
            unsafe { library.ibv_ack_async_event(&mut event) };
        }
        log
    }
}

fn change_of(kind: sys::ibv_event_type, is_our_port: bool) -> Option<PortChange> {
    Some(match kind {
        sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR | sys::IBV_EVENT_DEVICE_FATAL => {
            PortChange::Fatal
        }
        sys::IBV_EVENT_PORT_ACTIVE if is_our_port => PortChange::Up,
        sys::IBV_EVENT_PORT_ERR if is_our_port => PortChange::Down,
        sys::IBV_EVENT_GID_CHANGE if is_our_port => PortChange::Gids,
        sys::IBV_EVENT_LID_CHANGE if is_our_port => PortChange::Lid,
        sys::IBV_EVENT_PKEY_CHANGE if is_our_port => PortChange::Partitions,
        _ => return None,
    })
}

fn make_non_blocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(fcntl_setfl(fd, fcntl_getfl(fd)? | OFlags::NONBLOCK)?)
}
