//! Two connected workers that one thread drives.

use crate::PATIENCE;
use crate::settings::builder;
use std::time::Instant;
use tidewire::{
    BatchId, BatchOptions, Builder, EndpointId, Event, Failure, Region, RegionOptions, RemoteId,
    RequestId, Status, Task, Worker,
};

/// Drives the workers until `check` gives a value.
pub fn drive<const N: usize, T>(
    mut workers: [&mut Worker; N],
    mut check: impl FnMut(&mut [&mut Worker; N]) -> Option<T>,
) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check(&mut workers) {
            return value;
        }
        if !workers.iter_mut().fold(false, |moved, worker| worker.progress() | moved) {
            assert!(started.elapsed() < PATIENCE, "nothing more happens");
            std::thread::yield_now();
        }
    }
}

/// Lets a worker make progress until `check` gives a value.
pub fn serve<T>(far: &mut Worker, mut check: impl FnMut() -> Option<T>) -> T {
    drive([far], |_| check())
}

fn outcome(status: tidewire::Result<Status>) -> Option<(Result<(), Failure>, u64)> {
    let status = status.unwrap();
    status.result.map(|result| (result, status.bytes))
}

/// Where a pair's regions lie.
pub trait Placement: Default {
    type Region: Contents;

    /// A region that holds `bytes`, and gives peers no rights.
    fn local(&self, worker: &mut Worker, bytes: &[u8]) -> Self::Region;

    /// A region of zeros for the peer to use.
    fn exposed(&self, worker: &mut Worker, length: usize, options: RegionOptions) -> Self::Region;
}

/// A region whose bytes a test can set and see, wherever they lie.
pub trait Contents {
    fn region(&self) -> &Region;
    fn fill(&self, bytes: &[u8]);
    fn contents(&self) -> Vec<u8>;
}

/// Regions from [`Worker::allocate`].
#[derive(Default)]
pub struct OnHost;

impl Placement for OnHost {
    type Region = Region;

    fn local(&self, worker: &mut Worker, bytes: &[u8]) -> Region {
        let region = worker.allocate(bytes.len(), RegionOptions::default()).unwrap();
        region.fill(bytes);
        region
    }

    fn exposed(&self, worker: &mut Worker, length: usize, options: RegionOptions) -> Region {
        worker.allocate(length, options).unwrap()
    }
}

impl Contents for Region {
    fn region(&self) -> &Region {
        self
    }

    fn fill(&self, bytes: &[u8]) {
        self.write(0, bytes).unwrap();
    }

    fn contents(&self) -> Vec<u8> {
        self.to_vec().unwrap()
    }
}

/// Two connected workers with regions in host memory.
pub type Pair = PairWith<OnHost>;

/// Two connected workers. The near one has called the far one, and submits the work.
pub struct PairWith<P> {
    pub near: Worker,
    pub far: Worker,
    /// The near worker's endpoint.
    pub endpoint: EndpointId,
    pub far_endpoint: EndpointId,
    placement: P,
}

impl<P: Placement> PairWith<P> {
    #[expect(clippy::new_without_default, reason = "it connects, which a default should not")]
    pub fn new() -> Self {
        Self::of(builder(), builder())
    }

    pub fn of(near: Builder, far: Builder) -> Self {
        Self::try_of(near, far).unwrap()
    }

    /// Fails if a worker cannot be built, or if the two cannot connect.
    pub fn try_of(near: Builder, far: Builder) -> tidewire::Result<Self> {
        let (mut near, far) = (near.build()?, far.build()?);
        let endpoint = near.connect(far.address())?;
        Self::once_connected(near, far, endpoint, || ())
    }

    /// Drives two workers and calls `relay`, until the near one's endpoint has connected. It takes
    /// each worker's event.
    pub fn once_connected(
        mut near: Worker,
        mut far: Worker,
        endpoint: EndpointId,
        mut relay: impl FnMut(),
    ) -> tidewire::Result<Self> {
        drive([&mut near, &mut far], |[near, _]| {
            relay();
            near.endpoint_info(endpoint).map_or(true, |info| info.connected).then_some(())
        });
        near.wait_connected(endpoint, PATIENCE)?;
        let [announced, far_endpoint] = [0, 1].map(|side| {
            drive([&mut near, &mut far], |workers| {
                relay();
                match workers[side].event()? {
                    Event::Connected { endpoint, .. } => Some(endpoint),
                    other => panic!("{other:?}"),
                }
            })
        });
        assert_eq!(announced, endpoint);
        Ok(Self { near, far, endpoint, far_endpoint, placement: P::default() })
    }

    /// The same connection, with the worker that was called as the near one.
    pub fn reversed(self) -> Self {
        let Self {
            near: far,
            far: near,
            endpoint: far_endpoint,
            far_endpoint: endpoint,
            placement,
        } = self;
        Self { near, far, endpoint, far_endpoint, placement }
    }

    /// A region of the far worker, and the near one's import of it.
    pub fn expose(
        &mut self,
        length: usize,
        options: impl Into<RegionOptions>,
    ) -> (P::Region, RemoteId) {
        let region = self.placement.exposed(&mut self.far, length, options.into());
        let remote = self.near.import(self.endpoint, region.region().descriptor()).unwrap();
        (region, remote)
    }

    /// A region of the near worker that holds `bytes`.
    pub fn local(&mut self, bytes: &[u8]) -> P::Region {
        self.placement.local(&mut self.near, bytes)
    }

    pub fn until<T>(&mut self, mut check: impl FnMut(&mut Worker, &mut Worker) -> Option<T>) -> T {
        drive([&mut self.near, &mut self.far], |[near, far]| check(near, far))
    }

    pub fn wait(&mut self, request: RequestId) -> Result<u64, Failure> {
        self.until(|near, _| near.completion_of(request).unwrap()).result
    }

    /// Starts a request, and waits for it.
    pub fn run(
        &mut self,
        start: impl FnOnce(&mut Worker) -> tidewire::Result<RequestId>,
    ) -> Result<u64, Failure> {
        let request = start(&mut self.near).unwrap();
        self.wait(request)
    }

    pub fn submit(&mut self, tasks: &[Task], options: BatchOptions) -> BatchId {
        self.near.submit_batch(self.endpoint, tasks, &options).unwrap()
    }

    /// Waits for a batch, and gives its result and its bytes.
    pub fn finish(&mut self, batch: BatchId) -> (Result<(), Failure>, u64) {
        self.until(|near, _| outcome(near.batch_status(batch)))
    }

    pub fn task(&mut self, batch: BatchId, task: usize) -> Option<(Result<(), Failure>, u64)> {
        outcome(self.near.task_status(batch, task))
    }

    /// Drives both workers until so many of the endpoint's lanes carry work.
    pub fn await_lanes(&mut self, lanes: u16) {
        let endpoint = self.endpoint;
        self.until(|near, _| {
            let info = near.endpoint_info(endpoint).ok()?;
            (info.connected && info.lanes_live == lanes).then_some(())
        });
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        let endpoint = self.endpoint;
        self.run(|near| near.flush(endpoint)).map(drop)
    }
}
