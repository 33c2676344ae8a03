//! Hosts that have some of the model's devices, and the rails that their transfers take.

use tidewire::{BatchOptions, Builder, Driver, Local, Region, RemoteId, Rights, Task, Worker};
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

pub const BYTES: usize = 4 << 20;

/// A host with default settings, without shm, and without these devices.
pub fn lacking(devices: impl IntoIterator<Item = u32>) -> Builder {
    let host = Worker::builder().drivers([Driver::Mlx5, Driver::Verbs, Driver::Tcp]);
    devices.into_iter().fold(host, |host, device| host.device(format!("^mlx5_{device}")))
}

pub fn driver(pair: &Pair) -> Driver {
    pair.near.route(pair.endpoint).unwrap().driver
}

/// The numbers of the near worker's devices that carry bytes during `act`.
pub fn devices_used(pair: &mut Pair, act: impl FnOnce(&mut Pair)) -> Vec<u32> {
    let bytes = |worker: &Worker| {
        Vec::from_iter(
            (0..worker.rails().len()).map(|at| worker.rail_counters(at).unwrap().traffic.bytes),
        )
    };
    let before = bytes(&pair.near);
    act(pair);
    let used = pair.near.rails().iter().zip(before).zip(bytes(&pair.near));
    let used = used.filter(|&((_, before), after)| after > before);
    let names = used.filter_map(|((rail, _), _)| {
        rail.device.as_ref()?.strip_prefix("mlx5_")?.strip_suffix(":1")
    });
    let mut numbers = Vec::from_iter(names.map(|number| number.parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

pub fn put_all(pair: &mut Pair, from: Local, to: RemoteId) {
    let batch = pair.submit(&[Task::Put(from, to.at(0))], BatchOptions::new());
    assert_eq!(pair.finish(batch), (Ok(()), from.length));
    pair.near.free_batch(batch).unwrap();
}

/// A region at each end, of which the far one has been imported.
pub struct Ends {
    source: Region,
    target: Region,
    remote: RemoteId,
}

impl Ends {
    pub fn new(pair: &mut Pair) -> Self {
        let (target, remote) = pair.expose(BYTES, Rights::all());
        Self { source: pair.local(&vec![0; BYTES]), target, remote }
    }

    /// Sends new bytes, and returns the devices that have carried them.
    pub fn transfer(&self, pair: &mut Pair, seed: u64) -> Vec<u32> {
        let sent = pattern(seed, BYTES);
        self.source.write(0, &sent).unwrap();
        let used = devices_used(pair, |pair| put_all(pair, self.source.all(), self.remote));
        assert!(self.target.to_vec().unwrap() == sent);
        used
    }
}
