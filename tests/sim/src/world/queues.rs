//! What the send queues hold, as their drivers see it.

use std::collections::HashMap;

use tidewire_core::driver::{LaneId, Posted};

/// Something that a send queue has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueEvent {
    InstantWork,
    InstantProbe,
    /// A lane was closed with unfinished work.
    LostWork,
    /// A lane was closed with work whose doorbell had not been rung.
    LostUnrungWork,
}

impl QueueEvent {
    pub const ALL: [Self; 4] =
        [Self::InstantWork, Self::InstantProbe, Self::LostWork, Self::LostUnrungWork];
}

#[derive(Default)]
struct Load {
    unfinished: u16,
    is_unrung: bool,
}

#[derive(Default)]
pub(crate) struct Queues {
    /// The load of each lane, by node and lane number.
    loads: HashMap<(usize, u16), Load>,
    pub seen: Vec<QueueEvent>,
}

impl Queues {
    fn load(&mut self, node: usize, lane: LaneId) -> &mut Load {
        self.loads.entry((node, lane.0)).or_default()
    }

    pub(super) fn is_idle(&mut self, node: usize, lane: LaneId) -> bool {
        self.load(node, lane).unfinished == 0
    }

    pub(super) fn note_post(&mut self, node: usize, lane: LaneId, posted: Posted, is_probe: bool) {
        match posted {
            Posted::Pending => {
                let load = self.load(node, lane);
                (load.unfinished, load.is_unrung) = (load.unfinished + 1, true);
            }
            Posted::Finished(_) if is_probe => self.seen.push(QueueEvent::InstantProbe),
            Posted::Finished(_) => self.seen.push(QueueEvent::InstantWork),
        }
    }

    pub(super) fn note_ring(&mut self, node: usize, lane: LaneId) {
        self.load(node, lane).is_unrung = false;
    }

    pub(super) fn note_finished(&mut self, node: usize, lane: LaneId, count: u16) {
        let load = self.load(node, lane);
        load.unfinished = load.unfinished.saturating_sub(count);
    }

    pub(super) fn note_closed(&mut self, node: usize, lane: LaneId) {
        let load = self.loads.remove(&(node, lane.0)).unwrap_or_default();
        self.seen.extend((load.unfinished > 0).then_some(QueueEvent::LostWork));
        self.seen.extend(load.is_unrung.then_some(QueueEvent::LostUnrungWork));
    }
}
