//! The socket at which a lane listens for its peer. Anybody on the machine can connect to it.

use crate::address::{Address, LaneToken};
use crate::sys::identity::ProcessIdentity;
use crate::sys::random;
use crate::sys::socket::{self, BACKLOG, Files, Socket, SocketSet};
use rustix::io::{Errno, Result};
use std::os::fd::{AsFd, BorrowedFd};
use tidewire_core::driver::LaneId;

/// How many accepted connections may wait for their token at a time. The real peer's connection
/// lacks it only between two system calls.
const PENDING_MAX: usize = 4;

pub(crate) struct LaneListener {
    address: Address,
    socket: Socket,
    pending: heapless::Vec<Socket, PENDING_MAX>,
}

/// The peer's socket, and the descriptors that came with the token.
pub(crate) type Accepted = (Socket, Files);

impl LaneListener {
    pub fn open(identity: ProcessIdentity, lane: LaneId, slot_mask: u16) -> Result<Self> {
        let (name, token) = (u64::from_ne_bytes(random()?), random()?);
        let address = Address { identity, name, token, lane, slot_mask };
        Ok(Self { address, socket: socket::listen(name)?, pending: heapless::Vec::new() })
    }

    pub const fn address(&self) -> &Address {
        &self.address
    }

    /// Accepts connections until one comes from the process `peer` and presents the token. The
    /// others are closed, and are sent nothing.
    pub fn accept_peer(
        &mut self,
        peer: &ProcessIdentity,
        sockets: &SocketSet,
    ) -> Result<Option<Accepted>> {
        for socket in std::mem::take(&mut self.pending) {
            if let Some(accepted) = self.read_token(socket) {
                return Ok(Some(accepted));
            }
        }
        for _ in 0..=BACKLOG {
            let socket = match socket::accept(self.socket.as_fd()) {
                Err(Errno::AGAIN) => break,
                Err(Errno::CONNABORTED) => continue,
                accepted => accepted?,
            };
            if self.address.identity.is_peer_at(peer, socket.as_fd()) {
                sockets.add(socket.as_fd(), self.address.lane)?;
                if let Some(accepted) = self.read_token(socket) {
                    return Ok(Some(accepted));
                }
            }
        }
        Ok(None)
    }

    fn read_token(&mut self, socket: Socket) -> Option<Accepted> {
        let mut buffer = LaneToken::default();
        let Some((token, files)) = socket::receive(socket.as_fd(), &mut buffer).ok()? else {
            if self.pending.is_full() {
                self.pending.remove(0);
            }
            _ = self.pending.push(socket);
            return None;
        };
        // The tokens are compared as numbers, so the time taken does not tell where they differ.
        let presented = u128::from_ne_bytes(token.try_into().ok()?);
        (presented == u128::from_ne_bytes(self.address.token)).then_some((socket, files))
    }
}

impl AsFd for LaneListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
