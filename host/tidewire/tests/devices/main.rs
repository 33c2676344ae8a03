//! The choice of devices and GIDs, as a running worker makes it. `tests/tiers/devices` runs the
//! tests that need the NIC model or a guest. The command's tests cover copies of sysfs.

mod guest;
mod link;
mod model;
mod probes;
mod removal;
mod roce;
mod settings;
