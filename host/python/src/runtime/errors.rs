//! Which class of `tidewire.errors` each error becomes.

use pyo3::prelude::*;
use tidewire::{Error, Failure, GroupError, Refusal};

macro_rules! classes {
    ($($name:ident)*) => {$(pyo3::import_exception!(tidewire.errors, $name);)*};
}

classes! {
    BusyError CancelledError ConnectError DeadlineError DescriptorError DisconnectedError DriverError
    FailedError FenceBrokenError ForkedError FullError IndeterminateError InvalidError
    MissingRightError NeverFitsError NotConnectedError NotPublishedError OutOfBoundsError RefusedError
    RevokedError ShutDownError StaleError StillMappedError SystemCallError TimedOutError TokenError
    UnusableBufferError WrongKeyError
    AbsentError DeadHolderError LayoutError LockTimedOutError LostError RankError
}

mod base {
    classes!(Error);
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tidewire::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

impl<T> OrRaise<T> for Result<T, GroupError> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            crate::runtime::waiting::interruption().unwrap_or_else(|| group_exception(error))
        })
    }
}

#[cold]
fn group_exception(error: GroupError) -> PyErr {
    let text = error.to_string();
    let (exception, ranks) = match error {
        GroupError::Engine(error) => return exception(error),
        GroupError::Invalid(_) => return InvalidError::new_err(text),
        GroupError::Layout { .. } => return LayoutError::new_err(text),
        GroupError::Elsewhere { rank, .. } => (RankError::new_err(text), vec![rank]),
        GroupError::Absent { ranks, .. } => (AbsentError::new_err(text), ranks),
        GroupError::Unanswered { rank } => (AbsentError::new_err(text), vec![rank]),
        GroupError::Lost { rank, .. } => (LostError::new_err(text), vec![rank]),
        GroupError::LockTimedOut { ranks, .. } => (LockTimedOutError::new_err(text), ranks),
        GroupError::DeadHolder { holder, .. } => (DeadHolderError::new_err(text), vec![holder]),
        _ => return base::Error::new_err(text),
    };
    Python::attach(|py| exception.value(py).setattr("ranks", ranks)).err().unwrap_or(exception)
}

pub fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let class: fn(String) -> PyErr = match &error {
        Error::Refused(refusal) => refusal_class(refusal),
        Error::Failed(failure) | Error::Incomplete { failure, .. } => failure_class(failure),
        Error::TimedOut(_) => TimedOutError::new_err,
        Error::NotPublished(_) => NotPublishedError::new_err,
        Error::Connect { .. } => ConnectError::new_err,
        Error::Disconnected { .. } => DisconnectedError::new_err,
        Error::Token { .. } => TokenError::new_err,
        Error::NoRegion { .. } | Error::NotOffered { .. } => OutOfBoundsError::new_err,
        Error::ShutDown => ShutDownError::new_err,
        Error::StillMapped { .. } => StillMappedError::new_err,
        Error::Driver(_) => DriverError::new_err,
        Error::Parse { .. } | Error::Setting { .. } | Error::BadPointer { .. } => {
            InvalidError::new_err
        }
        Error::System { cause, .. } => match cause.raw_os_error() {
            Some(number) => return SystemCallError::new_err((number, error.to_string())),
            None => SystemCallError::new_err,
        },
        _ => base::Error::new_err,
    };
    class(error.to_string())
}

fn refusal_class(refusal: &Refusal) -> fn(String) -> PyErr {
    match refusal {
        Refusal::Full(_) => FullError::new_err,
        Refusal::NeverFits { .. } => NeverFitsError::new_err,
        Refusal::Stale(_) => StaleError::new_err,
        Refusal::Busy(_) => BusyError::new_err,
        Refusal::NotConnected => NotConnectedError::new_err,
        Refusal::OutOfBounds { .. } => OutOfBoundsError::new_err,
        Refusal::MissingRight(_) => MissingRightError::new_err,
        Refusal::ReadOnly => UnusableBufferError::new_err,
        Refusal::BadDescriptor | Refusal::ForeignDescriptor => DescriptorError::new_err,
        Refusal::Invalid(_)
        | Refusal::Overlap
        | Refusal::Misaligned { .. }
        | Refusal::NotificationTooLong { .. } => InvalidError::new_err,
        _ => RefusedError::new_err,
    }
}

fn failure_class(failure: &Failure) -> fn(String) -> PyErr {
    match failure {
        Failure::Cancelled => CancelledError::new_err,
        Failure::TimedOut => DeadlineError::new_err,
        Failure::FenceBroken => FenceBrokenError::new_err,
        Failure::Indeterminate => IndeterminateError::new_err,
        Failure::Disconnected => DisconnectedError::new_err,
        Failure::Revoked => RevokedError::new_err,
        Failure::WrongKey => WrongKeyError::new_err,
        _ => FailedError::new_err,
    }
}

/// For calls that let go of something, which succeed if it is gone already.
pub fn unless_gone(result: tidewire::Result<()>) -> tidewire::Result<()> {
    match result {
        Err(Error::ShutDown | Error::Refused(Refusal::Stale(_))) => Ok(()),
        result => result,
    }
}
