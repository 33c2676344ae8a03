//! The commands for shared receive queues.

use libc::{EBUSY, EINVAL};

use super::abi::{
    CreateSharedReceiveQueue, DriverCreateSharedReceiveQueue, SharedReceiveQueueResponse,
};
use super::command::Command;
use super::resources::require_domain;
use super::{Answer, pinning, require, require_allowed, require_owner};
use crate::objects::queue_pair::SEGMENT_BYTES;
use crate::objects::shared_receive_queue::SharedReceiveQueue;
use crate::objects::{ContextId, Fabric};
use crate::settings::{Refusable, SHARED_RECEIVE_SEGMENTS_MAX, settings};
use crate::span::Span;
use crate::table::Handle;

pub fn create(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    require_allowed(Refusable::SharedReceiveQueue, fabric.contexts[&context].device)?;
    let (core, driver): (CreateSharedReceiveQueue, DriverCreateSharedReceiveQueue) =
        command.request_with_driver();
    require_domain(fabric, context, core.pd)?;
    // The library holds the program to the exact limit, and then rounds up.
    let entries_max = (settings().limits.srq_entries + 1).next_power_of_two();
    require(core.requests < entries_max, EINVAL, "the queue is too long")?;
    require(core.segments <= SHARED_RECEIVE_SEGMENTS_MAX, EINVAL, "max_sge is too large")?;

    // One entry always stays free as the tail of the list, and one segment of each holds its link.
    let entries = (core.requests as usize + 1).next_power_of_two();
    let entry_bytes = (core.segments.max(1) as usize + 1).next_power_of_two() * SEGMENT_BYTES;
    // SAFETY: the library keeps the ring and its record until it has destroyed the queue.
    let (ring, record) =
        unsafe { (Span::new(driver.ring, entries * entry_bytes), Span::new(driver.record, 4)) };
    let charge = pinning::lock(fabric, ring, Some(record))?;
    let queue = SharedReceiveQueue::new(context, core.pd, ring, entry_bytes, record, charge);
    let handle = fabric.add_shared_receive_queue(queue);
    fabric.counters.live_objects += 1;
    let (requests, segments, number) = (entries as u32 - 1, core.segments, handle + 1);
    let response = SharedReceiveQueueResponse { handle, requests, segments, number };
    command.respond_with_driver(response, number);
    Ok(())
}

pub fn destroy(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    const EVENTS_READ: u32 = 0;

    let handle = command.request();
    require_queue(fabric, context, handle)?;
    require(fabric.shared_receive_queues[handle].users == 0, EBUSY, "a queue pair uses the queue")?;
    fabric.remove_shared_receive_queue(handle);
    fabric.counters.live_objects -= 1;
    command.respond(EVENTS_READ);
    Ok(())
}

pub fn require_queue(fabric: &Fabric, context: ContextId, handle: Handle) -> Answer {
    require_owner(fabric.shared_receive_queues.get(handle).map(|queue| queue.context), context)
}
