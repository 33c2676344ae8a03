//! The slots of requests, and the queue of completions.

use super::record::{Body, Flags, Request, RequestState};
use crate::collections::{Handle, List, Pool};
use crate::config::FLUSH_SLOTS;
use crate::error::{Error, Failure, Object, Resource};
use crate::id::RequestId;
use crate::index::{EndpointIndex, RequestIndex};
use crate::operation::Completion;
use crate::{HAS_BATCHES, HAS_GROWTH};
use core::ops::{Index, IndexMut};

/// Who asks for a slot, as the number of slots that it must leave. An application that has filled
/// the pool with operations can still flush them, and a flush of the whole worker can still finish.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Reserve {
    Operation = FLUSH_SLOTS,
    Flush = 1,
    Nested = 0,
}

pub(crate) struct Requests<'a> {
    pool: Pool<'a, Request, RequestIndex>,
    ended: List<RequestIndex>,
    /// This many of the first slots are never free. Each is the anchor of the batch with its number.
    anchors: u32,
    /// The most slots for one endpoint's pending requests and all completions that have not been taken.
    limit: u32,
    /// While fewer slots than this are in use, the table need not grow and no limit applies.
    plenty: u32,
}

/// Once half of the most slots that any worker can have are in use, an endpoint has no more than this.
const SHARE_MIN: u32 = 64;

impl<'a> Requests<'a> {
    pub fn new(mut pool: Pool<'a, Request, RequestIndex>, anchors: u32, limit: u32) -> Self {
        (0..anchors).for_each(|_| _ = pool.claim());
        let plenty = pool.capacity().min(anchors + limit);
        Self { pool, ended: List::EMPTY, anchors, limit, plenty }
    }

    /// Like [`room`](Self::room), for an endpoint that has up to `held` slots. The table grows to its limit, and beyond
    /// that for an endpoint that has not had its share.
    #[inline]
    pub fn make_room(&mut self, reserve: Reserve, held: u32) -> Result<RequestIndex, Error> {
        if HAS_GROWTH && self.pool.len() + FLUSH_SLOTS >= self.plenty {
            self.grow(reserve, held)?;
        }
        self.room(reserve)
    }

    #[cold]
    fn grow(&mut self, reserve: Reserve, held: u32) -> Result<(), Error> {
        let is_crowded = self.pool.len() > RequestId::SLOTS as u32 / 2;
        let share = if is_crowded { self.limit.min(SHARE_MIN) } else { self.limit };
        if self.free() <= reserve as u32 {
            let (mut left, mut next) = (share.saturating_sub(held), self.ended.first());
            while let Some(index) = next.filter(|_| left > reserve as u32) {
                (left, next) = (left - 1, self.ended.after(&mut self.pool, index));
            }
            if left <= reserve as u32 {
                return Err(Error::Full(Resource::Requests));
            }
        }
        let count = (FLUSH_SLOTS + 1).min(self.pool.room());
        let has_grown = self.pool.make_room(count, |_| true);
        self.plenty = self.pool.capacity().min(self.anchors + self.limit);
        has_grown.then_some(()).ok_or(Error::Full(Resource::Memory))
    }

    /// The slots, for the queues that are threaded through them.
    #[inline(always)]
    pub const fn slots(&mut self) -> &mut Pool<'a, Request, RequestIndex> {
        &mut self.pool
    }

    /// How many are in use, besides anchors.
    pub fn len(&self) -> u32 {
        self.pool.len() - self.anchors
    }

    /// How many more slots may be in use within the limit.
    #[inline]
    pub fn free(&self) -> u32 {
        self.limit.saturating_sub(self.len())
    }

    /// See [`Pool::stamp`].
    pub const fn stamp(&self) -> Handle {
        self.pool.stamp()
    }

    /// The most slots that have been in use at once. One that has never been used is taken only when
    /// no other is free, so nothing needs counting.
    pub fn peak(&self) -> u32 {
        let slots = (self.anchors..self.pool.capacity()).map(RequestIndex);
        slots.take_while(|&index| self[index].stage() != RequestState::Idle).count() as u32
    }

    #[inline(always)]
    pub const fn is_anchor(&self, index: RequestIndex) -> bool {
        HAS_BATCHES && index.0 < self.anchors
    }

    /// Whether any completion has not been taken.
    pub const fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    /// The slot that the next request will get, if there is room for it.
    #[inline(always)]
    pub fn room(&self, reserve: Reserve) -> Result<RequestIndex, Error> {
        if self.pool.free() <= reserve as u32 {
            rare!();
            return Err(Error::Full(Resource::Requests));
        }
        Ok(self.pool.next_index())
    }

    /// How many more requests there is room for.
    #[inline(always)]
    pub const fn spare(&self, reserve: Reserve) -> u32 {
        self.pool.free().saturating_sub(reserve as u32)
    }

    #[inline(always)]
    pub fn find(&self, id: RequestId) -> Result<RequestIndex, Error> {
        self.pool.find(id.0).ok_or(Error::Stale(Object::Request))
    }

    /// The requests that have not ended, without the anchors. Looking through them when a region is taken away spares
    /// every operation the keeping of a count.
    pub fn pending(&self) -> impl Iterator<Item = &Request> {
        let slots = (self.anchors..).map(RequestIndex).filter(|&index| self.pool.is_used(index));
        let used = slots.take(self.len() as usize).map(|index| &self[index]);
        used.filter(|request| request.is_pending())
    }

    /// The numbers of all slots but the anchors.
    pub fn numbers(&self) -> core::ops::Range<u32> {
        self.anchors..self.pool.capacity()
    }

    /// The request in a slot, if there is one that has not ended.
    pub fn get_pending(&self, index: RequestIndex) -> Option<&Request> {
        let is_used = self.numbers().contains(&index.0) && self.pool.is_used(index);
        is_used.then(|| &self[index]).filter(|request| request.is_pending())
    }

    /// Stores a request for which there is [`room`](Self::room).
    #[inline(always)]
    pub fn insert(&mut self, request: Request) -> RequestId {
        let (id, slot) = self.claim();
        *slot = request;
        id
    }

    /// Stores the request of an operation that a lane has taken as one unit. There must be room.
    #[inline(always)]
    pub fn insert_in_flight(&mut self, endpoint: EndpointIndex) -> (RequestId, RequestIndex) {
        let (id, slot) = self.claim();
        slot.begin_in_flight(endpoint);
        (id, RequestIndex(id.0.index()))
    }

    /// Lets `act` do that for so many in a row.
    #[inline(always)]
    pub fn insert_many(&mut self, count: u32, act: impl FnOnce(&mut Requests)) {
        let Self { anchors, limit, plenty, .. } = *self;
        let mut view =
            Requests { pool: self.pool.view(), ended: List::EMPTY, anchors, limit, plenty };
        act(&mut view);
        let stamp = view.stamp();
        self.pool.follow(count, stamp);
    }

    /// Stores the request of an operation that has succeeded already. There must be room.
    #[inline(always)]
    pub fn insert_ended(&mut self, value: u64) -> RequestId {
        let (id, slot) = self.claim();
        slot.begin_ended(value);
        self.ended.push(&mut self.pool, RequestIndex(id.0.index()));
        id
    }

    #[inline(always)]
    fn claim(&mut self) -> (RequestId, &mut Request) {
        let Some((handle, slot)) = self.pool.claim() else { unreachable!("there is room") };
        (RequestId(handle), slot)
    }

    /// Queues the completion of a request that is due, or frees it if it gets none.
    #[inline(always)]
    pub fn end(&mut self, index: RequestIndex) {
        let request = &mut self.pool[index];
        request.enter(RequestState::Ended);
        if request.flags().contains(Flags::SILENT) {
            rare!();
            self.pool.release(index);
        } else {
            self.ended.push(&mut self.pool, index);
        }
    }

    /// Queues the completions of operations whose one unit has finished.
    #[inline(always)]
    pub fn end_in_flight(&mut self, first: RequestIndex, rest: impl Iterator<Item = RequestIndex>) {
        self.ended.extend(&mut self.pool, first, rest, Request::end_in_flight);
    }

    /// Marks the failures of an endpoint whose completions have not been taken as acknowledged.
    /// Returns whether any was not, and was no cancel.
    pub fn acknowledge_ended(&mut self, endpoint: EndpointIndex) -> bool {
        let (mut next, mut is_any) = (self.ended.first(), false);
        while let Some(index) = next {
            let request = &mut self.pool[index];
            if request.failure().is_some_and(|failure| failure != Failure::Cancelled)
                && !matches!(request.body(), Body::FlushAll(_))
                && request.endpoint() == endpoint
            {
                is_any |= !request.flags().contains(Flags::ACKNOWLEDGED);
                request.mark(Flags::ACKNOWLEDGED);
            }
            next = self.ended.after(&mut self.pool, index);
        }
        is_any
    }

    #[inline(always)]
    pub fn take_next(&mut self) -> Option<Completion> {
        let index = self.ended.pop(&mut self.pool)?;
        Some(self.complete(index))
    }

    #[inline]
    pub fn take(&mut self, id: RequestId) -> Result<Option<Completion>, Error> {
        let index = self.find(id)?;
        if self.pool[index].stage() != RequestState::Ended {
            return Ok(None);
        }
        self.ended.remove(&mut self.pool, index);
        Ok(Some(self.complete(index)))
    }

    #[inline(always)]
    fn complete(&mut self, index: RequestIndex) -> Completion {
        let (request, result) = (RequestId(self.pool.handle(index)), self.pool[index].result());
        self.pool.release(index);
        Completion { request, result }
    }
}

impl Index<RequestIndex> for Requests<'_> {
    type Output = Request;

    #[inline(always)]
    fn index(&self, index: RequestIndex) -> &Request {
        &self.pool[index]
    }
}

impl IndexMut<RequestIndex> for Requests<'_> {
    #[inline(always)]
    fn index_mut(&mut self, index: RequestIndex) -> &mut Request {
        &mut self.pool[index]
    }
}
