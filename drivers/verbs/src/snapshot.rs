//! Every port of a machine, at one moment.

use crate::context::{Context, DeviceList};
use crate::interfaces::Interfaces;
use crate::{Error, PortInfo, sysfs};
use std::io;
use std::path::Path;

/// All that [`select`](crate::select) knows of a machine.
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
        let (root, interfaces, list) = (sysfs::root(), Interfaces::live(), DeviceList::new());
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
        sysfs::read(directory)
    }

    /// Writes a copy from which [`read`](Self::read) leads to the same choice. It refuses to
    /// write over an earlier one.
    pub fn save(&self, directory: &Path) -> io::Result<()> {
        sysfs::write(self, directory)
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

/// The NUMA node on which the calling thread runs now.
pub fn thread_numa_node() -> Option<u16> {
    let (mut cpu, mut node) = (0_u32, 0_u32);
    // SAFETY: it writes only the two numbers, and ignores its third argument.
    let status = unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0_usize) };
    node.try_into().ok().filter(|_| status == 0)
}
