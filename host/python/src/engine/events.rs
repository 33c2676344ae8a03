//! Events and notifications, as the records of `tidewire.records`.

use crate::convert::records::make;
use crate::engine::EngineState;
use crate::engine::peer::{EndpointId, Peer};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::sync::Arc;
use tidewire::{Event, OwnedNotification};

pub fn notification(
    py: Python<'_>,
    engine_state: &Arc<EngineState>,
    notification: &OwnedNotification,
) -> PyResult<Py<PyAny>> {
    let peer = Peer::new(engine_state, notification.peer().clone());
    make(py, "Notification", (peer, PyBytes::new(py, notification.bytes())))
}

pub fn event(py: Python<'_>, event: Event) -> PyResult<Py<PyAny>> {
    match event {
        Event::Connected { endpoint, worker: peer } => {
            make(py, "Connected", (EndpointId(endpoint), peer.0))
        }
        Event::Disconnected { endpoint, reason } => {
            let fields = (EndpointId(endpoint), format!("{reason:?}"), reason.to_string());
            make(py, "Disconnected", fields)
        }
        Event::LaneFailed { endpoint, rail, cause, vendor_code } => {
            make(py, "LaneFailed", (EndpointId(endpoint), rail, cause.to_string(), vendor_code))
        }
        Event::Missed { count } => make(py, "Missed", (count,)),
        _ => make(py, "Event", ()),
    }
}
