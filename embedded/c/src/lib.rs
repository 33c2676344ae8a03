//! `libtidewire_embedded`: [`tidewire_embedded::Engine`] for freestanding C.
//!
//! `arguments` checks what C points to, `arena` cuts the caller's storage into tables, `rail` joins the two kinds of
//! driver into one type, `size_checks` holds the header to the Rust types, and `trap` is the panic handler. The other modules are the types and the calls, whose comments
//! become `tidewire_embedded.h`.
//!
//! # Safety
//!
//! Every unsafe call has the one contract of a C library: a pointer is null, or else points to what its type or its
//! length says, for as long as the header says. One thread uses an engine at a time.

#![no_std]
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arena;
mod arguments;
mod rail;
#[cfg(panic = "abort")]
mod size_checks;
#[cfg(panic = "abort")]
mod trap;

// The header has these in the same order.
pub mod code;

pub mod sizes;

pub mod platform;

pub mod mlx5;

pub mod engine;

pub mod endpoint;

pub mod region;

pub mod request;

pub mod news;
