//! The choice of rails, with everything that led to it.

use super::choice::complete;
use super::rdma::{Rdma, SelfTest};
use crate::{Builder, Driver, Error, RailInfo, Result};
use std::path::Path;
use tidewire_verbs::{Choice, Objection, Rejection, Snapshot};

/// What a worker with certain settings would use on a machine, and why.
#[derive(Debug)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Every port and GID. A port that failed its probe has that as its problem.
    pub snapshot: Snapshot,
    /// The NUMA node whose devices were preferred.
    pub numa_node: Option<u16>,
    /// The RDMA ports that would be rails, best first.
    pub chosen: Vec<Choice>,
    /// The other ports, and the names that were asked for and match nothing. Some ports [wait](Rejection::waits) as
    /// rails.
    pub rejected: Vec<Rejection>,
    /// Doubts about the chosen ports and about the settings.
    pub warnings: Vec<String>,
    /// The rails that were opened, or why a worker would not start. For a copy of sysfs no device is opened, so
    /// there are no RDMA rails.
    pub rails: Result<Vec<RailInfo>>,
}

/// Explaining the choice of rails.
impl Builder {
    pub(crate) fn diagnose_with(&self, self_test: SelfTest) -> Result<Diagnosis> {
        self.limits.check()?;
        self.rail_settings.check()?;
        Ok(self.conclude(Rdma::open(&self.rail_settings, &self.limits, self_test)))
    }

    /// Reports on a copy of some machine's sysfs, with `class/infiniband` and `class/net` in
    /// `directory`. It opens no device.
    pub fn diagnose_copy(&self, directory: &Path) -> Result<Diagnosis> {
        self.rail_settings.check()?;
        let snapshot = Snapshot::read(directory)
            .map_err(|cause| Error::system(format!("read {}", directory.display()), cause))?;
        Ok(self.conclude(Rdma::simulate(&self.rail_settings, snapshot)))
    }

    fn conclude(&self, rdma: Rdma) -> Diagnosis {
        let shortfall = rdma.shortfall(&self.rail_settings);
        let warnings = rdma.warnings();
        let Rdma { mut snapshot, selection, rails } = rdma;
        for failure in selection.rejected.iter().filter(|port| port.objection == Objection::Failed)
        {
            let Rejection { device, port, reason, remedy, .. } = failure;
            let failed = snapshot
                .ports
                .iter_mut()
                .filter(|info| (&info.device, info.port) == (device, *port));
            failed.for_each(|info| info.problem = Some(format!("{reason}; {remedy}")));
        }
        Diagnosis {
            numa_node: self.rail_settings.policy.numa_node.or(snapshot.numa_node),
            snapshot,
            chosen: selection.choices,
            rejected: selection.rejected,
            warnings,
            rails: shortfall
                .and_then(|shortfall| complete(self, rails, shortfall))
                .map(|rails| rails.into_iter().map(|(_, info)| info).collect()),
        }
    }
}

impl Driver {
    /// What the driver needs and has found in this process, or what it lacks. It opens no device.
    pub fn availability(self) -> Result<String> {
        let library = match self {
            Self::Mlx5 => {
                tidewire_verbs::library_version().and_then(|_| tidewire_mlx5::dv::library_version())
            }
            Self::Verbs => tidewire_verbs::library_version(),
            Self::Shm => return Ok("built in; reaches this machine".into()),
            Self::Tcp => return Ok("built in".into()),
            Self::Loopback => return Ok("built in; reaches only its own process".into()),
        };
        library
            .map(|file| format!("through {file}"))
            .map_err(|error| Error::Driver(error.to_string()))
    }
}
