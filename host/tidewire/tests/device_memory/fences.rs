//! Fences before, behind and between transfers of device memory, which is relaxed by default.

use tidewire::{Atomic, BatchOptions, Operation, RegionOptions, Rights, Task};
use tidewire_test_support::device_memory::{DevicePair, Gpu, OnGpu};
use tidewire_test_support::settings::builder;

const DATA_BYTES: u64 = 96 << 10;

fn pair(lanes: u16) -> DevicePair {
    DevicePair::of(builder().lanes_per_rail(lanes).slice_bytes_max(8192), builder())
}

/// Puts 1 and then 2 into one word of a dma-buf under one doorbell, and returns what stays.
fn overwrite(options: RegionOptions, has_fence: bool) -> u8 {
    let mut pair = pair(1);
    let (source, (target, remote)) =
        (pair.local(&[1, 2]), pair.expose_as(Gpu::dma_buf, 1, options));
    pair.near.submit_silent(Operation::Put(source.slice(0, 1), remote.at(0))).unwrap();
    if has_fence {
        pair.near.fence(pair.endpoint).unwrap();
    }
    pair.near.submit_silent(Operation::Put(source.slice(1, 1), remote.at(0))).unwrap();
    pair.flush().unwrap();
    target.to_vec().unwrap()[0]
}

#[test]
#[ignore = "needs the NIC model"]
fn writes_overtake_each_other_by_default_but_never_across_a_fence() {
    let default = RegionOptions::new(Rights::WRITE);
    assert_eq!([false, true].map(|has_fence| overwrite(default, has_fence)), [1, 2]);
    assert_eq!(overwrite(default.relaxed_ordering(false), true), 2);
}

#[test]
#[ignore = "needs the NIC model"]
fn a_flag_follows_its_data_on_any_lanes_and_through_their_replacement() {
    for (lanes, form) in [(1, Gpu::dma_buf as fn(&_) -> _), (3, Gpu::dma_buf), (2, Gpu::pointer)] {
        let mut pair = pair(lanes);
        let source = OnGpu::new(&mut pair.near, &[0; DATA_BYTES as usize], form, Rights::empty());
        let (target, remote) = pair.expose_as(form, DATA_BYTES as usize + 8, Rights::all());
        for round in 1..=12_u64 {
            let data = round.to_ne_bytes().repeat(DATA_BYTES as usize / 8);
            source.write(0, &data).unwrap();
            if round % 3 == 0 {
                pair.submit(&[Task::Put(source.all(), remote.at(0))], BatchOptions::new());
            } else {
                pair.near.submit_silent(Operation::Put(source.all(), remote.at(0))).unwrap();
            }
            pair.near.fence(pair.endpoint).unwrap();
            let flag = match round % 4 {
                1 => Operation::Atomic(remote.at(DATA_BYTES), Atomic::FetchAdd(1)),
                _ => Operation::Put(source.slice(0, 8), remote.at(DATA_BYTES)),
            };
            pair.near.submit_silent(flag).unwrap();
            if round == 10 && lanes > 1 {
                pair.near.replace_lane(pair.endpoint, 1).unwrap();
            }
            pair.until(|_, _| (target.word(DATA_BYTES) == round).then_some(()));
            assert!(target.to_vec().unwrap().starts_with(&data), "round {round} on {lanes} lanes");
            pair.flush().unwrap();
        }
    }
}

#[test]
#[ignore = "needs the NIC model"]
fn a_put_behind_a_fence_neither_overtakes_a_short_get_nor_sends_stale_bytes() {
    for (lanes, is_relaxed) in [(1, false), (1, true), (2, true)] {
        let mut pair = pair(lanes);
        let options = RegionOptions::new(Rights::all()).relaxed_ordering(is_relaxed);
        let local = OnGpu::new(&mut pair.near, &[0, 2], Gpu::pointer, Rights::empty());
        let (target, remote) = pair.expose_as(Gpu::dma_buf, 2, options);
        target.write(0, &[1]).unwrap();
        // Fetch the first byte, overwrite it, and copy what came to the second.
        pair.near.submit_silent(Operation::Get(local.slice(0, 1), remote.at(0))).unwrap();
        pair.near.fence(pair.endpoint).unwrap();
        pair.near.submit_silent(Operation::Put(local.slice(1, 1), remote.at(0))).unwrap();
        pair.near.submit_silent(Operation::Put(local.slice(0, 1), remote.at(1))).unwrap();
        pair.flush().unwrap();
        assert_eq!([local, target].map(|region| region.to_vec().unwrap()), [[1, 2], [2, 1]]);
    }
}
