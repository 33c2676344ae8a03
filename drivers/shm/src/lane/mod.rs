//! The states of one end of a lane, from its opening to its close.
//!
//! Each end listens on a socket, and also dials the other end to send its files. Neither waits for
//! an answer: it accepts the other's connection when it first needs it.
//!
//! - [`listener`] accepts the peer's connection.
//! - [`connected`] does the work of a lane whose ends have met.
//! - [`sender`] and [`receiver`] write and read messages, and [`copy_tuner`] chooses how to copy
//!   them.
//! - [`mapped_regions`] has the peer's regions that this process has mapped.

pub(crate) mod connected;
mod copy_tuner;
pub(crate) mod listener;
mod mapped_regions;
mod receiver;
mod sender;

use crate::address::Address;
use crate::error::{Error, during};
use crate::exports::Exports;
use crate::imports::Imports;
use crate::lane::connected::{ConnectedLane, LocalHalf};
use crate::lane::listener::LaneListener;
use crate::lane::mapped_regions::MappedRegions;
use crate::lane::receiver::Receiver;
use crate::lane::sender::Sender;
use crate::responder::ServedSocket;
use crate::shared::outbox::Outbox;
use crate::sys::identity::{ProcessIdentity, process_at};
use crate::sys::mapping::Mapped;
use crate::sys::pull::Process;
use crate::sys::socket::{self, SocketSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use tidewire_core::driver::Cause;

/// One end of a lane. It has an explicit tag, which is cheaper to test than one that the compiler
/// folds into the fields of a connected lane.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "a box would cost the data path a load")]
pub(crate) enum Lane {
    Connected(ConnectedLane),
    Closed,
    Open(LaneListener),
    /// This end has dialled the peer with this identity, and has yet to accept the peer's
    /// connection.
    Connecting(LaneListener, LocalHalf, ProcessIdentity),
    /// The lane has failed, and the failure has yet to be reported.
    Failing(Cause),
    Failed,
}

impl Lane {
    /// Sends this side's files to the peer, and begins to answer the peer's requests for regions.
    pub fn dial(
        listener: &LaneListener,
        peer: &Address,
        (ready, exports): (BorrowedFd, &Exports),
        sockets: &Arc<SocketSet>,
        (mappings_max, may_lend): (usize, bool),
    ) -> Result<LocalHalf, Error> {
        let ours = listener.address();
        let socket = socket::dial(peer.name).map_err(during("reach the peer's lane"))?;
        // Once the peer has closed its lane, anybody can take the name.
        if !ours.identity.is_peer_at(&peer.identity, socket.as_fd()) {
            return Err(Error::Impostor);
        }
        let (outbox, outbox_file) =
            Mapped::<Outbox>::create().map_err(during("make a lane's outbox"))?;
        let receiver = Receiver::new(process_at(socket.as_fd()).and_then(Process::if_readable));
        outbox.can_pull.0.store(receiver.pulls().into(), SeqCst);
        sockets
            .add(listener.as_fd(), ours.lane)
            .and_then(|()| sockets.add_for_hang_up(socket.as_fd(), ours.lane))
            .map_err(during("watch a lane's sockets"))?;
        let dialled = ServedSocket::new(&exports.responder, socket)?;
        let files = [ready, exports.directory_file.as_fd(), outbox_file.as_fd()];
        socket::send(dialled.as_fd(), &peer.token, &files).map_err(during("greet the peer"))?;
        let (regions, sockets) = (MappedRegions::new(peer.slot_mask), sockets.clone());
        let sender = Sender::new(may_lend);
        Ok(LocalHalf {
            dialled,
            outbox,
            sender,
            receiver,
            regions,
            sockets,
            peer_lane: peer.lane,
            mappings_max,
        })
    }

    /// Handles whatever the lane's sockets hold. A lane that is still connecting leaves wake-ups in
    /// its socket, so it can be serviced while the rail is armed.
    pub fn service(&mut self, sockets: &SocketSet, imports: &mut Imports) {
        let (listener, half, peer) = match self {
            Self::Connected(connected) => return connected.service(imports),
            Self::Connecting(listener, half, peer) => (listener, half, peer),
            _ => return,
        };
        // This is checked first, since a peer may connect, send messages and hang up at any time.
        let has_hung_up = socket::has_hung_up(half.dialled.as_fd());
        let accepted = match listener.accept_peer(peer, sockets) {
            Ok(Some(accepted)) => accepted,
            Ok(None) if !has_hung_up => return,
            Ok(None) => return self.end(Self::Failing(Cause::Stopped)),
            Err(_) => return self.end(Self::Failing(Cause::Device)),
        };
        if let Self::Connecting(_, half, _) =
            std::mem::replace(self, Self::Failing(Cause::BadResponse))
            && let Some(connected) = ConnectedLane::join(half, accepted, imports)
        {
            *self = Self::Connected(connected);
        }
    }

    /// Tells the peer that this end takes nothing more, and frees all that it holds.
    pub fn end(&mut self, next: Self) {
        if let Self::Connecting(_, half, _) = self {
            half.outbox.closed.0.store(1, SeqCst);
        }
        *self = next;
    }
}
