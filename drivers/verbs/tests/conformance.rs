//! The conformance suite, between two rails on the first RDMA device.

use tidewire_conformance::{CountingAllocator, suite};
use tidewire_test_support::rdma::RailPair;
use tidewire_verbs::Verbs;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

suite!(
    #[ignore = "needs an RDMA device"]
    verbs,
    RailPair::<Verbs>::for_suite()
);
