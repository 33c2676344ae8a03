//! Buffers in device memory that two processes have open through CUDA IPC.
//!
//! Making, opening and freeing one may wait for the whole GPU, so each of those has a thread of its own.

use super::context::Gpu;
use super::driver::check;
use crate::base::lock;
use crate::{Error, Result};
use cudarc::driver::sys::{self, CUipcMemHandle, CUresult};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use tidewire_core::memory::Fault;
use tidewire_core::staging::{Share, ShareHandle};

/// A stage takes whole chunks, in a row.
const CHUNK_BYTES: u32 = 64 << 10;
pub const SHARE_BYTES: u32 = u128::BITS * CHUNK_BYTES;
/// How often to try a handle, a millisecond apart, while its addresses are still open under an older handle.
const OPENINGS_MAX: u32 = 1000;

static SHARES: Mutex<Vec<Option<Arc<ShareBuffer>>>> = Mutex::new(Vec::new());

pub struct ShareBuffer {
    gpu: &'static Gpu,
    is_ours: bool,
    /// Its address and handle, once it is ready.
    pub opened: OnceLock<Result<(u64, ShareHandle), Fault>>,
    taken_chunks: Mutex<u128>,
}

/// Some chunks of a share of this side's, or any range of a peer's.
pub struct ChunkRange {
    buffer: Arc<ShareBuffer>,
    chunks: u128,
    pub offset: u32,
    pub address: u64,
}

/// Begins to make a share, or to open a peer's if there is a `handle`.
pub fn begin(gpu: &'static Gpu, handle: Option<ShareHandle>) -> Share {
    let (opened, taken_chunks) = (OnceLock::new(), Mutex::new(0));
    let buffer = Arc::new(ShareBuffer { gpu, is_ours: handle.is_none(), opened, taken_chunks });
    let theirs = Arc::clone(&buffer);
    let has_begun = in_background(move || {
        let opened = handle.map_or_else(|| make(gpu), |handle| open(gpu, handle));
        _ = theirs.opened.set(opened.map_err(|error| {
            tracing::info!(%error, "a peer on this machine is reached without CUDA IPC");
            Fault
        }));
    });
    if !has_begun {
        _ = buffer.opened.set(Err(Fault));
    }
    let mut shares = lock(&SHARES);
    let place = shares.iter().position(Option::is_none).unwrap_or_else(|| {
        shares.push(None);
        shares.len() - 1
    });
    shares[place] = Some(buffer);
    Share(place as u32)
}

pub fn get(share: Share) -> Result<Arc<ShareBuffer>, Fault> {
    lock(&SHARES).get(share.0 as usize).cloned().flatten().ok_or(Fault)
}

pub fn end(share: Share) {
    let _dropped_unlocked = lock(&SHARES).get_mut(share.0 as usize).and_then(Option::take);
}

impl ShareBuffer {
    /// The first free chunks that hold `length` bytes.
    pub fn take(self: Arc<Self>, length: u32) -> Result<Option<ChunkRange>, Fault> {
        let count = length.div_ceil(CHUNK_BYTES).max(1);
        let (spare, mut part) =
            (u128::BITS.checked_sub(count).ok_or(Fault)?, self.part(0, length)?);
        let (run, mut taken) = (u128::MAX >> spare, lock(&part.buffer.taken_chunks));
        let first = (0..=spare).find(|first| *taken & run << first == 0);
        *taken |= first.map_or(0, |first| run << first);
        drop(taken);
        let Some(first) = first else { return Ok(None) };
        (part.chunks, part.offset) = (run << first, first * CHUNK_BYTES);
        part.address += u64::from(part.offset);
        Ok(Some(part))
    }

    /// A range of the share. One that passes the share's end is a fault.
    pub fn part(self: Arc<Self>, offset: u32, length: u32) -> Result<ChunkRange, Fault> {
        offset.checked_add(length).filter(|&end| end <= SHARE_BYTES).ok_or(Fault)?;
        let (start, _) = self.opened.get().copied().ok_or(Fault)??;
        Ok(ChunkRange { buffer: self, chunks: 0, offset, address: start + u64::from(offset) })
    }
}

impl Drop for ChunkRange {
    fn drop(&mut self) {
        *lock(&self.buffer.taken_chunks) &= !self.chunks;
    }
}

impl Drop for ShareBuffer {
    fn drop(&mut self) {
        let (Self { gpu, is_ours, .. }, Some(&Ok((address, _)))) = (&*self, self.opened.get())
        else {
            return;
        };
        let (gpu, is_ours) = (*gpu, *is_ours);
        // SAFETY: each stage in the buffer has kept the buffer alive until its copy had ended.
        in_background(move || unsafe {
            if is_ours {
                gpu.free(address);
            } else if let Ok(_current) = gpu.enter() {
                sys::cuIpcCloseMemHandle(address);
            }
        });
    }
}

fn make(gpu: &Gpu) -> Result<(u64, ShareHandle)> {
    let (_current, mut handle) = (gpu.enter()?, CUipcMemHandle { reserved: [0; _] });
    let address = gpu.allocate(SHARE_BYTES as usize)?;
    // SAFETY: only the handle is written, and nobody else has the address.
    unsafe {
        let result = sys::cuIpcGetMemHandle(&raw mut handle, address);
        check("share memory", result).inspect_err(|_| gpu.free(address))?;
    }
    Ok((address, bytemuck::cast(handle.reserved)))
}

fn open(gpu: &Gpu, handle: ShareHandle) -> Result<(u64, ShareHandle)> {
    let (_current, theirs) = (gpu.enter()?, CUipcMemHandle { reserved: bytemuck::cast(handle) });
    let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
    let (mut address, mut start, mut bytes) = (0, 0, 0);
    for tries_left in (0..OPENINGS_MAX).rev() {
        // SAFETY: only the address is written, and the driver checks the handle.
        match unsafe { sys::cuIpcOpenMemHandle_v2(&raw mut address, theirs, flags) } {
            CUresult::CUDA_ERROR_ALREADY_MAPPED if tries_left > 0 => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => {
                check("open the peer's memory", result)?;
                break;
            }
        }
    }
    // SAFETY: only `start` and `bytes` are written, and nobody else has the address.
    unsafe {
        sys::cuMemGetAddressRange_v2(&raw mut start, &raw mut bytes, address);
        if start + (bytes as u64) < address + u64::from(SHARE_BYTES) {
            sys::cuIpcCloseMemHandle(address);
            return Err(Error::Driver(format!("the peer has shared only {bytes} bytes")));
        }
    }
    Ok((address, handle))
}

/// Runs a job on a thread of its own. Returns whether that thread has started.
fn in_background(job: impl FnOnce() + Send + 'static) -> bool {
    let _blocked = tidewire_fork::SignalsBlocked::new();
    let thread = std::thread::Builder::new().name("tidewire-cuda".into()).spawn(job);
    thread.inspect_err(|error| tracing::warn!(%error, "cannot start a thread for CUDA IPC")).is_ok()
}
