//! The lanes of all ports, and which of them need attention.

use heapless::{Deque, Vec};
use tidewire_core::driver::LaneId;

use crate::lane::Lane;
use crate::slab::{Slab, SlabKey};
use crate::{Error, PortId};

struct LaneEntry {
    lane: Lane,
    /// Whether the lane is in the queue of active ones.
    active: bool,
}

pub(crate) struct Lanes<const CAPACITY: usize> {
    slots: Slab<LaneEntry, CAPACITY>,
    /// Every lane by its port and number, sorted.
    names: Vec<((PortId, u16), SlabKey), CAPACITY>,
    /// Holds every lane that is not idle.
    active: Deque<SlabKey, CAPACITY>,
}

impl<const CAPACITY: usize> Lanes<CAPACITY> {
    pub const fn new() -> Self {
        Self { slots: Slab::new(), names: Vec::new(), active: Deque::new() }
    }

    pub fn insert(&mut self, lane: Lane) -> Result<SlabKey, Error> {
        let (port, id) = (lane.port(), lane.id());
        let Err(place) = self.search(port, id) else { return Err(Error::AlreadyOpen(id)) };
        let handle = self.slots.insert("lanes", LaneEntry { lane, active: false })?;
        self.names.insert(place, ((port, id.0), handle)).expect("each slot has room for a name");
        Ok(handle)
    }

    pub fn remove(&mut self, handle: SlabKey) {
        self.slots.remove(handle);
        self.names.retain(|&(_, named)| named != handle);
        self.active.retain(|&active| active != handle);
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.names.clear();
        self.active.clear();
    }

    pub fn find(&self, port: PortId, id: LaneId) -> Option<SlabKey> {
        self.search(port, id).ok().map(|place| self.names[place].1)
    }

    /// A port's lane with the `rank`th lowest number, from 0.
    pub fn of_port(&self, port: PortId, rank: usize) -> Option<SlabKey> {
        let (Ok(first) | Err(first)) = self.search(port, LaneId(0));
        self.names.get(first + rank).filter(|((owner, _), _)| *owner == port).map(|name| name.1)
    }

    pub fn get_mut(&mut self, handle: SlabKey) -> Option<&mut Lane> {
        self.slots.get_mut(handle).map(|slot| &mut slot.lane)
    }

    /// Lets `act` use a lane and its peer, if that is connected to it in turn, and then queues
    /// whichever of the two is not idle.
    pub fn with_pair<R>(
        &mut self,
        handle: SlabKey,
        act: impl FnOnce((&mut Lane, Option<&mut Lane>)) -> R,
    ) -> Option<R> {
        let peer_handle = self.slots.get(handle)?.lane.peer();
        let (slot, peer) = self.slots.pair_mut(handle, peer_handle)?;
        let mut peer = peer.filter(|peer| peer.lane.peer() == Some(handle));
        let result = act((&mut slot.lane, peer.as_mut().map(|peer| &mut peer.lane)));
        let mut queue = |slot: &mut LaneEntry, handle| {
            if !slot.active && !slot.lane.is_idle() {
                slot.active = true;
                self.active.push_back(handle).expect("each slot has room in the queue");
            }
        };
        queue(slot, handle);
        if let Some((peer, handle)) = peer.zip(peer_handle) {
            queue(peer, handle);
        }
        Some(result)
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    /// The active lane that is `rank`th in line, from 0.
    pub fn active(&self, rank: usize) -> Option<SlabKey> {
        self.active.get(rank).copied()
    }

    /// Takes the next lane out of the queue. It must be [used](Self::with_pair), which puts it back
    /// if need be.
    pub fn next_active(&mut self) -> Option<SlabKey> {
        let handle = self.active.pop_front()?;
        self.slots.get_mut(handle)?.active = false;
        Some(handle)
    }

    /// Every lane that is not idle, and maybe some that are.
    pub fn all_active(&self) -> impl Iterator<Item = &Lane> {
        self.active.iter().filter_map(|&handle| self.slots.get(handle)).map(|slot| &slot.lane)
    }

    fn search(&self, port: PortId, id: LaneId) -> Result<usize, usize> {
        self.names.binary_search_by_key(&(port, id.0), |&(name, _)| name)
    }
}
