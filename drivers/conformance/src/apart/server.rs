//! The far process.

use std::fmt::Display;

use tidewire_core::driver::{
    Destination, Driver, Event, LaneId, Payload, Setup, Span, Target, Work,
};
use tidewire_core::memory::{Memory, Rights};

use crate::rpc::{CAUSES, POSTED, RECEIVED, RpcChannel, RpcMessage, atomic, call, kind, place};
use crate::{HeapMemory, Posting, Registration, Rig, Side, allocations_during};

struct Server<R: Rig> {
    // The guards come first, so that they are dropped before the rig and the memory.
    guards: Vec<Option<R::Guard>>,
    rig: R,
    memories: Vec<HeapMemory>,
}

/// Answers calls until the near process closes the channel.
pub fn serve(rig: impl Rig, channel: &RpcChannel) {
    let mut server = Server { guards: Vec::new(), rig, memories: Vec::new() };
    while let Ok(RpcMessage { words, bytes }) = channel.receive() {
        let (mut answer, allocations) = match words[0] {
            call::POST.. => server.use_data_path(&words, bytes),
            _ => (server.prepare(&words, &bytes), 0),
        };
        answer.words.push(allocations);
        _ = channel.send(&answer);
    }
}

/// Encodes a result: one word and the bytes, or no word and the error's text.
fn outcome(result: Result<(u64, Vec<u8>), impl Display>) -> RpcMessage {
    match result {
        Ok((word, bytes)) => RpcMessage { words: vec![word], bytes },
        Err(error) => RpcMessage::new(&[], error.to_string().as_bytes()),
    }
}

impl<R: Rig> Server<R> {
    fn prepare(&mut self, words: &[u64], bytes: &[u8]) -> RpcMessage {
        let (subject, lane) = (words[1] as usize, LaneId(words[1] as u16));
        let fault = |_| "a fault";
        match (words[0], &words[2..]) {
            (call::REGISTER, &[rights]) => {
                let (memory, rights) =
                    (HeapMemory::new(subject), Rights::from_bits_retain(rights as u8));
                let Registration { address, keys, guard } =
                    self.rig.register(Side::Far, &memory, rights);
                let number = self.memories.len() as u64;
                self.memories.push(memory);
                self.guards.push(Some(guard));
                RpcMessage::new(&[number, address, keys.local.into(), keys.remote.into()], &[])
            }
            (call::DEREGISTER, []) => {
                self.guards[subject] = None;
                RpcMessage::default()
            }
            (call::LOAD, &[offset, length]) => {
                let mut into = vec![0; length as usize];
                let result = self.memories[subject].read(offset, &mut into);
                outcome(result.map(|()| (0, into)).map_err(fault))
            }
            (call::STORE, &[offset]) => {
                let result = self.memories[subject].write(offset, bytes);
                outcome(result.map(|()| (0, Vec::new())).map_err(fault))
            }
            (call::APPLY, [offset, update @ ..]) => {
                let result = self.memories[subject].apply(*offset, atomic(update));
                outcome(result.map(|old| (old, Vec::new())).map_err(fault))
            }
            (call::OPEN, []) => outcome(self.rig.far().open(lane).map(|it| (0, it.to_vec()))),
            (call::CONNECT, []) => {
                outcome(self.rig.far().connect(lane, bytes).map(|()| (0, Vec::new())))
            }
            (call::IMPORT, &[key, secret]) => {
                self.rig.far().import(lane, key as u32, secret);
                RpcMessage::default()
            }
            (call::CLOSE, []) => {
                self.rig.far().close(lane);
                RpcMessage::default()
            }
            _ => unreachable!("{words:?} is no call"),
        }
    }

    /// Makes a call on the data path. Returns the answer, and how often the rail has allocated for
    /// it.
    fn use_data_path(&mut self, words: &[u64], mut bytes: Vec<u8>) -> (RpcMessage, u64) {
        let (rail, memories) = (self.rig.far(), &self.memories[..]);
        let lane = LaneId(words.get(1).map_or(0, |&lane| lane as u16));
        let word = |(word, allocations)| (RpcMessage::new(&[word], &[]), allocations);
        match (words[0], words.get(2..).unwrap_or_default()) {
            (call::POST, [fenced, rest @ ..]) => {
                let work = work(rest, &bytes, memories);
                word(allocations_during(|| place(&POSTED, &rail.post(lane, work, *fenced == 1))))
            }
            (call::RING, []) => (RpcMessage::default(), allocations_during(|| rail.ring(lane)).1),
            (call::ARM, []) => word(allocations_during(|| rail.arm().into())),
            (call::POLL, []) => {
                let (event, allocations) = allocations_during(|| rail.poll());
                (event.map(describe).unwrap_or_default(), allocations)
            }
            (call::MESSAGE, []) => {
                let (message, allocations) = allocations_during(|| rail.message(lane));
                (RpcMessage::new(&[message.payload_bytes.into()], &message.header), allocations)
            }
            (call::RECEIVE, rest) => {
                let destination = match *rest {
                    [kind::BYTES] => Destination::Bytes(&mut bytes),
                    [kind::REGION, number, offset] => {
                        Destination::Region { memory: &memories[number as usize], offset }
                    }
                    _ => Destination::Discard,
                };
                let (received, allocations) =
                    allocations_during(|| rail.receive(lane, destination));
                (RpcMessage { words: vec![place(&RECEIVED, &received)], bytes }, allocations)
            }
            _ => unreachable!("{words:?} is no call"),
        }
    }
}

fn work<'a>(words: &[u64], bytes: &'a [u8], memories: &'a [HeapMemory]) -> Work<'a, HeapMemory> {
    let target = || Target { address: words[1], key: words[2] as u32 };
    let span = || Span { address: words[3], length: words[4] as u32, key: words[5] as u32 };
    match *words {
        [kind::WRITE, ..] => Work::Write { from: span(), to: target() },
        [kind::WRITE_INLINE, _, _, number, offset, length] => {
            let memory = &memories[number as usize];
            Work::WriteInline { memory, offset, length: length as u32, to: target() }
        }
        [kind::READ, ..] => Work::Read { from: target(), to: span() },
        [kind::ATOMIC, ..] => Work::Atomic { at: target(), atomic: atomic(&words[3..]) },
        [kind::PROBE] => Work::Probe,
        [kind::BYTES, header_bytes] => {
            let (header, payload) = bytes.split_at(header_bytes as usize);
            Work::Send { header, payload: Payload::Bytes(payload) }
        }
        [kind::REGION, number, offset, length] => {
            let (memory, length) = (&memories[number as usize], length as u32);
            Work::Send { header: bytes, payload: Payload::Region { memory, offset, length } }
        }
        _ => unreachable!("{words:?} is no work"),
    }
}

fn describe(event: Event) -> RpcMessage {
    let words = match event {
        Event::Finished { lane, count, value } => {
            vec![kind::FINISHED, lane.0.into(), count.into(), value]
        }
        Event::Failed { lane, finished, cause, vendor_code } => {
            let cause = place(&CAUSES, &cause);
            vec![kind::FAILED, lane.0.into(), finished.into(), cause, vendor_code.into()]
        }
        Event::Message { lane } => vec![kind::MESSAGE, lane.0.into()],
    };
    RpcMessage { words, bytes: Vec::new() }
}
