//! Groups, and the division of ranks and items.

use crate::buffer::view::copied;
use crate::convert::keywords::{self, Keywords};
use crate::convert::records::{Counts, with_traffic};
use crate::runtime::errors::{InvalidError, OrRaise};
use crate::runtime::fork::ProcessLocal;
use crate::runtime::number::{Count, counts, fit};
use crate::runtime::waiting::{duration, interrupt, without_gil};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyRange, PyRangeMethods};
use std::ops::Range;

/// The ranks of a job, each with an engine that serves the others while it computes.
///
/// Without arguments, the rank comes from `mpiexec`, `srun` or `torchrun`. The ranks find each other
/// at `meeting`, a "HOST:PORT" on which rank 0 listens for up to `meeting_timeout`. That is by default
/// `TIDEWIRE_MEETING`, and under torchrun the port after `MASTER_PORT`. Or else `all_gather` does it
/// all, as in `Group(all_gather=comm.allgather)`. Other keywords are the settings of an `Engine`.
///
/// Every rank makes the collective calls in the same order. The end of a `with` block is a barrier,
/// unless there was an exception, and then leaves the group, unless that was split off.
#[pyclass(frozen, module = "tidewire")]
pub struct Group {
    group: ProcessLocal<tidewire::Group>,
    is_split_off: bool,
}

impl Group {
    pub fn get(&self) -> PyResult<&tidewire::Group> {
        self.group.get()
    }
}

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (rank=None, size=None, *, meeting=None, meeting_timeout=60.0, all_gather=None, **settings))]
    fn new(
        py: Python<'_>,
        #[pyo3(from_py_with = fit)] rank: Option<usize>,
        #[pyo3(from_py_with = fit)] size: Option<usize>,
        meeting: Option<String>,
        meeting_timeout: Option<f64>,
        all_gather: Option<&Bound<'_, PyAny>>,
        settings: Option<&Keywords>,
    ) -> PyResult<Self> {
        crate::runtime::logs::start_delivery(py)?;
        let builder = tidewire::Group::builder().engine(keywords::builder(settings)?);
        let builder = builder.timeout(duration(meeting_timeout)?).around_waits(without_gil);
        let gather = |all_gather: &Bound<'_, PyAny>, part: &[u8]| {
            let parts: Vec<PyBackedBytes> = all_gather.call1((part,))?.extract()?;
            Ok(parts.iter().map(|part| part.to_vec()).collect())
        };
        let builder = meeting.iter().fold(builder, tidewire::GroupBuilder::meeting);
        let group = match (rank, size, all_gather) {
            (None, None, None) => builder.join(),
            (Some(rank), Some(size), None) => builder.join_as(rank, size),
            (None, None, Some(call)) if meeting.is_none() => {
                builder.join_by(|part| gather(call, part).map_err(interrupt))
            }
            _ => {
                let rule = "rank and size go together, and all_gather needs neither, nor a meeting";
                return Err(InvalidError::new_err(rule));
            }
        };
        Ok(Self { group: ProcessLocal::new(group.or_raise()?), is_split_off: false })
    }

    /// This process's number, from 0.
    #[getter]
    fn rank(&self) -> PyResult<usize> {
        Ok(self.get()?.rank())
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> PyResult<usize> {
        Ok(self.get()?.size())
    }

    /// Return the name of the driver that reaches a rank. It connects, if nothing has yet.
    fn driver(&self, #[pyo3(from_py_with = fit)] rank: usize) -> PyResult<&'static str> {
        Ok(self.get()?.route(rank).or_raise()?.driver.name())
    }

    /// Return what this rank has posted and served, for every group that shares its engine.
    fn counters(&self) -> PyResult<Counts> {
        Ok(with_traffic(Counts::new(), self.get()?.traffic()))
    }

    /// Collective: return the bytes of every rank, in order.
    #[pyo3(signature = (data, timeout=None))]
    fn all_gather<'py>(
        &self,
        py: Python<'py>,
        data: &Bound<'py, PyAny>,
        timeout: Option<f64>,
    ) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let parts = self.get()?.all_gather(&copied(data)?, duration(timeout)?).or_raise()?;
        Ok(parts.iter().map(|part| PyBytes::new(py, part)).collect())
    }

    /// Collective: return when every rank has called it.
    #[pyo3(signature = (timeout=None))]
    fn barrier(&self, timeout: Option<f64>) -> PyResult<()> {
        self.get()?.barrier(duration(timeout)?).or_raise()
    }

    /// Collective: return the group of the ranks that give the same colour, in their order here.
    #[pyo3(signature = (color, timeout=None))]
    fn split(
        &self,
        #[pyo3(from_py_with = fit)] color: u64,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let group = self.get()?.split(color, duration(timeout)?).or_raise()?;
        Ok(Self { group: ProcessLocal::new(group), is_split_off: true })
    }

    /// Shut this rank's engine down now, for every group that shares it. To the others it is lost.
    fn leave(&self, py: Python<'_>) {
        if let Some(group) = self.group.here() {
            py.detach(|| group.leave());
        }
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
        let result = if kind.is_none() { self.barrier(None) } else { Ok(()) };
        if !self.is_split_off {
            self.leave(py);
        }
        result
    }

    fn __repr__(&self) -> String {
        let place = |it: &tidewire::Group| format!("rank {} of {}", it.rank(), it.size());
        format!("<tidewire.Group, {}>", self.group.here().map_or("the parent's".into(), place))
    }
}

/// A `range` of items.
pub struct Items(pub Range<usize>);

impl FromPyObject<'_, '_> for Items {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let range = object.cast::<PyRange>()?;
        let end = |end: PyResult<isize>| usize::try_from(end.ok()?).ok();
        match (end(range.start()), end(range.stop()), range.step()) {
            (Some(start), Some(end), Ok(1)) => Ok(Self(start..end)),
            _ => Err(InvalidError::new_err(format!("{} is no run of items", *object))),
        }
    }
}

/// Divide ranks among groups by their ratios, in exact arithmetic, and return how many each has.
///
/// Each gets the floor of its share, and the largest remainders get what is left. Then each empty
/// group takes a rank from the largest. Ties go to the lowest index.
#[pyfunction]
pub fn apportion(
    ratios: Vec<f64>,
    #[pyo3(from_py_with = fit)] ranks: usize,
) -> PyResult<Vec<usize>> {
    tidewire::apportion(&ratios, ranks).or_raise()
}

/// Return the items that one of `ranks` owns, when they divide `items` evenly and in order.
#[pyfunction]
pub fn partition(
    py: Python<'_>,
    #[pyo3(from_py_with = fit)] items: usize,
    #[pyo3(from_py_with = fit)] ranks: usize,
    #[pyo3(from_py_with = fit)] rank: usize,
) -> PyResult<Bound<'_, PyAny>> {
    let own = tidewire::partition(items, ranks, rank).or_raise()?;
    py.get_type::<PyRange>().call1((own.start, own.end))
}

/// Return where the `wanted` items come from, given each writer's items and each item's size.
///
/// A segment is (writer, offset there, local offset, count), in elements.
#[pyfunction]
pub fn overlap(
    owned: Vec<Items>,
    sizes: Vec<Count>,
    wanted: Items,
) -> PyResult<Vec<(usize, usize, usize, usize)>> {
    let owned: Vec<_> = owned.into_iter().map(|items| items.0).collect();
    let segments = tidewire::overlap(&owned, &counts(sizes), wanted.0).or_raise()?;
    Ok(segments.iter().map(|it| (it.writer, it.remote_offset, it.local_offset, it.count)).collect())
}
