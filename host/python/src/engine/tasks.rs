//! Reads the classes of `tidewire.tasks`, and submits them as a batch.

use crate::buffer::column::{Column, TASKS_MAX, common_count};
use crate::buffer::streams::OnGpu;
use crate::engine::EngineState;
use crate::engine::peer::PeerState;
use crate::engine::region::{Region, part};
use crate::engine::remote::RemoteRegion;
use crate::runtime::deferred::lock;
use crate::runtime::errors::{InvalidError, OrRaise};
use crate::runtime::number::attribute;
use pyo3::PyTypeCheck;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use std::sync::{Arc, Weak};
use tidewire::{BlockIds, BlockList, Blocks, Local, Remote, RemoteId, Rights, Task};

/// The most ids of one side of a block list, which take 1 GiB.
const IDS_MAX: usize = 1 << 28;

const NO_BLOCKS: Blocks = Blocks { stride_bytes: 0, ids: None };
const PLACEHOLDER: BlockList =
    BlockList { regions: &[], block_bytes: 0, count: 0, local: NO_BLOCKS, remote: NO_BLOCKS };

/// A batch, with nothing left to read from Python.
#[derive(Default)]
pub struct BatchPlan {
    /// The tasks, with a placeholder for each block list until [`lend`](Self::lend).
    tasks: Vec<Task<'static>>,
    lists: Vec<PlannedList>,
    /// The regions of the tasks, which are held since another thread could drop them before the batch uses them.
    regions: Vec<Py<PyAny>>,
    /// The local regions that are on GPUs.
    pub on_gpus: Vec<Arc<OnGpu>>,
}

struct PlannedList {
    /// Its number among the batch's tasks.
    place: usize,
    is_get: bool,
    regions: Vec<(Local, Remote)>,
    block_bytes: u64,
    count: u32,
    sides: [BlockSide; 2],
}

struct BlockSide {
    stride_bytes: u64,
    ids: Option<BlockIds>,
}

impl BatchPlan {
    /// Reads one task, or an iterable of them.
    pub fn new(peer_state: &PeerState, tasks: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut plan = Self::default();
        match tasks.try_iter() {
            Ok(mut tasks) => tasks.try_for_each(|task| plan.add(peer_state, &task?))?,
            Err(_) => plan.add(peer_state, tasks)?,
        }
        Ok(plan)
    }

    /// Calls `submit` with all of the tasks. The engine keeps the ids until their tasks have ended.
    pub fn lend<T>(mut self, submit: impl FnOnce(&[Task]) -> T) -> T {
        let lists: Vec<_> = self.lists.iter().map(PlannedList::borrow).collect();
        let mut tasks: Vec<Task> = std::mem::take(&mut self.tasks);
        for (list, &PlannedList { place, is_get, .. }) in lists.iter().zip(&self.lists) {
            tasks[place] = if is_get { Task::GetBlocks(list) } else { Task::PutBlocks(list) };
        }
        submit(&tasks)
    }

    fn add(&mut self, peer_state: &PeerState, task: &Bound<'_, PyAny>) -> PyResult<()> {
        let kind = task.getattr("_kind").and_then(|it| it.extract::<(bool, PyBackedStr)>());
        let (is_get, form) = kind.map_err(|_| {
            let class = task.get_type();
            PyTypeError::new_err(format!("{class} is not one of the classes of tidewire.tasks"))
        })?;
        if form == "addresses" {
            return self.add_addresses(peer_state, task, is_get);
        }
        let locals = self.regions(task, "local", |it: &Bound<Region>| {
            Ok((it.get().all()?, it.get().on_gpu()))
        })?;
        let (locals, on_gpus): (Vec<_>, Vec<_>) = locals.into_iter().unzip();
        on_gpus.into_iter().flatten().for_each(|on_gpu| self.note_gpu(on_gpu));
        let remotes = self.regions(task, "remote", |it: &Bound<RemoteRegion>| it.get().id())?;
        if form == "blocks" {
            self.add_list(&peer_state.engine_state, task, is_get, &locals, &remotes)
        } else {
            self.add_ranges(task, is_get, &locals, &remotes)
        }
    }

    fn note_gpu(&mut self, on_gpu: Arc<OnGpu>) {
        if self.on_gpus.last().is_none_or(|last| !Arc::ptr_eq(last, &on_gpu)) {
            self.on_gpus.push(on_gpu);
        }
    }

    /// Reads a field that has one region, or an iterable of them.
    fn regions<C: PyTypeCheck, T>(
        &mut self,
        task: &Bound<'_, PyAny>,
        name: &str,
        read: impl Fn(&Bound<'_, C>) -> PyResult<T>,
    ) -> PyResult<Vec<T>> {
        let field = task.getattr(name)?;
        let regions = match field.try_iter() {
            Ok(regions) => regions.take(TASKS_MAX + 1).collect::<PyResult<_>>()?,
            Err(_) => vec![field],
        };
        let read = regions.iter().map(|region| read(region.cast()?)).collect();
        self.regions.extend(regions.into_iter().map(Bound::unbind));
        read
    }

    fn add_ranges(
        &mut self,
        task: &Bound<'_, PyAny>,
        is_get: bool,
        locals: &[Local],
        remotes: &[RemoteId],
    ) -> PyResult<()> {
        let column = |name| Column::<u64>::of(task, name, TASKS_MAX);
        let indices = |name, regions: usize| match (column(name)?, regions) {
            (Some(indices), _) => PyResult::Ok(indices),
            (None, 1) => Ok(Column::Same(0)),
            (None, _) => Ok(Column::Each((0..regions as u64).collect())),
        };
        let local_index = indices("local_index", locals.len())?;
        let remote_index = indices("remote_index", remotes.len())?;
        let local_offset = column("local_offset")?.unwrap_or(Column::Same(0));
        let remote_offset = column("remote_offset")?.unwrap_or(Column::Same(0));
        let length = column("length")?;
        let count = common_count(&[
            ("local (or local_index)", local_index.count()),
            ("remote (or remote_index)", remote_index.count()),
            ("local_offset", local_offset.count()),
            ("remote_offset", remote_offset.count()),
            ("length", length.as_ref().and_then(Column::count)),
        ])?;
        self.make_room(count.unwrap_or(1))?;
        for index in 0..count.unwrap_or(1) {
            let all = pick(locals, "local_index", local_index.at(index))?;
            let length = length.as_ref().map(|length| length.at(index));
            let local = part(all, local_offset.at(index), length);
            let remote = pick(remotes, "remote_index", remote_index.at(index))?;
            self.push(is_get, local, remote.at(remote_offset.at(index)));
        }
        Ok(())
    }

    fn add_addresses(
        &mut self,
        peer_state: &PeerState,
        task: &Bound<'_, PyAny>,
        is_get: bool,
    ) -> PyResult<()> {
        let column = |name| {
            let column = Column::<u64>::of(task, name, TASKS_MAX)?;
            column.ok_or_else(|| PyTypeError::new_err(format!("{name} cannot be None")))
        };
        let (local, remote) = (column("local_address")?, column("remote_address")?);
        let lengths = column("length")?;
        let count = common_count(&[
            ("local_address", local.count()),
            ("remote_address", remote.count()),
            ("length", lengths.count()),
        ])?;
        self.make_room(count.unwrap_or(1))?;
        let has_gpus = !lock(&peer_state.engine_state.on_gpus).is_empty();
        let rights = if is_get { Rights::READ } else { Rights::WRITE };
        for index in 0..count.unwrap_or(1) {
            let length = lengths.at(index);
            let local =
                peer_state.engine_state.engine.local_at(local.at(index), length).or_raise()?;
            let remote = peer_state.peer.remote_at(remote.at(index), length, rights).or_raise()?;
            let on_gpu = || {
                lock(&peer_state.engine_state.on_gpus)
                    .get(&local.region.slot())
                    .and_then(Weak::upgrade)
            };
            if let Some(on_gpu) = has_gpus.then(on_gpu).flatten() {
                self.note_gpu(on_gpu);
            }
            self.push(is_get, local, remote);
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, is_get: bool, local: Local, remote: Remote) {
        self.tasks.push(if is_get { Task::Get(local, remote) } else { Task::Put(local, remote) });
    }

    fn add_list(
        &mut self,
        engine_state: &EngineState,
        task: &Bound<'_, PyAny>,
        is_get: bool,
        locals: &[Local],
        remotes: &[RemoteId],
    ) -> PyResult<()> {
        let column = |name| Column::<u64>::of(task, name, TASKS_MAX);
        let local_offset = column("local_offset")?.unwrap_or(Column::Same(0));
        let remote_offset = column("remote_offset")?.unwrap_or(Column::Same(0));
        common_count(&[
            ("local", Some(locals.len())),
            ("remote", Some(remotes.len())),
            ("local_offset", local_offset.count()),
            ("remote_offset", remote_offset.count()),
        ])?;
        let regions = locals.iter().zip(remotes).enumerate().map(|(index, (&local, remote))| {
            let local = part(local, local_offset.at(index), None);
            (local, remote.at(remote_offset.at(index)))
        });

        let ids = |name| match Column::<u32>::of(task, name, IDS_MAX)? {
            Some(Column::Same(id)) => PyResult::Ok(Some(vec![id])),
            Some(Column::Each(ids)) => Ok(Some(ids)),
            None => Ok(None),
        };
        let (local_ids, remote_ids) = (ids("local_ids")?, ids("remote_ids")?);
        let count = common_count(&[
            ("local_ids", local_ids.as_ref().map(Vec::len)),
            ("remote_ids", remote_ids.as_ref().map(Vec::len)),
        ])?;
        let count = count.ok_or_else(|| {
            InvalidError::new_err("a block list needs local_ids, remote_ids or both")
        })?;

        let block_bytes = attribute(task, "block_bytes")?;
        let side = |stride_name, ids: Option<Vec<u32>>| {
            let stride_bytes: Option<u64> = attribute(task, stride_name)?;
            let ids =
                task.py().detach(|| ids.map(|ids| engine_state.engine.block_ids(&ids)).transpose());
            PyResult::Ok(BlockSide {
                stride_bytes: stride_bytes.unwrap_or(block_bytes),
                ids: ids.or_raise()?,
            })
        };
        let sides =
            [side("local_stride_bytes", local_ids)?, side("remote_stride_bytes", remote_ids)?];
        self.make_room(1)?;
        let (place, regions) = (self.tasks.len(), regions.collect());
        self.tasks.push(Task::PutBlocks(&PLACEHOLDER));
        self.lists.push(PlannedList {
            place,
            is_get,
            regions,
            block_bytes,
            count: count as u32,
            sides,
        });
        Ok(())
    }

    fn make_room(&mut self, count: usize) -> PyResult<()> {
        if self.tasks.len() + count > TASKS_MAX {
            return Err(InvalidError::new_err(format!(
                "a batch has at most {TASKS_MAX} tasks, as the limit `tasks` has"
            )));
        }
        self.tasks.reserve(count);
        Ok(())
    }
}

impl PlannedList {
    fn borrow(&self) -> BlockList<'_> {
        let [local, remote] = self.sides.each_ref().map(|side| Blocks {
            stride_bytes: side.stride_bytes,
            ids: side.ids.as_ref().map(BlockIds::range),
        });
        let Self { block_bytes, count, .. } = *self;
        BlockList { regions: &self.regions, block_bytes, count, local, remote }
    }
}

#[inline]
fn pick<T: Copy>(regions: &[T], name: &str, index: u64) -> PyResult<T> {
    regions.get(index as usize).copied().ok_or_else(|| {
        InvalidError::new_err(format!(
            "{name} has {index}, but there are {} regions",
            regions.len()
        ))
    })
}
