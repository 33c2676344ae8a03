//! Fields.

use crate::buffer::view::{reading, writing};
use crate::convert::keywords::choice;
use crate::convert::records;
use crate::rma::collective::Collective;
use crate::rma::group::{Group, Items};
use crate::runtime::errors::OrRaise;
use crate::runtime::number::{attribute, counts, fit};
use crate::runtime::waiting::{copying, duration};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tidewire::{Outcome, Policy};

/// Reads a `tidewire.Field`.
fn declaration(field: &Bound<'_, PyAny>) -> PyResult<tidewire::Field> {
    let (name, policy): (String, String) =
        (field.getattr("name")?.extract()?, field.getattr("policy")?.extract()?);
    let items =
        |name| PyResult::Ok(field.getattr(name)?.extract::<Option<Items>>()?.map(|it| it.0));
    let policies = [("strict", Policy::Strict), ("relaxed", Policy::Relaxed)];
    Ok(tidewire::Field::new(name, counts(field.getattr("sizes")?.extract()?))
        .element_bytes(attribute(field, "element_bytes")?)
        .writes(items("writes")?)
        .reads(items("reads")?)
        .policy(choice("policy", &policy, &policies)?)
        .team(attribute::<Option<u32>>(field, "team")?)
        .report_every(attribute(field, "report_every")?))
}

/// Named arrays that some ranks of a group publish and others read, neither waiting for the other.
///
/// Making them is collective: each rank declares a `Field` for each that it writes or reads. If those
/// do not fit together, every rank gets the same LayoutError.
///
/// The end of a `with` block closes them, after an exception at once.
#[pyclass(frozen, module = "tidewire")]
pub struct Fields(Collective<tidewire::Fields>);

#[pymethods]
impl Fields {
    #[new]
    #[pyo3(signature = (group, fields, timeout=None))]
    fn new(group: &Group, fields: Vec<Bound<'_, PyAny>>, timeout: Option<f64>) -> PyResult<Self> {
        let fields = fields.iter().map(declaration).collect::<PyResult<Vec<_>>>()?;
        let fields = tidewire::Fields::new(group.get()?, &fields, duration(timeout)?);
        Ok(Self(Collective::new(group.get()?, fields.or_raise()?)))
    }

    /// Publish all of this rank's items, and return their write id: by default the next, from 1.
    #[pyo3(signature = (field, buffer, write_id=None))]
    fn publish(
        &self,
        field: &str,
        buffer: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = fit)] write_id: Option<u64>,
    ) -> PyResult<u64> {
        let py = buffer.py();
        reading(buffer, |from| {
            let bytes = from.len() as u64;
            self.0
                .with(py, |it| copying(py, bytes, || it.publish(field, from, write_id)).or_raise())
        })
    }

    /// Read this rank's items from their writers, and fill the buffer only if that is accepted.
    ///
    /// It does not wait for anything new. If the wait for its team runs out, the next read goes on
    /// with this one.
    #[pyo3(signature = (field, buffer, timeout=None))]
    fn read(
        &self,
        field: &str,
        buffer: &Bound<'_, PyAny>,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let (py, timeout) = (buffer.py(), duration(timeout)?);
        let tidewire::Reading { outcome, write_id, .. } = writing(buffer, |into| {
            let bytes = into.len() as u64;
            self.0.with(py, |it| copying(py, bytes, || it.read(field, into, timeout)).or_raise())
        })?;
        records::make(py, "Reading", (outcome.is_accepted(), outcome.name(), write_id))
    }

    /// Return how this rank's reads of a field have ended, and who was behind.
    fn diagnostics(&self, py: Python<'_>, field: &str) -> PyResult<Py<PyAny>> {
        let all = self.0.with(py, |fields| fields.diagnostics(field).cloned().or_raise())?;
        let counts = Outcome::ALL.map(|it| (it.name(), all.count(it))).into_py_dict(py)?;
        let writers = all.lagging_writers().into_py_dict(py)?;
        let readers = all.lagging_readers().into_py_dict(py)?;
        records::make(py, "Diagnostics", (counts, all.total(), all.miss_rate(), writers, readers))
    }

    /// Collective: wait for all ranks, and withdraw them.
    #[pyo3(signature = (timeout=None))]
    fn close(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.0.close(py, timeout, |_| Ok(()))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Option<Py<PyAny>>,
        _error: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> PyResult<()> {
        if kind.is_none() { self.close(py, None) } else { self.0.take(py).map(drop) }
    }
}
