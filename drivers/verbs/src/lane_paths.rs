//! What the connected lanes of a port have agreed on with their peers.

use crate::Gid;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tidewire_core::driver::LaneId;

/// The addresses and the MTU with which a lane's queue pair was connected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LanePath {
    /// The entry of its port's GID table that it sends from.
    pub gid: Gid,
    /// The GID that it sends to.
    pub peer_gid: Ipv6Addr,
    /// The path MTU.
    pub mtu_bytes: u16,
}

/// A rail writes these, and whoever shares its device can read them.
#[derive(Default)]
pub(crate) struct LanePaths(Mutex<BTreeMap<u16, LanePath>>);

impl LanePaths {
    pub fn insert(&self, lane: LaneId, path: LanePath) {
        self.lock().insert(lane.0, path);
    }

    pub fn remove(&self, lane: LaneId) {
        self.lock().remove(&lane.0);
    }

    pub fn all(&self) -> Vec<(LaneId, LanePath)> {
        self.lock().iter().map(|(&lane, path)| (LaneId(lane), path.clone())).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u16, LanePath>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
