//! The codes that calls return, and the errors behind them.

use core::fmt;
use tidewire_channel::{Denial, Error as ChannelError};
use tidewire_core::{Error as Refusal, Failure, Reason};
use tidewire_embedded::mlx5::Misfit;
use tidewire_embedded::{Cause, Error};
use tw_code_t::*;

/// How a call or a request ended. Codes that libtidewire has too have the same numbers there.
///
/// The `TW_FAILED_` codes, from 100 on, say that a request has ended without success.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum tw_code_t {
    /// Success.
    TW_OK = 0,
    /// There is no result yet. This is no failure.
    TW_PENDING = 1,
    /// The wait ran out, and what it waited for goes on.
    TW_ERROR_TIMED_OUT = 2,
    /// There is no room now, so make progress and try again.
    TW_ERROR_FULL = 3,
    /// A pointer is null.
    TW_ERROR_NULL = 4,
    /// The handle's object is gone, or is another engine's.
    TW_ERROR_STALE = 5,
    /// An argument or a setting is not valid.
    TW_ERROR_INVALID = 6,
    /// The storage or a buffer is too small.
    TW_ERROR_TOO_SMALL = 7,
    /// This engine or its peer does not support that.
    TW_ERROR_UNSUPPORTED = 8,
    /// The range does not lie within the region.
    TW_ERROR_OUT_OF_BOUNDS = 10,
    /// The region's owner did not grant this right.
    TW_ERROR_MISSING_RIGHT = 11,
    /// A pointer, or the word of an atomic, is not aligned.
    TW_ERROR_MISALIGNED = 12,
    /// The endpoint is not connected yet, or is closing.
    TW_ERROR_NOT_CONNECTED = 14,
    /// The object is in use, or a callback has called its engine.
    TW_ERROR_BUSY = 15,
    /// The bytes are not a region descriptor.
    TW_ERROR_BAD_DESCRIPTOR = 16,
    /// The descriptor is not from this peer, or is from before it restarted.
    TW_ERROR_FOREIGN_DESCRIPTOR = 17,
    /// The connection could not be made, or has ended.
    TW_ERROR_CONNECT = 18,
    /// The token or the address's secret is missing or wrong.
    TW_ERROR_TOKEN = 19,
    /// The peer has no such region.
    TW_ERROR_NOT_PUBLISHED = 20,
    /// The call failed for a reason that has no code.
    TW_ERROR_OTHER = 26,
    /// The peer refused the key, the range or the right.
    TW_FAILED_WRONG_KEY = 100,
    /// The local region could not be read or written.
    TW_FAILED_LOCAL_MEMORY = 101,
    /// The peer could not read or write its region.
    TW_FAILED_REMOTE_MEMORY = 102,
    /// A device refused the work, or lanes kept failing under it.
    TW_FAILED_DEVICE = 103,
    /// The work took no effect, since work before its fence failed.
    TW_FAILED_FENCE_BROKEN = 104,
    /// The work may or may not have taken effect.
    TW_FAILED_INDETERMINATE = 105,
    /// The connection was lost.
    TW_FAILED_DISCONNECTED = 106,
    /// The work was cancelled, and may have been done in part.
    TW_FAILED_CANCELLED = 107,
    /// The peer revoked this side's access.
    TW_FAILED_REVOKED = 109,
    /// The work failed for a reason that has no code.
    TW_FAILED_OTHER = 110,
}

/// Why a call failed. It is turned into text only when the caller asks, so that a full queue costs little.
#[derive(Clone, Copy)]
pub(crate) enum CallError {
    Engine(Error),
    Argument(tw_code_t, &'static str),
}

impl<T: Into<Error>> From<T> for CallError {
    fn from(error: T) -> Self {
        Self::Engine(error.into())
    }
}

impl CallError {
    pub const fn invalid(rule: &'static str) -> Self {
        Self::Argument(TW_ERROR_INVALID, rule)
    }

    pub const fn misfit(Misfit(rule): Misfit) -> Self {
        Self::invalid(rule)
    }

    /// Its text, if that needs no formatting.
    pub const fn rule(&self) -> Option<&'static str> {
        match *self {
            Self::Argument(_, rule) | Self::Engine(Error::Refused(Refusal::Invalid(rule))) => {
                Some(rule)
            }
            Self::Engine(_) => None,
        }
    }

    pub const fn code(&self) -> tw_code_t {
        match *self {
            Self::Argument(code, _) => code,
            Self::Engine(error) => match error {
                Error::Refused(refusal) => refusal_code(refusal),
                Error::Failed(failure) => failure_code(failure),
                Error::Address(_) => TW_ERROR_INVALID,
                Error::Ended { cause: Some(Cause::Channel(cause)), .. } if is_about_key(cause) => {
                    TW_ERROR_TOKEN
                }
                Error::Ended { .. } => TW_ERROR_CONNECT,
                Error::NotPublished => TW_ERROR_NOT_PUBLISHED,
                Error::ChannelFull => TW_ERROR_FULL,
                Error::TimedOut => TW_ERROR_TIMED_OUT,
                _ => TW_ERROR_OTHER,
            },
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Engine(error) => error.fmt(out),
            Self::Argument(_, text) => out.write_str(text),
        }
    }
}

const fn is_about_key(error: ChannelError) -> bool {
    matches!(error, ChannelError::Impostor)
        || matches!(error, ChannelError::Denied(it) if Denial::is_about_key(it))
}

const fn refusal_code(refusal: Refusal) -> tw_code_t {
    match refusal {
        Refusal::Full(_) => TW_ERROR_FULL,
        Refusal::Stale(_) => TW_ERROR_STALE,
        Refusal::Invalid(_) | Refusal::Overlap | Refusal::NotificationTooLong { .. } => {
            TW_ERROR_INVALID
        }
        Refusal::Unsupported | Refusal::NoNotifications => TW_ERROR_UNSUPPORTED,
        Refusal::OutOfBounds { .. } => TW_ERROR_OUT_OF_BOUNDS,
        Refusal::MissingRight(_) => TW_ERROR_MISSING_RIGHT,
        Refusal::Misaligned { .. } => TW_ERROR_MISALIGNED,
        Refusal::NotConnected => TW_ERROR_NOT_CONNECTED,
        Refusal::Busy(_) => TW_ERROR_BUSY,
        Refusal::BadDescriptor => TW_ERROR_BAD_DESCRIPTOR,
        Refusal::ForeignDescriptor => TW_ERROR_FOREIGN_DESCRIPTOR,
        _ => TW_ERROR_OTHER,
    }
}

pub(crate) const fn failure_code(failure: Failure) -> tw_code_t {
    match failure {
        Failure::WrongKey => TW_FAILED_WRONG_KEY,
        Failure::LocalMemory => TW_FAILED_LOCAL_MEMORY,
        Failure::RemoteMemory => TW_FAILED_REMOTE_MEMORY,
        Failure::Device(_) => TW_FAILED_DEVICE,
        Failure::FenceBroken => TW_FAILED_FENCE_BROKEN,
        Failure::Indeterminate => TW_FAILED_INDETERMINATE,
        Failure::Disconnected => TW_FAILED_DISCONNECTED,
        Failure::Cancelled => TW_FAILED_CANCELLED,
        Failure::Revoked => TW_FAILED_REVOKED,
        _ => TW_FAILED_OTHER,
    }
}

pub(crate) const fn ending_code(reason: Reason) -> tw_code_t {
    if matches!(reason, Reason::Closed | Reason::PeerClosed) { TW_OK } else { TW_ERROR_CONNECT }
}
