//! What both measured images have: an engine in statics, its set-up, and a way to keep a function.
//!
//! Taking a function's address makes the linker keep it, and leaves the compiler knowing nothing
//! of its arguments. So no path is optimised away, as it might be in any one application.

use crate::Mlx5;

use tidewire_core::driver::LaneId;
use tidewire_core::{Error, WorkerId};
use tidewire_firmware::{Engine, Home, Queues, RailHome, Ram};
use tidewire_mlx5::{Misfit, ProbeWords};

pub type Worker = tidewire_core::Worker<'static, Mlx5, Ram>;

static ENGINE: Home<Mlx5> = Home::vacant();
static RAIL: RailHome<Mlx5> = RailHome::vacant();
#[unsafe(link_section = ".bss.queues")]
static QUEUES: Queues = Queues::zeroed();

pub fn start_rail() -> Result<&'static mut Mlx5, Misfit> {
    // SAFETY: nothing else uses the queues.
    unsafe { RAIL.start(&QUEUES) }
}

pub fn start_engine(id: WorkerId, rail: &'static mut Mlx5) -> Result<Engine<Mlx5>, Error> {
    ENGINE.start(id, rail)
}

pub fn connect(rail: &mut Mlx5, lane: LaneId, words: ProbeWords) {
    rail.connect(lane, words);
}

#[repr(transparent)]
pub struct Address(pub *const ());

// SAFETY: nothing reads it.
unsafe impl Sync for Address {}

macro_rules! keep {
    ($owner:ident: $($function:ident)*) => {
        $({
            // This table is the method's and not the engine's, so it has a section of its own.
            #[used]
            #[unsafe(link_section = ".addresses")]
            static ADDRESS: image::Address = image::Address($owner::$function as *const ());
        })*
    };
}

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
