//! Local memory, its names, and the regions of peers.

use crate::arguments::{done, give, give_if_any, items, room, text};
use crate::code::tw_code_t::{TW_ERROR_NOT_PUBLISHED, TW_ERROR_TOO_SMALL, TW_OK};
use crate::code::{CallError, tw_code_t};
use crate::endpoint::tw_endpoint_t;
use crate::engine::{call, rings, tw_engine_t};
use core::ffi::{c_char, c_void};
use tidewire_channel::names::Question;
use tidewire_core::driver::{Driver, Native};
use tidewire_core::{AtomicDomain, RegionId, RemoteId, descriptor_bytes};
use tidewire_embedded::{Keys, Ram, Rights};

/// Peers may get from the region.
pub const TW_RIGHT_READ: u32 = 1;
/// Peers may put into it.
pub const TW_RIGHT_WRITE: u32 = 2;
/// Peers may apply atomics to it.
pub const TW_RIGHT_ATOMIC: u32 = 4;
/// A buffer of this size holds the descriptor of any of this engine's regions.
pub const TW_DESCRIPTOR_BYTES: usize = 74;

const _: () = assert!(TW_DESCRIPTOR_BYTES >= descriptor_bytes(1));
const _: () = assert!(
    TW_RIGHT_READ == Rights::READ.bits() as u32 && TW_RIGHT_WRITE == Rights::WRITE.bits() as u32
);
const _: () = assert!(TW_RIGHT_ATOMIC == Rights::ATOMIC.bits() as u32);

/// Local memory that the engine knows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_region_t {
    /// Equal for the same region.
    pub bits: u64,
}

impl tw_region_t {
    pub(crate) const fn id(self) -> RegionId {
        RegionId::from_bits(self.bits)
    }
}

/// A peer's region. It lasts until it is released, or its endpoint ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_remote_t {
    /// Equal for the same import.
    pub bits: u64,
}

impl tw_remote_t {
    const fn of(id: RemoteId) -> Self {
        Self { bits: id.to_bits() }
    }

    pub(crate) const fn id(self) -> RemoteId {
        RemoteId::from_bits(self.bits)
    }
}

/// How the mlx5 device knows a region.
#[repr(C)]
pub struct tw_keys_t {
    /// The address of its first byte. A device reuses keys, so give each registration addresses that no earlier one had.
    pub address: u64,
    /// The key for this side's work.
    pub local: u32,
    /// The key for peers' work.
    pub remote: u32,
}

/// Makes memory known, which must last until it is deregistered. `rights` has the `TW_RIGHT_` flags for peers.
///
/// `keys` is null for memory that no device reaches, whose bytes then travel in messages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_register(
    engine: *mut tw_engine_t,
    start: *mut c_void,
    length: usize,
    rights: u32,
    keys: *const tw_keys_t,
    region: *mut tw_region_t,
) -> tw_code_t {
    // SAFETY: the library's contract. The bytes are taken as cells, which C and the device may change at any time.
    unsafe {
        call(engine, &mut |engine| {
            let memory = Ram::new(items(start.cast(), length, "`start` is null")?);
            let rights = u8::try_from(rights).ok().and_then(Rights::from_bits);
            let mut info = memory.info(
                rights.ok_or(CallError::invalid("`rights` has a flag that is no TW_RIGHT_"))?,
            );
            let keys = items(keys, (!keys.is_null()).into(), "`keys` is misaligned")?.first();
            if let Some(keys) = keys {
                info.address = keys.address;
                if Driver::<Ram>::abilities(rings(engine)?).native.contains(Native::ATOMICS) {
                    info.atomics = AtomicDomain::Rail(0);
                }
            }
            let keys = keys.map(|&tw_keys_t { local, remote, .. }| Keys { local, remote });
            give(region, || {
                Ok(tw_region_t { bits: engine.register(memory, info, keys.as_slice())?.to_bits() })
            })
        })
    }
}

/// Forgets a region that no request uses, and its names. Peers' native work is refused only once the device has
/// dropped its keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_deregister(engine: *mut tw_engine_t, region: tw_region_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.deregister(region.id()).map(drop))) }
}

/// Lets every connected peer find a region by a name of 1 to 255 bytes. The name is not copied, and must last until it is
/// unpublished or the region is deregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_publish(
    engine: *mut tw_engine_t,
    name: *const c_char,
    region: tw_region_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.publish(text(name, NULL_NAME)?, region.id()))) }
}

/// Takes a name back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_unpublish(engine: *mut tw_engine_t, name: *const c_char) -> tw_code_t {
    let missing = CallError::Argument(
        TW_ERROR_NOT_PUBLISHED,
        "this engine has published no region of this name",
    );
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            engine.unpublish(text(name, NULL_NAME)?).then_some(TW_OK).ok_or(missing)
        })
    }
}

/// Writes the descriptor with which a peer can import a region, and sets `length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_describe(
    engine: *mut tw_engine_t,
    region: tw_region_t,
    buffer: *mut u8,
    capacity: usize,
    length: *mut usize,
) -> tw_code_t {
    let too_small = CallError::Argument(
        TW_ERROR_TOO_SMALL,
        "the buffer is too small: give it TW_DESCRIPTOR_BYTES",
    );
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give(length, || {
                let mut scratch = [0; TW_DESCRIPTOR_BYTES];
                let descriptor = engine.worker().describe(region.id(), &mut scratch)?;
                let buffer = room(buffer, capacity, "`buffer` is null")?
                    .get_mut(..descriptor.len())
                    .ok_or(too_small)?;
                buffer.iter_mut().zip(descriptor).for_each(|(to, from)| _ = to.write(*from));
                Ok(descriptor.len())
            })
        })
    }
}

/// Makes a region of a connected peer usable, from its descriptor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_import(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    descriptor: *const u8,
    length: usize,
    remote: *mut tw_remote_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let descriptor = items(descriptor, length, "`descriptor` is null")?;
            give(remote, || Ok(tw_remote_t::of(engine.import(endpoint.id(), descriptor)?)))
        })
    }
}

/// Asks a connected peer for the region that it has published under a name. This replaces the endpoint's earlier
/// look-up, if its result has not been taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_look_up(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    name: *const c_char,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            done(engine.look_up(endpoint.id(), Question::Name(text(name, NULL_NAME)?)))
        })
    }
}

/// Takes the region that the endpoint's look-up has imported. Returns `TW_PENDING` until the peer has answered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_lookup_result(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    remote: *mut tw_remote_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            give_if_any(remote, || Ok(engine.lookup_result(endpoint.id())?.map(tw_remote_t::of)))
        })
    }
}

/// Takes turns until the endpoint is connected and its peer has published `name`, and imports that region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_import_published(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    name: *const c_char,
    timeout_us: u64,
    remote: *mut tw_remote_t,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            let name = text(name, NULL_NAME)?;
            give(remote, || {
                Ok(tw_remote_t::of(engine.import_published(endpoint.id(), name, timeout_us)?))
            })
        })
    }
}

/// Forgets a peer's region that no request uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_release(engine: *mut tw_engine_t, remote: tw_remote_t) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe { call(engine, &mut |engine| done(engine.worker().release(remote.id()))) }
}

/// Cuts a region with keys and no rights into 2 to 64 bounce buffers, for good. Call it before connecting. Memory without
/// keys then travels through them, and not in messages of 1 KiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_set_bounce(
    engine: *mut tw_engine_t,
    region: tw_region_t,
    buffer_bytes: u32,
) -> tw_code_t {
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| done(engine.worker().set_bounce(region.id(), buffer_bytes)))
    }
}

/// Lets a connected endpoint reach its peer's unpinned regions by rendezvous. `outgoing` has only `TW_RIGHT_READ`, and
/// `incoming` only `TW_RIGHT_WRITE`. Each holds 2 to 64 bounce buffers. Deregister both when the endpoint has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_set_rendezvous_buffers(
    engine: *mut tw_engine_t,
    endpoint: tw_endpoint_t,
    outgoing: tw_region_t,
    incoming: tw_region_t,
) -> tw_code_t {
    let (endpoint, outgoing, incoming) = (endpoint.id(), outgoing.id(), incoming.id());
    // SAFETY: the library's contract.
    unsafe {
        call(engine, &mut |engine| {
            done(engine.worker().set_rendezvous_buffers(endpoint, outgoing, incoming))
        })
    }
}

const NULL_NAME: &str = "`name` is null";
