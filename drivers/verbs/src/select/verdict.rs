//! What selection says about one port.

use super::merits;
use crate::filter::DevicePattern;
use crate::{Error, Gid, GidKind, PortInfo, PortState};
use std::fmt;
use tidewire_core::driver::Reach;

/// A usable port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The port.
    pub port: PortInfo,
    pub(super) sources: Vec<Gid>,
    /// The entry of the device list that asks for it.
    pub(super) listed: Option<usize>,
    /// Whether that entry gives the device's whole name, and not a prefix.
    pub(super) is_named: bool,
    /// Whether it is on another NUMA node than the memory, and whether its node is unknown.
    pub(super) distance: (bool, bool),
    /// The port's place and slot in its machine.
    pub(super) position: Reach,
}

impl Choice {
    /// Its best source address. A lane takes another if that suits its peer better.
    pub fn gid(&self) -> &Gid {
        &self.sources[0]
    }

    /// Whether it is known to be on another NUMA node than the memory.
    pub fn is_far(&self) -> bool {
        self.distance.0
    }

    /// Why it might not work after all.
    pub fn warnings(&self) -> Vec<String> {
        let [has_netdev, is_up, is_current, is_routable] = merits(self.gid());
        let doubts = [
            (
                self.port.state == PortState::Unknown,
                "the port's state is unknown, and is taken to be active",
            ),
            (
                !has_netdev,
                "the pinned GID has no network interface (netdev) in this network namespace, and may not work",
            ),
            (has_netdev && !is_up, "its network interface is down"),
            (!is_current, "RoCE v1 crosses no router"),
            (
                !is_routable,
                "a link-local address reaches only its own link, and the interface has no routable address, or the GID is pinned",
            ),
        ];
        let (PortInfo { device, port, .. }, gid) = (&self.port, self.gid());
        let doubts = doubts.into_iter().filter(|doubt| doubt.0);
        doubts
            .map(|(_, doubt)| format!("{device}:{port}, GID {} ({gid}): {doubt}", gid.index))
            .collect()
    }

    pub(super) fn is_infiniband(&self) -> bool {
        self.gid().kind == GidKind::InfiniBand
    }

    /// How good the port is, wherever the memory is. A greater grade is better.
    pub(super) fn grade(&self) -> (bool, [bool; 4], u32) {
        (self.port.state == PortState::Active, merits(self.gid()), self.port.rate_mbit)
    }
}

/// A port that may become usable, since it only lacks a link or an address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// The port.
    pub port: PortInfo,
    /// What it lacks.
    pub rejection: Rejection,
    /// Where it is, for pairing it with a peer's rails.
    pub reach: Reach,
}

/// A port that is not used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The device's name.
    pub device: String,
    /// The port, or 0 for a whole device whose ports are not known.
    pub port: u8,
    /// The sort of reason.
    pub objection: Objection,
    /// Why.
    pub reason: String,
    /// What to do about it.
    pub remedy: String,
    /// Whether it is opened all the same, as a rail that is used once the port is.
    pub waits: bool,
}

/// The sorts of reason for a [`Rejection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objection {
    /// The settings leave it out.
    Unwanted,
    /// The settings name it, but it does not exist.
    Absent,
    /// It lacks the pinned GID index.
    MissingGid,
    /// Its link or its addresses rule it out.
    Unusable,
    /// It could not be opened, or could not make its resources.
    Failed,
}

impl Rejection {
    pub(super) fn new(
        port: &PortInfo,
        objection: Objection,
        reason: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        let (reason, remedy) = (reason.into(), remedy.into());
        Self {
            device: port.device.clone(),
            port: port.port,
            objection,
            reason,
            remedy,
            waits: false,
        }
    }

    /// Rejects a port for an error of this crate. Those give their remedy after the first
    /// semicolon.
    pub(super) fn failed(port: &PortInfo, problem: &str) -> Self {
        let advice = "see the kernel's log, or exclude the device in TIDEWIRE_DEVICES";
        let (reason, remedy) = problem.split_once("; ").unwrap_or((problem, advice));
        Self::new(port, Objection::Failed, reason, remedy)
    }

    pub(super) fn absent(pattern: &DevicePattern, ports: &[PortInfo]) -> Self {
        let name = |port: &PortInfo| format!("{}:{}", port.device, port.port);
        let is_interface =
            |gid: &Gid| gid.netdev.as_ref().is_some_and(|netdev| netdev.name == pattern.name);
        let remedy = match ports.iter().find(|port| port.gids.iter().any(is_interface)) {
            Some(port) => format!("that is a network interface, so name its port, {}", name(port)),
            None if ports.is_empty() => "there is no RDMA device at all, so name none".into(),
            None => {
                format!("choose from {}", ports.iter().map(name).collect::<Vec<_>>().join(", "))
            }
        };
        Self {
            device: pattern.name.clone(),
            port: pattern.port.unwrap_or(0),
            objection: Objection::Absent,
            reason: "it is in the device list, but does not exist".into(),
            remedy,
            waits: false,
        }
    }

    /// The port as `name:port`, or just the name for a whole device.
    pub fn name(&self) -> String {
        if self.port == 0 { self.device.clone() } else { format!("{}:{}", self.device, self.port) }
    }
}

impl From<Rejection> for Error {
    fn from(Rejection { device, port, reason, remedy, .. }: Rejection) -> Self {
        Self::Unusable { device: format!("{device}:{port}"), reason: format!("{reason}; {remedy}") }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}; {}", self.name(), self.reason, self.remedy)
    }
}
