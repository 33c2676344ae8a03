//! Connections to peers.

use crate::arguments::{TextBuffer, done, give, pointer, text};
use crate::code::tw_code_t::{TW_ERROR_TOO_SMALL, TW_OK, TW_PENDING};
use crate::code::{CallError, tw_code_t};
use crate::engine::{call, tw_engine_t};
use crate::platform::tw_socket_t;
use core::ffi::c_char;
use core::fmt::Write;
use tidewire_core::EndpointId;

/// A buffer of this size holds the text of any engine's address.
pub const TW_ADDRESS_BYTES: usize = 112;

/// A connection to one peer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_endpoint_t {
    /// Equal for the same endpoint.
    pub bits: u64,
}

impl tw_endpoint_t {
    pub(crate) const fn of(id: EndpointId) -> Self {
        Self { bits: id.to_bits() }
    }

    pub(crate) const fn id(self) -> EndpointId {
        EndpointId::from_bits(self.bits)
    }
}

/// Writes the address with which peers can call this engine, if streams to `listener` come out of the platform's
/// `accept`. It holds the engine's secret, so keep it like a password.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_address(
    engine: *mut tw_engine_t,
    listener: *const tw_socket_t,
    buffer: *mut c_char,
    capacity: usize,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let listener = pointer(listener, "`listener` is null or misaligned")?.read();
            let mut text = TextBuffer::new(pointer(buffer, "`buffer` is null")?.as_ptr(), capacity);
            let too_small = CallError::Argument(
                TW_ERROR_TOO_SMALL,
                "the buffer is too small: give it TW_ADDRESS_BYTES",
            );
            done(write!(text, "{}", engine.address(listener.into())).or(Err(too_small)))
        })
    }
}

/// Calls the peer at `address`, which is `tw1://IP:PORT/ID/SECRET` or `IP:PORT`. It does not wait for the connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_connect(
    engine: *mut tw_engine_t,
    address: *const c_char,
    endpoint: *mut tw_endpoint_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let address = str::from_utf8(text(address, "`address` is null")?);
            let address = address.or(Err(CallError::invalid("the address is not UTF-8")))?;
            give(endpoint, || Ok(tw_endpoint_t::of(engine.connect(address)?)))
        })
    }
}

/// Returns `TW_OK` if the endpoint takes work, and `TW_PENDING` while it is connecting or closing. Once it has ended,
/// this fails with the reason, until its slot is used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_endpoint_status(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            Ok(if engine.is_connected(endpoint.id())? { TW_OK } else { TW_PENDING })
        })
    }
}

/// Takes turns until the endpoint takes work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_wait_connected(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    timeout_us: u64,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.wait_connected(endpoint.id(), timeout_us))) }
}

/// Closes an endpoint once its work has ended and is in the peer's memory. It takes no new work meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_close(engine: *mut tw_engine_t, endpoint: tw_endpoint_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().close(endpoint.id()))) }
}

/// Closes an endpoint now. Its requests fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_abort(engine: *mut tw_engine_t, endpoint: tw_endpoint_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().abort(endpoint.id()))) }
}

/// Closes an endpoint now, and tells the peer that its access is revoked. Once it has ended, nothing of the peer's lands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_revoke(engine: *mut tw_engine_t, endpoint: tw_endpoint_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().revoke(endpoint.id()))) }
}

/// Takes turns until the endpoint has ended and its goodbye has been sent. It fails unless either side has closed the
/// endpoint in order, with no work lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_wait_closed(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    timeout_us: u64,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.wait_closed(endpoint.id(), timeout_us))) }
}
