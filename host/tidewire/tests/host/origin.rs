//! The sending end of the tests that a watcher checks.

use crate::watcher::{CHECKED, FLAG, LATE_WORDS, word};
use tidewire::{
    Address, BatchOptions, Builder, EndpointId, Operation, Pinning, Region, RegionOptions,
    RemoteId, RequestId, Rights, Task, Worker,
};
use tidewire_test_support::PATIENCE;

pub const ROUNDS: u64 = 12;
pub const DATA_BYTES: u64 = 192 << 10;

/// A worker that is connected to a watcher.
pub struct Origin {
    pub worker: Worker,
    pub endpoint: EndpointId,
    pub source: Region,
    pub scratch: Region,
    pub data: RemoteId,
    pub signal: RemoteId,
}

impl Origin {
    pub fn new(builder: Builder, watcher: Address, near: Pinning, far: Pinning) -> Self {
        let mut worker = builder.slice_bytes_max(16 << 10).build().unwrap();
        let endpoint = worker.connect(watcher).unwrap();
        worker.wait_connected(endpoint, PATIENCE).unwrap();
        worker.notify(endpoint, format!("{DATA_BYTES} {far:?}").as_bytes()).unwrap();
        let answer = worker.wait_until(PATIENCE, |worker| {
            Ok(worker.notification().map(|note| note.bytes.to_vec()))
        });
        let answer = String::from_utf8(answer.unwrap()).unwrap();
        let [data, signal] = <[&str; 2]>::from(answer.split_once(' ').unwrap())
            .map(|text| worker.import(endpoint, &text.parse().unwrap()).unwrap());
        let source = worker
            .allocate(DATA_BYTES as usize, RegionOptions::new(Rights::empty()).pinning(near))
            .unwrap();
        let scratch = worker.allocate(24, Rights::empty()).unwrap();
        Self { worker, endpoint, source, scratch, data, signal }
    }

    pub fn wait(&mut self, request: tidewire::Result<RequestId>) -> u64 {
        self.worker.wait(request.unwrap(), PATIENCE).unwrap()
    }

    pub fn fill(&self, value: u64) {
        self.source.write(0, &value.to_ne_bytes().repeat(DATA_BYTES as usize / 8)).unwrap();
    }

    /// Puts each round's data, a fence and its flag, and lets the watcher check every round. Odd
    /// rounds raise the flag with a put, and even ones with `even_flag`.
    pub fn flag_rounds(
        &mut self,
        even_flag: fn(&Self) -> Operation,
        mut meanwhile: impl FnMut(&mut Self, u64),
    ) -> u64 {
        for round in 1..=ROUNDS {
            self.fill(round);
            self.scratch.write(FLAG, &round.to_ne_bytes()).unwrap();
            self.worker.submit_silent(Operation::Put(self.source.all(), self.data.at(0))).unwrap();
            self.worker.fence(self.endpoint).unwrap();
            let flag =
                self.worker.submit(if round % 2 == 0 { even_flag(self) } else { self.put_flag() });
            meanwhile(self, round);
            self.wait(flag);
            self.await_check(round);
        }
        word(&self.scratch, LATE_WORDS)
    }

    /// One round whose data goes as a batch of 12 tasks. `meanwhile` runs once the flag is submitted.
    pub fn batch_round(&mut self, round: u64, meanwhile: impl FnOnce()) {
        self.fill(round);
        self.scratch.write(FLAG, &round.to_ne_bytes()).unwrap();
        let part = DATA_BYTES / 12;
        let tasks: [_; 12] = std::array::from_fn(|at| {
            Task::Put(self.source.slice(at as u64 * part, part), self.data.at(at as u64 * part))
        });
        let batch = self.worker.submit_batch(self.endpoint, &tasks, &BatchOptions::new()).unwrap();
        self.worker.fence(self.endpoint).unwrap();
        let flag = self.worker.submit(self.put_flag());
        meanwhile();
        self.wait(flag);
        let status = self.worker.batch_status(batch).unwrap();
        assert_eq!((status.result, status.bytes), (Some(Ok(())), DATA_BYTES));
        self.worker.free_batch(batch).unwrap();
        self.await_check(round);
        assert_eq!(word(&self.scratch, LATE_WORDS), 0, "in round {round}");
    }

    pub fn await_check(&mut self, round: u64) {
        // The count is written before the round, so it is read after it.
        for offset in [CHECKED, LATE_WORDS] {
            loop {
                let get = self.worker.get(self.scratch.slice(offset, 8), self.signal.at(offset));
                self.wait(get);
                if word(&self.scratch, CHECKED) == round {
                    break;
                }
                std::thread::yield_now();
            }
        }
    }

    pub fn put_flag(&self) -> Operation {
        Operation::Put(self.scratch.slice(FLAG, 8), self.signal.at(FLAG))
    }

    pub fn add_flag(&self) -> Operation {
        Operation::Atomic(self.signal.at(FLAG), tidewire::Atomic::FetchAdd(1))
    }

    pub fn lanes(&self) -> u16 {
        self.worker.endpoint_info(self.endpoint).unwrap().lanes
    }
}
