//! Whether a bare address leads to memory of the host.

use crate::{Error, Result};
use std::ptr::{NonNull, with_exposed_provenance_mut};

/// The range, if this process has mapped all of it.
pub(crate) fn mapped(address: u64, length: u64) -> Result<NonNull<[u8]>> {
    let reason = || "this process has not mapped all of them, and no CUDA GPU has them".into();
    let refusal = || Error::BadPointer { address, length, reason: reason() };
    let start = NonNull::new(with_exposed_provenance_mut::<u8>(address as usize));
    let fits = address.checked_add(length).is_some_and(|end| isize::try_from(end).is_ok());
    let start = start.filter(|_| fits).ok_or_else(refusal)?;
    // SAFETY: with this flag, Linux only looks the range up.
    let is_mapped = unsafe {
        let offset = address as usize % rustix::param::page_size();
        let page = start.as_ptr().wrapping_sub(offset).cast();
        length == 0 || libc::msync(page, offset + length as usize, libc::MS_ASYNC) == 0
    };
    is_mapped.then(|| NonNull::slice_from_raw_parts(start, length as usize)).ok_or_else(refusal)
}
