//! PCI addresses, of NICs and of other devices alike.

use std::fmt;
use std::str::FromStr;

/// A PCI function, such as `0000:3b:00.0`. Addresses sort in the order of the bus.
///
/// It is read in either case, with a domain of up to eight digits or with none, as GPU libraries and
/// `lspci` print it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub(crate) domain: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

/// Text that is not a [`PciAddress`]. Its own message quotes none of the text, which might hold a secret.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("the text is not {}", Self::EXPECTED)]
pub struct BadPciAddress(String);

impl BadPciAddress {
    /// What the text should have been.
    pub const EXPECTED: &str = "a PCI address such as 0000:3b:00.0";

    /// The text that was refused.
    pub fn text(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for BadPciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("BadPciAddress").finish_non_exhaustive()
    }
}

impl FromStr for PciAddress {
    type Err = BadPciAddress;

    fn from_str(text: &str) -> Result<Self, BadPciAddress> {
        let number = |digits: &str, max: u32| {
            let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|&number| is_plain && number <= max)
        };
        let read = || {
            let (rest, function) = text.trim().rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            Some(Self {
                domain: number(domain, u32::MAX)?,
                bus: number(bus, 0xff)? as u8,
                device: number(device, 0x1f)? as u8,
                function: number(function, 7)? as u8,
            })
        };
        read().ok_or_else(|| BadPciAddress(text.into()))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(out, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_tools_print_it_and_other_text_is_refused() {
        for text in ["0000:3b:00.1", "00000000:3B:00.1", " 3b:00.1\n"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:3b:00.1");
        }
        for text in ["", "3b:00", "3b:20.0", "3b:00.8", "100:00.0", "+0:3b:00.0", "../3b:00.0"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
