//! How an endpoint's lanes reach the regions that it has imported.

use super::Peer;
use crate::collections::ones;
use crate::driver::{Native, Target};
use crate::index::RemoteIndex;
use crate::region::{AtomicDomain, Binding, RailSet};

impl<D, M> Peer<'_, '_, D, M> {
    /// Works out which lanes reach one import, and with which keys. Returns whether they can write and read it
    /// natively.
    pub fn fit_import(&mut self, index: RemoteIndex) -> bool {
        let (native, usable) = (self.endpoint.parameters.native, self.endpoint.usable);
        let (import, keys) = self.shared.remotes.get_mut(index);
        (import.rails, import.atomic_lanes) = (RailSet::EMPTY, 0);
        let mut has_gap = false;
        for ordinal in ones(usable) {
            let (lane, rail) = (&self.lanes[ordinal], self.lanes[ordinal].peer_rail());
            if !import.keyed.contains(rail) {
                has_gap |= !import.far.contains(rail);
                continue;
            }
            import.rails.insert(lane.rail());
            let domain = if import.mapped.contains(rail) {
                AtomicDomain::Cpu
            } else {
                AtomicDomain::Rail(rail)
            };
            let is_in_domain = native.contains(Native::ATOMICS) && import.info.atomics == domain;
            import.atomic_lanes |= u64::from(is_in_domain) << ordinal;
        }
        import.is_native =
            native.contains(Native::TRANSFERS) && !has_gap && !import.rails.is_empty();
        import.has_atomics_everywhere = import.atomic_lanes == usable;
        // Where nothing rides, relaxed memory takes nothing that other memory does not.
        let is_relaxed =
            import.info.is_device() || import.info.is_relaxed() && !self.endpoint.riders.is_empty();
        let is_plain = import.is_native && import.far.is_empty() && !import.parts.is_some();
        import.binding =
            match self.lanes.first().filter(|_| is_plain && !is_relaxed && usable & 1 != 0) {
                Some(lane) => {
                    let key = keys[usize::from(lane.column())].work;
                    lane.binding(Target { address: import.info.address, key })
                }
                None => Binding::NONE,
            };
        import.is_native
    }

    /// Fits all of the endpoint's imports again, after its lanes have changed.
    pub(super) fn fit_imports(&mut self) {
        let mut next = self.endpoint.imports.first();
        while let Some(index) = next {
            self.fit_import(index);
            next = self.shared.remotes.after(&self.endpoint.imports, index);
        }
    }
}
