//! Which drivers a worker gets, and why.

use super::rdma::Rdma;
use super::{Driver, Rail, RailInfo, loopback, tcp};
use crate::{Builder, Error, Result};
use tidewire_shm::Shm;

/// Opens the rails that the settings allow, in the order in which a peer gets them.
pub(crate) fn open(builder: &Builder) -> Result<Vec<(Rail, RailInfo)>> {
    let wishes = &builder.wishes;
    wishes.check()?;
    let rdma = Rdma::open(wishes, &builder.limits);
    rdma.log(wishes);
    let shortfall = rdma.shortfall(wishes)?;
    complete(builder, rdma.rails, shortfall)
}

/// Puts the other drivers' rails around the RDMA ones. `shortfall` says why there is none of those.
/// A driver that does not start is an error only if no other does, or if it is tcp and was given ports.
pub(super) fn complete(
    builder: &Builder,
    rdma: Vec<(Rail, RailInfo)>,
    shortfall: Option<String>,
) -> Result<Vec<(Rail, RailInfo)>> {
    tcp::check(builder)?;
    let (wishes, mut failures) = (&builder.wishes, Vec::new());
    let mut start = |driver, role: &str, open: &dyn Fn() -> Result<Rail>| {
        let rail = wishes.allows(driver).then(open)?.inspect_err(|error| {
            tracing::warn!(%driver, %error, "a driver does not start");
            failures.push(format!("{driver} does not start: {error}"));
        });
        let reason = if wishes.insists_on(driver) { RailInfo::ASKED } else { role }.into();
        let info = RailInfo { driver, device: None, gid_index: None, mtu_bytes: None, reason };
        Some((rail.ok()?, info))
    };
    let last_resort = match &shortfall {
        Some(reason) => format!("for peers on other machines, because {reason}"),
        None => "for peers that nothing faster reaches".into(),
    };
    let near = [
        start(Driver::Loopback, "for peers in this process", &|| {
            loopback::open().map(Rail::Loopback)
        }),
        start(Driver::Shm, "for peers on this machine", &|| open_shm(builder)),
    ];
    let far = start(Driver::Tcp, &last_resort, &|| tcp::open(builder));
    let lacks_port = far.is_none() && wishes.allows(Driver::Tcp) && builder.lane_ports.is_some();
    if lacks_port {
        return Err(Error::Driver(failures.join("; ")));
    }

    let has_rdma = wishes.allows_rdma() && shortfall.is_none();
    let rails: Vec<_> = near.into_iter().flatten().chain(rdma).chain(far).collect();
    if rails.is_empty() && !has_rdma {
        return Err(Error::Driver(
            shortfall.into_iter().chain(failures).collect::<Vec<_>>().join("; "),
        ));
    }
    Ok(rails)
}

fn open_shm(builder: &Builder) -> Result<Rail> {
    let mut limits = builder.limits;
    // One for the bounce buffers, and one so that it is the core that refuses a region too many.
    limits.regions = (limits.regions + 2).min(1 << 16);
    Shm::new(limits.into()).map(Rail::Shm).map_err(|error| Error::Driver(error.to_string()))
}
