//! `tidewire._native`: the classes of the Python package, each a thin cover for one of `tidewire`.
//!
//! Each folder uses only those above it in this table.
//!
//! | Folder | Concern |
//! | --- | --- |
//! | `runtime` | Exceptions, integers, logs, forks, and waiting without the GIL or under asyncio |
//! | `buffer` | The memory of Python objects: the buffer protocol, DLPack, CUDA arrays and their streams |
//! | `convert` | Keyword arguments as settings and options, and results as records |
//! | `engine` | Engines, peers, regions, requests and batches |
//! | `rma` | Groups, windows and fields |
//!
//! One rule keeps the crate free of deadlocks, also while the interpreter ends: **a progress thread never
//! touches Python.** It leaves log records and the owners of memory in `runtime::deferred`, and wakes coroutines through
//! a file descriptor in `runtime::awaiting`. So a caller may hold the GIL while it locks an engine.
//!
//! The comments on classes and methods are their docstrings. Their types are in `_native.pyi`.

#![deny(unsafe_code)]

mod buffer;
mod convert;
mod engine;
mod rma;
mod runtime;

/// Makes this library NIXL's plug-in too. `python -m tidewire.nixl` links to it under that name.
#[expect(unsafe_code, reason = "NIXL finds it by its name")]
#[unsafe(no_mangle)]
extern "C" fn nixl_plugin_init() -> Option<&'static tidewire_nixl::Plugin> {
    runtime::logs::forward();
    tidewire_nixl::plugin()
}

#[expect(unsafe_code, reason = "NIXL finds it by its name")]
#[unsafe(no_mangle)]
extern "C" fn nixl_plugin_fini() {}

/// The compiled half of `tidewire`, which exports all that is public here.
#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{
        engine::Engine,
        engine::descriptor::Descriptor,
        engine::handles::{Batch, Request},
        engine::peer::{EndpointId, Peer},
        engine::region::Region,
        engine::remote::RemoteRegion,
        rma::fields::Fields,
        rma::group::{Group, apportion, overlap, partition},
        rma::window::Window,
        runtime::awaiting::{EngineFuture, WakeupFd},
        runtime::deferred::{stop_delivery, take_deferred, wait_for_deferred},
    };
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::runtime::fork::watch()?;
        crate::runtime::logs::forward();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
