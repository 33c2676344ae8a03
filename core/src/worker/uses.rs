//! Asking again and again whether work still uses a region.

use super::Worker;
use crate::id::RegionId;
use crate::index::RequestIndex;
use crate::region::RouteKey;

/// Where [`Worker::is_in_use`] last found an operation on a region.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastUse {
    lane: usize,
    unit: usize,
    request: u32,
}

impl<D, M> Worker<'_, D, M> {
    /// Whether any work uses a region. It looks at `last` first, so it takes constant time while that work stands still.
    pub fn is_in_use(&self, region: RegionId, last: &mut LastUse) -> bool {
        let tables = &self.tables;
        let Ok((index, _)) = tables.shared.regions.look_up(region) else { return false };
        let uses = |path: Option<RouteKey>| path.is_some_and(|path| path.uses_region(index));
        let has_request = |&number: &u32| {
            tables.requests.get_pending(RequestIndex(number)).is_some_and(|it| uses(it.path()))
        };
        let unit = tables.lanes.get(last.lane).and_then(|lane| lane.units().nth(last.unit));
        if tables.batches.uses_region(index)
            || unit.is_some_and(|unit| uses(unit.path))
            || has_request(&last.request)
        {
            return true;
        }
        if !tables.has_operation(None, &|path| path.uses_region(index)) {
            return false;
        }
        let mut lanes = tables.lanes.iter().enumerate();
        match lanes.find_map(|(at, lane)| Some((at, lane.units().position(|it| uses(it.path))?))) {
            Some(place) => (last.lane, last.unit) = place,
            None => last.request = tables.requests.numbers().find(has_request).unwrap_or(0),
        }
        true
    }
}
