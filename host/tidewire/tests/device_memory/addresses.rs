//! Look-up by address.

use std::ptr::NonNull;
use tidewire::{Error, Object, Refusal, Region, Rights, Worker};
use tidewire_conformance::{HeapMemory, allocations_during};
use tidewire_test_support::workers::Pair;

fn part(
    worker: &mut Worker,
    memory: &HeapMemory,
    offset: usize,
    length: usize,
    rights: Rights,
) -> Region {
    let start = NonNull::new(memory.as_ptr().wrapping_add(offset)).unwrap();
    // SAFETY: the clone keeps the memory allocated, which is never lent out.
    unsafe { worker.register(NonNull::slice_from_raw_parts(start, length), memory.clone(), rights) }
        .unwrap()
}

#[test]
fn of_overlapping_imports_it_picks_one_with_the_whole_range_and_the_right() {
    let (mut pair, memory) = (Pair::new(), HeapMemory::new(400));
    let (endpoint, base) = (pair.endpoint, memory.address());
    let regions = [(0, 200, Rights::READ), (50, 50, Rights::WRITE), (300, 100, Rights::WRITE)]
        .map(|(offset, length, rights)| part(&mut pair.far, &memory, offset, length, rights));
    let [wide, narrow, _] =
        regions.each_ref().map(|it| pair.near.import(endpoint, it.descriptor()).unwrap());
    assert_eq!(pair.near.remote_range(narrow).unwrap(), base + 50..base + 100);
    let find = |near: &Worker, offset, length, rights| {
        near.remote_at(endpoint, base + offset, length, rights)
    };

    assert_eq!(find(&pair.near, 60, 100, Rights::READ).unwrap(), wide.at(60));
    let (source, place) = (pair.local(&[7; 40]), find(&pair.near, 60, 40, Rights::WRITE).unwrap());
    pair.run(|near| near.put(source.all(), place)).unwrap();
    pair.flush().unwrap();
    assert_eq!(memory.to_vec(), [&[0; 60][..], &[7; 40], &[0; 300]].concat());

    let lacking = find(&pair.near, 60, 41, Rights::WRITE);
    assert!(matches!(lacking, Err(Error::Refused(Refusal::MissingRight(Rights::WRITE)))));
    for (offset, length, words) in [
        (190, 120, "ends after the first 10"),
        (250, 1, "is in none"),
        (0, u64::MAX, "the first 200"),
    ] {
        let error = find(&pair.near, offset, length, Rights::READ).unwrap_err().to_string();
        assert!(
            error.contains(words) && error.contains(&format!("{:#x}", base + offset)),
            "{error}"
        );
    }

    pair.near.release(wide).unwrap();
    assert_eq!(find(&pair.near, 60, 1, Rights::empty()).unwrap(), narrow.at(10));
    pair.near.abort(endpoint).unwrap();
    pair.until(|near, _| near.endpoint_info(endpoint).err());
    let stale = find(&pair.near, 60, 1, Rights::WRITE);
    assert!(matches!(stale, Err(Error::Refused(Refusal::Stale(Object::Endpoint)))));
}

#[test]
fn a_region_that_is_dropped_or_deregistered_is_no_longer_found() {
    let (mut worker, memory) =
        (tidewire_test_support::settings::builder().build().unwrap(), HeapMemory::new(300));
    let [wide, middle, narrow] = [(0, 300), (50, 200), (100, 100)]
        .map(|(offset, length)| part(&mut worker, &memory, offset, length, Rights::empty()));
    let address = memory.address() + 120;
    assert_eq!(narrow.address(), Some(address - 20));
    assert_eq!(worker.local_at(address, 150).unwrap(), wide.slice(120, 150));
    drop(wide);
    assert_eq!(worker.local_at(address, 100).unwrap(), middle.slice(70, 100));
    worker.deregister(&middle).unwrap();
    let refused = worker.local_at(address, 100);
    assert!(matches!(refused, Err(Error::NoRegion { object: Object::Region, held_bytes: 80, .. })));
}

#[test]
fn looking_up_allocates_nothing() {
    let mut pair = Pair::new();
    let regions: Vec<_> = (0..100).map(|_| pair.expose(64, Rights::READ)).collect();
    let ((), allocations) = allocations_during(|| {
        for (region, remote) in &regions {
            let address = region.address().unwrap() + 8;
            assert_eq!(pair.far.local_at(address, 56).unwrap(), region.slice(8, 56));
            assert_eq!(
                pair.near.remote_at(pair.endpoint, address, 56, Rights::READ).unwrap(),
                remote.at(8)
            );
            assert!(pair.far.local_at(address, 57).is_err());
        }
    });
    assert_eq!(allocations, 0);
}
