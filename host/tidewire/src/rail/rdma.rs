//! Opening the RDMA ports that selection finds usable.

use super::{Rail, RailInfo};
use crate::config::RailSettings;
use crate::{Driver, Error, Limits, Result};
use tidewire_core::driver::Reach;
use tidewire_mlx5::Mlx5;
use tidewire_verbs::{Device, Objection, Options, PortInfo, Selection, Snapshot, Verbs, Waiting};

/// Tries the direct path on a port. That takes a whole worker, so the folder `worker` supplies the function.
pub(crate) type SelfTest = fn(&Options) -> Result<()>;

/// The RDMA ports of a machine, and what has become of each.
pub(super) struct Rdma {
    pub snapshot: Snapshot,
    pub selection: Selection,
    /// One for each of the selection's choices and then for each port that waits, unless the snapshot is a copy.
    pub rails: Vec<(Rail, RailInfo)>,
}

impl Rdma {
    /// Opens every usable port of this machine, best first, and then those that may become usable.
    pub fn open(rail_settings: &RailSettings, limits: &Limits, self_test: SelfTest) -> Self {
        let mut snapshot =
            if rail_settings.allows_rdma() { Snapshot::live() } else { Snapshot::default() };

        snapshot.numa_node = rail_settings.thread_numa_node;
        let mut selection = tidewire_verbs::select(&snapshot, &rail_settings.policy);
        let options = |port: &PortInfo, waits| Options {
            device: port.device.clone(),
            port: port.port,
            gid_index: rail_settings.policy.gid_index,
            lanes_max: limits.lanes as u16,
            lane_depth: limits.lane_depth.max(8) as u16,
            waits,
            ..rail_settings.options
        };
        let mut rails = selection.probe(rail_settings.rails_max, |choice| {
            open_port(rail_settings, &options(&choice.port, false), self_test)
                .map_err(|error| error.to_string())
        });
        for ((rail, _), choice) in rails.iter_mut().zip(&selection.choices) {
            set_reach(rail, selection.reach(choice));
        }
        let waiting = selection.probe_waiting(rail_settings.rails_max, |waiting| {
            open_waiting(rail_settings, &options(&waiting.port, true), waiting, &rails)
                .map_err(|error| error.to_string())
        });
        rails.extend(waiting);
        Self { snapshot, selection, rails }
    }

    /// Chooses among another machine's ports, as if each would open.
    pub fn simulate(rail_settings: &RailSettings, snapshot: Snapshot) -> Self {
        let mut selection = tidewire_verbs::select(&snapshot, &rail_settings.policy);
        selection.probe(rail_settings.rails_max, |_| Ok(()));
        selection.probe_waiting(rail_settings.rails_max, |_| Ok(()));
        Self { snapshot, selection, rails: Vec::new() }
    }

    /// Doubts about the ports that are used, and about the settings.
    pub fn warnings(&self) -> Vec<String> {
        let Selection { choices, warnings, .. } = &self.selection;
        warnings
            .iter()
            .cloned()
            .chain(choices.iter().flat_map(|choice| choice.warnings()))
            .collect()
    }

    /// Logs the warnings and the rejections. An unplugged port beside working ones is ordinary, and
    /// where none works the caller reports the [`shortfall`](Self::shortfall).
    pub fn log(&self, rail_settings: &RailSettings) {
        if !rail_settings.allows_rdma() {
            return;
        }
        self.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        for rejection in &self.selection.rejected {
            let is_surprise = match rejection.objection {
                Objection::Unwanted => false,
                Objection::Unusable => rail_settings.policy.devices.names_any(),
                _ => true,
            };
            let verb = if rejection.waits { "waiting for" } else { "skipping" };
            if is_surprise && !self.selection.choices.is_empty() {
                tracing::warn!("{verb} {rejection}");
            } else {
                tracing::info!("{verb} {rejection}");
            }
        }
    }

    /// Why no RDMA rail works, if one is allowed and none does. That is an error if the
    /// settings ask for a device or a GID that cannot be had.
    pub fn shortfall(&self, rail_settings: &RailSettings) -> Result<Option<String>> {
        let Selection { choices, rejected, .. } = &self.selection;
        if !choices.is_empty() || !rail_settings.allows_rdma() {
            return Ok(None);
        }
        let reason = if rejected.is_empty() {
            "this machine has no RDMA device".into()
        } else {
            let each: Vec<_> = rejected.iter().map(ToString::to_string).collect();
            format!("no RDMA port can be used. {}", each.join(". "))
        };
        let is_demanded = rail_settings.policy.devices.names_any()
            || rejected.iter().any(|rejection| rejection.objection == Objection::MissingGid);
        if is_demanded { Err(Error::Driver(reason)) } else { Ok(Some(reason)) }
    }
}

fn open_port(
    rail_settings: &RailSettings,
    options: &Options,
    self_test: SelfTest,
) -> Result<(Rail, RailInfo)> {
    if rail_settings.insists_on(Driver::Mlx5) {
        return open_direct(options, RailInfo::ASKED);
    }
    if !rail_settings.allows(Driver::Mlx5) {
        return open_verbs(options, RailInfo::ASKED);
    }
    match self_test(options).and_then(|()| open_direct(options, "its self-test passed")) {
        Err(error) if rail_settings.allows(Driver::Verbs) => {
            tracing::info!(device = options.device, %error, "the direct path is not used");
            open_verbs(options, &format!("no direct path: {error}"))
        }
        direct => direct,
    }
}

/// Opens a port that is not usable yet. It can take no self-test, so it gets the direct path only if a `working`
/// port like it has passed one.
fn open_waiting(
    rail_settings: &RailSettings,
    options: &Options,
    Waiting { rejection, reach, .. }: &Waiting,
    working: &[(Rail, RailInfo)],
) -> Result<(Rail, RailInfo)> {
    let is_vouched_for = |(rail, _): &(Rail, RailInfo)| {
        let mut passed = working.iter().filter(|(other, _)| other.driver() == Driver::Mlx5);
        passed.any(|(other, _)| {
            other.device().zip(rail.device()).is_some_and(|(one, it)| one.is_like(it))
        })
    };
    let (mut rail, mut info) =
        match [Driver::Mlx5, Driver::Verbs].map(|it| rail_settings.allows(it)) {
            [true, false] => open_direct(options, RailInfo::ASKED)?,
            [false, _] => open_verbs(options, RailInfo::ASKED)?,
            [true, true] => match open_direct(options, "a port like it passed the self-test") {
                Ok(direct) if is_vouched_for(&direct) => direct,
                Ok(_) => {
                    open_verbs(options, "no direct path: no port like it has passed the self-test")?
                }
                Err(error) => open_verbs(options, &format!("no direct path: {error}"))?,
            },
        };
    set_reach(&mut rail, *reach);
    info.reason =
        format!("{} waits, since {}; {}", rejection.name(), rejection.reason, info.reason);
    Ok((rail, info))
}

fn set_reach(rail: &mut Rail, reach: Reach) {
    match rail {
        Rail::Mlx5(rail) => rail.set_reach(reach),
        Rail::Verbs(rail) => rail.set_reach(reach),
        Rail::Shm(_) | Rail::Tcp(_) | Rail::Loopback(_) => {}
    }
}

pub(crate) fn open_direct(options: &Options, reason: &str) -> Result<(Rail, RailInfo)> {
    let rail = Mlx5::new(options).map_err(|error| Error::Driver(error.to_string()))?;
    let info = describe(Driver::Mlx5, rail.device(), reason);
    Ok((Rail::Mlx5(rail), info))
}

fn open_verbs(options: &Options, reason: &str) -> Result<(Rail, RailInfo)> {
    let rail = Verbs::new(options).map_err(|error| Error::Driver(error.to_string()))?;
    let info = describe(Driver::Verbs, rail.device(), reason);
    Ok((Rail::Verbs(rail), info))
}

fn describe(driver: Driver, device: &Device, reason: &str) -> RailInfo {
    RailInfo {
        driver,
        device: Some(format!("{}:{}", device.name(), device.port())),
        gid_index: device.gid().map(|gid| gid.index),
        mtu_bytes: device.gid().map(|_| device.mtu_bytes()),
        reason: reason.into(),
    }
}
