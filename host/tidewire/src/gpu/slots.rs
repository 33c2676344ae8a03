//! The process's stages, and the pinned memory that they have.
//!
//! There are as many as have ever been in use at once, so a peer that holds some keeps none from the others.
//! None is freed, since freeing pinned memory waits for every GPU.

use super::context::{CudaEvent, Gpu};
use super::driver::check;
use super::shares::ChunkRange;
use crate::base::lock;
use cudarc::driver::sys;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock};
use tidewire_core::memory::Fault;
use tidewire_core::staging::Stage;

/// Stages are made in rows of one size, which is a power of two.
const ROW_SLOTS: usize = 16;
const ROWS_MAX: usize = (1 << u16::BITS) / ROW_SLOTS;
const SLOT_BYTES_MIN: usize = 4096;
/// A row has fewer slots in place of more bytes than this.
const ROW_BYTES_MAX: usize = 4 << 20;

static ROWS: [OnceLock<Box<[Mutex<StageSlot>]>>; ROWS_MAX] = [const { OnceLock::new() }; _];
static FREE: Mutex<Free> = Mutex::new(Free { rows: 0, by_class: [const { Vec::new() }; _] });

struct Free {
    rows: usize,
    /// The free stages by size. Those of class 0 have no bytes of their own, and those of class `n` have `2^n`.
    by_class: [Vec<Stage>; 33],
}

pub struct StageSlot {
    class: usize,
    /// The stage's own bytes, which only its holder and the holder's copy use.
    pub host: NonNull<u8>,
    pub is_pageable: bool,
    pub part: Option<ChunkRange>,
    pub length: u32,
    pub is_atomic: bool,
    pub state: StageState,
    /// An event for each GPU that the stage has served, by the GPU's ordinal.
    pub events: Vec<Option<CudaEvent>>,
}

// SAFETY: its bytes are never freed, and belong to no thread.
unsafe impl Send for StageSlot {}

pub enum StageState {
    /// A copy is under way on the GPU with this ordinal. The count is that of its region's copies.
    Copying(u32, Arc<AtomicUsize>),
    Ended(Result<u64, Fault>),
}

pub fn get(Stage(number): Stage) -> MutexGuard<'static, StageSlot> {
    let row = ROWS[usize::from(number) / ROW_SLOTS].get().expect("the stage has been taken");
    lock(&row[usize::from(number) % ROW_SLOTS])
}

/// A stage of `length` bytes: those of `part`, or else its own.
pub fn take(length: u32, part: Option<ChunkRange>) -> Result<Stage, Fault> {
    let bytes = (length as usize).max(SLOT_BYTES_MIN).next_power_of_two();
    let class = if part.is_some() { 0 } else { bytes.ilog2() as usize };
    let stage = {
        let mut free = lock(&FREE);
        if free.by_class[class].is_empty() {
            free.grow(class)?;
        }
        free.by_class[class].pop().ok_or(Fault)?
    };
    let slot = &mut *get(stage);
    (slot.part, slot.length, slot.is_atomic) = (part, length, false);
    slot.state = StageState::Ended(Ok(0));
    Ok(stage)
}

/// Frees a stage that has no copy under way.
pub fn give_back(stage: Stage) {
    let mut slot = get(stage);
    slot.part = None;
    lock(&FREE).by_class[slot.class].push(stage);
}

impl Free {
    #[cold]
    fn grow(&mut self, class: usize) -> Result<(), Fault> {
        let Some(row) = ROWS.get(self.rows) else {
            tracing::warn!("every stage for GPU memory is in use");
            return Err(Fault);
        };
        let bytes = if class == 0 { 0 } else { 1 << class };
        let count = (ROW_BYTES_MAX / bytes.max(1)).clamp(1, ROW_SLOTS);
        let (start, is_pageable) = match bytes {
            0 => (NonNull::dangling(), false),
            _ => allocate(count * bytes)?,
        };
        let slot = |place| {
            // SAFETY: the row has the bytes of `count` slots.
            let (host, state) = (unsafe { start.add(place * bytes) }, StageState::Ended(Ok(0)));
            let events = Vec::new();
            Mutex::new(StageSlot {
                class,
                host,
                is_pageable,
                part: None,
                length: 0,
                is_atomic: false,
                state,
                events,
            })
        };
        row.get_or_init(|| (0..count).map(slot).collect());
        let (first, free) = (self.rows * ROW_SLOTS, &mut self.by_class[class]);
        // Giving a stage back must never allocate.
        free.reserve(first + count);
        free.extend((first..first + count).map(|number| Stage(number as u16)));
        self.rows += 1;
        Ok(())
    }
}

/// Allocates zeros that are never freed. Also returns whether they are pageable because the driver refused to pin
/// them.
fn allocate(bytes: usize) -> Result<(NonNull<u8>, bool), Fault> {
    let mut start = null_mut();
    let pinned = Gpu::any().ok_or(Fault)?.enter().and_then(|_current| {
        // SAFETY: it writes only the pointer.
        let result =
            unsafe { sys::cuMemHostAlloc(&raw mut start, bytes, sys::CU_MEMHOSTALLOC_PORTABLE) };
        check("allocate pinned memory", result)
    });
    if let Err(error) = pinned {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| tracing::warn!(%error, "GPU memory is staged in pageable memory, whose copies hold up the engine"));
        let words = bytemuck::allocation::try_zeroed_slice_box::<u64>(bytes / 8).or(Err(Fault))?;
        return Ok((NonNull::from(Box::leak(words)).cast(), true));
    }
    let start = NonNull::new(start.cast::<u8>()).ok_or(Fault)?;
    // SAFETY: it has just been allocated with this length.
    unsafe { start.write_bytes(0, bytes) };
    Ok((start, false))
}
