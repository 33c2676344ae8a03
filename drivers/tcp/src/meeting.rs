//! How two lanes come to share one connection, as [`wire`](crate::wire) describes it.

use std::mem::take;

use rustix::io::{Errno, Result as Io};

use crate::error::{GARBAGE, Step, Trouble};
use crate::poller::{Poller, Token};
use crate::socket::Socket;
use crate::wire::{Address, Ticket};

/// A connection on which a hello is expected.
pub(crate) struct Caller {
    pub socket: Socket,
    hello: [u8; Ticket::HELLO_BYTES],
    filled: usize,
}

impl Caller {
    pub const fn new(socket: Socket) -> Self {
        Self { socket, hello: [0; _], filled: 0 }
    }

    /// Reads towards the end of a hello, and no further.
    pub fn hear(&mut self) -> Io<Option<Ticket>> {
        self.filled += self.socket.read(&mut self.hello[self.filled..])?;
        let ticket = Ticket::from_hello(&self.hello[..self.filled]);
        self.filled %= Ticket::HELLO_BYTES;
        ticket.or(Err(GARBAGE))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// This side has dialled, and says hello once it is connected.
    Dialling,
    /// The peer has dialled and said hello.
    Greeted,
    /// This side has said hello, and waits for the peer's.
    Listening,
}

/// A connection that may become the lane's.
struct Candidate {
    caller: Caller,
    stage: Stage,
}

impl Candidate {
    /// Returns whether this is the lane's connection.
    fn advance(&mut self, own: &Address, peer: &Address) -> Result<bool, Trouble> {
        let greeting = |errno| Trouble(Step::Greet, errno);
        let say = |socket: &Socket| match socket.write(&peer.ticket.hello(), false)? {
            Ticket::HELLO_BYTES => Ok(()),
            0 => Err(Errno::AGAIN),
            _ => Err(Errno::NOBUFS),
        };
        match self.stage {
            Stage::Dialling => match say(&self.caller.socket) {
                Err(Errno::AGAIN) => return Ok(false),
                said => said
                    .and_then(|()| self.caller.socket.watch(Token::Lane(own.ticket.lane), false))
                    .map_err(|errno| Trouble(Step::Dial, errno))?,
            },
            Stage::Greeted => {
                say(&self.caller.socket).map_err(greeting)?;
                if own.leads(peer) {
                    return Ok(true);
                }
            }
            Stage::Listening => match self.caller.hear().map_err(greeting)? {
                None => {}
                Some(ticket) if ticket != own.ticket => return Err(greeting(GARBAGE)),
                Some(_) if own.leads(peer) => {
                    return say(&self.caller.socket).map(|()| true).map_err(greeting);
                }
                Some(_) => return Ok(true),
            },
        }
        self.stage = Stage::Listening;
        Ok(false)
    }
}

/// A lane that has no connection yet.
pub(crate) struct Meeting {
    own: Address,
    peer: Option<Address>,
    dialled: Option<Candidate>,
    accepted: Option<Candidate>,
    is_ticket_spent: bool,
    /// What ended the first candidate that has ended.
    trouble: Option<Trouble>,
    ticks: u32,
}

impl Meeting {
    pub const fn new(own: Address) -> Self {
        let (dialled, accepted) = (None, None);
        Self { own, peer: None, dialled, accepted, is_ticket_spent: false, trouble: None, ticks: 0 }
    }

    pub const fn own(&self) -> &Address {
        &self.own
    }

    pub fn begin(&mut self, peer: Address, poller: &Poller) {
        self.peer = Some(peer);
        if self.own.dials(&peer) {
            match Socket::dial(peer.socket, poller, Token::Lane(self.own.ticket.lane)) {
                Ok(socket) => {
                    let caller = Caller::new(socket);
                    self.dialled = Some(Candidate { caller, stage: Stage::Dialling });
                }
                Err(errno) => self.trouble = Some(Trouble(Step::Dial, errno)),
            }
        }
    }

    /// Takes a caller who has shown `ticket`, if that is the first to show the right one.
    pub fn admit(&mut self, mut caller: Caller, ticket: Ticket) -> bool {
        let is_due = ticket == self.own.ticket && !self.is_ticket_spent;
        let is_admitted = is_due && caller.socket.watch(Token::Lane(ticket.lane), false).is_ok();
        if is_admitted {
            self.accepted = Some(Candidate { caller, stage: Stage::Greeted });
            self.is_ticket_spent = true;
        }
        is_admitted
    }

    /// Goes as far as it can. Returns the lane's connection once there is one, and fails once there
    /// can be none.
    pub fn advance(&mut self) -> Result<Option<Socket>, Trouble> {
        let Some(peer) = &self.peer else {
            // The peer has dialled early, and must now wait for an answer in silence.
            let heard = self.accepted.as_ref().map(|early| early.caller.socket.read(&mut [0]));
            return match heard {
                None | Some(Ok(0)) => Ok(None),
                Some(other) => Err(Trouble(Step::Greet, other.err().unwrap_or(GARBAGE))),
            };
        };
        for slot in [&mut self.accepted, &mut self.dialled] {
            match slot.as_mut().map(|candidate| candidate.advance(&self.own, peer)) {
                None | Some(Ok(false)) => {}
                Some(Ok(true)) => return Ok(take(slot).map(|chosen| chosen.caller.socket)),
                Some(Err(trouble)) => {
                    (*slot, self.trouble) = (None, self.trouble.or(Some(trouble)))
                }
            }
        }
        let is_expected = peer.dials(&self.own) && !self.is_ticket_spent;
        let has_hope = is_expected || self.dialled.is_some() || self.accepted.is_some();
        self.trouble.filter(|_| !has_hope).map_or(Ok(None), Err)
    }

    /// Counts a tick for which work has waited, and fails at the last.
    pub fn tick(&mut self, timeout_ticks: u32) -> Result<(), Trouble> {
        self.ticks += 1;
        if self.ticks < timeout_ticks {
            return Ok(());
        }
        let is_dialling = self.dialled.as_ref().is_some_and(|own| own.stage == Stage::Dialling);
        let step = if is_dialling { Step::Dial } else { Step::Greet };
        Err(self.trouble.unwrap_or(Trouble(step, Errno::TIMEDOUT)))
    }
}
