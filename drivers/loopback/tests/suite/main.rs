//! The conformance suite on the loopback driver, and on versions of it that are wrong on purpose.

mod defects;
mod rig;

use tidewire_conformance::{CountingAllocator, suite};
use tidewire_core::driver::Ordered;
use tidewire_loopback::{Faults, Profile};

use rig::Loopback;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const SMALL: Profile = Profile {
    inline_bytes_max: 12,
    transfer_bytes_max: 1000,
    receive_depth: 8,
    lane_depth: 2,
    ..Profile::NO_ATOMICS
};
const UNORDERED: Profile = Profile { ordered: Ordered::empty(), lane_depth: 8, ..Profile::RC };

suite!(perfect, Loopback::new(Profile::RC, Faults::NONE));
suite!(instant, Loopback::new(Profile::INSTANT, Faults::NONE));
suite!(faulty, Loopback::new(Profile::RC, Faults::NON_FATAL));
suite!(messages_only, Loopback::new(Profile::MESSAGES_ONLY, Faults::NON_FATAL));
suite!(small, Loopback::new(SMALL, Faults::NON_FATAL));
suite!(unordered, Loopback::new(UNORDERED, Faults::NON_FATAL));
