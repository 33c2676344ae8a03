//! The engine's log, as lines for a callback.

use crate::arguments::{choose, clip};
use crate::code::tidewire_code_t;
use crate::error::{CallError, call};
use std::ffi::{c_char, c_void};
use std::io;
use tidewire::Refusal;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// Errors.
pub const TIDEWIRE_LOG_ERROR: u32 = 0;
/// Failed lanes, refused callers, and regions that could not be pinned.
pub const TIDEWIRE_LOG_WARNING: u32 = 1;
/// Rails that open, and connections that begin and end.
pub const TIDEWIRE_LOG_INFO: u32 = 2;
/// Everything else.
pub const TIDEWIRE_LOG_DEBUG: u32 = 3;

const LEVELS: [Level; 4] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG];

/// The caller's callback, as a writer. The subscriber writes each line to it in one piece.
#[derive(Clone, Copy)]
struct Sink {
    log: unsafe extern "C" fn(*mut c_void, u32, *const c_char),
    context: *mut c_void,
    level: u32,
}

// SAFETY: the header says that the callback gets its context on any thread.
unsafe impl Send for Sink {}
// SAFETY: the header says that the callback may run on several threads at once.
unsafe impl Sync for Sink {}

impl MakeWriter<'_> for Sink {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Self {
        let level = LEVELS.iter().position(|level| level == metadata.level());
        Self { level: level.map_or(TIDEWIRE_LOG_DEBUG, |level| level as u32), ..*self }
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = clip::<2048>(String::from_utf8_lossy(bytes).trim());
        // SAFETY: the caller gave the callback and its context for the life of the process.
        unsafe { (self.log)(self.context, self.level, line.as_ptr()) };
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends the log of all engines to a callback, up to a `TIDEWIRE_LOG_` level. It can be set once, and
/// stays for the life of the process. It runs on any thread, also at once, and must not call the
/// library. Without it, nothing is logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_set_log(
    level: u32,
    log: Option<unsafe extern "C" fn(context: *mut c_void, level: u32, line: *const c_char)>,
    context: *mut c_void,
) -> tidewire_code_t {
    call(|| {
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(choose(&LEVELS, level, "level")?)
            .with_writer(Sink { log: log.ok_or(CallError::Null("log"))?, context, level })
            .with_ansi(false)
            .with_level(false)
            .with_target(false)
            .without_time();
        let set = tracing::subscriber::set_global_default(subscriber.finish());
        Ok(set.map_err(|_| Refusal::Invalid("the log has been set already"))?)
    })
}
