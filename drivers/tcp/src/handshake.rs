//! The handshake by which two lanes come to share one connection, as
//! [`tidewire_channel::lane::tcp`] describes it.

use std::mem::replace;
use std::net::SocketAddr;

use rustix::io::{Errno, Result as Io};
use tidewire_channel::lane::tcp::{TRY_AGAIN, Ticket};

use crate::error::{PROTOCOL_ERROR, SocketFailure, Step};
use crate::poller::{PollKey, Poller};
use crate::socket::Socket;

enum HandshakePhase {
    /// Neither side has dialled.
    Waiting,
    /// The peer has dialled and said hello.
    Greeted(Socket),
    /// This side has dialled, and says hello once it is connected.
    Dialling(Socket),
    /// This side has said hello, and has received these bytes of the answer.
    AwaitingAnswer(Socket, heapless::Vec<u8, { Ticket::BYTES }>),
}

/// A lane that has no connection yet.
pub(crate) struct Handshake {
    own: Ticket,
    peer: Option<Ticket>,
    /// The peer's listener, if this side dials.
    listener: Option<SocketAddr>,
    phase: HandshakePhase,
    ticks: u32,
}

impl Handshake {
    pub const fn new(own: Ticket) -> Self {
        Self { own, peer: None, listener: None, phase: HandshakePhase::Waiting, ticks: 0 }
    }

    /// Whether this is the lane's own ticket.
    pub fn has(&self, ticket: Ticket) -> bool {
        self.own == ticket
    }

    /// Takes the peer's ticket, and dials its `listener` if there is one.
    pub fn begin(
        &mut self,
        peer: Ticket,
        listener: Option<SocketAddr>,
        poller: &Poller,
    ) -> Result<(), SocketFailure> {
        (self.peer, self.listener) = (Some(peer), listener);
        self.dial(poller)
    }

    fn dial(&mut self, poller: &Poller) -> Result<(), SocketFailure> {
        if let Some(listener) = self.listener {
            let socket = Socket::dial(listener, poller, PollKey::Lane(self.own.lane));
            self.phase =
                HandshakePhase::Dialling(socket.map_err(|errno| SocketFailure(Step::Dial, errno))?);
        }
        Ok(())
    }

    /// Whether this is the lane's ticket, and no connection has presented it before.
    pub fn expects(&self, ticket: Ticket) -> bool {
        self.has(ticket) && matches!(self.phase, HandshakePhase::Waiting)
    }

    pub fn admit(&mut self, socket: Socket) {
        self.phase = HandshakePhase::Greeted(socket);
    }

    /// Takes the handshake as far as it can go now. Returns the lane's connection once there is
    /// one, and fails once there can be none.
    pub fn advance(&mut self, poller: &Poller) -> Result<Option<Socket>, SocketFailure> {
        let greeting = |errno| SocketFailure(Step::Greet, errno);
        self.phase = match (replace(&mut self.phase, HandshakePhase::Waiting), self.peer) {
            (HandshakePhase::Greeted(socket), Some(peer)) => {
                return send_ticket(&socket, peer).map(|()| Some(socket)).map_err(greeting);
            }
            // The peer has dialled early, and must now wait for an answer in silence.
            (HandshakePhase::Greeted(socket), None) => {
                match socket.read(&mut [0]).map_err(greeting)? {
                    0 => HandshakePhase::Greeted(socket),
                    _ => return Err(greeting(PROTOCOL_ERROR)),
                }
            }
            (HandshakePhase::Dialling(mut socket), Some(peer)) => {
                match send_ticket(&socket, peer) {
                    Err(Errno::AGAIN) => HandshakePhase::Dialling(socket),
                    sent => {
                        sent.and_then(|()| socket.watch(PollKey::Lane(self.own.lane), false))
                            .map_err(|errno| SocketFailure(Step::Dial, errno))?;
                        HandshakePhase::AwaitingAnswer(socket, heapless::Vec::new())
                    }
                }
            }
            (HandshakePhase::AwaitingAnswer(socket, mut answer), _) => {
                let more = &mut [0; Ticket::BYTES][answer.len()..];
                let count = socket.read(more).map_err(greeting)?;
                answer.extend(more[..count].iter().copied());
                match Ticket::decode(&answer) {
                    Err(_) if answer == TRY_AGAIN => return self.dial(poller).map(|()| None),
                    Err(_) if TRY_AGAIN.starts_with(&answer) => {
                        HandshakePhase::AwaitingAnswer(socket, answer)
                    }
                    Ok(None) => HandshakePhase::AwaitingAnswer(socket, answer),
                    Ok(Some(ticket)) if self.has(ticket) => return Ok(Some(socket)),
                    _ => return Err(greeting(PROTOCOL_ERROR)),
                }
            }
            (phase, _) => phase,
        };
        Ok(None)
    }

    /// Counts a timer tick during which work has waited, and fails once the timeout has passed.
    pub fn tick(&mut self, timeout_ticks: u32) -> Result<(), SocketFailure> {
        self.ticks += 1;
        let step = if matches!(self.phase, HandshakePhase::Dialling(_)) {
            Step::Dial
        } else {
            Step::Greet
        };
        if self.ticks < timeout_ticks { Ok(()) } else { Err(SocketFailure(step, Errno::TIMEDOUT)) }
    }
}

fn send_ticket(socket: &Socket, ticket: Ticket) -> Io<()> {
    match socket.write(&ticket.encode(), false)? {
        Ticket::BYTES => Ok(()),
        0 => Err(Errno::AGAIN),
        _ => Err(Errno::NOBUFS),
    }
}
