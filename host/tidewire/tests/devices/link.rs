//! Two workers, and proof that bytes pass between them.

use std::time::{Duration, Instant};
use tidewire::{Builder, Driver, EndpointId, RequestId, Result, Rights, Worker};

/// Long enough for an emulated guest. Only a failing test waits that long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The defaults, as two machines would have them: shm would keep these workers from their devices.
pub fn apart() -> Builder {
    Worker::builder().drivers([Driver::Mlx5, Driver::Verbs, Driver::Tcp])
}

pub struct Link {
    pub near: Worker,
    pub far: Worker,
    pub endpoint: EndpointId,
}

impl Link {
    pub fn new(near: Builder, far: Builder) -> Result<Self> {
        let (mut near, far) = (near.build()?, far.build()?);
        let endpoint = near.connect(far.address())?;
        let mut link = Self { near, far, endpoint };
        link.until(|near| near.endpoint_info(endpoint).map_or(true, |info| info.connected));
        link.near.wait_connected(endpoint, PATIENCE).map(|()| link)
    }

    /// Drives both workers until `is_done` says so of the near one.
    pub fn until(&mut self, mut is_done: impl FnMut(&mut Worker) -> bool) {
        let started = Instant::now();
        while !is_done(&mut self.near) {
            assert!(started.elapsed() < PATIENCE, "nothing more happens");
            if !(self.near.progress() | self.far.progress()) {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    /// Drives both workers until a change has made the near one replace a lane.
    pub fn outlast(&mut self, change: impl FnOnce()) {
        let before = self.near.counters().lanes_retired;
        change();
        self.until(|near| near.counters().lanes_retired > before);
    }

    /// Puts enough bytes for every lane to carry some, and does an atomic.
    pub fn prove(&mut self) {
        let mut bytes = vec![0; 600_000];
        fastrand::Rng::with_seed(6).fill(&mut bytes);
        let source = self.near.allocate(bytes.len(), Rights::empty()).unwrap();
        let target = self.far.allocate(bytes.len(), Rights::all()).unwrap();
        source.write(0, &bytes).unwrap();
        let remote = self.near.import(self.endpoint, target.descriptor()).unwrap();
        let put = self.near.put(source.all(), remote.at(0)).unwrap();
        let flush = self.near.flush(self.endpoint).unwrap();
        assert_eq!([put, flush].map(|request| self.wait(request)), [0, 0]);
        assert!(target.to_vec().unwrap() == bytes);
        let add = self.near.fetch_add(remote.at(0), 1).unwrap();
        assert_eq!(self.wait(add).to_ne_bytes(), bytes[..8]);
    }

    pub fn wait(&mut self, request: RequestId) -> u64 {
        let mut ended = None;
        self.until(|near| {
            ended = near.completion_of(request).unwrap();
            ended.is_some()
        });
        ended.unwrap().result.unwrap()
    }
}
