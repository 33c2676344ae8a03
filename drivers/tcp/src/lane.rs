//! One lane, from its opening until it breaks.

use std::net::SocketAddr;
use std::ops::Range;

use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result as Io};
use tidewire_core::driver::{Destination, LaneId, Message, Payload, Received, Refusal};

use crate::error::{Step, Trouble};
use crate::inbox::{Inbox, Intake};
use crate::meeting::{Caller, Meeting};
use crate::memory::Direct;
use crate::outbox::Outbox;
use crate::poller::{Poller, Token};
use crate::socket::Socket;
use crate::wire::{Address, Ticket};

enum State {
    Meeting(Box<Meeting>),
    Joined(Stream),
    /// Holds the trouble until it has been reported.
    Broken(Option<Trouble>),
}

struct Stream {
    socket: Socket,
    may_have_input: bool,
    wants_room: bool,
    is_holding: bool,
    /// Why sending failed. The lane breaks once the whole messages that have arrived are read.
    send_error: Option<Errno>,
}

/// What a lane has for the driver.
pub(crate) enum News {
    Finished(u16),
    /// It has taken the intake, and filled it.
    Input,
    /// It has taken the intake, and there is more of its message.
    More,
    Broken(Trouble),
}

pub(crate) struct Lane<M> {
    id: LaneId,
    peer: Option<SocketAddr>,
    state: State,
    outbox: Outbox<M>,
    inbox: Inbox,
}

/// Setting up, and keeping house.
impl<M: Direct> Lane<M> {
    pub fn new(own: Address) -> std::io::Result<Self> {
        let (state, outbox) = (State::Meeting(Box::new(Meeting::new(own))), Outbox::new()?);
        Ok(Self { id: own.ticket.lane, peer: None, state, outbox, inbox: Inbox::default() })
    }

    /// The peer's listener, once the lane has been told.
    pub const fn peer(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// Whether this lane's own ticket is in `address`.
    pub fn is_at(&self, address: &Address) -> bool {
        matches!(&self.state, State::Meeting(meeting) if meeting.own().ticket.secret == address.ticket.secret)
    }

    pub fn connect(&mut self, peer: Address, poller: &Poller) -> Result<(), Trouble> {
        self.peer = Some(peer.socket);
        if let State::Meeting(meeting) = &mut self.state {
            meeting.begin(peer, poller);
            self.meet();
        }
        if let State::Broken(trouble) = &mut self.state {
            return Err(trouble.take().unwrap_or(Trouble(Step::Greet, Errno::CONNRESET)));
        }
        Ok(())
    }

    pub fn admit(&mut self, caller: Caller, ticket: Ticket) {
        if let State::Meeting(meeting) = &mut self.state
            && meeting.admit(caller, ticket)
        {
            self.meet();
        }
    }

    fn meet(&mut self) {
        let State::Meeting(meeting) = &mut self.state else { return };
        match meeting.advance() {
            Ok(None) => {}
            Ok(Some(socket)) => {
                self.state = State::Joined(Stream {
                    socket,
                    may_have_input: false,
                    wants_room: false,
                    is_holding: false,
                    send_error: None,
                });
                self.send(false);
            }
            Err(trouble) => self.fail(trouble),
        }
    }

    pub fn wants_tick(&self) -> bool {
        let is_waiting = matches!(self.state, State::Meeting(_)) && !self.outbox.is_empty();
        is_waiting || self.outbox.is_swollen()
    }

    pub fn tick(&mut self, timeout_ticks: u32) {
        if let State::Meeting(meeting) = &mut self.state
            && !self.outbox.is_empty()
            && let Err(trouble) = meeting.tick(timeout_ticks)
        {
            self.fail(trouble);
        }
        self.outbox.trim();
    }

    pub fn withdraw(&mut self, addresses: &Range<usize>) {
        if self.outbox.withdraw(addresses).is_err() {
            self.fail(Trouble(Step::Send, Errno::FAULT));
        }
    }

    fn fail(&mut self, trouble: Trouble) {
        self.state = State::Broken(Some(trouble));
        self.outbox.clear();
    }
}

/// The data path.
impl<M: Direct> Lane<M> {
    pub fn post(&mut self, header: &[u8], payload: &Payload<'_, M>) -> Result<(), Refusal> {
        if self.peer.is_none() || matches!(self.state, State::Broken(_)) {
            return Err(Refusal::Full);
        }
        self.outbox.post(header, payload)
    }

    /// Sends what is posted, unless the socket is known to be full. With `may_hold`, bare messages
    /// wait in the kernel for the next ring or [`push`](Self::push).
    pub fn ring(&mut self, may_hold: bool) {
        if self.outbox.is_empty() {
            self.push();
        } else if matches!(self.state, State::Joined(Stream { wants_room: false, .. })) {
            self.send(may_hold && !self.outbox.has_payload());
        }
    }

    pub fn push(&mut self) {
        if let State::Joined(stream) = &mut self.state
            && std::mem::take(&mut stream.is_holding)
        {
            stream.socket.push();
        }
    }

    fn send(&mut self, is_held: bool) {
        let State::Joined(stream) = &mut self.state else { return };
        if self.outbox.is_empty() || stream.send_error.is_some() {
            return;
        }
        stream.is_holding = is_held;
        let sent = self.outbox.send(&stream.socket, is_held).and_then(|()| {
            let wanted_room = std::mem::replace(&mut stream.wants_room, !self.outbox.is_empty());
            if wanted_room == stream.wants_room {
                return Ok(());
            }
            stream.socket.watch(Token::Lane(self.id), stream.wants_room)
        });
        stream.send_error = sent.err();
        stream.may_have_input |= sent.is_err();
    }

    /// Takes in that one of its sockets is ready.
    pub fn wake(&mut self, flags: EventFlags) {
        let State::Joined(stream) = &mut self.state else { return self.meet() };
        stream.may_have_input |= flags != EventFlags::OUT;
        if flags.contains(EventFlags::OUT) {
            self.send(false);
        }
    }

    /// Whether it waits for nothing but its next message, for which it can look by itself, with no
    /// event if there is none.
    pub fn is_between_messages(&self) -> bool {
        matches!(self.state, State::Joined(Stream { wants_room: false, .. }))
            && self.inbox.payload_bytes().is_none()
    }

    /// Takes its socket off the poller's list, or puts it back.
    pub fn set_watched(&mut self, is_watched: bool) {
        let State::Joined(stream) = &mut self.state else { return };
        if !is_watched {
            stream.socket.unwatch();
        } else if let Err(errno) = stream.socket.watch(Token::Lane(self.id), stream.wants_room) {
            self.fail(Trouble(Step::Receive, errno));
        }
    }

    pub const fn has_news(&self) -> bool {
        match &self.state {
            State::Meeting(_) => false,
            State::Joined(stream) => stream.may_have_input || self.outbox.has_finished(),
            State::Broken(trouble) => trouble.is_some(),
        }
    }

    /// The intake must be free.
    pub fn news(&mut self, intake: &mut Intake) -> Option<News> {
        if self.outbox.has_finished() {
            return Some(News::Finished(self.outbox.take_finished()));
        }
        let stream = match &mut self.state {
            State::Meeting(_) => return None,
            State::Joined(stream) => stream,
            State::Broken(trouble) => return trouble.take().map(News::Broken),
        };
        if !std::mem::take(&mut stream.may_have_input) {
            return None;
        }
        if self.inbox.payload_bytes().is_some() && stream.send_error.is_none() {
            return Some(News::More);
        }
        let filled = match self.inbox.payload_bytes() {
            None => self.inbox.fill(&stream.socket, intake),
            Some(_) => Ok(false),
        };
        // A lane that cannot send reads on until there is nothing, whatever epoll says.
        let filled = match (filled, stream.send_error) {
            (Ok(false), Some(errno)) => Err(errno),
            _ => filled,
        };
        stream.may_have_input = stream.send_error.is_some();
        self.survive(filled)?.then_some(News::Input)
    }

    /// Finds the next message in the intake, which this lane has, and returns its payload's length.
    pub fn advance(&mut self, intake: &mut Intake) -> Option<u32> {
        let State::Joined(_) = self.state else { return None };
        let advanced = self.inbox.advance(intake);
        self.survive(advanced).filter(|&has_message| has_message).and(self.inbox.payload_bytes())
    }

    pub fn message(&self) -> Option<Message> {
        self.inbox.message()
    }

    /// The rest of a message whose lane has broken is for ever on its way.
    pub fn receive(&mut self, intake: &mut Intake, destination: Destination<'_, M>) -> Received {
        let State::Joined(stream) = &self.state else { return Received::Partial };
        let received = self.inbox.receive(&stream.socket, intake, destination);
        self.survive(received).unwrap_or(Received::Partial)
    }

    /// Breaks the lane if reading has failed. A failure to send came first, and says more.
    fn survive<T>(&mut self, read: Io<T>) -> Option<T> {
        if let (&Err(errno), State::Joined(stream)) = (&read, &self.state) {
            let sending = stream.send_error.map(|errno| Trouble(Step::Send, errno));
            self.fail(sending.unwrap_or(Trouble(Step::Receive, errno)));
        }
        read.ok()
    }
}
