//! A worker that uses one region of another process.

use tidewire::{
    Address, BatchId, BatchOptions, Builder, Driver, EndpointId, Error, Event, Failure, Reason,
    Region, RemoteId, RequestId, Rights, Task, Worker,
};
use tidewire_test_support::PATIENCE;
use tidewire_test_support::process::{Other, other_plays};
use tidewire_test_support::settings::{drivers, on};
use tidewire_test_support::target::{KINDS, REGION_BYTES, serve};

pub struct Origin {
    pub worker: Worker,
    pub endpoint: EndpointId,
    pub local: Region,
    pub remote: RemoteId,
}

pub fn reach(worker: &mut Worker, address: Address, name: &str) -> (EndpointId, RemoteId) {
    let endpoint = worker.connect(address).unwrap();
    worker.wait_connected(endpoint, PATIENCE).unwrap();
    let descriptor = worker.wait_published(endpoint, name, PATIENCE).unwrap();
    (endpoint, worker.import(endpoint, &descriptor).unwrap())
}

impl Origin {
    pub fn new(builder: Builder, address: Address, name: &str) -> Self {
        let mut worker = builder.build().unwrap();
        let local = worker.allocate(REGION_BYTES as usize, Rights::empty()).unwrap();
        let (endpoint, remote) = reach(&mut worker, address, name);
        Self { worker, endpoint, local, remote }
    }

    pub fn reconnect(&mut self, address: Address, name: &str) {
        (self.endpoint, self.remote) = reach(&mut self.worker, address, name);
    }

    pub fn wait(&mut self, request: RequestId) -> Result<u64, Failure> {
        self.worker.wait(request, PATIENCE).map_err(|error| match error {
            Error::Failed(failure) => failure,
            error => panic!("{error}"),
        })
    }

    pub fn add(&mut self, offset: u64, addend: u64) -> Result<u64, Failure> {
        let request = self.worker.fetch_add(self.remote.at(offset), addend).unwrap();
        self.wait(request)
    }

    pub fn flush(&mut self) -> Result<u64, Failure> {
        let request = self.worker.flush(self.endpoint).unwrap();
        self.wait(request)
    }

    /// Puts `bytes` at the start of the remote region, and flushes.
    pub fn store(&mut self, bytes: &[u8]) -> Result<u64, Failure> {
        self.local.write(0, bytes).unwrap();
        let put = self.worker.put(self.local.slice(0, bytes.len() as u64), self.remote.at(0));
        let result = self.wait(put.unwrap());
        result.and(self.flush())
    }

    /// The first bytes of the remote region.
    pub fn fetch(&mut self, length: u64) -> Result<Vec<u8>, Failure> {
        let mut bytes = vec![0xee; length as usize];
        self.local.write(0, &bytes).unwrap();
        let get = self.worker.get(self.local.slice(0, length), self.remote.at(0)).unwrap();
        self.wait(get)?;
        self.local.read(0, &mut bytes).unwrap();
        Ok(bytes)
    }

    pub fn submit(&mut self, tasks: &[Task], options: BatchOptions) -> BatchId {
        self.worker.submit_batch(self.endpoint, tasks, &options).unwrap()
    }

    /// A batch that is far longer than any test lets it run.
    pub fn flood(&mut self, task: Task) -> BatchId {
        self.submit(&vec![task; 16_000], BatchOptions::new())
    }

    pub fn put_all(&self) -> Task<'static> {
        Task::Put(self.local.all(), self.remote.at(0))
    }

    pub fn until<T>(&mut self, mut check: impl FnMut(&mut Worker) -> Option<T>) -> T {
        self.worker.wait_until(PATIENCE, |worker| Ok(check(worker))).unwrap()
    }

    pub fn await_bytes(&mut self, batch: BatchId, bytes: u64) {
        self.until(|worker| (worker.batch_status(batch).unwrap().bytes >= bytes).then_some(()));
    }

    /// Waits for a batch, and gives its result and its bytes.
    pub fn finish(&mut self, batch: BatchId) -> (Result<(), Failure>, u64) {
        self.until(|worker| {
            let status = worker.batch_status(batch).unwrap();
            status.result.map(|result| (result, status.bytes))
        })
    }

    pub fn ending(&mut self) -> Reason {
        self.until(|worker| {
            std::iter::from_fn(|| worker.event()).find_map(|event| match event {
                Event::Disconnected { reason, .. } => Some(reason),
                _ => None,
            })
        })
    }
}

/// Runs `test` on each driver and each kind of region, with a fresh target in another process.
pub fn against_each_target(
    settings: impl Fn(Builder) -> Builder,
    test: impl Fn(&mut Origin, &Other, Driver, &str),
) {
    other_plays(serve);
    for driver in drivers() {
        for kind in KINDS {
            println!("on {driver}, with the {kind} region");
            let mut target = Other::start(driver);
            let mut origin = Origin::new(settings(on(driver)), target.line.hear(), kind);
            test(&mut origin, &target, driver, kind);
        }
    }
}
