//! The proxy through which the near process calls the far rail.

use std::any::Any;
use std::io;

use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, Mode, Payload, Posted,
    Queue, Received, Refusal, Setup, Span, Target, Work,
};
use tidewire_core::memory::{Keys, Rights};

use crate::far_memory::FarMemory;
use crate::rpc::{
    CAUSES, POSTED, RECEIVED, RpcChannel, RpcMessage, atomic_words, call, kind, remote_call,
};
use crate::{HeapMemory, Registration};

struct FarGuard(FarMemory);

impl Drop for FarGuard {
    fn drop(&mut self) {
        let FarMemory { channel, number } = &self.0;
        _ = channel
            .send(&RpcMessage::new(&[call::DEREGISTER, *number], &[]))
            .and_then(|()| channel.receive());
    }
}

fn number(memory: &HeapMemory) -> u64 {
    memory.far().expect("the far rail is given only its own memory").number
}

/// Passes each call on to a rail in another process.
pub struct FarRail {
    channel: RpcChannel,
    abilities: Abilities,
}

impl FarRail {
    pub(super) const fn new(channel: RpcChannel, abilities: Abilities) -> Self {
        Self { channel, abilities }
    }

    pub(super) fn register(
        &self,
        memory: &HeapMemory,
        rights: Rights,
    ) -> Registration<Box<dyn Any>> {
        let words = [call::REGISTER, memory.length() as u64, rights.bits().into()];
        let answer = remote_call(&self.channel, || RpcMessage::new(&words, &[]));
        let [number, address, local, remote] = answer.words[..] else { unreachable!() };
        let far = || FarMemory { channel: self.channel.clone(), number };
        memory.stand_for(far());
        let keys = Keys { local: local as u32, remote: remote as u32 };
        Registration { address, keys, guard: Box::new(FarGuard(far())) }
    }

    fn on_lane(&self, what: u64, lane: LaneId, bytes: &[u8]) -> RpcMessage {
        remote_call(&self.channel, || RpcMessage::new(&[what, lane.0.into()], bytes))
    }

    fn step(&self, what: u64, lane: LaneId, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let RpcMessage { words, bytes } = self.on_lane(what, lane, bytes);
        if words.is_empty() {
            return Err(io::Error::other(String::from_utf8_lossy(&bytes)));
        }
        Ok(bytes)
    }
}

fn describe(work: &Work<'_, HeapMemory>) -> RpcMessage {
    let native = |kind, at: Target, rest: [u64; 3]| {
        RpcMessage::new(&[[kind, at.address, at.key.into()], rest].concat(), &[])
    };
    let span = |span: Span| [span.address, span.length.into(), span.key.into()];
    match *work {
        Work::Write { from, to } => native(kind::WRITE, to, span(from)),
        Work::WriteInline { memory, offset, length, to } => {
            native(kind::WRITE_INLINE, to, [number(memory), offset, length.into()])
        }
        Work::Read { from, to } => native(kind::READ, from, span(to)),
        Work::Atomic { at, atomic } => native(kind::ATOMIC, at, atomic_words(atomic)),
        Work::Probe => RpcMessage::new(&[kind::PROBE], &[]),
        Work::DeviceProbe(_) => unreachable!("the suite has no device memory"),
        Work::Send { header, payload: Payload::Bytes(bytes) } => {
            RpcMessage::new(&[kind::BYTES, header.len() as u64], &[header, bytes].concat())
        }
        Work::Send { header, payload: Payload::Region { memory, offset, length } } => {
            RpcMessage::new(&[kind::REGION, number(memory), offset, length.into()], header)
        }
    }
}

/// A send queue of the far rail. It finishes no work at once.
pub struct FarQueue<'a> {
    rail: &'a FarRail,
    lane: LaneId,
}

impl Queue<HeapMemory> for FarQueue<'_> {
    fn post(&mut self, work: Work<'_, HeapMemory>, mode: Mode) -> Result<Posted, Refusal> {
        let answer = remote_call(&self.rail.channel, || {
            let (mut message, fenced) = (describe(&work), mode.contains(Mode::FENCED));
            message.words.splice(..0, [call::POST, self.lane.0.into(), fenced.into()]);
            message
        });
        POSTED[answer.words[0] as usize].map(|()| Posted::Pending)
    }

    fn ring(&mut self) {
        self.rail.on_lane(call::RING, self.lane, &[]);
    }
}

impl Driver<HeapMemory> for FarRail {
    type Queue<'a> = FarQueue<'a>;

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn queue(&mut self, lane: LaneId) -> Option<FarQueue<'_>> {
        Some(FarQueue { rail: self, lane })
    }

    fn poll(&mut self) -> Option<Event> {
        let answer = remote_call(&self.channel, || RpcMessage::new(&[call::POLL], &[]));
        let (&[kind, lane], rest) = answer.words.split_first_chunk()?;
        let lane = LaneId(lane as u16);
        Some(match (kind, rest) {
            (kind::FINISHED, &[count, value]) => {
                Event::Finished { lane, count: count as u16, value }
            }
            (kind::FAILED, &[finished, cause, code]) => {
                let cause = CAUSES[cause as usize];
                Event::Failed { lane, finished: finished as u16, cause, vendor_code: code as u8 }
            }
            _ => Event::Message { lane },
        })
    }

    fn message(&mut self, lane: LaneId) -> Message {
        let RpcMessage { words, bytes } = self.on_lane(call::MESSAGE, lane, &[]);
        Message { header: bytes.into_iter().collect(), payload_bytes: words[0] as u32 }
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, HeapMemory>) -> Received {
        let message = |words: &[u64], bytes: &[u8]| {
            RpcMessage::new(&[&[call::RECEIVE, lane.0.into()], words].concat(), bytes)
        };
        let answer = remote_call(&self.channel, || match &destination {
            Destination::Discard => message(&[kind::DISCARD], &[]),
            Destination::Bytes(bytes) => message(&[kind::BYTES], bytes),
            Destination::Region { memory, offset } => {
                message(&[kind::REGION, number(memory), *offset], &[])
            }
        });
        if let Destination::Bytes(bytes) = destination {
            bytes.copy_from_slice(&answer.bytes);
        }
        RECEIVED[answer.words[0] as usize]
    }

    fn arm(&mut self) -> bool {
        remote_call(&self.channel, || RpcMessage::new(&[call::ARM], &[])).words == [1]
    }

    fn import(&mut self, lane: LaneId, key: u32, secret: u64) {
        remote_call(&self.channel, || {
            RpcMessage::new(&[call::IMPORT, lane.0.into(), key.into(), secret], &[])
        });
    }
}

impl Setup for FarRail {
    type Error = io::Error;

    fn open(&mut self, lane: LaneId) -> io::Result<LaneAddress> {
        self.step(call::OPEN, lane, &[]).map(|address| address.into_iter().collect())
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> io::Result<()> {
        self.step(call::CONNECT, lane, peer).map(drop)
    }

    fn close(&mut self, lane: LaneId) {
        self.on_lane(call::CLOSE, lane, &[]);
    }
}
