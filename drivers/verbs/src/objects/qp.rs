//! A queue pair (QP), and its transitions from RESET through INIT and RTR to RTS.

use crate::objects::cq_pool::QpResources;
use crate::objects::events::QpMark;
use crate::sys::{self, Owned, check};
use crate::{Error, Gid, Options};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tidewire_channel::lane::rc::{Address, QpSettings};
use tidewire_core::memory::Rights;
use tidewire_rc::RECEIVE_DEPTH;

/// A sender whose peer has no receive buffer tries again after 0.64 ms.
const MIN_RNR_TIMER: u8 = 12;
const HOP_LIMIT: u8 = 64;
/// The exponent of the ack timeout, and the retries: 4.3 s in all, which outlasts congestion and leaves more than
/// half of a worker's default timeout for failing over.
const RETRIES: (u8, u8) = (17, 7);
/// Soft-RoCE takes 7 retries to mean for ever, and has no congestion control to wait for.
const SOFT_ROCE_RETRIES: (u8, u8) = (14, 6);

pub struct QueuePair {
    raw: Owned<sys::ibv_qp>,
    /// Whether it has reached RTR.
    has_reached_rtr: AtomicBool,
    resources: Arc<QpResources>,
}

impl QueuePair {
    /// Creates a queue pair in the RESET state.
    pub fn new(
        resources: Arc<QpResources>,
        send_requests: u16,
        options: &Options,
    ) -> Result<Self, Error> {
        let (QpResources { factory, device, srq, .. }, cq) = (&*resources, resources.make_cq()?);
        let inline_bytes_max = options.inline_bytes_max;
        let attributes = sys::ibv_qp_init_attr {
            send_cq: cq,
            recv_cq: cq,
            srq: srq.as_ref().map_or(std::ptr::null_mut(), |srq| srq.as_ptr()),
            cap: sys::ibv_qp_cap {
                max_send_wr: send_requests.into(),
                max_recv_wr: if srq.is_some() { 0 } else { RECEIVE_DEPTH.into() },
                max_send_sge: 1,
                max_recv_sge: srq.is_none().into(),
                max_inline_data: inline_bytes_max,
            },
            qp_type: sys::IBV_QPT_RC,
            // If every WR is signalled, libmlx5 has short reads arrive in their CQEs and copies
            // them with the CPU, which cannot write device memory.
            sq_sig_all: 0,
            ..Default::default()
        };
        // SAFETY: the attributes are valid, and the queue pair keeps all that it depends on.
        let raw = unsafe {
            Owned::new(factory.create(device, attributes), device.library().ibv_destroy_qp)
        };
        let raw = raw.map_err(|error| {
            let action = format!("create an RC queue pair of depth {send_requests}");
            // Only the provider knows the size, so this estimate is that of mlx5.
            let bytes = usize::from(send_requests) * (256 + inline_bytes_max as usize);
            Error::locking(device.name(), action, bytes.next_power_of_two(), error)
                .or_limit("max_qp", device.attributes().max_qp)
        })?;
        Ok(Self { raw, has_reached_rtr: false.into(), resources })
    }

    pub fn belongs_to(&self, resources: &Arc<QpResources>) -> bool {
        Arc::ptr_eq(&self.resources, resources)
    }

    pub fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }

    /// Destroys the QP. The kernel refuses once the device has been removed.
    pub fn destroy(self) -> std::io::Result<()> {
        self.raw.destroy()
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.as_ptr()).qp_num }
    }

    pub fn has_mark(&self, mark: QpMark) -> bool {
        // SAFETY: the queue pair is alive.
        unsafe { mark.is_on(self.as_ptr()) }
    }

    /// Whether it may have taken a buffer from a shared receive queue.
    pub fn may_hold_shared_buffers(&self) -> bool {
        self.resources.srq.is_some() && self.has_reached_rtr.load(Ordering::Acquire)
    }

    /// Moves to the error state, and waits until the SRQ buffer of a message that was under way has
    /// its CQE. Destroying the QP without that would lose the buffer.
    pub fn drain(&self) {
        let attributes = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Default::default() };
        // Only a device that has failed refuses, and its buffers are of no more use.
        if self.modify(["RTS", "ERR"], attributes, 0, String::new).is_ok() {
            self.resources.channel.wait_for_drain(|| self.has_mark(QpMark::Drained));
        }
    }

    /// Moves from RESET to INIT, where receive buffers can be posted.
    pub fn modify_to_init(&self, partition_index: u16, options: &Options) -> Result<(), Error> {
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_INIT,
            pkey_index: partition_index,
            port_num: options.port,
            qp_access_flags: self.resources.device.remote_access(Rights::all()),
            ..Default::default()
        };
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        self.modify(["RESET", "INIT"], attributes, mask, || {
            format!("port {} and partition key index {partition_index}", options.port)
        })
    }

    /// Moves from INIT to RTR, where the peer's work is accepted.
    pub fn modify_to_rtr(
        &self,
        own: &Gid,
        peer: &Address,
        path: &QpSettings,
        traffic_class: u8,
        options: &Options,
    ) -> Result<(), Error> {
        let attributes = sys::ibv_qp_attr {
            qp_state: sys::IBV_QPS_RTR,
            path_mtu: path.mtu_bytes.ilog2() - 7,
            dest_qp_num: peer.queue_pair,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: path.responder_depth,
            min_rnr_timer: MIN_RNR_TIMER,
            ah_attr: sys::ibv_ah_attr {
                grh: sys::ibv_global_route {
                    dgid: sys::ibv_gid { raw: path.destination.octets() },
                    flow_label: 0,
                    sgid_index: own.index,
                    hop_limit: HOP_LIMIT,
                    traffic_class,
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
        self.modify(["INIT", "RTR"], attributes, mask, || {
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
        })?;
        self.has_reached_rtr.store(true, Ordering::Release);
        Ok(())
    }

    /// Moves from RTR to RTS, where work can be posted.
    pub fn modify_to_rts(
        &self,
        own: &Address,
        path: &QpSettings,
        options: &Options,
    ) -> Result<(), Error> {
        let usual = if self.resources.device.is_soft_roce() { SOFT_ROCE_RETRIES } else { RETRIES };
        let timeout = options.timeout.unwrap_or(usual.0);
        let retry_count = options.retry_count.unwrap_or(usual.1);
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
        self.modify(["RTR", "RTS"], attributes, mask, || {
            let depth = path.requester_depth;
            format!("timeout {timeout}, retry count {retry_count} and requester depth {depth}")
        })
    }

    fn modify(
        &self,
        [from, to]: [&'static str; 2],
        mut attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
        suspects: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        let (library, mask) = (self.resources.device.library(), (mask | sys::IBV_QP_STATE) as _);
        // SAFETY: the queue pair is alive, and the kernel checks the attributes.
        check(unsafe { library.ibv_modify_qp(self.as_ptr(), &mut attributes, mask) }).map_err(
            |source| {
                let device = self.resources.device.name().into();
                Error::StateChange { device, from, to, suspects: suspects(), source }
            },
        )
    }
}
