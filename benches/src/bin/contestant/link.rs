//! A worker that is connected to the other side's.

use crate::other::Other;
use crate::{Kind, Result, Work};
use std::time::{Duration, Instant};
use tidewire::{Builder, EndpointId, Event, Region, RemoteId, RequestId, Rights, Worker};

/// A waiting side makes this many turns between looks at something slower.
pub const SPINS: u32 = 1024;
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Link {
    pub worker: Worker,
    pub memory: Region,
    /// Each endpoint, and the other side's memory through it.
    pub peers: Vec<(EndpointId, RemoteId)>,
    /// How long it took to connect them.
    pub connecting: Duration,
    pub other: Other,
}

impl AsRef<Region> for Link {
    fn as_ref(&self) -> &Region {
        &self.memory
    }
}

impl Link {
    pub fn new(work: Work) -> Result<Self> {
        let mut worker = builder(work).build()?;
        let memory = worker.allocate(work.span() as usize, Rights::all())?;
        work.fill(&memory, work.leads.into())?;
        let mut other = Other::new(work.leads)?;
        let (address, descriptor) = other.introduce(worker.address(), memory.descriptor())?;
        let mut link =
            Self { worker, memory, peers: Vec::new(), connecting: Duration::ZERO, other };

        let started = Instant::now();
        while link.peers.len() < work.endpoints {
            if work.leads {
                link.worker.connect(address)?;
            }
            match link.worker.wait_until(PATIENCE, |worker| Ok(worker.event()))? {
                Event::Connected { endpoint, .. } => {
                    link.peers.push((endpoint, link.worker.import(endpoint, &descriptor)?));
                }
                event => return Err(format!("while connecting: {event:?}").into()),
            }
        }
        link.connecting = started.elapsed();
        link.meet().map(|()| link)
    }

    /// Makes progress until the other side has come here too.
    pub fn meet(&mut self) -> Result<()> {
        self.other.meet(|| (0..SPINS).for_each(|_| _ = self.worker.progress()))
    }

    /// Waits without ever sleeping or reading the clock.
    pub fn wait(&mut self, request: RequestId) -> Result<()> {
        loop {
            if let Some(completion) = self.worker.completion_of(request)? {
                return Ok(completion.result.map(drop).map_err(tidewire::Error::from)?);
            }
            self.worker.progress();
        }
    }

    /// Makes progress once. Frees a batch if one has ended, and returns whether one had.
    pub fn end_batch(&mut self) -> Result<bool> {
        self.worker.progress();
        let Some(batch) = self.worker.ended_batch() else { return Ok(false) };
        self.worker.batch_status(batch)?.result.transpose().map_err(tidewire::Error::from)?;
        self.worker.free_batch(batch)?;
        Ok(true)
    }
}

/// The defaults, but for the driver and what the work itself names.
pub fn builder(work: Work) -> Builder {
    let builder = Worker::builder().driver(work.driver);
    if work.kind == Kind::Fence { builder.lanes_per_rail(2) } else { builder }
}
