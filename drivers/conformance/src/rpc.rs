//! The remote procedure calls between the two processes of an [`Apart`](crate::Apart).

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use tidewire_core::driver::{Cause, Received, Refusal};
use tidewire_core::memory::Atomic;

use crate::allocator::{note_allocations, uncounted};

/// The first word of a call says what it asks for. The server's `match` on these shows the other
/// words.
pub mod call {
    pub const REGISTER: u64 = 0;
    pub const DEREGISTER: u64 = 1;
    pub const LOAD: u64 = 2;
    pub const STORE: u64 = 3;
    pub const APPLY: u64 = 4;
    pub const OPEN: u64 = 5;
    pub const CONNECT: u64 = 6;
    pub const CLOSE: u64 = 7;
    pub const IMPORT: u64 = 8;
    pub const POST: u64 = 9;
    pub const RING: u64 = 10;
    pub const POLL: u64 = 11;
    pub const MESSAGE: u64 = 12;
    pub const RECEIVE: u64 = 13;
    pub const ARM: u64 = 14;
}

/// The kinds of work, of destination and of event.
pub mod kind {
    pub const WRITE: u64 = 0;
    pub const WRITE_INLINE: u64 = 1;
    pub const READ: u64 = 2;
    pub const ATOMIC: u64 = 3;
    pub const PROBE: u64 = 4;
    pub const BYTES: u64 = 5;
    pub const REGION: u64 = 6;
    pub const DISCARD: u64 = 7;
    pub const FINISHED: u64 = 8;
    pub const FAILED: u64 = 9;
    pub const MESSAGE: u64 = 10;
}

/// A result or a cause travels as its index in one of these lists.
pub const POSTED: [Result<(), Refusal>; 3] = [Ok(()), Err(Refusal::Full), Err(Refusal::Fault)];
pub const RECEIVED: [Received; 3] = [Received::Whole, Received::Partial, Received::Fault];
pub const CAUSES: [Cause; 11] = [
    Cause::RemoteAccess,
    Cause::RemoteRequest,
    Cause::RemoteOperation,
    Cause::LocalAccess,
    Cause::LocalLength,
    Cause::LocalOperation,
    Cause::RetriesExceeded,
    Cause::ReceiverNotReady,
    Cause::BadResponse,
    Cause::Stopped,
    Cause::Device,
];

pub fn place<T: PartialEq>(list: &[T], item: &T) -> u64 {
    list.iter().position(|other| other == item).expect("the list is complete") as u64
}

pub const fn atomic_words(atomic: Atomic) -> [u64; 3] {
    match atomic {
        Atomic::FetchAdd(addend) => [0, addend, 0],
        Atomic::CompareSwap { expected, desired } => [1, expected, desired],
    }
}

pub fn atomic(words: &[u64]) -> Atomic {
    match *words {
        [0, addend, _] => Atomic::FetchAdd(addend),
        [1, expected, desired] => Atomic::CompareSwap { expected, desired },
        _ => unreachable!("{words:?} is no atomic"),
    }
}

/// A call or its answer.
#[derive(Default)]
pub struct RpcMessage {
    pub words: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl RpcMessage {
    pub fn new(words: &[u64], bytes: &[u8]) -> Self {
        Self { words: words.into(), bytes: bytes.into() }
    }
}

#[derive(Clone)]
pub struct RpcChannel(Arc<UnixStream>);

impl RpcChannel {
    pub fn new(stream: UnixStream) -> Self {
        Self(Arc::new(stream))
    }

    pub fn send(&self, message: &RpcMessage) -> io::Result<()> {
        let counts = [message.words.len() as u64, message.bytes.len() as u64];
        let mut all: Vec<_> =
            counts.iter().chain(&message.words).flat_map(|word| word.to_ne_bytes()).collect();
        all.extend_from_slice(&message.bytes);
        (&*self.0).write_all(&all)
    }

    pub fn receive(&self) -> io::Result<RpcMessage> {
        let bytes = |count| {
            let mut bytes = vec![0; count as usize];
            (&*self.0).read_exact(&mut bytes).map(|()| bytes)
        };
        let words = |count: u64| -> io::Result<Vec<_>> {
            Ok(bytes(8 * count)?.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
        };
        let counts = words(2)?;
        Ok(RpcMessage { words: words(counts[0])?, bytes: bytes(counts[1])? })
    }
}

/// Makes a call, and waits for its answer. What the far rail allocates meanwhile counts as this
/// thread's, and the call's own allocations do not.
pub(crate) fn remote_call(
    channel: &RpcChannel,
    message: impl FnOnce() -> RpcMessage,
) -> RpcMessage {
    let answer = uncounted(|| channel.send(&message()).and_then(|()| channel.receive()));
    let mut answer = answer.expect("the far process answers");
    note_allocations(answer.words.pop().expect("an answer ends with a count"));
    answer
}
