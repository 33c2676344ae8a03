//! The calls that allocate, pin and free memory.

use super::arguments::Out;
use crate::driver::{Driver, call, call_since};
use crate::handle::Handle;
use crate::memory::{CAPACITY, Kind, Owner};
use crate::settings::settings;
use crate::status::*;
use crate::work::Action;

fn allocate_pinned(driver: &mut Driver, bytes: usize, flags: u32) -> Result<usize> {
    let owner = driver.caller()?;
    require(bytes > 0 && flags <= 7, INVALID_VALUE)?;
    require(settings().host_alloc, OUT_OF_MEMORY)?;
    driver.memory.allocate_on_host(owner, bytes, Kind::Pinned)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(available: Out<usize>, total: Out<usize>) -> Status {
    call("cuMemGetInfo_v2", |driver| {
        let gpu = driver.caller()?.gpu;
        available.set_if_wanted(driver.memory.available(gpu));
        total.set_if_wanted(CAPACITY);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<usize>, bytes: usize) -> Status {
    call("cuMemAlloc_v2", |driver| {
        let owner = driver.caller()?;
        require(bytes > 0, INVALID_VALUE)?;
        address.make(|| driver.memory.allocate(owner, bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(address: Out<usize>, bytes: usize, flags: u32) -> Status {
    call("cuMemAllocManaged", |driver| {
        let owner = driver.caller()?;
        require(bytes > 0 && matches!(flags, 1 | 2), INVALID_VALUE)?;
        address.make(|| driver.memory.allocate_on_host(owner, bytes, Kind::Managed))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: usize) -> Status {
    call("cuMemFree_v2", |driver| {
        let context = driver.contexts.bound()?;
        if address != 0 {
            let region = driver.memory.starting_at(address).ok_or(INVALID_VALUE)?;
            require(
                matches!(region.kind, Kind::Device(_) | Kind::Pool | Kind::Managed),
                INVALID_VALUE,
            )?;
            let (id, owner) = (region.id, region.context);
            if owner.is_some() {
                driver.synchronise(owner);
            }
            driver.memory.free(address, id);
        }
        driver.contexts.health(context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<usize>, bytes: usize, stream: Handle) -> Status {
    call_since(11020, "cuMemAllocAsync", |driver| {
        let stream = driver.stream(stream)?;
        let owner = Owner { gpu: driver.contexts.gpu(stream.context), context: None };
        address.make(|| if bytes == 0 { Ok(0) } else { driver.memory.allocate(owner, bytes) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: usize, stream: Handle) -> Status {
    call_since(11020, "cuMemFreeAsync", |driver| {
        let stream = driver.stream(stream)?;
        if address != 0 {
            let region = driver
                .memory
                .find_mut(address)
                .filter(|it| it.start == address)
                .ok_or(INVALID_VALUE)?;
            require(matches!(region.kind, Kind::Device(_) | Kind::Pool), INVALID_VALUE)?;
            region.is_being_freed = true;
            let action = Action::Free { address, id: region.id };
            driver.queues.push(stream, action, None);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<usize>, bytes: usize, flags: u32) -> Status {
    call("cuMemHostAlloc", |driver| address.make(|| allocate_pinned(driver, bytes, flags)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<usize>, bytes: usize) -> Status {
    call("cuMemAllocHost_v2", |driver| address.make(|| allocate_pinned(driver, bytes, 0)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: usize) -> Status {
    call("cuMemFreeHost", |driver| {
        let context = driver.contexts.bound()?;
        if address != 0 {
            let region = driver.memory.starting_at(address);
            let id = region.filter(|it| matches!(it.kind, Kind::Pinned)).ok_or(INVALID_VALUE)?.id;
            driver.synchronise(None);
            driver.memory.free(address, id);
        }
        driver.contexts.health(context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostRegister_v2(address: usize, bytes: usize, flags: u32) -> Status {
    const PORTABLE: u32 = 1;
    const IO_MEMORY: u32 = 4;
    const READ_ONLY: u32 = 8;
    call("cuMemHostRegister_v2", |driver| {
        let owner = driver.caller()?;
        require(flags <= 15, INVALID_VALUE)?;
        require(settings().host_alloc && flags & IO_MEMORY == 0, NOT_SUPPORTED)?;
        let kind =
            Kind::Registered { portable: flags & PORTABLE != 0, read_only: flags & READ_ONLY != 0 };
        driver.memory.register(owner, address, bytes, kind)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(address: usize) -> Status {
    call("cuMemHostUnregister", |driver| {
        let context = driver.contexts.bound()?;
        let region = driver
            .memory
            .starting_at(address)
            .filter(|it| matches!(it.kind, Kind::Registered { .. }));
        let id = region.ok_or(HOST_MEMORY_NOT_REGISTERED)?.id;
        driver.synchronise(None);
        driver.memory.free(address, id);
        driver.contexts.health(context)
    })
}
