//! What a pointer may lead to, and what is said of one that is bad.

use crate::cuda::{self, call};
use crate::memory::Memory;
use crate::memory::expose;
use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
use std::ptr::null_mut;
use tidewire::{DeviceMemory, Driver, Engine, Error, Region, Result, Rights};
use tidewire_test_support::engines::{EnginePair, engine_on};
use tidewire_test_support::process::{is_alone, mappings, open_files};
use tidewire_test_support::settings::drivers;
use tidewire_test_support::{PATIENCE, pattern};

fn register(engine: &Engine, address: u64, length: usize) -> Result<Region> {
    // SAFETY: the tests free nothing that is registered.
    engine.register_device(unsafe { DeviceMemory::pointer(address, length as u64) }, Rights::all())
}

#[test]
#[ignore = "needs a GPU"]
fn a_bare_pointer_works_for_every_kind_of_allocation() {
    const LENGTH: usize = 300_000;
    cuda::start();
    let (mut managed, mut pooled, mut pinned) = (0, 0, null_mut());
    call!(cuMemAllocManaged(&raw mut managed, LENGTH, 1));
    call!(cuMemAllocAsync(&raw mut pooled, LENGTH, null_mut()));
    call!(cuStreamSynchronize(null_mut()));
    call!(cuMemHostAlloc(&raw mut pinned, LENGTH, 0));
    let (segment, chunk_bytes) = cuda::segment(2);
    let takes_rdma = !cuda::refuses("rdma");
    for (kind, address, is_pinned_by_nic) in [
        ("part of a block", cuda::malloc(4 << 20) + 512 * 77, takes_rdma),
        ("two chunks", segment + chunk_bytes as u64 - 4608, takes_rdma),
        ("managed", managed, false),
        ("pool", pooled, false),
        ("pinned", pinned as u64, true),
    ] {
        for pair in EnginePair::each() {
            let (sent, region) =
                (pattern(1, LENGTH), register(&pair.near, address, LENGTH).unwrap());
            assert_eq!(region.gpu(), (kind != "pinned").then_some(0), "{kind}");
            let has_nic = pair.peer.route().unwrap().driver.is_rdma();
            assert_eq!(region.is_pinned(), has_nic && is_pinned_by_nic, "{kind}");
            let (_source, from) = expose(&pair, Memory::Host, &sent);
            let (target, to) = expose(&pair, Memory::Host, &[0; LENGTH]);
            pair.peer.get(region.all(), from.at(0)).unwrap().detach();
            pair.peer.fence().unwrap();
            pair.peer.put(region.all(), to.at(0)).unwrap().detach();
            pair.flush();
            assert!(target.to_vec().unwrap() == sent && region.to_vec().unwrap() == sent, "{kind}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_pointer_is_refused_with_its_reason() {
    cuda::start();
    let (engine, on_host) = (engine_on(drivers()[0]), [0_u8; 64]);
    let (block, freed, (segment, chunk_bytes)) =
        (cuda::malloc(4096), cuda::malloc(8 << 20), cuda::segment(1));
    call!(cuMemFree_v2(freed));
    for (address, length, words) in [
        (freed, 64, "has been freed"),
        (on_host.as_ptr() as u64, 64, "is host memory"),
        (block + 96, 4001, "ends after the first 4000"),
        (segment + 8, chunk_bytes, "ends after the first 2097144"),
    ] {
        let error = register(&engine, address, length).unwrap_err();
        assert!(
            matches!(error, Error::BadPointer { .. }) && error.to_string().contains(words),
            "{error}"
        );
    }
    assert_eq!(register(&engine, block + 96, 4000).unwrap().length(), 4000);
    let error = tidewire::cuda::allocate(99, 8).unwrap_err().to_string();
    assert!(error.contains("there is no GPU 99"), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_driver_that_is_too_old_is_named_and_the_oldest_that_is_not_works() {
    if !cuda::is_model() {
        return;
    }
    let version = std::env::var("CUDA_MODEL_VERSION").unwrap_or_default();
    if !["CUDA_MODEL_VERSION=11020", "CUDA_MODEL_VERSION=11040"].iter().any(|it| is_alone(&[it])) {
        return;
    }
    cuda::start();
    let (pair, (segment, _)) = (EnginePair::on(Driver::Tcp), cuda::segment(1));
    let region = register(&pair.near, segment, 8);
    if version == "11020" {
        let error = region.unwrap_err().to_string();
        return assert!(error.contains("too old: it supports CUDA 11.2"), "{error}");
    }
    let (region, (_source, from)) = (region.unwrap(), expose(&pair, Memory::Gpu, b"eight..."));
    pair.peer.get(region.all(), from.at(0)).unwrap().wait(PATIENCE).unwrap();
    assert_eq!(region.to_vec().unwrap(), b"eight...");
}

#[test]
#[ignore = "needs a GPU"]
fn registering_sets_sync_memops_and_keeps_neither_a_context_nor_a_descriptor() {
    let (primary, engine) = (cuda::start(), engine_on(drivers()[0]));
    let addresses = Vec::from_iter((0..40).map(|_| cuda::malloc(2 << 20)));
    let _first = register(&engine, addresses[0], 1).unwrap();
    let (files, mut regions) = (open_files().len(), Vec::new());
    for (&address, context) in addresses.iter().zip([null_mut(), primary].into_iter().cycle()) {
        let (mut current, mut flag) = (null_mut(), 0_u32);
        call!(cuCtxSetCurrent(context));
        regions.push(register(&engine, address, 2 << 20).unwrap());
        regions[0].write(0, b"x").unwrap();
        call!(cuCtxGetCurrent(&raw mut current));
        call!(cuPointerGetAttribute(
            (&raw mut flag).cast(),
            CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
            address
        ));
        assert_eq!((current, flag), (context, 1));
    }
    assert_eq!(open_files().len(), files);
}

#[test]
#[ignore = "needs a GPU"]
fn host_memory_never_loads_the_driver() {
    if is_alone(&[]) {
        let is_loaded = || mappings("libcuda") + mappings("libtidewire_cuda_model") > 0;
        for pair in EnginePair::each() {
            let (local, (_target, to)) = (
                pair.near.allocate(8, Rights::empty()).unwrap(),
                expose(&pair, Memory::Host, &[0; 8]),
            );
            pair.peer.put(local.all(), to.at(0)).unwrap().wait(PATIENCE).unwrap();
        }
        assert!(!is_loaded());
        cuda::start();
        assert!(is_loaded());
    }
}
