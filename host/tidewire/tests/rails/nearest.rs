//! The NICs that the memory of two GPUs goes through.

use crate::rig::{BYTES, devices_used, lacking, put_all};
use std::sync::Arc;
use tidewire::{BatchOptions, Failure, PciAddress, RemoteId, Rights, Task};
use tidewire_test_support::device_memory::{Form, Gpu, OnGpu};
use tidewire_test_support::nic_model::{on_model, on_virtual_clock, received, set_link};
use tidewire_test_support::pattern;
use tidewire_test_support::workers::Pair;

const HOST: &str = "NIC_MODEL_DEVICES=8 NIC_MODEL_GPUS=8";

/// Memory on the GPUs with these numbers, at the near end and at the far one.
fn ends(pair: &mut Pair, form: Form, gpus: [u32; 2]) -> ([OnGpu; 2], RemoteId) {
    let [near, far] = gpus.map(|gpu| {
        let place: PciAddress = format!("{:x}:00.0", 0x18 + 0x10 * gpu).parse().unwrap();
        move |gpu: &Arc<Gpu>| form(gpu).locality(place)
    });
    let source = OnGpu::new(&mut pair.near, &pattern(1, BYTES), near, Rights::empty());
    let target = OnGpu::new(&mut pair.far, &vec![0; BYTES], far, Rights::all());
    let remote = pair.near.import(pair.endpoint, target.descriptor()).unwrap();
    ([source, target], remote)
}

fn transfer(pair: &mut Pair, ([source, target], remote): &([OnGpu; 2], RemoteId)) -> Vec<u32> {
    target.write(0, &vec![0; BYTES]).unwrap();
    let used = devices_used(pair, |pair| put_all(pair, source.all(), *remote));
    assert!(target.to_vec().unwrap() == pattern(1, BYTES));
    used
}

#[test]
#[ignore = "needs the NIC model"]
fn each_end_takes_its_nearest_nic_whichever_side_has_called() {
    on_model(HOST, || {
        for is_caller in [true, false] {
            let mut pair = Pair::of(lacking([]), lacking([]));
            if !is_caller {
                pair = pair.reversed();
            }
            pair.await_lanes(8);
            let ends = ends(&mut pair, Gpu::pointer, [0, 6]);
            assert_eq!(transfer(&mut pair, &ends), [0]);
            pair.await_lanes(9);
            let rail =
                |name| pair.far.rails().iter().position(|it| it.device.as_deref() == Some(name));
            assert_eq!(pair.far.rail_counters(rail("mlx5_6:1").unwrap()).unwrap().lanes, 2);
            // On the virtual clock, the model counts what each port receives.
            let before = received(6);
            on_virtual_clock(|| assert_eq!(transfer(&mut pair, &ends), [0]));
            assert!(received(6) - before >= BYTES as u64);
        }
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn on_isolated_planes_the_senders_nic_is_kept_and_crossing_is_given_up() {
    on_model(&format!("{HOST} NIC_MODEL_PLANES=8"), || {
        let mut pair = Pair::of(lacking([]), lacking([]));
        pair.await_lanes(8);
        let ends = ends(&mut pair, Gpu::pointer, [0, 3]);
        assert_eq!(transfer(&mut pair, &ends), [0]);
        let lanes = |worker: &tidewire::Worker| {
            (0..8).map(|at| worker.rail_counters(at).unwrap().lanes).sum::<u16>()
        };
        pair.until(|near, far| {
            (near.counters().lanes_retired == 2 && lanes(near) + lanes(far) == 16).then_some(())
        });
        assert_eq!(transfer(&mut pair, &ends), [0]);
        assert_eq!((lanes(&pair.near), pair.near.event()), (8, None));
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn nics_that_refuse_the_memory_are_passed_over_and_work_fails_without_the_others() {
    for (refusal, form) in [("peer_memory", Gpu::pointer as Form), ("dma_buf", Gpu::dma_buf)] {
        on_model(
            &format!("{HOST} NIC_MODEL_REFUSE={refusal} NIC_MODEL_REFUSING_DEVICES=7"),
            || {
                let mut pair = Pair::of(lacking([]), lacking([]));
                pair.await_lanes(8);
                let ends = ends(&mut pair, form, [0, 0]);
                assert_eq!(transfer(&mut pair, &ends), [7]);
                let ([source, target], remote) = &ends;
                let before = target.word(8);
                assert_eq!(pair.run(|near| near.fetch_add(remote.at(8), 1)), Ok(before));
                let host = pair.local(&[7; 8]);
                let put = |pair: &mut Pair| {
                    _ = pair.run(|near| near.put(host.all(), remote.at(0))).unwrap()
                };
                assert_eq!(devices_used(&mut pair, put), [7]);

                set_link(7, false);
                let batch =
                    pair.submit(&[Task::Put(source.all(), remote.at(0))], BatchOptions::new());
                assert_eq!(pair.finish(batch).0, Err(Failure::Indeterminate));
                pair.near.acknowledge(pair.endpoint).unwrap();
                assert_eq!(
                    pair.run(|near| near.get(host.all(), remote.at(0))),
                    Err(Failure::Disconnected)
                );
                assert!(pair.near.endpoint_info(pair.endpoint).unwrap().connected);
            },
        );
    }
}
