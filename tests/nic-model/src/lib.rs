//! A fake mlx5 device and a model of its NIC, preloaded under the unmodified libibverbs and libmlx5.
//!
//! - `kernel` stands in for Linux: it catches the library's system calls and answers its commands.
//! - `objects` holds what those commands create: contexts, regions, queues and doorbell pages.
//! - `nic` stands in for the hardware: it watches doorbells, executes work and writes completions.
//! - `runtime` owns the one lock around all of that, and the thread that runs the NIC.
//! - `settings` and `cabling` describe the devices, and `span` is the program's memory as they reach it.
//! - `chance` stalls and damages work at random, and `command_gate` holds slow commands for a test.
//! - `control` is the C interface through which a test steers the model.
//!
//! The crate shares no code with the drivers that it checks.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![deny(unsafe_code)]

mod cabling;
mod chance;
mod command_gate;
#[allow(unsafe_code, reason = "it exports C functions")]
mod control;
#[allow(unsafe_code, reason = "it replaces libc functions, and reads the library's commands")]
mod kernel;
mod nic;
mod objects;
mod report;
mod runtime;
mod settings;
#[allow(unsafe_code, reason = "it accesses the program's memory")]
mod span;
mod table;
