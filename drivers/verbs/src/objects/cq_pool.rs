//! A rail's completion queues (CQs), and the assignment of its lanes to them.
//!
//! A CQ must have entries for all that its lanes can complete, and those are locked memory. So a
//! rail begins with one CQ for a moderate number of lanes, and adds another like it whenever all
//! are full.

use crate::objects::events::{CompletionChannel, CompletionQueue};
use crate::objects::qp_factory::Factory;
use crate::objects::sizes::QueueSizes;
use crate::objects::srq::Srq;
use crate::{Device, Error, sys};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use tidewire_core::driver::LaneId;

/// This many of a rail's lanes get a send queue of the full depth. Any others are *crowded*, and
/// may get a shorter one.
const ROOMY_LANES: u16 = 16;

/// The objects from which the QPs of one CQ are made. Its fields are in the order of their
/// teardown.
pub(crate) struct QpResources {
    /// The first job that needs the CQ makes it, while it holds `creating`.
    cq: OnceLock<CompletionQueue>,
    creating: Mutex<()>,
    entries: u32,
    pub srq: Option<Arc<Srq>>,
    pub factory: Arc<dyn Factory>,
    pub channel: Arc<CompletionChannel>,
    pub device: Arc<Device>,
}

impl QpResources {
    /// The completion queue, once a queue pair has been made.
    pub fn cq(&self) -> Option<*mut sys::ibv_cq> {
        self.cq.get().map(CompletionQueue::as_ptr)
    }

    /// Returns the CQ, and creates it the first time, which is slow.
    pub fn make_cq(&self) -> Result<*mut sys::ibv_cq, Error> {
        let _alone = self.creating.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cq) = self.cq() {
            return Ok(cq);
        }
        let cq = CompletionQueue::new(&self.channel, self.entries)?;
        Ok(self.cq.get_or_init(|| cq).as_ptr())
    }

    /// The resources for another CQ of the same size, which is not created yet.
    fn sibling(&self) -> Self {
        Self {
            cq: OnceLock::new(),
            creating: Mutex::default(),
            entries: self.entries,
            srq: self.srq.clone(),
            factory: Arc::clone(&self.factory),
            channel: Arc::clone(&self.channel),
            device: Arc::clone(&self.device),
        }
    }
}

struct PooledCq {
    resources: Arc<QpResources>,
    lanes: u16,
    wake_ups: u32,
}

/// A lane's CQ and its share of the rail, from the beginning of its opening until its CQEs are
/// purged.
#[derive(Clone, Copy)]
pub(crate) struct CqAssignment {
    pub cq: usize,
    pub is_crowded: bool,
    /// Whether the lane has yet to add a chunk of buffers to the SRQ.
    pub owes_chunk: bool,
}

/// A rail's CQs. They are numbered from 0, and last as long as the rail.
pub(crate) struct CqPool {
    cqs: Vec<PooledCq>,
    assignments: Vec<Option<CqAssignment>>,
    roomy_lanes: u16,
    /// How many chunks the SRQ has or is owed. It begins with one.
    chunks: u16,
    sizes: QueueSizes,
}

impl CqPool {
    pub fn new(
        device: &Arc<Device>,
        factory: Arc<dyn Factory>,
        sizes: QueueSizes,
    ) -> Result<Self, Error> {
        let srq = (sizes.chunks_max > 0).then(|| Srq::new(device, sizes.chunks_max));
        let resources = QpResources {
            cq: OnceLock::new(),
            creating: Mutex::default(),
            entries: sizes.entries,
            srq: srq.transpose()?.map(Arc::new),
            factory,
            channel: Arc::new(CompletionChannel::new(device)?),
            device: Arc::clone(device),
        };
        resources.make_cq()?;
        let cqs = vec![PooledCq { resources: resources.into(), lanes: 0, wake_ups: 0 }];
        Ok(Self { cqs, assignments: Vec::new(), roomy_lanes: 0, chunks: 1, sizes })
    }

    pub fn resources(&self, cq: usize) -> &Arc<QpResources> {
        &self.cqs[cq].resources
    }

    pub fn channel(&self) -> &CompletionChannel {
        &self.resources(0).channel
    }

    pub fn assignment(&self, lane: LaneId) -> Option<CqAssignment> {
        *self.assignments.get(lane.index())?
    }

    /// Assigns a lane to the first CQ that has room, and adds a CQ if none has.
    pub fn assign(&mut self, lane: LaneId) -> CqAssignment {
        self.release(lane);
        let free = self.cqs.iter().position(|entry| entry.lanes < self.sizes.lanes_per_queue);
        let cq = free.unwrap_or_else(|| {
            let resources = self.resources(0).sibling().into();
            self.cqs.push(PooledCq { resources, lanes: 0, wake_ups: 0 });
            self.cqs.len() - 1
        });
        self.cqs[cq].lanes += 1;
        let lanes: u16 = self.cqs.iter().map(|entry| entry.lanes).sum();
        let assignment = CqAssignment {
            cq,
            is_crowded: self.roomy_lanes >= ROOMY_LANES,
            owes_chunk: self.chunks < lanes.min(self.sizes.chunks_max),
        };
        self.roomy_lanes += u16::from(!assignment.is_crowded);
        self.chunks += u16::from(assignment.owes_chunk);
        self.assignments.resize(self.assignments.len().max(lane.index() + 1), None);
        *self.assignments[lane.index()].insert(assignment)
    }

    /// Notes that a lane has added the chunk that it owed.
    pub fn note_chunk_added(&mut self, lane: LaneId) {
        if let Some(Some(assignment)) = self.assignments.get_mut(lane.index()) {
            assignment.owes_chunk = false;
        }
    }

    pub fn release(&mut self, lane: LaneId) {
        if let Some(assignment) = self.assignments.get_mut(lane.index()).and_then(Option::take) {
            self.cqs[assignment.cq].lanes -= 1;
            self.roomy_lanes -= u16::from(!assignment.is_crowded);
            self.chunks -= u16::from(assignment.owes_chunk);
        }
    }

    /// Consumes the wake-ups that have come.
    pub fn count_wake_ups(&mut self) {
        while let Some(woken) = self.channel().next_wake_up() {
            let entries = self.cqs.iter_mut().filter(|entry| entry.resources.cq() == Some(woken));
            entries.for_each(|entry| entry.wake_ups = entry.wake_ups.wrapping_add(1));
        }
    }

    pub fn take_wake_ups(&mut self, cq: usize) -> u32 {
        std::mem::take(&mut self.cqs[cq].wake_ups)
    }
}
