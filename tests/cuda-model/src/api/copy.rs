//! Copies and memsets, and when each of them returns.

use std::{ptr, slice};

use crate::contexts::SYNC_MEMOPS;
use crate::driver::{Locked, call};
use crate::handle::Handle;
use crate::memory::{MemoryClass, READ, READ_WRITE};
use crate::status::*;
use crate::streams::Stream;
use crate::work::{Action, Source};

/// An address, by the type that the function gives it.
#[derive(Clone, Copy)]
enum Pointer {
    Host(usize),
    Device(usize),
    Any(usize),
}
use Pointer::{Any, Device, Host};

impl Pointer {
    fn address(self) -> usize {
        let (Host(address) | Device(address) | Any(address)) = self;
        address
    }

    fn admits(self, class: MemoryClass) -> bool {
        !matches!(
            (self, class),
            (Host(_), MemoryClass::Device) | (Device(_), MemoryClass::Pageable)
        )
    }
}

fn context_syncs(driver: &mut Locked, stream: Stream) -> Result<bool> {
    Ok(driver.contexts.get(stream.context)?.flags & SYNC_MEMOPS != 0)
}

fn submit(driver: &mut Locked, stream: Stream, action: Action, wait: bool) -> Result {
    let number = driver.queues.push(stream, action, None);
    if wait {
        driver.wait_for(&[number]);
    }
    driver.contexts.health(stream.context)
}

/// Queues a copy. Without a stream, this is the function whose name lacks `Async`.
fn copy(
    driver: &mut Locked,
    target: Pointer,
    source: Pointer,
    bytes: usize,
    on: Option<Handle>,
) -> Result {
    driver.contexts.current()?;
    let stream = driver.stream(on.unwrap_or(0))?;
    if bytes == 0 {
        return Ok(());
    }
    let user = driver.owner(stream.context);
    let to = driver.memory.operand(user, target.address(), bytes, READ_WRITE)?;
    let from = driver.memory.operand(user, source.address(), bytes, READ)?;
    require(target.admits(to.class) && source.admits(from.class), INVALID_VALUE)?;
    driver.counters.pageable_copies +=
        u64::from([to.class, from.class].contains(&MemoryClass::Pageable));

    let may_return_early = to.class == MemoryClass::Device
        && matches!(from.class, MemoryClass::Pageable | MemoryClass::Device)
        && !(to.sync_memops || from.sync_memops || context_syncs(driver, stream)?);
    let synchronous = on.is_none() && !may_return_early;
    let wait =
        synchronous || to.class == MemoryClass::Pageable || !(to.on_device() || from.on_device());
    let from = if from.class == MemoryClass::Pageable && !wait {
        if on.is_none() {
            let earlier = driver.queues.before(stream);
            driver.wait_for(&earlier);
        }
        driver.contexts.health(stream.context)?;
        // SAFETY: the caller in C promises that its source can be read during the call.
        let source =
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(from.address), bytes) };
        Source::Staged(source.to_vec())
    } else {
        Source::Memory(from)
    };
    submit(driver, stream, Action::Write { to, from, synchronous }, wait)
}

/// Queues a memset. That stands for a kernel, so the stream and the memory must belong to the
/// current context.
fn fill(
    driver: &mut Locked,
    address: usize,
    value: u8,
    bytes: usize,
    on: Option<Handle>,
) -> Result {
    let (user, stream) = (driver.caller()?, driver.stream(on.unwrap_or(0))?);
    require(user.context == Some(stream.context), INVALID_HANDLE)?;
    if bytes == 0 {
        return Ok(());
    }
    let to = driver.memory.operand(user, address, bytes, READ_WRITE)?;
    let foreign =
        driver.memory.find(address).is_some_and(|it| it.context.is_some() && it.gpu != user.gpu);
    require(
        to.class != MemoryClass::Pageable && !(foreign && to.class == MemoryClass::Device),
        INVALID_VALUE,
    )?;
    let synchronous = on.is_none()
        && (to.class != MemoryClass::Device || to.sync_memops || context_syncs(driver, stream)?);
    submit(
        driver,
        stream,
        Action::Write { to, from: Source::Fill(value), synchronous },
        synchronous,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpy(to: usize, from: usize, bytes: usize) -> Status {
    call("cuMemcpy", |driver| copy(driver, Any(to), Any(from), bytes, None))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoD_v2(to: usize, from: usize, bytes: usize) -> Status {
    call("cuMemcpyHtoD_v2", |driver| copy(driver, Device(to), Host(from), bytes, None))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(to: usize, from: usize, bytes: usize) -> Status {
    call("cuMemcpyDtoH_v2", |driver| copy(driver, Host(to), Device(from), bytes, None))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: usize, from: usize, bytes: usize) -> Status {
    call("cuMemcpyDtoD_v2", |driver| copy(driver, Device(to), Device(from), bytes, None))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyAsync(to: usize, from: usize, bytes: usize, on: Handle) -> Status {
    call("cuMemcpyAsync", |driver| copy(driver, Any(to), Any(from), bytes, Some(on)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, on: Handle) -> Status {
    call("cuMemcpyHtoDAsync_v2", |driver| copy(driver, Device(to), Host(from), bytes, Some(on)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, on: Handle) -> Status {
    call("cuMemcpyDtoHAsync_v2", |driver| copy(driver, Host(to), Device(from), bytes, Some(on)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, on: Handle) -> Status {
    call("cuMemcpyDtoDAsync_v2", |driver| copy(driver, Device(to), Device(from), bytes, Some(on)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: usize, value: u8, bytes: usize) -> Status {
    call("cuMemsetD8_v2", |driver| fill(driver, to, value, bytes, None))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: usize, value: u8, bytes: usize, on: Handle) -> Status {
    call("cuMemsetD8Async", |driver| fill(driver, to, value, bytes, Some(on)))
}
