//! Questions about a peer's regions, and their answers. A peer answers in order.

use crate::frame::{FRAME_BYTES_MAX, MESSAGE_HEADER_BYTES};
use tidewire_core::Error;
use tidewire_core::Reader;

/// The longest name of a region, in bytes.
pub const NAME_BYTES_MAX: usize = 255;
/// The longest descriptor that an answer has room for.
pub const ANSWER_BYTES_MAX: usize = FRAME_BYTES_MAX - MESSAGE_HEADER_BYTES;
/// The most questions that a side may have open. So many of the longest answers fit a host's log twice.
pub const QUESTIONS_MAX: usize = 32;

/// A question for a range of addresses begins with this byte, which no UTF-8 text has.
const BY_ADDRESS: u8 = 0xff;
/// A bundle of descriptors begins with these bytes.
const BUNDLE: &[u8] = b"Tb\x01";

/// What a peer is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question<'a> {
    /// The region that it has published under this name, which is UTF-8.
    Name(&'a [u8]),
    /// A region that it has offered, and that holds a whole range of its addresses.
    Range {
        /// Where the range begins.
        address: u64,
        /// Its length in bytes.
        length: u64,
    },
}

impl<'a> Question<'a> {
    /// The body of its message, unless the name is refused.
    pub fn encode(&self) -> Result<heapless::Vec<u8, NAME_BYTES_MAX>, Error> {
        let mut body = heapless::Vec::new();
        match *self {
            Self::Name(name) => {
                check_name(name)?;
                _ = body.extend_from_slice(name);
            }
            Self::Range { address, length } => {
                for field in [&[BY_ADDRESS][..], &address.to_le_bytes(), &length.to_le_bytes()] {
                    _ = body.extend_from_slice(field);
                }
            }
        }
        Ok(body)
    }

    /// Reads the body of a message. One that is cut short still needs an answer, which is empty.
    pub fn decode(body: &'a [u8]) -> Option<Self> {
        let [BY_ADDRESS, range @ ..] = body else { return Some(Self::Name(body)) };
        let reader = &mut Reader(range);
        Some(Self::Range { address: reader.get()?, length: reader.get()? })
    }
}

/// Refuses a name that no question can ask for.
pub const fn check_name(name: &[u8]) -> Result<(), Error> {
    match name {
        [BY_ADDRESS, ..] => Err(Error::Invalid("a region's name is UTF-8")),
        [_, ..] if name.len() <= NAME_BYTES_MAX => Ok(()),
        _ => Err(Error::Invalid("a region's name has 1 to 255 bytes")),
    }
}

/// Gives `put` one descriptor for a region that several workers know, each by a descriptor of its own.
pub fn bundle<'a>(descriptors: impl Iterator<Item = &'a [u8]>, mut put: impl FnMut(&[u8])) {
    put(BUNDLE);
    for descriptor in descriptors {
        put(&(descriptor.len() as u16).to_le_bytes());
        put(descriptor);
    }
}

/// The whole descriptors in a [`bundle`], or else `descriptor` itself.
pub fn unbundle(descriptor: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut bundled = descriptor.strip_prefix(BUNDLE);
    let mut plain = bundled.is_none().then_some(descriptor);
    core::iter::from_fn(move || {
        plain.take().or_else(|| {
            let (length, rest) = bundled?.split_first_chunk()?;
            let (part, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
            bundled = Some(rest);
            Some(part)
        })
    })
}

/// Has `import` try each descriptor of a [`bundle`], until one is of the worker at the other end.
pub fn import_bundled<T>(
    descriptor: &[u8],
    import: impl FnMut(&[u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut refusal = Error::BadDescriptor;
    for result in unbundle(descriptor).map(import) {
        match result {
            Err(foreign @ Error::ForeignDescriptor) => refusal = foreign,
            result => return result,
        }
    }
    Err(refusal)
}
