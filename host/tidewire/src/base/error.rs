//! What can go wrong on a host.

use super::quote;
use crate::{BadPciAddress, Failure, Object, Reason, Refusal};
use std::io;
use std::time::Duration;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call was refused, and has changed nothing.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The request that was waited for has ended without success.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// A wait has run out. What it waited for goes on.
    #[error("gave up waiting after {0:?}")]
    TimedOut(Duration),
    /// The endpoint that was waited for has ended.
    #[error("cannot connect to {peer}: {}", explain(*reason, detail.as_deref()))]
    #[non_exhaustive]
    Connect {
        /// The address of its control channel.
        peer: std::net::SocketAddr,
        /// Why it ended.
        reason: Reason,
        /// What the system or the driver said, if anything.
        detail: Option<String>,
    },
    /// The endpoint that was waited for has ended, since a token or the address's secret is missing or wrong.
    #[error("cannot connect to {peer}: {detail}")]
    #[non_exhaustive]
    Token {
        /// The address of its control channel.
        peer: std::net::SocketAddr,
        /// Which side lacks what.
        detail: String,
    },
    /// The work was refused, since the connection has ended without this side's asking.
    #[error("the peer is disconnected: {reason}{}", because(detail.as_deref()))]
    #[non_exhaustive]
    Disconnected {
        /// Why it ended.
        reason: Reason,
        /// What the system or the driver said, if anything.
        detail: Option<String>,
    },
    /// The next notification is longer than the buffer, and is still there to be taken.
    #[error("the notification has {needed} bytes, and the buffer only {capacity}")]
    #[non_exhaustive]
    BufferTooSmall {
        /// The notification's length.
        needed: usize,
        /// The buffer's length.
        capacity: usize,
    },
    /// A close has ended its endpoint, and work that was accepted before it has not all taken effect.
    #[error("some work had not taken effect when the endpoint was closed: {failure}{}", because(detail.as_deref()))]
    #[non_exhaustive]
    Incomplete {
        /// The first failure that was not cancelled, seen or acknowledged.
        failure: Failure,
        /// Why the endpoint ended, unless the close did that.
        detail: Option<String>,
    },
    /// The peer still had no region of this name when the wait ran out.
    #[error("the peer has published no region named {0:?}")]
    NotPublished(String),
    /// The peer was asked for a region by its addresses, and has offered none that holds them all.
    #[error("the peer has offered no region that holds the {length} bytes at {address:#x}")]
    #[non_exhaustive]
    NotOffered {
        /// Where the range starts.
        address: u64,
        /// The length of the range.
        length: u64,
    },
    /// Look-up by address found no region that holds the whole range.
    #[error("no {object} holds the {length} bytes at {address:#x}: {}", gap(*held_bytes))]
    #[non_exhaustive]
    NoRegion {
        /// Whether local or remote regions were searched.
        object: Object,
        /// Where the range starts.
        address: u64,
        /// The length of the range.
        length: u64,
        /// How many bytes from the start of the range the best region holds.
        held_bytes: u64,
    },
    /// The system or the CUDA driver says that a pointer does not lead to so many bytes.
    #[error("cannot register {length} bytes at {address:#x}: {reason}")]
    #[non_exhaustive]
    BadPointer {
        /// The pointer.
        address: u64,
        /// The length that was given with it.
        length: u64,
        /// What the system or the driver says of the pointer.
        reason: String,
    },
    /// The engine has been shut down, or a copy hook has panicked in it.
    #[error("the engine has been shut down")]
    ShutDown,
    /// A revoked peer's endpoint has ended, but it may have mapped regions that cannot be taken back.
    #[error(
        "the peer is shut out, except from {regions} regions that it may have mapped: those are safe only once its process has ended, so allocate them as revocable"
    )]
    #[non_exhaustive]
    StillMapped {
        /// The number of those regions.
        regions: usize,
    },
    /// A driver could not be started, or could not register memory.
    #[error("{0}")]
    Driver(String),
    /// A call to the operating system, or to a copy hook, failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: String,
        /// What went wrong.
        cause: io::Error,
    },
    /// Text could not be read as what it should be.
    #[error("{text:?} is not {expected}")]
    #[non_exhaustive]
    Parse {
        /// The text, or its start.
        text: String,
        /// What is accepted.
        expected: &'static str,
    },
    /// A setting has a value that it does not take.
    #[error("{name} is {text:?}, but must be {accepts}, or auto")]
    #[non_exhaustive]
    Setting {
        /// The setting, or the environment variable that gave it.
        name: String,
        /// The value, or its start.
        text: String,
        /// What is accepted.
        accepts: &'static str,
    },
}

/// Words the cause of a lost connection. A channel's own error replaces `ControlLost`, which only guesses.
fn explain(reason: Reason, detail: Option<&str>) -> String {
    match (reason, detail) {
        (_, None) => reason.to_string(),
        (Reason::ControlLost, Some(detail)) => detail.into(),
        (_, Some(detail)) => format!("{reason} ({detail})"),
    }
}

fn because(detail: Option<&str>) -> String {
    detail.map_or(String::new(), |detail| format!(" ({detail})"))
}

fn gap(held_bytes: u64) -> String {
    match held_bytes {
        0 => "that address is in none, so register or import its memory first".into(),
        _ => format!("one ends after the first {held_bytes}, so split the range there"),
    }
}

impl From<BadPciAddress> for Error {
    fn from(error: BadPciAddress) -> Self {
        Self::parse(error.text(), BadPciAddress::EXPECTED)
    }
}

impl Error {
    /// Whether this is back-pressure, so that the same call can work after some progress.
    pub const fn is_full(&self) -> bool {
        matches!(self, Self::Refused(Refusal::Full(_)))
    }

    /// Makes an [`Error::System`]. `action` completes the words "cannot ...".
    pub fn system(action: impl Into<String>, cause: io::Error) -> Self {
        Self::System { action: action.into(), cause }
    }

    /// Makes an [`Error::Token`], for a layer above the engine that finds a secret missing before it connects.
    pub fn token(peer: std::net::SocketAddr, detail: impl Into<String>) -> Self {
        Self::Token { peer, detail: detail.into() }
    }

    pub(crate) fn setting(name: &str, text: &str, accepts: &'static str) -> Self {
        Self::Setting { name: name.into(), text: quote(text), accepts }
    }

    pub(crate) fn parse(text: &str, expected: &'static str) -> Self {
        Self::Parse { text: quote(text), expected }
    }
}
