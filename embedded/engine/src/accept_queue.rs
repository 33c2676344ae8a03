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

pub(crate) struct AcceptQueue<'a, S>(pub &'a mut [Option<QueuedConnection<S>>]);

impl<S: tidewire_channel::Stream> AcceptQueue<'_, S> {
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
        self.0.iter_mut().filter(|place| age_us(place) >= timeout_us).for_each(dismiss);
        let oldest = self.0.iter_mut().max_by_key(|place| age_us(place));
        let Some(place) = oldest.filter(|place| age_us(place) >= timeout_us / GRACE_DIVISOR) else {
            return false;
        };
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
        self.0.iter_mut().find_map(|place| {
            let QueuedConnection { stream, incoming, .. } = place.as_mut()?;
            let result = incoming.advance(stream).transpose()?;
            place.take().zip(result.ok())
        })
    }

    /// Keeps a connection that [`next_request`](Self::next_request) has given, until it has been sent its denial.
    pub fn deny(&mut self, mut pending: QueuedConnection<S>, denial: Denial) {
        pending.incoming.deny(denial);
        if let Some(place) = self.0.iter_mut().find(|place| place.is_none()) {
            *place = Some(pending);
        }
    }

    /// When the oldest connection has its grace, or else its time, behind it.
    pub fn deadline_us(&self, timeout_us: u64) -> Option<u64> {
        let is_full = self.0.iter().all(Option::is_some);
        let since_us = self.0.iter().flatten().map(|pending| pending.since_us).min()?;
        Some(since_us.saturating_add(if is_full { timeout_us / GRACE_DIVISOR } else { timeout_us }))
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
