//! Local memory.

use crate::arguments::{OutputBuffer, items, out_optional, span, text};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, tidewire_engine_t};
use crate::error::{CallError, Result, call};
use crate::table::{BadHandle, HandleKind, HandleObject, Table};
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use tidewire::{Local, Region, Rights};
use tidewire_core::RegionId;

pub(crate) static REGIONS: Table<Region> = Table::new();

impl HandleObject for Region {
    const KIND: HandleKind = HandleKind::Region;

    fn alias(&self) -> Option<u64> {
        Some(self.all().region.to_bits())
    }
}

/// Peers may get from the region.
pub const TIDEWIRE_RIGHT_READ: u32 = 1;
/// Peers may put into it.
pub const TIDEWIRE_RIGHT_WRITE: u32 = 2;
/// Peers may apply atomics to it.
pub const TIDEWIRE_RIGHT_ATOMIC: u32 = 4;

/// Local memory that an engine knows.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_region_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

/// A range of a local region.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_range_t {
    /// The region.
    pub region: tidewire_region_t,
    /// Where the range starts in it.
    pub offset: u64,
    /// The number of bytes.
    pub length: u64,
}

impl tidewire_range_t {
    #[inline(always)]
    pub(crate) fn local(self) -> Result<Local, BadHandle> {
        let (region, _) = REGIONS.alias(self.region.id)?;
        Ok(RegionId::from_bits(region).slice(self.offset, self.length))
    }
}

pub(crate) fn rights(bits: u32) -> Result<Rights> {
    bits.try_into().ok().and_then(Rights::from_bits).ok_or(CallError::Value("rights", bits.into()))
}

/// Withdraws a region now, and frees its handle. While this engine's work uses the region, it gives
/// `TIDEWIRE_ERROR_BUSY` and the handle stays.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_deregister(region: tidewire_region_t) -> tidewire_code_t {
    call(|| {
        let held = REGIONS.get(region.id)?;
        ENGINES.get(held.owner)?.engine.deregister(&held)?;
        Ok(REGIONS.remove(region.id, |_| ())?)
    })
}

/// Frees a region's handle. The region is withdrawn within about a second of its last use, and only
/// `release` tells when.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_region_free(region: tidewire_region_t) -> tidewire_code_t {
    call(|| Ok(REGIONS.remove(region.id, |_| ())?))
}

/// Copies bytes out of a region. An aligned 8 bytes are read in one piece.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_region_read(
    region: tidewire_region_t,
    offset: u64,
    into: *mut c_void,
    length: usize,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract. The bytes are only written.
        let into = unsafe { span(into.cast(), length, "into")?.as_mut() };
        Ok(REGIONS.get(region.id)?.read(offset, into)?)
    })
}

/// Copies bytes into a region. An aligned 8 bytes are written in one piece.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_region_write(
    region: tidewire_region_t,
    offset: u64,
    from: *const c_void,
    length: usize,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let from = unsafe { items(from.cast(), length, "from") };
    call(|| Ok(REGIONS.get(region.id)?.write(offset, from?)?))
}

/// Gives the bytes that a peer needs to import a region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_region_descriptor(
    region: tidewire_region_t,
    buffer: *mut c_void,
    capacity: usize,
    length: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let buffer = unsafe { OutputBuffer::new(buffer, capacity, length) };
    call(|| Ok(buffer?.give_bytes(REGIONS.get(region.id)?.descriptor().as_bytes())?))
}

/// Gives a region's descriptor as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_region_descriptor_text(
    region: tidewire_region_t,
    buffer: *mut c_char,
    capacity: usize,
    length: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let buffer = unsafe { OutputBuffer::new(buffer.cast(), capacity, length) };
    call(|| Ok(buffer?.give_text(REGIONS.get(region.id)?.descriptor())?))
}

/// Lets peers find a region by a name of 1 to 255 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_publish(
    engine: tidewire_engine_t,
    name: *const c_char,
    region: tidewire_region_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let name = unsafe { text(name, "name") };
    call(|| Ok(ENGINES.get(engine.id)?.engine.publish(name?, &*REGIONS.get(region.id)?)?))
}

/// Takes a name back. `was_published` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_unpublish(
    engine: tidewire_engine_t,
    name: *const c_char,
    was_published: Option<&mut MaybeUninit<bool>>,
) -> tidewire_code_t {
    call(|| {
        // SAFETY: the crate's contract.
        let name = unsafe { text(name, "name") }?;
        out_optional(was_published, ENGINES.get(engine.id)?.engine.unpublish(name));
        Ok(())
    })
}
