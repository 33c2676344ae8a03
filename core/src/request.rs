//! The record of one operation, notification or flush, from submission until its completion is taken.

use crate::collections::{Linked, Links, List, Pool, Sequence, Slot};
use crate::endpoint::Token;
use crate::error::{Error, Failure, Object, Resource};
use crate::id::RequestId;
use crate::memory::Atomic;
use crate::operation::Completion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Put,
    Get,
    FetchAdd,
    CompareSwap,
    Notify,
    Flush,
    /// A flush of the whole worker. It belongs to no endpoint, and its pieces are flushes.
    FlushAll,
    /// The anchor of a batch.
    Batch,
}

impl Kind {
    #[inline(always)]
    pub const fn is_batch(self) -> bool {
        crate::HAS_BATCHES && matches!(self, Self::Batch)
    }

    #[inline(always)]
    pub const fn is_transfer(self) -> bool {
        matches!(self, Self::Put | Self::Get)
    }

    #[inline(always)]
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

/// How an operation's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// The driver does it all.
    Native,
    /// Natively, through a local bounce buffer.
    Staged,
    /// In messages.
    Software,
    /// Through bounce buffers at both ends, moved by the target.
    Rendezvous,
}

impl Method {
    /// Whether it takes a probe to know that the bytes of such work are in the peer's memory. Those
    /// that the peer's core acknowledges have been put there by its CPU.
    #[inline(always)]
    pub const fn needs_seal(self, kind: Kind) -> bool {
        matches!((kind, self), (Kind::Put, Self::Native | Self::Staged))
    }
}

/// Which list a request is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Its endpoint's queue of work that has not been admitted.
    Parked,
    /// The queue of work with pieces still to post.
    Ready,
    /// Its endpoint's queue of admitted batches, and of the flushes that wait for them.
    Running,
    /// None: it waits for its pieces.
    Flying,
    /// Its endpoint's log. Only its endpoint is filled in, and that it has not failed.
    Logged,
    /// The worker's queue of completions.
    Ended,
    /// None: the slot has never been used, or is kept for a batch.
    Idle,
}

flags! {
    pub(crate) struct Flags: u8 {
        /// It gets no completion.
        const SILENT = 1;
        /// Some of it has been posted.
        const POSTED = 1 << 1;
        /// It writes to a region with relaxed ordering.
        const RELAXED = 1 << 2;
        /// It is a piece of a flush of the whole worker.
        const NESTED = 1 << 3;
        /// A fence has held it up.
        const WAITED = 1 << 4;
/// It is not to be tried again.
const CANCELLED = 1 << 5;
    }
}

/// A request is cut into *pieces*, each one unit of work on a lane. A piece of a transfer is known
/// by its *position*: the number of bytes from its start to the end of the transfer.
#[derive(Debug)]
pub(crate) struct Request {
    links: Links,
    /// Its place among its endpoint's requests.
    pub serial: Sequence,
    /// The fence that it is behind.
    pub epoch: Sequence,
    /// Where a transfer ends in the local region. Other kinds keep their one operand here.
    word: u64,
    /// Where it ends in the remote region.
    remote_end: u64,
    /// The position of a transfer's next piece. A compare-swap keeps its expected value here, and a
    /// flush how far it has come.
    pub cursor: u64,
    pub remote: u32,
    pub local: u16,
    pub endpoint: u16,
    /// The answers that lanes still owe it.
    pub pieces: u16,
    pub kind: Kind,
    pub method: Method,
    pub place: Place,
    pub flags: Flags,
    pub failure: Option<Failure>,
    pub token: Option<Token>,
}

static_assertions::assert_eq_size!(Slot<Request>, [u8; 64]);

impl Request {
    pub const fn slot() -> Slot<Self> {
        Slot::new(Self { place: Place::Idle, ..Self::new(Kind::Flush, 0, 0) })
    }

    /// A request that uses no region. `operand` is a notification's number, or a nested flush's parent.
    #[inline(always)]
    pub const fn new(kind: Kind, endpoint: u16, operand: u64) -> Self {
        Self {
            links: Links::NONE,
            serial: Sequence(0),
            epoch: Sequence(0),
            word: operand,
            remote_end: 0,
            cursor: 0,
            remote: 0,
            local: 0,
            endpoint,
            pieces: 0,
            kind,
            method: Method::Native,
            place: Place::Flying,
            flags: Flags::empty(),
            failure: None,
            token: None,
        }
    }

    /// Aims an operation at an import, where it ends at `end`.
    #[inline(always)]
    pub const fn set_remote(&mut self, endpoint: u16, import: u32, end: u64) {
        (self.endpoint, self.remote, self.remote_end) = (endpoint, import, end);
    }

    /// Gives a transfer its local range, which ends at `end`.
    #[inline(always)]
    pub const fn set_local(&mut self, region: u16, end: u64, length: u64) {
        (self.local, self.word, self.cursor) = (region, end, length);
    }

    /// Gives an atomic its operands, and returns its kind.
    #[inline(always)]
    pub const fn set_update(&mut self, atomic: Atomic) -> Kind {
        let kind;
        (kind, self.word, self.cursor) = match atomic {
            Atomic::FetchAdd(addend) => (Kind::FetchAdd, addend, 0),
            Atomic::CompareSwap { expected, desired } => (Kind::CompareSwap, desired, expected),
        };
        kind
    }

    #[inline(always)]
    pub const fn local_offset(&self, position: u64) -> u64 {
        self.word - position
    }

    #[inline(always)]
    pub const fn remote_offset(&self, position: u64) -> u64 {
        self.remote_end - position
    }

    #[inline(always)]
    pub const fn update(&self) -> Atomic {
        match self.kind {
            Kind::FetchAdd => Atomic::FetchAdd(self.word),
            _ => Atomic::CompareSwap { expected: self.cursor, desired: self.word },
        }
    }

    /// Records the value that an atomic found. It is never posted again.
    #[inline(always)]
    pub const fn set_fetched(&mut self, value: u64) {
        self.word = value;
    }

    /// Whether it takes a probe to know that its bytes are in the peer's memory.
    #[inline(always)]
    pub const fn needs_seal(&self) -> bool {
        self.method.needs_seal(self.kind)
    }

    /// How work ends that this request's failure has cut off from its proof.
    pub fn doubt(&self) -> Failure {
        self.failure
            .filter(|&failure| failure == Failure::Revoked)
            .unwrap_or(Failure::Indeterminate)
    }

    pub const fn uses_region(&self, index: u16) -> bool {
        self.kind.is_transfer() && self.local == index
    }

    pub const fn uses_remote(&self, index: u32) -> bool {
        (self.kind.is_transfer() || self.kind.is_atomic()) && self.remote == index
    }

    pub const fn letter(&self) -> Sequence {
        Sequence(self.word as u32)
    }

    pub fn parent(&self) -> Option<u32> {
        self.flags.contains(Flags::NESTED).then_some(self.word as u32)
    }
}

impl Linked<0> for Request {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Who asks for a slot, as the number of slots that it must leave. An application that has filled
/// the pool with operations can still flush them, and a flush of the whole worker can still finish.
#[derive(Clone, Copy)]
pub(crate) enum Reserve {
    Operation = 2,
    Flush = 1,
    Nested = 0,
}

/// The pool of requests, and the queue of those that have ended.
pub(crate) struct Requests<'a> {
    pub pool: Pool<'a, Request>,
    ended: List,
    /// The first slots are never free: batches use them.
    kept: u32,
    /// The fewest slots that have been free when silent work in a log finished.
    fewest_free: u32,
}

impl<'a> Requests<'a> {
    /// The slots that a pool needs beyond those for the application's operations.
    pub const RESERVE: usize = Reserve::Operation as usize;

    pub fn new(mut pool: Pool<'a, Request>, kept: u32) -> Self {
        (0..kept).for_each(|_| _ = pool.claim());
        Self { fewest_free: pool.free(), pool, ended: List::EMPTY, kept }
    }

    /// The most slots that have been in use at once. One that has never been used is taken only when
    /// no other is free, so only those that are promised need counting.
    pub fn peak(&self) -> u32 {
        let slots = self.kept..self.pool.capacity();
        let promised = slots.len() as u32 - self.fewest_free.min(self.pool.free());
        promised
            .max(slots.take_while(|&index| self.pool[index].place != Place::Idle).count() as u32)
    }

    /// Frees the slots that were promised to `count` silent units in a log.
    #[inline(always)]
    pub fn redeem(&mut self, count: u32) {
        if count > 0 {
            self.fewest_free = self.fewest_free.min(self.pool.free());
            self.pool.redeem(count);
        }
    }

    /// Whether no slot is in use or promised, outside batches.
    pub const fn is_idle(&self) -> bool {
        self.pool.free() + self.kept == self.pool.capacity()
    }

    /// Whether any completion has not been taken.
    pub const fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    /// The slot that the next request will get, if there is room for it.
    #[inline(always)]
    pub const fn room(&self, reserve: Reserve) -> Result<u32, Error> {
        if self.has_room(reserve) {
            Ok(self.pool.next_index())
        } else {
            Err(Error::Full(Resource::Requests))
        }
    }

    #[inline(always)]
    pub const fn has_room(&self, reserve: Reserve) -> bool {
        self.pool.free() > reserve as u32
    }

    /// Those that have not ended, outside the logs. Looking through them when a region is taken away spares every
    /// operation the keeping of a count.
    pub fn pending(&self) -> impl Iterator<Item = &Request> {
        self.pool
            .used()
            .filter(|request| !matches!(request.place, Place::Logged | Place::Ended | Place::Idle))
    }

    /// Stores a request for which there is [`room`](Self::room).
    #[inline(always)]
    pub fn insert(&mut self, request: Request) -> RequestId {
        let (handle, slot) = self.pool.claim().expect("there is room");
        *slot = request;
        RequestId(handle)
    }

    /// Takes a slot for a unit in the log of `endpoint`.
    #[inline(always)]
    pub fn insert_logged(&mut self, endpoint: u16) -> Option<RequestId> {
        let (handle, slot) = self.pool.claim()?;
        (slot.place, slot.endpoint, slot.failure, slot.word) = (Place::Logged, endpoint, None, 0);
        Some(RequestId(handle))
    }

    /// Stores a request for which there is room, and which has succeeded already.
    #[inline(always)]
    pub fn insert_ended(&mut self, value: u64) -> RequestId {
        let (handle, slot) = self.pool.claim().expect("there is room");
        slot.failure = None;
        self.announce(handle.index(), value);
        RequestId(handle)
    }

    /// Queues the request's completion, or frees it if it gets none.
    pub fn end(&mut self, index: u32) {
        let request = &self.pool[index];
        if request.flags.contains(Flags::SILENT) {
            self.pool.release(index);
        } else {
            self.announce(index, if request.kind.is_atomic() { request.word } else { 0 });
        }
    }

    /// Queues a request's completion, with the value that it has if it has succeeded.
    #[inline(always)]
    pub fn announce(&mut self, index: u32, value: u64) {
        self.ended.push_with(&mut self.pool, index, |request| {
            (request.place, request.word) = (Place::Ended, value)
        });
    }

    /// The same for logged units that are no atomics.
    #[inline(always)]
    pub fn announce_all(&mut self, indices: impl Iterator<Item = u32>) {
        self.ended.extend(&mut self.pool, indices, |request| request.place = Place::Ended);
    }

    #[inline(always)]
    pub fn take_next(&mut self) -> Option<Completion> {
        let index = self.ended.pop(&mut self.pool)?;
        Some(self.complete(index))
    }

    #[inline]
    pub fn take(&mut self, id: RequestId) -> Result<Option<Completion>, Error> {
        let index = self.pool.find(id.0).ok_or(Error::Stale(Object::Request))?;
        Ok((self.pool[index].place == Place::Ended).then(|| {
            self.ended.remove(&mut self.pool, index);
            self.complete(index)
        }))
    }

    #[inline(always)]
    fn complete(&mut self, index: u32) -> Completion {
        let request = &self.pool[index];
        let result = request.failure.map_or(Ok(request.word), Err);
        let completion = Completion { request: RequestId(self.pool.handle(index)), result };
        self.pool.release(index);
        completion
    }
}
