//! What the benchmarks share: a worker that is its own peer, on a NIC that moves only when told to.

pub use tidewire_test_support::stepped_nic::Nic;

use std::time::Duration;
use tidewire::{Builder, Driver, EndpointId, Region, RemoteId, Rights, Worker};
use tidewire_test_support::stepped_nic::preloaded;

/// The length of the region that puts go to.
pub const TARGET_BYTES: usize = 4096;
/// What each put sends.
pub const WORD: &[u8; 8] = b"tidewire";

/// A connected worker with default settings.
pub struct Rig {
    /// The worker.
    pub worker: Worker,
    /// Its endpoint to itself.
    pub endpoint: EndpointId,
    /// The word that is sent.
    pub source: Region,
    /// Where it goes.
    pub remote: RemoteId,
    target: Region,
    nic: Option<Nic>,
}

impl Rig {
    /// An RDMA driver needs the NIC model, which is paused once the worker is connected.
    pub fn new(driver: Driver) -> tidewire::Result<Self> {
        Self::with(Worker::builder().driver(driver), 0)
    }

    /// The same, with so many more connections to itself, each of which is two idle endpoints.
    pub fn with(builder: Builder, connections: usize) -> tidewire::Result<Self> {
        let mut worker = builder.build()?;
        let driver = worker.rails()[0].driver;
        for _ in 0..connections {
            let idle = worker.connect(worker.address())?;
            worker.wait_connected(idle, Duration::from_secs(10))?;
        }
        let source = worker.allocate(WORD.len(), Rights::empty())?;
        let target = worker.allocate(TARGET_BYTES, Rights::all())?;
        source.write(0, WORD)?;
        let endpoint = worker.connect(worker.address())?;
        worker.wait_connected(endpoint, Duration::from_secs(10))?;
        let remote = worker.import(endpoint, target.descriptor())?;
        (0..10).for_each(|_| worker.sleep(Duration::from_millis(1)));
        let nic = matches!(driver, Driver::Mlx5 | Driver::Verbs).then(Nic::pause);
        Ok(Self { worker, endpoint, source, remote, target, nic })
    }

    /// Lets the model do all that is due, and returns how many work requests that was, if it runs.
    #[inline]
    pub fn run_nic(&self) -> Option<u64> {
        self.nic.map(Nic::step)
    }

    /// Whether the word has arrived in each of the target's first `words`.
    pub fn has_arrived(&self, words: u64) -> tidewire::Result<bool> {
        Ok(self.target.to_vec()?.starts_with(&WORD.repeat(words as usize)))
    }
}

/// Whether this process runs on the NIC model.
pub fn has_model() -> bool {
    preloaded::<u64>(c"nic_model_step").is_some()
}

/// Waits until an engine's progress thread sleeps, and never lets it wake.
pub fn hold_progress_thread() {
    preloaded::<()>(c"hold_progress_thread").expect("benches/outside/hold.c is preloaded")();
}
