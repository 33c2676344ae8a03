//! The target's side of software operations and rendezvous.
//!
//! Each piece waits in its lane's queue until it has been answered, in order. The target holds no
//! region meanwhile: it looks the region up again at every step, and so never touches one that has
//! been deregistered.

use super::Emulation;
use crate::collections::{Handle, Ring, Sequence, ones};
use crate::driver::{Cause, Destination, Driver, Mode, Payload, Received, Refusal, Target, Work};
use crate::endpoint::{Incoming, Peer, Violation, ensure};
use crate::error::Reason;
use crate::lane::{Lane, Owner, Role, Unit};
use crate::memory::{Atomic, Memory, Rights};
use crate::region::{Buffer, Purpose, Regions};
use crate::wire::{Access, CompletionFlags, CompletionHeader, Direction, Header, Status};

/// What remains to be done for a piece of the peer's software work.
#[derive(Clone, Copy, Debug)]
enum Task {
    /// Start the nested read or write of a rendezvous, with the origin's buffer at `Target`.
    Move(Access, Direction, Target),
    /// Wait for that.
    Moving(Access, Direction, Buffer),
    /// Send the reply to a get.
    Data(Access),
    /// Send a reply with no payload.
    Reply { request: Handle, status: Status, bytes: u32, value: u64 },
    /// Send the completion header.
    Acknowledge,
}

impl Task {
    fn reply(access: Access, result: Result<u64, Status>) -> Self {
        let (status, bytes, value) = match result {
            Ok(value) => (Status::Done, access.length, value),
            Err(status) => (status, 0, 0),
        };
        Self::Reply { request: access.request, status, bytes, value }
    }
}

/// A piece of the peer's software work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owed {
    task: Task,
    is_rendezvous: bool,
}

impl Owed {
    pub const NONE: Self = Self { task: Task::Acknowledge, is_rendezvous: false };
}

/// The peer's software work on one lane that has not been acknowledged.
pub(crate) struct Answers<'a>(Ring<'a, Owed>);

impl<'a> Answers<'a> {
    pub const fn new(owed: &'a mut [Owed], start: Sequence) -> Self {
        Self(Ring::new(owed, start))
    }

    fn set_task(&mut self, number: Sequence, task: Task) {
        if let Some(owed) = self.0.get(number) {
            owed.task = task;
        }
    }
}

#[inline]
fn exposed<'r, M>(regions: &'r Regions<M>, access: Access, right: Rights) -> Option<&'r M> {
    regions.exposed(access.region, access.offset, access.length, right)
}

/// Taking the peer's asks.
impl<'a> Emulation<'_, 'a> {
    #[inline(always)]
    fn answers_on(&mut self, lane: &Lane) -> &mut Answers<'a> {
        &mut self.answers[lane.id().index()]
    }

    /// Takes a message that asks for a piece or a probe.
    #[inline]
    pub fn take_ask<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        incoming: &mut Incoming,
        header: Header,
    ) -> Result<(), Violation> {
        let (terms, owed) = (peer.endpoint.terms(), self.answers_on(&peer.lanes[incoming.ordinal]));
        ensure(owed.0.len() < terms.window.into())?;
        let task = match header {
            Header::Put(access) => match take_put(peer, incoming, access)? {
                Some(task) => task,
                None => return Ok(()),
            },
            Header::Get(access) => {
                ensure(access.length <= terms.payload_bytes_max).map(|()| Task::Data(access))?
            }
            Header::Atomic(access, atomic) => apply(&peer.shared.regions, access, atomic),
            Header::Rendezvous(access, direction, far) => {
                ensure((1..=terms.rendezvous_bytes).contains(&access.length))?;
                peer.shared.beginnings.advance();
                Task::Move(access, direction, far)
            }
            _ => Task::Acknowledge,
        };
        owed.0.push(Owed { task, is_rendezvous: matches!(task, Task::Move(..)) });
        self.state.owing |= 1 << incoming.ordinal;
        Ok(())
    }

    /// A number that changes with each piece that is acknowledged on these lanes.
    pub fn answers_given(&self, lanes: &[Lane]) -> u32 {
        lanes.iter().fold(0, |sum, lane| self.answers[lane.id().index()].0.head().plus(sum).0)
    }

    /// Forgets what is owed and answered on a closed lane.
    pub fn clear(&mut self, lane: &Lane, ordinal: usize) {
        while let Some(owed) = self.answers_on(lane).0.pop() {
            if let Task::Moving(_, _, buffer) = owed.task {
                self.give_back(buffer);
            }
        }
        self.state.owing &= !(1 << ordinal);
        self.forget_reply(ordinal);
    }
}

/// Stores a put's bytes. Returns what is left to do, once all of them have come.
#[inline]
fn take_put<M: Memory>(
    peer: &mut Peer<impl Driver<M>, M>,
    incoming: &mut Incoming,
    access: Access,
) -> Result<Option<Task>, Violation> {
    ensure(incoming.payload_bytes == access.length)?;
    let memory = exposed(&peer.shared.regions, access, Rights::WRITE);
    let destination = memory.map_or(Destination::Discard, |memory| Destination::Region {
        memory,
        offset: access.offset,
    });
    Ok(match incoming.store(peer.shared.rails, destination) {
        Received::Partial => None,
        Received::Whole if memory.is_some() => Some(Task::Acknowledge),
        Received::Whole => Some(Task::reply(access, Err(Status::Refused))),
        Received::Fault => Some(Task::reply(access, Err(Status::Fault))),
    })
}

fn apply<M: Memory>(regions: &Regions<M>, access: Access, atomic: Atomic) -> Task {
    let memory = exposed(regions, access, Rights::ATOMIC).ok_or(Status::Refused);
    let result =
        memory.and_then(|memory| memory.apply(access.offset, atomic).or(Err(Status::Fault)));
    Task::reply(access, result)
}

/// Serving them.
impl Emulation<'_, '_> {
    /// Starts the nested work and sends the answers that can go. Returns whether anything moved.
    #[inline(never)]
    pub fn serve<M: Memory>(&mut self, peer: &mut Peer<impl Driver<M>, M>) -> bool {
        let mut moved = false;
        for ordinal in ones(self.state.owing & peer.endpoint.live()) {
            while self.answer(peer, ordinal).is_some() {
                moved = true;
            }
            let at = peer.lanes[ordinal].id().index();
            for number in self.answers[at].0.numbers() {
                let Some(&mut Owed { task: Task::Move(access, direction, far), .. }) =
                    self.answers[at].0.get(number)
                else {
                    continue;
                };
                let Some(task) = self.start_nested(peer, ordinal, number, (access, direction, far))
                else {
                    break;
                };
                self.answers[at].set_task(number, task);
                moved = true;
            }
            if self.answers[at].0.is_empty() {
                self.state.owing &= !(1 << ordinal);
            }
        }
        moved
    }

    /// Sends the next message for the lane's oldest piece, if that can be done now. One completion
    /// header serves all the pieces in a row that need nothing else.
    fn answer<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
    ) -> Option<()> {
        let (lane, rails) = (&mut peer.lanes[ordinal], &mut *peer.shared.rails);
        let answers = self.answers_on(lane);
        let (number, owed) = (answers.0.head(), answers.0.iter().next()?);
        let next = match owed.task {
            Task::Move(..) | Task::Moving(..) => return None,
            Task::Data(access) => match exposed(&peer.shared.regions, access, Rights::READ) {
                None => Task::reply(access, Err(Status::Refused)),
                Some(memory) => {
                    let Access { request, offset, length, .. } = access;
                    let header =
                        Header::Reply { request, status: Status::Done, bytes: length, value: 0 };
                    let payload = Payload::Region { memory, offset, length };
                    match lane.send(rails, &header, payload, Mode::empty(), &Unit::UNOWNED) {
                        Ok(()) => Task::Acknowledge,
                        Err(Refusal::Fault) => Task::reply(access, Err(Status::Fault)),
                        Err(Refusal::Full) => return None,
                    }
                }
            },
            Task::Reply { request, status, bytes, value } => {
                lane.say(rails, Header::Reply { request, status, bytes, value }).ok()?;
                Task::Acknowledge
            }
            Task::Acknowledge => {
                let mut flags = CompletionFlags::empty();
                flags.set(CompletionFlags::RENDEZVOUS, owed.is_rendezvous);
                let header = CompletionHeader { endpoint: peer.endpoint.peer_endpoint(), flags };
                let is_plain =
                    |owed: &Owed| matches!(owed.task, Task::Acknowledge) && !owed.is_rendezvous;
                let count = match peer.endpoint.terms().version {
                    2.. => answers.0.iter().take_while(is_plain).count().max(1) as u16,
                    _ => 1,
                };
                lane.say(rails, Header::Completion(header, count)).ok()?;
                answers.0.discard(0, count.into());
                return Some(());
            }
        };
        answers.set_task(number, next);
        Some(())
    }

    /// Posts the read or write between the two bounce buffers. Returns what is then left to do, or
    /// `None` if it must wait.
    #[inline(never)]
    fn start_nested<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        number: Sequence,
        (access, direction, far): (Access, Direction, Target),
    ) -> Option<Task> {
        let (lane, shared) = (&mut peer.lanes[ordinal], &mut *peer.shared);
        let right = if direction == Direction::Put { Rights::WRITE } else { Rights::READ };
        let Some(memory) = exposed(&shared.regions, access, right) else {
            return Some(Task::reply(access, Err(Status::Refused)));
        };
        if lane.posted.is_full() {
            return None;
        }
        let buffer = self.take_buffer(Purpose::Serving, &mut shared.counters.bounce_waits).ok()?;
        let (region, offset) = self.locate(buffer);
        let near = shared.regions.span(region, lane.rail(), offset, access.length);
        let work = match direction {
            Direction::Get => self
                .fill(&shared.regions, buffer, (memory, access.offset), access.length)
                .map(|()| Work::Write { from: near, to: far }),
            Direction::Put => Ok(Work::Read { from: far, to: near }),
        };
        let unit = Unit { owner: Owner::Peer(number), role: Role::Native, ..Unit::UNOWNED };
        match work.map_err(Refusal::from).and_then(|work| lane.post_one(shared.rails, work, &unit))
        {
            Ok(()) => Some(Task::Moving(access, direction, buffer)),
            Err(refusal) => {
                self.give_back(buffer);
                (refusal == Refusal::Fault).then(|| Task::reply(access, Err(Status::Fault)))
            }
        }
    }

    /// The nested work has finished. A put's bytes go to their place; a get's are at the origin, and
    /// the reply, which follows them on the lane, makes them visible there.
    pub fn finish_nested<D, M: Memory>(
        &mut self,
        peer: &Peer<D, M>,
        ordinal: usize,
        number: Sequence,
    ) {
        let (lane, regions) = (&peer.lanes[ordinal], &peer.shared.regions);
        let Some(&mut Owed { task: Task::Moving(access, direction, buffer), .. }) =
            self.answers_on(lane).0.get(number)
        else {
            return debug_assert!(false, "nested work belongs to a piece that is moving");
        };
        let result = match (direction, exposed(regions, access, Rights::WRITE)) {
            (Direction::Get, _) => Ok(()),
            (Direction::Put, None) => Err(Status::Refused),
            (Direction::Put, Some(memory)) => self
                .empty(regions, buffer, (memory, access.offset), access.length)
                .or(Err(Status::Fault)),
        };
        self.give_back(buffer);
        self.state.nested_faults = 0;
        self.answers_on(lane).set_task(number, Task::reply(access, result.map(|()| 0)));
    }

    /// Ends the endpoint if a lane has failed because a bounce buffer is out of reach, since the peer
    /// would ask for its rendezvous again for ever.
    pub fn note_failure<M>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
        cause: Cause,
    ) {
        let oldest = peer.lanes[ordinal].posted.get(0);
        if cause.blames_work() && oldest.is_some_and(|unit| matches!(unit.owner, Owner::Peer(_))) {
            self.state.nested_faults = self.state.nested_faults.saturating_add(1);
            if cause.is_refusal() || u32::from(self.state.nested_faults) > peer.retries_max() {
                peer.end(Reason::Protocol);
            }
        }
    }
}
