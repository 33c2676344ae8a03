//! Reading and writing fields in order.

/// A value with a fixed layout on the wire.
pub trait WireField: Sized {
    fn read(reader: &mut Reader) -> Option<Self>;
    fn write(self, writer: &mut Writer);
}

/// Takes little-endian fields from bytes that may hold anything, or be too few. The control channel and the drivers
/// read their formats with it too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The next field, or `None` if the bytes end before it does.
    pub fn get<T: WireField>(&mut self) -> Option<T> {
        T::read(self)
    }

    /// The next `length` bytes, or `None` if there are fewer.
    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// An integer of up to 8 bytes.
    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn number(&mut self, length: usize) -> Option<u64> {
        let mut word = [0; 8];
        word[..length].copy_from_slice(self.bytes(length)?);
        Some(u64::from_le_bytes(word))
    }
}

/// Appends fields to a buffer that the caller knows to be long enough.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Writer<'a> {
    pub const fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    pub fn put(&mut self, field: impl WireField) -> &mut Self {
        field.write(self);
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.buffer[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
        self
    }

    #[cfg_attr(for_speed, inline(always))]
    #[cfg_attr(not(for_speed), inline(never))]
    fn number(&mut self, value: u64, length: usize) {
        self.bytes(&value.to_le_bytes()[..length]);
    }

    pub fn finish(self) -> &'a [u8] {
        &self.buffer[..self.length]
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl WireField for $type {
            fn read(reader: &mut Reader) -> Option<Self> {
                reader.number(size_of::<Self>()).map(|value| value as Self)
            }

            fn write(self, writer: &mut Writer) {
                writer.number(self.into(), size_of::<Self>());
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

impl<const N: usize> WireField for [u8; N] {
    fn read(reader: &mut Reader) -> Option<Self> {
        reader.bytes(N)?.try_into().ok()
    }

    fn write(self, writer: &mut Writer) {
        writer.bytes(&self);
    }
}

/// Lays out a struct as its fields, in the order given.
macro_rules! record {
    ($type:ty { $($field:tt),* }) => {
        impl WireField for $type {
            fn read(reader: &mut Reader) -> Option<Self> {
                Some(Self { $($field: reader.get()?),* })
            }

            fn write(self, writer: &mut Writer) {
                $(writer.put(self.$field);)*
            }
        }
    };
}

/// Lays out a set of flags as its bits. Unknown bits are dropped on reading.
macro_rules! flag_field {
    ($type:ty) => {
        impl WireField for $type {
            fn read(reader: &mut Reader) -> Option<Self> {
                reader.get().map(Self::from_bits_truncate)
            }

            fn write(self, writer: &mut Writer) {
                writer.put(self.bits());
            }
        }
    };
}

pub(super) use record;

record!(crate::collections::Handle { 0 });
record!(crate::collections::Sequence { 0 });
record!(crate::driver::Fabric { 0 });
record!(crate::driver::Target { address, key });
record!(crate::id::WorkerId { 0 });
flag_field!(crate::driver::Native);
flag_field!(crate::memory::Rights);
flag_field!(crate::region::Traits);
flag_field!(super::CompletionFlags);
