//! Everything that ports share.

use tidewire_core::driver::{Cause, Event, LaneAddress, LaneId, Work};
use tidewire_core::memory::{Keys, Memory, Rights};

use crate::chance::FaultInjector;
use crate::lane::Lane;
use crate::lanes::Lanes;
use crate::pair::LanePair;
use crate::regions::{Region, Regions};
use crate::slab::{Slab, SlabKey};
use crate::wire::STEP_BYTES_MAX;
use crate::{Chance, Counters, Error, Faults, Pace, PortId, Profile, Seeded, Step, address};

struct PortState {
    profile: Profile,
    down: bool,
    stalled: bool,
    resets_at_bytes: Option<u32>,
}

/// The lanes of all ports, and the regions that are registered with them.
///
/// It has room for `LANES` lanes, counting each end, as many ports, and `REGIONS` regions. A lane
/// takes about 70 KiB, so all but the smallest networks belong in a `static`. A new one is all
/// zeros: it adds nothing to the binary, and its memory is touched only as lanes are opened.
pub struct Network<M, const LANES: usize, const REGIONS: usize, C = Seeded> {
    ports: Slab<PortState, LANES>,
    lanes: Lanes<LANES>,
    regions: Regions<M, REGIONS>,
    pace: Pace,
    injector: FaultInjector<C>,
}

impl<M: Memory, const LANES: usize, const REGIONS: usize> Network<M, LANES, REGIONS> {
    /// An empty network without faults, with seed 0.
    pub const fn new() -> Self {
        Self::with_chance(Seeded::new(0))
    }

    /// Starts the sequence of decisions anew.
    pub fn seed(&mut self, seed: u64) {
        self.injector.chance = Seeded::new(seed);
    }

    /// Makes the network as good as [new](Self::new), without moving one through the stack. Its
    /// ports' names will be given out again, so those ports must not be used or dropped afterwards.
    pub fn reset(&mut self) {
        self.ports.clear();
        self.lanes.clear();
        self.regions.clear();
        (self.pace, self.injector) = (Pace::Automatic, FaultInjector::new(Seeded::new(0)));
    }
}

impl<M: Memory, const LANES: usize, const REGIONS: usize> Default for Network<M, LANES, REGIONS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M: Memory, const LANES: usize, const REGIONS: usize, C: Chance> Network<M, LANES, REGIONS, C> {
    /// An empty network without faults, whose decisions `chance` makes.
    pub const fn with_chance(chance: C) -> Self {
        Self {
            ports: Slab::new(),
            lanes: Lanes::new(),
            regions: Regions::new(),
            pace: Pace::Automatic,
            injector: FaultInjector::new(chance),
        }
    }

    /// Makes `length` bytes of `memory` known to `port`, with offset 0 at `address`. Writes to a
    /// `relaxed` region may pass other writes, and be passed by them.
    ///
    /// The keys are good only on that port, and each only for its own use, local or remote.
    pub fn register(
        &mut self,
        port: PortId,
        memory: M,
        address: u64,
        length: u64,
        rights: Rights,
        relaxed: bool,
    ) -> Result<Keys, Error> {
        self.ports.get(port.0).ok_or(Error::NoSuchPort)?;
        self.regions.insert(Region { port, memory, address, length, rights, relaxed, path: None })
    }

    /// Makes a region the memory of a device, such as a GPU. Writes to it are relaxed, and one that is
    /// [held back](crate::Mishap::LateVisibility) is landed only by its lane's work on the same device.
    pub fn set_device(&mut self, port: PortId, keys: Keys, device: u32) {
        if let Some(region) = self.regions.get_mut(port, keys) {
            region.path = Some(device);
        }
    }

    /// Lands the writes to a region that were held back, and returns its memory. Nothing touches
    /// that afterwards, and the next registration may get the same keys.
    pub fn deregister(&mut self, port: PortId, keys: Keys) -> Option<M> {
        self.for_each_pair(port, |mut pair| pair.land_writes_to(keys));
        self.regions.remove(port, keys)
    }

    /// Changes the faults. With [`Faults::NONE`] all that they have delayed moves at its next turn.
    pub fn set_faults(&mut self, faults: Faults) {
        self.injector.faults = faults;
    }

    /// Changes what moves the work.
    pub fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    /// The source of the decisions.
    pub fn chance(&mut self) -> &mut C {
        &mut self.injector.chance
    }

    /// What has happened so far.
    pub fn counters(&self) -> Counters {
        self.injector.counters
    }

    /// Breaks a lane as a transport error would. Its peer finds out when it next sends.
    pub fn fail_lane(&mut self, port: PortId, lane: LaneId) {
        self.with_named_pair(port, lane, |mut pair| pair.fail(Cause::RetriesExceeded));
    }

    /// Takes a port down, which breaks its lanes and lets none be set up, or brings it up again.
    pub fn set_port_down(&mut self, port: PortId, down: bool) {
        let Some(state) = self.ports.get_mut(port.0) else { return };
        state.down = down;
        if down {
            self.for_each_pair(port, |mut pair| pair.fail(Cause::Device));
        }
    }

    /// Stalls a lane, or releases it. A stalled lane takes posts, but nothing leaves it, reaches it
    /// or is reported on it.
    pub fn set_lane_stalled(&mut self, port: PortId, lane: LaneId, stalled: bool) {
        self.with_named_pair(port, lane, |mut pair| pair.lane().set_stalled(stalled));
    }

    /// Stalls or releases all the lanes of a port, and those that it opens later.
    pub fn set_port_stalled(&mut self, port: PortId, stalled: bool) {
        let Some(state) = self.ports.get_mut(port.0) else { return };
        state.stalled = stalled;
        self.for_each_pair(port, |mut pair| pair.lane().set_stalled(stalled));
    }

    /// Has a port's lanes connect, and then be reset at both ends by any work of `bytes` or more, as a
    /// firewall may do. `None` ends that.
    pub fn set_port_resetting(&mut self, port: PortId, bytes: Option<u32>) {
        let Some(state) = self.ports.get_mut(port.0) else { return };
        state.resets_at_bytes = bytes;
        self.for_each_pair(port, |mut pair| pair.lane().resets_at_bytes = bytes);
    }

    /// Gives each active lane a turn, as a poll does, but takes no event.
    pub fn advance(&mut self) {
        self.round(None);
    }

    /// Whether all work that was rung has landed and been reported, and no event is left to poll.
    pub fn is_quiescent(&self) -> bool {
        self.lanes.all_active().all(Lane::is_idle)
    }

    /// Whether a poll of `port` could report something without any further step.
    pub fn has_event(&self, port: PortId) -> bool {
        let mut lanes = self.lanes.all_active();
        lanes.any(|lane| lane.port() == port && !lane.is_stalled() && lane.has_event())
    }

    /// Lists the steps that are possible now. This changes nothing.
    pub fn steps(&mut self, into: &mut impl Extend<Step>) {
        let mut rank = 0;
        while let Some(handle) = self.lanes.active(rank) {
            self.with_pair(handle, |mut pair| {
                let (port, lane) = (pair.lane().port(), pair.lane().id());
                into.extend(pair.actions().map(|action| Step { port, lane, action }));
            });
            rank += 1;
        }
    }

    /// Takes a step if it is possible, and says whether it was.
    pub fn take(&mut self, step: Step) -> bool {
        self.with_named_pair(step.port, step.lane, |mut pair| pair.take(step.action)) == Some(true)
    }

    pub(crate) fn attach(&mut self, profile: Profile) -> Result<PortId, Error> {
        profile.check()?;
        self.ports
            .insert(
                "ports",
                PortState { profile, down: false, stalled: false, resets_at_bytes: None },
            )
            .map(PortId)
    }

    pub(crate) fn detach(&mut self, port: PortId) {
        while let Some(handle) = self.lanes.of_port(port, 0) {
            self.free(handle);
        }
        self.regions.remove_all(port);
        self.ports.remove(port.0);
    }

    pub(crate) fn open(&mut self, port: PortId, lane: LaneId) -> Result<LaneAddress, Error> {
        let &PortState { profile, stalled, resets_at_bytes, .. } = self.working_port(port)?;
        let mut lane = Lane::new(port, lane, profile, stalled);
        lane.resets_at_bytes = resets_at_bytes;
        let handle = self.lanes.insert(lane)?;
        Ok(address::encode(profile.fabric, handle))
    }

    /// As on a NIC, a peer that is not there is noticed only when work is sent to it.
    pub(crate) fn connect(&mut self, port: PortId, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let peer = address::decode(self.working_port(port)?.profile.fabric, peer);
        let peer = peer.filter(|&peer| self.lanes.find(port, lane) != Some(peer));
        let (opened, _) = self.lane(port, lane).ok_or(Error::NotWaiting(lane))?;
        opened.connect(peer.ok_or(Error::BadAddress)?)
    }

    pub(crate) fn close(&mut self, port: PortId, lane: LaneId) {
        if let Some(handle) = self.lanes.find(port, lane) {
            self.free(handle);
        }
    }

    /// A lane, for calls that cannot make it active.
    pub(crate) fn lane(
        &mut self,
        port: PortId,
        lane: LaneId,
    ) -> Option<(&mut Lane, &mut FaultInjector)> {
        let handle = self.lanes.find(port, lane)?;
        Some((self.lanes.get_mut(handle)?, &mut self.injector))
    }

    pub(crate) fn do_at_once(
        &mut self,
        port: PortId,
        lane: LaneId,
        work: &Work<'_, M>,
    ) -> Option<u64> {
        self.with_named_pair(port, lane, |mut pair| pair.do_at_once(work))?
    }

    pub(crate) fn ring(&mut self, port: PortId, lane: LaneId) {
        let pace = self.pace;
        self.with_named_pair(port, lane, |mut pair| {
            if pair.ring() && pace == Pace::Automatic {
                pair.turn(&mut { STEP_BYTES_MAX });
            }
        });
    }

    /// Gives the active lanes a turn each, until one of those of `polled` has an event or enough
    /// bytes have moved. The next round starts where this one stopped.
    pub(crate) fn round(&mut self, polled: Option<PortId>) -> Option<Event> {
        let (pace, mut budget_bytes) = (self.pace, STEP_BYTES_MAX);
        for _ in 0..self.lanes.active_count() {
            let handle = self.lanes.next_active()?;
            let event = self.with_pair(handle, |mut pair| {
                if pace == Pace::Automatic {
                    pair.turn(&mut budget_bytes);
                }
                pair.event_for(polled?)
            })?;
            if event.is_some() || budget_bytes == 0 {
                return event;
            }
        }
        None
    }

    fn working_port(&self, port: PortId) -> Result<&PortState, Error> {
        let state = self.ports.get(port.0).ok_or(Error::NoSuchPort)?;
        if state.down { Err(Error::PortDown) } else { Ok(state) }
    }

    fn free(&mut self, handle: SlabKey) {
        self.with_pair(handle, |mut pair| pair.stop());
        self.lanes.remove(handle);
    }

    fn with_pair<R>(
        &mut self,
        handle: SlabKey,
        act: impl FnOnce(LanePair<'_, M, REGIONS>) -> R,
    ) -> Option<R> {
        self.lanes
            .with_pair(handle, |ends| act(LanePair::new(ends, &self.regions, &mut self.injector)))
    }

    fn with_named_pair<R>(
        &mut self,
        port: PortId,
        lane: LaneId,
        act: impl FnOnce(LanePair<'_, M, REGIONS>) -> R,
    ) -> Option<R> {
        self.with_pair(self.lanes.find(port, lane)?, act)
    }

    fn for_each_pair(&mut self, port: PortId, act: impl Fn(LanePair<'_, M, REGIONS>)) {
        let mut rank = 0;
        while let Some(handle) = self.lanes.of_port(port, rank) {
            self.with_pair(handle, &act);
            rank += 1;
        }
    }
}
