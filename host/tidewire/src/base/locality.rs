//! How near a NIC is to a device in the PCIe tree.

use crate::PciAddress;
use std::path::{Path, PathBuf};

/// A PCI function's directory in sysfs, with links resolved, and its NUMA node.
struct PciPosition {
    path: PathBuf,
    numa_node: Option<u16>,
}

impl PciPosition {
    fn read(link: &Path) -> Option<Self> {
        let path = link.canonicalize().ok()?;
        let node = std::fs::read_to_string(path.join("numa_node")).unwrap_or_default();
        Some(Self { path, numa_node: node.trim().parse().ok() })
    }

    /// Greater is nearer: the bridges that are above both, from the host bridge down, and then
    /// whether the two are on one NUMA node.
    fn nearness(&self, other: &Self) -> (usize, bool) {
        let common = self.path.iter().zip(&other.path).take_while(|(ours, theirs)| ours == theirs);
        let is_host_bridge = |name: &str| name.starts_with("pci") && name.contains(':');
        let bridges = common.skip_while(|(name, _)| !name.to_str().is_some_and(is_host_bridge));
        (bridges.count(), self.numa_node.is_some() && self.numa_node == other.numa_node)
    }
}

/// The numbers of those `nics` that are farther from `device` than another is, by the sysfs at
/// `root`. It is `None` if that does not know the device.
pub(crate) fn far_nics(root: &Path, device: PciAddress, nics: &[(u16, &str)]) -> Option<Vec<u16>> {
    let device = PciPosition::read(&root.join(format!("bus/pci/devices/{device}")))?;
    let nearness = |&(number, name): &(u16, &str)| {
        let nic = PciPosition::read(&root.join("class/infiniband").join(name).join("device"));
        (number, nic.map(|nic| nic.nearness(&device)).unwrap_or_default())
    };
    let ranked: Vec<_> = nics.iter().map(nearness).collect();
    let best = ranked.iter().map(|&(_, nearness)| nearness).max();
    Some(ranked.iter().filter(|nic| Some(nic.1) < best).map(|&(number, _)| number).collect())
}

/// Whether the sysfs at `root` has a GPU that drives no display, or another accelerator.
pub(crate) fn has_accelerator(root: &Path) -> bool {
    const CLASSES: [&str; 3] = ["0x0302", "0x0380", "0x1200"];
    let functions = std::fs::read_dir(root.join("bus/pci/devices")).into_iter().flatten().flatten();
    let mut classes =
        functions.filter_map(|it| std::fs::read_to_string(it.path().join("class")).ok());
    classes.any(|class| CLASSES.iter().any(|known| class.starts_with(known)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(path: &str, numa_node: Option<u16>) -> PciPosition {
        PciPosition { path: Path::new("/sys/devices").join(path), numa_node }
    }

    #[test]
    fn a_switch_beats_a_host_bridge_which_beats_a_numa_node() {
        let switches = "pci0000:10/0000:10:01.0/0000:11:00.0";
        let gpu =
            position(&format!("{switches}/0000:12:00.0/0000:13:00.0/0000:14:00.0/gpu"), Some(0));
        let nearest_first = [
            position(&format!("{switches}/0000:12:00.0/0000:13:00.0/0000:14:01.0/nic"), Some(0)),
            position(&format!("{switches}/0000:12:04.0/nic"), Some(0)),
            position("pci0000:10/0000:10:02.0/nic", Some(0)),
            position("pci0000:40/0000:40:01.0/nic", Some(0)),
            position("pci0000:80/0000:80:01.0/nic", Some(1)),
        ];
        assert!(nearest_first.is_sorted_by(|one, next| one.nearness(&gpu) > next.nearness(&gpu)));
    }

    #[test]
    fn what_is_above_the_host_bridges_and_unknown_nodes_count_for_nothing() {
        let gpu = position("platform/pcie/pci0001:00/0001:00:00.0", None);
        for nic in ["platform/pcie/pci0002:00/0002:00:00.0", "virtual/infiniband/rxe0"] {
            assert_eq!(position(nic, None).nearness(&gpu), (0, false));
        }
    }
}
