//! The rail, which wires the parts together.

use std::mem::{MaybeUninit, replace, take};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, Fabric, LaneAddress, LaneId, Message, Mode, Native,
    Ordered, Posted, Queue, Received, Refusal, Setup, Work,
};

use crate::door::Door;
use crate::error::{Error, Step, Trouble};
use crate::habits::{Favourite, Rally};
use crate::inbox::Intake;
use crate::lane::{Lane, News};
use crate::lanes::Lanes;
use crate::meeting::Caller;
use crate::poller::{Poller, Token};
use crate::wire::{Address, PAYLOAD_BYTES_MAX, Ticket};
use crate::{Direct, Options};

/// The fabric of every TCP rail.
pub const FABRIC: Fabric = Fabric(3);

/// A stream holds up nothing but later messages, so this only has to allow the core's largest window.
const RECEIVE_DEPTH: u16 = 2048;
const EVENTS_PER_SURVEY: usize = 64;
const ACCEPTS_PER_SURVEY: usize = 16;

/// A rail of TCP connections, for regions whose memory is `M`.
pub struct Tcp<M> {
    lanes: Lanes<M>,
    intake: Intake,
    /// The lane that has the intake.
    reader: Option<LaneId>,
    /// Whether the sockets have been looked at since `poll` last found nothing. It then finds nothing
    /// once more without a system call, so that the core answers at once.
    has_looked: bool,
    favourite: Favourite,
    /// The favourite, while epoll does not watch it. Every look reads it.
    soloist: Option<LaneId>,
    rally: Rally,
    poller: Poller,
    door: Door,
    address: SocketAddr,
    error: Option<Error>,
}

impl<M: Direct> Tcp<M> {
    /// Starts to listen.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let ip = options.check()?;
        let failed = |errno| Trouble(Step::Listen, errno).at(options.listen);
        let poller = Poller::new(options.timeout).map_err(failed)?;
        let door = Door::new(options.listen, &poller).map_err(failed)?;
        Ok(Self {
            lanes: Lanes::new(),
            intake: Intake::new(),
            reader: None,
            has_looked: false,
            favourite: Favourite::default(),
            soloist: None,
            rally: Rally::default(),
            poller,
            address: SocketAddr::new(ip, door.address().port()),
            door,
            error: None,
        })
    }

    /// Where peers are told to dial.
    pub const fn address(&self) -> SocketAddr {
        self.address
    }

    /// Becomes readable at the next event after [`arm`](Driver::arm) has returned `true`. It may be
    /// watched by edge or by level.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    /// Takes connections and keeps time. Polling does so too, but only while a lane is open.
    pub fn service(&mut self) {
        self.survey();
    }

    /// Lets go of a region: when this returns, the rail holds no clone of it and never reads it again.
    /// What was posted from it is still sent whole, from a copy.
    pub fn withdraw(&mut self, memory: &M) {
        let Some(raw) = memory.raw() else { return };
        let addresses = raw.addr().get()..raw.addr().get() + raw.len();
        let mut wants_tick = false;
        self.lanes.for_each(|lane| {
            lane.withdraw(&addresses);
            wants_tick |= lane.wants_tick();
        });
        self.want_tick(wants_tick);
    }

    /// Why a lane last failed, or a connection could not be taken, unless that was taken before.
    pub const fn take_error(&mut self) -> Option<Error> {
        self.error.take()
    }

    /// Closes the listener and every lane, for a rail whose work is over but which is not dropped yet.
    pub fn close_sockets(&mut self) {
        self.door.close();
        self.lanes.ids().for_each(|lane| self.close(lane));
    }

    fn want_tick(&mut self, is_wanted: bool) {
        if is_wanted {
            self.poller.want_tick();
        }
    }

    /// The next event that needs no look at the sockets.
    fn next_event(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.next_message() {
                return Some(event);
            }
            let lane = self.lanes.pop()?;
            match self.lanes.with(lane, |open| open.news(&mut self.intake)).flatten() {
                None => {}
                Some(News::Finished(count)) => {
                    return Some(Event::Finished { lane, count, value: 0 });
                }
                Some(News::Input) => {
                    self.reader = Some(lane);
                    self.favourite.note_input(lane);
                }
                Some(News::More) => {
                    self.reader = Some(lane);
                    return Some(Event::Message { lane });
                }
                Some(News::Broken(trouble)) => {
                    let peer = self.lanes.get(lane).and_then(Lane::peer);
                    self.error = Some(trouble.at(peer.unwrap_or(self.address)));
                    let (cause, vendor_code) = (trouble.cause(), trouble.code());
                    return Some(Event::Failed { lane, finished: 0, cause, vendor_code });
                }
            }
        }
    }

    /// Announces the next message in the intake, or frees that.
    fn next_message(&mut self) -> Option<Event> {
        let lane = self.reader?;
        let payload_bytes = self.lanes.with(lane, |open| {
            let payload_bytes = open.advance(&mut self.intake);
            if payload_bytes.is_none() && self.intake.release() {
                open.wake(EventFlags::IN);
            }
            payload_bytes
        });
        self.reader = payload_bytes.flatten().and(Some(lane));
        self.rally.note_message(lane, payload_bytes?? > 0);
        Some(Event::Message { lane })
    }

    fn look(&mut self) {
        self.rally.note_look();
        self.intake.begin_round();
        let can_look = |&lane: &LaneId| self.lanes.get(lane).is_some_and(Lane::is_between_messages);
        let favourite = self.favourite.pick().filter(can_look);
        self.set_soloist(favourite.filter(|_| self.favourite.is_solo()));
        if favourite.is_none() || self.favourite.is_survey_due() {
            self.survey();
        }
        if let Some(lane) = favourite {
            self.lanes.with(lane, |lane| lane.wake(EventFlags::IN));
        }
    }

    fn set_soloist(&mut self, next: Option<LaneId>) {
        if next == self.soloist {
            return;
        }
        if let Some(lane) = replace(&mut self.soloist, next) {
            self.favourite.end_solo();
            self.lanes.with(lane, |lane| lane.set_watched(true));
        }
        if let Some(lane) = next {
            self.lanes.with(lane, |lane| lane.set_watched(false));
        }
    }

    /// Deals with the descriptors that are ready, and returns whether any was.
    fn survey(&mut self) -> bool {
        let mut room = [MaybeUninit::uninit(); EVENTS_PER_SURVEY];
        let (events, mut has_ticked) = (self.poller.ready(&mut room), false);
        for &event in events {
            match Token::of(event) {
                Token::Lane(lane) => _ = self.lanes.with(lane, |lane| lane.wake(event.flags)),
                Token::Stranger(slot) => {
                    let known = self.door.hear(slot);
                    self.admit(known);
                }
                Token::Listener => self.accept(),
                Token::Timer => has_ticked = true,
            }
        }
        if has_ticked {
            self.tick();
        }
        !events.is_empty()
    }

    #[cold]
    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_SURVEY {
            match self.door.accept(&mut self.poller) {
                Ok(known) => self.admit(known),
                Err(Errno::AGAIN) => break,
                Err(errno) => {
                    self.error = Some(Trouble(Step::Accept, errno).at(self.door.address()));
                    break;
                }
            }
        }
    }

    fn admit(&mut self, known: Option<(Caller, Ticket)>) {
        if let Some((caller, ticket)) = known {
            self.lanes.with(ticket.lane, |lane| lane.admit(caller, ticket));
        }
    }

    #[cold]
    fn tick(&mut self) {
        self.poller.take_tick();
        let mut wants_tick = self.door.tick();
        self.lanes.for_each(|lane| {
            lane.tick(self.poller.timeout_ticks());
            wants_tick |= lane.wants_tick();
        });
        self.want_tick(wants_tick);
    }

    /// Sends an acknowledgement that has waited for an answer in vain.
    fn end_rally(&mut self) {
        if let Some(lane) = self.rally.note_poll() {
            self.lanes.with(lane, Lane::push);
        }
    }
}

impl<M: Direct> Driver<M> for Tcp<M> {
    type Queue<'a>
        = SendQueue<'a, M>
    where
        Self: 'a;

    fn abilities(&self) -> Abilities {
        Abilities {
            fabric: FABRIC,
            native: Native::empty(),
            ordered: Ordered::empty(),
            inline_bytes_max: 0,
            transfer_bytes_max: 0,
            payload_bytes_max: PAYLOAD_BYTES_MAX,
            receive_depth: RECEIVE_DEPTH,
        }
    }

    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_, M>> {
        Some(SendQueue { rail: self, lane })
    }

    fn poll(&mut self) -> Option<Event> {
        if self.lanes.is_empty() {
            return None;
        }
        self.end_rally();
        loop {
            if let Some(event) = self.next_event() {
                return Some(event);
            }
            if take(&mut self.has_looked) {
                return None;
            }
            self.has_looked = true;
            self.look();
        }
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.lanes.get(lane).and_then(Lane::message).unwrap_or_default()
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        if self.reader != Some(lane) {
            return Received::Fault;
        }
        let received = self.lanes.with(lane, |lane| lane.receive(&mut self.intake, destination));
        received.unwrap_or(Received::Fault)
    }

    /// What is ready already would raise no edge, so it says `false` if anything is.
    fn arm(&mut self) -> bool {
        self.end_rally();
        self.set_soloist(None);
        !self.survey()
    }
}

/// The send queue of one lane of [`Tcp`].
pub struct SendQueue<'a, M: Direct> {
    rail: &'a mut Tcp<M>,
    lane: LaneId,
}

impl<M: Direct> Queue<M> for SendQueue<'_, M> {
    fn post(&mut self, work: Work<'_, M>, _: Mode) -> Result<Posted, Refusal> {
        let Work::Send { header, payload } = work else { return Err(Refusal::Fault) };
        let answer = self.rail.lanes.with(self.lane, |lane| lane.post(header, &payload));
        answer.unwrap_or(Err(Refusal::Full)).map(|()| Posted::Pending)
    }

    fn ring(&mut self) {
        let may_hold = self.rail.rally.note_ring(self.lane);
        let wants_tick = self.rail.lanes.with(self.lane, |lane| {
            lane.ring(may_hold);
            lane.wants_tick()
        });
        self.rail.want_tick(wants_tick == Some(true));
    }
}

impl<M: Direct> Setup for Tcp<M> {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        if self.lanes.get(lane).is_some() {
            return Err(Error::Lane { lane, state: "open already" });
        }
        let failed = |cause| Error::Socket { step: Step::Open, address: self.address, cause };
        let mut secret = [0; _];
        getrandom::fill(&mut secret)
            .map_err(|error| failed(std::io::Error::other(error.to_string())))?;
        let ticket = Ticket { lane, secret: u128::from_le_bytes(secret) };
        let own = Address { socket: self.address, ticket };
        self.lanes.insert(lane, Lane::new(own).map_err(failed)?);
        Ok(own.encode().into())
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let open = self.lanes.get(lane).ok_or(Error::Lane { lane, state: "not open" })?;
        if open.peer().is_some() {
            return Err(Error::Lane { lane, state: "connected already" });
        }
        let address = Address::decode(peer).ok().filter(|address| !open.is_at(address));
        let mut address = address.ok_or(Error::Address(peer.len()))?;
        // A link-local address means something only on an interface, which is the listener's.
        if let (SocketAddr::V6(theirs), SocketAddr::V6(ours)) =
            (&mut address.socket, self.door.address())
        {
            theirs.set_scope_id(ours.scope_id());
        }
        let begun = self.lanes.with(lane, |lane| lane.connect(address, &self.poller));
        begun.unwrap_or(Ok(())).map_err(|trouble| trouble.at(address.socket))
    }

    fn close(&mut self, lane: LaneId) {
        if self.reader.take_if(|reader| *reader == lane).is_some() {
            self.intake.release();
        }
        self.soloist.take_if(|soloist| *soloist == lane);
        self.lanes.remove(lane);
    }
}

impl<M> std::fmt::Debug for Tcp<M> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Tcp").field("address", &self.address).finish_non_exhaustive()
    }
}
