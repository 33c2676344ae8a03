//! The worker's half of the control seam: whose turn it is, and when to look again.

use super::reap::Polled;
use super::tables::{EndpointEntry, Step, Tables};
use crate::HAS_REROUTING;
use crate::batch::Schedule;
use crate::budget::Budget;
use crate::collections::{Handle, Sequence};
use crate::control::{Chore, MESSAGE_BYTES_MAX};
use crate::driver::Driver;
use crate::emulation::Emulated;
use crate::endpoint::{OtherWork, Session, TICKS, UpkeepAction, lanes_wanted, offers, sooner};
use crate::error::{Error, Reason, Resource};
use crate::id::{EndpointId, WorkerId};
use crate::index::EndpointIndex;
use crate::lane::{Lane, table};
use crate::memory::Memory;
use crate::region::Bounce;
use crate::wire::ControlMessage;

/// A draining lane stops waiting for the rails to be dry after this many events.
const DRAIN_EVENTS_MAX: u32 = 1024 * Budget::FULL.events;

pub(super) struct Chores {
    /// No endpoint's timer runs out before this.
    deadline_us: Option<u64>,
    /// The events that are left, while any lane is draining.
    drain_events: u32,
    /// When the endpoints' work is next looked at, while there may be any.
    tick_us: Option<u64>,
    /// The stamps from when there was none. Comparing them spares each operation a timer.
    stamps: (Handle, Sequence),
}

const fn stamps<D, M>(tables: &Tables<D, M>) -> (Handle, Sequence) {
    (tables.requests.stamp(), tables.shared.slotless_work)
}

impl Chores {
    pub const fn new<D, M>(tables: &Tables<D, M>) -> Self {
        Self { deadline_us: None, drain_events: 0, tick_us: None, stamps: stamps(tables) }
    }

    pub fn deadline_us<D, M>(&self, tables: &Tables<D, M>) -> Option<u64> {
        let first_tick_us = (self.stamps != stamps(tables)).then_some(tables.shared.now_us);
        sooner(self.deadline_us, self.tick_us.or(first_tick_us))
    }

    #[inline(always)]
    pub const fn is_draining(&self) -> bool {
        self.drain_events > 0
    }

    /// Lets the draining lanes close, if this turn of polling has emptied the rails.
    pub fn note_turn<D, M>(&mut self, tables: &mut Tables<D, M>, polled: Polled) {
        let left = self.drain_events.saturating_sub(tables.shared.budget.events);
        self.drain_events = if polled == Polled::Some { left } else { 0 };
        if self.drain_events == 0 {
            tables.shared.drains.advance();
            self.wake_timed(tables);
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
            self.wake_timed(tables);
        }
        loop {
            let index = tables.changed.first()?;
            let action = tables.step(index, |step| step.next_action(now_us));
            if HAS_REROUTING {
                tables.find_used_rails();
            }
            if let Some(action) = action {
                return Some(chore(tables, index, action, buffer));
            }
            let (deadline_us, is_draining) = tables.step(index, |Step { peer, .. }| {
                let is_draining = |lane: &Lane| lane.state.is_draining() || lane.waits_for_copies();
                (peer.deadline_us(), peer.lanes.iter().any(is_draining))
            });
            self.deadline_us = sooner(self.deadline_us, deadline_us);
            if deadline_us.is_some() || is_draining {
                tables.timed.add(&mut tables.connections, index);
            }
            if is_draining && !self.is_draining() {
                self.drain_events = DRAIN_EVENTS_MAX;
            }
            tables.changed.remove(&mut tables.connections, index);
        }
    }

    /// Has the endpoints watched, although no request has begun.
    pub fn start_ticking(&mut self, now_us: u64) {
        self.tick_us.get_or_insert(now_us);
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

    /// Has those endpoints looked at that wait for a timer or for the rails to be dry, which also finds the next deadline.
    fn wake_timed<D, M>(&mut self, tables: &mut Tables<D, M>) {
        self.deadline_us = None;
        while let Some(index) = tables.timed.pop(&mut tables.connections) {
            tables.wake(index);
        }
    }
}

fn tick<M>(Step { peer, emulation, .. }: &mut Step<impl Driver<M>, M>) -> bool {
    let (is_owing, answers) = (emulation.state.is_owing(), emulation.answers_given(peer.lanes));
    peer.tick(OtherWork { is_owing, answers })
}

/// Begins an endpoint: as the caller if `callee` is given, which may be 0 for any worker.
pub(super) fn begin<M>(
    tables: &mut Tables<impl Driver<M>, M>,
    callee: Option<WorkerId>,
) -> Result<EndpointId, Error> {
    tables.make_room_for_endpoint()?;
    let wanted = lanes_wanted(&tables.shared, &tables.limits, tables.shared.config.lanes_per_rail);
    if callee.is_some() {
        tables.make_room_for_lanes(wanted);
        if tables.lanes.iter().all(|lane| lane.owner().is_some()) {
            return Err(
                Resource::Lanes.or_memory((tables.lanes.length_max() - tables.lanes.len()) as u32)
            );
        }
    }
    let (index, shared) = (tables.connections.next_index(), &tables.shared);
    let (handle, EndpointEntry { endpoint, emulated, schedule, .. }) =
        tables.connections.claim().expect("there is room");
    endpoint.begin(
        EndpointId(handle),
        Sequence(shared.config.id.0 as u32),
        tables.bounce.buffer_bytes(),
    );
    (*emulated, *schedule) = (Emulated::NONE, Schedule::EMPTY);
    if let Some(callee) = callee {
        endpoint.call(callee);
        endpoint.set_lanes(table::reserve(&mut tables.lanes, index, wanted));
    }
    tables.wake(index);
    Ok(EndpointId(handle))
}

pub(super) fn hear<M: Memory>(
    tables: &mut Tables<impl Driver<M>, M>,
    index: EndpointIndex,
    bytes: &[u8],
) {
    let message = ControlMessage::decode(bytes);
    // A stray connection gets no lanes before it has greeted.
    if let (Some(ControlMessage::Greeting(greeting, _)), Session::Listening) =
        (&message, tables.endpoint(index).session())
    {
        let wanted = lanes_wanted(&tables.shared, &tables.limits, greeting.lanes_per_rail);
        tables.make_room_for_lanes(wanted);
        let lanes = table::reserve(&mut tables.lanes, index, wanted);
        tables.connections[index].endpoint.set_lanes(lanes);
    }
    let is_greeting = matches!(message, Some(ControlMessage::Greeting(..)));
    tables.step_and_wake(index, |step| {
        if let Some(ordinal) = step.peer.hear(message) {
            step.follow_state(ordinal);
        }
    });
    if is_greeting {
        tables.find_used_rails();
    }
}

fn chore<'b, M: Memory>(
    tables: &mut Tables<impl Driver<M>, M>,
    index: EndpointIndex,
    action: UpkeepAction,
    buffer: &'b mut [u8; MESSAGE_BYTES_MAX],
) -> Chore<'b> {
    let (endpoint, first_lane) =
        (tables.endpoint(index).id(), tables.endpoint(index).lanes().start);
    let action = match action {
        UpkeepAction::Abandon(reason) => tables.step(index, |step| step.abandon(reason)),
        action => action,
    };
    let message = match action {
        UpkeepAction::Step(ordinal, step) => {
            let lane = &tables.lanes[first_lane + ordinal];
            return Chore::Lane { rail: lane.rail(), lane: lane.id(), step };
        }
        UpkeepAction::HangUp(reason) => {
            hang_up(tables, index, reason);
            return Chore::HangUp { endpoint, reason };
        }
        UpkeepAction::Greet => ControlMessage::Greeting(
            tables.step(index, |step| step.peer.greeting()),
            offers(tables.shared.rails, tables.endpoint(index).down_rails()),
        ),
        UpkeepAction::Tell(ordinal, news) => {
            let generation = tables.lanes[first_lane + ordinal].state.generation();
            tables.step(index, |step| step.follow_state(ordinal));
            ControlMessage::Lane { ordinal: ordinal as u16, generation, news }
        }
        UpkeepAction::Ping => ControlMessage::Ping,
        UpkeepAction::Pong => ControlMessage::Pong,
        UpkeepAction::LaneRequest(pair) => ControlMessage::LaneRequest(pair),
        UpkeepAction::Handover => ControlMessage::Handover,
        UpkeepAction::SayGoodbye(reason) | UpkeepAction::Abandon(reason) => {
            ControlMessage::Goodbye(
                if reason == Reason::Revoked { Reason::PeerRevoked } else { reason },
                tables.endpoint(index).next_notification(),
            )
        }
    };
    Chore::Send { endpoint, message: message.encode(buffer) }
}

/// Gives back what an endpoint held, once its work has ended.
fn hang_up<D: Driver<M>, M>(tables: &mut Tables<D, M>, index: EndpointIndex, reason: Reason) {
    tables.step(index, |Step { peer, emulation, .. }| {
        if D::carries_messages() {
            emulation.state.set_rendezvous_buffers(&mut peer.shared.regions, [Bounce::NONE; 2]);
        }
        peer.hang_up(reason);
    });
    tables.free_if_gone(index);
    tables.find_used_rails();
}
