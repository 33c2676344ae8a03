//! What the driver promises beyond the driver seam, on the first RDMA device.

use tidewire_mlx5::Mlx5;
use tidewire_verbs::{Options, Verbs};

tidewire_test_support::rail_cases!(Mlx5);

#[test]
#[ignore = "needs an mlx5 device"]
fn wqe_signatures_are_refused_by_name() {
    if tidewire_test_support::nic_model::is_with("MLX5_QP_SIGNATURE", "0") {
        let text = Mlx5::new(&Options::default()).unwrap_err().to_string();
        assert!(text.contains("MLX5_QP_SIGNATURE") && text.contains("use the verbs"), "{text}");
    }
}

#[test]
#[ignore = "needs an RDMA device that is not an mlx5 one, and libmlx5"]
fn another_vendors_device_is_left_to_verbs() {
    let text = Mlx5::new(&Options::default()).unwrap_err().to_string();
    assert!(text.contains("not an mlx5 device"), "{text}");
    assert!(Verbs::new(&Options::default()).is_ok());
}
