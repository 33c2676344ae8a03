//! The same rounds through an engine with one progress thread.

use crate::link::{PATIENCE, SPINS, builder};
use crate::other::Other;
use crate::rounds::LAST_WORD;
use crate::{Kind, Result, USAGE, Work, beside, measure};
use std::ptr::NonNull;
use std::time::Duration;
use tidewire::{
    BatchOptions, Driver, Engine, Error, Event, Operation, Peer, PeerFlow, Region, RemoteId,
    Request, Rights, Task,
};

struct Side {
    work: Work,
    engine: Engine,
    memory: Region,
    /// Each peer, and the other side's memory through it.
    peers: Vec<(Peer, RemoteId)>,
    /// Where a ping-pong's word is sent from.
    source: Region,
    /// The round trips or additions so far.
    counter: u64,
}

/// Plays one side, and returns its digest.
pub fn run(work: Work) -> Result<u64> {
    let mut other = Other::new(work.leads)?;
    let mut side = Side::new(work, &mut other)?;
    // A side that waits for the other sleeps, and its progress thread serves.
    other.exchange("ready")?;
    if work.leads {
        side.lead()?;
    } else if work.kind == Kind::Latency {
        side.answer()?;
    }
    other.exchange("done")?;
    let has_counted = work.kind == Kind::Latency || work.kind == Kind::Add && work.leads;
    if has_counted { Ok(side.counter) } else { work.digest(&side.memory) }
}

fn memory_of(engine: &Engine, length: usize) -> tidewire::Result<Region> {
    if !std::env::var("CONTEST_MEMORY").is_ok_and(|kind| kind == "own") {
        return engine.allocate(length, Rights::all());
    }
    let mut words = vec![0_u64; length.div_ceil(8)];
    let start = NonNull::from(words.as_mut_slice()).cast();
    // SAFETY: the region owns the vector, and nothing else refers to its memory.
    unsafe { engine.register(NonNull::slice_from_raw_parts(start, length), words, Rights::all()) }
}

impl AsRef<Region> for Side {
    fn as_ref(&self) -> &Region {
        &self.memory
    }
}

impl Side {
    fn new(work: Work, other: &mut Other) -> Result<Self> {
        let engine = builder(work).build_engine(1)?;
        let memory = memory_of(&engine, work.span() as usize)?;
        work.fill(&memory, work.leads.into())?;
        let (address, descriptor) = other.introduce(engine.address(), memory.descriptor())?;
        let mut peers = Vec::new();
        while peers.len() < work.endpoints {
            if work.leads {
                engine.connect(address)?;
            }
            let peer = match engine.wait_event(PATIENCE)? {
                Event::Connected { endpoint, .. } => engine.peer(endpoint)?,
                event => return Err(format!("while connecting: {event:?}").into()),
            };
            let remote = peer.import(&descriptor)?;
            peers.push((peer, remote));
        }
        let source = engine.allocate(8, Rights::empty())?;
        Ok(Self { work, engine, memory, peers, source, counter: 0 })
    }

    fn lead(&mut self) -> Result<()> {
        let (work, (peer, remote)) = (self.work, self.peers[0].clone());
        match work.kind {
            Kind::Latency => {
                measure(self, work, Self::ping_pong)?;
                self.send_word(LAST_WORD)
            }
            Kind::Put => self.stream(&peer.put_flow(&self.memory, remote)?),
            Kind::Get => self.stream(&peer.get_flow(&self.memory, remote)?),
            Kind::Add => {
                let mut requests = Vec::new();
                measure(self, work, |side| side.add(&mut requests))
            }
            Kind::Trip => measure(self, work, |side| {
                for at in work.offsets() {
                    peer.put(side.memory.slice(at, work.size), remote.at(at))?.wait(PATIENCE)?;
                }
                Ok(())
            }),
            Kind::Beside => beside::lead(&self.memory, &self.peers, work),
            Kind::Batch | Kind::Gather => {
                let kind = if work.kind == Kind::Batch { Task::Put } else { Task::Get };
                let task = |at| kind(self.memory.slice(at, work.size), remote.at(at));
                let tasks: Vec<_> = work.offsets().map(task).collect();
                measure(self, work, |_| {
                    Ok(peer.submit_batch(&tasks, &BatchOptions::new())?.wait(PATIENCE).map(drop)?)
                })
            }
            Kind::Fence => measure(self, work, Self::fence),
            Kind::Endpoints | Kind::Regions | Kind::Imports | Kind::Tasks | Kind::Tail => {
                Err(USAGE.into())
            }
        }
    }

    fn ping_pong(&mut self) -> Result<()> {
        for _ in 0..self.work.count {
            self.send_word(self.counter + 1)?;
            assert_eq!(self.await_word()?, self.counter + 1);
            self.counter += 1;
        }
        Ok(())
    }

    fn answer(&mut self) -> Result<()> {
        loop {
            match self.await_word()? {
                LAST_WORD => return Ok(()),
                counter => self.counter = counter,
            }
            self.send_word(self.counter)?;
        }
    }

    /// The answer to the last word shows that it has been read.
    #[inline(always)]
    fn send_word(&self, counter: u64) -> Result<()> {
        let (peer, remote) = &self.peers[0];
        self.source.write(0, &counter.to_ne_bytes())?;
        peer.put(self.source.slice(0, 8), remote.at(0))?.detach();
        Ok(())
    }

    #[inline(always)]
    fn await_word(&self) -> Result<u64> {
        let (spins, mut word) = (if self.work.driver == Driver::Tcp { 1 } else { SPINS }, [0; 8]);
        loop {
            for _ in 0..spins {
                self.memory.read(0, &mut word)?;
                if u64::from_ne_bytes(word) != self.counter {
                    return Ok(u64::from_ne_bytes(word));
                }
            }
            // Any wait makes progress on this thread, which the progress thread then leaves the core to.
            match self.engine.wait_event(Duration::ZERO) {
                Err(Error::TimedOut(_)) => {}
                news => return Err(format!("during a ping-pong: {news:?}").into()),
            }
        }
    }

    fn stream(&mut self, flow: &PeerFlow) -> Result<()> {
        let work = self.work;
        let burst = work.transfers();
        measure(self, work, |_| {
            flow.submit(&burst, PATIENCE)?;
            Ok(flow.peer().flush()?.wait(PATIENCE).map(drop)?)
        })
    }

    fn add(&mut self, requests: &mut Vec<Request>) -> Result<()> {
        let (peer, remote) = &self.peers[0];
        for _ in 0..self.work.count {
            requests.push(peer.fetch_add(remote.at(0), 1)?);
        }
        for request in requests.drain(..) {
            assert_eq!(request.wait(PATIENCE)?, self.counter);
            self.counter += 1;
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        let work = self.work;
        for (at, (peer, remote)) in work.offsets().step_by(2).zip(self.peers.iter().cycle()) {
            let put = |at| Operation::Put(self.memory.slice(at, work.size), remote.at(at));
            peer.submit_silent(put(at))?;
            peer.fence()?;
            peer.submit_silent(put(at + work.stride))?;
        }
        Ok(self.engine.flush_all()?.wait(PATIENCE)?)
    }
}
