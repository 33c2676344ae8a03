//! A rail's lanes, and the queue of those that have events.

use std::collections::VecDeque;

use tidewire_core::driver::LaneId;
use tidewire_core::memory::Memory;

use crate::lane::Lane;

struct LaneEntry<M> {
    lane: Lane<M>,
    is_queued: bool,
}

/// The table of lanes. Every change to a lane goes through [`with`](Self::with), so one that has an
/// event is always queued.
pub(crate) struct Lanes<M> {
    entries: Vec<Option<Box<LaneEntry<M>>>>,
    /// The lanes that have events. It has room for every open lane.
    queue: VecDeque<LaneId>,
    open: usize,
}

impl<M: Memory + Clone> Lanes<M> {
    pub const fn new() -> Self {
        Self { entries: Vec::new(), queue: VecDeque::new(), open: 0 }
    }

    pub const fn is_empty(&self) -> bool {
        self.open == 0
    }

    pub fn get(&self, id: LaneId) -> Option<&Lane<M>> {
        self.entries.get(id.index())?.as_ref().map(|entry| &entry.lane)
    }

    /// The numbers of all open lanes, and of some that are not open.
    pub fn ids(&self) -> impl Iterator<Item = LaneId> + use<M> {
        (0..self.entries.len()).map(|index| LaneId(index as u16))
    }

    /// Adds a lane, whose number must not be open.
    pub fn insert(&mut self, id: LaneId, lane: Lane<M>) {
        self.entries.resize_with(self.entries.len().max(id.index() + 1), || None);
        self.entries[id.index()] = Some(Box::new(LaneEntry { lane, is_queued: false }));
        self.open += 1;
        self.queue.reserve(self.open - self.queue.len());
    }

    pub fn remove(&mut self, id: LaneId) {
        let Some(mut entry) = self.entries.get_mut(id.index()).and_then(Option::take) else {
            return;
        };
        entry.lane.push();
        self.queue.retain(|&queued| queued != id);
        self.open -= 1;
    }

    #[inline]
    pub fn with<T>(&mut self, id: LaneId, act: impl FnOnce(&mut Lane<M>) -> T) -> Option<T> {
        let entry = self.entries.get_mut(id.index())?.as_mut()?;
        let result = act(&mut entry.lane);
        if !entry.is_queued && entry.lane.has_event() {
            entry.is_queued = true;
            self.queue.push_back(id);
        }
        Some(result)
    }

    pub fn for_each(&mut self, mut act: impl FnMut(&mut Lane<M>)) {
        for id in self.ids() {
            self.with(id, &mut act);
        }
    }

    /// The lane that has waited longest. It is queued again by the next `with`, if need be.
    pub fn pop(&mut self) -> Option<LaneId> {
        let id = self.queue.pop_front()?;
        self.entries[id.index()].as_mut()?.is_queued = false;
        Some(id)
    }
}
