//! What is said of a rail and of an endpoint's route.

use super::{Core, Rail};
use crate::{Driver, EndpointId};
use std::fmt;

use tidewire_shm::Pulls;

/// One of a worker's rails.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RailInfo {
    /// Its driver.
    pub driver: Driver,
    /// Its device and port, as `name:port`, if it is an RDMA rail.
    pub device: Option<String>,
    /// The index of the port's best GID when the rail was opened. A lane takes another if that
    /// suits its peer better, or if the table has changed.
    pub gid_index: Option<u8>,
    /// The port's MTU.
    pub mtu_bytes: Option<u16>,
    /// Why it has this driver, with what was wrong with any faster one.
    pub reason: String,
}

impl RailInfo {
    pub(super) const ASKED: &str = "as asked";

    /// Whether peers on this machine could map the memory of a worker with these rails.
    pub(crate) fn has_shm(rails: &[Self]) -> bool {
        rails.iter().any(|rail| rail.driver == Driver::Shm)
    }
}

impl fmt::Display for RailInfo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.driver)?;
        if let (Some(device), Some(gid_index), Some(mtu_bytes)) =
            (&self.device, self.gid_index, self.mtu_bytes)
        {
            write!(out, " on {device}, GID {gid_index}, MTU {mtu_bytes}")?;
        }
        write!(out, " ({})", self.reason)
    }
}

/// Which driver an endpoint has, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The driver of its first lane.
    pub driver: Driver,
    /// Why the endpoint has no driver that this side would prefer. On shm it also says how unmapped memory travels.
    /// Once GPU memory has travelled without a NIC, it also says how.
    pub reason: String,
}

impl Route {
    /// The route of an endpoint, if it has lanes.
    pub(crate) fn of(core: &Core, endpoint: EndpointId) -> Option<Self> {
        let (lane, rail) = core.first_lane(endpoint)?;
        let (rail, earlier) = core.drivers()[..=rail.into()].split_last()?;
        let (driver, prefers_nic) = (rail.driver(), core.prefers_nic(endpoint));
        let pulls = if let Rail::Shm(rail) = rail { rail.pulls(lane) } else { None };
        let info = core.endpoint_info(endpoint).ok()?;
        let no_rdma = match (info.awaits_rdma, info.probe_failure) {
            (false, _) => "the peer has no RDMA port that faces one of this side's".into(),
            (true, Some(cause)) => format!("no RDMA lane has come up yet: the last probe failed with \"{cause}\""),
            (true, None) => "no RDMA lane has come up yet: a port is down, a queue pair could not be connected, or the peer's probe failed first".into(),
        };
        let mut reasons: Vec<_> = earlier
            .iter()
            .map(Rail::driver)
            .filter(|other| !(other.is_rdma() && driver.is_rdma()))
            .map(|other| match other {
                _ if prefers_nic && driver.is_rdma() => {
                    "one side has device memory, which a NIC reaches"
                }
                Driver::Loopback => "the peer has no loopback in this process",
                Driver::Shm => {
                    "the peer has no shm on this machine, as this user and in these namespaces"
                }
                _ => &no_rdma,
            })
            .collect();
        reasons.dedup();
        let mut reason = if reasons.is_empty() {
            "it is this side's first choice".into()
        } else {
            reasons.join(", and ")
        };
        reason.extend(pulls.map(|Pulls { by_peer, from_peer }| match (by_peer, from_peer) {
            (true, true) => "; unmapped memory can take one copy",
            (true, false) => {
                "; unmapped memory can take one copy to the peer, and shared buffers from it"
            }
            (false, true) => {
                "; unmapped memory can take one copy from the peer, and shared buffers to it"
            }
            (false, false) => {
                "; unmapped memory goes through shared buffers, since process_vm_readv is refused"
            }
        }));
        let staging = core.staging_use(endpoint);
        reason += match (staging.has_share, staging.has_used_host) {
            (true, false) => "; GPU memory goes through CUDA IPC",
            (true, true) => {
                "; GPU memory goes through CUDA IPC, and through pinned buffers where the other end is the host's"
            }
            (false, _) if staging.was_refused => {
                "; GPU memory goes through pinned buffers, since CUDA IPC is refused"
            }
            (false, true) => "; GPU memory goes through pinned buffers",
            (false, false) => "",
        };
        Some(Self { driver, reason })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.driver, self.reason)
    }
}
