//! Addresses and descriptors, as text and as bytes, and their import.

#![no_main]

use std::cell::RefCell;
use tidewire_test_support::fuzzing::importer::Importer;

thread_local!(static IMPORTER: RefCell<Importer> = RefCell::new(Importer::new()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    IMPORTER.with_borrow_mut(|importer| importer.check(bytes));
});
