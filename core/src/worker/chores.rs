//! The worker's half of the control seam: whose turn it is, and when to look again.

use super::reap::Harvest;
use super::tables::{Connection, Step, Tables};
use crate::batch::Schedule;
use crate::collections::{Handle, Sequence};
use crate::control::{Chore, MESSAGE_BYTES_MAX};
use crate::driver::Driver;
use crate::emulation::Emulated;
use crate::endpoint::{Errand, Others, Session, TICKS, lanes_wanted, offers, sooner};
use crate::error::{Error, Reason, Resource};
use crate::id::{EndpointId, WorkerId};
use crate::index::EndpointIndex;
use crate::lane::table;
use crate::memory::Memory;
use crate::region::Bounce;
use crate::wire::ControlMessage;

/// A draining lane stops waiting for the rails to be dry after this many turns.
const DRAIN_TURNS_MAX: u16 = 1024;

pub(super) struct Chores {
    /// No endpoint's timer runs out before this.
    deadline_us: Option<u64>,
    /// The turns that are left, while any lane is draining.
    drain_turns: u16,
    /// When the endpoints' work is next looked at, while there may be any.
    tick_us: Option<u64>,
    /// The stamps from when there was none. Comparing them spares each operation a timer.
    stamps: (Handle, Sequence),
}

const fn stamps<D, M>(tables: &Tables<D, M>) -> (Handle, Sequence) {
    (tables.requests.stamp(), tables.shared.beginnings)
}

impl Chores {
    pub const fn new<D, M>(tables: &Tables<D, M>) -> Self {
        Self { deadline_us: None, drain_turns: 0, tick_us: None, stamps: stamps(tables) }
    }

    pub fn deadline_us<D, M>(&self, tables: &Tables<D, M>) -> Option<u64> {
        let first_tick_us = (self.stamps != stamps(tables)).then_some(tables.shared.now_us);
        sooner(self.deadline_us, self.tick_us.or(first_tick_us))
    }

    #[inline(always)]
    pub const fn is_draining(&self) -> bool {
        self.drain_turns > 0
    }

    /// Lets the draining lanes close, if this turn of polling has emptied the rails.
    pub fn note_turn<D, M>(&mut self, tables: &mut Tables<D, M>, harvest: Harvest) {
        self.drain_turns = if harvest == Harvest::Some { self.drain_turns - 1 } else { 0 };
        if self.drain_turns == 0 {
            tables.shared.drains.advance();
            self.wake_all(tables);
        }
    }

    pub fn next<'b, M: Memory>(
        &mut self,
        tables: &mut Tables<impl Driver<M>, M>,
        now_us: u64,
        buffer: &'b mut [u8; MESSAGE_BYTES_MAX],
    ) -> Option<Chore<'b>> {
        self.tick(tables, now_us);
        if self.deadline_us.is_some_and(|deadline| deadline <= now_us) {
            self.wake_all(tables);
        }
        loop {
            let index = tables.restless.first()?;
            if let Some(errand) = tables.step(index, |step| step.peer.next_errand(now_us)) {
                return Some(chore(tables, index, errand, buffer));
            }
            let (deadline_us, is_draining) = tables.step(index, |Step { peer, .. }| {
                (peer.deadline_us(), peer.lanes.iter().any(|lane| lane.link.is_draining()))
            });
            self.deadline_us = sooner(self.deadline_us, deadline_us);
            if is_draining && !self.is_draining() {
                self.drain_turns = DRAIN_TURNS_MAX;
            }
            tables.restless.remove(&mut tables.connections, index);
        }
    }

    /// Watches the endpoints that have work, from when there may be any until there is none.
    #[cfg_attr(not(for_speed), inline(never))]
    fn tick<M>(&mut self, tables: &mut Tables<impl Driver<M>, M>, now_us: u64) {
        let goes_on = match self.tick_us {
            Some(tick_us) if tick_us > now_us => return,
            Some(_) => tables.connections.indices().fold(false, |has_work, index| {
                let is_busy =
                    tables.endpoint(index).session() != Session::Gone && tables.step(index, tick);
                if is_busy {
                    tables.wake(index);
                }
                has_work | is_busy
            }),
            None => self.stamps != stamps(tables),
        };
        // Taking a completion and submitting again would bring the pool's stamp back.
        let goes_on = goes_on || tables.requests.has_ended();
        let interval_us = (tables.shared.config.timeout_us / TICKS).max(1);
        (self.tick_us, self.stamps) =
            (goes_on.then(|| now_us.saturating_add(interval_us)), stamps(tables));
    }

    /// Has every endpoint looked at, which also finds the next deadline.
    fn wake_all<D, M>(&mut self, tables: &mut Tables<D, M>) {
        self.deadline_us = None;
        for index in tables.connections.indices() {
            if tables.endpoint(index).session() != Session::Gone {
                tables.wake(index);
            }
        }
    }
}

fn tick<M>(Step { peer, emulation, batches }: &mut Step<impl Driver<M>, M>) -> bool {
    let (is_owing, answers) = (emulation.state.is_owing(), emulation.answers_given(peer.lanes));
    peer.tick(Others { is_owing, answers, is_announcing: batches.schedule.is_announcing() })
}

/// Begins an endpoint: as the caller if `callee` is given, which may be 0 for any worker.
pub(super) fn begin<M>(
    tables: &mut Tables<impl Driver<M>, M>,
    callee: Option<WorkerId>,
) -> Result<EndpointId, Error> {
    if callee.is_some() && tables.lanes.iter().all(|lane| lane.owner().is_some()) {
        return Err(Error::Full(Resource::Lanes));
    }
    let (index, shared) = (tables.connections.next_index(), &tables.shared);
    let (handle, Connection { endpoint, emulated, schedule, .. }) =
        tables.connections.claim().ok_or(Error::Full(Resource::Endpoints))?;
    endpoint.begin(
        EndpointId(handle),
        Sequence(shared.config.id.0 as u32),
        tables.bounce.buffer_bytes(),
    );
    (*emulated, *schedule) = (Emulated::NONE, Schedule::EMPTY);
    if let Some(callee) = callee {
        let wanted = lanes_wanted(shared.rails, shared.config.lanes_per_rail);
        endpoint.call(callee);
        endpoint.set_lanes(table::reserve(tables.lanes, index, wanted));
    }
    tables.wake(index);
    Ok(EndpointId(handle))
}

pub(super) fn hear<M: Memory>(
    tables: &mut Tables<impl Driver<M>, M>,
    index: EndpointIndex,
    bytes: &[u8],
) {
    let (message, endpoint) =
        (ControlMessage::decode(bytes), &mut tables.connections[index].endpoint);
    // A stray connection gets no lanes before it has greeted.
    if let (Some(ControlMessage::Greeting(greeting, _)), Session::Listening) =
        (&message, endpoint.session())
    {
        let wanted = lanes_wanted(tables.shared.rails, greeting.lanes_per_rail);
        endpoint.set_lanes(table::reserve(tables.lanes, index, wanted));
    }
    let is_greeting = matches!(message, Some(ControlMessage::Greeting(..)));
    tables.stir(index, |step| {
        if let Some(ordinal) = step.peer.hear(message) {
            step.follow_link(ordinal);
        }
    });
    if is_greeting {
        tables.survey_rails();
    }
}

fn chore<'b, M: Memory>(
    tables: &mut Tables<impl Driver<M>, M>,
    index: EndpointIndex,
    errand: Errand,
    buffer: &'b mut [u8; MESSAGE_BYTES_MAX],
) -> Chore<'b> {
    let (endpoint, first_lane) =
        (tables.endpoint(index).id(), tables.endpoint(index).lanes().start);
    let errand = match errand {
        Errand::Abandon(reason) => tables.step(index, |step| step.abandon(reason)),
        errand => errand,
    };
    let message = match errand {
        Errand::Step(ordinal, step) => {
            let lane = &tables.lanes[first_lane + ordinal];
            return Chore::Lane { rail: lane.rail(), lane: lane.id(), step };
        }
        Errand::HangUp(reason) => {
            hang_up(tables, index, reason);
            return Chore::HangUp { endpoint, reason };
        }
        Errand::Greet => ControlMessage::Greeting(
            tables.step(index, |step| step.peer.greeting()),
            offers(tables.shared.rails),
        ),
        Errand::Tell(ordinal, news) => {
            let generation = tables.lanes[first_lane + ordinal].link.generation();
            tables.step(index, |step| step.follow_link(ordinal));
            ControlMessage::Lane { ordinal: ordinal as u16, generation, news }
        }
        Errand::Ping => ControlMessage::Ping,
        Errand::Pong => ControlMessage::Pong,
        Errand::SayGoodbye(reason) | Errand::Abandon(reason) => ControlMessage::Goodbye(
            if reason == Reason::Revoked { Reason::PeerRevoked } else { reason },
            tables.endpoint(index).next_notification(),
        ),
    };
    Chore::Send { endpoint, message: message.encode(buffer) }
}

/// Gives back what an endpoint held, once its work has ended.
fn hang_up<M>(tables: &mut Tables<impl Driver<M>, M>, index: EndpointIndex, reason: Reason) {
    tables.step(index, |Step { peer, emulation, .. }| {
        emulation.state.set_rendezvous_buffers(&mut peer.shared.regions, [Bounce::NONE; 2]);
        peer.hang_up(reason);
    });
    tables.free_if_gone(index);
    tables.survey_rails();
}
