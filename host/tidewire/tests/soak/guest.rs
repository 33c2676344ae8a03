//! Works on a region of a peer, and knows at every moment what must be in it.

use crate::host::{COUNTER, DATA_BYTES, GuestRequest, RECEIPTS, digest};
use fastrand::Rng;
use std::ops::Range;
use tidewire::{
    BatchOptions, Engine, Error, Failure, Local, Operation, Peer, Region, Remote, RemoteId, Task,
};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::process::eventually;
use tidewire_test_support::target::{KINDS, region_of};

#[derive(Debug, Default)]
pub struct Tally {
    pub puts: u64,
    pub gets: u64,
    pub atomics: u64,
    pub notifications: u64,
    pub tasks_completed: u64,
    pub tasks_cancelled: u64,
    pub bytes_checked: u64,
    pub renewals: u64,
    pub kills: u64,
}

pub struct Guest {
    engine: Engine,
    peer: Peer,
    rng: Rng,
    source: Region,
    sink: Region,
    remote: RemoteId,
    /// What the remote region holds.
    data: Vec<u8>,
    counter: u64,
    receipts: u64,
}

impl Guest {
    /// Makes new regions at both ends.
    pub fn arrive(engine: &Engine, peer: &Peer, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let [source, sink] =
            [(); 2].map(|()| region_of(engine, rng.choice(KINDS).unwrap(), DATA_BYTES));
        let name = rng.u64(..);
        peer.notify(&GuestRequest::Region(name).encode()).unwrap().wait(PATIENCE).unwrap();
        let descriptor = peer.wait_published(&name.to_string(), PATIENCE).unwrap();
        let (remote, data) = (peer.import(&descriptor).unwrap(), vec![0; DATA_BYTES as usize]);
        let (engine, peer) = (engine.clone(), peer.clone());
        Self { engine, peer, rng, source, sink, remote, data, counter: 0, receipts: 0 }
    }

    pub fn leave(self) {
        self.peer.release(self.remote).unwrap();
        self.peer.notify(&GuestRequest::Leave.encode()).unwrap().wait(PATIENCE).unwrap();
    }

    pub fn round(&mut self, tally: &mut Tally) {
        match self.rng.u8(..10) {
            0..3 => self.operations(tally),
            3..5 => self.atomics(tally),
            5..8 => self.batch(tally),
            8 => self.notification(tally),
            _ => {
                self.peer.release(self.remote).unwrap();
                *self = Self::arrive(&self.engine, &self.peer, self.rng.u64(..));
                tally.renewals += 1;
            }
        }
    }

    /// Has the peer killed under a flood of work, all of which must then end.
    pub fn outlive(self, kill: impl FnOnce(), tally: &mut Tally) {
        let flood = [Task::Put(self.source.all(), self.remote.at(0)); 4000];
        let batch = self.peer.submit_batch(&flood, &BatchOptions::new()).unwrap();
        self.peer.fence().unwrap();
        let flag = self.peer.fetch_add(self.remote.at(COUNTER), 1).unwrap();
        drop((self.source, self.sink));
        kill();
        self.peer.wait_closed(PATIENCE).unwrap();
        match (batch.wait(PATIENCE), flag.wait(PATIENCE)) {
            (Ok(_), Ok(old)) => assert_eq!(old, self.counter),
            (Ok(_) | Err(Error::Failed(_)), Err(Error::Failed(_))) => {}
            endings => panic!("{endings:?}"),
        }
        tally.kills += 1;
    }

    /// Puts, a fence, and gets of the same ranges.
    fn operations(&mut self, tally: &mut Tally) {
        let (ranges, mut requests) = (self.ranges(), Vec::new());
        self.put(&ranges, tally);
        self.peer.fence().unwrap();
        for range in &ranges {
            let (into, from) = self.ends(&self.sink, range);
            requests.push(self.peer.get(into, from).unwrap());
        }
        for (request, range) in requests.iter().zip(ranges) {
            request.wait(PATIENCE).unwrap();
            let mut found = vec![0; range.len()];
            self.sink.read(range.start as u64, &mut found).unwrap();
            tally.gets += 1;
            tally.bytes_checked += range.len() as u64;
            assert!(found == self.data[range], "a get has overtaken its fence");
        }
        self.flush().unwrap();
    }

    fn atomics(&mut self, tally: &mut Tally) {
        let (word, first, count) = (self.remote.at(COUNTER), self.counter, self.rng.u64(1..64));
        let adds: Vec<_> = (0..count).map(|_| self.peer.fetch_add(word, 1).unwrap()).collect();
        self.peer.fence().unwrap();
        self.counter = self.rng.u32(..).into();
        let swap = self.peer.compare_swap(word, first + count, self.counter).unwrap();
        let mut olds: Vec<_> = adds.iter().map(|add| add.wait(PATIENCE).unwrap()).collect();
        olds.sort_unstable();
        olds.push(swap.wait(PATIENCE).unwrap());
        assert!(olds.iter().copied().eq(first..=first + count), "{olds:?} from {first}");
        tally.atomics += count + 1;
    }

    /// A batch that may be cancelled, with a flag behind it, and then a batch that fetches everything.
    fn batch(&mut self, tally: &mut Tally) {
        let (ranges, before) = (self.ranges(), self.data.clone());
        self.change(&ranges);
        let ends = ranges.iter().map(|range| self.ends(&self.source, range));
        let tasks: Vec<_> = ends.map(|(from, to)| Task::Put(from, to)).collect();
        let options = BatchOptions::new().merging(self.rng.bool());
        let batch = self.peer.submit_batch(&tasks, &options).unwrap();
        self.peer.fence().unwrap();
        let flag = self.peer.fetch_add(self.remote.at(COUNTER), 1).unwrap();
        match self.rng.u8(..3) {
            0 => batch.cancel().unwrap(),
            1 => batch.cancel_task(tasks.len() - 1).unwrap(),
            _ => {}
        }
        match (batch.wait(PATIENCE), flag.wait(PATIENCE)) {
            (Ok(_), Ok(old)) => assert_eq!(old, std::mem::replace(&mut self.counter, old + 1)),
            (Err(Error::Failed(Failure::Cancelled)), Err(Error::Failed(Failure::FenceBroken))) => {
                assert!(self.flush().is_err());
                self.peer.acknowledge().unwrap();
            }
            endings => panic!("{endings:?}"),
        }

        let fetch = [Task::Get(self.sink.all(), self.remote.at(0))];
        self.peer.submit_batch(&fetch, &options).unwrap().wait(PATIENCE).unwrap();
        let found = self.sink.to_vec().unwrap();
        for (task, range) in ranges.into_iter().enumerate() {
            let status = batch.task_status(task).unwrap();
            if status.result == Some(Ok(())) {
                tally.tasks_completed += 1;
                continue;
            }
            let missing: Vec<_> = range.clone().filter(|&at| found[at] == before[at]).collect();
            assert_eq!(status.bytes, (range.len() - missing.len()) as u64);
            missing.into_iter().for_each(|at| self.data[at] = before[at]);
            tally.tasks_cancelled += 1;
        }
        assert!(found == self.data, "the region does not hold what the tasks have reported");
        tally.bytes_checked += DATA_BYTES;
    }

    /// Puts, a fence, and a notification on which the peer's CPU looks at them.
    fn notification(&mut self, tally: &mut Tally) {
        let ranges = self.ranges();
        self.put(&ranges, tally);
        self.peer.fence().unwrap();
        self.peer.notify(&GuestRequest::Check(digest(&self.data)).encode()).unwrap().detach();
        self.flush().unwrap();
        self.receipts += 1;
        eventually(|| {
            let (into, mut word) = (self.sink.slice(0, 8), [0; 8]);
            self.peer.get(into, self.remote.at(RECEIPTS)).unwrap().wait(PATIENCE).unwrap();
            self.sink.read(0, &mut word).unwrap();
            u64::from_ne_bytes(word) == self.receipts
        });
        tally.notifications += 1;
        tally.bytes_checked += DATA_BYTES;
    }

    /// Up to 300 ranges that do not overlap, of one length or of many, some of which touch.
    fn ranges(&mut self) -> Vec<Range<usize>> {
        let (longest, are_alike) = (8 << self.rng.u8(..15), self.rng.bool());
        let (count, mut end) = (self.rng.usize(1..=300), 0);
        let next = || {
            let start = end + 8 * self.rng.usize(..2);
            end = start + if are_alike { longest } else { self.rng.usize(1..=longest) };
            (end <= DATA_BYTES as usize).then_some(start..end)
        };
        std::iter::from_fn(next).take(count).collect()
    }

    /// Gives every byte of the ranges a new value, here and in the source.
    fn change(&mut self, ranges: &[Range<usize>]) {
        for range in ranges {
            let bytes = &mut self.data[range.clone()];
            bytes.iter_mut().for_each(|byte| *byte ^= self.rng.u8(1..));
            self.source.write(range.start as u64, bytes).unwrap();
        }
    }

    fn put(&mut self, ranges: &[Range<usize>], tally: &mut Tally) {
        self.change(ranges);
        let silent_share = self.rng.u8(..=2);
        for range in ranges {
            let (from, to) = self.ends(&self.source, range);
            if self.rng.u8(..2) < silent_share {
                self.peer.submit_silent(Operation::Put(from, to)).unwrap();
            } else {
                self.peer.put(from, to).unwrap().detach();
            }
        }
        tally.puts += ranges.len() as u64;
    }

    fn ends(&self, local: &Region, range: &Range<usize>) -> (Local, Remote) {
        (local.slice(range.start as u64, range.len() as u64), self.remote.at(range.start as u64))
    }

    fn flush(&self) -> tidewire::Result<u64> {
        self.peer.flush()?.wait(PATIENCE)
    }
}
