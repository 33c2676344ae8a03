//! The exported functions. Only C calls them, and it answers for its pointers as `cuda.h` says.

mod allocation;
mod arguments;
mod context;
mod control;
mod copy;
mod device;
mod library;
mod pointer;
mod sharing;
mod stream;
mod vmm;
