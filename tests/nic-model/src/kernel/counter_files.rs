//! The files in sysfs that show a port's counters.

use std::ffi::CStr;
use std::fs::File;
use std::io::Write;

use crate::report::fatal;
use crate::runtime::with_fabric;

/// If the path is that of a counter, writes its present value there.
pub fn refresh(path: &CStr) {
    let Some((path, device, name)) = path.to_str().ok().and_then(split) else { return };
    with_fabric(|fabric| {
        let value = fabric.devices.get(device).and_then(|device| device.counters.file(name));
        // A value only grows, so it covers the last one, and another thread never finds the file empty.
        let write = |value| {
            File::options().write(true).open(path)?.write_all(format!("{value}\n").as_bytes())
        };
        if let Some(Err(error)) = value.map(write) {
            fatal(format_args!("cannot write {path}: {error}"));
        }
    });
}

/// The whole path, the device's number, and the path below its port's directory.
fn split(path: &str) -> Option<(&str, usize, &str)> {
    let (root, rest) = path.split_once("/class/infiniband/mlx5_")?;
    let (device, name) = rest.split_once("/ports/1/")?;
    let is_counter = name.contains("counters/") && std::env::var("SYSFS_PATH").ok()? == root;
    is_counter.then_some((path, device.parse().ok()?, name))
}
