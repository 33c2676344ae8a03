//! A stand-in for `libcuda.so.1` that is as awkward as the real driver is allowed to be.
//!
//! - `api` holds the exported functions, which check their arguments.
//! - `driver` owns the one lock around `contexts`, `streams`, `work` and `memory`.
//! - `engine` stands in for the GPU: it runs the queued work, late.
//! - `nic` tells the NIC model where device memory really is.
//!
//! The crate shares no code with the client that it checks.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![deny(unsafe_code)]

#[allow(unsafe_code, reason = "it exports C functions, and follows their pointers")]
mod api;
mod contexts;
#[allow(unsafe_code, reason = "it installs a fork handler")]
mod driver;
#[allow(unsafe_code, reason = "it copies raw memory, and calls the program's functions")]
mod engine;
mod handle;
#[allow(unsafe_code, reason = "it maps memory")]
mod memory;
#[allow(unsafe_code, reason = "it calls the NIC model through `dlsym`")]
mod nic;
mod report;
mod settings;
mod status;
mod streams;
mod work;
