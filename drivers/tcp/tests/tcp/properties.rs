//! What holds for the parsers whatever the input. The fuzz target checks the same.

use tidewire_core::driver::HEADER_BYTES_MAX;
use tidewire_tcp::wire::{Address, Front, PAYLOAD_BYTES_MAX, Ticket};

/// Returns whether `bytes` parse as an address, a hello and a frame.
pub fn check(bytes: &[u8]) -> [bool; 3] {
    let address = Address::decode(bytes).ok().inspect(|address| {
        assert!(bytes.starts_with(&address.encode()));
        assert!(address.socket.port() != 0 && !address.socket.ip().is_unspecified());
    });
    let ticket = settled(bytes, Ticket::HELLO_BYTES, Ticket::from_hello)
        .inspect(|ticket| assert!(bytes.starts_with(&ticket.hello())));
    let front = settled(bytes, Front::BYTES_MAX, Front::decode).inspect(|front| {
        assert!(front.header.len() <= HEADER_BYTES_MAX && front.payload_bytes <= PAYLOAD_BYTES_MAX);
        let mut again = vec![0; front.length()];
        front.encode(&mut again);
        assert!(bytes.starts_with(&again));
    });
    [address.is_some(), ticket.is_some(), front.is_some()]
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
