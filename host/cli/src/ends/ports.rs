//! An end's RDMA ports, and the paths of its lanes on them.

use crate::printable;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use tidewire::devices::{Objection, PortInfo, PortState};
use tidewire::{Builder, Driver, EndpointId, Worker};

/// One of this machine's ports.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// As `name:port`.
    pub device: String,
    pub is_up: bool,
    /// Whether the settings exclude it.
    pub is_left_out: bool,
    /// Why it cannot be used.
    pub problem: Option<String>,
    /// The driver that it gets, which only its own end knows.
    #[serde(skip)]
    pub driver: Option<Driver>,
}

impl Port {
    /// All of them in the order of the PCI bus, or none if the settings allow no RDMA.
    pub fn all(builder: &Builder) -> Result<Vec<Self>> {
        let mut diagnosis = builder.diagnose()?;
        diagnosis.snapshot.ports.sort_by_key(|info| info.pci_function);
        let rails = diagnosis.rails.unwrap_or_default();
        let describe = |info: &PortInfo| {
            let device = format!("{}:{}", info.device, info.port);
            let mut rejections = diagnosis.rejected.iter();
            let rejection = rejections.find(|it| it.device == info.device && it.port == info.port);
            let rail = rails.iter().find(|rail| rail.device.as_ref() == Some(&device));
            Self {
                is_up: info.state == PortState::Active,
                is_left_out: rejection.is_some_and(|it| it.objection == Objection::Unwanted),
                problem: rejection.map(|it| it.reason.clone()),
                driver: rail.map(|rail| rail.driver),
                device,
            }
        };
        Ok(diagnosis.snapshot.ports.iter().map(describe).collect())
    }
}

/// What an endpoint's lanes on one rail have agreed on with their peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaneAgreement {
    pub lanes: usize,
    pub gid_index: u8,
    pub gid_type: String,
    pub gid: IpAddr,
    pub peer_gid: IpAddr,
    pub mtu_bytes: u16,
}

impl LaneAgreement {
    /// Those of each RDMA rail that has any, after its port's name.
    pub fn all(worker: &Worker, endpoint: EndpointId) -> Result<Vec<(String, Self)>> {
        let paths = worker.lane_paths(endpoint)?;
        let rails = paths.chunk_by(|one, next| one.0 == next.0).map(|lanes| {
            let (rail, path) = &lanes[0];
            let lanes = Self {
                lanes: lanes.len(),
                gid_index: path.gid.index,
                gid_type: path.gid.kind.to_string(),
                gid: path.gid.address.to_canonical(),
                peer_gid: path.peer_gid.to_canonical(),
                mtu_bytes: path.mtu_bytes,
            };
            (worker.rails()[*rail].device.clone().unwrap_or_default(), lanes)
        });
        Ok(rails.collect())
    }
}

impl std::fmt::Display for LaneAgreement {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { lanes, gid_index, gid, peer_gid, mtu_bytes, .. } = self;
        let kind = printable(&self.gid_type);
        write!(out, "GID {gid_index} ({kind}, {gid} to {peer_gid}), MTU {mtu_bytes}, lanes {lanes}")
    }
}
