//! The dialling side of a path's handshake, and the ways in which that fails.

use super::NetContext;
use super::path::{Path, malformed};
use crate::base::random_bytes;
use mio::Token;
use mio::net::TcpStream;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use tidewire_channel::access::Credentials;
use tidewire_channel::handshake::{self, Agreement, Dialler};
use tidewire_channel::{Denial, Error};
use tidewire_fork::Uninherited;

/// Why a channel could not be made, or was lost.
#[derive(Debug, thiserror::Error)]
pub(super) enum ChannelError {
    #[error("{step}: {cause}{}", advice(cause))]
    Io { step: DialPhase, cause: io::Error },
    #[error("{}", Error::Denied(*.0))]
    Denied(Denial),
    #[error("{}", Error::Impostor)]
    Impostor,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum DialPhase {
    #[error("while making the TCP connection")]
    Connecting,
    #[error("in the handshake")]
    Handshake,
    #[error("on the control channel")]
    Open,
}

impl ChannelError {
    /// Whether a token or an address's secret is missing or wrong.
    pub const fn is_about_key(&self) -> bool {
        matches!(self, Self::Impostor) || matches!(self, Self::Denied(it) if it.is_about_key())
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::ConnectionRefused => {
            "; nothing listens there: the peer has exited, or listens on another address (by \
             default, on loopback only)"
        }
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::TimedOut => {
            "; check the peer's machine, and the links, routes and firewalls on the way"
        }
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => {
            "; the peer has probably exited"
        }
        _ if cause.raw_os_error() == Some(libc::EMFILE) => "; raise `ulimit -n`",
        _ => "",
    }
}

pub(super) struct Dial {
    pub path: Path,
    dialler: Dialler,
}

impl Dial {
    pub fn new(
        context: &NetContext,
        token: Token,
        to: SocketAddr,
        credentials: Credentials,
    ) -> Result<Self, ChannelError> {
        let begin = || {
            let (dialler, hello) = Dialler::new(credentials, random_bytes()?);
            let stream = Uninherited::open(|| TcpStream::connect(to))?;
            let mut path = Path::new(stream, to, context.timeout)?;
            path.watch(&context.registry, token)?;
            path.send(&hello);
            Ok(Self { path, dialler })
        };
        begin().map_err(|cause| ChannelError::Io { step: DialPhase::Connecting, cause })
    }

    pub const fn step(&self) -> DialPhase {
        if self.path.is_connected() { DialPhase::Handshake } else { DialPhase::Connecting }
    }

    /// Takes the handshake as far as it can go without blocking. `channel` is this side's number for the channel.
    pub fn advance(&mut self, channel: u64) -> Result<Option<Agreement>, ChannelError> {
        self.path.flush();
        let step = self.step();
        while let Some(frame) =
            self.path.receive().map_err(|cause| ChannelError::Io { step, cause })?
        {
            match self.dialler.receive(&frame, channel) {
                Ok(handshake::Reaction::Send(proof)) => self.path.send(&proof),
                Ok(handshake::Reaction::Done(agreement)) => return Ok(Some(agreement)),
                Err(Error::Denied(denial)) => return Err(ChannelError::Denied(denial)),
                Err(Error::Impostor) => return Err(ChannelError::Impostor),
                Err(_) => return Err(ChannelError::Io { step, cause: malformed() }),
            }
        }
        Ok(None)
    }
}
