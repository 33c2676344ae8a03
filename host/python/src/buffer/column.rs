//! A field of many tasks: one number for all of them, or an array with one for each.

use crate::buffer::layout::{Item, View};
use crate::runtime::errors::InvalidError;
use crate::runtime::number::{Bounded, named, out_of_range};
use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use std::fmt::Display;

/// No engine has more task slots, and longer arrays are refused before they are read.
pub const TASKS_MAX: usize = (1 << 20) - 1;

/// The type of a column's elements.
pub trait Element: Copy + Bounded + TryFrom<i128> + for<'py> FromPyObjectOwned<'py> {}

impl Element for u32 {}
impl Element for u64 {}

pub enum Column<T> {
    Same(T),
    Each(Vec<T>),
}

impl<T: Element> Column<T> {
    /// Reads an integer, an array of integers or a sequence of them. Returns `None` if the field is `None`.
    pub fn of(task: &Bound<'_, PyAny>, name: &str, count_max: usize) -> PyResult<Option<Self>> {
        let (value, field) = (task.getattr(name)?, ColumnArgument { name, count_max });
        if value.is_none() {
            return Ok(None);
        } else if value.is_instance_of::<PyInt>() {
            return Ok(Some(Self::Same(named(name, &value)?)));
        }
        Ok(Some(match View::try_of(&value)? {
            Some(view) if is_scalar_as_bytes(&value, &view)? => {
                return Err(field.wrong_type(value.get_type()));
            }
            Some(view) if view.axes.is_empty() => Self::Same(field.array(&view)?[0]),
            Some(view) => Self::Each(field.array(&view)?),
            None => Self::Each(field.sequence(&value)?),
        }))
    }

    pub fn count(&self) -> Option<usize> {
        if let Self::Each(values) = self { Some(values.len()) } else { None }
    }

    #[inline]
    pub fn at(&self, index: usize) -> T {
        match self {
            Self::Same(value) => *value,
            Self::Each(values) => values[index],
        }
    }
}

/// The length that all arrays share, if there is any array.
pub fn common_count(counts: &[(&str, Option<usize>)]) -> PyResult<Option<usize>> {
    let mut arrays = counts.iter().filter_map(|&(name, count)| Some((name, count?)));
    let Some((first, count)) = arrays.next() else { return Ok(None) };
    match arrays.find(|&(_, other)| other != count) {
        Some((name, other)) => Err(InvalidError::new_err(format!(
            "{first} has {count} elements, but {name} has {other}"
        ))),
        None => Ok(Some(count)),
    }
}

/// NumPy shows one date or time span as an array of its 8 bytes.
fn is_scalar_as_bytes(value: &Bound<'_, PyAny>, view: &View) -> PyResult<bool> {
    Ok(view.item_bytes == 1
        && !view.axes.is_empty()
        && value.getattr_opt("ndim")?.is_some_and(|rank| rank.extract::<usize>().ok() == Some(0)))
}

struct ColumnArgument<'a> {
    name: &'a str,
    count_max: usize,
}

impl ColumnArgument<'_> {
    fn check(&self, count: usize) -> PyResult<usize> {
        let Self { name, count_max } = *self;
        (count <= count_max).then_some(count).ok_or_else(|| {
            let cause = if count_max == TASKS_MAX { ", as for the limit `tasks`" } else { "" };
            InvalidError::new_err(format!(
                "{name} has {count} elements, and the most is {count_max}{cause}"
            ))
        })
    }

    fn wrong_type(&self, found: impl Display) -> PyErr {
        PyTypeError::new_err(format!(
            "{} must be an integer, or integers in one dimension, and not {found}",
            self.name
        ))
    }

    fn sequence<T: Element>(&self, values: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
        let count = values.len().map_err(|_| self.wrong_type(values.get_type()))?;
        let number = |index| {
            let item = values.get_item(index)?;
            named(format_args!("{}[{index}]", self.name), &item).map_err(|error| {
                let is_no_integer = error.is_instance_of::<PyTypeError>(item.py());
                if is_no_integer { self.wrong_type(item.get_type()) } else { error }
            })
        };
        (0..self.check(count)?).map(number).collect()
    }

    fn array<T: Element>(&self, view: &View) -> PyResult<Vec<T>> {
        if view.device.is_some() {
            return Err(self.wrong_type("an array on a GPU"));
        }
        match (view.item, view.item_bytes) {
            (Item::Signed, 1) => self.items::<i8, T>(view),
            (Item::Signed, 2) => self.items::<i16, T>(view),
            (Item::Signed, 4) => self.items::<i32, T>(view),
            (Item::Signed, 8) => self.items::<i64, T>(view),
            (Item::Unsigned, 1) => self.items::<u8, T>(view),
            (Item::Unsigned, 2) => self.items::<u16, T>(view),
            (Item::Unsigned, 4) => self.items::<u32, T>(view),
            (Item::Unsigned, 8) => self.items::<u64, T>(view),
            _ => Err(self.wrong_type("an array of another type or byte order")),
        }
    }

    /// `I` is the type of the view's items.
    fn items<I: Into<i128>, T: Element>(&self, view: &View) -> PyResult<Vec<T>> {
        let (count, stride_bytes) = match &view.axes[..] {
            [] => (1, 0),
            [axis] => (self.check(axis.count)?, axis.stride_bytes),
            axes => return Err(self.wrong_type(format!("an array of {} dimensions", axes.len()))),
        };
        let mut values = Vec::with_capacity(count);
        for index in 0..count {
            // SAFETY: the view keeps its items in host memory, and any bits are an integer.
            let item = unsafe {
                view.start.offset(index as isize * stride_bytes).cast::<I>().read_unaligned()
            };
            let item: i128 = item.into();
            let refusal = |_| out_of_range(format_args!("{}[{index}]", self.name), item, T::RANGE);
            values.push(T::try_from(item).map_err(refusal)?);
        }
        Ok(values)
    }
}
