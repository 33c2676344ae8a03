//! An image that is measured, and never run: one engine on the mlx5 rings, with all of its API.

#![no_std]
#![no_main]

#[macro_use]
mod image;

use image::Worker;
#[cfg(feature = "batches")]
use tidewire_core::Flow;
use tidewire_firmware::{Mlx5, Rail, Ram};

type Burst = tidewire_core::Burst<'static, 'static, Mlx5, Ram>;

#[unsafe(no_mangle)]
extern "C" fn _start() {
    keep!(image: start_rail start_engine connect);

    keep!(Mlx5: open detach report_broken report_wake_ups send_blocks_needed platform);
    keep!(Worker:
        id rails register register_with set_far_rails set_place set_probe_keys deregister check_unused
        set_bounce set_rendezvous_buffers describe import release remote_address
        submit submit_silent put_flow get_flow burst notify fence acknowledge flush flush_all check_room_for_flush cancel
        progress progress_within arm completion completion_of notification event
        connect accept close abort revoke ping replace_lane lane_endpoint first_lane drivers
        chore set_time deadline_us lane_done control_received control_lost
        counters endpoint_counters rail_counters peaks vacancy endpoint_info remote_info prefers_nic
        staging_use
    );
    keep!(Burst: submit submit_silent ring);
    // Lists share most of their code with batches, and are measured with those.
    #[cfg(feature = "batches")]
    keep!(Burst: submit_all submit_all_silent);
    #[cfg(feature = "batches")]
    keep!(Flow: check);
    #[cfg(feature = "batches")]
    keep!(Worker:
        submit_batch batch_status batch_timings task_status ended_batch free_batch
        cancel_task cancel_batch expire_batch has_pending_tasks
        notification_part resume_notifications await_room_for_notification load ended_endpoint
        set_parts descriptor_bytes review_rails is_in_use
    );
}
