//! An image that is measured, and never run: one engine on one-sided rings, which connects, puts, fences and flushes.

#![no_std]
#![no_main]

#[macro_use]
mod image;

use image::Worker;
use tidewire_core::{Error, Local, Operation, Remote, RequestId};
use tidewire_firmware::{OneSidedMlx5 as Mlx5, Rail};

fn put(worker: &mut Worker, from: Local, to: Remote) -> Result<RequestId, Error> {
    worker.submit(Operation::Put(from, to))
}

#[unsafe(no_mangle)]
extern "C" fn _start() {
    keep!(image: start_rail start_engine connect);

    keep!(Mlx5: open detach);
    keep!(self: put);
    keep!(Worker:
        register import fence flush progress_within completion event
        connect close chore lane_done control_received control_lost
    );
}
