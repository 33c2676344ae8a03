//! What the benchmarks share: a worker that is its own peer, on a NIC that moves only when told to.

use std::ffi::CStr;
use std::time::Duration;
use tidewire::{Builder, Driver, EndpointId, Region, RemoteId, Rights, Worker};

const TARGET_BYTES: usize = 4096;
const WORD: &[u8; 8] = b"tidewire";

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
    step: Option<extern "C" fn() -> u64>,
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
        let step = matches!(driver, Driver::Mlx5 | Driver::Verbs).then(|| {
            model::<()>(c"nic_model_pause").expect("this runs under tests/lib/with-nic-model")();
            model(c"nic_model_step").expect("the model can be stepped")
        });
        Ok(Self { worker, endpoint, source, remote, target, step })
    }

    /// Lets the model do all that is due, and returns how many work requests that was, if it runs.
    pub fn run_nic(&self) -> Option<u64> {
        self.step.map(|step| step())
    }

    /// Whether the word has arrived in each of the target's first `words`.
    pub fn has_arrived(&self, words: u64) -> tidewire::Result<bool> {
        Ok(self.target.to_vec()?.starts_with(&WORD.repeat(words as usize)))
    }
}

/// Whether this process runs on the NIC model.
pub fn has_model() -> bool {
    model::<u64>(c"nic_model_step").is_some()
}

fn model<T>(name: &CStr) -> Option<extern "C" fn() -> T> {
    // SAFETY: the model's controls that are looked up here take nothing, and return `T`.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}
