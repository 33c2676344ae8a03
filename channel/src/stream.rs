//! The byte stream that an embedder supplies.

use heapless::VecView;

/// A reliable byte stream in both directions, such as a TCP connection, a serial port or a pair of rings in shared
/// memory. No call waits. Dropping a stream closes it.
pub trait Stream {
    /// Fills the start of `into`, which is not empty. Returns how many bytes that was, or 0 if none have arrived.
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed>;

    /// Sends the start of `from`, which is not empty. Returns how many bytes that was, or 0 if there is no room now.
    fn write(&mut self, from: &[u8]) -> Result<usize, Closed>;
}

/// The stream has ended, or could not be connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stream has ended")]
pub struct Closed;

/// Sends as much of `buffer` as the stream takes, and removes that from its front. Returns how many bytes that was.
pub fn drain(buffer: &mut VecView<u8>, stream: &mut dyn Stream) -> Result<usize, Closed> {
    let mut sent = 0;
    while let Some(rest @ [_, ..]) = buffer.get(sent..) {
        match stream.write(rest)? {
            0 => break,
            count => sent += count.min(rest.len()),
        }
    }
    if sent > 0 {
        buffer.copy_within(sent.., 0);
        buffer.truncate(buffer.len() - sent);
    }
    Ok(sent)
}
