//! What a run is made of, before anything happens in it.

use fastrand::Rng;
use tidewire_core::driver::Ordered;
use tidewire_core::memory::Rights;
use tidewire_core::{AtomicDomain, Config, Limits, Traits, WorkerId};
use tidewire_loopback::Profile;

use crate::random::RandomChoices;

/// One region.
#[derive(Clone, Copy, Debug)]
pub struct AreaPlan {
    /// Whether the rails have keys for it.
    pub keyed: bool,
    /// What peers may do to it.
    pub rights: Rights,
    /// What kind of memory it is.
    pub traits: Traits,
    /// Who does its atomics.
    pub atomics: AtomicDomain,
    /// The rails that are far from it, as a mask of their numbers.
    pub far_rails: u8,
}

impl AreaPlan {
    /// The length of every such region.
    pub const BYTES: u64 = 1 << 24;
    /// Plain memory with keys, whose atomics the first rail does.
    pub const KEYED: Self = Self {
        keyed: true,
        rights: Rights::all(),
        traits: Traits::empty(),
        atomics: AtomicDomain::Rail(0),
        far_rails: 0,
    };
    /// Memory that no rail can reach.
    pub const UNKEYED: Self = Self { keyed: false, atomics: AtomicDomain::Cpu, ..Self::KEYED };

    fn random(rng: &mut Rng, rails: usize, keyed_percent: u8) -> Self {
        let mut area = if rng.percent(keyed_percent) { Self::KEYED } else { Self::UNKEYED };
        area.traits.set(Traits::RELAXED, rng.percent(15));
        area.traits.set(Traits::DEVICE, rng.percent(15));
        if rng.percent(40) {
            area.far_rails = rng.u8(..1 << rails);
        }
        if area.keyed {
            let rail = AtomicDomain::Rail(rng.u16(..rails as u16));
            area.atomics = rng.pick(&[AtomicDomain::Cpu, rail, rail]);
        }
        area
    }
}

/// One worker.
#[derive(Clone, Debug)]
pub struct NodePlan {
    /// Its settings.
    pub config: Config,
    /// The sizes of its tables.
    pub limits: Limits,
    /// Its rails.
    pub rails: Vec<Profile>,
    /// The rails that are down until they are raised, as a mask of their numbers.
    pub late_rails: u8,
    /// The plane of each of its first rails. Lanes between two planes connect, and then break.
    pub planes: Vec<u8>,
    /// How many bounce buffers it has, and the bytes in each.
    pub bounce: Option<(u32, u32)>,
    /// Its regions.
    pub areas: Vec<AreaPlan>,
    /// Whether its drivers allow cancelling.
    pub cancels: bool,
    /// Whether its tables grow as they fill.
    pub grows: bool,
    /// The budget of each of its turns, unless they are full ones.
    pub budget: Option<u32>,
}

impl NodePlan {
    /// The sizes of its tables, with room for the rendezvous buffers of all endpoints that it will have.
    pub(crate) fn all_limits(&self) -> Limits {
        let mut limits = self.limits;
        limits.regions += 32;
        limits
    }

    /// A roomy worker with one RC rail, one lane to each peer, and one region with keys.
    pub fn plain(id: u64) -> Self {
        let mut limits = Limits::DEFAULT;
        (limits.requests, limits.endpoints, limits.lanes) = (32, 2, 4);
        (limits.regions, limits.remotes, limits.lane_depth) = (4, 8, 16);
        (limits.window, limits.notifications) = (4, 2);
        (limits.batches, limits.tasks, limits.slices) = (4, 32, 16);
        Self {
            config: Config::new(WorkerId(id)),
            limits,
            rails: vec![Profile::RC],
            late_rails: 0,
            planes: Vec::new(),
            bounce: None,
            areas: vec![AreaPlan::KEYED],
            cancels: true,
            grows: false,
            budget: None,
        }
    }

    /// Nodes with room for `endpoints` endpoints each, and mostly tiny pools.
    pub(crate) fn random(
        rng: &mut Rng,
        nodes: usize,
        endpoints: usize,
        may_be_wide: bool,
    ) -> Vec<Self> {
        let is_wide = may_be_wide && rng.percent(2);
        let (rails_max, lanes_max) = rng.pick(&[(1, 1), (1, 1), (1, 2), (2, 1), (2, 2), (3, 2)]);
        let keyed_percent = rng.pick(&[100, 100, 70, 50, 0]);
        let common = rng.percent(70).then(|| random_profile(rng));
        let node = |index| {
            let mut node = Self::plain(random_id(rng, index));
            let rails = if rng.percent(75) { rails_max } else { rng.usize(1..=rails_max) };
            node.rails =
                (0..rails).map(|_| common.unwrap_or_else(|| random_profile(rng))).collect();
            node.areas = (0..rng.usize(1..=3))
                .map(|_| AreaPlan::random(rng, rails, keyed_percent))
                .collect();
            node.bounce = rng.percent(75).then(|| (rng.u32(2..5), rng.pick(&[64, 300, 2048])));
            node.cancels = rng.percent(93);
            node.budget = rng.percent(25).then(|| rng.pick(&[1, 1, 2, 5]));
            (node.grows, node.config.joins_notifications) = (rng.percent(30), rng.percent(70));

            let Self { config, limits, .. } = &mut node;
            config.version_max = rng.pick(&[1, 2, 2, 2, 2, 2]);
            config.lanes_per_rail = if is_wide { 64 } else { lanes_max };
            config.slice_bytes_max = rng.pick(&[48, 200, 1500, 1 << 18]);
            config.retries_max = rng.pick(&[0, 1, 4, 4, 50, 50]);
            config.failover = rng.percent(92);
            config.rail_bytes_max = rng.pick(&[0, 300, 4000, 1 << 24]);
            config.task_bytes_max = rng.pick(&[3000, 1 << 40, 1 << 40, 1 << 40]);
            limits.batches = rng.pick(&[1, 2, 8, 8]);
            limits.tasks = rng.pick(&[6, 16, 64, 64]);
            limits.slices = rng.pick(&[1, 2, 5, 32, 32]);
            limits.requests = rng.pick(&[3, 4, 6, 10, 32, 32]);
            limits.endpoints = endpoints;
            limits.lanes =
                endpoints * if is_wide { 64 } else { rails_max * usize::from(lanes_max) };
            limits.remotes = rng.pick(&[2, 16, 16]);
            limits.lane_depth = rng.pick(&[1, 2, 4, 16, 16]);
            limits.window = rng.pick(&[1, 2, 8]);
            limits.notifications = rng.pick(&[0, 1, 1, 2, 2, 4, 4, 4]);
            node
        };
        (0..nodes as u64).map(node).collect()
    }
}

/// An id that is this node's alone, and often starts counters and generations just short of wrapping.
fn random_id(rng: &mut Rng, node: u64) -> u64 {
    let wraps_at = rng.pick(&[1 << 31, 1 << 32, 1 << 44]);
    let low = if rng.percent(70) { wraps_at - rng.u64(1..12) } else { rng.u64(..1 << 44) };
    (node + 1) << 48 | low
}

fn random_profile(rng: &mut Rng) -> Profile {
    let mut profile = match rng.u8(..10) {
        0 | 1 => Profile::MESSAGES_ONLY,
        2 => Profile::NO_ATOMICS,
        3..6 => Profile::OUT_OF_ORDER,
        _ => Profile::RC,
    };
    if rng.percent(30) {
        profile.ordered &= Ordered::from_bits_truncate(rng.u8(..));
    }
    profile.inline_bytes_max = profile.inline_bytes_max.min(rng.pick(&[0, 16, 256]));
    profile.transfer_bytes_max = profile.transfer_bytes_max.min(rng.pick(&[100, 1 << 30, 1 << 30]));
    profile.receive_depth = rng.pick(&[8, 32]);
    profile.lane_depth = rng.pick(&[1, 3, 64, 64]);
    profile.is_instant = rng.percent(25);
    profile
}
