//! Regions that the NIC cannot reach.

use crate::operations::round_trip;
use std::io;
use std::sync::{Arc, Mutex};
use tidewire::{CopyHooks, Driver, Failure, Pinning, RegionOptions, Rights};
use tidewire_test_support::pattern;
use tidewire_test_support::settings::{builder, driver};
use tidewire_test_support::workers::Pair;

const PINNED: RegionOptions = RegionOptions::new(Rights::all()).pinning(Pinning::Always);
const UNPINNED: RegionOptions = PINNED.pinning(Pinning::Never);
const GIB: u64 = 1 << 30;

/// Which of staged, rendezvous and software pieces it takes to move 200 KB there and back.
fn methods(mut pair: Pair, near: RegionOptions, far: RegionOptions) -> [bool; 3] {
    round_trip(&mut pair, 200_000, near, far);
    let counters = pair.near.counters();
    [0, 1, 1024, 1025].into_iter().for_each(|length| round_trip(&mut pair, length, near, far));
    [counters.staged_pieces, counters.rendezvous_pieces, counters.software_pieces]
        .map(|count| count > 0)
}

#[test]
fn each_end_may_be_unpinned() {
    let [to_pinned, to_unpinned] = match driver() {
        Some(Driver::Shm) => [[false; 3], [false, false, true]],
        Some(Driver::Tcp) => [[false, false, true]; 2],
        _ => [[true, false, false], [false, true, false]],
    };
    assert_eq!(methods(Pair::new(), UNPINNED, PINNED), to_pinned);
    assert_eq!(methods(Pair::new(), PINNED, UNPINNED), to_unpinned);
    assert_eq!(methods(Pair::new(), UNPINNED, UNPINNED), to_unpinned);
}

#[test]
fn messages_stand_in_for_rendezvous_with_a_version_1_peer_or_without_bounce_buffers() {
    for (near, far) in [
        (builder(), builder().version_max(1)),
        (builder().version_max(1), builder()),
        (builder(), builder().bounce_buffer_bytes(0)),
    ] {
        assert_eq!(methods(Pair::of(near, far), UNPINNED, UNPINNED), [false, false, true]);
    }
}

/// Memory that fails beyond what it really holds.
#[derive(Clone)]
struct Vault(Arc<Mutex<Vec<u8>>>);

impl CopyHooks for Vault {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let held = self.0.lock().unwrap();
        into.copy_from_slice(
            held.get(offset as usize..offset as usize + into.len()).ok_or(io::ErrorKind::Other)?,
        );
        Ok(())
    }

    fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        let mut held = self.0.lock().unwrap();
        held.get_mut(offset as usize..offset as usize + from.len())
            .ok_or(io::ErrorKind::Other)?
            .copy_from_slice(from);
        Ok(())
    }
}

#[test]
fn copy_hooks_serve_both_ends_and_their_failures_are_told_apart() {
    const LENGTH: u64 = 300_000;
    let mut pair = Pair::new();
    let sent = pattern(1, LENGTH as usize);
    let [source, sink] =
        [sent.clone(), vec![0; sent.len()]].map(|bytes| Vault(Arc::new(Mutex::new(bytes))));
    let local = pair.near.register_hooks(source, 2 * LENGTH, Rights::empty()).unwrap();
    let target = pair.far.register_hooks(sink.clone(), 2 * LENGTH, Rights::all()).unwrap();
    let remote = pair.near.import(pair.endpoint, target.descriptor()).unwrap();
    assert_eq!(target.as_ptr(), None);

    assert_eq!(pair.run(|near| near.put(local.slice(0, LENGTH), remote.at(0))), Ok(0));
    assert!(*sink.0.lock().unwrap() == sent);
    assert_eq!(pair.run(|near| near.get(local.slice(0, 5000), remote.at(5000))), Ok(0));
    let mut fetched = [0; 5000];
    local.read(0, &mut fetched).unwrap();
    assert_eq!(fetched, sent[5000..10_000]);
    target.write(0, &5_u64.to_ne_bytes()).unwrap();
    assert_eq!([(); 2].map(|()| pair.run(|near| near.fetch_add(remote.at(0), 2))), [Ok(5), Ok(7)]);

    for length in [8, 5000] {
        let (sound, broken) = (local.slice(0, length), local.slice(LENGTH, length));
        assert_eq!(pair.run(|near| near.put(broken, remote.at(0))), Err(Failure::LocalMemory));
        assert_eq!(pair.run(|near| near.get(broken, remote.at(0))), Err(Failure::LocalMemory));
        assert_eq!(pair.run(|near| near.put(sound, remote.at(LENGTH))), Err(Failure::RemoteMemory));
        assert_eq!(pair.run(|near| near.get(sound, remote.at(LENGTH))), Err(Failure::RemoteMemory));
    }
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn a_whole_gibibyte_moves_between_unpinned_regions() {
    let mut pair = Pair::new();
    let (local, (target, remote)) =
        (pair.near.allocate(GIB as usize, UNPINNED).unwrap(), pair.expose(GIB as usize, UNPINNED));
    // Each mebibyte is cut from another place in the same noise, so no two are alike.
    let noise = pattern(1, 2 << 20);
    let parts = || (0..GIB).step_by(1 << 20).zip(noise.windows(1 << 20).step_by(1021));
    assert_eq!(parts().count() as u64, GIB >> 20);
    parts().for_each(|(offset, part)| local.write(offset, part).unwrap());
    assert_eq!(pair.run(|near| near.put(local.all(), remote.at(0))), Ok(0));
    let mut arrived = vec![0; 1 << 20];
    for (offset, part) in parts() {
        target.read(offset, &mut arrived).unwrap();
        assert!(arrived == part, "at {offset}");
    }
}

#[test]
#[ignore = "needs a kernel's RDMA device, and a process of its own that starts as root"]
fn a_gibibyte_is_exposed_at_both_ends_under_a_locked_memory_limit_of_8_mebibytes() {
    let limit = libc::rlimit { rlim_cur: 8 << 20, rlim_max: 8 << 20 };
    // SAFETY: neither call touches memory besides `limit`. Root is not bound by the limit.
    let results = unsafe { [libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit), libc::setuid(65534)] };
    assert_eq!(results, [0, 0]);
    let mut pair = Pair::new();
    let message = pair.near.allocate(GIB as usize, PINNED).unwrap_err().to_string();
    assert!(message.contains("8388608") && message.contains("ulimit -l"), "{message}");

    let (local, (target, remote)) = (
        pair.near.allocate(GIB as usize, Rights::empty()).unwrap(),
        pair.expose(GIB as usize, Rights::all()),
    );
    assert!(!local.is_pinned() && !target.is_pinned());
    // Each part is larger than the limit. All of the region would take an emulated guest too long.
    let length = 9 << 20;
    for (there, back) in [(0, GIB / 4), (GIB - length, GIB / 2)] {
        let (sent, mut returned) = (pattern(there, length as usize), vec![0; length as usize]);
        local.write(there, &sent).unwrap();
        assert_eq!(pair.run(|near| near.put(local.slice(there, length), remote.at(there))), Ok(0));
        assert_eq!(pair.run(|near| near.get(local.slice(back, length), remote.at(there))), Ok(0));
        local.read(back, &mut returned).unwrap();
        assert!(returned == sent);
    }
}
