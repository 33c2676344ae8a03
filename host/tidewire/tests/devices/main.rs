//! The choice of devices and GIDs, as a running worker makes it. `tests/tiers/devices` runs the
//! tests that need the NIC model or a guest. The command's tests cover copies of sysfs.

mod defaults;
mod guest;
mod limits;
mod locked;
mod probes;
mod proof;
mod removal;
mod roce;
mod settings;
mod steps;
mod waiting;
