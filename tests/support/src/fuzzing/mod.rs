//! Properties that hold for any input. Seeded tests and the targets in `tests/fuzz` both check them.

#[cfg(feature = "host")]
pub mod importer;
pub mod tcp_wire;
