//! The commands for protection domains, memory regions, completion channels and completion queues.

use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{EBUSY, EFAULT, EINVAL, ENOMEM, EOPNOTSUPP};

use super::abi::{
    CompletionQueueResponse, CreateCompletionQueue, DestroyedCompletionQueue,
    DriverCreateCompletionQueue, RegionResponse, RegisterRegion,
};
use super::command::Command;
use super::methods::require_page;
use super::queries::COMPLETION_VECTORS;
use super::{Answer, descriptors, pinning, refuse, require, require_allowed, require_owner};
use crate::objects::completion_queue::CompletionQueue;
use crate::objects::events::EventQueue;
use crate::objects::locked_memory::Charge;
use crate::objects::pcie::{Owner, Route};
use crate::objects::region::{MemoryRegion, access};
use crate::objects::{ContextId, Fabric, ProtectionDomain};
use crate::settings::{Refusable, settings};
use crate::span::{Span, page_bytes};
use crate::table::Handle;

pub fn allocate_domain(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let handle = fabric.domains.insert(ProtectionDomain { context, users: 0 });
    fabric.counters.live_objects += 1;
    command.respond_with_driver(handle, handle + 1);
    Ok(())
}

pub fn free_domain(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let handle = command.request();
    require_domain(fabric, context, handle)?;
    require(fabric.domains[handle].users == 0, EBUSY, "the domain has regions or queues")?;
    fabric.domains.remove(handle);
    fabric.counters.live_objects -= 1;
    Ok(())
}

pub fn register_region(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let request = command.request();
    let RegisterRegion { address, bytes, iova, pd, access } = request;
    require_region(fabric, context, &request)?;
    let device = fabric.contexts[&context].device;
    let (memory, owner, charge) = match fabric.device_memory.find(address, bytes) {
        Some((backing, owner)) => {
            require_allowed(Refusable::PeerMemory, device)?;
            (backing, owner, Charge::default())
        }
        None => {
            let can_pin = pinning::can_pin(address, bytes, access & access::LOCAL_WRITE != 0);
            require(can_pin, EFAULT, "the memory is unmapped or protected")?;
            // SAFETY: the range is mapped, and the program must keep it so until it deregisters the region.
            let memory = unsafe { Span::new(address, bytes as usize) };
            (memory, Owner::Host, pinning::lock(fabric, memory, None)?)
        }
    };
    let route = Route { device, owner };
    let region = MemoryRegion { pd, memory, route, iova, access, charge, _attachment: None };
    let key = add_region(fabric, region);
    command.respond(RegionResponse { handle: key, lkey: key, rkey: key });
    Ok(())
}

/// Registers an MR in a dma-buf, and returns its key. The request's address is an offset in the
/// buffer.
pub fn register_dma_buf(
    fabric: &mut Fabric,
    context: ContextId,
    descriptor: RawFd,
    request: RegisterRegion,
) -> Answer<u32> {
    let RegisterRegion { address, bytes, iova, pd, access } = request;
    let device = fabric.contexts[&context].device;
    require_allowed(Refusable::DmaBuf, device)?;
    require_region(fabric, context, &request)?;
    // SAFETY: the region holds the attachment.
    let (memory, owner, _attachment) = unsafe { fabric.device_memory.attach(descriptor) }?;
    let memory = memory.try_part(address as usize, bytes as usize);
    let memory = memory.ok_or_else(|| refuse(EINVAL, "the range leaves the dma-buf"))?;
    let (route, charge) = (Route { device, owner }, Charge::default());
    let region = MemoryRegion { pd, memory, route, iova, access, charge, _attachment };
    Ok(add_region(fabric, region))
}

fn require_region(fabric: &Fabric, context: ContextId, request: &RegisterRegion) -> Answer {
    const REMOTE_CHANGE: u32 = access::REMOTE_WRITE | access::REMOTE_ATOMIC;
    /// Binding of windows, huge pages, and the optional flags such as relaxed ordering.
    const HINTS: u32 = 1 << 4 | 1 << 7 | 0x3ff << 20;
    const KNOWN: u32 = access::LOCAL_WRITE | access::REMOTE_READ | REMOTE_CHANGE | HINTS;

    let (device, limits) = (fabric.contexts[&context].device, &settings().limits);
    require_allowed(Refusable::RegisterRegion, device)?;
    let &RegisterRegion { address, bytes, iova, pd, access } = request;
    let writable = access & access::LOCAL_WRITE != 0;
    require_domain(fabric, context, pd)?;
    if access & access::RELAXED_ORDERING == 0 {
        require_allowed(Refusable::StrictOrder, device)?;
    }
    require(fabric.devices[device].regions < limits.regions, ENOMEM, "max_mr is reached")?;
    let fits = bytes <= limits.region_bytes || limits.truncates_regions;
    require(fits, EINVAL, "the length exceeds max_mr_size")?;
    require(access & !KNOWN == 0, EOPNOTSUPP, "an access flag is not modelled")?;
    require(writable || access & REMOTE_CHANGE == 0, EINVAL, "remote writes need local write")?;
    require(bytes != 0 && address.checked_add(bytes).is_some(), EINVAL, "the length is invalid")?;
    require(iova.checked_add(bytes - 1).is_some(), EINVAL, "the iova range overflows")?;
    require((address ^ iova) % page_bytes() == 0, EINVAL, "iova has another page offset")
}

fn add_region(fabric: &mut Fabric, mut region: MemoryRegion) -> u32 {
    let covered = region.memory.bytes().min(settings().limits.region_bytes as usize);
    region.memory = region.memory.part(0, covered);
    fabric.devices[region.route.device].regions += 1;
    fabric.domains[region.pd].users += 1;
    fabric.counters.live_objects += 1;
    fabric.regions.insert(region)
}

pub fn deregister_region(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let key = command.request();
    let pd = fabric.regions.get(key).ok_or_else(|| refuse(EINVAL, "no such region"))?.pd;
    require_domain(fabric, context, pd)?;
    fabric.remove_region(key);
    fabric.counters.live_objects -= 1;
    Ok(())
}

pub fn create_channel(fabric: &mut Fabric, _: ContextId, command: &Command) -> Answer {
    let (events, reader) = EventQueue::for_completions()?;
    let descriptor = descriptors::claim(reader)?;
    fabric.channels.insert(descriptor, Arc::new(events));
    command.respond(descriptor as u32);
    Ok(())
}

pub fn create_completion_queue(
    fabric: &mut Fabric,
    context: ContextId,
    command: &Command,
) -> Answer {
    require_allowed(Refusable::CreateCompletionQueue, fabric.contexts[&context].device)?;
    let (core, driver): (CreateCompletionQueue, DriverCreateCompletionQueue) =
        command.request_with_driver();
    let (page, entry_bytes) = (driver.page.into(), driver.entry_bytes as usize);
    require_page(fabric, context, page)?;
    require(
        core.last_index <= settings().limits.completion_entries,
        EINVAL,
        "the queue is too long",
    )?;
    require(core.vector < COMPLETION_VECTORS, EINVAL, "no such completion vector")?;
    require(matches!(entry_bytes, 64 | 128), EINVAL, "entries have 64 or 128 bytes")?;
    require(driver.compressed == 0, EOPNOTSUPP, "compression is not modelled")?;
    let channel = fabric.channels.get(&core.channel);
    require(core.channel < 0 || channel.is_some(), libc::EBADF, "no such completion channel")?;
    let (channel, name) = (channel.map(Arc::clone), core.user_handle);

    let ring_bytes = (core.last_index as usize + 1) * entry_bytes;
    // SAFETY: the library keeps the ring and its two records until it has destroyed the queue.
    let (ring, records) =
        unsafe { (Span::new(driver.ring, ring_bytes), Span::new(driver.records, 8)) };
    let mut queue = CompletionQueue::new(context, page, ring, entry_bytes, records, channel, name);
    queue.charge = pinning::lock(fabric, ring, Some(records))?;
    let handle = fabric.add_completion_queue(queue);
    fabric.counters.live_objects += 1;
    // The number is never zero, so neither is a doorbell that arms the queue.
    let number = handle + 1;
    let response = CompletionQueueResponse { handle, last_index: core.last_index };
    command.respond_with_driver(response, number);
    Ok(())
}

pub fn destroy_completion_queue(
    fabric: &mut Fabric,
    context: ContextId,
    command: &Command,
) -> Answer {
    let handle = command.request();
    require_completion_queue(fabric, context, handle)?;
    require(fabric.completion_queues[handle].users == 0, EBUSY, "a queue pair uses the queue")?;
    let queue = fabric.remove_completion_queue(handle);
    let errors_read = match queue.errors_raised {
        0 => 0,
        raised => raised - fabric.contexts[&context].events.withdraw(queue.name),
    };
    // The library waits until the program has acknowledged this many events of each kind.
    command.respond(DestroyedCompletionQueue { wake_ups_read: queue.retire_events(), errors_read });
    fabric.counters.live_objects -= 1;
    Ok(())
}

pub fn require_domain(fabric: &Fabric, context: ContextId, handle: Handle) -> Answer {
    require_owner(fabric.domains.get(handle).map(|pd| pd.context), context)
}

pub fn require_completion_queue(fabric: &Fabric, context: ContextId, handle: Handle) -> Answer {
    require_owner(fabric.completion_queues.get(handle).map(|queue| queue.context), context)
}
