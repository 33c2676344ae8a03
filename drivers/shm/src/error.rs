//! Why setting something up failed.

use rustix::io::Errno;
use std::io;
use tidewire_core::driver::LaneId;

/// Why a rail, a lane or a region could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call failed.
    #[error("shm could not {step}: {cause}{}", advice(cause))]
    System {
        /// What was being done.
        step: &'static str,
        /// The system's answer.
        cause: io::Error,
    },
    /// Shared regions have taken their part of something that the program needs too.
    #[error("shared regions leave the program {0}")]
    Scarce(&'static str),
    /// An option is out of range.
    #[error("an shm rail has 1 to 65,536 {name}, not {value}")]
    Option {
        /// The option.
        name: &'static str,
        /// Its value.
        value: usize,
    },
    /// The rail has no room for another region.
    #[error("the shm rail holds {0} regions already: raise its limit")]
    RegionsFull(usize),
    /// The lane does not exist, or is not ready for the step.
    #[error("shm lane {} is not {state}", lane.0)]
    Lane {
        /// The lane.
        lane: LaneId,
        /// What it would have to be.
        state: &'static str,
    },
    /// The peer's lane address cannot be read.
    #[error("the peer's lane address is not one of shm on this machine and in these namespaces")]
    Address,
    /// Somebody other than the peer listens at its address.
    #[error("the peer's socket belongs to another process: the peer has probably ended")]
    Impostor,
    /// The rail is a forked child's copy of one that shares regions with peers.
    #[error("this shm rail is the parent process's: make a new one after a fork")]
    Forked,
}

impl Error {
    /// Whether the error comes from a limit on files or mappings. Private memory needs no file, and
    /// can then take the place of [`Pages`](crate::Pages).
    pub fn is_file_limit(&self) -> bool {
        matches!(self, Self::Scarce(_))
            || matches!(self, Self::System { cause, .. } if is_descriptor_limit(cause) || cause.kind() == io::ErrorKind::FileTooLarge)
    }
}

/// Turns the system's answer to `step` into an error.
pub(crate) fn during<E: Into<io::Error>>(step: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::System { step, cause: cause.into() }
}

fn is_descriptor_limit(cause: &io::Error) -> bool {
    matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS))
}

fn advice(cause: &io::Error) -> &'static str {
    match Errno::from_io_error(cause) {
        _ if is_descriptor_limit(cause) => "; raise the limit on open files (ulimit -n)",
        Some(Errno::FBIG) => "; raise the limit on the size of files (ulimit -f)",
        Some(Errno::CONNREFUSED) => "; the peer has ended, or has closed the lane",
        Some(Errno::NOMEM) => "; check the free memory and vm.max_map_count",
        _ => "",
    }
}
