//! A worker that is connected to the other side's.

use crate::{Kind, Result, Work};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use tidewire::{EndpointId, Event, Region, RemoteId, RequestId, Rights, Worker};

/// A waiting side makes this many turns between looks at something slower.
pub const SPINS: u32 = 1024;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Link {
    pub worker: Worker,
    pub memory: Region,
    /// Each endpoint, and the other side's memory through it.
    pub peers: Vec<(EndpointId, RemoteId)>,
    other: UnixStream,
}

impl Link {
    pub fn new(work: Work) -> Result<Self> {
        let mut builder = Worker::builder().driver(work.driver);
        if work.kind == Kind::Fence {
            builder = builder.lanes_per_rail(2);
        }
        let mut worker = builder.build()?;
        let memory = worker.allocate(work.span() as usize, Rights::all())?;
        work.fill(&memory, work.leads.into())?;

        let other = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        writeln!(&other, "{} {}", worker.address(), memory.descriptor())?;
        let mut card = String::new();
        BufReader::with_capacity(1, &other).read_line(&mut card)?;
        let (address, descriptor) = card.trim().split_once(' ').ok_or("the other side has left")?;

        let mut peers = Vec::new();
        while peers.len() < work.endpoints {
            if work.leads {
                worker.connect(address.parse()?)?;
            }
            match worker.wait_until(PATIENCE, |worker| Ok(worker.event()))? {
                Event::Connected { endpoint, .. } => {
                    peers.push((endpoint, worker.import(endpoint, &descriptor.parse()?)?));
                }
                event => return Err(format!("while connecting: {event:?}").into()),
            }
        }
        other.set_nonblocking(true)?;
        let mut link = Self { worker, memory, peers, other };
        link.meet().map(|()| link)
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
}
