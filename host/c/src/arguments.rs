//! What C points to: checked here, and then plain Rust values.

use crate::error::{CallError, Result};
use std::ffi::{CStr, c_char, c_void};
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::time::Duration;

/// A larger `size` was most likely never set.
const STRUCT_BYTES_MAX: usize = 4096;

/// A struct that later versions may add fields to.
///
/// # Safety
///
/// It begins with its size as a `usize`, and any bytes are a value of it.
pub(crate) unsafe trait Growable: Copy {}

/// Clears a place for a result, before anything is done that would be lost without one.
pub(crate) fn out<'a, T: Default>(
    place: Option<&'a mut MaybeUninit<T>>,
    name: &'static str,
) -> Result<&'a mut T> {
    Ok(place.ok_or(CallError::Null(name))?.write(T::default()))
}

/// Writes a result, if the caller has given a place for it.
pub(crate) fn out_optional<T>(place: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(place) = place {
        place.write(value);
    }
}

/// Converts a timeout. The largest is over half a million years, which serves as for ever.
pub(crate) const fn timeout(timeout_us: u64) -> Duration {
    Duration::from_micros(timeout_us)
}

/// The choice that C names by its number.
pub(crate) fn choose<T: Copy>(choices: &[T], number: u32, name: &'static str) -> Result<T> {
    choices.get(number as usize).copied().ok_or(CallError::Value(name, number.into()))
}

/// Refuses bits that this version does not know.
pub(crate) fn flags(bits: u32, known: u32, name: &'static str) -> Result<impl Fn(u32) -> bool> {
    let is_known = bits & !known == 0;
    is_known.then_some(move |flag| bits & flag != 0).ok_or(CallError::Value(name, bits.into()))
}

/// Checks that so many items can be there.
pub(crate) fn span<T>(start: *const T, count: usize, name: &'static str) -> Result<NonNull<[T]>> {
    let first = NonNull::new(start.cast_mut()).or((count == 0).then(NonNull::dangling));
    let first = first.ok_or(CallError::Null(name))?;
    let bytes = count.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes
        .and_then(|bytes| start.addr().checked_add(bytes))
        .ok_or(CallError::Length(name, count))?;
    Ok(NonNull::slice_from_raw_parts(first, count))
}

/// # Safety
///
/// `start` is null, or points to `count` items that last and do not change.
pub(crate) unsafe fn items<'a, T>(
    start: *const T,
    count: usize,
    name: &'static str,
) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { span(start, count, name)?.as_ref() })
}

/// # Safety
///
/// `start` is null, or points to a C string that lasts and does not change.
pub(crate) unsafe fn optional_text<'a>(
    start: *const c_char,
    name: &'static str,
) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    text.map(|text| text.to_str().map_err(|_| CallError::NotText(name))).transpose()
}

/// # Safety
///
/// As for [`optional_text`].
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &'static str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    unsafe { optional_text(start, name) }?.ok_or(CallError::Null(name))
}

/// # Safety
///
/// `start` is null, or points to a `usize`.
unsafe fn size<T: Growable>(start: *const T, name: &'static str) -> Result<usize> {
    // SAFETY: the caller's promise.
    let size = *unsafe { start.cast::<usize>().as_ref() }.ok_or(CallError::Null(name))?;
    let is_whole = (1..=STRUCT_BYTES_MAX).contains(&size) && size.is_multiple_of(align_of::<T>());
    is_whole.then_some(size).ok_or(CallError::Size(name, size))
}

/// Reads a struct of any version. Fields that it lacks are zero, and so are all if it is null.
/// Fields that this version lacks must be zero.
///
/// # Safety
///
/// `start` is null, or points to as many bytes as its size says.
pub(crate) unsafe fn read<T: Growable>(start: *const T, name: &'static str) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    if !start.is_null() {
        // SAFETY: the caller's promise. Padding is copied, and only what follows it is looked at.
        let unknown = unsafe {
            let (size, start) = (size(start, name)?, start.cast::<u8>());
            let known = size.min(size_of::<T>());
            start.copy_to_nonoverlapping(value.as_mut_ptr().cast(), known);
            std::slice::from_raw_parts(start.add(known), size - known)
        };
        if unknown.iter().any(|&byte| byte != 0) {
            return Err(CallError::Newer(name));
        }
    }
    // SAFETY: any bytes are a value of a growable struct.
    Ok(unsafe { value.assume_init() })
}

/// # Safety
///
/// As for [`read`].
pub(crate) unsafe fn read_required<T: Growable>(start: *const T, name: &'static str) -> Result<T> {
    // SAFETY: the caller's promise.
    if start.is_null() { Err(CallError::Null(name)) } else { unsafe { read(start, name) } }
}

/// A caller's struct of any version, to be filled.
pub(crate) struct OutStruct<T> {
    start: *mut u8,
    size: usize,
    of: PhantomData<T>,
}

impl<T: Growable> OutStruct<T> {
    /// # Safety
    ///
    /// `start` is null, or points to as many writable bytes as its size says, which outlast this.
    pub unsafe fn new(start: *mut T, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { size: unsafe { size(start, name) }?, start: start.cast(), of: PhantomData })
    }

    pub const fn size(&self) -> usize {
        self.size
    }

    /// Writes all but the size. Fields that this version lacks become zero.
    pub fn fill(self, value: T) {
        let known = self.size.min(size_of::<T>());
        // SAFETY: all writes are within the `size` bytes that `new` was promised, which hold a `usize`.
        unsafe {
            self.start.copy_from_nonoverlapping((&raw const value).cast(), known);
            self.start.add(known).write_bytes(0, self.size - known);
            self.start.cast::<usize>().write(self.size);
        }
    }
}

/// A caller's buffer for bytes or text.
pub(crate) struct OutputBuffer<'a> {
    room: &'a mut [MaybeUninit<u8>],
    length: Option<&'a mut MaybeUninit<usize>>,
}

impl<'a> OutputBuffer<'a> {
    /// # Safety
    ///
    /// `start` is null, or points to `capacity` writable bytes that outlast this.
    pub unsafe fn new(
        start: *mut c_void,
        capacity: usize,
        length: Option<&'a mut MaybeUninit<usize>>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self { room: unsafe { span(start.cast(), capacity, "buffer")?.as_mut() }, length })
    }

    pub fn give_bytes(self, bytes: &[u8]) -> Result<()> {
        self.give(bytes, b"")
    }

    pub fn give_text(self, text: impl fmt::Display) -> Result<()> {
        self.give(text.to_string().as_bytes(), b"\0")
    }

    fn give(self, bytes: &[u8], end: &[u8]) -> Result<()> {
        out_optional(self.length, bytes.len());
        let (needed, capacity) = (bytes.len() + end.len(), self.room.len());
        let room = self.room.get_mut(..needed).ok_or(CallError::TooSmall { needed, capacity })?;
        room.iter_mut().zip(bytes.iter().chain(end)).for_each(|(to, &byte)| _ = to.write(byte));
        Ok(())
    }
}

/// As much of a text as fits, as a C string, without allocating.
pub(crate) fn clip<const BYTES: usize>(text: impl fmt::Display) -> [c_char; BYTES] {
    struct Rest<'a>(&'a mut [c_char]);

    impl Write for Rest<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.chars().try_for_each(|char| self.write_char(char))
        }

        fn write_char(&mut self, char: char) -> fmt::Result {
            let (char, mut bytes) = (if char == '\0' { ' ' } else { char }, [0; 4]);
            let bytes = char.encode_utf8(&mut bytes).bytes();
            let room = self.0.split_off_mut(..bytes.len()).ok_or(fmt::Error)?;
            room.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte as c_char);
            Ok(())
        }
    }

    let mut clipped = [0; BYTES];
    _ = write!(Rest(&mut clipped[..BYTES - 1]), "{text}");
    clipped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipped_text_is_whole_characters_and_one_nul() {
        assert_eq!(clip::<5>("a\0bé!").map(|byte| byte.to_ne_bytes()[0]), *b"a b\0\0");
    }
}
