//! The boundary: errors and panics become a code, and a message for the thread.

use crate::arguments::clip;
use crate::code::tidewire_code_t::{self, *};
use crate::table::HandleKind;
use std::any::Any;
use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tidewire::{Error, Failure, Refusal};

const MESSAGE_BYTES: usize = 1024;

thread_local! {
    static MESSAGE: Cell<[c_char; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

pub(crate) type Result<T, E = CallError> = std::result::Result<T, E>;

/// Why a call failed. Texts are the names of arguments.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    Engine(#[from] Error),
    #[error("the work has not ended yet")]
    Pending,
    #[error("`{0}` is a null pointer")]
    Null(&'static str),
    #[error("the {0} handle is null")]
    NullHandle(HandleKind),
    #[error("the {0} handle has been freed, or never was one")]
    Stale(HandleKind),
    #[error("another thread is in a call with this {0}")]
    Held(HandleKind),
    #[error("the process has too many {0} handles: free some")]
    NoHandle(HandleKind),
    #[error("`{0}` is not UTF-8")]
    NotText(&'static str),
    #[error("`{0}` cannot be {1}")]
    Value(&'static str, u64),
    #[error("`{0}` cannot have a length of {1}")]
    Length(&'static str, usize),
    #[error("the size of `{0}` cannot be {1}: begin it with TIDEWIRE_INIT")]
    Size(&'static str, usize),
    #[error("`{0}` sets a field that this version of the library does not have")]
    Newer(&'static str),
    #[error("the buffer has {capacity} bytes, and needs {needed}")]
    TooSmall { needed: usize, capacity: usize },
    #[error("the array has room for {capacity}, and there are {needed}")]
    TooFew { needed: usize, capacity: usize },
    #[error("the library has panicked: {0}")]
    Panic(String),
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::Engine(refusal.into())
    }
}

impl CallError {
    fn code(&self) -> tidewire_code_t {
        match self {
            Self::Engine(error) => error_code(error),
            Self::Pending => TIDEWIRE_PENDING,
            Self::Null(_) | Self::NullHandle(_) => TIDEWIRE_ERROR_NULL,
            Self::Stale(_) => TIDEWIRE_ERROR_STALE,
            Self::Held(_) => TIDEWIRE_ERROR_BUSY,
            Self::NoHandle(_) => TIDEWIRE_ERROR_FULL,
            Self::NotText(_) | Self::Value(..) | Self::Length(..) | Self::Size(..) => {
                TIDEWIRE_ERROR_INVALID
            }
            Self::Newer(_) => TIDEWIRE_ERROR_UNSUPPORTED,
            Self::TooSmall { .. } | Self::TooFew { .. } => TIDEWIRE_ERROR_TOO_SMALL,
            Self::Panic(_) => TIDEWIRE_ERROR_INTERNAL,
        }
    }
}

fn error_code(error: &Error) -> tidewire_code_t {
    match error {
        Error::Refused(refusal) => refusal_code(refusal),
        Error::Failed(failure) | Error::Incomplete { failure, .. } => failure_code(*failure),
        Error::TimedOut(_) => TIDEWIRE_ERROR_TIMED_OUT,
        Error::Connect { .. } => TIDEWIRE_ERROR_CONNECT,
        Error::Disconnected { .. } => TIDEWIRE_FAILED_DISCONNECTED,
        Error::BufferTooSmall { .. } => TIDEWIRE_ERROR_TOO_SMALL,
        Error::Token { .. } => TIDEWIRE_ERROR_TOKEN,
        Error::NotPublished(_) => TIDEWIRE_ERROR_NOT_PUBLISHED,
        Error::ShutDown => TIDEWIRE_ERROR_SHUT_DOWN,
        Error::StillMapped { .. } => TIDEWIRE_ERROR_STILL_MAPPED,
        Error::NoRegion { .. } | Error::NotOffered { .. } => TIDEWIRE_ERROR_NO_REGION,
        Error::Driver(_) => TIDEWIRE_ERROR_DRIVER,
        Error::System { .. } => TIDEWIRE_ERROR_SYSTEM,
        Error::Parse { .. } | Error::Setting { .. } | Error::BadPointer { .. } => {
            TIDEWIRE_ERROR_INVALID
        }
        _ => TIDEWIRE_ERROR_OTHER,
    }
}

fn refusal_code(refusal: &Refusal) -> tidewire_code_t {
    match refusal {
        Refusal::Full(_) => TIDEWIRE_ERROR_FULL,
        Refusal::NeverFits { .. } | Refusal::NotificationTooLong { .. } => {
            TIDEWIRE_ERROR_NEVER_FITS
        }
        Refusal::Unsupported | Refusal::NoNotifications => TIDEWIRE_ERROR_UNSUPPORTED,
        Refusal::Stale(_) => TIDEWIRE_ERROR_STALE,
        Refusal::OutOfBounds { .. } => TIDEWIRE_ERROR_OUT_OF_BOUNDS,
        Refusal::MissingRight(_) => TIDEWIRE_ERROR_MISSING_RIGHT,
        Refusal::ReadOnly => TIDEWIRE_ERROR_READ_ONLY,
        Refusal::Misaligned { .. } => TIDEWIRE_ERROR_MISALIGNED,
        Refusal::AtomicDomain => TIDEWIRE_ERROR_ATOMIC_DOMAIN,
        Refusal::NeedsNic(_) => TIDEWIRE_ERROR_NEEDS_NIC,
        Refusal::NotConnected => TIDEWIRE_ERROR_NOT_CONNECTED,
        Refusal::Busy(_) => TIDEWIRE_ERROR_BUSY,
        Refusal::BadDescriptor => TIDEWIRE_ERROR_BAD_DESCRIPTOR,
        Refusal::ForeignDescriptor => TIDEWIRE_ERROR_FOREIGN_DESCRIPTOR,
        Refusal::Invalid(_) | Refusal::Overlap => TIDEWIRE_ERROR_INVALID,
        _ => TIDEWIRE_ERROR_OTHER,
    }
}

pub(crate) fn failure_code(failure: Failure) -> tidewire_code_t {
    match failure {
        Failure::WrongKey => TIDEWIRE_FAILED_WRONG_KEY,
        Failure::LocalMemory => TIDEWIRE_FAILED_LOCAL_MEMORY,
        Failure::RemoteMemory => TIDEWIRE_FAILED_REMOTE_MEMORY,
        Failure::Device(_) => TIDEWIRE_FAILED_DEVICE,
        Failure::FenceBroken => TIDEWIRE_FAILED_FENCE_BROKEN,
        Failure::Indeterminate => TIDEWIRE_FAILED_INDETERMINATE,
        Failure::Disconnected => TIDEWIRE_FAILED_DISCONNECTED,
        Failure::Cancelled => TIDEWIRE_FAILED_CANCELLED,
        Failure::TimedOut => TIDEWIRE_FAILED_TIMED_OUT,
        Failure::Revoked => TIDEWIRE_FAILED_REVOKED,
        _ => TIDEWIRE_FAILED_OTHER,
    }
}

/// The code of an error whose message the thread has been given. The body of a call converts each error as it
/// meets it, so that a success is not moved around in a value with room for any error.
pub(crate) struct Reported(tidewire_code_t);

impl<E: Into<CallError>> From<E> for Reported {
    #[cold]
    #[inline(never)]
    fn from(error: E) -> Self {
        let error = error.into();
        MESSAGE.set(clip(&error));
        Self(error.code())
    }
}

/// Runs the body of a call. A panic leaves nothing half done that a later call could trip over: the
/// tables change in single steps, and an engine stops a worker that panics.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result<(), Reported>) -> tidewire_code_t {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(report(panic)));
    result.map_or_else(|Reported(code)| code, |()| TIDEWIRE_OK)
}

#[cold]
#[inline(never)]
fn report(panic: Box<dyn Any + Send>) -> Reported {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref().copied());
    CallError::Panic(text.unwrap_or_default().into()).into()
}

/// The details of this thread's last call that did not return `TIDEWIRE_OK`, or else empty text.
/// The next such call changes it, and it lasts as long as the thread.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code_and_a_message() {
        assert_eq!(call(|| panic!("on purpose")), TIDEWIRE_ERROR_INTERNAL);
        assert_eq!(MESSAGE.get(), clip("the library has panicked: on purpose"));
    }
}
