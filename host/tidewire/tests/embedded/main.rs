//! An engine of `tidewire-embedded`, with an ordinary host as its peer.

mod board;
mod firmware;
mod rings;
mod streams;

use std::time::Duration;

/// Only a failing test waits that long.
const PATIENCE: Duration = Duration::from_secs(300);
const PATIENCE_US: u64 = PATIENCE.as_micros() as u64;
const TOKEN: &[u8] = b"a secret of both";

fn settings() -> tidewire_embedded::Settings<'static> {
    let mut settings = tidewire_embedded::Settings::default();
    (settings.token, settings.worker.timeout_us) = (TOKEN, PATIENCE_US);
    settings
}
