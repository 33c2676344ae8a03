//! A queue pair, and its way through the states.

use crate::address::{Address, Path};
use crate::rail::Factory;
use crate::sys::{self, Owned, check};
use crate::{Device, Error, Gid, Options};
use std::sync::Arc;
use tidewire_core::memory::Rights;
use tidewire_rc::RECEIVE_DEPTH;

/// A sender whose peer has no receive buffer tries again after 0.64 ms.
const RECEIVER_RETRY_DELAY_CODE: u8 = 12;
const HOP_LIMIT: u8 = 64;

pub struct QueuePair {
    raw: Owned<sys::ibv_qp>,
    device: Arc<Device>,
}

impl QueuePair {
    /// Creates a queue pair in the RESET state.
    ///
    /// # Safety
    ///
    /// `queue` must be a completion queue of `device`. It and `factory` must outlive the result.
    pub unsafe fn new(
        device: &Arc<Device>,
        factory: &impl Factory,
        queue: *mut sys::ibv_cq,
        options: &Options,
    ) -> Result<Self, Error> {
        let Options { lane_depth, inline_bytes_max, .. } = *options;
        let attributes = sys::ibv_qp_init_attr {
            send_cq: queue,
            recv_cq: queue,
            cap: sys::ibv_qp_cap {
                max_send_wr: lane_depth.into(),
                max_recv_wr: RECEIVE_DEPTH.into(),
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline_bytes_max,
            },
            qp_type: sys::IBV_QPT_RC,
            // With it, libmlx5 has short reads arrive in their completions and copies them with the
            // CPU, which device memory does not survive.
            sq_sig_all: 0,
            ..Default::default()
        };
        // SAFETY: the attributes are valid, and all that the queue pair depends on outlives it.
        let raw = unsafe {
            Owned::new(factory.create(device, attributes), device.library().ibv_destroy_qp)
        };
        let raw = raw.map_err(|error| {
            let action = format!("create an RC queue pair of depth {lane_depth}");
            // Only the provider knows; this is what mlx5 takes.
            let bytes = usize::from(lane_depth) * (256 + inline_bytes_max as usize);
            Error::locking(device.name(), action, bytes.next_power_of_two(), error)
        })?;
        Ok(Self { raw, device: Arc::clone(device) })
    }

    pub fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }

    /// The kernel refuses once the device has been removed.
    pub fn destroy(self) -> std::io::Result<()> {
        self.raw.destroy()
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.as_ptr()).qp_num }
    }

    /// Moves from RESET to INIT, where receive buffers can be posted.
    pub fn initialise(&mut self, partition_index: u16, options: &Options) -> Result<(), Error> {
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_INIT,
            pkey_index: partition_index,
            port_num: options.port,
            qp_access_flags: self.device.remote_access(Rights::all()),
            ..Default::default()
        };
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        self.change(["RESET", "INIT"], attributes, mask, || {
            format!("port {} and partition key index {partition_index}", options.port)
        })
    }

    /// Moves from INIT to RTR, where the peer's work is accepted.
    pub fn accept(
        &mut self,
        own: &Gid,
        peer: &Address,
        path: &Path,
        options: &Options,
    ) -> Result<(), Error> {
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            path_mtu: path.mtu_bytes.ilog2() - 7,
            dest_qp_num: peer.queue_pair,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: path.responder_depth,
            min_rnr_timer: RECEIVER_RETRY_DELAY_CODE,
            ah_attr: sys::ibv_ah_attr {
                grh: sys::ibv_global_route {
                    dgid: sys::ibv_gid { raw: path.destination.octets() },
                    flow_label: 0,
                    sgid_index: own.index,
                    hop_limit: HOP_LIMIT,
                    traffic_class: options.traffic_class,
                },
                dlid: peer.lid,
                sl: options.service_level,
                is_global: path.global_route.into(),
                port_num: options.port,
                ..Default::default()
            },
            ..Default::default()
        };
        let mask = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        self.change(["INIT", "RTR"], attributes, mask, || {
            format!(
                "that GID {} ({}) still exists and has a route to {} (LID {}), then the MTU of {}, \
                 service level {} and responder depth {}",
                own.index,
                own,
                path.destination.to_canonical(),
                peer.lid,
                path.mtu_bytes,
                options.service_level,
                path.responder_depth
            )
        })
    }

    /// Moves from RTR to RTS, where work can be posted.
    pub fn start(&mut self, own: &Address, path: &Path, options: &Options) -> Result<(), Error> {
        let Options { timeout, retry_count, .. } = *options;
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTS,
            sq_psn: own.first_packet,
            timeout,
            retry_cnt: retry_count,
            rnr_retry: options.rnr_retry_count,
            max_rd_atomic: path.requester_depth,
            ..Default::default()
        };
        let mask = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        self.change(["RTR", "RTS"], attributes, mask, || {
            let depth = path.requester_depth;
            format!("timeout {timeout}, retry count {retry_count} and requester depth {depth}")
        })
    }

    fn change(
        &self,
        [from, to]: [&'static str; 2],
        mut attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
        suspects: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        let (library, mask) = (self.device.library(), (mask | sys::IBV_QP_STATE) as _);
        // SAFETY: the queue pair is alive, and the kernel checks the attributes.
        check(unsafe { library.ibv_modify_qp(self.as_ptr(), &mut attributes, mask) }).map_err(
            |source| {
                let device = self.device.name().into();
                Error::StateChange { device, from, to, suspects: suspects(), source }
            },
        )
    }
}
