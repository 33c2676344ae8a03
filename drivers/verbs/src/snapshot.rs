//! Every port of a machine, at one moment.

use crate::context::{Context, DeviceList, live_interfaces};
use crate::interfaces::Interfaces;
use crate::sys::thread_numa_node;
use crate::sysfs::{self, INTERFACES};
use crate::{Error, PortInfo};
use std::io;
use std::path::Path;

/// All that [`select`](crate::select()) knows of a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Every port of every device, by name and number.
    pub ports: Vec<PortInfo>,
    /// The NUMA node of the thread that took it.
    pub numa_node: Option<u16>,
    /// What is missing from the machine or the copy, and what follows from that.
    pub gaps: Vec<String>,
}

impl Snapshot {
    /// This machine, as the calling thread sees it. A device that libibverbs cannot open is
    /// described from sysfs, and its ports have a [`problem`](PortInfo::problem).
    pub fn live() -> Self {
        let (root, interfaces, list) = (sysfs::root(), live_interfaces(), DeviceList::new());
        let listed = list.as_ref().map(DeviceList::names).unwrap_or_default();
        let mut names = [sysfs::device_names(&root), listed.clone()].concat();
        sysfs::sort_names(&mut names);
        let ports_of = |name: &String| {
            let queried = match &list {
                Err(error) => Err(error.to_string()),
                Ok(_) if !listed.contains(name) => Err(NOT_LISTED.into()),
                Ok(list) => (list.open(name).and_then(|context| query(&context, &interfaces)))
                    .map_err(|error| error.to_string()),
            };
            queried.unwrap_or_else(|problem| {
                let mut ports = sysfs::read_device(&root, name, Some(&interfaces));
                ports.iter_mut().for_each(|port| port.problem = Some(problem.clone()));
                ports
            })
        };
        let mut gaps = Vec::from_iter(names.is_empty().then(|| sysfs::why_no_device(&root)));
        gaps.extend(list.as_ref().err().map(ToString::to_string));
        Self {
            ports: names.iter().flat_map(ports_of).collect(),
            numa_node: thread_numa_node(),
            gaps,
        }
    }

    /// Reads a copy of a machine's sysfs, and opens no device. Missing files are tolerated.
    pub fn read(directory: &Path) -> io::Result<Self> {
        let root = &sysfs::root_of_copy(directory)?;
        let (names, interfaces) = (sysfs::device_names(root), sysfs::read_interfaces(root));
        let ports =
            names.iter().flat_map(|name| sysfs::read_device(root, name, interfaces.as_ref()));
        let gap = if names.is_empty() {
            Some(sysfs::why_no_device(root))
        } else {
            interfaces.is_none().then(|| {
                format!(
                    "the copy has no {INTERFACES}, \
                so every interface that a GID names is taken to be in the namespace"
                )
            })
        };
        let numa_node = sysfs::read_thread_node(root);
        Ok(Snapshot { ports: ports.collect(), numa_node, gaps: Vec::from_iter(gap) })
    }

    /// Writes a copy from which [`read`](Self::read) leads to the same choice. It refuses to
    /// write over an earlier one.
    pub fn save(&self, directory: &Path) -> io::Result<()> {
        sysfs::write(&self.ports, self.numa_node, directory)
    }
}

const NOT_LISTED: &str = "the kernel has it, but libibverbs does not list it; load the ib_uverbs \
    module, give this process /dev/infiniband, and install the device's provider (on Debian, \
    ibverbs-providers)";

fn query(context: &Context, interfaces: &Interfaces) -> Result<Vec<PortInfo>, Error> {
    let describe = |port| {
        context.port(port, interfaces).unwrap_or_else(|error| PortInfo {
            device: context.name().into(),
            port,
            problem: Some(error.to_string()),
            ..PortInfo::default()
        })
    };
    Ok((1..=context.attributes()?.phys_port_cnt).map(describe).collect())
}
