//! Times of the pool, and of posting and polling. Under the NIC model it covers every driver.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use std::time::{Duration, Instant};
use tidewire::Driver;
use tidewire_benches::{Rig, has_model};
use tidewire_core::collections::{Pool, Slot};

/// Puts in one timed stretch, so that the clock's own cost is shared.
const BATCH: u64 = 32;

fn pool(criterion: &mut Criterion) {
    let mut slots: Vec<_> = (0..4096).map(|_| Slot::new([0_u64; 7])).collect();
    let mut pool: Pool<_> = Pool::new(&mut slots, 0);
    criterion.bench_function("pool/claim, find and release", |bencher| {
        bencher.iter(|| {
            let handle = pool.claim().unwrap().0;
            pool.release(pool.find(black_box(handle)).unwrap());
        });
    });
}

/// The time of posting a batch of puts, and that of polling for it and taking its completions.
fn batch(rig: &mut Rig) -> [Duration; 2] {
    let started = Instant::now();
    for word in 0..BATCH {
        rig.worker.put(rig.source.slice(0, 8), rig.remote.at(8 * word)).unwrap();
    }
    let posting = started.elapsed();
    rig.run_nic();
    let (started, mut left) = (Instant::now(), BATCH);
    while left > 0 {
        rig.worker.progress();
        left -= std::iter::from_fn(|| rig.worker.completion())
            .inspect(|done| assert!(done.result.is_ok()))
            .count() as u64;
    }
    [posting, started.elapsed()]
}

fn drivers(criterion: &mut Criterion) {
    for driver in [Driver::Loopback, Driver::Verbs, Driver::Mlx5] {
        if driver != Driver::Loopback && !has_model() {
            println!(
                "SKIPPED {driver}: it needs the NIC model, which `benches/run criterion` starts"
            );
            continue;
        }
        let mut rig = Rig::new(driver).unwrap();
        let mut group = criterion.benchmark_group(driver.name());
        group.bench_function("idle poll", |bencher| bencher.iter(|| rig.worker.progress()));
        group.throughput(Throughput::Elements(BATCH));
        for (part, name) in ["post 32 puts", "poll 32 completions"].into_iter().enumerate() {
            group.bench_function(name, |bencher| {
                bencher.iter_custom(|rounds| (0..rounds).map(|_| batch(&mut rig)[part]).sum())
            });
        }
        assert!(rig.has_arrived(BATCH).unwrap());
    }
}

criterion_group!(benches, pool, drivers);
criterion_main!(benches);
