//! The calls of virtual memory management, which need no context.

use super::arguments::{Device, In, Out};
use crate::driver::call;
use crate::handle::Handle;
use crate::memory::{GRANULARITY, Location, Properties, READ, READ_WRITE, page_size};
use crate::settings::{Gpu, settings};
use crate::status::*;

/// `CUmemAccessDesc`.
#[repr(C)]
struct Access {
    location: Location,
    rights: u32,
}

fn gpu_at(location: Location) -> Result<Gpu> {
    const DEVICE: u32 = 1;
    require(location.kind == DEVICE, INVALID_VALUE)?;
    Device(location.id).gpu()
}

fn gpu_for(properties: Properties) -> Result<Gpu> {
    const PINNED: u32 = 1;
    require(properties.kind == PINNED && properties.win32_metadata == 0, INVALID_VALUE)?;
    gpu_at(properties.location)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    bytes: Out<usize>,
    properties: In<Properties>,
    option: u32,
) -> Status {
    call("cuMemGetAllocationGranularity", |_| {
        gpu_for(properties.get()?)?;
        require(option <= 1, INVALID_VALUE)?;
        bytes.set(GRANULARITY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    address: Out<usize>,
    bytes: usize,
    alignment: usize,
    hint: usize,
    flags: u64,
) -> Status {
    call("cuMemAddressReserve", |driver| {
        require(bytes > 0 && (bytes | hint).is_multiple_of(page_size()), INVALID_VALUE)?;
        require(alignment.count_ones() <= 1 && flags == 0, INVALID_VALUE)?;
        address.make(|| driver.memory.reserve(bytes, alignment))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: usize, bytes: usize) -> Status {
    call("cuMemAddressFree", |driver| driver.memory.unreserve(address, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Handle>,
    bytes: usize,
    properties: In<Properties>,
    flags: u64,
) -> Status {
    const POSIX_FILE_DESCRIPTOR: u32 = 1;
    call("cuMemCreate", |driver| {
        let properties = properties.get()?;
        let gpu = gpu_for(properties)?;
        require(bytes > 0 && bytes.is_multiple_of(GRANULARITY) && flags == 0, INVALID_VALUE)?;
        require(properties.handle_types & !POSIX_FILE_DESCRIPTOR == 0, NOT_SUPPORTED)?;
        require(properties.rdma_capable == 0 || settings().rdma, INVALID_DEVICE)?;
        handle.make(|| driver.memory.create(gpu, bytes, properties))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle) -> Status {
    call("cuMemRelease", |driver| driver.memory.release(handle))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    address: usize,
    bytes: usize,
    offset: usize,
    handle: Handle,
    flags: u64,
) -> Status {
    call("cuMemMap", |driver| {
        require(
            bytes > 0 && (address | bytes).is_multiple_of(GRANULARITY) && flags == 0,
            INVALID_VALUE,
        )?;
        require(offset == 0, NOT_SUPPORTED)?;
        driver.memory.map(address, bytes, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: usize, bytes: usize) -> Status {
    call("cuMemUnmap", |driver| driver.memory.unmap(address, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemSetAccess(
    address: usize,
    bytes: usize,
    list: In<Access>,
    count: usize,
) -> Status {
    call("cuMemSetAccess", |driver| {
        require(count > 0, INVALID_VALUE)?;
        let home = driver.memory.find(address).ok_or(INVALID_VALUE)?.gpu;
        (0..count).try_for_each(|index| {
            let Access { location, rights } = list.at(index)?;
            let gpu = gpu_at(location)?;
            require(matches!(rights, 0 | READ | READ_WRITE), INVALID_VALUE)?;
            require(gpu == home || settings().peer_access, INVALID_DEVICE)?;
            driver.memory.set_rights(address, bytes, gpu, rights)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: usize) -> Status {
    call("cuMemRetainAllocationHandle", |driver| handle.make(|| driver.memory.retain(address)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationPropertiesFromHandle(
    properties: Out<Properties>,
    handle: Handle,
) -> Status {
    call("cuMemGetAllocationPropertiesFromHandle", |driver| {
        properties.set(driver.memory.properties(handle)?)
    })
}
