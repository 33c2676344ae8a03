//! The bytes that agents exchange. `docs/wire-format.md` has their layouts.

use crate::error::{BackendError, Result};
use tidewire::Address;

/// Reads what NIXL calls connection info: an engine's whole address, as text.
pub fn read_address(bytes: &[u8]) -> Result<Address> {
    // Another backend's bytes could be anything, so they are not quoted.
    let text = str::from_utf8(bytes).ok().filter(|text| text.starts_with("tw1://"));
    let text = text.ok_or_else(|| {
        BackendError::Metadata(
            "it has no Tidewire address, so check that both agents load this plug-in".into(),
        )
    })?;
    text.parse().map_err(|error: tidewire::Error| BackendError::Metadata(error.to_string()))
}

/// What every notification of an agent begins with, since the receiver need not know its sender.
pub fn signature(agent: &[u8]) -> Result<Vec<u8>> {
    let length = u16::try_from(agent.len())
        .map_err(|_| BackendError::Invalid("an agent's name has at most 65,535 bytes".into()))?;
    Ok([&length.to_le_bytes(), agent].concat())
}

/// The sender's name and the message.
pub fn read_notification(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_le_bytes(*length).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notification_keeps_its_layout() {
        assert_eq!(signature(b"decoder").unwrap(), b"\x07\0decoder");
        assert_eq!(read_notification(b"\x01\0ahi"), Some((&b"a"[..], &b"hi"[..])));
        assert_eq!(read_notification(b"\x02\0a"), None);
    }
}
