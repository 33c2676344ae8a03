//! What comes from peers: events and notifications.

use crate::arguments::{Form, Growable, clip, timeout};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, tidewire_engine_t};
use crate::error::{Fault, call};
use crate::peer::tidewire_peer_t;
use std::ffi::c_char;
use tidewire::{Event, Reason};

/// The longest notification.
pub const TIDEWIRE_NOTIFICATION_BYTES_MAX: usize = 1024;
const _: () = assert!(TIDEWIRE_NOTIFICATION_BYTES_MAX == tidewire::NOTIFICATION_BYTES_MAX);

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
// SAFETY: the same.
unsafe impl Growable for tidewire_notification_t {}

fn reason_number(reason: Reason) -> u32 {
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
        let (form, entry) = (unsafe { Form::new(event, "event") }?, ENGINES.get(engine.id)?);
        let peer =
            |endpoint| tidewire_peer_t::of(&entry, endpoint, || entry.engine.peer(endpoint).ok());
        let blank = tidewire_event_t {
            size: 0,
            peer: tidewire_peer_t::default(),
            kind: 0,
            reason: 0,
            rail: 0,
            missed: 0,
            text: clip(""),
        };
        form.fill(match entry.engine.wait_event(timeout(timeout_us))? {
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

/// Blocks until there is a notification, and takes it. Each goes to one caller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_wait_notification(
    engine: tidewire_engine_t,
    timeout_us: u64,
    notification: *mut tidewire_notification_t,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract.
        let form = unsafe { Form::new(notification, "notification") }?;
        // No version has had less room, and the bytes that did not fit would be lost.
        if form.size()
            < std::mem::offset_of!(tidewire_notification_t, bytes) + TIDEWIRE_NOTIFICATION_BYTES_MAX
        {
            return Err(Fault::Size("notification", form.size()).into());
        }
        let entry = ENGINES.get(engine.id)?;
        let notice = entry.engine.wait_notification(timeout(timeout_us))?;
        let peer = tidewire_peer_t::of(&entry, notice.peer().id(), || Some(notice.peer().clone()))?;
        let (length, mut bytes) = (notice.bytes().len(), [0; TIDEWIRE_NOTIFICATION_BYTES_MAX]);
        bytes[..length].copy_from_slice(notice.bytes());
        form.fill(tidewire_notification_t { size: 0, peer, length, bytes });
        Ok(())
    })
}
