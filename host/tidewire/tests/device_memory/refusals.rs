//! What would need the CPU to touch device memory, and what a NIC does not take.

use std::os::fd::AsFd;
use tidewire::{
    Atomics, BatchOptions, DeviceKind, DeviceMemory, Driver, Error, Object, Pinning, Refusal,
    Region, RegionOptions, Result, Rights, Task, Worker,
};
use tidewire_test_support::device_memory::{DevicePair, Gpu, OnGpu};
use tidewire_test_support::nic_model::on_model;
use tidewire_test_support::settings::builder;

#[track_caller]
pub fn assert_needs_nic<T: std::fmt::Debug>(result: Result<T>, object: Object) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Refused(why) if why == Refusal::NeedsNic(object)), "{error}");
    assert!(error.to_string().contains("needs a NIC or copy hooks"));
}

#[track_caller]
fn assert_says(result: Result<impl std::fmt::Debug>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn without_a_nic_or_hooks_it_is_not_registered() {
    let drivers = [Driver::Loopback, Driver::Shm, Driver::Tcp];
    let mut worker = Worker::builder().drivers(drivers).build().unwrap();
    let gpu = Gpu::holding(&[0; 8]);
    assert_needs_nic(worker.register_device(gpu.pointer(), Rights::all()), Object::Region);
    assert_eq!(std::sync::Arc::strong_count(&gpu), 1);

    assert_says(DeviceMemory::dma_buf(gpu.file.as_fd(), 1, 1, Some(4096)), "as far into a page");
    assert_says(DeviceMemory::dma_buf(gpu.file.as_fd(), 1, u64::MAX, None), "past the end");
    let endless = DeviceMemory::dma_buf(gpu.file.as_fd(), 0, u64::MAX, Some(4096)).unwrap();
    assert_says(worker.register_device(endless, Rights::all()), "past the end");
}

#[test]
#[ignore = "needs the NIC model"]
fn work_that_needs_the_cpu_is_refused_at_submission() {
    let mut pair = DevicePair::of(builder(), builder());
    let local = OnGpu::new(&mut pair.near, &[0; 1 << 16], Gpu::pointer, Rights::empty());
    assert_needs_nic(local.read(0, &mut [0]), Object::Region);
    assert_needs_nic(Region::write(&local, 0, &[0]), Object::Region);

    let unpinned = RegionOptions::new(Rights::all()).pinning(Pinning::Never);
    let (_target, remote) = pair.expose_as(Gpu::hooked, 1 << 16, unpinned);
    for range in [local.slice(0, 8), local.all()] {
        assert_needs_nic(pair.near.put(range, remote.at(0)), Object::Region);
        assert_needs_nic(pair.near.get(range, remote.at(0)), Object::Region);
        let tasks = [Task::Put(range, remote.at(0))];
        assert_needs_nic(
            pair.near.submit_batch(pair.endpoint, &tasks, &BatchOptions::new()),
            Object::Region,
        );
    }
    let by_cpu = RegionOptions::new(Rights::ATOMIC).atomics(Atomics::Cpu);
    let (_counter, remote) = pair.expose_as(Gpu::pointer, 8, by_cpu);
    assert_needs_nic(pair.near.fetch_add(remote.at(0), 1), Object::Remote);
    assert_eq!(pair.flush(), Ok(()));
}

#[test]
#[ignore = "needs the NIC model"]
fn memory_that_the_nic_does_not_take_gets_advice_or_falls_back_on_its_hooks() {
    let (mut worker, gpu) = (builder().build().unwrap(), Gpu::holding(&[7; 8]));
    // SAFETY: nothing is mapped there, so no device takes it.
    let unknown = || unsafe { DeviceMemory::pointer(4096, 8) }.kind(DeviceKind::Cuda);
    assert_says(worker.register_device(unknown(), Rights::READ), "nvidia-peermem");
    let hooked = unknown().hooks(gpu.hooks(std::sync::Arc::new(true.into())));
    let region = worker.register_device(hooked, Rights::READ).unwrap();
    assert_eq!((region.is_pinned(), region.to_vec().unwrap()), (false, vec![7; 8]));

    let beyond = DeviceMemory::dma_buf(gpu.file.as_fd(), 4, 8, None).unwrap();
    assert_says(worker.register_device(beyond, Rights::READ), "8 bytes at offset 4 of a dma-buf");
}

#[test]
#[ignore = "needs the NIC model"]
fn a_device_without_dma_bufs_says_so() {
    on_model("NIC_MODEL_REFUSE=dma_buf", || {
        let refused =
            builder().build().unwrap().register_device(Gpu::holding(&[0]).dma_buf(), Rights::READ);
        assert_says(refused, "the device or the kernel lacks support");
    });
}
