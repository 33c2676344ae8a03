//! The calls that share device memory with a NIC or with another process.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;

use super::arguments::Out;
use crate::driver::{call, call_since};
use crate::memory::IpcHandle;
use crate::settings::settings;
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cuMemGetHandleForAddressRange(
    descriptor: Out<c_int>,
    address: usize,
    bytes: usize,
    kind: u32,
    flags: u64,
) -> Status {
    const DMA_BUF: u32 = 1;
    call_since(11070, "cuMemGetHandleForAddressRange", |driver| {
        let gpu = driver.caller()?.gpu;
        require(kind == DMA_BUF && flags <= u64::from(settings().version >= 12080), INVALID_VALUE)?;
        require(settings().dma_buf && flags == 0, NOT_SUPPORTED)?;
        descriptor.make(|| Ok(driver.memory.export_dma_buf(gpu, address, bytes)?.into_raw_fd()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcGetMemHandle(handle: Out<IpcHandle>, address: usize) -> Status {
    call("cuIpcGetMemHandle", |driver| {
        driver.caller()?;
        require(settings().ipc, NOT_SUPPORTED)?;
        handle.make(|| driver.memory.export(address))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcOpenMemHandle_v2(address: Out<usize>, handle: IpcHandle, flags: u32) -> Status {
    const LAZY_ENABLE_PEER_ACCESS: u32 = 1;
    call("cuIpcOpenMemHandle_v2", |driver| {
        let owner = driver.caller()?;
        require(flags <= LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE)?;
        require(settings().ipc, NOT_SUPPORTED)?;
        address.make(|| driver.memory.import(owner, handle, flags != 0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcCloseMemHandle(address: usize) -> Status {
    call("cuIpcCloseMemHandle", |driver| {
        let context = driver.contexts.bound()?;
        let region = driver.memory.find(address).ok_or(INVALID_VALUE)?;
        require(region.context == Some(context), INVALID_CONTEXT)?;
        driver.memory.close_import(address)?;
        driver.contexts.health(context)
    })
}
