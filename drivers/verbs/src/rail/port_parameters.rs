//! The parameters that lanes take from their port, all of which can change at run time.

use crate::{Device, Error, Gid, LinkLayer, Options, PortInfo, select, sysfs};
use tidewire_channel::lane::rc::QpSettings;

/// The bit of a partition key that grants full membership.
const FULL_MEMBER: u16 = 0x8000;

/// The result of querying a port.
pub struct PortQuery {
    pub gids: Vec<Gid>,
    /// The parameters for new lanes, or the reason why none can be opened.
    pub parameters: Result<PortParameters, Error>,
}

impl PortQuery {
    pub fn take(device: &Device, options: &Options) -> Result<Self, Error> {
        let port = device.query_port()?;
        Ok(Self { parameters: PortParameters::of(&port, options), gids: port.gids })
    }
}

#[derive(Default)]
pub struct PortParameters {
    /// The GIDs that lanes may send from, best first. There are none until the port has been usable.
    pub sources: Vec<Gid>,
    pub lid: u16,
    pub mtu_bytes: u16,
    pub partition_index: u16,
    pub traffic_class: u8,
}

impl PortParameters {
    pub fn of(port: &PortInfo, options: &Options) -> Result<Self, Error> {
        Ok(Self {
            sources: select::sources(port, options.gid_index)?,
            lid: port.lid,
            mtu_bytes: port.mtu_bytes,
            traffic_class: options.traffic_class.or_else(|| own_traffic_class(port)).unwrap_or(0),
            partition_index: options
                .partition_key
                .map_or(Ok(0), |key| partition_index(port, key))?,
        })
    }

    /// The entry of the GID table that `path` starts from, if it is still there.
    pub fn source(&self, path: &QpSettings) -> Option<&Gid> {
        self.sources.iter().find(|gid| (gid.kind, gid.address) == (path.kind, path.source))
    }

    /// Whether lanes that were connected under `earlier` are wrong now, or could do better. An
    /// address that is only as good as theirs is not worth the interruption.
    pub fn supersedes(&self, earlier: &Self) -> bool {
        (self.lid, self.partition_index) != (earlier.lid, earlier.partition_index)
            || self.mtu_bytes < earlier.mtu_bytes
            || self.sources.first().map(select::merits)
                > earlier.sources.first().map(select::merits)
    }
}

fn own_traffic_class(port: &PortInfo) -> Option<u8> {
    (port.link_layer == LinkLayer::Ethernet)
        .then(|| sysfs::read_traffic_class(&sysfs::root(), &port.device, port.port))?
}

/// The slot of `key` in the port's table, as a full member if the port is one.
fn partition_index(port: &PortInfo, key: u16) -> Result<u16, Error> {
    let table = sysfs::read_partition_keys(&sysfs::root(), &port.device, port.port);
    let slot_of = |key| table.iter().find(|entry| entry.1 == key).map(|entry| entry.0);
    slot_of(key | FULL_MEMBER).or_else(|| slot_of(key & !FULL_MEMBER)).ok_or_else(|| {
        let keys: Vec<_> = table.iter().map(|(_, key)| format!("{key:#06x}")).collect();
        Error::Unusable {
            device: format!("{}:{}", port.device, port.port),
            reason: format!(
                "it is not in partition {key:#06x}; choose one of [{}], or have the subnet manager add it",
                keys.join(", ")
            ),
        }
    })
}
