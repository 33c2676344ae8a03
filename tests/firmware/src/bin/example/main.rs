//! Two engines in statics, with no heap and no operating system. They run one script over the loopback driver and over
//! the mlx5 rings, and then fill and break both kinds of rings. A check that fails ends the run with status 1.

#![no_std]
#![no_main]

mod device;
mod loopback;
mod machine;
mod mlx5;
mod pair;
mod script;
mod strain;

use defmt::info;
use mlx5::Board;
use tidewire_core::driver::{Mode, Native, Ordered};
use tidewire_core::memory::Rights;
use tidewire_core::{Limits, Traits};
use tidewire_firmware::{Mlx5, OneSidedMlx5};

static BOARDS: [Board<Mlx5>; 2] = [const { Board::vacant() }; 2];
static ONE_SIDED: Board<OneSidedMlx5> = Board::vacant();

fn main() {
    info!("all flags: {} {} {} {}", Rights::all(), Traits::all(), Native::all(), Ordered::all());
    info!("and those of a post: {}", Mode::all());
    info!("some flags: {} {}", Rights::READ | Rights::ATOMIC, Traits::empty());
    // These sizes have room for batches.
    defmt::assert_eq!(Limits::DEFAULT.check().is_ok(), cfg!(feature = "batches"));

    let runs: [(_, fn()); 4] = [
        ("loopback", || script::run(&mut loopback::pair())),
        ("mlx5", || script::run(&mut BOARDS[0].pair())),
        ("full rings", || strain::run(&mut BOARDS[1].pair())),
        ("one-sided rings", || strain::run(&mut ONE_SIDED.pair())),
    ];
    for (driver, run) in runs {
        info!("over {=str}", driver);
        let stack_bytes = machine::stack_bytes_of(run);
        info!("{=str} passed, in {} bytes of stack for the whole example", driver, stack_bytes);
    }
}
