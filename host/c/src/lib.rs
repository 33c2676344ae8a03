//! `libtidewire`: [`tidewire::Engine`] for C and C++.
//!
//! `table` turns objects into handles, `directory` finds those by the engine's ids, `arguments` checks what
//! C points to, and `error` turns errors and panics into codes.
//! The other modules are the calls, whose comments become `tidewire.h`.
//!
//! # Safety
//!
//! Every unsafe call has the one contract of a C library: a pointer is null, or else points to what
//! its type, its count or its `size` says, for as long as the header says.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod directory;
mod table;

// The header has these in the same order.
pub mod code;
pub mod error;

pub mod engine;

pub mod memory;

pub mod device;

pub mod region;

pub mod peer;

pub mod address;

pub mod request;

pub mod flow;

pub mod batch;

pub mod news;

pub mod counters;

pub mod log;
