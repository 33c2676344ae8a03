//! Why a call fails, as a line of the log and as one of NIXL's codes.

use crate::layout::Status;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tidewire::{Error, Failure, Refusal};

pub type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Engine(#[from] Error),
    #[error(transparent)]
    Lost(#[from] Lost),
    #[error("Tidewire knows the layout of NIXL 1.0 to 1.5, and this NIXL has another: {0}")]
    Layout(String),
    #[error("the metadata is damaged, or not Tidewire's: {0}")]
    Metadata(String),
    #[error("the metadata of the agent {0:?} has not been loaded")]
    NoAgent(String),
    #[error(
        "the {side} range {number} is in memory that has been deregistered, or of an agent that has been removed"
    )]
    NoRegion { side: &'static str, number: usize },
    #[error("{0}")]
    Invalid(String),
    #[error("the request has been released")]
    NoRequest,
    #[error("the request has not been posted")]
    NotPosted,
    #[error("the request is still under way")]
    UnderWay,
    #[error(
        "it is cancelled, but some of its work is still under way: release it again, which waits for that"
    )]
    Draining,
    #[error("Tidewire moves only DRAM and VRAM")]
    Unsupported,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the connection to the agent {agent:?} has ended: {cause}")]
pub struct Lost {
    pub agent: String,
    pub cause: String,
}

impl BackendError {
    pub fn status(&self) -> Status {
        match self {
            Self::Engine(error) => status_of(error),
            Self::Lost(_) => Status::RemoteDisconnect,
            Self::Layout(_) | Self::Unsupported => Status::NotSupported,
            Self::Metadata(_) => Status::Mismatch,
            Self::NoAgent(_) | Self::NoRegion { .. } => Status::NotFound,
            Self::Invalid(_) | Self::NoRequest => Status::InvalidParam,
            Self::NotPosted => Status::NotPosted,
            Self::UnderWay | Self::Draining => Status::RepostActive,
        }
    }
}

fn status_of(error: &Error) -> Status {
    match error {
        Error::Connect { .. } => Status::RemoteDisconnect,
        Error::Token { .. } => Status::NotAllowed,
        Error::Failed(Failure::Cancelled | Failure::TimedOut) => Status::Canceled,
        Error::Failed(Failure::WrongKey) | Error::Refused(Refusal::Stale(_)) => Status::NotFound,
        Error::Refused(Refusal::BadDescriptor | Refusal::ForeignDescriptor) => Status::Mismatch,
        Error::Refused(Refusal::Full(_)) => Status::Backend,
        Error::Refused(_) | Error::BadPointer { .. } => Status::InvalidParam,
        _ => Status::Backend,
    }
}

/// Runs one of NIXL's calls, and logs its failure. No panic leaves it.
pub fn guard<T>(action: &str, call: impl FnOnce() -> Result<T>) -> std::result::Result<T, Status> {
    let log = |error: BackendError| {
        tracing::error!("the NIXL backend cannot {action}: {error}");
        error.status()
    };
    // A panic has printed its own message.
    catch_unwind(AssertUnwindSafe(|| call().map_err(log))).unwrap_or(Err(Status::Backend))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code() {
        assert_eq!(guard::<()>("go on", || panic!("planted")), Err(Status::Backend));
    }
}
