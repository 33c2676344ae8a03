//! The structures of Linux's `rdma/ib_user_verbs.h`, `rdma/mlx5-abi.h` and
//! `rdma/rdma_user_ioctl_cmds.h`, as far as the model uses them.
//!
//! Requests leave out the leading address of the response, which belongs to the framing.

use std::{ptr, slice};

use crate::objects::port::Path;
use crate::objects::queue_pair::Capacity;

pub mod code {
    pub const QUERY_DEVICE: u32 = 1;
    pub const QUERY_PORT: u32 = 2;
    pub const ALLOCATE_DOMAIN: u32 = 3;
    pub const FREE_DOMAIN: u32 = 4;
    pub const REGISTER_REGION: u32 = 9;
    pub const DEREGISTER_REGION: u32 = 13;
    pub const CREATE_CHANNEL: u32 = 17;
    pub const CREATE_COMPLETION_QUEUE: u32 = 18;
    pub const DESTROY_COMPLETION_QUEUE: u32 = 20;
    pub const CREATE_QUEUE_PAIR: u32 = 24;
    pub const QUERY_QUEUE_PAIR: u32 = 25;
    pub const MODIFY_QUEUE_PAIR: u32 = 26;
    pub const DESTROY_QUEUE_PAIR: u32 = 27;
    pub const CREATE_SHARED_RECEIVE_QUEUE: u32 = 32;
    pub const DESTROY_SHARED_RECEIVE_QUEUE: u32 = 35;
}

/// A value that is nothing but its bytes.
///
/// # Safety
///
/// The type must have no padding, and every bit pattern must be a value of it.
pub unsafe trait Plain: Copy + Default {
    /// Surplus bytes are ignored, and missing ones read as zero.
    fn from_bytes(bytes: &[u8]) -> Self {
        let mut value = Self::default();
        let count = bytes.len().min(size_of::<Self>());
        // SAFETY: both sides have `count` bytes, and any bytes make a value.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), (&raw mut value).cast(), count) };
        value
    }

    fn as_bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte of the value is initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: it has no bytes.
unsafe impl Plain for [u8; 0] {}

/// Declares structures of integers, each with its size in C.
macro_rules! structures {
    ($($name:ident, $bytes:literal bytes { $($field:ident: $kind:ty),* $(,)? })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        pub struct $name { $(pub $field: $kind),* }

        const _: () = assert!(size_of::<$name>() == $bytes && 0 $(+ size_of::<$kind>())* == $bytes);

        // SAFETY: the fields are made of integers, and the assertion rules out padding.
        unsafe impl Plain for $name {}
    )*};
}

structures! {
    Header, 8 bytes { command: u32, in_words: u16, out_words: u16 }

    ExtendedHeader, 16 bytes {
        response: u64, driver_in_words: u16, driver_out_words: u16, reserved: u32,
    }

    MethodHeader, 24 bytes {
        bytes: u16, object: u16, method: u16, attributes: u16, reserved: [u32; 4],
    }

    MethodAttribute, 16 bytes { id: u16, bytes: u16, flags: u16, reserved: u16, data: u64 }

    GidEntry, 32 bytes { address: [u8; 16], index: u32, port: u32, kind: u32, interface: u32 }

    DriverContextResponse, 72 bytes {
        queue_pairs_max: u32, blueflame_register_bytes: u32, static_registers: u32,
        cache_line_bytes: u32, send_entry_bytes_max: u16, receive_entry_bytes_max: u16,
        send_blocks_max: u32, receive_entries_max: u32, shared_receive_entries_max: u32,
        ports: u16, flow_action_flags: u16, valid_fields: u32, response_bytes: u32,
        completion_version: u8, unmodelled: [u8; 11], page_bytes_log2: u32,
        pages_per_system_page: u32, dynamic_registers: u32, fill_key: u32,
    }

    DeviceResponse, 184 bytes {
        firmware_version: u64, node_guid: [u8; 8], system_guid: [u8; 8], region_bytes_max: u64,
        page_sizes: u64, vendor: u32, part: u32, hardware_version: u32, queue_pairs_max: u32,
        queue_entries_max: u32, capabilities: u32, segments_max: u32, read_segments_max: u32,
        completion_queues_max: u32, completion_entries_max: u32, regions_max: u32,
        domains_max: u32, responder_depth_max: u32, datagram_responder_depth_max: u32,
        device_responder_depth_max: u32, requester_depth_max: u32,
        datagram_requester_depth_max: u32, atomics: u32, unmodelled: [u32; 11],
        shared_receive_queues_max: u32, shared_receive_entries_max: u32,
        shared_receive_segments_max: u32,
        partition_keys_max: u16, acknowledgement_delay: u8, ports: u8, reserved: u32,
        valid_fields: u32, response_bytes: u32,
    }

    PortResponse, 40 bytes {
        capabilities: u32, message_bytes_max: u32, violations: [u32; 2], gid_entries: u32,
        partition_key_entries: u16, lid: u16, manager_lid: u16, state: u8, mtu_max: u8,
        active_mtu: u8, lid_mask_bits: u8, virtual_lanes: u8, unmodelled: [u8; 3], width: u8,
        speed: u8, physical_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }

    RegisterRegion, 32 bytes {
        address: u64, bytes: u64, iova: u64, pd: u32, access: u32,
    }

    RegionResponse, 12 bytes { handle: u32, lkey: u32, rkey: u32 }

    CreateCompletionQueue, 24 bytes {
        user_handle: u64, last_index: u32, vector: u32, channel: i32, reserved: u32,
    }

    DriverCreateCompletionQueue, 32 bytes {
        ring: u64, records: u64, entry_bytes: u32, compressed: u8, compression_format: u8,
        flags: u16, page: u16, reserved: [u16; 3],
    }

    CompletionQueueResponse, 8 bytes { handle: u32, last_index: u32 }

    DestroyedCompletionQueue, 8 bytes { wake_ups_read: u32, errors_read: u32 }

    CreateSharedReceiveQueue, 24 bytes {
        user_handle: u64, pd: u32, requests: u32, segments: u32, limit: u32,
    }

    DriverCreateSharedReceiveQueue, 16 bytes { ring: u64, record: u64 }

    SharedReceiveQueueResponse, 16 bytes { handle: u32, requests: u32, segments: u32, number: u32 }

    CreateQueuePair, 48 bytes {
        user_handle: u64, pd: u32, send_completions: u32, receive_completions: u32,
        shared_receive_queue: u32, capacity: Capacity, signals_all: u8, transport: u8,
        has_shared_receive_queue: u8, reserved: u8,
    }

    DriverCreateQueuePair, 40 bytes {
        rings: u64, records: u64, send_blocks: u32, receive_entries: u32,
        receive_entry_bytes_log2: u32, flags: u32, user_index: u32, page: u32,
    }

    QueuePairResponse, 32 bytes { handle: u32, number: u32, capacity: Capacity, reserved: u32 }

    ModifyQueuePair, 112 bytes {
        path: Path, alternate_path: Path, handle: u32, mask: u32, queue_key: u32,
        rq_psn: u32, sq_psn: u32, dest_qpn: u32, access: u32,
        partition_key_index: u16, alternate_partition_key_index: u16, state: u8,
        current_state: u8, mtu: u8, migration_state: u8, notify_drained: u8, max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port: u8, timeout: u8, retries: u8,
        rnr_retry: u8, unmodelled: [u8; 4],
    }

    QueryQueuePairResponse, 128 bytes {
        path: Path, alternate_path: Path, capacity: Capacity, queue_key: u32,
        rq_psn: u32, sq_psn: u32, dest_qpn: u32, access: u32,
        partition_key_indices: [u16; 2], state: u8, current_state: u8, mtu: u8,
        migration_state: u8, draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port: u8, timeout: u8, retries: u8, rnr_retry: u8,
        unmodelled: [u8; 2], signals_all: u8, reserved: [u8; 5],
    }
}
