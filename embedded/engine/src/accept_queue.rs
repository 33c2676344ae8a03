//! Streams whose callers have proved nothing yet. They wait here, in bounded number and for a bounded time.

use crate::board::{Board, random};
use tidewire_channel::{Denial, Incoming, Intent};

/// Further callers wait with the board.
pub(crate) const PENDING_MAX: usize = 2;
/// While the queue is full, a caller that has been silent for the timeout divided by this makes way for a new one.
const GRACE_DIVISOR: u64 = 8;

/// A connection in the queue.
pub(crate) struct QueuedConnection<S> {
    pub stream: S,
    incoming: Incoming,
    since_us: u64,
}

pub(crate) struct AcceptQueue<'a, S> {
    places: &'a mut [Option<QueuedConnection<S>>],
    /// Whether the last turn had no place for a new caller, so that one may be waiting with the board.
    was_full: bool,
}

impl<'a, S: tidewire_channel::Stream> AcceptQueue<'a, S> {
    pub const fn new(places: &'a mut [Option<QueuedConnection<S>>]) -> Self {
        Self { places, was_full: false }
    }

    /// Drops the connections whose time is up, and takes at most one new one. Returns whether it took one.
    pub fn accept(
        &mut self,
        board: &mut impl Board<Stream = S>,
        now_us: u64,
        timeout_us: u64,
    ) -> bool {
        let age_us = |place: &Option<QueuedConnection<S>>| {
            place.as_ref().map_or(u64::MAX, |it| now_us.saturating_sub(it.since_us))
        };
        self.places.iter_mut().filter(|place| age_us(place) >= timeout_us).for_each(dismiss);
        let oldest = self.places.iter_mut().max_by_key(|place| age_us(place));
        let place = oldest.filter(|place| age_us(place) >= timeout_us / GRACE_DIVISOR);
        self.was_full = place.is_none();
        let Some(place) = place else { return false };
        let Some(stream) = board.accept() else { return false };
        dismiss(place);
        *place = Some(QueuedConnection {
            stream,
            incoming: Incoming::new(random(board)),
            since_us: now_us,
        });
        true
    }

    /// Listens to the connections, and takes out one whose request is whole.
    pub fn next_request(&mut self) -> Option<(QueuedConnection<S>, Intent)> {
        self.places.iter_mut().find_map(|place| {
            let QueuedConnection { stream, incoming, .. } = place.as_mut()?;
            let result = incoming.advance(stream).transpose()?;
            place.take().zip(result.ok())
        })
    }

    /// Keeps a connection that [`next_request`](Self::next_request) has given, until it has been sent its denial.
    pub fn deny(&mut self, mut pending: QueuedConnection<S>, denial: Denial) {
        pending.incoming.deny(denial);
        if let Some(place) = self.places.iter_mut().find(|place| place.is_none()) {
            *place = Some(pending);
        }
    }

    /// When the oldest connection's time is up, or sooner when its grace ends, if a new caller may be waiting for that.
    pub fn deadline_us(&self, timeout_us: u64) -> Option<u64> {
        let since_us = self.places.iter().flatten().map(|pending| pending.since_us).min()?;
        let age_us = if self.was_full { timeout_us / GRACE_DIVISOR } else { timeout_us };
        Some(since_us.saturating_add(age_us))
    }
}

/// The caller may be a real peer that is slow, so it is told to come back if the stream takes that at once.
fn dismiss<S: tidewire_channel::Stream>(place: &mut Option<QueuedConnection<S>>) {
    if let Some(QueuedConnection { stream, incoming, .. }) = place {
        incoming.deny(Denial::TryAgain);
        _ = incoming.advance(stream);
    }
    *place = None;
}
