//! Groups, windows and fields as a crate of their own, which compiles only if they need nothing but the public API.

#![deny(unsafe_code)]

use tidewire::*;

#[path = "../../src/rma/mod.rs"]
pub mod rma;
