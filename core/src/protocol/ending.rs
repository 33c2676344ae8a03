//! How requests end. Each passes through [`conclude`] exactly once, when it is in no queue and no
//! lane has a piece of it, so nothing touches its buffer afterwards.

use super::{Peer, batches};
use crate::endpoint::Endpoint;
use crate::error::Failure;
use crate::lane::Lane;
use crate::request::{Kind, Place, Requests};

/// A lane is done with one of the request's pieces.
pub(crate) fn finish_piece<D, M>(peer: &mut Peer<D, M>, index: u32) {
    let (endpoint, request) = (&mut *peer.endpoint, &mut peer.requests.pool[index]);
    request.pieces -= 1;
    if request.pieces == 0 && request.place == Place::Flying {
        endpoint.order.leave(request.token.take());
        conclude(peer, index);
    }
}

/// Takes a request out of its endpoint's queues: it has nothing more to post.
pub(crate) fn leave_queue<D, M>(peer: &mut Peer<D, M>, index: u32) {
    let (endpoint, pool) = (&mut *peer.endpoint, &mut peer.requests.pool);
    match core::mem::replace(&mut pool[index].place, Place::Flying) {
        Place::Parked => endpoint.parked.remove(pool, index),
        Place::Ready => {
            endpoint.ready.remove(pool, index);
            if pool[index].pieces > 0 {
                return;
            }
            endpoint.order.leave(pool[index].token.take());
        }
        Place::Running => {
            endpoint.running.remove(pool, index);
            endpoint.order.leave(pool[index].token.take());
            while let Some(flush) =
                endpoint.running.first().filter(|&at| pool[at].kind == Kind::Flush)
            {
                endpoint.running.pop(pool);
                endpoint.ready.push_with(pool, flush, |flush| flush.place = Place::Ready);
            }
        }
        Place::Flying | Place::Logged | Place::Ended | Place::Idle => return,
    }
    conclude(peer, index);
}

/// Fails a request. It posts no more, and ends when its pieces have. The first failure stands,
/// unless it was only cancelled and is now in doubt. That of a slice counts when its batch ends.
///
/// Returns whether this broke fences that were whole: then call [`break_fences`] before posting.
pub(crate) fn fail<D, M>(peer: &mut Peer<D, M>, index: u32, failure: Failure) -> bool {
    let is_slice = peer.is_slice(index);
    let (endpoint, request) = (&mut *peer.endpoint, &mut peer.requests.pool[index]);
    let mut is_news = false;
    if request.failure == Some(Failure::Cancelled) {
        request.failure = Failure::graver(request.failure, Some(failure));
    } else if request.failure.is_none() {
        request.failure = Some(failure);
        if request.kind != Kind::Flush && !is_slice {
            is_news = endpoint.order.note_failure(request.epoch);
            if endpoint.ledger.note_failure(request.serial, failure) {
                peer.shared.swept.get_or_insert(failure);
            }
        }
        if request.kind == Kind::Notify {
            endpoint.outbox.withdraw(request.letter());
        }
    }
    leave_queue(peer, index);
    is_news
}

pub(crate) fn fail_and_break<D, M>(peer: &mut Peer<D, M>, index: u32, failure: Failure) {
    if fail(peer, index, failure) {
        break_fences(peer);
    }
}

/// Fails all queued work that is behind a fence after a failure. Flushes stay, to report it.
pub(crate) fn break_fences<D, M>(peer: &mut Peer<D, M>) {
    for is_parked in [false, true] {
        let queue = |endpoint: &Endpoint| if is_parked { endpoint.parked } else { endpoint.ready };
        let mut next = queue(peer.endpoint).first();
        while let Some(index) = next {
            next = queue(peer.endpoint).after(&mut peer.requests.pool, index);
            let request = &peer.requests.pool[index];
            if request.kind != Kind::Flush && peer.endpoint.order.is_broken(request.epoch) {
                fail(peer, index, Failure::FenceBroken);
            }
        }
    }
}

/// Mends the fences, except behind a request that has failed and still waits for pieces: the
/// application cannot know of that one yet.
pub(crate) fn acknowledge<D, M>(peer: &mut Peer<D, M>) {
    peer.endpoint.order.acknowledge();
    for index in peer.lanes.iter().flat_map(Lane::requests) {
        let request = &peer.requests.pool[index];
        if request.failure.is_some() && request.kind != Kind::Flush && !peer.is_slice(index) {
            peer.endpoint.order.note_failure(request.epoch);
        }
    }
}

fn conclude<D, M>(peer: &mut Peer<D, M>, index: u32) {
    peer.endpoint.suspect.take_if(|suspect| suspect.request == index);
    match peer.requests.pool[index].kind {
        _ if peer.is_slice(index) => batches::end_slice(peer, index),
        kind if kind.is_batch() => batches::end(peer, index),
        kind => {
            if kind == Kind::Flush {
                report(peer.endpoint, peer.requests, index);
            }
            peer.requests.end(index);
        }
    }
}

/// Gives an ending flush the failure that it covers, or tells the flush that it is nested in.
#[inline(never)]
fn report(endpoint: &mut Endpoint, requests: &mut Requests, index: u32) {
    let flush = &mut requests.pool[index];
    match flush.parent() {
        None => flush.failure = endpoint.ledger.end_flush(flush.serial).or(flush.failure),
        Some(parent) => {
            endpoint.ledger.end_nested(flush.serial);
            requests.pool[parent].pieces -= 1;
        }
    }
}
