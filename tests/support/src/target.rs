//! An engine that publishes a region of each kind.

use crate::process::Line;
use crate::settings::on;
use std::ptr::NonNull;
use tidewire::{Builder, Driver, Engine, Region, RegionOptions, Rights};

pub const REGION_BYTES: u64 = 4 << 20;

/// The names of the regions with all rights. On shm, peers map only the first.
pub const KINDS: [&str; 3] = ["allocated", "revocable", "own"];

pub fn region_of(engine: &Engine, kind: &str, length: u64) -> Region {
    let (length, options) = (length as usize, RegionOptions::new(Rights::all()));
    match kind {
        "allocated" => engine.allocate(length, options),
        "revocable" => engine.allocate(length, options.revocable()),
        _ => {
            let mut words = vec![0_u64; length / 8];
            let start = NonNull::new(words.as_mut_ptr().cast()).unwrap();
            // SAFETY: the region owns the vector, and nothing else refers to its memory.
            unsafe { engine.register(NonNull::slice_from_raw_parts(start, length), words, options) }
        }
    }
    .unwrap()
}

/// One that is published under the name of its kind.
pub fn region(engine: &Engine, kind: &str, length: u64) -> Region {
    let region = region_of(engine, kind, length);
    engine.publish(kind, &region).unwrap();
    region
}

/// Says its address, and serves until it is told anything.
pub fn serve_with(builder: Builder, line: &mut Line) {
    let engine = builder.build_engine(1).unwrap();
    let _regions = KINDS.map(|kind| region(&engine, kind, REGION_BYTES));
    line.say(engine.address());
    line.pause();
}

pub fn serve(driver: Driver, line: &mut Line) {
    serve_with(on(driver), line);
}
