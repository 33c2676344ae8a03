//! The steps of a lane's life, each in three parts.
//!
//! Creating, connecting and destroying a queue pair are commands to the device's firmware, and on RoCE
//! connecting may wait for a neighbour's address. That middle part needs nothing of the driver, so another
//! thread can do it while the rail's other lanes work. The jobs of different lanes may run side by side, and end
//! in any order.

use crate::Error;
use crate::objects::pinned::PinnedBuffer;
use crate::objects::qp::QueuePair;
use crate::rail::port_parameters::PortQuery;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{LaneAddress, LaneId};
use tidewire_rc::ProbeWords;

/// A driver whose [`Setup`](tidewire_core::driver::Setup) can be done in parts. A lane has one step under way
/// at a time.
pub trait Steps {
    /// Does the first part of a step.
    fn begin(&mut self, lane: LaneId, step: &LaneStep) -> Result<Job, Error>;

    /// Takes what has come of a job that this driver has given out.
    ///
    /// A job may read the device's asynchronous events, so service the rail afterwards.
    fn finish(&mut self, done: Done) -> Result<StepProgress, Error>;

    /// Does all of a step on this thread.
    fn take(&mut self, lane: LaneId, step: &LaneStep) -> Result<LaneOutcome, Error> {
        let mut job = self.begin(lane, step)?;
        loop {
            match self.finish(job.run())? {
                StepProgress::Ended(outcome) => return Ok(outcome),
                StepProgress::Continues(next) => job = next,
            }
        }
    }

    /// Takes the step of [`Setup::open`](tidewire_core::driver::Setup::open) on this thread.
    fn take_open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        match self.take(lane, &LaneStep::Open)? {
            LaneOutcome::Opened(address) => Ok(address),
            outcome => unreachable!("opening a lane has given {outcome:?}"),
        }
    }

    /// Takes the step of [`Setup::connect`](tidewire_core::driver::Setup::connect) on this thread.
    /// Bytes beyond the longest possible address are ignored.
    fn take_connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let peer = peer.iter().copied().take(LaneAddress::new().capacity()).collect();
        self.take(lane, &LaneStep::Connect(peer)).map(drop)
    }
}

/// How far a step has come.
#[derive(Debug)]
#[must_use]
pub enum StepProgress {
    /// The step is over.
    Ended(LaneOutcome),
    /// The step is a close, and has another slow part.
    Continues(Job),
}

/// The slow part of a step. It keeps alive what it needs of its rail.
#[must_use]
pub struct Job(pub(crate) LaneId, pub(crate) Box<dyn FnOnce() -> Result<JobOutput, Error> + Send>);

impl Job {
    /// Runs the job, on any thread.
    pub fn run(self) -> Done {
        Done { lane: self.0, output: self.1() }
    }
}

/// What has come of a [`Job`].
#[must_use]
pub struct Done {
    pub(crate) lane: LaneId,
    pub(crate) output: Result<JobOutput, Error>,
}

impl Done {
    /// The lane whose step it is.
    pub const fn lane(&self) -> LaneId {
        self.lane
    }
}

pub(crate) enum JobOutput {
    Lane(Box<NewLane>),
    Connection(ProbeWords),
    /// The QP holds no SRQ buffer any more, and this job destroys it.
    Drained(Job),
    Nothing,
}

pub(crate) struct NewLane {
    pub queue_pair: QueuePair,
    pub buffer: PinnedBuffer,
    /// Buffers for the shared receive queue.
    pub chunk: Option<PinnedBuffer>,
    pub send_requests: u16,
    pub partition_index: u16,
    /// The job's query of the port, if the rail's parameters were stale, and how many queries the
    /// rail had made when the job began.
    pub query: Option<(PortQuery, u64)>,
}

impl std::fmt::Debug for Job {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Job").field(&self.0).finish()
    }
}

impl std::fmt::Debug for Done {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Done").field(&self.lane).finish()
    }
}
