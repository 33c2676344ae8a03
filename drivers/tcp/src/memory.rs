//! Memory that the kernel can copy to and from.

use std::ptr::NonNull;

use tidewire_core::memory::{Fault, Memory};

/// A region's memory, which may let sockets reach its bytes with no copy in between.
///
/// # Safety
///
/// The range that [`raw`](Self::raw) gives must hold the bytes that [`Memory`] reaches, from offset
/// 0. The kernel must be free to read it, and to write it if it is ever a destination, for as long as
/// the value or any clone of it lives, or until [`Tcp::withdraw`](crate::Tcp::withdraw) has been called
/// for it and it is used no more.
pub unsafe trait Direct: Memory + Clone {
    /// All the bytes, if the CPU can address them. If not, they go through [`Memory::read`] and
    /// [`Memory::write`].
    fn raw(&self) -> Option<NonNull<[u8]>>;
}

/// The address of `length` bytes at `offset`, if the memory has addresses.
pub(crate) fn locate(
    memory: &impl Direct,
    offset: u64,
    length: usize,
) -> Result<Option<*mut u8>, Fault> {
    let Some(raw) = memory.raw() else { return Ok(None) };
    let is_inside = offset.checked_add(length as u64).is_some_and(|end| end <= raw.len() as u64);
    let start = raw.cast::<u8>().as_ptr().wrapping_add(offset as usize);
    if is_inside { Ok(Some(start)) } else { Err(Fault) }
}
