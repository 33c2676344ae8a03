//! The control channel: its paths, its secret and its token, unknown callers, and names.
//!
//! `TIDEWIRE_TEST_DRIVER` and `TIDEWIRE_TEST_DEVICES` work as in the `host` tests.

mod by_hand;
mod imports;
mod links;
mod names;
mod paths;
mod proxy;
mod secret;
mod strangers;
mod token;

use tidewire::{Event, Reason, Worker};

/// Why one of a worker's endpoints has ended, if one has.
fn ending(worker: &mut Worker) -> Option<Reason> {
    std::iter::from_fn(|| worker.event()).find_map(|event| match event {
        Event::Disconnected { reason, .. } => Some(reason),
        _ => None,
    })
}
