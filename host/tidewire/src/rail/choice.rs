//! Which drivers a worker gets, and why.

use super::rdma::Rdma;
use super::{Rail, RailInfo, SelfTest, loopback};
use crate::{Builder, Driver, Error, Result};
use std::time::Duration;
use tidewire_shm::Shm;
use tidewire_tcp::Tcp;

/// Opens the rails that the settings allow, in the order in which a peer gets them.
pub(crate) fn open(builder: &Builder, self_test: SelfTest) -> Result<Vec<(Rail, RailInfo)>> {
    let rail_settings = &builder.rail_settings;
    rail_settings.check()?;
    let rdma = Rdma::open(rail_settings, &builder.limits, self_test);
    rdma.log(rail_settings);
    let shortfall = rdma.shortfall(rail_settings)?;
    complete(builder, rdma.rails, shortfall)
}

/// Puts the other drivers' rails around the RDMA ones. `shortfall` says why none of those works.
/// A driver that does not start is an error only if no other does.
pub(super) fn complete(
    builder: &Builder,
    rdma: Vec<(Rail, RailInfo)>,
    shortfall: Option<String>,
) -> Result<Vec<(Rail, RailInfo)>> {
    let (rail_settings, mut failures) = (&builder.rail_settings, Vec::new());
    let mut start = |driver, role: &str, open: &dyn Fn() -> Result<Rail>| {
        let rail = rail_settings.allows(driver).then(open)?.inspect_err(|error| {
            tracing::warn!(%driver, %error, "a driver does not start");
            failures.push(format!("{driver} does not start: {error}"));
        });
        let reason = if rail_settings.insists_on(driver) { RailInfo::ASKED } else { role }.into();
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
    let far = start(Driver::Tcp, &last_resort, &|| open_tcp(builder));

    let has_rdma = rail_settings.allows_rdma() && shortfall.is_none();
    // Rails that wait for their ports are no reason to start.
    if !has_rdma && near.iter().chain([&far]).all(Option::is_none) {
        return Err(Error::Driver(
            shortfall.into_iter().chain(failures).collect::<Vec<_>>().join("; "),
        ));
    }
    Ok(near.into_iter().flatten().chain(rdma).chain(far).collect())
}

fn open_tcp(builder: &Builder) -> Result<Rail> {
    let timeout = Duration::from_micros(builder.config.timeout_us);
    let rail = Tcp::new(timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)));
    rail.map(Rail::Tcp).map_err(|error| Error::Driver(error.to_string()))
}

#[expect(unsafe_code, reason = "the driver must be promised that payloads stay allocated")]
fn open_shm(builder: &Builder) -> Result<Rail> {
    let mut limits = builder.limits;
    // Two more: one for the bounce buffers, and one so that the core, not the driver, refuses a region too many.
    limits.regions = (limits.regions + 2).min(1 << 16);
    let mut rail = Shm::new(limits.into()).map_err(|error| Error::Driver(error.to_string()))?;
    // SAFETY: a payload's region keeps its memory until it is deregistered, which withdraws it from every
    // rail, or until its worker is dropped, which drops the rails first.
    unsafe { rail.lend_payloads() };
    Ok(Rail::Shm(rail))
}
