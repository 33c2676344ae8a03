//! Making room for an endpoint, its lanes, a region or an import. The tables beside a pool grow before it does.

use super::storage::EVENTS_PER_ENDPOINT;
use super::tables::Tables;
use crate::HAS_GROWTH;
use crate::collections::Sequence;
use crate::driver::LaneId;
use crate::emulation::Answers;
use crate::endpoint::{NotificationInbox, NotificationOutbox};
use crate::error::{Error, Resource};
use crate::lane::{Lane, table};

impl<D, M> Tables<'_, D, M> {
    pub fn make_room_for_region(&mut self) -> Result<(), Error> {
        self.shared.regions.make_room(|slots| self.batches.fit_regions(slots))
    }

    pub fn make_room_for_import(&mut self) -> Result<(), Error> {
        self.shared.remotes.make_room(|slots| self.batches.fit_remotes(slots))
    }

    /// The next slot also gets its rings of fragments, if it is used for the first time.
    pub fn make_room_for_endpoint(&mut self) -> Result<(), Error> {
        let events = &mut self.shared.events;
        if !self.connections.make_room(1, |slots| events.grow_to(slots * EVENTS_PER_ENDPOINT)) {
            return Err(Resource::Endpoints.or_memory(self.connections.room()));
        }
        let (index, fragments) = (self.connections.next_index(), self.limits.notifications);
        let endpoint = &mut self.connections[index].endpoint;
        if !endpoint.has_notification_rings() {
            let fragments =
                self.rings.fragments.cut(2 * fragments).ok_or(Error::Full(Resource::Memory))?;
            let (outgoing, incoming) = fragments.split_at_mut(self.limits.notifications);
            endpoint.set_notification_rings(
                NotificationOutbox::new(outgoing),
                NotificationInbox::new(incoming),
            );
        }
        Ok(())
    }

    /// Adds lanes until so many neighbours are free, or no more can be had.
    pub fn make_room_for_lanes(&mut self, wanted: u16) {
        let lack = if HAS_GROWTH { table::lack(&self.lanes, wanted) } else { 0 };
        for _ in 0..lack {
            if self.lanes.len() == self.lanes.length_max()
                || self.set_up_lane(self.lanes.len()).is_none()
            {
                return;
            }
        }
    }

    /// Gives the lane with this number its rings. It is in the table, or the next to be.
    pub fn set_up_lane(&mut self, number: usize) -> Option<()> {
        let (limits, rings) = (&self.limits, &mut self.rings);
        let (posted, awaited) =
            (rings.posted.cut(limits.lane_depth)?, rings.awaited.cut(limits.window)?);
        let (owed, start) =
            (rings.owed.cut(limits.window)?, Sequence(self.shared.config.id.0 as u32));
        let fits = !HAS_GROWTH
            || self.batches.fit_lanes(number + 1)
                && self.answers.grow_to(number + 1)
                && self.lanes.grow_to(number + 1);
        fits.then(|| {
            self.lanes[number] = Lane::new(LaneId(number as u16), posted, awaited, start);
            self.answers[number] = Answers::new(owed, start);
        })
    }
}
