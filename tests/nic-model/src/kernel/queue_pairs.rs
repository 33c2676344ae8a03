//! The commands for queue pairs.

use std::time::Duration;

use libc::{EINVAL, ENOMEM, EOPNOTSUPP, ETIMEDOUT};

use super::abi::{
    CreateQueuePair, DriverCreateQueuePair, ModifyQueuePair, QueryQueuePairResponse,
    QueuePairResponse,
};
use super::command::Command;
use super::methods::require_page;
use super::resources::{require_completion_queue, require_domain};
use super::{
    Answer, neighbours, pinning, require, require_allowed, require_owner, shared_receive_queues,
    transition,
};
use crate::objects::locked_memory::Charge;
use crate::objects::queue_pair::{BLOCK_BYTES, Connection, QueuePair, State, WorkQueue};
use crate::objects::{ContextId, Fabric};
use crate::settings::{QUEUE_ENTRIES_MAX, Refusable, settings};
use crate::span::Span;
use crate::table::Handle;

const RELIABLE_CONNECTED: u8 = 2;

const SIGNATURES: u32 = 1 << 0;
const SCATTER: u32 = 1 << 1;
const SCATTER_WITHOUT_SIGNALLING_ALL: u32 = 1 << 8;
const NAMES_PAGE: u32 = 1 << 10;

/// The most data that is scattered into a requester's CQE. A 128-byte CQE could take 64 bytes, but
/// libmlx5 44 reads those from the wrong place.
const REQUESTER_SCATTER_BYTES_MAX: usize = 32;

pub fn create(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    const KNOWN: u32 = SIGNATURES | SCATTER | SCATTER_WITHOUT_SIGNALLING_ALL | NAMES_PAGE;

    let device = fabric.contexts[&context].device;
    require_allowed(Refusable::CreateQueuePair, device)?;
    require_allowed(Refusable::ReliableTransport, device)?;
    let (core, driver): (CreateQueuePair, DriverCreateQueuePair) = command.request_with_driver();
    require(core.transport == RELIABLE_CONNECTED, EOPNOTSUPP, "only RC is modelled")?;
    require(driver.flags & !KNOWN == 0, EOPNOTSUPP, "a creation flag is not modelled")?;
    require_domain(fabric, context, core.pd)?;
    require_completion_queue(fabric, context, core.send_completions)?;
    require_completion_queue(fabric, context, core.receive_completions)?;
    require_page(fabric, context, driver.page)?;
    let srq = (core.has_shared_receive_queue != 0).then_some(core.shared_receive_queue);
    if let Some(queue) = srq {
        shared_receive_queues::require_queue(fabric, context, queue)?;
    }
    let entries = driver.send_blocks.max(driver.receive_entries);
    require(entries <= QUEUE_ENTRIES_MAX, EINVAL, "a queue is too long")?;
    let limits = &settings().limits;
    let requests = core.capacity.send_requests.max(core.capacity.receive_requests);
    require(requests <= limits.work_requests, EINVAL, "a queue exceeds max_qp_wr")?;
    let has_room = fabric.devices[device].queue_pair_count() < limits.queue_pairs as usize;
    require(has_room, ENOMEM, "max_qp is reached")?;

    let (send, receive, charge) = work_queues(fabric, &core, &driver)?;
    let number = fabric.devices[device].next_number();
    let incarnation = fabric.next_incarnation();
    let mut capacity = core.capacity;
    capacity.receive_requests = driver.receive_entries;
    let handle = fabric.add_queue_pair(QueuePair {
        context,
        device,
        pd: core.pd,
        page: driver.page,
        number,
        incarnation,
        user_index: driver.user_index,
        user_handle: core.user_handle,
        capacity,
        charge,
        signals_all: core.signals_all != 0,
        has_signatures: driver.flags & SIGNATURES != 0,
        send,
        receive,
        srq,
        taken_receive: None,
        owes_last_wqe_event: false,
        stall: None,
        state: State::Reset,
        connection: Connection::default(),
        events_raised: 0,
    });
    fabric.counters.live_objects += 1;
    command.respond(QueuePairResponse { handle, number, capacity, reserved: 0 });
    Ok(())
}

/// Locks the memory of the send queue and the receive queue. The receive queue comes first in the
/// buffer and in the doorbell records.
fn work_queues(
    fabric: &mut Fabric,
    core: &CreateQueuePair,
    driver: &DriverCreateQueuePair,
) -> Answer<(WorkQueue, WorkQueue, Charge)> {
    let entry_bytes = 1 << driver.receive_entry_bytes_log2;
    let receive_bytes = driver.receive_entries as usize * entry_bytes;
    let rings_bytes = receive_bytes + driver.send_blocks as usize * BLOCK_BYTES;
    // SAFETY: the library keeps the rings and their two records until it has destroyed the QP.
    let (rings, records) =
        unsafe { (Span::new(driver.rings, rings_bytes), Span::new(driver.records, 8)) };
    let (receive_ring, send_ring) = (rings.part(0, receive_bytes), rings.after(receive_bytes));
    let mut send = WorkQueue::new(send_ring, BLOCK_BYTES, records.after(4), core.send_completions);
    let mut receive = WorkQueue::new(receive_ring, entry_bytes, records, core.receive_completions);

    if driver.flags & SCATTER != 0 {
        let completions = &fabric.completion_queues[core.receive_completions];
        receive.scatter_bytes_max = completions.scatter_bytes_max();
        if core.signals_all != 0 || driver.flags & SCATTER_WITHOUT_SIGNALLING_ALL != 0 {
            send.scatter_bytes_max = REQUESTER_SCATTER_BYTES_MAX;
        }
    }
    Ok((send, receive, pinning::lock(fabric, rings, Some(records))?))
}

/// How long a request to modify a QP blocks before it takes effect or fails.
pub fn modification_delay(fabric: &Fabric, command: &Command) -> Duration {
    let request: ModifyQueuePair = command.request();
    match (fabric.queue_pairs.get(request.handle), transition::new_path(&request)) {
        (Some(qp), Some(path)) if qp.state == State::Init => {
            let is_unanswered = neighbours::goes_unanswered(fabric, qp.device, path);
            if is_unanswered { settings().resolution_timeout } else { settings().transition_delay }
        }
        _ => Duration::ZERO,
    }
}

pub fn modify(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let request: ModifyQueuePair = command.request();
    let qp = owned(fabric, context, request.handle)?;
    let (state, connection) = transition::apply(qp, fabric.port_of(context), &request)?;
    if let Some(path) = transition::new_path(&request) {
        let is_unanswered = neighbours::goes_unanswered(fabric, qp.device, path);
        require(!is_unanswered, ETIMEDOUT, "the neighbour is on another plane")?;
    }
    if matches!(state, State::Reset | State::Error) {
        fabric.pcie.drain_responder(request.handle);
    }
    let incarnation = fabric.next_incarnation();
    let qp = &mut fabric.queue_pairs[request.handle];
    match state {
        State::Reset => qp.reset(incarnation),
        State::Error => fabric.fail_queue_pair(request.handle, None),
        _ => (qp.state, qp.connection) = (state, connection),
    }
    Ok(())
}

pub fn query(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let qp = owned(fabric, context, command.request())?;
    let connection = &qp.connection;
    command.respond(QueryQueuePairResponse {
        path: connection.path,
        capacity: qp.capacity,
        rq_psn: connection.rq_psn,
        sq_psn: connection.sq_psn,
        dest_qpn: connection.dest_qpn,
        access: connection.access,
        state: qp.state as u8,
        current_state: qp.state as u8,
        mtu: connection.mtu,
        max_rd_atomic: connection.max_rd_atomic,
        max_dest_rd_atomic: connection.max_dest_rd_atomic,
        min_rnr_timer: connection.min_rnr_timer,
        port: connection.port,
        timeout: connection.timeout,
        retries: connection.retries,
        rnr_retry: connection.rnr_retry,
        signals_all: qp.signals_all.into(),
        ..Default::default()
    });
    Ok(())
}

pub fn destroy(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    let handle = command.request();
    owned(fabric, context, handle)?;
    let qp = fabric.remove_queue_pair(handle);
    fabric.counters.live_objects -= 1;
    // The library waits until the program has acknowledged as many events as it has read.
    let events_read = match qp.events_raised {
        0 => 0,
        raised => raised - fabric.contexts[&context].events.withdraw(qp.user_handle),
    };
    command.respond(events_read);
    Ok(())
}

pub fn owned(fabric: &Fabric, context: ContextId, handle: Handle) -> Answer<&QueuePair> {
    require_owner(fabric.queue_pairs.get(handle).map(|qp| qp.context), context)?;
    Ok(&fabric.queue_pairs[handle])
}
