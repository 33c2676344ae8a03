//! Checks of what C points to. Each takes the sentence that says what is wrong with a bad pointer.

use crate::code::tw_code_t::{
    TW_ERROR_INVALID, TW_ERROR_MISALIGNED, TW_ERROR_NULL, TW_OK, TW_PENDING,
};
use crate::code::{CallError, tw_code_t};
use core::ffi::{CStr, c_char};
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// A pointer that is not null, and is aligned for `T`.
pub(crate) fn pointer<T>(
    pointer: *const T,
    complaint: &'static str,
) -> Result<NonNull<T>, CallError> {
    match NonNull::new(pointer.cast_mut()) {
        None => Err(CallError::Argument(TW_ERROR_NULL, complaint)),
        Some(pointer) if !pointer.is_aligned() => {
            Err(CallError::Argument(TW_ERROR_MISALIGNED, complaint))
        }
        Some(pointer) => Ok(pointer),
    }
}

/// Where a call's result goes. It is checked before the call changes anything.
pub(crate) unsafe fn output<'a, T>(place: *mut T) -> Result<&'a mut MaybeUninit<T>, CallError> {
    let place = pointer(place, "the pointer for the result is null or misaligned")?;
    // SAFETY: the library's contract.
    Ok(unsafe { place.cast().as_mut() })
}

/// The same for a result that the caller may do without.
pub(crate) unsafe fn optional_output<'a, T>(
    place: *mut T,
) -> Result<Option<&'a mut MaybeUninit<T>>, CallError> {
    // SAFETY: the library's contract.
    (!place.is_null()).then(|| unsafe { output(place) }).transpose()
}

/// Checks the place for a result, and only then makes that.
pub(crate) unsafe fn give<T>(
    place: *mut T,
    make: impl FnOnce() -> Result<T, CallError>,
) -> Result<tw_code_t, CallError> {
    // SAFETY: the library's contract.
    unsafe { give_if_any(place, || make().map(Some)) }
}

/// The same for a result that may not be there yet, which is `TW_PENDING`.
pub(crate) unsafe fn give_if_any<T>(
    place: *mut T,
    make: impl FnOnce() -> Result<Option<T>, CallError>,
) -> Result<tw_code_t, CallError> {
    // SAFETY: the library's contract.
    let place = unsafe { output(place) }?;
    Ok(make()?.map(|value| place.write(value)).map_or(TW_PENDING, |_| TW_OK))
}

/// The code of a call that has no result.
pub(crate) fn done(result: Result<(), impl Into<CallError>>) -> Result<tw_code_t, CallError> {
    result.map(|()| TW_OK).map_err(Into::into)
}

/// The `length` items at `start`, which may be null if there are none.
pub(crate) unsafe fn items<'a, T>(
    start: *const T,
    length: usize,
    complaint: &'static str,
) -> Result<&'a [T], CallError> {
    // SAFETY: the library's contract.
    Ok(unsafe { range(start, length, complaint)?.as_ref() })
}

/// Bytes that a call may fill.
pub(crate) unsafe fn room<'a>(
    start: *mut u8,
    length: usize,
    complaint: &'static str,
) -> Result<&'a mut [MaybeUninit<u8>], CallError> {
    // SAFETY: the library's contract.
    Ok(unsafe { range(start.cast::<MaybeUninit<u8>>(), length, complaint)?.as_mut() })
}

fn range<T>(
    start: *const T,
    length: usize,
    complaint: &'static str,
) -> Result<NonNull<[T]>, CallError> {
    let start = if length == 0 { NonNull::dangling() } else { pointer(start, complaint)? };
    let bytes = length.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    match bytes.and_then(|bytes| start.addr().checked_add(bytes)) {
        Some(_) => Ok(NonNull::slice_from_raw_parts(start, length)),
        None => Err(CallError::Argument(
            TW_ERROR_INVALID,
            "a length reaches beyond the end of the address space",
        )),
    }
}

/// The bytes of a text, without its NUL.
pub(crate) unsafe fn text<'a>(
    start: *const c_char,
    complaint: &'static str,
) -> Result<&'a [u8], CallError> {
    // SAFETY: the library's contract.
    Ok(unsafe { CStr::from_ptr(pointer(start, complaint)?.as_ptr()) }.to_bytes())
}

/// Fills a caller's buffer with as much of a text as fits, and always ends that with a NUL.
pub(crate) struct TextBuffer<'a> {
    free: &'a mut [MaybeUninit<u8>],
}

impl TextBuffer<'_> {
    /// A null buffer takes nothing.
    pub unsafe fn new(start: *mut c_char, capacity: usize) -> Self {
        // SAFETY: the library's contract.
        Self { free: unsafe { room(start.cast(), capacity, "") }.unwrap_or_default() }
    }
}

impl fmt::Write for TextBuffer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let count = text.len().min(self.free.len().saturating_sub(1));
        let filled = self.free.split_off_mut(..count).unwrap_or_default();
        filled.iter_mut().zip(text.bytes()).for_each(|(to, from)| _ = to.write(from));
        self.free.first_mut().ok_or(fmt::Error)?.write(0);
        if count == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
