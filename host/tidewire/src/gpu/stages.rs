//! The core's [`Staging`], as copies on a GPU's streams with an event behind each.

use super::allocation::{Allocation, GpuRange};
use super::driver::check;
use super::shares;
use super::slots::{self, StageSlot, StageState};
use crate::base::lock;

use crate::{Atomic, Error, Result};
use cudarc::driver::sys::{self, CUstream};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Poll;
use tidewire_core::memory::Fault;
use tidewire_core::staging::{Share, ShareHandle, Stage, Staging};

pub struct Stages;

#[derive(Clone, Copy, PartialEq, Eq)]
enum CopyKind {
    Load,
    Store,
    Apply,
}

/// What the stage of an atomic holds.
#[repr(C)]
struct Update {
    old: u64,
    new: u64,
    atomic: Atomic,
}

/// Runs in the stream, between the copy that reads the word and the one that writes it.
unsafe extern "C" fn update(update: *mut c_void) {
    // SAFETY: it is given the stage of an atomic, which nothing else touches until the stream has gone on.
    let update = unsafe { &mut *update.cast::<Update>() };
    update.new = update.atomic.applied_to(update.old);
}

/// A region's memory, which the core stages only if it is a GPU's.
pub trait StagedMemory {
    fn allocation(&self) -> &Allocation;
}

impl StageSlot {
    fn begin(&mut self, kind: CopyKind, memory: &Allocation, offset: u64) {
        let Allocation { range: GpuRange { gpu, address, length }, under_way, .. } = memory;
        let is_inside = offset.checked_add(self.length.into()).is_some_and(|end| end <= *length);
        if !is_inside || self.length == 0 {
            self.state = StageState::Ended(is_inside.then_some(0).ok_or(Fault));
            return;
        }
        let stream = if kind == CopyKind::Load { gpu.outbound } else { gpu.inbound };
        let queued = gpu.enter().and_then(|current| {
            let ordinal = gpu.ordinal as usize;
            self.events.resize_with(self.events.len().max(ordinal + 1), || None);
            let event = self.events[ordinal].take().map_or_else(|| current.event(), Ok)?;
            let _alone = (kind != CopyKind::Load).then(|| lock(&gpu.queueing));
            // SAFETY: the range is in the region, which waits for its copies before its owner is dropped. The
            // stream is never destroyed.
            unsafe {
                let queued =
                    self.queue(kind, address + offset, stream).and_then(|()| event.record(stream));
                // What has been queued must not outlast the failure.
                queued.inspect_err(|_| _ = sys::cuStreamSynchronize(stream))?;
            }
            self.events[ordinal] = Some(event);
            Ok(())
        });
        self.state = queued.map_or_else(
            |error| StageState::Ended(Err(fault(&error))),
            |()| {
                under_way.fetch_add(1, Relaxed);
                StageState::Copying(gpu.ordinal, Arc::clone(under_way))
            },
        );
    }

    /// # Safety
    ///
    /// The stream must be live, and as many bytes as the stage has at `address` must stay allocated until the work
    /// has ended.
    unsafe fn queue(&self, kind: CopyKind, address: u64, stream: CUstream) -> Result<()> {
        let (host, bytes) = (self.host.as_ptr().cast::<c_void>(), self.length as usize);
        // SAFETY: the caller's promise. The stage has so many bytes too, and is not lent while it copies.
        let result = unsafe {
            match (kind, &self.part) {
                (CopyKind::Load, None) => sys::cuMemcpyDtoHAsync_v2(host, address, bytes, stream),
                (CopyKind::Store, None) => sys::cuMemcpyHtoDAsync_v2(address, host, bytes, stream),
                (CopyKind::Load, Some(part)) => {
                    sys::cuMemcpyDtoDAsync_v2(part.address, address, bytes, stream)
                }
                (CopyKind::Store, Some(part)) => {
                    sys::cuMemcpyDtoDAsync_v2(address, part.address, bytes, stream)
                }
                (CopyKind::Apply, _) => {
                    self.queue(CopyKind::Load, address, stream)?;
                    check("queue an atomic", sys::cuLaunchHostFunc(stream, Some(update), host))?;
                    // The driver reads pageable memory at the call, and not in the stream's order.
                    if self.is_pageable {
                        check("wait for an atomic", sys::cuStreamSynchronize(stream))?;
                    }
                    sys::cuMemcpyHtoDAsync_v2(
                        address,
                        host.byte_add(std::mem::offset_of!(Update, new)),
                        bytes,
                        stream,
                    )
                }
            }
        };
        check("queue a copy", result)
    }

    fn poll(&mut self) -> Poll<Result<u64, Fault>> {
        let (ordinal, under_way) = match &self.state {
            StageState::Ended(result) => return Poll::Ready(*result),
            StageState::Copying(ordinal, under_way) => (*ordinal as usize, under_way),
        };
        let result = match self.events[ordinal].as_ref().expect("a copy has its event").has_passed()
        {
            Ok(false) => return Poll::Pending,
            // SAFETY: the stage has an update, and the stream is done with it.
            Ok(true) if self.is_atomic => Ok(unsafe { self.host.cast::<Update>().as_ref() }.old),
            Ok(true) => Ok(0),
            Err(error) => Err(fault(&error)),
        };
        under_way.fetch_sub(1, Release);
        self.state = StageState::Ended(result);
        Poll::Ready(result)
    }
}

/// Logs the driver's error, for which the core's `Fault` has no room. Repeats are left out, since a faulted context
/// fails every copy.
fn fault(error: &Error) -> Fault {
    static LAST: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());
    let text = error.to_string();
    if std::mem::replace(&mut *lock(&LAST), text.clone()) != text {
        tracing::warn!(error = text, "a copy of GPU memory failed");
    }
    Fault
}

impl<M: StagedMemory> Staging<M> for Stages {
    fn take(&self, length: u32) -> Result<Stage, Fault> {
        slots::take(length, None)
    }

    fn take_shared(&self, share: Share, length: u32) -> Result<Option<Stage>, Fault> {
        shares::get(share)?.take(length)?.map(|part| slots::take(length, Some(part))).transpose()
    }

    fn take_peers(&self, share: Share, offset: u32, length: u32) -> Result<Stage, Fault> {
        slots::take(length, Some(shares::get(share)?.part(offset, length)?))
    }

    fn shared_offset(&self, stage: Stage) -> Option<u32> {
        slots::get(stage).part.as_ref().map(|part| part.offset)
    }

    fn lend(&self, stage: Stage, borrower: &mut dyn FnMut(&mut [u8])) {
        let slot = slots::get(stage);
        if slot.part.is_none() && !slot.is_atomic && matches!(slot.state, StageState::Ended(_)) {
            // SAFETY: it has so many initialised bytes of its own, no copy uses them, and it is locked.
            borrower(unsafe {
                std::slice::from_raw_parts_mut(slot.host.as_ptr(), slot.length as usize)
            });
        }
    }

    fn load(&self, stage: Stage, memory: &M, offset: u64) {
        slots::get(stage).begin(CopyKind::Load, memory.allocation(), offset);
    }

    fn store(&self, stage: Stage, memory: &M, offset: u64) {
        slots::get(stage).begin(CopyKind::Store, memory.allocation(), offset);
    }

    fn apply(&self, memory: &M, offset: u64, atomic: Atomic) -> Result<Stage, Fault> {
        let stage = slots::take(size_of::<u64>() as u32, None)?;
        let mut slot = slots::get(stage);
        // SAFETY: every stage in host memory is aligned and long enough for it, and this one is unused.
        unsafe { slot.host.cast().write(Update { old: 0, new: 0, atomic }) };
        slot.is_atomic = true;
        slot.begin(CopyKind::Apply, memory.allocation(), offset);
        Ok(stage)
    }

    fn poll(&self, stage: Stage) -> Poll<Result<u64, Fault>> {
        slots::get(stage).poll()
    }

    fn give_back(&self, stage: Stage) {
        let mut slot = slots::get(stage);
        debug_assert!(matches!(slot.state, StageState::Ended(_)), "its copy has been seen to end");
        if slot.is_atomic {
            // SAFETY: as in `apply`. An update has padding, and the bytes of a stage must all be initialised.
            unsafe { slot.host.write_bytes(0, size_of::<Update>()) };
            slot.is_atomic = false;
        }
        drop(slot);
        slots::give_back(stage);
    }

    fn share(&self, memory: &M, handle: Option<ShareHandle>) -> Share {
        shares::begin(memory.allocation().range.gpu, handle)
    }

    fn poll_share(&self, share: Share) -> Poll<Result<ShareHandle, Fault>> {
        let opened = shares::get(share)?.opened.get().copied();
        opened.map_or(Poll::Pending, |opened| Poll::Ready(opened.map(|(_, handle)| handle)))
    }

    fn unshare(&self, share: Share) {
        shares::end(share);
    }
}
