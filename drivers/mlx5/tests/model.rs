//! The driver on a device that can be paused and inspected.

#[path = "../../verbs/tests/support/mod.rs"]
mod support;

use tidewire_mlx5::Mlx5;
use tidewire_mlx5::dv::ThreadDomain;
use tidewire_verbs::rail::Rail;

support::implement_rail!(Mlx5);
support::model_cases::model_cases!(Mlx5);

#[test]
#[ignore = "needs the NIC model"]
#[should_panic = "another rail's"]
fn a_thread_domain_serves_only_the_rail_that_it_was_made_for() {
    let (_model, options) = (support::model::Model::take(), Default::default());
    let other = Mlx5::new(&options).unwrap();
    _ = Rail::new(&options, |_| ThreadDomain::new(other.device()));
}
