//! Operations, their order, and their ends.

use crate::arguments::{done, give, give_if_any, items, optional_output};
use crate::code::tw_code_t::{TW_OK, TW_PENDING};
use crate::code::{failure_code, tw_code_t};
use crate::endpoint::tw_endpoint_t;
use crate::engine::{call, tw_engine_t};
use crate::region::{tw_region_t, tw_remote_t};
use core::ffi::c_void;
use tidewire_embedded::{Atomic, Operation, RequestId};

/// The longest notification, in bytes.
pub const TW_NOTIFICATION_BYTES_MAX: usize = 1024;
const _: () = assert!(TW_NOTIFICATION_BYTES_MAX == tidewire_core::NOTIFICATION_BYTES_MAX);

/// An operation, a notification or a flush. It holds a slot until its completion has been taken.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_request_t {
    /// Equal for the same request.
    pub bits: u64,
}

impl tw_request_t {
    const fn of(id: RequestId) -> Self {
        Self { bits: id.to_bits() }
    }

    const fn id(self) -> RequestId {
        RequestId::from_bits(self.bits)
    }
}

/// How a request has ended.
#[repr(C)]
pub struct tw_completion_t {
    /// The request, whose handle is stale from now on.
    pub request: tw_request_t,
    /// `TW_OK`, or one of the `TW_FAILED_` codes.
    pub code: tw_code_t,
    /// What an atomic has found, and else 0.
    pub value: u64,
}

unsafe fn submit(
    engine: *mut tw_engine_t,
    operation: Operation,
    request: *mut tw_request_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| match request.is_null() {
            true => done(engine.worker().submit_silent(operation)),
            false => give(request, || Ok(tw_request_t::of(engine.worker().submit(operation)?))),
        })
    }
}

/// Copies `length` local bytes to the peer. Leave them alone until the put has ended. Its completion says that the peer
/// has acknowledged it, and a flush that it is in the peer's memory.
///
/// If `request` is null, the operation is silent: it has no completion, and the next flush tells how it has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_put(
    engine: *mut tw_engine_t,
    from: tw_region_t,
    from_offset: u64,
    to: tw_remote_t,
    to_offset: u64,
    length: u64,
    request: *mut tw_request_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        submit(
            engine,
            Operation::Put(from.id().slice(from_offset, length), to.id().at(to_offset)),
            request,
        )
    }
}

/// Fills `length` local bytes from the peer. `request` is optional, as for `tw_put`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_get(
    engine: *mut tw_engine_t,
    into: tw_region_t,
    into_offset: u64,
    from: tw_remote_t,
    from_offset: u64,
    length: u64,
    request: *mut tw_request_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        submit(
            engine,
            Operation::Get(into.id().slice(into_offset, length), from.id().at(from_offset)),
            request,
        )
    }
}

/// Adds to an aligned 64-bit word at the peer. The completion has its old value. `request` is optional, as for `tw_put`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_fetch_add(
    engine: *mut tw_engine_t,
    remote: tw_remote_t,
    offset: u64,
    addend: u64,
    request: *mut tw_request_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        submit(engine, Operation::Atomic(remote.id().at(offset), Atomic::FetchAdd(addend)), request)
    }
}

/// Replaces such a word if it has the expected value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_compare_swap(
    engine: *mut tw_engine_t,
    remote: tw_remote_t,
    offset: u64,
    expected: u64,
    desired: u64,
    request: *mut tw_request_t,
) -> tw_code_t {
    let operation =
        Operation::Atomic(remote.id().at(offset), Atomic::CompareSwap { expected, desired });
    // SAFETY: the library's contract.
    unsafe { submit(engine, operation, request) }
}

/// Sends a copy of up to `TW_NOTIFICATION_BYTES_MAX` bytes to the peer's application. Notifications arrive once and in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_notify(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    bytes: *const c_void,
    length: usize,
    request: *mut tw_request_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let bytes = items(bytes.cast(), length, "`bytes` is null")?;
            give(request, || Ok(tw_request_t::of(engine.worker().notify(endpoint.id(), bytes)?)))
        })
    }
}

/// Orders the endpoint's work, without waiting: nothing submitted after this takes effect at the peer before all that
/// was submitted before it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_fence(engine: *mut tw_engine_t, endpoint: tw_endpoint_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().fence(endpoint.id()))) }
}

/// Starts a request that ends when all earlier work of the endpoint has ended and is in the peer's memory. It fails if
/// anything has failed since the flush before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_flush(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    request: *mut tw_request_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give(request, || Ok(tw_request_t::of(engine.worker().flush(endpoint.id())?)))
        })
    }
}

/// Declares that the application knows of the endpoint's failed and cancelled requests, so that work behind later fences
/// runs again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_acknowledge(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().acknowledge(endpoint.id()))) }
}

/// Drops what has not been posted of a request. It still gets its completion.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_cancel(engine: *mut tw_engine_t, request: tw_request_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().cancel(request.id()))) }
}

/// Takes the completion of a request and returns its code, or returns `TW_PENDING`. The optional `value` gets what an
/// atomic has found.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_test(
    engine: *mut tw_engine_t,
    request: tw_request_t,
    value: *mut u64,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let value = optional_output(value)?;
            let Some(completion) = engine.worker().completion_of(request.id())? else {
                return Ok(TW_PENDING);
            };
            done(completion.result.map(|found| _ = value.map(|value| value.write(found))))
        })
    }
}

/// Takes turns until a request has ended, and then does as `tw_test`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_wait(
    engine: *mut tw_engine_t,
    request: tw_request_t,
    timeout_us: u64,
    value: *mut u64,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let value = optional_output(value)?;
            done(
                engine
                    .wait(request.id(), timeout_us)
                    .map(|found| _ = value.map(|value| value.write(found))),
            )
        })
    }
}

/// Takes the completion of the request that has ended first, or returns `TW_PENDING`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_next_completion(
    engine: *mut tw_engine_t,
    completion: *mut tw_completion_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give_if_any(completion, || {
                Ok(engine.worker().completion().map(|it| tw_completion_t {
                    request: tw_request_t::of(it.request),
                    code: it.result.map_or_else(failure_code, |_| TW_OK),
                    value: it.result.unwrap_or(0),
                }))
            })
        })
    }
}
