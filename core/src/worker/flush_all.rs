//! Flushes of the whole worker.

use super::tables::Tables;
use crate::collections::{List, SlotIndex};
use crate::driver::Driver;
use crate::endpoint::Session;
use crate::error::{Error, Failure};
use crate::id::RequestId;
use crate::index::{EndpointIndex, RequestIndex};
use crate::memory::Memory;
use crate::request::{Body, Flags, Request, Reserve, Stage, Stamp};

/// The most endpoint slots that are looked at in a turn.
const SLOTS_PER_TURN: u32 = 256;

/// Each enters every endpoint's ledger when it is submitted, which fixes the failures that it
/// reports. Then the oldest of them walks the endpoints, and nests a flush in each that needs one as
/// request slots allow. So it needs only one spare slot, however many endpoints there are.
pub(super) struct WorkerFlushes(List<RequestIndex>);

impl WorkerFlushes {
    pub const NONE: Self = Self(List::EMPTY);

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn begin<D, M>(&mut self, tables: &mut Tables<D, M>) -> Result<RequestId, Error> {
        let index = tables.requests.room(Reserve::Flush)?;
        self.hand_out_failure(tables);
        let mut failure = tables.shared.orphaned.take();
        for slot in tables.connections.indices() {
            if takes_flushes(tables, slot) {
                failure =
                    Failure::first_loss(failure, tables.step(slot, |step| step.peer.begin_sweep()));
            }
        }
        let mut request =
            Request::new(EndpointIndex(0), Stamp::NONE, Body::FlushAll(0), Flags::empty());
        request.enter(Stage::InFlight);
        request.report(failure);
        let id = tables.requests.insert(request);
        self.0.push(tables.requests.slots(), index);
        Ok(id)
    }

    /// Returns whether anything moved.
    #[inline(never)]
    pub fn advance<M: Memory>(&mut self, tables: &mut Tables<impl Driver<M>, M>) -> bool {
        let Some(index) = self.0.first() else { return false };
        let Body::FlushAll(start) = tables.requests[index].body() else { return false };
        let (mut next, slots) = (start, tables.connections.capacity());
        while next < slots.min(start + SLOTS_PER_TURN) {
            let slot = EndpointIndex::new(next);
            if takes_flushes(tables, slot) && tables.step(slot, |step| step.peer.needs_sweeping()) {
                if tables.requests.room(Reserve::Nested).is_err() {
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
        self.0.pop(tables.requests.slots());
        tables.requests.end(index);
        true
    }

    /// Which of the flushes under way the failed work came before is not known, so all report it.
    fn hand_out_failure<D, M>(&self, tables: &mut Tables<D, M>) {
        let Some(failure) = tables.shared.swept.take() else { return };
        let mut next = self.0.first();
        while let Some(index) = next {
            let request = &mut tables.requests[index];
            request.report(Failure::first_loss(request.failure(), Some(failure)));
            next = self.0.after(tables.requests.slots(), index);
        }
    }
}

fn takes_flushes<D, M>(tables: &Tables<D, M>, slot: EndpointIndex) -> bool {
    matches!(tables.endpoint(slot).session(), Session::Open | Session::Closing | Session::Ending(_))
}
