//! Devices that go away under a running worker.

use crate::proof::{apart, outlast};
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire::{Error, Pinning, RegionOptions, Rights};
use tidewire_test_support::nic_model::{self, on_model};
use tidewire_test_support::workers::Pair;

#[test]
#[ignore = "needs the NIC model"]
fn work_goes_on_through_the_other_device() {
    on_model("NIC_MODEL_DEVICES=2", || {
        let mut pair = Pair::of(apart(), apart());
        let source = pair.near.allocate(1 << 20, Rights::empty()).unwrap();
        let target = pair.far.allocate(1 << 20, Rights::WRITE).unwrap();
        let remote = pair.near.import(pair.endpoint, target.descriptor()).unwrap();
        source.write(0, &vec![7; 1 << 20]).unwrap();
        outlast(&mut pair, || nic_model::remove(0));

        let put = pair.near.put(source.all(), remote.at(0)).unwrap();
        let flush = pair.near.flush(pair.endpoint).unwrap();
        assert_eq!([put, flush].map(|request| pair.wait(request)), [Ok(0); 2]);
        assert!(target.to_vec().unwrap() == source.to_vec().unwrap());

        let pinned = RegionOptions::new(Rights::WRITE).pinning(Pinning::Always);
        let error = pair.far.allocate(1, pinned).unwrap_err();
        assert!(matches!(&error, Error::Driver(reason) if reason.contains("removed")), "{error}");

        let later = pair.far.allocate(1 << 20, Rights::WRITE).unwrap();
        let remote = pair.near.import(pair.endpoint, later.descriptor()).unwrap();
        let put = pair.near.put(source.all(), remote.at(0)).unwrap();
        let flush = pair.near.flush(pair.endpoint).unwrap();
        assert_eq!([put, flush].map(|request| pair.wait(request)), [Ok(0); 2]);
        assert!(!later.is_pinned() && later.to_vec().unwrap() == source.to_vec().unwrap());
    });
}

#[test]
#[ignore = "needs the NIC model"]
fn memory_that_cannot_be_unpinned_is_not_given_back() {
    for (variables, is_given_back) in [("", false), ("RDMAV_ALLOW_DISASSOC_DESTROY=1", true)] {
        on_model(&format!("NIC_MODEL_DEVICES=1 {variables}"), || {
            let (mut worker, owner) = (apart().build().unwrap(), Arc::new(()));
            let memory = NonNull::from(Vec::leak(vec![0; 8]));
            // SAFETY: the memory is never freed, and no reference to it is left.
            let region = unsafe { worker.register(memory, Arc::clone(&owner), Rights::WRITE) };
            let region = region.unwrap();
            nic_model::remove(0);

            let result = worker.deregister(&region);
            assert_eq!(result.is_ok(), is_given_back, "{result:?}");
            drop((region, worker));
            assert_eq!(Arc::strong_count(&owner) == 1, is_given_back);
        });
    }
}
