//! Region descriptors.

use crate::runtime::errors::OrRaise;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyType;

/// What a peer needs to reach a region. It is checked when it is imported.
///
/// It can be pickled, or sent as `str(descriptor)` or `bytes(descriptor)` and made again from either.
#[pyclass(frozen, eq, hash, module = "tidewire")]
#[derive(PartialEq, Eq, Hash)]
pub struct Descriptor(pub tidewire::Descriptor);

#[pymethods]
impl Descriptor {
    #[new]
    fn new(form: &Bound<'_, PyAny>) -> PyResult<Self> {
        match form.extract::<&str>() {
            Ok(text) => text.parse().map(Self).or_raise(),
            Err(_) => Ok(Self((*form.extract::<PyBackedBytes>()?).into())),
        }
    }

    fn __bytes__(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Descriptor('{}')", self.0)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (&[u8],)) {
        (py.get_type::<Self>(), (self.0.as_bytes(),))
    }
}
