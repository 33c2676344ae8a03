//! Makes the plain values of `tidewire.records`, and counters.

use crate::engine::Home;
use crate::errors::exception;
use crate::peer::{EndpointId, Peer};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;
use std::collections::BTreeMap;
use std::sync::Arc;
use tidewire::{Event, OwnedNotification, Status, Traffic};

pub type Counts = BTreeMap<&'static str, u64>;

/// Some fields of a struct, by their names.
macro_rules! counts {
    ($from:expr; $($field:ident)*) => {
        $crate::records::Counts::from([$((stringify!($field), u64::from($from.$field))),*])
    };
}
pub(crate) use counts;

pub fn with_traffic(mut counts: Counts, traffic: Traffic) -> Counts {
    counts.extend(counts!(traffic; operations bytes retries failovers));
    counts
}

pub fn make<'py>(
    py: Python<'py>,
    class: &str,
    fields: impl PyCallArgs<'py>,
) -> PyResult<Py<PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module = MODULE.get_or_try_init(py, || py.import("tidewire.records").map(Bound::unbind))?;
    module.bind(py).call_method1(class, fields).map(Bound::unbind)
}

pub fn status(py: Python<'_>, status: Status) -> PyResult<Py<PyAny>> {
    let error = status.result.and_then(Result::err).map(|it| exception(it).into_value(py));
    make(py, "Status", (status.result.is_some(), error, status.bytes))
}

pub fn notification(
    py: Python<'_>,
    home: &Arc<Home>,
    notice: &OwnedNotification,
) -> PyResult<Py<PyAny>> {
    let peer = Peer::new(home, notice.peer().clone());
    make(py, "Notification", (peer, PyBytes::new(py, notice.bytes())))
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
