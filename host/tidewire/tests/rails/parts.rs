//! Regions that are longer than a device registers at once.

use crate::rig::lacking;
use tidewire::{Atomics, BatchOptions, Descriptor, Local, Pinning, RegionOptions, Rights, Task};
use tidewire_test_support::device_memory::{Gpu, OnGpu};
use tidewire_test_support::nic_model::on_model;
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

const LIMITED: &str = "NIC_MODEL_MR_BYTES_MAX=1048576 NIC_MODEL_MR_TRUNCATES=1";
const BYTES: usize = (5 << 20) + 123;

/// Puts and gets ranges of any place and length, alone and in batches, and returns what both ends then hold.
fn scatter(
    pair: &mut Pair,
    local: Local,
    far: &Descriptor,
    mut ends: [Vec<u8>; 2],
) -> [Vec<u8>; 2] {
    let (remote, mut rng) =
        (pair.near.import(pair.endpoint, far).unwrap(), fastrand::Rng::with_seed(1));
    for round in 0..120 {
        let length = rng.usize(..[10, 300_000, BYTES][round % 3]);
        let [here, there] = [(); 2].map(|()| rng.usize(..=BYTES - length));
        let (near, far) = (local.region.slice(here as u64, length as u64), remote.at(there as u64));
        let (is_put, [ours, theirs]) = (rng.bool(), &mut ends);
        match is_put {
            true => theirs[there..][..length].copy_from_slice(&ours[here..][..length]),
            false => ours[here..][..length].copy_from_slice(&theirs[there..][..length]),
        }
        if rng.bool() {
            let task = if is_put { Task::Put(near, far) } else { Task::Get(near, far) };
            pair.submit(&[task], BatchOptions::new());
        } else if is_put {
            pair.near.put(near, far).unwrap();
        } else {
            pair.near.get(near, far).unwrap();
        }
        pair.near.fence(pair.endpoint).unwrap();
    }
    pair.flush().unwrap();
    let counters = pair.near.counters();
    assert_eq!(counters.software_pieces + counters.rendezvous_pieces + counters.lanes_retired, 0);
    ends
}

#[test]
#[ignore = "needs the NIC model"]
fn a_long_region_is_one_to_its_users_and_the_nic_serves_all_of_it() {
    for devices in [1, 2] {
        on_model(&format!("{LIMITED} NIC_MODEL_DEVICES={devices}"), || {
            for pinning in [Pinning::Always, Pinning::Never] {
                let mut pair = Pair::of(lacking([]), lacking([]));
                let options = RegionOptions::new(Rights::all()).atomics(Atomics::Device);
                let local =
                    pair.near.allocate(BYTES, RegionOptions::default().pinning(pinning)).unwrap();
                let (target, remote) = pair.expose(BYTES, options);
                let word = remote.at(BYTES as u64 / 8 * 8 - 8);
                assert_eq!(
                    [3, 4].map(|addend| pair.run(|near| near.fetch_add(word, addend))),
                    [Ok(0), Ok(3)]
                );

                let ends = [1, 2].map(|seed| pattern(seed, BYTES));
                local.write(0, &ends[0]).and(target.write(0, &ends[1])).unwrap();
                let ends = scatter(&mut pair, local.all(), target.descriptor(), ends);
                assert!(ends == [&local, &target].map(|region| region.to_vec().unwrap()));
                assert_eq!(pair.near.counters().staged_pieces > 0, pinning == Pinning::Never);
            }
        });
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn so_is_long_device_memory() {
    on_model(&format!("{LIMITED} NIC_MODEL_WRITE_DELAY_MS=600000"), || {
        let mut pair = Pair::of(lacking([]), lacking([]));
        let ends = [1, 2].map(|seed| pattern(seed, BYTES));
        let local = OnGpu::new(&mut pair.near, &ends[0], Gpu::dma_buf, Rights::empty());
        let target = OnGpu::new(&mut pair.far, &ends[1], Gpu::pointer, Rights::all());
        let ends = scatter(&mut pair, local.all(), target.descriptor(), ends);
        assert!(ends == [&local, &target].map(|region| region.to_vec().unwrap()));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn too_many_parts_name_the_limit_and_a_descriptor_that_is_cut_short_is_refused() {
    on_model(LIMITED, || {
        let mut pair = Pair::of(lacking([]), lacking([]));
        let refusal = pair.far.allocate(1 << 30, RegionOptions::default().pinning(Pinning::Always));
        assert!(
            refusal
                .unwrap_err()
                .to_string()
                .contains("at most 1048576 bytes at once (max_mr_size)")
        );
        let region = pair.far.allocate(BYTES, Rights::all()).unwrap();
        let bytes = region.descriptor().as_bytes();
        assert!(
            (0..bytes.len())
                .all(|end| pair.near.import(pair.endpoint, &bytes[..end].into()).is_err())
        );
    });
}
