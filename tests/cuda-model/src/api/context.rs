//! The calls on contexts.

use std::ffi::c_int;

use super::arguments::{Device, Out};
use crate::contexts::destroy;
use crate::driver::{Driver, call, call_since};
use crate::handle::Handle;
use crate::settings::settings;
use crate::status::*;

fn check_flags(flags: u32) -> Result {
    let known = if settings().version >= 12010 { 0xff } else { 0x1f };
    require(flags & !known == 0 && (flags & 7).count_ones() <= 1, INVALID_VALUE)
}

/// Fails unless a thread may make this context current.
fn check_exists(driver: &mut Driver, handle: Handle) -> Result {
    let context = driver.contexts.get(handle)?;
    require(context.active || context.primary, INVALID_CONTEXT)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: Device) -> Status {
    call("cuDevicePrimaryCtxRetain", |driver| {
        out.make(|| {
            let handle = driver.contexts.primary(device.gpu()?);
            let context = driver.contexts.get(handle)?;
            context.active = true;
            context.references += 1;
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: Device) -> Status {
    call("cuDevicePrimaryCtxRelease_v2", |driver| {
        let handle = driver.contexts.primary(device.gpu()?);
        let context = driver.contexts.get(handle)?;
        context.references = context.references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if context.references == 0 { destroy(driver, handle) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: Device) -> Status {
    call("cuDevicePrimaryCtxReset_v2", |driver| {
        let handle = driver.contexts.primary(device.gpu()?);
        destroy(driver, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    device: Device,
    flags: Out<u32>,
    active: Out<c_int>,
) -> Status {
    call("cuDevicePrimaryCtxGetState", |driver| {
        let handle = driver.contexts.primary(device.gpu()?);
        let context = driver.contexts.get(handle)?;
        flags.set(context.flags)?;
        active.set(context.active.into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(out: Out<Handle>, flags: u32, device: Device) -> Status {
    call("cuCtxCreate_v2", |driver| {
        check_flags(flags)?;
        out.make(|| {
            let handle = driver.contexts.create(device.gpu()?, flags, false);
            driver.contexts.stack().push(handle);
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(handle: Handle) -> Status {
    call("cuCtxDestroy_v2", |driver| {
        let context = driver.contexts.get(handle)?;
        require(context.active && !context.primary, INVALID_CONTEXT)?;
        context.references = 0;
        driver.contexts.stack().pop_if(|top| *top == handle);
        destroy(driver, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(handle: Handle) -> Status {
    call("cuCtxPushCurrent_v2", |driver| {
        check_exists(driver, handle)?;
        driver.contexts.stack().push(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(out: Out<Handle>) -> Status {
    call("cuCtxPopCurrent_v2", |driver| {
        out.set_if_wanted(driver.contexts.stack().pop().ok_or(INVALID_CONTEXT)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(handle: Handle) -> Status {
    call("cuCtxSetCurrent", |driver| {
        let new = Some(handle).filter(|&handle| handle != 0);
        new.map(|handle| check_exists(driver, handle)).transpose()?;
        let stack = driver.contexts.stack();
        stack.pop();
        stack.extend(new);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(out: Out<Handle>) -> Status {
    call("cuCtxGetCurrent", |driver| out.set(driver.contexts.stack().last().copied().unwrap_or(0)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<Device>) -> Status {
    call("cuCtxGetDevice", |driver| {
        let context = driver.contexts.bound()?;
        device.set(Device::of(driver.contexts.gpu(context))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    call("cuCtxSynchronize", |driver| {
        let context = driver.contexts.current()?;
        driver.synchronise(Some(context));
        driver.contexts.health(context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetFlags(flags: Out<u32>) -> Status {
    call("cuCtxGetFlags", |driver| {
        let context = driver.contexts.bound()?;
        flags.set(driver.contexts.get(context)?.flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetFlags(flags: u32) -> Status {
    call_since(12010, "cuCtxSetFlags", |driver| {
        let context = driver.contexts.current()?;
        check_flags(flags)?;
        driver.contexts.get(context)?.flags = flags;
        Ok(())
    })
}
