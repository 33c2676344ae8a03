//! `libtidewire`: [`tidewire::Engine`] for C and C++.
//!
//! | Module | Concern |
//! | --- | --- |
//! | `code`, `error` | The stable codes, and how errors and panics become them |
//! | `arguments` | The checks of what C points to |
//! | `table` | Objects behind handles that can be checked |
//! | `handle_index` | The handle of an object, by the id that the engine has for it |
//! | The others | The calls, by subject. Their comments become `tidewire.h` |
//!
//! Every module of calls exports unmangled symbols, so `unsafe` cannot be denied there. Pointers are read in `arguments`
//! wherever that is possible.
//!
//! # Safety
//!
//! Every unsafe call has the one contract of a C library: a pointer is null, or else points to what
//! its type, its count or its `size` says, for as long as the header says.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
#[forbid(unsafe_code)]
mod handle_index;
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

pub mod events;

pub mod counters;

pub mod log;
