//! Flushes of the whole worker.

use super::tables::Tables;
use crate::collections::{List, SlotIndex};
use crate::driver::Driver;
use crate::endpoint::Session;
use crate::error::{Error, Failure};
use crate::id::RequestId;
use crate::index::{EndpointIndex, RequestIndex};
use crate::memory::Memory;
use crate::request::{Body, Flags, Request, RequestState, Reserve, Stamp};

/// So many endpoint slots are looked at for each step of the budget.
const SLOTS_PER_STEP: u32 = 2;

/// Each enters every endpoint's failure log when it is submitted, which fixes the failures that it
/// reports. Then the oldest of them walks the endpoints, and nests a flush in each that needs one as
/// request slots allow. So it needs only one spare slot, however many endpoints there are.
pub(super) struct WorkerFlushes {
    pending: List<RequestIndex>,
    count: u32,
}

impl WorkerFlushes {
    pub const NONE: Self = Self { pending: List::EMPTY, count: 0 };

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Together they may hold as many slots as one endpoint.
    pub fn make_room<D, M>(&self, tables: &mut Tables<D, M>) -> Result<RequestIndex, Error> {
        tables.requests.make_room(Reserve::Flush, self.count)
    }

    pub fn begin<D, M>(&mut self, tables: &mut Tables<D, M>) -> Result<RequestId, Error> {
        let index = self.make_room(tables)?;
        self.hand_out_failure(tables);
        let mut failure = tables.shared.unreported_failure.take();
        for slot in tables.connections.indices() {
            if takes_flushes(tables, slot) {
                failure = Failure::first_loss(
                    failure,
                    tables.step(slot, |step| step.peer.begin_flush_all()),
                );
            }
        }
        let mut request =
            Request::new(EndpointIndex(0), Stamp::NONE, Body::FlushAll(0), Flags::empty());
        request.enter(RequestState::InFlight);
        request.report(failure);
        let id = tables.requests.insert(request);
        self.pending.push(tables.requests.slots(), index);
        self.count += 1;
        Ok(id)
    }

    /// Returns whether anything moved.
    #[inline(never)]
    pub fn advance<M: Memory>(&mut self, tables: &mut Tables<impl Driver<M>, M>) -> bool {
        let Some(index) = self.pending.first() else { return false };
        let Body::FlushAll(start) = tables.requests[index].body() else { return false };
        let (mut next, slots) = (start, tables.connections.capacity());
        while next < slots.min(start + SLOTS_PER_STEP * tables.shared.budget.steps) {
            let slot = EndpointIndex::new(next);
            if takes_flushes(tables, slot) && tables.borrow(slot).peer.needs_nested_flush() {
                let held = tables.endpoint(slot).held();
                if tables.requests.make_room(Reserve::Nested, held).is_err() {
                    break;
                }
                tables.step(slot, |step| step.peer.nest_flush(index));
            }
            next += 1;
        }
        tables.requests[index].advance(0, Body::FlushAll(next));
        if next < slots || !tables.requests[index].is_due() {
            return next > start;
        }
        self.hand_out_failure(tables);
        self.pending.pop(tables.requests.slots());
        self.count -= 1;
        tables.requests.end(index);
        true
    }

    /// Which of the flushes under way the failed work came before is not known, so all report it.
    fn hand_out_failure<D, M>(&self, tables: &mut Tables<D, M>) {
        let Some(failure) = tables.shared.flush_all_failure.take() else { return };
        let mut next = self.pending.first();
        while let Some(index) = next {
            let request = &mut tables.requests[index];
            request.report(Failure::first_loss(request.failure(), Some(failure)));
            next = self.pending.after(tables.requests.slots(), index);
        }
    }
}

fn takes_flushes<D, M>(tables: &Tables<D, M>, slot: EndpointIndex) -> bool {
    matches!(tables.endpoint(slot).session(), Session::Open | Session::Closing | Session::Ending(_))
}
