//! Memory that lives in the far process of an [`Apart`](crate::Apart).

use tidewire_core::memory::{Atomic, Fault, Memory};

use crate::rpc::{RpcChannel, RpcMessage, atomic_words, call, remote_call};

/// Memory in the far process.
pub(crate) struct FarMemory {
    pub channel: RpcChannel,
    pub number: u64,
}

impl FarMemory {
    /// Makes a call on the memory. The answer has a word if the access has worked, and none if it
    /// has faulted.
    fn access(&self, what: u64, words: &[u64], bytes: &[u8]) -> Result<RpcMessage, Fault> {
        let answer = remote_call(&self.channel, || {
            RpcMessage::new(&[&[what, self.number], words].concat(), bytes)
        });
        if answer.words.is_empty() { Err(Fault) } else { Ok(answer) }
    }
}

impl Memory for FarMemory {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        let answer = self.access(call::LOAD, &[offset, into.len() as u64], &[]);
        answer.map(|answer| into.copy_from_slice(&answer.bytes))
    }

    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault> {
        self.access(call::STORE, &[offset], from).map(drop)
    }

    fn apply(&self, offset: u64, atomic: Atomic) -> Result<u64, Fault> {
        let [form, first, second] = atomic_words(atomic);
        self.access(call::APPLY, &[offset, form, first, second], &[]).map(|it| it.words[0])
    }
}
