//! A worker that is connected to the other side's.

use crate::{Kind, Result, Work};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use tidewire::{Builder, EndpointId, Event, Limits, Region, RemoteId, RequestId, Rights, Worker};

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
    other: UnixStream,
    leads: bool,
}

impl Link {
    pub fn new(work: Work) -> Result<Self> {
        let mut worker = builder(work).build()?;
        let memory = worker.allocate(work.span() as usize, Rights::all())?;
        work.fill(&memory, work.leads.into())?;
        let other = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let (peers, connecting) = (Vec::new(), Duration::ZERO);
        let mut link = Self { worker, memory, peers, connecting, other, leads: work.leads };

        let card =
            link.exchange(&format!("{} {}", link.worker.address(), link.memory.descriptor()))?;
        let (address, descriptor) = card.trim().split_once(' ').ok_or("the other side has left")?;
        let started = Instant::now();
        while link.peers.len() < work.endpoints {
            if work.leads {
                link.worker.connect(address.parse()?)?;
            }
            match link.worker.wait_until(PATIENCE, |worker| Ok(worker.event()))? {
                Event::Connected { endpoint, .. } => {
                    link.peers
                        .push((endpoint, link.worker.import(endpoint, &descriptor.parse()?)?));
                }
                event => return Err(format!("while connecting: {event:?}").into()),
            }
        }
        link.connecting = started.elapsed();
        link.meet().map(|()| link)
    }

    /// Sends a line, and returns the other side's. The lead speaks last, and then waits for a nod,
    /// so that neither reads beyond a line.
    pub fn exchange(&mut self, own: &str) -> Result<String> {
        self.other.set_nonblocking(false)?;
        let mut theirs = String::new();
        for speaks in [!self.leads, self.leads] {
            if speaks {
                writeln!(self.other, "{own}")?;
            } else {
                BufReader::new(&self.other).read_line(&mut theirs)?;
            }
        }
        if self.leads { self.other.read_exact(&mut [0]) } else { self.other.write_all(&[0]) }?;
        self.other.set_nonblocking(true)?;
        Ok(theirs)
    }

    /// Makes progress until the other side has come here too.
    pub fn meet(&mut self) -> Result<()> {
        self.other.write_all(&[0])?;
        loop {
            match self.other.read_exact(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                heard => return Ok(heard?),
            }
            (0..SPINS).for_each(|_| _ = self.worker.progress());
        }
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
fn builder(work: Work) -> Builder {
    let (mut limits, count) = (Limits::DEFAULT, work.count as usize);
    match work.kind {
        Kind::Endpoints => (limits.endpoints, limits.lanes) = (count, count),
        Kind::Regions => (limits.regions, limits.remotes) = (count + 1, count + 1),
        Kind::Tasks => limits.tasks = count,
        _ => {}
    }
    let builder = Worker::builder().driver(work.driver).limits(limits);
    if work.kind == Kind::Fence { builder.lanes_per_rail(2) } else { builder }
}
