//! Turns `tracing` events into records for Python's `logging`.

use pyo3::prelude::*;
use std::fmt::{self, Write};
use std::io::{self, Write as _};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{self, Attributes, Id};
use tracing::{Event, Level, Metadata, Subscriber};

/// The level as `logging` numbers it, the file and line, seconds since 1970, and the message.
pub type Record = (u8, &'static str, u32, f64, String);

/// Until Python makes an engine, as in a program that uses only the NIXL plug-in, warnings go to standard error.
static HAS_READER: AtomicBool = AtomicBool::new(false);

/// Starts the thread that delivers the records, unless it runs.
pub fn start_delivery(py: Python<'_>) -> PyResult<()> {
    py.import("tidewire._delivery")?.call_method0("start")?;
    HAS_READER.store(true, Relaxed);
    Ok(())
}

/// Makes the forwarder the subscriber. The extension has a copy of `tracing` to itself, so this affects no other
/// library.
pub fn forward() {
    _ = tracing::subscriber::set_global_default(Forwarder);
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        let (metadata, mut text) = (event.metadata(), Text::default());
        event.record(&mut text);
        let level = match *metadata.level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        if !HAS_READER.load(Relaxed) {
            if *metadata.level() <= Level::WARN {
                _ = writeln!(io::stderr(), "tidewire: {}{}", text.message, text.fields);
            }
            return;
        }
        crate::runtime::deferred::push_record((
            level,
            metadata.file().unwrap_or_default(),
            metadata.line().unwrap_or_default(),
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
            text.message + &text.fields,
        ));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[derive(Default)]
struct Text {
    message: String,
    fields: String,
}

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
