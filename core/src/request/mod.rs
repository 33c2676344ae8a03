//! Requests: work that waits for its turn, or that gets a completion.
//!
//! Work that is with a driver is recorded by its lane. A request only counts such units.

mod pool;
mod record;

pub(crate) use pool::{Requests, Reserve};
pub(crate) use record::{Body, Flags, Probes, Request, RequestState, Stamp};
