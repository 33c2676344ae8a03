//! Memory stays for as long as anything can reach it, and no longer.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use tidewire::{
    BatchOptions, Error, Pinning, Refusal, Region, RegionOptions, Rights, Task, Worker,
};
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

/// A region over memory whose reference count tells whether the worker still holds it.
fn lend(worker: &mut Worker, bytes: &[u8]) -> (Region, Arc<[AtomicU8]>) {
    let memory: Arc<[AtomicU8]> = bytes.iter().copied().map(AtomicU8::new).collect();
    let raw = NonNull::slice_from_raw_parts(NonNull::from(&*memory).cast(), bytes.len());
    // SAFETY: the clone keeps the memory alive, and atomics may be written through shared references.
    (unsafe { worker.register(raw, Arc::clone(&memory), Rights::all()) }.unwrap(), memory)
}

#[test]
fn a_region_dropped_with_work_in_flight_stays_until_that_has_drained() {
    let mut pair = Pair::new();
    let sent = pattern(1, 100_000);
    let (local, memory) = lend(&mut pair.near, &sent);
    let (target, remote) =
        pair.expose(sent.len(), RegionOptions::new(Rights::WRITE).pinning(Pinning::Never));
    let put = pair.near.put(local.all(), remote.at(0)).unwrap();
    drop(local);
    // The far worker is not called, so the put cannot end.
    (0..3).for_each(|_| pair.near.sleep(std::time::Duration::from_millis(1)));
    assert_eq!(Arc::strong_count(&memory), 2);

    assert_eq!(pair.wait(put), Ok(0));
    pair.until(|_, _| (Arc::strong_count(&memory) == 1).then_some(()));
    assert!(target.to_vec().unwrap() == sent);
}

#[test]
fn a_region_may_outlive_its_worker_and_cross_threads() {
    let mut pair = Pair::new();
    let (region, memory) = lend(&mut pair.near, b"still here");
    drop(pair);
    assert_eq!(std::thread::spawn(move || region.to_vec().unwrap()).join().unwrap(), b"still here");
    assert_eq!(Arc::strong_count(&memory), 1);
}

#[test]
fn dropped_regions_give_their_slots_back() {
    let mut limits = tidewire::Limits::DEFAULT;
    limits.regions = 1;
    let mut worker = tidewire_test_support::settings::builder().limits(limits).build().unwrap();
    for _ in 0..3 {
        let _only = worker.allocate(8, Rights::READ).unwrap();
        assert!(worker.allocate(8, Rights::READ).unwrap_err().is_full());
    }
}

/// A pinned region over pages that cannot be written, which a device would refuse to pin for writing.
fn seal(worker: &mut Worker, bytes: &[u8], rights: Rights) -> tidewire::Result<Region> {
    let mut pages = memmap2::MmapMut::map_anon(bytes.len()).unwrap();
    pages.copy_from_slice(bytes);
    let pages = pages.make_read_only().unwrap();
    let options = RegionOptions::new(rights).read_only().pinning(Pinning::Always);
    // SAFETY: the owner is the mapping, which stays where it is.
    unsafe { worker.register(NonNull::from(&pages[..]), pages, options) }
}

#[test]
fn read_only_pages_can_be_put_and_read_by_peers() {
    let (mut pair, sent) = (Pair::new(), pattern(2, 10_000));
    let source = seal(&mut pair.near, &sent, Rights::empty()).unwrap();
    let (target, remote) = pair.expose(sent.len(), Rights::WRITE);
    assert_eq!(pair.run(|near| near.put(source.all(), remote.at(0))), Ok(0));
    assert_eq!(pair.flush(), Ok(()));
    assert!(target.to_vec().unwrap() == sent);

    let shown = seal(&mut pair.far, &sent, Rights::READ).unwrap();
    let remote = pair.near.import(pair.endpoint, shown.descriptor()).unwrap();
    let copy = pair.local(&vec![0; sent.len()]);
    assert_eq!(pair.run(|near| near.get(copy.all(), remote.at(0))), Ok(0));
    assert!(copy.to_vec().unwrap() == sent);
}

#[test]
fn whatever_would_change_a_read_only_region_is_refused() {
    let mut pair = Pair::new();
    let (_theirs, remote) = pair.expose(8, Rights::READ);
    let (near, options) = (&mut pair.near, BatchOptions::default());
    let sealed = seal(near, b"for ever", Rights::READ).unwrap();
    let results = [
        sealed.write(0, b"x"),
        near.get(sealed.all(), remote.at(0)).map(drop),
        near.submit_batch(pair.endpoint, &[Task::Get(sealed.all(), remote.at(0))], &options)
            .map(drop),
        seal(near, b"x", Rights::WRITE).map(drop),
        seal(near, b"x", Rights::READ | Rights::ATOMIC).map(drop),
    ];
    for (case, result) in results.into_iter().enumerate() {
        assert!(matches!(result, Err(Error::Refused(Refusal::ReadOnly))), "{case}: {result:?}");
    }
    assert_eq!(sealed.to_vec().unwrap(), b"for ever");
}
