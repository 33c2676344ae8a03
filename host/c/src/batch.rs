//! Batches of tasks, and block lists.

use crate::arguments::{
    Growable, choose, flags, items, out, out_optional, read, read_required, timeout,
};
use crate::code::tidewire_code_t::{self, TIDEWIRE_OK, TIDEWIRE_PENDING};
use crate::error::{CallError, Result, call, failure_code};
use crate::peer::{PEERS, tidewire_peer_t, tidewire_place_t};
use crate::region::tidewire_range_t;
use crate::table::{HandleKind, HandleObject, Table};
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::{MaybeUninit, take};
use tidewire::{
    Batch, BatchOptions, BlockList, Blocks, Local, Peer, Priority, Refusal, Remote, Resource,
    Status, Task,
};

pub(crate) static BATCHES: Table<Batch> = Table::new();

impl HandleObject for Batch {
    const KIND: HandleKind = HandleKind::Batch;
}

/// No engine has more task slots, so a longer array is refused unread.
const TASKS_MAX: usize = (1 << 20) - 1;

/// The task copies `local` to `remote`.
pub const TIDEWIRE_TASK_PUT: u32 = 1;
/// It fills `local` from `remote`.
pub const TIDEWIRE_TASK_GET: u32 = 2;
/// It copies each local block of `blocks` to its remote one.
pub const TIDEWIRE_TASK_PUT_BLOCKS: u32 = 3;
/// It fills each local block of `blocks` from its remote one.
pub const TIDEWIRE_TASK_GET_BLOCKS: u32 = 4;

/// The default priority, which has 4 shares of a connection's bytes.
pub const TIDEWIRE_PRIORITY_NORMAL: u32 = 0;
/// A priority with 16 shares of a connection's bytes.
pub const TIDEWIRE_PRIORITY_HIGH: u32 = 1;
/// A priority with 1 share of a connection's bytes.
pub const TIDEWIRE_PRIORITY_LOW: u32 = 2;

/// Keeps tasks or blocks that follow each other in both memories from sharing a transfer.
pub const TIDEWIRE_BATCH_NO_MERGING: u32 = 1;

/// A batch of tasks. It holds slots of its engine until it is freed or detached.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_batch_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

/// Two regions between which blocks move, such as one layer of a paged cache.
#[repr(C)]
pub struct tidewire_pair_t {
    /// The range that holds the local blocks.
    pub local: tidewire_range_t,
    /// Where the remote block 0 starts.
    pub remote: tidewire_place_t,
}

/// Which blocks one side has.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_blocks_t {
    /// Block number `n` starts at `n` times this.
    pub stride_bytes: u64,
    /// A local range with each block's number as a `uint32_t`. Leave it alone until the task has
    /// ended. If it is all zeros, the blocks are 0, 1, 2 and so on.
    pub ids: tidewire_range_t,
}

/// The same blocks in each of many pairs of regions.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_block_list_t {
    /// The size of this struct.
    pub size: usize,
    /// The pairs.
    pub regions: *const tidewire_pair_t,
    /// The number of items in that array.
    pub region_count: usize,
    /// The length of each block.
    pub block_bytes: u64,
    /// How many blocks are moved in each pair.
    pub count: usize,
    /// Which local blocks.
    pub local: tidewire_blocks_t,
    /// Which remote blocks.
    pub remote: tidewire_blocks_t,
}

/// One task of a batch.
#[repr(C)]
pub struct tidewire_task_t {
    /// One of `TIDEWIRE_TASK_`.
    pub kind: u32,
    /// The local range of a put or a get.
    pub local: tidewire_range_t,
    /// Its place at the peer.
    pub remote: tidewire_place_t,
    /// The block list of `TIDEWIRE_TASK_PUT_BLOCKS` and `TIDEWIRE_TASK_GET_BLOCKS`.
    pub blocks: *const tidewire_block_list_t,
}

/// How a batch runs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_batch_options_t {
    /// The size of this struct.
    pub size: usize,
    /// One of `TIDEWIRE_PRIORITY_`.
    pub priority: u32,
    /// Any of the `TIDEWIRE_BATCH_` bits.
    pub flags: u32,
    /// After this long it is cancelled, and ends as `TIDEWIRE_FAILED_TIMED_OUT`. By default never.
    pub timeout_us: u64,
    /// A notification that is sent when every task has completed and is visible, and never otherwise.
    pub notification: *const c_void,
    /// Its length.
    pub notification_bytes: usize,
    /// How long the call may block until earlier work has made room for the batch. By default it does not.
    pub room_timeout_us: u64,
}

/// How far a batch or a task has come.
#[repr(C)]
pub struct tidewire_status_t {
    /// `TIDEWIRE_PENDING`, `TIDEWIRE_OK` or one of `TIDEWIRE_FAILED_`. Only the first ever changes.
    pub result: tidewire_code_t,
    /// The bytes that are known to have arrived. They need not be a prefix.
    pub bytes: u64,
}

// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_block_list_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_batch_options_t {}

impl From<Status> for tidewire_status_t {
    fn from(status: Status) -> Self {
        let result = match status.result {
            None => TIDEWIRE_PENDING,
            Some(Ok(())) => TIDEWIRE_OK,
            Some(Err(failure)) => failure_code(failure),
        };
        Self { result, bytes: status.bytes }
    }
}

impl tidewire_blocks_t {
    fn blocks(self) -> Result<Blocks> {
        let has_ids = (self.ids.region.id, self.ids.offset, self.ids.length) != (0, 0, 0);
        let ids = has_ids.then(|| self.ids.local()).transpose()?;
        Ok(Blocks { stride_bytes: self.stride_bytes, ids })
    }
}

impl tidewire_batch_options_t {
    /// # Safety
    ///
    /// Its pointer keeps the crate's contract.
    unsafe fn options(&self) -> Result<BatchOptions<'_>> {
        let priorities = [Priority::Normal, Priority::High, Priority::Low];
        let has = flags(self.flags, TIDEWIRE_BATCH_NO_MERGING, "flags")?;
        let mut options = BatchOptions::new()
            .priority(choose(&priorities, self.priority, "priority")?)
            .merging(!has(TIDEWIRE_BATCH_NO_MERGING));
        if self.timeout_us != 0 {
            options = options.timeout(timeout(self.timeout_us));
        }
        // SAFETY: the caller's promise.
        let bytes =
            unsafe { items(self.notification.cast(), self.notification_bytes, "notification") }?;
        Ok(if self.notification.is_null() { options } else { options.notification(bytes) })
    }
}

/// Scratch space for a batch in the engine's types. It grows to fit a thread's largest batch, and is used again.
#[derive(Default)]
struct BatchScratch {
    /// Each block list without its pairs, and how many it has.
    shapes: Vec<(BlockList<'static>, usize)>,
    pairs: Vec<(Local, Remote)>,
    tasks: Vec<Task<'static>>,
}

thread_local! {
    static SCRATCH: Cell<BatchScratch> = Cell::default();
}

impl BatchScratch {
    /// # Safety
    ///
    /// The tasks' pointers keep the crate's contract.
    unsafe fn translate<T>(
        &mut self,
        peer: tidewire_peer_t,
        given: &[tidewire_task_t],
        submit: impl FnOnce(&[Task]) -> Result<T>,
    ) -> Result<T> {
        let pair = |local: tidewire_range_t, remote: tidewire_place_t| -> Result<_> {
            Ok((local.local()?, remote.remote(peer)?))
        };
        let has_list = |task: &&tidewire_task_t| {
            matches!(task.kind, TIDEWIRE_TASK_PUT_BLOCKS | TIDEWIRE_TASK_GET_BLOCKS)
        };

        self.shapes.clear();
        self.pairs.clear();
        for task in given.iter().filter(has_list) {
            // SAFETY: the caller's promise.
            let list = unsafe { read_required(task.blocks, "blocks") }?;
            check_fit(self.pairs.len().saturating_add(list.region_count))?;
            // SAFETY: the caller's promise.
            for given in unsafe { items(list.regions, list.region_count, "regions") }? {
                self.pairs.push(pair(given.local, given.remote)?);
            }
            let count = list.count.try_into();
            let shape = BlockList {
                regions: &[],
                block_bytes: list.block_bytes,
                count: count.map_err(|_| CallError::Value("count", list.count as u64))?,
                local: list.local.blocks()?,
                remote: list.remote.blocks()?,
            };
            self.shapes.push((shape, list.region_count));
        }

        let (mut lists, mut pairs): (Vec<(BlockList, _)>, _) =
            (take(&mut self.shapes), &self.pairs[..]);
        for (list, count) in &mut lists {
            (list.regions, pairs) = pairs.split_at(*count);
        }
        let (mut tasks, mut unused): (Vec<Task>, _) = (take(&mut self.tasks), lists.iter());
        let mut next_list = || &unused.next().expect("each such task has left a list").0;
        let translated: Result<()> = given.iter().try_for_each(|task| {
            let both = || pair(task.local, task.remote);
            tasks.push(match task.kind {
                TIDEWIRE_TASK_PUT => both().map(|(local, remote)| Task::Put(local, remote))?,
                TIDEWIRE_TASK_GET => both().map(|(local, remote)| Task::Get(local, remote))?,
                TIDEWIRE_TASK_PUT_BLOCKS => Task::PutBlocks(next_list()),
                TIDEWIRE_TASK_GET_BLOCKS => Task::GetBlocks(next_list()),
                kind => return Err(CallError::Value("kind", kind.into())),
            });
            Ok(())
        });
        let submitted = translated.and_then(|()| submit(&tasks));
        self.tasks = emptied(tasks);
        self.shapes = emptied(lists);
        submitted
    }
}

/// The same memory, for items of another lifetime: collecting in place does not allocate.
fn emptied<T, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().filter_map(|_| None).collect()
}

fn check_fit(tasks: usize) -> Result<()> {
    let (needed, limit) = (tasks as u64, TASKS_MAX as u64);
    let refusal = Refusal::NeverFits { resource: Resource::Tasks, needed, limit };
    if needed <= limit { Ok(()) } else { Err(refusal.into()) }
}

/// Takes on all of the tasks, or none. `TIDEWIRE_ERROR_FULL` means that they may fit later. Tasks take
/// effect in any order, behind the peer's earlier fences and before its later ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_submit_batch(
    peer: tidewire_peer_t,
    tasks: *const tidewire_task_t,
    count: usize,
    options: *const tidewire_batch_options_t,
    batch: Option<&mut MaybeUninit<tidewire_batch_t>>,
) -> tidewire_code_t {
    call(|| {
        let (handle, held) = (out(batch, "batch")?, PEERS.get(peer.id)?);
        check_fit(count)?;
        // SAFETY: the crate's contract.
        let (tasks, given) = unsafe { (items(tasks, count, "tasks")?, read(options, "options")?) };
        // SAFETY: the crate's contract.
        let options = unsafe { given.options() }?;
        // A thread that is ending may have lost its scratch space.
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        let submit = |tasks: &[Task]| {
            let submit = |peer: &Peer| peer.submit_batch(tasks, &options);
            Ok(match given.room_timeout_us {
                0 => submit(&held),
                timeout_us => held.with_room(timeout(timeout_us), submit),
            }?)
        };
        // SAFETY: the crate's contract.
        let batch = unsafe { scratch.translate(peer, tasks, submit) };
        _ = SCRATCH.try_with(|place| place.set(scratch));
        handle.id = BATCHES.insert(held.owner, batch?)?;
        Ok(())
    })
}

/// Blocks until a batch has ended, and returns how. After `TIDEWIRE_ERROR_TIMED_OUT` it goes on.
/// `bytes` is optional, and is set on success.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_batch_wait(
    batch: tidewire_batch_t,
    timeout_us: u64,
    bytes: Option<&mut MaybeUninit<u64>>,
) -> tidewire_code_t {
    call(|| {
        out_optional(bytes, BATCHES.get(batch.id)?.wait(timeout(timeout_us))?);
        Ok(())
    })
}

/// Tells how far a batch has come, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_batch_status(
    batch: tidewire_batch_t,
    status: Option<&mut MaybeUninit<tidewire_status_t>>,
) -> tidewire_code_t {
    call(|| {
        status.ok_or(CallError::Null("status"))?.write(BATCHES.get(batch.id)?.status()?.into());
        Ok(())
    })
}

/// Tells how far one task of a batch has come. Tasks are counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_task_status(
    batch: tidewire_batch_t,
    task: usize,
    status: Option<&mut MaybeUninit<tidewire_status_t>>,
) -> tidewire_code_t {
    call(|| {
        let status = status.ok_or(CallError::Null("status"))?;
        status.write(BATCHES.get(batch.id)?.task_status(task)?.into());
        Ok(())
    })
}

/// Drops what is not posted of a batch, and its notification. Wait for it before using its memory
/// for something else.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_batch_cancel(batch: tidewire_batch_t) -> tidewire_code_t {
    call(|| Ok(BATCHES.get(batch.id)?.cancel()?))
}

/// Drops what is not posted of one task, also for the tasks that share such a slice.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_task_cancel(batch: tidewire_batch_t, task: usize) -> tidewire_code_t {
    call(|| Ok(BATCHES.get(batch.id)?.cancel_task(task)?))
}

/// Cancels a batch unless it has ended, and frees its handle.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_batch_free(batch: tidewire_batch_t) -> tidewire_code_t {
    call(|| Ok(BATCHES.free(batch.id, |batch| _ = batch.cancel())?))
}

/// As `tidewire_request_detach`, for a batch.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_batch_detach(batch: tidewire_batch_t) -> tidewire_code_t {
    call(|| Ok(BATCHES.take(batch.id).map(Batch::detach)?))
}
