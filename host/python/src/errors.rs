//! Which class of `tidewire.errors` each error becomes.

use pyo3::{PyErr, PyResult};
use tidewire::{Error, Failure, Refusal};

macro_rules! classes {
    ($($name:ident)*) => {$(pyo3::import_exception!(tidewire.errors, $name);)*};
}

classes! {
    BusyError CancelledError ConnectError DeadlineError DescriptorError DisconnectedError DriverError
    FailedError FenceBrokenError ForkedError FullError IndeterminateError InvalidError
    MissingRightError NeverFitsError NotConnectedError NotPublishedError OutOfBoundsError RefusedError
    RevokedError ShutDownError StaleError StillMappedError SystemCallError TimedOutError TokenError
    UnusableBufferError WrongKeyError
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

pub fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let class: fn(String) -> PyErr = match &error {
        Error::Refused(refusal) => refusal_class(refusal),
        Error::Failed(failure) => failure_class(failure),
        Error::TimedOut(_) => TimedOutError::new_err,
        Error::NotPublished(_) => NotPublishedError::new_err,
        Error::Connect { .. } => ConnectError::new_err,
        Error::Token { .. } => TokenError::new_err,
        Error::NoRegion { .. } => OutOfBoundsError::new_err,
        Error::ShutDown => ShutDownError::new_err,
        Error::StillMapped { .. } => StillMappedError::new_err,
        Error::Driver(_) => DriverError::new_err,
        Error::Parse { .. } | Error::Setting { .. } => InvalidError::new_err,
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
        Refusal::Invalid(_) | Refusal::Misaligned { .. } | Refusal::NotificationTooLong { .. } => {
            InvalidError::new_err
        }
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
