//! The timed loops.

use crate::link::{Link, SPINS};
use crate::{Kind, Result, Work};
use tidewire::{BatchOptions, Driver, Error, Flow, Operation, Region, Rights, Task, Transfer};

pub const LAST_WORD: u64 = u64::MAX;

pub struct Rounds {
    work: Work,
    tasks: Vec<Task<'static>>,
    transfers: Vec<Transfer>,
    puts: Flow,
    gets: Flow,
    /// Where a ping-pong's word is sent from.
    source: Region,
    /// The round trips or additions so far.
    counter: u64,
}

impl Rounds {
    pub fn new(link: &mut Link, work: Work) -> Result<Self> {
        let put = |at| Task::Put(link.memory.slice(at, work.size), link.peers[0].1.at(at));
        let tasks = work.offsets().map(put).collect();
        let transfers = work.transfers();
        let source = link.worker.allocate(8, Rights::empty())?;
        let puts = link.worker.put_flow(&link.memory, link.peers[0].1)?;
        let gets = link.worker.get_flow(&link.memory, link.peers[0].1)?;
        Ok(Self { work, tasks, transfers, puts, gets, source, counter: 0 })
    }

    pub fn run(&mut self, link: &mut Link) -> Result<()> {
        match self.work.kind {
            Kind::Latency => self.ping_pong(link),
            Kind::Put => self.stream(link, self.puts),
            Kind::Get => self.stream(link, self.gets),
            Kind::Add => self.add(link),
            Kind::Batch => self.batch(link),
            _ => self.fence(link),
        }
    }

    /// Ends the lead's part, or plays the follower's. Returns what this side has counted, if it counts.
    pub fn finish(mut self, link: &mut Link) -> Result<Option<u64>> {
        match (self.work.kind, self.work.leads) {
            (Kind::Latency, true) => self.send_word(link, LAST_WORD)?,
            (Kind::Latency, false) => self.answer(link)?,
            (Kind::Add, true) => {}
            _ => return Ok(None),
        }
        Ok(Some(self.counter))
    }

    #[inline(never)]
    fn ping_pong(&mut self, link: &mut Link) -> Result<()> {
        for _ in 0..self.work.count {
            self.send_word(link, self.counter + 1)?;
            let old = self.counter;
            self.counter = self.await_word(link)?;
            assert_eq!(self.counter, old + 1);
        }
        Ok(())
    }

    #[inline(never)]
    fn answer(&mut self, link: &mut Link) -> Result<()> {
        loop {
            match self.await_word(link)? {
                LAST_WORD => return Ok(()),
                counter => self.counter = counter,
            }
            self.send_word(link, self.counter)?;
        }
    }

    /// The answer to the last word shows that it has been read.
    #[inline(always)]
    fn send_word(&mut self, link: &mut Link, counter: u64) -> Result<()> {
        let Link { worker, peers, .. } = link;
        self.source.write(0, &counter.to_ne_bytes())?;
        worker.put(self.source.slice(0, 8), peers[0].1.at(0))?;
        worker.progress();
        while let Some(completion) = worker.completion() {
            completion.result.map_err(Error::from)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn await_word(&mut self, link: &mut Link) -> Result<u64> {
        let (spins, mut word) = (if self.work.driver == Driver::Tcp { 1 } else { SPINS }, [0; 8]);
        loop {
            for _ in 0..spins {
                link.memory.read(0, &mut word)?;
                if u64::from_ne_bytes(word) != self.counter {
                    return Ok(u64::from_ne_bytes(word));
                }
            }
            link.worker.progress();
        }
    }

    #[inline(never)]
    fn stream(&mut self, link: &mut Link, flow: Flow) -> Result<()> {
        link.worker.burst(&flow)?.submit_all_silent(&self.transfers)?;
        let flush = link.worker.flush(link.peers[0].0)?;
        link.wait(flush)
    }

    #[inline(never)]
    fn add(&mut self, link: &mut Link) -> Result<()> {
        let Link { worker, peers, .. } = link;
        let (word, end) = (peers[0].1.at(0), self.counter + self.work.count);
        for _ in 0..self.work.count {
            worker.fetch_add(word, 1)?;
        }
        while self.counter < end {
            worker.progress();
            while let Some(completion) = worker.completion() {
                assert_eq!(completion.result, Ok(self.counter));
                self.counter += 1;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn batch(&mut self, link: &mut Link) -> Result<()> {
        link.worker.submit_batch(link.peers[0].0, &self.tasks, &BatchOptions::new())?;
        while !link.end_batch()? {}
        Ok(())
    }

    #[inline(never)]
    fn fence(&mut self, link: &mut Link) -> Result<()> {
        let (Link { worker, memory, peers, .. }, work) = (&mut *link, self.work);
        for (at, &(endpoint, remote)) in work.offsets().step_by(2).zip(peers.iter().cycle()) {
            let put = |at| Operation::Put(memory.slice(at, work.size), remote.at(at));
            worker.submit_silent(put(at))?;
            worker.fence(endpoint)?;
            worker.submit_silent(put(at + work.stride))?;
        }
        let flush = worker.flush_all()?;
        link.wait(flush)
    }
}
