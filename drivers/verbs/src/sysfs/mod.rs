//! Sysfs, and copies of it.
//!
//! A copy has the kernel's layout under `class/infiniband` and `class/net`. One that Tidewire wrote
//! also has what sysfs lacks, in files whose names begin with `tidewire_`.

mod read;
mod write;

pub use read::*;
pub use write::write;

use crate::PortState;
use std::path::{Path, PathBuf};

const DEVICES: &str = "class/infiniband";
pub const INTERFACES: &str = "class/net";
/// In an interface's directory: `ADDRESS` or `ADDRESS/BITS` on each line.
const ADDRESSES: &str = "tidewire_addresses";
/// In a port's directory: why it could not be opened, or failed its probe.
const PROBLEM: &str = "tidewire_problem";
/// At the top: the NUMA node of the thread that took the snapshot.
const THREAD_NODE: &str = "tidewire_numa_node";
/// The line of a device's `uevent` that has its PCI address.
const PCI_FIELD: &str = "PCI_SLOT_NAME=";

/// Each state, with the kernel's number and name for it.
const STATES: [(PortState, &str, &str); 5] = [
    (PortState::Down, "1", "DOWN"),
    (PortState::Initializing, "2", "INIT"),
    (PortState::Armed, "3", "ARMED"),
    (PortState::Active, "4", "ACTIVE"),
    (PortState::Active, "5", "ACTIVE_DEFER"),
];

/// The directory that libibverbs has been told to take for sysfs.
pub fn substitute() -> Option<PathBuf> {
    std::env::var_os("SYSFS_PATH").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// This machine's sysfs.
pub fn root() -> PathBuf {
    substitute().unwrap_or_else(|| "/sys".into())
}

/// The directory of a port. Port 0 stands for the device itself, whose ports are not known.
fn port_directory(root: &Path, device: &str, port: u8) -> PathBuf {
    let device = root.join(DEVICES).join(device);
    if port == 0 { device } else { device.join(format!("ports/{port}")) }
}

/// Sorts as people count, with `mlx5_2` before `mlx5_10`, and drops repeats.
pub fn sort_names(names: &mut Vec<String>) {
    names.sort_by_cached_key(|name| name_order(name));
    names.dedup();
}

/// The key that [`sort_names`] sorts by.
pub fn name_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}
