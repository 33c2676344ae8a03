//! What an engine needs of the machine that it runs on.

use core::net::SocketAddr;
use tidewire_channel::Stream;

/// The clock, random bytes, and streams to peers. No call may wait.
pub trait Board {
    /// A connection to a peer. Each endpoint has one for its control channel, and each lane of
    /// [`Streams`](crate::Streams) has another.
    type Stream: Stream;

    /// Microseconds on any clock that does not go back.
    fn now_us(&mut self) -> u64;

    /// Fills `bytes` from a source that peers cannot predict. Ids, secrets and nonces come from it.
    fn fill_random(&mut self, bytes: &mut [u8]);

    /// Begins a new stream to a peer's listener, unless there is none to be had. The stream moves no bytes until it is
    /// connected. A board whose streams are wired to one peer, as serial ports are, ignores `listener`.
    fn dial(&mut self, listener: SocketAddr) -> Option<Self::Stream>;

    /// Takes a stream that a peer has begun. By default the engine cannot be called.
    fn accept(&mut self) -> Option<Self::Stream> {
        None
    }

    /// Called between two idle turns of a call that waits. It may yield the processor for a moment.
    fn pause(&mut self) {
        core::hint::spin_loop();
    }
}

pub(crate) fn random<const N: usize>(board: &mut impl Board) -> [u8; N] {
    let mut bytes = [0; N];
    board.fill_random(&mut bytes);
    bytes
}
