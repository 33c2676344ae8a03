//! The guarantees, on a NIC that reuses keys, places packets out of order and leaves writes on PCIe.
//!
//! `tests/tiers/mlx5` runs this on the NIC model, with `TIDEWIRE_TEST_DRIVER` naming each RDMA driver
//! in turn.

mod commands;
mod gets;
mod keys;
mod memory;
mod puts;
mod rig;
mod visibility;
