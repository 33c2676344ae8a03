//! What the model says on standard error.

use std::fmt::Arguments;

use crate::settings::settings;

/// Reports a call or a fault, if tracing is on.
pub fn trace(message: Arguments) {
    if settings().trace {
        eprintln!("cuda-model: {message}");
    }
}

/// Ends the process over a mistake that no result can report.
pub fn fatal(message: Arguments) -> ! {
    eprintln!("cuda-model: fatal: {message}");
    std::process::abort()
}
