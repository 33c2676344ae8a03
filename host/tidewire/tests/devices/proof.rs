//! Settings for workers on the model's devices, and proof that bytes pass between two.

use tidewire::{Builder, Driver, RegionOptions, Rights, Worker};
use tidewire_test_support::workers::Pair;
use tidewire_test_support::{PATIENCE, pattern};

/// The defaults, as two machines would have them: shm would keep these workers from their devices.
pub fn apart() -> Builder {
    Worker::builder().drivers([Driver::Mlx5, Driver::Verbs, Driver::Tcp])
}

/// Each RDMA driver, alone.
pub fn each_driver() -> [Builder; 2] {
    [Driver::Mlx5, Driver::Verbs].map(|driver| Worker::builder().driver(driver).timeout(PATIENCE))
}

/// Drives both workers until a change has made the near one replace a lane.
pub fn outlast(pair: &mut Pair, change: impl FnOnce()) {
    let before = pair.near.counters().lanes_retired;
    change();
    pair.until(|near, _| (near.counters().lanes_retired > before).then_some(()));
}

/// Puts enough bytes for every lane to carry some, and does an atomic.
pub fn prove(pair: &mut Pair) {
    prove_with(pair, Rights::all().into());
}

/// As [`prove`], with these options for the target.
pub fn prove_with(pair: &mut Pair, options: RegionOptions) {
    let bytes = pattern(6, 600_000);
    let (source, (target, remote)) = (pair.local(&bytes), pair.expose(bytes.len(), options));
    let put = pair.near.put(source.all(), remote.at(0)).unwrap();
    assert_eq!((pair.flush(), pair.wait(put)), (Ok(()), Ok(0)));
    assert!(target.to_vec().unwrap() == bytes);
    let old = pair.run(|near| near.fetch_add(remote.at(0), 1)).unwrap();
    assert_eq!(old.to_ne_bytes(), bytes[..8]);
}
