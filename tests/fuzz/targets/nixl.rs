//! The metadata and the notifications of other NIXL agents.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tidewire_nixl::fuzz_metadata(bytes);
});
