//! The sizes of a rail's queues, within its device's limits.

use crate::{Options, sys};
use tidewire_rc::{Ledger, RECEIVE_DEPTH};

/// The most lanes that report to one completion queue.
const LANES_PER_QUEUE_MAX: u16 = 256;
/// The most lanes that bring receive buffers to a shared receive queue.
const CHUNKS_MAX: u16 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueSizes {
    pub lane_depth: u16,
    /// How many chunks of buffers the shared receive queue holds, or 0 if each lane has a receive queue.
    pub chunks_max: u16,
    pub lanes_per_queue: u16,
    /// The entries of each completion queue. They suffice for all shared buffers, for what its lanes
    /// own, and for the whole budget, so one ledger serves all queues.
    pub entries: u32,
    /// The entries that the rail's lanes can borrow between them.
    pub budget: u32,
}

impl QueueSizes {
    /// Fits the options to a device. The error names the device's limit that is too low.
    pub fn fit(
        options: &Options,
        device: &sys::ibv_device_attr,
        may_share: bool,
    ) -> Result<Self, String> {
        let limit = |value: i32| value.max(0).cast_unsigned();
        let require = |name: &str, value: i32, needed: u32| match limit(value) {
            value if value >= needed => Ok(value),
            value => Err(format!("its {name} is {value}, and a lane needs {needed}")),
        };
        let (chunk, guaranteed) = (u32::from(RECEIVE_DEPTH), u32::from(Ledger::LANE_DEPTH_MIN));
        require("max_qp_rd_atom", device.max_qp_rd_atom, 1)?;
        require("max_qp_init_rd_atom", device.max_qp_init_rd_atom, 1)?;
        let room = require("max_cqe", device.max_cqe, chunk + guaranteed)?;

        let chunks_max = (limit(device.max_srq_wr) / chunk)
            .min((room / 4 / chunk).max(1))
            .min(CHUNKS_MAX.min(options.lanes_max).into());
        let chunks_max = if may_share && device.max_srq > 0 { chunks_max } else { 0 };
        let own_receives = if chunks_max > 0 { 0 } else { chunk };
        let requests = require("max_qp_wr", device.max_qp_wr, own_receives.max(guaranteed))?;
        let lane_depth = requests.min(options.lane_depth.into());

        let (room, per_lane) = (room - chunks_max * chunk, own_receives + guaranteed);
        let usable = u32::from(options.lanes_max) * (lane_depth - guaranteed);
        let budget = usable.min(Ledger::BUDGET_WANTED).min((room - per_lane) / 2);
        let lanes =
            ((room - budget) / per_lane).min(options.lanes_max.min(LANES_PER_QUEUE_MAX).into());
        Ok(Self {
            lane_depth: lane_depth as u16,
            chunks_max: chunks_max as u16,
            lanes_per_queue: lanes as u16,
            entries: chunks_max * chunk + lanes * per_lane + budget,
            budget,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roomy() -> sys::ibv_device_attr {
        sys::ibv_device_attr {
            max_qp_rd_atom: 16,
            max_qp_init_rd_atom: 16,
            max_cqe: 1 << 20,
            max_qp_wr: 1 << 15,
            max_srq: 1,
            max_srq_wr: 1 << 15,
            ..Default::default()
        }
    }

    #[test]
    fn a_completion_queue_of_any_usable_size_holds_all_that_can_complete() {
        for (max_cqe, may_share) in (40..20_000).flat_map(|max| [(max, true), (max, false)]) {
            let device = sys::ibv_device_attr { max_cqe, ..roomy() };
            let sizes = QueueSizes::fit(&Options::default(), &device, may_share).unwrap();
            let lanes = u32::from(sizes.lanes_per_queue);
            let buffers = 32 * if may_share { sizes.chunks_max.into() } else { lanes };
            assert!(lanes > 0 && buffers > 0, "{sizes:?}");
            assert!(buffers + 8 * lanes + sizes.budget <= sizes.entries, "{sizes:?}");
            assert!(sizes.entries <= max_cqe as u32, "{sizes:?}");
        }
    }

    #[test]
    fn a_limit_that_leaves_no_room_for_a_lane_is_named() {
        let devices = [
            ("max_cqe is 39", sys::ibv_device_attr { max_cqe: 39, ..roomy() }),
            ("max_qp_wr is 7", sys::ibv_device_attr { max_qp_wr: 7, ..roomy() }),
            ("max_qp_wr is 31", sys::ibv_device_attr { max_qp_wr: 31, max_srq_wr: 31, ..roomy() }),
            ("max_qp_rd_atom is 0", sys::ibv_device_attr { max_qp_rd_atom: 0, ..roomy() }),
        ];
        for (words, device) in devices {
            let error = QueueSizes::fit(&Options::default(), &device, true).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
