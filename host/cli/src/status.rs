//! The errors that have an exit status of their own.

use std::fmt;
use std::process::ExitCode;

/// Flags that do not fit together.
#[derive(Debug)]
pub struct Usage(String);

impl Usage {
    /// Marks an error as the fault of the flags.
    pub fn mark(error: anyhow::Error) -> anyhow::Error {
        Self(format!("{error:#}")).into()
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// What has missed a threshold.
#[derive(Debug)]
pub struct TooSlow(pub Vec<String>);

impl fmt::Display for TooSlow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "too slow for the threshold: {}", self.0.join(", "))
    }
}

impl std::error::Error for TooSlow {}

pub fn of(error: &anyhow::Error) -> ExitCode {
    match (error.is::<Usage>(), error.is::<TooSlow>()) {
        (true, _) => ExitCode::from(2),
        (_, true) => ExitCode::from(3),
        _ => ExitCode::FAILURE,
    }
}
