//! Operations, fences and flushes.

use crate::arguments::{items, out, out_optional, timeout};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, tidewire_engine_t};
use crate::error::{CallError, Reported, Result, call};
use crate::peer::{PEERS, tidewire_peer_t, tidewire_place_t, with_peer};
use crate::region::tidewire_range_t;
use crate::table::{BadHandle, HandleKind, HandleObject, Table};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::Duration;
use tidewire::{Atomic, Error, FlushAll, Operation, Peer, Remote, Request};

pub(crate) static REQUESTS: Table<AnyRequest> = Table::new();

impl HandleObject for AnyRequest {
    const KIND: HandleKind = HandleKind::Request;
}

/// An operation, notification or flush. It holds a slot of its engine until it is freed or detached.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_request_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

#[expect(clippy::large_enum_variant, reason = "a box would make a flush allocate")]
pub(crate) enum AnyRequest {
    One(Request),
    All(FlushAll),
}

impl AnyRequest {
    #[inline(always)]
    fn wait(&self, timeout_us: u64) -> Result<u64, Reported> {
        match self {
            Self::One(request) => Ok(request.wait(timeout(timeout_us))?),
            Self::All(flush) => Self::wait_for_all(flush, timeout_us).map(|()| 0),
        }
    }

    #[inline(never)]
    fn wait_for_all(flush: &FlushAll, timeout_us: u64) -> Result<(), Reported> {
        Ok(flush.wait(timeout(timeout_us))?)
    }

    fn result(&self) -> Option<tidewire::Result<u64>> {
        match self {
            Self::One(request) => request.result(),
            Self::All(flush) => Some(flush.wait(Duration::ZERO).map(|()| 0))
                .filter(|it| !matches!(it, Err(Error::TimedOut(_)))),
        }
    }

    fn cancel(&self) -> tidewire::Result<()> {
        if let Self::One(request) = self { request.cancel() } else { Ok(()) }
    }
}

fn start(
    peer: tidewire_peer_t,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
    submit: impl FnOnce(&Peer) -> Result<Request>,
) -> tidewire_code_t {
    call(|| {
        let (handle, peer) = (out(request, "request")?, PEERS.get(peer.id)?);
        handle.id = REQUESTS.insert(peer.owner, AnyRequest::One(submit(&peer)?))?;
        Ok(())
    })
}

/// Starts an operation on a place at a peer.
#[inline(always)]
fn start_at(
    peer: tidewire_peer_t,
    place: tidewire_place_t,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
    submit: impl FnOnce(&Peer, Remote) -> Result<Request, Reported>,
) -> tidewire_code_t {
    call(|| {
        let (handle, import) = (out(request, "request")?, place.hold(peer)?);
        let request = submit(&import.peer, import.id.at(place.offset))?;
        handle.id = REQUESTS.insert_with(import.engine, || AnyRequest::One(request))?;
        Ok(())
    })
}

fn start_silent(
    peer: tidewire_peer_t,
    place: tidewire_place_t,
    operation: impl FnOnce(Remote) -> Result<Operation, BadHandle>,
) -> tidewire_code_t {
    call(|| {
        let import = place.hold(peer)?;
        Ok(import.peer.submit_silent(operation(import.id.at(place.offset))?)?)
    })
}

/// Starts to copy a local range to a peer. A flush or a fence tells when it is visible there.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_put(
    peer: tidewire_peer_t,
    from: tidewire_range_t,
    to: tidewire_place_t,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    start_at(peer, to, request, |peer, to| Ok(peer.put(from.local()?, to)?))
}

/// Starts to fill a local range from a peer.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_get(
    peer: tidewire_peer_t,
    into: tidewire_range_t,
    from: tidewire_place_t,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    start_at(peer, from, request, |peer, from| Ok(peer.get(into.local()?, from)?))
}

/// Starts to add to an aligned 64-bit word at a peer. The request's value is the word's old one.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_fetch_add(
    peer: tidewire_peer_t,
    word: tidewire_place_t,
    addend: u64,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    start_at(peer, word, request, |peer, word| Ok(peer.fetch_add(word, addend)?))
}

/// Starts to replace an aligned 64-bit word if it is as expected. The request's value is the word's old one.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_compare_swap(
    peer: tidewire_peer_t,
    word: tidewire_place_t,
    expected: u64,
    desired: u64,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    start_at(peer, word, request, |peer, word| Ok(peer.compare_swap(word, expected, desired)?))
}

/// Starts a put that has no request. The next flush tells when it has ended, and whether it failed.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_put_silent(
    peer: tidewire_peer_t,
    from: tidewire_range_t,
    to: tidewire_place_t,
) -> tidewire_code_t {
    start_silent(peer, to, |to| Ok(Operation::Put(from.local()?, to)))
}

/// Starts a get that has no request, as `tidewire_put_silent` starts a put.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_get_silent(
    peer: tidewire_peer_t,
    into: tidewire_range_t,
    from: tidewire_place_t,
) -> tidewire_code_t {
    start_silent(peer, from, |from| Ok(Operation::Get(into.local()?, from)))
}

/// Starts a fetch-and-add that has no request, as `tidewire_put_silent` starts a put.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_fetch_add_silent(
    peer: tidewire_peer_t,
    word: tidewire_place_t,
    addend: u64,
) -> tidewire_code_t {
    start_silent(peer, word, |word| Ok(Operation::Atomic(word, Atomic::FetchAdd(addend))))
}

/// Starts to send a peer up to `TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX` bytes. They arrive once, in order. While
/// the peer has no room, it gives `TIDEWIRE_ERROR_FULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_notify(
    peer: tidewire_peer_t,
    bytes: *const c_void,
    length: usize,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    start(peer, request, |peer| Ok(peer.notify(unsafe { items(bytes.cast(), length, "bytes") }?)?))
}

/// As `tidewire_notify`, but blocks while the peer has no room. After `TIDEWIRE_ERROR_TIMED_OUT` nothing has been sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_notify_within(
    peer: tidewire_peer_t,
    bytes: *const c_void,
    length: usize,
    timeout_us: u64,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    start(peer, request, |peer| {
        // SAFETY: the crate's contract.
        let bytes = unsafe { items(bytes.cast(), length, "bytes") }?;
        Ok(peer.with_room(timeout(timeout_us), |peer| peer.notify(bytes))?)
    })
}

/// Keeps later work for a peer from taking effect before all earlier work has. It never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_fence(peer: tidewire_peer_t) -> tidewire_code_t {
    with_peer(peer, Peer::fence)
}

/// Lets fences work again, after work for a peer has failed or was cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_acknowledge(peer: tidewire_peer_t) -> tidewire_code_t {
    with_peer(peer, Peer::acknowledge)
}

/// Starts a request that ends when all earlier work is in the peer's memory. It fails if any work has
/// failed since the flush before it.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_flush(
    peer: tidewire_peer_t,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    start(peer, request, |peer| Ok(peer.flush()?))
}

/// As `tidewire_flush`, for every peer of an engine. Cancelling this request does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_flush_all(
    engine: tidewire_engine_t,
    request: Option<&mut MaybeUninit<tidewire_request_t>>,
) -> tidewire_code_t {
    call(|| {
        let handle = out(request, "request")?;
        let flush = ENGINES.get(engine.id)?.engine.flush_all()?;
        handle.id = REQUESTS.insert(engine.id, AnyRequest::All(flush))?;
        Ok(())
    })
}

/// Returns how a request has ended, or `TIDEWIRE_PENDING`. `value` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_request_result(
    request: tidewire_request_t,
    value: Option<&mut MaybeUninit<u64>>,
) -> tidewire_code_t {
    call(|| {
        out_optional(value, REQUESTS.get(request.id)?.result().ok_or(CallError::Pending)??);
        Ok(())
    })
}

/// Blocks until a request has ended, and returns how. After `TIDEWIRE_ERROR_TIMED_OUT` it goes on.
/// `value` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_request_wait(
    request: tidewire_request_t,
    timeout_us: u64,
    value: Option<&mut MaybeUninit<u64>>,
) -> tidewire_code_t {
    call(|| {
        out_optional(value, REQUESTS.get(request.id)?.wait(timeout_us)?);
        Ok(())
    })
}

/// Drops what is not posted of a request. Wait for it before using its memory for something else.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_request_cancel(request: tidewire_request_t) -> tidewire_code_t {
    call(|| Ok(REQUESTS.get(request.id)?.cancel()?))
}

/// Cancels a request unless it has ended, and frees its handle.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_request_free(request: tidewire_request_t) -> tidewire_code_t {
    call(|| Ok(REQUESTS.free(request.id, |work| _ = work.cancel())?))
}

/// Frees a request's handle, and lets it run on. The next flush reports a failure. While another
/// thread is in a call with the handle, it gives `TIDEWIRE_ERROR_BUSY`.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_request_detach(request: tidewire_request_t) -> tidewire_code_t {
    call(|| {
        if let AnyRequest::One(request) = REQUESTS.take(request.id)? {
            request.detach();
        }
        Ok(())
    })
}
