//! Why a call of the engine failed.

use core::fmt;
use tidewire_channel::address::AddressError;
use tidewire_channel::lane::rc::Unusable;
use tidewire_core::{Failure, Reason};
use tidewire_mlx5::Misfit;

/// Why a call of the [`Engine`](crate::Engine) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call was refused, and has changed nothing.
    #[error(transparent)]
    Refused(#[from] tidewire_core::Error),
    /// The text of an address is mistyped.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// The endpoint could not be connected, or has ended.
    #[error(fmt = describe_ending)]
    Ended {
        /// What the core says of it.
        reason: Reason,
        /// What went wrong below the core, if that is known.
        cause: Option<Cause>,
    },
    /// The request has ended without success.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The peer has no such region.
    #[error("the peer has published no region of this name, or offered none at this address")]
    NotPublished,
    /// The control channel has no room for a question now.
    #[error("the control channel has no room for a question: make progress, and ask again")]
    ChannelFull,
    /// The wait ran out.
    #[error("the wait ran out, and what it waited for goes on")]
    TimedOut,
}

fn describe_ending(
    reason: &Reason,
    cause: &Option<Cause>,
    out: &mut fmt::Formatter,
) -> fmt::Result {
    match cause {
        Some(cause) => write!(out, "the connection has ended: {cause}"),
        None => write!(out, "the connection has ended: {reason}"),
    }
}

/// What has ended an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// Its control channel.
    #[error(transparent)]
    Channel(tidewire_channel::Error),
    /// The last of its lanes that could not be set up.
    #[error("no lane could be set up: {0}")]
    Lane(LaneError),
}

/// Why a lane could not be set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LaneError {
    /// The board could not do its part, for this reason.
    #[error("{0}")]
    Board(&'static str),
    /// The queue pair's rings do not suit the rail.
    #[error(transparent)]
    Misfit(#[from] Misfit),
    /// The board has described its queue pair wrongly.
    #[error("this side's lane address is unusable: {0}")]
    OwnAddress(Unusable),
    /// The peer has.
    #[error("the peer's lane address is unusable: {0}")]
    PeerAddress(Unusable),
    /// No packet can pass between the two queue pairs.
    #[error("the two sides have no GID of one type and address family")]
    NoCommonGid,
    /// The stream driver has refused the step.
    #[error(transparent)]
    Stream(#[from] tidewire_stream::Error),
}
