//! What a run goes over, as its output names it.

use super::{LaneAgreement, Link};
use crate::flags::Flags;
use crate::printable;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::io::{self, Write};
use tidewire::RailInfo;

/// The most lanes that an endpoint has.
const LANES_MAX: usize = 64;

/// The first lane's rail, which is part of each JSON object.
#[derive(Default, Serialize)]
pub struct FirstRail {
    pub driver: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gid_index: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu_bytes: Option<u16>,
    lanes: u16,
    #[serde(skip)]
    lines: Vec<String>,
}

impl FirstRail {
    /// One that has nothing to announce.
    pub fn of(link: &Link) -> Result<Self> {
        let info = link.worker.endpoint_info(link.endpoint)?;
        let lanes = LaneAgreement::all(&link.worker, link.endpoint)?;
        let RailInfo { device, gid_index, mtu_bytes, .. } =
            as_used(&link.worker.rails()[usize::from(info.rail)], &lanes);
        let driver = link.driver.name();
        Ok(Self { driver, device, gid_index, mtu_bytes, lanes: info.lanes, lines: Vec::new() })
    }

    pub(super) fn new(link: &Link, flags: &Flags, is_far: bool, is_thread: bool) -> Result<Self> {
        let (info, rails) = (link.worker.endpoint_info(link.endpoint)?, link.worker.rails());
        let (first, is_rdma) = (&rails[usize::from(info.rail)], link.driver.is_rdma());
        let (named, per_rail) = (flags.named_devices().len(), flags.chosen("lanes_per_rail"));
        let per_rail = per_rail.and_then(|text| text.parse().ok()).unwrap_or(1);
        let paired = usize::from(info.lanes).div_ceil(per_rail);
        // Beyond the limit, the number of lanes does not tell how many rails have some.
        ensure!(
            paired >= named || named * per_rail > LANES_MAX,
            "{named} devices are named, but only {paired} can be paired with the other side's"
        );

        let is_used = |rail: &&RailInfo| *rail == first || is_rdma && rail.driver.is_rdma();
        let used = LaneAgreement::all(&link.worker, link.endpoint)?;
        let line = |rail| format!("driver: {}", as_used(rail, &used));
        let mut lines: Vec<_> = rails.iter().filter(is_used).map(line).collect();
        let peer = match (is_far, is_thread) {
            (true, _) => link.address.socket().to_string(),
            (_, true) => "a second thread".into(),
            _ => "a second process".into(),
        };
        let failover = match flags.chosen("failover") {
            Some(text) if !flags.names_a_path() => text,
            _ => "off".into(),
        };
        let retries = flags.chosen("retry_count").filter(|_| is_rdma);
        let retries = retries.map(|count| format!(", up to {count} retries of a packet"));
        let (lanes, retries) = (info.lanes, retries.unwrap_or_default());
        lines.push(format!("peer: {peer}, lanes {lanes}, failover {failover}{retries}"));
        lines.extend(link.memory.line(is_rdma));
        if let Some(nic) = rails.iter().find_map(|rail| rail.device.as_ref()).filter(|_| !is_rdma) {
            lines.push(format!("note: this does not test the NIC. To do that, add --device {nic}"));
        }
        let unused = flags.rdma_only().into_iter().filter(|_| !is_rdma);
        lines.extend(unused.map(|flag| format!("note: {flag} does not apply to {}", link.driver)));
        let asked = flags.given("mtu").and_then(|text| text.parse::<u16>().ok());
        if let Some((device, lanes)) = used.iter().find(|(_, it)| Some(it.mtu_bytes) < asked) {
            let mtu = lanes.mtu_bytes;
            lines.push(format!("note: --mtu is a cap, and {device} or its peer allows only {mtu}"));
        }
        Ok(Self { lines, ..Self::of(link)? })
    }

    /// Says what is used, and why. With JSON that goes to the standard error.
    pub fn announce(&self, is_json: bool) -> io::Result<()> {
        let text: String = self.lines.iter().map(|line| printable(line) + "\n").collect();
        if is_json { write!(io::stderr(), "{text}") } else { writeln!(io::stdout(), "{text}") }
    }
}

/// A rail with the GID and the MTU of its lanes, if it has any, in place of its port's.
fn as_used(rail: &RailInfo, lanes: &[(String, LaneAgreement)]) -> RailInfo {
    let mut rail = rail.clone();
    if let Some((_, lanes)) = lanes.iter().find(|(device, _)| rail.device.as_ref() == Some(device))
    {
        (rail.gid_index, rail.mtu_bytes) = (Some(lanes.gid_index), Some(lanes.mtu_bytes));
    }
    rail
}
