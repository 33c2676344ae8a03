//! A worker's bounce buffers: its own, to which no peer has a right, and those of each peer.

use super::Registry;
use super::pinning::{Pinned, PinningPlan};
use crate::rail::Core;
use crate::{EndpointId, Region, Result, Rights};
use rustc_hash::FxHashMap;

const SHARED_BUFFERS: usize = 16;
/// How many buffers an endpoint that needs them gets for each direction.
const RENDEZVOUS_BUFFERS: usize = 4;

pub(crate) struct BounceBuffers {
    buffer_bytes: u32,
    _shared: Option<Region>,
    /// Each endpoint's buffers for puts and for gets. They are freed with the endpoint, so no other peer's bytes
    /// ever pass through them.
    rendezvous: FxHashMap<EndpointId, [Region; 2]>,
}

/// An endpoint's buffers for puts and for gets, before they are pinned.
pub(crate) struct PlannedBuffers([Result<PinningPlan>; 2]);

impl PlannedBuffers {
    pub fn pin(self) -> Result<[Pinned; 2]> {
        let [outgoing, incoming] = self.0;
        Ok([outgoing?.pin()?, incoming?.pin()?])
    }
}

/// Buffers never count as relaxed, even on a NIC that registers them so. Each has one transfer at a time, and is read
/// only after a completion on the NIC that wrote it, which passes no earlier write.
fn plan_buffers(
    core: &mut Core,
    registry: &mut Registry,
    length: usize,
    rights: Rights,
) -> Result<PinningPlan> {
    let mut plan = registry.plan_buffers(core, length, rights)?;
    plan.options.is_relaxed = Some(false);
    Ok(plan)
}

impl BounceBuffers {
    pub fn new(core: &mut Core, registry: &mut Registry, buffer_bytes: u32) -> Result<Self> {
        let mut shared = None;
        if buffer_bytes > 0 {
            let length = SHARED_BUFFERS * buffer_bytes as usize;
            let pinned =
                plan_buffers(core, registry, length, Rights::empty()).and_then(PinningPlan::pin);
            match pinned.and_then(|pinned| registry.insert(core, pinned)) {
                Ok(region) => core.set_bounce(shared.insert(region).id, buffer_bytes)?,
                Err(error) => {
                    tracing::warn!(%error, "without bounce buffers, unpinned regions are served in messages")
                }
            }
        }
        Ok(Self { buffer_bytes, _shared: shared, rendezvous: FxHashMap::default() })
    }

    /// Plans the buffers that an endpoint on a NIC needs, once it has imported a region that is reached by
    /// rendezvous.
    pub fn plan(
        &self,
        core: &mut Core,
        registry: &mut Registry,
        endpoint: EndpointId,
    ) -> Option<PlannedBuffers> {
        let info =
            core.endpoint_info(endpoint).ok().filter(|info| info.wants_rendezvous_buffers)?;
        let length = RENDEZVOUS_BUFFERS * self.buffer_bytes as usize;
        let is_on_nic = core.rails()[usize::from(info.rail)].driver().pins();
        (is_on_nic && registry.has_room_for_buffers()).then(|| {
            PlannedBuffers(
                [Rights::READ, Rights::WRITE]
                    .map(|rights| plan_buffers(core, registry, length, rights)),
            )
        })
    }

    /// Gives pinned buffers to an endpoint, unless it has ended or got others meanwhile.
    pub fn provide(
        &mut self,
        core: &mut Core,
        registry: &mut Registry,
        endpoint: EndpointId,
        pinned: Result<[Pinned; 2]>,
    ) {
        if !core.endpoint_info(endpoint).is_ok_and(|info| info.wants_rendezvous_buffers) {
            return;
        }
        let provided = pinned.and_then(|[outgoing, incoming]| {
            let regions = [registry.insert(core, outgoing)?, registry.insert(core, incoming)?];
            core.set_rendezvous_buffers(endpoint, regions[0].id, regions[1].id)?;
            self.rendezvous.insert(endpoint, regions);
            Ok(())
        });
        if let Err(error) = provided {
            tracing::warn!(?endpoint, %error, "a peer's unpinned regions are reached in messages");
        }
    }

    /// Drops the buffers of an endpoint that has ended.
    pub fn release(&mut self, endpoint: EndpointId) {
        self.rendezvous.remove(&endpoint);
    }
}
