//! Giving a worker and its endpoints their bounce buffers.

use super::Worker;
use super::tables::Step;
use crate::driver::{Driver, Native};
use crate::error::{Error, require};
use crate::id::{EndpointId, RegionId};
use crate::memory::{Memory, Rights};
use crate::region::{Bounce, Regions};

/// Bounce buffers.
impl<D: Driver<M>, M: Memory> Worker<'_, D, M> {
    /// Cuts a region into 2 to 64 bounce buffers, for good. Endpoints that begin afterwards can use
    /// rendezvous. The region is plain memory with keys. All peers' bytes pass through it, and no peer
    /// needs to reach it, so let the rails grant no right to it.
    pub fn set_bounce(&mut self, region: RegionId, buffer_bytes: u32) -> Result<(), Error> {
        let shared = &mut self.tables.shared;
        require(D::carries_messages(), "a worker without messages has no bounce buffers")?;
        require(self.tables.bounce.buffer_bytes() == 0, "the worker has bounce buffers already")?;
        let bounce = cut(&shared.regions, region, buffer_bytes)?;
        let is_keyed = |(rail, driver): (u16, &D)| {
            shared.regions.get(bounce.region()).has_key(rail)
                || !driver.abilities().native.contains(Native::TRANSFERS)
        };
        require((0..).zip(&*shared.rails).all(is_keyed), PLAIN)?;
        shared.regions.set_holds_buffers(bounce.region(), true);
        self.tables.bounce = bounce;
        Ok(())
    }

    /// Lets a connected endpoint reach its peer's unpinned regions by rendezvous, not in messages.
    /// The peer reads this side's puts from `outgoing`, which has only [`Rights::READ`], and writes its
    /// gets to `incoming`, which has only [`Rights::WRITE`]. Each holds 2 to 64 buffers of the size
    /// that [`set_bounce`](Self::set_bounce) was given, and is in use until the endpoint has ended.
    ///
    /// The peer may keep their keys, so deregister them then, and never pass them on to another.
    pub fn set_rendezvous_buffers(
        &mut self,
        endpoint: EndpointId,
        outgoing: RegionId,
        incoming: RegionId,
    ) -> Result<(), Error> {
        let index = self.tables.find_open(endpoint)?;
        self.tables.step(index, |Step { peer, emulation, .. }| {
            let regions = &mut peer.shared.regions;
            require(
                peer.endpoint.parameters().rendezvous_bytes > 0
                    && !emulation.state.has_rendezvous_buffers(),
                "the endpoint has no rendezvous, or has its buffers",
            )?;
            let rails = peer.endpoint.rails_of(peer.lanes);
            let cut = |region, right| {
                let set = cut(regions, region, emulation.bounce.buffer_bytes())?;
                let region = regions.get(set.region());
                let is_fit = region.info.rights == right && region.is_open_on(rails);
                require(is_fit, "the peer must reach the buffers, with just one right")
                    .map(|()| set)
            };
            let sets = [cut(outgoing, Rights::READ)?, cut(incoming, Rights::WRITE)?];
            emulation.state.set_rendezvous_buffers(regions, sets);
            Ok(())
        })
    }
}

const PLAIN: &str = "bounce buffers are plain memory with keys";

fn cut<M>(regions: &Regions<M>, region: RegionId, buffer_bytes: u32) -> Result<Bounce, Error> {
    let index = regions.find(region)?;
    let region = regions.get(index);
    require(region.inline_source().is_some() && region.info.traits.is_empty(), PLAIN)?;
    let buffers = region.info.length.checked_div(buffer_bytes.into()).unwrap_or(0);
    require(
        (2..=Bounce::BUFFERS_MAX).contains(&buffers) && !region.holds_buffers,
        "the region must hold 2 to 64 bounce buffers, and no others",
    )?;
    Ok(Bounce::new(index, buffer_bytes, buffers))
}
