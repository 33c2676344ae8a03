//! Why a rail could not start, or a lane could not be made or kept.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use tidewire_core::driver::{Cause, LaneId};

/// What failed, and what to look at.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The timeout is out of range.
    #[error("the tcp timeout is {0:?}, and must be from 1 ms to a day")]
    Timeout(Duration),
    /// The lane is in no state for the call.
    #[error("tcp lane {} is {state}", lane.0)]
    Lane {
        /// The lane.
        lane: LaneId,
        /// Its state.
        state: &'static str,
    },
    /// The peer's address for a lane cannot be used.
    #[error("the peer's {0} bytes are not another tcp lane's address: do both run one version?")]
    Address(usize),
    /// A step failed.
    #[error("could not {step}{}: {cause}{}", describe_peer(*step, *peer), hint(*step, cause))]
    Socket {
        /// The step.
        step: Step,
        /// The other end of the connection, if there is one.
        peer: Option<SocketAddr>,
        /// What went wrong.
        cause: io::Error,
    },
}

/// What a rail does with sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Step {
    /// Making the rail's descriptors.
    #[error("start the tcp driver")]
    Start,
    /// Making a lane's buffer and secret.
    #[error("open a tcp lane")]
    Open,
    /// Making a connection.
    #[error("dial a tcp lane to")]
    Dial,
    /// Waiting for the peer's hello.
    #[error("get a tcp lane's hello from")]
    Greet,
    /// Sending frames.
    #[error("send on the tcp lane to")]
    Send,
    /// Receiving frames.
    #[error("receive on the tcp lane from")]
    Receive,
}

/// The error for a peer whose bytes are not in the format, or lack the secret.
pub(crate) const PROTOCOL_ERROR: Errno = Errno::PROTO;

/// A failed step and its error number. Unlike an [`Error`], the data path can keep and copy it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SocketFailure(pub Step, pub Errno);

impl SocketFailure {
    pub fn at(self, peer: Option<SocketAddr>) -> Error {
        Error::Socket { step: self.0, peer, cause: self.1.into() }
    }

    /// The cause to report. Only a connection that was made counts as stopped, so that the core
    /// backs off from one that cannot be made.
    pub const fn cause(self) -> Cause {
        match self {
            Self(_, PROTOCOL_ERROR) => Cause::BadResponse,
            Self(Step::Send | Step::Receive, Errno::CONNRESET | Errno::PIPE) => Cause::Stopped,
            Self(_, Errno::FAULT | Errno::NOMEM | Errno::NOBUFS) => Cause::Device,
            _ => Cause::RetriesExceeded,
        }
    }

    pub fn code(self) -> u8 {
        self.1.raw_os_error().try_into().unwrap_or(0)
    }
}

fn describe_peer(step: Step, peer: Option<SocketAddr>) -> String {
    match (step, peer) {
        (Step::Start | Step::Open, _) => String::new(),
        (_, None) => " the peer".into(),
        (_, Some(peer)) => format!(" {peer}"),
    }
}

fn hint(step: Step, cause: &io::Error) -> &'static str {
    let Some(errno) = Errno::from_io_error(cause) else { return "" };
    match (step, errno) {
        (_, Errno::MFILE | Errno::NFILE) => "; each lane takes a descriptor, so raise `ulimit -n`",
        (_, Errno::AFNOSUPPORT) => "; this machine lacks that version of IP",
        (_, Errno::FAULT) => "; a region's memory is not mapped",
        (_, PROTOCOL_ERROR) => "; what is there is not the peer, or runs another version",
        (Step::Start | Step::Open, _) => "",
        (Step::Dial, Errno::CONNREFUSED) => "; the peer has ended",
        (Step::Dial, _) => "; check the link, the route and firewalls",
        (Step::Greet, Errno::TIMEDOUT) => {
            "; the peer makes no progress, or a firewall keeps its connection out"
        }
        (_, Errno::CONNRESET | Errno::PIPE) => {
            "; the peer has closed the lane or has ended, or a firewall resets it"
        }
        _ => "; the link or the peer's machine is down, or the peer has stopped making progress",
    }
}
