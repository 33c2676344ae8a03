//! The choice of ports and source addresses: a pure function of a snapshot.

mod position;
mod source;
mod verdict;

pub(crate) use source::{merits, sources, subnets};
pub use verdict::{Choice, Objection, Rejection, Waiting};

use crate::filter::DevicePattern;
use crate::sysfs::name_order;
use crate::{DeviceFilter, LinkLayer, PortInfo, Snapshot};
use position::position;
use std::cmp::Reverse;
use tidewire_core::driver::Reach;

/// The step in cost from one grade of port to the next. It is more than a far NUMA node's 1 and the
/// 1 that a spare may cost, so a worse port is never taken as a spare.
const GRADE_COST: usize = 4;

/// What the user has said about the choice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The ports that may be used.
    pub devices: DeviceFilter,
    /// The entry of each GID table to send from. `None` is automatic.
    pub gid_index: Option<u8>,
    /// The NUMA node of the memory. `None` is the snapshot's.
    pub numa_node: Option<u16>,
}

/// The ports to use, and those not to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The usable ports, best first.
    pub choices: Vec<Choice>,
    /// All others, and the names that were asked for and match nothing.
    pub rejected: Vec<Rejection>,
    /// The rejected ports that may become usable.
    pub waiting: Vec<Waiting>,
    /// Doubts about the policy. Those about a port are in its [`Choice`].
    pub warnings: Vec<String>,
}

/// Sorts the ports of `snapshot` into usable ones, best first, and rejected ones.
pub fn select(snapshot: &Snapshot, policy: &Policy) -> Selection {
    let mut selection = Selection::default();
    for port in &snapshot.ports {
        let position = position(port, &snapshot.ports);
        match judge(port, position, policy, policy.numa_node.or(snapshot.numa_node)) {
            Ok(choice) => selection.choices.push(choice),
            Err(rejection) => {
                if may_wait(port, &rejection) {
                    let gids = source::addresses(port, policy.gid_index).unwrap_or_default();
                    let reach = Reach { subnets: subnets(&gids), cost: Reach::DOWN, ..position };
                    let (port, rejection) = (port.clone(), rejection.clone());
                    selection.waiting.push(Waiting { port, rejection, reach });
                }
                selection.rejected.push(rejection);
            }
        }
    }
    selection.choices.sort_by_cached_key(|choice| {
        (
            choice.listed,
            Reverse(choice.grade()),
            choice.distance,
            !choice.is_infiniband(),
            name_order(&choice.port.device),
            choice.port.port,
        )
    });

    let is_absent = |pattern: &&DevicePattern| {
        !snapshot.ports.iter().any(|port| pattern.matches(&port.device, port.port))
    };
    let absent = policy.devices.included().iter().filter(is_absent);
    selection.rejected.extend(absent.map(|pattern| Rejection::absent(pattern, &snapshot.ports)));
    let idle =
        policy.devices.excluded().iter().filter(is_absent).filter(|_| !snapshot.ports.is_empty());
    selection
        .warnings
        .extend(idle.map(|pattern| format!("{pattern} is excluded, but there is no such port")));
    selection
}

/// Whether a link or an address is all that a rejected port lacks.
fn may_wait(port: &PortInfo, rejection: &Rejection) -> bool {
    matches!(rejection.objection, Objection::Unusable | Objection::MissingGid)
        && port.link_layer != LinkLayer::Unspecified
        && !port.is_iwarp
}

fn judge(
    port: &PortInfo,
    position: Reach,
    policy: &Policy,
    numa_node: Option<u16>,
) -> Result<Choice, Rejection> {
    let unwanted = |reason: String| {
        Rejection::new(
            port,
            Objection::Unwanted,
            reason,
            "change TIDEWIRE_DEVICES or --device to use it",
        )
    };
    let is_meant = |pattern: &DevicePattern| pattern.matches(&port.device, port.port);
    if let Some(pattern) = policy.devices.excluded().iter().find(|pattern| is_meant(pattern)) {
        return Err(unwanted(format!("the device list excludes {pattern}")));
    }
    let listed = policy.devices.included().iter().position(is_meant);
    if listed.is_none() && policy.devices.names_any() {
        return Err(unwanted("it is not in the device list".into()));
    }
    if let Some(problem) = &port.problem {
        return Err(Rejection::failed(port, problem));
    }
    let sources = sources(port, policy.gid_index)?;
    let is_named = listed.is_some_and(|at| !policy.devices.included()[at].is_wildcard());
    if port.is_iwarp && !is_named {
        let reason =
            "it is an iWARP device, and those connect only through the RDMA connection manager";
        let remedy = "switch it to RoCE, or name it in TIDEWIRE_DEVICES if it can do without";
        return Err(Rejection::new(port, Objection::Unusable, reason, remedy));
    }
    let distance = numa_node
        .map(|node| (port.numa_node.is_some_and(|own| own != node), port.numa_node.is_none()));
    Ok(Choice {
        port: port.clone(),
        sources,
        listed,
        is_named,
        distance: distance.unwrap_or_default(),
        position,
    })
}

impl Selection {
    /// Opens the choices in order until `rails_max` have worked, and rejects the rest. `open` returns
    /// a rail, or what went wrong and, after a semicolon, the remedy.
    pub fn probe<T>(
        &mut self,
        rails_max: usize,
        mut open: impl FnMut(&Choice) -> Result<T, String>,
    ) -> Vec<T> {
        let mut rails = Vec::new();
        self.choices.retain(|choice| {
            let opened = if rails.len() < rails_max {
                open(choice).map_err(|problem| Rejection::failed(&choice.port, &problem))
            } else {
                let reason =
                    format!("the limit of {rails_max} on rails is reached by better ports");
                let remedy = "raise TIDEWIRE_RAILS_MAX, or name it in TIDEWIRE_DEVICES";
                Err(Rejection::new(&choice.port, Objection::Unwanted, reason, remedy))
            };
            opened.map(|rail| rails.push(rail)).map_err(|why| self.rejected.push(why)).is_ok()
        });
        rails
    }

    /// After [`probe`](Self::probe), opens the ports that may become usable, while there are fewer
    /// than `rails_max` rails. The others are removed from [`waiting`](Self::waiting).
    pub fn probe_waiting<T>(
        &mut self,
        rails_max: usize,
        mut open: impl FnMut(&Waiting) -> Result<T, String>,
    ) -> Vec<T> {
        let mut rails = Vec::new();
        self.waiting.retain(|waiting| {
            if self.choices.len() + rails.len() >= rails_max {
                return false;
            }
            let listed = self.rejected.iter_mut().find(|it| **it == waiting.rejection);
            let listed = listed.expect("a port that may wait is among the rejected");
            match open(waiting) {
                Ok(rail) => {
                    rails.push(rail);
                    listed.waits = true;
                }
                Err(problem) => *listed = Rejection::failed(&waiting.port, &problem),
            }
            listed.waits
        });
        rails
    }

    /// Where one of the choices stands among those on its fabric, for pairing with a peer's rails.
    pub fn reach(&self, choice: &Choice) -> Reach {
        let kin =
            self.choices.iter().filter(|other| other.is_infiniband() == choice.is_infiniband());
        let mut better: Vec<_> =
            kin.map(Choice::grade).filter(|&grade| grade > choice.grade()).collect();
        better.sort_unstable();
        better.dedup();
        let cost = GRADE_COST * better.len() + usize::from(choice.distance.0);
        let cost = cost.min(usize::from(Reach::DOWN - 1)) as u8;
        Reach {
            subnets: subnets(&choice.sources),
            cost: if choice.is_named { 0 } else { cost },
            ..choice.position
        }
    }
}
