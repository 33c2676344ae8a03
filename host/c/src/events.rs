//! What comes from peers: events and notifications.

use crate::arguments::{Growable, OutStruct, clip, items, out, timeout};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, tidewire_engine_t};
use crate::error::{CallError, call};
use crate::peer::tidewire_peer_t;
use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use tidewire::{Error, Event, Reason};

/// The longest notification that a `tidewire_notification_t` holds, and that firmware sends or takes.
pub const TIDEWIRE_NOTIFICATION_BYTES_MAX: usize = 1024;
/// The longest notification between hosts.
pub const TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX: usize = 1_048_576;
const _: () = assert!(TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX == tidewire::NOTIFICATION_BYTES_MAX);

/// A peer is ready for work, whichever side called.
pub const TIDEWIRE_EVENT_CONNECTED: u32 = 1;
/// A connection has ended, or could not be made. All of its work has ended: free the peer.
pub const TIDEWIRE_EVENT_DISCONNECTED: u32 = 2;
/// A lane broke, and is being replaced.
pub const TIDEWIRE_EVENT_LANE_FAILED: u32 = 3;
/// Events were not taken in time, and the oldest were dropped.
pub const TIDEWIRE_EVENT_MISSED: u32 = 4;

/// This side closed the connection, after its work had ended and was visible.
pub const TIDEWIRE_REASON_CLOSED: u32 = 1;
/// This side closed it by force.
pub const TIDEWIRE_REASON_ABORTED: u32 = 2;
/// This side revoked the peer's access.
pub const TIDEWIRE_REASON_REVOKED: u32 = 3;
/// The peer revoked this side's access.
pub const TIDEWIRE_REASON_PEER_REVOKED: u32 = 4;
/// The peer closed it.
pub const TIDEWIRE_REASON_PEER_CLOSED: u32 = 5;
/// The control channel could not be made, or broke.
pub const TIDEWIRE_REASON_CONTROL_LOST: u32 = 6;
/// The peer did not answer in time.
pub const TIDEWIRE_REASON_TIMED_OUT: u32 = 7;
/// Another engine answered at the address.
pub const TIDEWIRE_REASON_WRONG_PEER: u32 = 8;
/// The two sides have no protocol version in common.
pub const TIDEWIRE_REASON_NO_COMMON_VERSION: u32 = 9;
/// No rail of one side can reach a rail of the other.
pub const TIDEWIRE_REASON_NO_COMMON_FABRIC: u32 = 10;
/// The peer has no lane to spare.
pub const TIDEWIRE_REASON_NO_ROOM: u32 = 11;
/// No lane could be set up, or every lane kept failing.
pub const TIDEWIRE_REASON_NO_LANE: u32 = 12;
/// One side sent something that the protocol forbids.
pub const TIDEWIRE_REASON_PROTOCOL: u32 = 13;
/// This side closed it, and some work has failed that was not cancelled, seen or acknowledged.
pub const TIDEWIRE_REASON_INCOMPLETE: u32 = 14;

/// News of a peer or a lane.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_event_t {
    /// The size of this struct.
    pub size: usize,
    /// The peer. It is null if the connection has ended and has no handle.
    pub peer: tidewire_peer_t,
    /// One of `TIDEWIRE_EVENT_`. Ignore any other.
    pub kind: u32,
    /// Why a connection has ended: one of `TIDEWIRE_REASON_`, or 0 if it has no number.
    pub reason: u32,
    /// The local rail of a lane that failed.
    pub rail: u32,
    /// How many events were missed.
    pub missed: u32,
    /// Why a connection has ended or a lane has failed, in words.
    pub text: [c_char; 256],
}

/// A peer's notification.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_notification_t {
    /// The size of this struct.
    pub size: usize,
    /// Who sent it.
    pub peer: tidewire_peer_t,
    /// How many of the bytes it has.
    pub length: usize,
    /// What it says.
    pub bytes: [u8; TIDEWIRE_NOTIFICATION_BYTES_MAX],
}

// SAFETY: it begins with its size, and has only numbers.
unsafe impl Growable for tidewire_event_t {}
// SAFETY: it begins with its size, and has only numbers.
unsafe impl Growable for tidewire_notification_t {}

pub(crate) fn reason_number(reason: Reason) -> u32 {
    match reason {
        Reason::Closed => TIDEWIRE_REASON_CLOSED,
        Reason::Aborted => TIDEWIRE_REASON_ABORTED,
        Reason::Revoked => TIDEWIRE_REASON_REVOKED,
        Reason::PeerRevoked => TIDEWIRE_REASON_PEER_REVOKED,
        Reason::PeerClosed => TIDEWIRE_REASON_PEER_CLOSED,
        Reason::ControlLost => TIDEWIRE_REASON_CONTROL_LOST,
        Reason::TimedOut => TIDEWIRE_REASON_TIMED_OUT,
        Reason::WrongPeer => TIDEWIRE_REASON_WRONG_PEER,
        Reason::NoCommonVersion => TIDEWIRE_REASON_NO_COMMON_VERSION,
        Reason::NoCommonFabric => TIDEWIRE_REASON_NO_COMMON_FABRIC,
        Reason::NoRoom => TIDEWIRE_REASON_NO_ROOM,
        Reason::NoLane => TIDEWIRE_REASON_NO_LANE,
        Reason::Protocol => TIDEWIRE_REASON_PROTOCOL,
        Reason::Incomplete => TIDEWIRE_REASON_INCOMPLETE,
        _ => 0,
    }
}

/// Blocks until there is an event, and takes it. Each goes to one caller, and each peer's come in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_wait_event(
    engine: tidewire_engine_t,
    timeout_us: u64,
    event: *mut tidewire_event_t,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract.
        let (output, entry) = (unsafe { OutStruct::new(event, "event") }?, ENGINES.get(engine.id)?);
        let peer = |endpoint| {
            tidewire_peer_t::of(&entry, endpoint, || {
                entry.engine.peer(endpoint).ok().filter(|peer| !peer.has_ended())
            })
        };
        let blank = tidewire_event_t {
            size: 0,
            peer: tidewire_peer_t::default(),
            kind: 0,
            reason: 0,
            rail: 0,
            missed: 0,
            text: clip(""),
        };
        output.fill(match entry.engine.wait_event(timeout(timeout_us))? {
            Event::Connected { endpoint, .. } => {
                tidewire_event_t { kind: TIDEWIRE_EVENT_CONNECTED, peer: peer(endpoint)?, ..blank }
            }
            Event::Disconnected { endpoint, reason, .. } => tidewire_event_t {
                kind: TIDEWIRE_EVENT_DISCONNECTED,
                peer: peer(endpoint)?,
                reason: reason_number(reason),
                text: clip(reason),
                ..blank
            },
            Event::LaneFailed { endpoint, rail, cause, vendor_code, .. } => tidewire_event_t {
                kind: TIDEWIRE_EVENT_LANE_FAILED,
                peer: peer(endpoint)?,
                rail: rail.into(),
                text: clip(format_args!("{cause} (vendor code {vendor_code:#x})")),
                ..blank
            },
            Event::Missed { count, .. } => {
                tidewire_event_t { kind: TIDEWIRE_EVENT_MISSED, missed: count, ..blank }
            }
            _ => blank,
        });
        Ok(())
    })
}

/// Blocks until there is a notification, and takes it. Each goes to one caller. One that is longer than
/// the struct holds gives `TIDEWIRE_ERROR_TOO_SMALL`, and is left for `tidewire_wait_notification_into`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_wait_notification(
    engine: tidewire_engine_t,
    timeout_us: u64,
    notification: *mut tidewire_notification_t,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract.
        let output = unsafe { OutStruct::new(notification, "notification") }?;
        // No version has had less room, and the bytes that did not fit would be lost.
        if output.size()
            < std::mem::offset_of!(tidewire_notification_t, bytes) + TIDEWIRE_NOTIFICATION_BYTES_MAX
        {
            return Err(CallError::Size("notification", output.size()).into());
        }
        let entry = ENGINES.get(engine.id)?;
        let mut bytes = [0; TIDEWIRE_NOTIFICATION_BYTES_MAX];
        let (from, length) =
            entry.engine.wait_notification_into(&mut bytes, timeout(timeout_us))?;
        let peer = tidewire_peer_t::of(&entry, from.id(), || Some(from))?;
        output.fill(tidewire_notification_t { size: 0, peer, length, bytes });
        Ok(())
    })
}

/// As `tidewire_wait_notification`, into a buffer of any length. It also sets `peer` and `length`. After `TIDEWIRE_ERROR_TOO_SMALL` the
/// notification is still there, and `length` is what it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_wait_notification_into(
    engine: tidewire_engine_t,
    timeout_us: u64,
    peer: Option<&mut MaybeUninit<tidewire_peer_t>>,
    buffer: *mut c_void,
    capacity: usize,
    length: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    call(|| {
        let (peer, length, entry) =
            (out(peer, "peer")?, out(length, "length")?, ENGINES.get(engine.id)?);
        // SAFETY: the crate's contract.
        let capacity =
            unsafe { items::<MaybeUninit<u8>>(buffer.cast(), capacity, "buffer") }?.len();
        let mut bytes = SCRATCH.try_with(Cell::take).unwrap_or_default();
        bytes.resize(bytes.len().max(capacity.min(TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX)), 0);
        let room = capacity.min(bytes.len());
        let taken = entry.engine.wait_notification_into(&mut bytes[..room], timeout(timeout_us));
        if let Ok((_, needed)) | Err(Error::BufferTooSmall { needed, .. }) = taken {
            *length = needed;
        }
        if taken.is_ok() && *length > 0 {
            // SAFETY: the buffer has room for these bytes, by the crate's contract.
            unsafe { buffer.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), *length) };
        }
        _ = SCRATCH.try_with(|scratch| scratch.set(bytes));
        let (from, _) = taken?;
        *peer = tidewire_peer_t::of(&entry, from.id(), || Some(from))?;
        Ok(())
    })
}

thread_local! {
    /// A caller's buffer need not be initialised, so Rust cannot take it as a slice. Notifications pass through this.
    static SCRATCH: Cell<Vec<u8>> = Cell::default();
}
