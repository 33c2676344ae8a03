//! What the driver says about an address.

use std::ffi::c_void;

use super::arguments::{Device, In, Out};
use crate::driver::{Driver, call};
use crate::memory::Kind;
use crate::settings::settings;
use crate::status::*;
use crate::streams::StreamKind;

const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_CUDA_IPC_CAPABLE: u32 = 10;
const RANGE_START_ADDR: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ALLOWED_HANDLE_TYPES: u32 = 14;
const IS_GPU_DIRECT_RDMA_CAPABLE: u32 = 15;
const ACCESS_FLAGS: u32 = 16;
const MEMPOOL_HANDLE: u32 = 17;

fn value(driver: &mut Driver, attribute: u32, address: usize) -> Result<u64> {
    let user = match attribute {
        DEVICE_POINTER | ACCESS_FLAGS => Some(driver.caller()?.gpu),
        _ => None,
    };
    let region = driver.memory.find(address);
    let range = driver.memory.reserved_range(address).or(region.map(|it| it.start..it.end()));
    let range = range.ok_or(INVALID_VALUE)?;
    match attribute {
        RANGE_START_ADDR => return Ok(range.start as u64),
        RANGE_SIZE => return Ok(range.len() as u64),
        MAPPED => return Ok(region.is_some().into()),
        _ => {}
    }
    let region = region.ok_or(INVALID_VALUE)?;
    let rights = user.map_or(0, |gpu| region.rights(gpu));
    let managed = matches!(region.kind, Kind::Managed);
    Ok(match attribute {
        CONTEXT => region.context.unwrap_or(0),
        MEMORY_TYPE if region.is_host() => 1,
        MEMORY_TYPE => 2,
        DEVICE_POINTER if rights != 0 => address as u64,
        HOST_POINTER if region.is_host() || managed => address as u64,
        SYNC_MEMOPS => region.sync_memops.into(),
        BUFFER_ID => region.id,
        IS_MANAGED => managed.into(),
        DEVICE_ORDINAL => Device::of(region.gpu)?.0 as u64,
        IS_LEGACY_CUDA_IPC_CAPABLE => {
            (settings().ipc && matches!(region.kind, Kind::Device(_))).into()
        }
        ALLOWED_HANDLE_TYPES => {
            driver.memory.properties_of(region).map_or(0, |it| it.handle_types.into())
        }
        IS_GPU_DIRECT_RDMA_CAPABLE => region.is_rdma_capable().into(),
        ACCESS_FLAGS => rights.into(),
        MEMPOOL_HANDLE if matches!(region.kind, Kind::Pool) => 0x100 + region.gpu as u64,
        MEMPOOL_HANDLE => 0,
        _ => return Err(INVALID_VALUE),
    })
}

/// Writes a value as wide as its attribute, if the driver has that attribute.
fn put(out: Out<c_void>, attribute: u32, value: u64) -> Result {
    match attribute {
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START_ADDR | RANGE_SIZE
        | ALLOWED_HANDLE_TYPES => out.of_type().set(value),
        MEMPOOL_HANDLE if settings().version >= 11030 => out.of_type().set(value),
        MEMORY_TYPE
        | SYNC_MEMOPS
        | IS_MANAGED
        | DEVICE_ORDINAL
        | IS_LEGACY_CUDA_IPC_CAPABLE
        | MAPPED
        | IS_GPU_DIRECT_RDMA_CAPABLE
        | ACCESS_FLAGS => out.of_type().set(value as u32),
        _ => Err(INVALID_VALUE),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(out: Out<c_void>, attribute: u32, address: usize) -> Status {
    call("cuPointerGetAttribute", |driver| put(out, attribute, value(driver, attribute, address)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: In<u32>,
    outs: In<Out<c_void>>,
    address: usize,
) -> Status {
    call("cuPointerGetAttributes", |driver| {
        require(count > 0, INVALID_VALUE)?;
        (0..count as usize).try_for_each(|index| {
            let attribute = attributes.at(index)?;
            require(
                !matches!(attribute, IS_GPU_DIRECT_RDMA_CAPABLE | ACCESS_FLAGS),
                INVALID_VALUE,
            )?;
            put(outs.at(index)?, attribute, value(driver, attribute, address).unwrap_or(0))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerSetAttribute(value: In<u32>, attribute: u32, address: usize) -> Status {
    call("cuPointerSetAttribute", |driver| {
        let value = value.get()?;
        require(attribute == SYNC_MEMOPS && value <= 1, INVALID_VALUE)?;
        let region = driver.memory.find_mut(address).ok_or(INVALID_VALUE)?;
        require(!matches!(region.kind, Kind::Chunk { .. }), NOT_SUPPORTED)?;
        let newly_set = value == 1 && !region.sync_memops;
        region.sync_memops = value == 1;
        if newly_set {
            // Synchronous calls queue their work in the legacy streams.
            let context = region.context;
            let numbers = driver.queues.tails(|stream| {
                stream.kind == StreamKind::Legacy && context.is_none_or(|it| it == stream.context)
            });
            driver.wait_for(&numbers);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(
    start: Out<usize>,
    bytes: Out<usize>,
    address: usize,
) -> Status {
    call("cuMemGetAddressRange_v2", |driver| {
        driver.contexts.bound()?;
        let region = driver.memory.find(address).ok_or(NOT_FOUND)?;
        require(!region.is_host() && !matches!(region.kind, Kind::Managed), NOT_FOUND)?;
        start.set_if_wanted(region.start);
        bytes.set_if_wanted(region.bytes);
        Ok(())
    })
}
