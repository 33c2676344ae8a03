//! What a peer needs to reach a region.

use crate::Error;
use std::fmt;
use std::str::FromStr;
use tidewire_channel::address::strip_tag;
use tidewire_channel::names::bundle;

const TAG: &str = "twr:";

/// Describes one region to peers: its owner, length, rights and keys.
///
/// Whoever holds it and is connected to the owner has those rights. It is checked when it is
/// [imported](crate::Worker::import). Its text form is `twr:` and its bytes in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Descriptor(Box<[u8]>);

impl Descriptor {
    /// Its binary form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// One descriptor for a region that several workers know, each by a descriptor of its own.
    pub(crate) fn bundle<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut bytes = Vec::new();
        bundle(parts.map(Self::as_bytes), |piece| bytes.extend_from_slice(piece));
        Self(bytes.into())
    }
}

impl From<&[u8]> for Descriptor {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{TAG}{}", hex::encode(&self.0))
    }
}

impl FromStr for Descriptor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = strip_tag(text.trim(), TAG).and_then(|digits| hex::decode(digits).ok());
        let expected = "a region descriptor: that is twr: and pairs of hexadecimal digits";
        bytes.map(|bytes| Self(bytes.into())).ok_or_else(|| Error::parse(text, expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_form_reads_back_and_other_text_is_refused() {
        let descriptor = Descriptor::from(&[0x54, 0xab][..]);
        assert_eq!(descriptor.to_string(), "twr:54ab");
        assert_eq!(" TWR:54AB\n".parse::<Descriptor>().unwrap(), descriptor);
        for text in ["54ab", "twr:54a", "twr:zz", "twé"] {
            assert!(text.parse::<Descriptor>().is_err(), "{text}");
        }
    }
}
