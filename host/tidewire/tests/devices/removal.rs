//! Devices that go away under a running worker.

use crate::link::{Link, apart};
use crate::model::{self, on_model};
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire::{Error, Pinning, RegionOptions, Rights};

#[test]
#[ignore = "needs the NIC model"]
fn work_goes_on_through_the_other_device() {
    on_model("NIC_MODEL_DEVICES=2", || {
        let mut link = Link::new(apart(), apart()).unwrap();
        let source = link.near.allocate(1 << 20, Rights::empty()).unwrap();
        let target = link.far.allocate(1 << 20, Rights::WRITE).unwrap();
        let remote = link.near.import(link.endpoint, target.descriptor()).unwrap();
        source.write(0, &vec![7; 1 << 20]).unwrap();
        link.outlast(|| model::remove(0));

        let put = link.near.put(source.all(), remote.at(0)).unwrap();
        let flush = link.near.flush(link.endpoint).unwrap();
        assert_eq!([put, flush].map(|request| link.wait(request)), [0, 0]);
        assert!(target.to_vec().unwrap() == source.to_vec().unwrap());

        let pinned = RegionOptions::new(Rights::WRITE).pinning(Pinning::Always);
        let error = link.far.allocate(1, pinned).unwrap_err();
        assert!(matches!(&error, Error::Driver(reason) if reason.contains("removed")), "{error}");

        let later = link.far.allocate(1 << 20, Rights::WRITE).unwrap();
        let remote = link.near.import(link.endpoint, later.descriptor()).unwrap();
        let put = link.near.put(source.all(), remote.at(0)).unwrap();
        let flush = link.near.flush(link.endpoint).unwrap();
        assert_eq!([put, flush].map(|request| link.wait(request)), [0, 0]);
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
            model::remove(0);

            let result = worker.deregister(&region);
            assert_eq!(result.is_ok(), is_given_back, "{result:?}");
            drop((region, worker));
            assert_eq!(Arc::strong_count(&owner) == 1, is_given_back);
        });
    }
}
