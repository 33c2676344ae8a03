//! The image that is measured, and never run: one engine on the mlx5 rings, with all of its API.
//!
//! Taking a function's address makes the linker keep it, and leaves the compiler knowing nothing
//! of its arguments. So no path is optimised away, as it might be in any one application.

#![no_std]
#![no_main]

#[cfg(feature = "batches")]
use tidewire_core::Flow;
use tidewire_core::driver::LaneId;
use tidewire_core::{Error, WorkerId};
use tidewire_firmware::{Engine, Home, LaneQueues, Mlx5, Queues, RailHome, Ram};
use tidewire_mlx5::{Misfit, ProbeWords};

type Worker = tidewire_core::Worker<'static, Mlx5, Ram>;
type Burst = tidewire_core::Burst<'static, 'static, Mlx5, Ram>;

static ENGINE: Home<Mlx5> = Home::vacant();
static RAIL: RailHome = RailHome::vacant();
#[unsafe(link_section = ".bss.queues")]
static QUEUES: Queues = Queues::zeroed();

fn start_rail() -> Result<&'static mut Mlx5, Misfit> {
    // SAFETY: nothing else uses the queues.
    unsafe { RAIL.start(&QUEUES) }
}

fn start_engine(id: WorkerId, rail: &'static mut Mlx5) -> Result<Engine<Mlx5>, Error> {
    ENGINE.start(id, rail)
}

fn connect(rail: &mut Mlx5, lane: LaneId, words: ProbeWords) {
    rail.connect(lane, words);
}

#[repr(transparent)]
struct Address(*const ());

// SAFETY: nothing reads it.
unsafe impl Sync for Address {}

macro_rules! keep {
    ($owner:ident: $($function:ident)*) => {
        $({
            // This table is the method's and not the engine's, so it has a section of its own.
            #[used]
            #[unsafe(link_section = ".addresses")]
            static ADDRESS: Address = Address($owner::$function as *const ());
        })*
    };
}

#[unsafe(no_mangle)]
extern "C" fn _start() {
    keep!(self: start_rail start_engine connect);
    keep!(LaneQueues: attach);
    keep!(Mlx5: detach report_broken report_wake_ups send_blocks_needed platform);
    keep!(Worker:
        id rails register register_with set_far_rails set_place set_probe_keys deregister check_unused
        set_bounce set_rendezvous_buffers describe import release remote_address
        submit submit_silent put_flow get_flow burst notify fence acknowledge flush flush_all check_room_for_flush cancel
        progress arm completion completion_of notification event
        connect accept close abort revoke ping replace_lane lane_endpoint
        chore set_time deadline_us lane_done control_received control_lost
        counters endpoint_counters rail_counters peaks vacancy endpoint_info remote_info prefers_nic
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
        cancel_task cancel_batch has_pending_tasks
    );
}

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
