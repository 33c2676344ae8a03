//! The tcp driver's ticket and frame parsers.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tidewire_test_support::fuzzing::tcp_wire::check(bytes);
});
