//! Why setting something up failed.

use tidewire_core::driver::LaneId;

/// Why a port, a lane or a region could not be set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A field of the [`Profile`](crate::Profile) is out of range.
    #[error("the profile's {field} is {value}, but must be from {min} to {max}")]
    Profile {
        /// The field.
        field: &'static str,
        /// What it holds.
        value: u32,
        /// The least that it may hold.
        min: u32,
        /// The most that it may hold.
        max: u32,
    },
    /// A table of the network is full.
    #[error("the network has room for only {capacity} {what}: free one, or make it larger")]
    Full {
        /// Ports, lanes or regions.
        what: &'static str,
        /// How many it holds.
        capacity: usize,
    },
    /// The port has been dropped.
    #[error("the port is no longer on this network")]
    NoSuchPort,
    /// The port is down.
    #[error("the port is down")]
    PortDown,
    /// The lane cannot be opened again before it is closed.
    #[error("lane {} is open already: close it first", .0.0)]
    AlreadyOpen(LaneId),
    /// The lane is closed, connected already, or broken.
    #[error("lane {} is not waiting to be connected: open it anew", .0.0)]
    NotWaiting(LaneId),
    /// The address is malformed, is on another fabric, or is the lane's own.
    #[error("the peer's address does not name another lane on this fabric")]
    BadAddress,
}
