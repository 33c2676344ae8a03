//! The conformance suite on the first RDMA device: between two direct rails, and between a direct
//! rail and a verbs one, both ways round.

use tidewire_conformance::{CountingAllocator, suite};
use tidewire_mlx5::Mlx5;
use tidewire_test_support::rdma::RailPair;
use tidewire_verbs::Verbs;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

suite!(
    #[ignore = "needs an mlx5 device"]
    direct,
    RailPair::<Mlx5>::for_suite()
);
suite!(
    #[ignore = "needs an mlx5 device"]
    direct_to_verbs,
    RailPair::<Mlx5, Verbs>::for_suite()
);
suite!(
    #[ignore = "needs an mlx5 device"]
    verbs_to_direct,
    RailPair::<Verbs, Mlx5>::for_suite()
);
