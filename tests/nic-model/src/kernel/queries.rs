//! What a device says about itself. It presents itself as a ConnectX-6.

use super::abi::{DeviceResponse, DriverContextResponse, PortResponse};
use super::command::Command;
use super::{Answer, require, require_allowed};
use crate::objects::doorbell_page::{BLUEFLAME_REGISTER_BYTES, PAGE_BYTES};
use crate::objects::port::{GID_TABLE_ENTRIES, PORT_NUMBER};
use crate::objects::{ContextId, Fabric};
use crate::settings::{
    LinkLayer, QUEUE_ENTRIES_MAX, RECEIVE_ENTRY_BYTES_MAX, Refusable, SEND_ENTRY_BYTES_MAX,
    SHARED_RECEIVE_QUEUES_MAX, SHARED_RECEIVE_SEGMENTS_MAX, settings,
};

pub const COMPLETION_VECTORS: u32 = 1;

pub fn context(device: usize) -> Answer<DriverContextResponse> {
    require_allowed(Refusable::Open, device)?;
    Ok(DriverContextResponse {
        queue_pairs_max: settings().limits.queue_pairs,
        blueflame_register_bytes: if settings().blueflame { BLUEFLAME_REGISTER_BYTES } else { 0 },
        // Without static registers, the library allocates its doorbell pages one by one.
        static_registers: 0,
        cache_line_bytes: 64,
        send_entry_bytes_max: SEND_ENTRY_BYTES_MAX,
        receive_entry_bytes_max: RECEIVE_ENTRY_BYTES_MAX,
        send_blocks_max: QUEUE_ENTRIES_MAX,
        receive_entries_max: QUEUE_ENTRIES_MAX,
        shared_receive_entries_max: settings().limits.srq_entries,
        ports: 1,
        response_bytes: size_of::<DriverContextResponse>() as u32,
        // In version 1, a completion names its queue pair by the user index.
        completion_version: 1,
        page_bytes_log2: PAGE_BYTES.ilog2(),
        pages_per_system_page: 1,
        ..Default::default()
    })
}

pub fn device(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    const PORT_ACTIVE_EVENT: u32 = 1 << 10;
    const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    const RNR_NAKS: u32 = 1 << 12;
    const ATOMIC_HCA: u32 = 1;

    let guid = fabric.port_of(context).guid.to_be_bytes();
    let limits = &settings().limits;
    let has_shared = !Refusable::SharedReceiveQueue.is_refused_by(fabric.contexts[&context].device);
    let if_shared = |limit| if has_shared { limit } else { 0 };
    command.respond(DeviceResponse {
        firmware_version: 20 << 32,
        node_guid: guid,
        system_guid: guid,
        region_bytes_max: limits.region_bytes,
        page_sizes: !0xfff,
        vendor: 0x2c9,
        part: 4123,
        queue_pairs_max: limits.queue_pairs,
        queue_entries_max: limits.work_requests,
        capabilities: PORT_ACTIVE_EVENT | SYSTEM_IMAGE_GUID | RNR_NAKS,
        segments_max: 30,
        read_segments_max: 30,
        completion_queues_max: 1 << 24,
        completion_entries_max: limits.completion_entries,
        regions_max: limits.regions,
        domains_max: 1 << 23,
        responder_depth_max: limits.read_depth.into(),
        device_responder_depth_max: u32::from(limits.read_depth) * limits.queue_pairs,
        requester_depth_max: limits.read_depth.into(),
        atomics: ATOMIC_HCA,
        shared_receive_queues_max: if_shared(SHARED_RECEIVE_QUEUES_MAX),
        shared_receive_entries_max: if_shared(limits.srq_entries),
        shared_receive_segments_max: if_shared(SHARED_RECEIVE_SEGMENTS_MAX),
        partition_keys_max: 1,
        acknowledgement_delay: 16,
        ports: 1,
        response_bytes: size_of::<DeviceResponse>() as u32,
        ..Default::default()
    });
    Ok(())
}

pub fn port(fabric: &mut Fabric, context: ContextId, command: &Command) -> Answer {
    const DOWN_AND_POLLING: (u8, u8) = (1, 2);
    const ACTIVE_AND_LINKED: (u8, u8) = (4, 5);
    const GRH_REQUIRED: u8 = 1;
    const FOUR_LANES: u8 = 2;
    /// 25 Gb/s on each lane. HDR and NDR are the next two bits, and each doubles the rate.
    const EDR: u8 = 32;

    let number = command.request::<u32>().to_ne_bytes()[0];
    require(number == PORT_NUMBER, libc::EINVAL, "no such port")?;
    let port = fabric.port_of(context);
    let (state, physical_state) = if port.up { ACTIVE_AND_LINKED } else { DOWN_AND_POLLING };
    let (link_layer, flags) = match settings().link {
        LinkLayer::InfiniBand => (1, 0),
        LinkLayer::Roce => (2, GRH_REQUIRED),
    };
    command.respond(PortResponse {
        message_bytes_max: settings().message_bytes_max,
        gid_entries: GID_TABLE_ENTRIES,
        partition_key_entries: 1,
        lid: port.lid,
        state,
        mtu_max: 5,
        active_mtu: port.active_mtu,
        virtual_lanes: 1,
        width: FOUR_LANES,
        speed: EDR * (settings().gigabits_per_second / 100) as u8,
        physical_state,
        link_layer,
        flags,
        ..Default::default()
    });
    Ok(())
}
