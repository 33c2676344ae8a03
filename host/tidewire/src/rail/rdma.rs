//! Opening the RDMA ports that selection finds usable.

use super::{Rail, RailInfo, Wishes, self_test};
use crate::{Driver, Error, Limits, Result};
use tidewire_mlx5::Mlx5;
use tidewire_verbs::{Device, Objection, Options, Selection, Snapshot, Verbs};

/// The RDMA ports of a machine, and what has become of each.
pub(super) struct Rdma {
    pub snapshot: Snapshot,
    pub selection: Selection,
    /// One for each of the selection's choices, unless the snapshot is a copy.
    pub rails: Vec<(Rail, RailInfo)>,
}

impl Rdma {
    /// Opens every usable port of this machine, best first.
    pub fn open(wishes: &Wishes, limits: &Limits) -> Self {
        let ports = if wishes.allows_rdma() { Snapshot::live() } else { Snapshot::default() };
        let mut snapshot = ports;
        snapshot.numa_node = wishes.thread_numa_node;
        let mut selection = tidewire_verbs::select(&snapshot, &wishes.policy);
        let mut rails = selection.probe(wishes.rails_max, |choice| {
            let options = Options {
                device: choice.port.device.clone(),
                port: choice.port.port,
                gid_index: wishes.policy.gid_index,
                lanes_max: limits.lanes as u16,
                lane_depth: limits.lane_depth.max(8) as u16,
                ..wishes.options
            };
            open_port(wishes, &options).map_err(|error| error.to_string())
        });
        for ((rail, _), choice) in rails.iter_mut().zip(&selection.choices) {
            match rail {
                Rail::Mlx5(rail) => rail.set_reach(selection.reach(choice)),
                Rail::Verbs(rail) => rail.set_reach(selection.reach(choice)),
                _ => {}
            }
        }
        Self { snapshot, selection, rails }
    }

    /// Chooses among another machine's ports, as if each would open.
    pub fn imagine(wishes: &Wishes, snapshot: Snapshot) -> Self {
        let mut selection = tidewire_verbs::select(&snapshot, &wishes.policy);
        selection.probe(wishes.rails_max, |_| Ok(()));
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
    pub fn log(&self, wishes: &Wishes) {
        if !wishes.allows_rdma() {
            return;
        }
        self.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        for rejection in &self.selection.rejected {
            let is_surprise = match rejection.objection {
                Objection::Unwanted => false,
                Objection::Unusable => wishes.policy.devices.names_any(),
                _ => true,
            };
            if is_surprise && !self.selection.choices.is_empty() {
                tracing::warn!("skipping {rejection}");
            } else {
                tracing::info!("skipping {rejection}");
            }
        }
    }

    /// Why there is no RDMA rail, if one is allowed and there is none. That is an error if the
    /// settings ask for a device or a GID that cannot be had.
    pub fn shortfall(&self, wishes: &Wishes) -> Result<Option<String>> {
        let Selection { choices, rejected, .. } = &self.selection;
        if !choices.is_empty() || !wishes.allows_rdma() {
            return Ok(None);
        }
        let reason = if rejected.is_empty() {
            "this machine has no RDMA device".into()
        } else {
            let each: Vec<_> = rejected.iter().map(ToString::to_string).collect();
            format!("no RDMA port can be used. {}", each.join(". "))
        };
        let is_demanded = wishes.policy.devices.names_any()
            || rejected.iter().any(|rejection| rejection.objection == Objection::MissingGid);
        if is_demanded { Err(Error::Driver(reason)) } else { Ok(Some(reason)) }
    }
}

fn open_port(wishes: &Wishes, options: &Options) -> Result<(Rail, RailInfo)> {
    if wishes.insists_on(Driver::Mlx5) {
        return open_direct(options, RailInfo::ASKED);
    }
    if !wishes.allows(Driver::Mlx5) {
        return open_verbs(options, RailInfo::ASKED);
    }
    match self_test::run(options).and_then(|()| open_direct(options, "its self-test passed")) {
        Err(error) if wishes.allows(Driver::Verbs) => {
            tracing::info!(device = options.device, %error, "the direct path is not used");
            open_verbs(options, &format!("no direct path: {error}"))
        }
        direct => direct,
    }
}

pub(super) fn open_direct(options: &Options, reason: &str) -> Result<(Rail, RailInfo)> {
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
        gid_index: Some(device.gid_index()),
        mtu_bytes: Some(device.mtu_bytes()),
        reason: reason.into(),
    }
}
