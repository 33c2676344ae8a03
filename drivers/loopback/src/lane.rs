//! One end of a connection: its state, its events, and what it does with the peer's work.

use tidewire_core::driver::{Cause, Event, LaneId, Refusal, Span, Target, Work};
use tidewire_core::memory::{Memory, Rights};

use crate::chance::FaultInjector;
use crate::inbound::{InboundWork, LatePacket};
use crate::queue::WorkQueue;
use crate::receive_queue::ReceiveQueue;
use crate::regions::{MemoryPath, Regions};
use crate::slab::SlabKey;
use crate::unit::is_within;
use crate::{Error, Kind, Mishap, PortId, Profile};

#[derive(Clone, Copy, PartialEq, Eq)]
enum LaneState {
    Open,
    Connected {
        peer: SlabKey,
    },
    /// Broken, with events still to raise.
    Failing(Cause),
    Failed,
}

pub(crate) struct Lane {
    port: PortId,
    id: LaneId,
    profile: Profile,
    state: LaneState,
    stalled: bool,
    /// Messages and finished work take turns, so that neither starves the other.
    message_is_next: bool,
    pub resets_at_bytes: Option<u32>,
    pub queue: WorkQueue,
    pub receive_queue: ReceiveQueue,
    pub inbound: InboundWork,
}

impl Lane {
    pub const fn new(port: PortId, id: LaneId, profile: Profile, stalled: bool) -> Self {
        Self {
            port,
            id,
            profile,
            state: LaneState::Open,
            stalled,
            message_is_next: false,
            resets_at_bytes: None,
            queue: WorkQueue::new(),
            receive_queue: ReceiveQueue::new(profile.receive_depth),
            inbound: InboundWork::new(),
        }
    }

    pub const fn port(&self) -> PortId {
        self.port
    }

    pub const fn id(&self) -> LaneId {
        self.id
    }

    pub const fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The lane that this one talks to, unless it is broken or not yet connected.
    #[inline]
    pub const fn peer(&self) -> Option<SlabKey> {
        if let LaneState::Connected { peer } = self.state { Some(peer) } else { None }
    }

    pub const fn is_stalled(&self) -> bool {
        self.stalled
    }

    pub const fn set_stalled(&mut self, stalled: bool) {
        self.stalled = stalled;
    }

    /// Whether nothing will happen here until the next ring, at either end.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_idle() && self.inbound.is_empty() && !self.has_event()
    }

    pub fn connect(&mut self, peer: SlabKey) -> Result<(), Error> {
        if self.state != LaneState::Open {
            return Err(Error::NotWaiting(self.id));
        }
        self.state = LaneState::Connected { peer };
        Ok(())
    }

    /// Breaks the lane, which then takes nothing more from its peer.
    pub fn fail(&mut self, cause: Cause) {
        if let LaneState::Open | LaneState::Connected { .. } = self.state {
            self.state = LaneState::Failing(cause);
            self.queue.abandon();
            self.inbound.drop_late_packets();
        }
    }

    pub fn post<M: Memory>(
        &mut self,
        work: &Work<'_, M>,
        fenced: bool,
        injector: &mut FaultInjector,
    ) -> Result<(), Refusal> {
        if !is_within(&self.profile, work, fenced) {
            return Err(Refusal::Fault);
        }
        let has_room = self.peer().is_some() && self.queue.has_room(work, self.profile.lane_depth);
        if !has_room || injector.injects(Mishap::RefusedPost) {
            return Err(Refusal::Full);
        }
        self.queue.push(work, fenced)?;
        injector.counters.count_post(Kind::of(work), fenced);
        Ok(())
    }

    #[inline]
    pub fn has_event(&self) -> bool {
        self.queue.reportable().is_some()
            || !self.receive_queue.is_empty()
            || matches!(self.state, LaneState::Failing(_))
    }

    /// The next event. A failure comes after all that happened before it.
    #[inline]
    pub fn event(&mut self, injector: &mut FaultInjector) -> Option<Event> {
        if self.stalled || !self.has_event() || injector.injects(Mishap::DelayedEvent) {
            return None;
        }
        let lane = self.id;
        let message = (!self.receive_queue.is_empty()).then_some(Event::Message { lane });
        let event = match message {
            Some(_) if self.message_is_next => message,
            _ => self.queue.report(lane, injector).or(message),
        };
        self.message_is_next = event != message;
        if let (None, LaneState::Failing(cause)) = (event, self.state) {
            self.state = LaneState::Failed;
            return Some(Event::Failed {
                lane,
                finished: self.queue.clear(),
                cause,
                vendor_code: 0,
            });
        }
        event
    }

    /// Lands one write that was held back.
    pub fn land<M: Memory, const N: usize>(&mut self, position: usize, regions: &Regions<M, N>) {
        let write = self.inbound.release(position);
        if self.store(&write.bytes, write.to, regions).is_none() {
            // The write may have been acknowledged, so the lane breaks before a later probe can
            // succeed.
            self.fail(Cause::Device);
        }
    }

    /// Lands every write that was held back.
    #[inline]
    pub fn land_all<M: Memory, const N: usize>(&mut self, regions: &Regions<M, N>) {
        while !self.inbound.held().is_empty() {
            self.land(0, regions);
        }
    }

    /// Lands the held writes that take one path to memory.
    pub fn land_path<M: Memory, const N: usize>(
        &mut self,
        path: MemoryPath,
        regions: &Regions<M, N>,
    ) {
        while let Some(at) = self.inbound.held().iter().position(|write| write.path == path) {
            self.land(at, regions);
        }
    }

    /// Takes in the oldest late packet. If it is refused, those behind it are out of sequence.
    pub fn arrive<M: Memory, const N: usize>(&mut self, regions: &Regions<M, N>) {
        self.land_all(regions);
        let taken = self.inbound.take_late_packet().and_then(|packet| match packet {
            LatePacket::Write { bytes, to } => self.store(&bytes, to, regions),
            LatePacket::Atomic { at, atomic } => {
                let word = regions.remote(self.port, at, 8, Rights::ATOMIC)?;
                word.memory.apply(word.offset, atomic).ok().map(drop)
            }
            LatePacket::Message(frame) => {
                self.receive_queue.has_room().then(|| self.receive_queue.push(frame))
            }
        });
        if taken.is_none() {
            self.inbound.drop_late_packets();
        }
    }

    fn store<M: Memory, const N: usize>(
        &self,
        bytes: &[u8],
        to: Target,
        regions: &Regions<M, N>,
    ) -> Option<()> {
        let (Target { address, key }, length) = (to, bytes.len() as u32);
        let place = regions.remote(self.port, to, length, Rights::WRITE);
        let place = place.or_else(|| regions.local(self.port, Span { address, length, key }))?;
        place.memory.write(place.offset, bytes).ok()
    }
}
