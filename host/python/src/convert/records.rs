//! Makes the plain values of `tidewire.records`, and counters.

use crate::runtime::errors::exception;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use std::collections::BTreeMap;

use tidewire::{Status, Traffic};

pub type Counts = BTreeMap<&'static str, u64>;

/// Some fields of a struct, by their names.
macro_rules! counts {
    ($from:expr; $($field:ident)*) => {
        $crate::convert::records::Counts::from([$((stringify!($field), u64::from($from.$field))),*])
    };
}
pub(crate) use counts;

pub fn with_traffic(mut counts: Counts, traffic: Traffic) -> Counts {
    counts.extend(
        counts!(traffic; operations bytes retries failovers served_operations served_bytes),
    );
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
