//! Notifications from peers, and events of endpoints.

use crate::arguments::give_if_any;
use crate::code::tw_code_t::{TW_FAILED_DEVICE, TW_OK};
use crate::code::{ending_code, failure_code, tw_code_t};
use crate::endpoint::tw_endpoint_t;
use crate::engine::{call, tw_engine_t};
use tidewire_embedded::Event;
use tw_event_kind_t::*;

/// A peer's notification.
#[repr(C)]
pub struct tw_notification_t {
    /// The endpoint on which it came.
    pub endpoint: tw_endpoint_t,
    /// What it says. The bytes last until the next call of the engine, so do not pass them to one.
    pub bytes: *const u8,
    /// Their number.
    pub length: usize,
}

/// What has happened. Later releases may add more.
#[repr(i32)]
#[derive(Clone, Copy)]
pub enum tw_event_kind_t {
    /// An endpoint takes work, whichever side has called.
    TW_EVENT_CONNECTED = 1,
    /// An endpoint has ended, and all of its requests have. `tw_endpoint_status` says why in full.
    TW_EVENT_DISCONNECTED = 2,
    /// An endpoint is about to end with a failure that no completion tells of.
    TW_EVENT_WORK_LOST = 3,
    /// A lane has broken, and is being replaced.
    TW_EVENT_LANE_FAILED = 4,
    /// Events were not taken in time, and the oldest were dropped. This one has no endpoint.
    TW_EVENT_MISSED = 5,
}

/// News of an endpoint.
#[repr(C)]
pub struct tw_event_t {
    /// What has happened.
    pub kind: tw_event_kind_t,
    /// To which endpoint.
    pub endpoint: tw_endpoint_t,
    /// What has gone wrong, or `TW_OK`.
    pub code: tw_code_t,
}

impl tw_event_t {
    const fn of(event: Event) -> Option<Self> {
        let (kind, endpoint, code) = match event {
            Event::Connected { endpoint, .. } => (TW_EVENT_CONNECTED, endpoint, TW_OK),
            Event::Disconnected { endpoint, reason } => {
                (TW_EVENT_DISCONNECTED, endpoint, ending_code(reason))
            }
            Event::WorkLost { endpoint, failure } => {
                (TW_EVENT_WORK_LOST, endpoint, failure_code(failure))
            }
            Event::LaneFailed { endpoint, .. } => {
                (TW_EVENT_LANE_FAILED, endpoint, TW_FAILED_DEVICE)
            }
            Event::Missed { .. } => {
                return Some(Self {
                    kind: TW_EVENT_MISSED,
                    endpoint: tw_endpoint_t { bits: 0 },
                    code: TW_OK,
                });
            }
            _ => return None,
        };
        Some(Self { kind, endpoint: tw_endpoint_t::of(endpoint), code })
    }
}

/// Takes a notification, or returns `TW_PENDING`. Peers take turns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_next_notification(
    engine: *mut tw_engine_t,
    notification: *mut tw_notification_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give_if_any(notification, || {
                Ok(engine.worker().notification().map(|it| tw_notification_t {
                    endpoint: tw_endpoint_t::of(it.endpoint),
                    bytes: it.bytes.as_ptr(),
                    length: it.bytes.len(),
                }))
            })
        })
    }
}

/// Takes the oldest event, or returns `TW_PENDING`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_next_event(
    engine: *mut tw_engine_t,
    event: *mut tw_event_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give_if_any(event, || {
                Ok(core::iter::from_fn(|| engine.worker().event()).find_map(tw_event_t::of))
            })
        })
    }
}
