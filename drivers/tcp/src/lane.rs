//! One lane, from its opening until it breaks.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU8;

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result as Io};
use tidewire_channel::lane::tcp::Ticket;
use tidewire_core::driver::{Destination, LaneId, Message, Payload, Received, Refusal};
use tidewire_core::memory::Memory;
use tidewire_fork::Uninherited;

use crate::error::{SocketFailure, Step};
use crate::handshake::Handshake;
use crate::poller::{PollKey, Poller};
use crate::receive::{FrameReceiver, ReadBuffer};
use crate::send::SendBuffer;
use crate::socket::Socket;

enum LaneState {
    Handshake(Box<Handshake>),
    Connected(Connected),
    /// The lane has failed. It holds the failure until that has been reported.
    Broken(Option<SocketFailure>),
}

struct Connected {
    socket: Socket,
    may_have_input: bool,
    wants_room: bool,
    is_holding: bool,
    /// Why sending failed. The lane breaks once the whole messages that have arrived are read.
    send_error: Option<Errno>,
}

/// Where a delayed acknowledgement waits for an answer to share its packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AckDelay {
    No,
    /// It waits in the kernel, which sends it in the end even if the rail is never polled again.
    InKernel,
    /// It waits in the lane's send buffer, which saves a system call.
    InSendBuffer,
}

/// What a lane has to report to the rail.
pub(crate) enum LaneEvent {
    Finished(u16),
    /// The lane has taken the read buffer, and filled it.
    Input,
    /// The lane has taken the read buffer, and more of its announced message may have arrived.
    More,
    Broken(SocketFailure),
}

pub(crate) struct Lane<M> {
    id: LaneId,
    is_connected: bool,
    peer: Option<SocketAddr>,
    state: LaneState,
    send_buffer: SendBuffer<M>,
    receiver: FrameReceiver,
}

/// Set-up, timers and failure.
impl<M: Memory + Clone> Lane<M> {
    pub fn new(own: Ticket) -> std::io::Result<Self> {
        let (state, send_buffer) =
            (LaneState::Handshake(Box::new(Handshake::new(own))), SendBuffer::new()?);
        let receiver = FrameReceiver::default();
        Ok(Self { id: own.lane, is_connected: false, peer: None, state, send_buffer, receiver })
    }

    /// Whether it has been given the peer's ticket.
    pub const fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// The other end of its connection, once either side has dialled.
    pub const fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// Whether this is its own ticket.
    pub fn has(&self, ticket: Ticket) -> bool {
        matches!(&self.state, LaneState::Handshake(handshake) if handshake.has(ticket))
    }

    pub fn connect(
        &mut self,
        peer: Ticket,
        listener: Option<SocketAddr>,
        poller: &Poller,
    ) -> Result<(), SocketFailure> {
        (self.is_connected, self.peer) = (true, listener.or(self.peer));
        if let LaneState::Handshake(handshake) = &mut self.state {
            match handshake.begin(peer, listener, poller) {
                Ok(()) => self.advance_handshake(poller),
                Err(failure) => self.fail(failure),
            }
        }
        if let LaneState::Broken(failure) = &mut self.state {
            return Err(failure.take().unwrap_or(SocketFailure(Step::Greet, Errno::CONNRESET)));
        }
        Ok(())
    }

    pub fn admit(&mut self, fd: Uninherited<OwnedFd>, ticket: Ticket, poller: &Poller) {
        if let LaneState::Handshake(handshake) = &mut self.state
            && handshake.expects(ticket)
            && let Ok(socket) = Socket::adopt(fd, poller, PollKey::Lane(self.id), EventFlags::IN)
        {
            self.peer = socket.peer();
            handshake.admit(socket);
            self.advance_handshake(poller);
        }
    }

    fn advance_handshake(&mut self, poller: &Poller) {
        let LaneState::Handshake(handshake) = &mut self.state else { return };
        match handshake.advance(poller) {
            Ok(None) => {}
            Ok(Some(socket)) => {
                self.state = LaneState::Connected(Connected {
                    socket,
                    may_have_input: false,
                    wants_room: false,
                    is_holding: false,
                    send_error: None,
                });
                self.send(false);
            }
            Err(failure) => self.fail(failure),
        }
    }

    pub fn wants_tick(&self) -> bool {
        let is_waiting =
            matches!(self.state, LaneState::Handshake(_)) && !self.send_buffer.is_empty();
        is_waiting || self.send_buffer.has_spare_pages()
    }

    pub fn tick(&mut self, timeout_ticks: u32) {
        if let LaneState::Handshake(handshake) = &mut self.state
            && !self.send_buffer.is_empty()
            && let Err(failure) = handshake.tick(timeout_ticks)
        {
            self.fail(failure);
        }
        self.send_buffer.trim();
    }

    pub fn withdraw(&mut self, cells: &[AtomicU8]) {
        if self.send_buffer.withdraw(cells).is_err() {
            self.fail(SocketFailure(Step::Send, Errno::FAULT));
        }
    }

    fn fail(&mut self, failure: SocketFailure) {
        self.state = LaneState::Broken(Some(failure));
        self.send_buffer.clear();
    }
}

/// The data path.
impl<M: Memory + Clone> Lane<M> {
    pub fn post(&mut self, header: &[u8], payload: &Payload<'_, M>) -> Result<(), Refusal> {
        if !self.is_connected || matches!(self.state, LaneState::Broken(_)) {
            return Err(Refusal::Full);
        }
        self.send_buffer.post(header, payload)
    }

    /// Sends what is posted, unless the socket is known to be full. Messages without a payload wait
    /// for the next doorbell if `delay` says so.
    pub fn ring(&mut self, delay: AckDelay) {
        let LaneState::Connected(stream @ Connected { wants_room: false, .. }) = &mut self.state
        else {
            return;
        };
        match if self.send_buffer.has_payload() { AckDelay::No } else { delay } {
            _ if self.send_buffer.is_empty() => {
                if std::mem::take(&mut stream.is_holding) {
                    stream.socket.push();
                }
            }
            AckDelay::InSendBuffer => {}
            delay => self.send(delay == AckDelay::InKernel),
        }
    }

    pub fn push(&mut self) {
        self.ring(AckDelay::No);
    }

    fn send(&mut self, is_held: bool) {
        let LaneState::Connected(stream) = &mut self.state else { return };
        if self.send_buffer.is_empty() || stream.send_error.is_some() {
            return;
        }
        stream.is_holding = is_held;
        let sent = self.send_buffer.send(&stream.socket, is_held).and_then(|()| {
            let wanted_room =
                std::mem::replace(&mut stream.wants_room, !self.send_buffer.is_empty());
            if wanted_room == stream.wants_room {
                return Ok(());
            }
            stream.socket.watch(PollKey::Lane(self.id), stream.wants_room)
        });
        stream.send_error = sent.err();
        stream.may_have_input |= sent.is_err();
    }

    /// Notes that the lane's socket is ready.
    pub fn wake(&mut self, flags: EventFlags, poller: &Poller) {
        let LaneState::Connected(stream) = &mut self.state else {
            return self.advance_handshake(poller);
        };
        stream.may_have_input |= flags != EventFlags::OUT;
        if flags.contains(EventFlags::OUT) {
            self.send(false);
        }
    }

    /// Whether the lane waits only for its next message, so that reading it without epoll is safe
    /// and raises no event if there is none.
    pub fn is_between_messages(&self) -> bool {
        matches!(self.state, LaneState::Connected(Connected { wants_room: false, .. }))
            && self.receiver.payload_bytes().is_none()
    }

    /// Takes its socket off the poller's list, or puts it back.
    pub fn set_watched(&mut self, is_watched: bool) {
        let LaneState::Connected(stream) = &mut self.state else { return };
        if !is_watched {
            stream.socket.unwatch();
        } else if let Err(errno) = stream.socket.watch(PollKey::Lane(self.id), stream.wants_room) {
            self.fail(SocketFailure(Step::Receive, errno));
        }
    }

    pub const fn has_event(&self) -> bool {
        match &self.state {
            LaneState::Handshake(_) => false,
            LaneState::Connected(stream) => {
                stream.may_have_input || self.send_buffer.has_finished()
            }
            LaneState::Broken(failure) => failure.is_some(),
        }
    }

    /// Takes the lane's next event. No lane may be holding the read buffer.
    pub fn take_event(&mut self, read_buffer: &mut ReadBuffer) -> Option<LaneEvent> {
        if self.send_buffer.has_finished() {
            return Some(LaneEvent::Finished(self.send_buffer.take_finished()));
        }
        let stream = match &mut self.state {
            LaneState::Handshake(_) => return None,
            LaneState::Connected(stream) => stream,
            LaneState::Broken(failure) => return failure.take().map(LaneEvent::Broken),
        };
        if !std::mem::take(&mut stream.may_have_input) {
            return None;
        }
        if self.receiver.payload_bytes().is_some() && stream.send_error.is_none() {
            return Some(LaneEvent::More);
        }
        let filled = match self.receiver.payload_bytes() {
            None => self.receiver.fill(&stream.socket, read_buffer),
            Some(_) => Ok(false),
        };
        // A lane that cannot send reads on until there is nothing, whatever epoll says.
        let filled = match (filled, stream.send_error) {
            (Ok(false), Some(errno)) => Err(errno),
            _ => filled,
        };
        stream.may_have_input = stream.send_error.is_some();
        self.check_read(filled)?.then_some(LaneEvent::Input)
    }

    /// Finds the next message in the read buffer, which this lane holds, and returns its payload's
    /// length.
    pub fn advance(&mut self, read_buffer: &mut ReadBuffer) -> Option<u32> {
        let LaneState::Connected(_) = self.state else { return None };
        let advanced = self.receiver.advance(read_buffer);
        self.check_read(advanced)
            .filter(|&has_message| has_message)
            .and(self.receiver.payload_bytes())
    }

    pub fn message(&self) -> Option<Message> {
        self.receiver.message()
    }

    /// Receives the announced message. On a broken lane the message stays partial for ever.
    pub fn receive(
        &mut self,
        read_buffer: &mut ReadBuffer,
        destination: Destination<'_, M>,
    ) -> Received {
        let LaneState::Connected(stream) = &self.state else { return Received::Partial };
        let received = self.receiver.receive(&stream.socket, read_buffer, destination);
        self.check_read(received).unwrap_or(Received::Partial)
    }

    /// Breaks the lane if reading has failed. A failure to send came first, and says more.
    fn check_read<T>(&mut self, read: Io<T>) -> Option<T> {
        if let (&Err(errno), LaneState::Connected(stream)) = (&read, &self.state) {
            let sending = stream.send_error.map(|errno| SocketFailure(Step::Send, errno));
            self.fail(sending.unwrap_or(SocketFailure(Step::Receive, errno)));
        }
        read.ok()
    }
}
