//! The driver on a device that can be paused and inspected.

use tidewire_mlx5::Mlx5;
use tidewire_mlx5::dv::ThreadDomain;
use tidewire_verbs::rail::Rail;

tidewire_test_support::model_cases!(Mlx5);
tidewire_test_support::shared_cases!(Mlx5);

#[test]
#[ignore = "needs the NIC model"]
#[should_panic = "another rail's"]
fn a_thread_domain_serves_only_the_rail_that_it_was_made_for() {
    let (_model, options) = (tidewire_test_support::nic_model::Model::take(), Default::default());
    let other = Mlx5::new(&options).unwrap();
    _ = Rail::new(&options, |_| ThreadDomain::new(other.device()));
}
