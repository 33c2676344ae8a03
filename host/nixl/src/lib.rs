//! Tidewire as a backend of NIXL. It uses only the public API of `tidewire`.
//!
//! A backend is a C++ object in a plug-in. This crate builds that object in Rust, so it needs neither a C++ compiler nor
//! NIXL's headers. From the bottom up, its modules are:
//!
//! | Module | Concern |
//! | --- | --- |
//! | `cxx`, `layout` | What libstdc++'s containers and NIXL's types look like in memory |
//! | `error` | Errors, as lines of the log and as NIXL's codes |
//! | `probe` | The check of those layouts against the NIXL that is loaded |
//! | `metadata` | The bytes that agents exchange |
//! | `connections` | The connection to each other agent |
//! | `transfer` | A request, which is prepared once and posted many times |
//! | `memory` | An agent's own regions, and those of others |
//! | `agent` | One agent's engine, with all of the above |
//! | `backend` | The virtual methods, each of which makes one call of the agent |

#![deny(unsafe_code)]

#[expect(unsafe_code, reason = "registering takes the caller's word for an address")]
mod agent;
#[expect(unsafe_code, reason = "NIXL calls it with C++ objects")]
mod backend;
mod connections;
#[expect(unsafe_code, reason = "it reads and makes C++ objects")]
mod cxx;
mod error;
mod fuzz;
mod layout;
mod memory;
mod metadata;
#[expect(unsafe_code, reason = "it looks into NIXL's libraries")]
mod probe;
mod transfer;

#[doc(hidden)]
pub use fuzz::fuzz_metadata;
pub use layout::Plugin;

/// What `nixl_plugin_init` returns. If the NIXL in this process has an unknown layout, that is nothing, and the log says why.
pub fn plugin() -> Option<&'static Plugin> {
    let checked = error::guard("load the plug-in", probe::check_layout);
    checked.ok().map(|()| &backend::PLUGIN)
}

/// Locks past a panic, which has been logged and reported as an error.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
