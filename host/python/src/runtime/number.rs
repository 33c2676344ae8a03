//! Python's integers, as fields of a fixed width. One that does not fit raises `InvalidError`.

use crate::runtime::errors::InvalidError;
use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use std::fmt::Display;

/// A type of field.
pub trait Bounded {
    /// Its values, as an error gives them.
    const RANGE: &str;
}

macro_rules! ranges {
    ($($type:ty: $range:literal,)*) => {$(
        impl Bounded for $type {
            const RANGE: &str = $range;
        }
    )*};
}

ranges! {
    u8: "0 to 255",
    u16: "0 to 2**16 - 1",
    u32: "0 to 2**32 - 1",
    u64: "0 to 2**64 - 1",
    usize: "0 to 2**64 - 1",
    i32: "-2**31 to 2**31 - 1",
    (usize, usize): "a pair of 0 to 2**64 - 1",
}

impl<T: Bounded> Bounded for Option<T> {
    const RANGE: &str = T::RANGE;
}

/// Reads an argument, for `from_py_with`. PyO3 adds its name to the error.
#[inline]
pub fn fit<'py, T: Bounded + FromPyObjectOwned<'py>>(value: &Bound<'py, PyAny>) -> PyResult<T> {
    named("the argument", value)
}

/// Reads a number that errors call `name`.
#[inline]
pub fn named<'py, T: Bounded + FromPyObjectOwned<'py>>(
    name: impl Display,
    value: &Bound<'py, PyAny>,
) -> PyResult<T> {
    value.extract::<T>().map_err(|error| explain(error.into(), &name, value, T::RANGE))
}

/// Reads an attribute, such as a field of a dataclass.
pub fn attribute<'py, T: Bounded + FromPyObjectOwned<'py>>(
    object: &Bound<'py, PyAny>,
    name: &str,
) -> PyResult<T> {
    named(name, &object.getattr(name)?)
}

/// Reads what is added to a 64-bit word: unsigned, or signed as its two's complement.
#[inline]
pub fn addend(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    let addend = value.extract::<i64>().map(i64::cast_unsigned).or_else(|_| value.extract());
    addend.map_err(|error| explain(error, &"addend", value, "-2**63 to 2**64 - 1"))
}

/// An element of a list of counts.
pub struct Count(pub usize);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        named("a count", &object).map(Self)
    }
}

pub fn counts(counts: Vec<Count>) -> Vec<usize> {
    counts.into_iter().map(|count| count.0).collect()
}

#[cold]
pub fn out_of_range(name: impl Display, value: impl Display, range: &str) -> PyErr {
    InvalidError::new_err(format!("{name} is {value}, but must be {range}"))
}

#[cold]
fn explain(error: PyErr, name: &dyn Display, value: &Bound<'_, PyAny>, range: &str) -> PyErr {
    if !error.is_instance_of::<PyOverflowError>(value.py()) {
        return error;
    }
    // Python refuses to print an integer of thousands of digits.
    out_of_range(name, value.str().map_or("too long".into(), |text| text.to_string()), range)
}
