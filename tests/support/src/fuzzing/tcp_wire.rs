//! What holds for the tcp driver's parsers, whatever the input.

use tidewire_channel::lane::tcp::{Front, PAYLOAD_BYTES_MAX, Ticket};
use tidewire_core::driver::HEADER_BYTES_MAX;

/// Returns whether `bytes` parse as a ticket and as a frame.
pub fn check(bytes: &[u8]) -> [bool; 2] {
    let ticket = settled(bytes, Ticket::BYTES, Ticket::decode)
        .inspect(|ticket| assert!(bytes.starts_with(&ticket.encode())));
    let front = settled(bytes, Front::BYTES_MAX, Front::decode).inspect(|front| {
        assert!(front.header.len() <= HEADER_BYTES_MAX && front.payload_bytes <= PAYLOAD_BYTES_MAX);
        let mut again = vec![0; front.length()];
        front.encode(&mut again);
        assert!(bytes.starts_with(&again));
    });
    [ticket.is_some(), front.is_some()]
}

/// Feeds a stream's parser byte by byte. It must decide within `bytes_max`, and never think again.
fn settled<'a, T: PartialEq, E: PartialEq>(
    bytes: &'a [u8],
    bytes_max: usize,
    parse: fn(&'a [u8]) -> Result<Option<T>, E>,
) -> Option<T> {
    let whole = parse(bytes);
    let mut is_decided = false;
    for length in 0..=bytes.len().min(2 * bytes_max) {
        let part = parse(&bytes[..length]);
        is_decided |= part != Ok(None) || length == bytes_max;
        assert!(!is_decided || part == whole && part != Ok(None), "at {length} bytes");
    }
    whole.ok().flatten()
}
