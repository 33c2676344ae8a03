//! Firmware that calls a host over two serial ports. It gets a block of the host's memory, raises each byte by 1, and
//! puts the block back. A flag and a notification follow, each behind a fence.

#![no_std]
#![no_main]

mod board;

use board::Port;
use core::net::SocketAddr;
use static_cell::{ConstStaticCell, StaticCell};
use tidewire_embedded::Operation::{Get, Put};
use tidewire_embedded::{Board, Bytes, Closed, Engine, Error, Memory, Rights, Settings};
use tidewire_embedded::{StaticStorage, Stream, StreamLane, Streams};

const TIMEOUT_US: u64 = 600_000_000;
const BLOCK_BYTES: u64 = 1500;
const FLAG: &[u8] = b"complete";

/// 16 requests, 1 endpoint, 1 lane and 2 regions.
static STORAGE: ConstStaticCell<StaticStorage<Port, 16, 1, 1, 2>> =
    ConstStaticCell::new(StaticStorage::new());
static LANES: ConstStaticCell<[StreamLane<Port>; 1]> = ConstStaticCell::new([StreamLane::CLOSED]);
static RAILS: StaticCell<[Streams<Port>; 1]> = StaticCell::new();
static MEMORY: Bytes<{ BLOCK_BYTES as usize + FLAG.len() }> = Bytes::zeroed();

/// Both serial ports are wired to the host. The control channel gets one, and the lane the other.
struct Machine(core::array::IntoIter<Port, 2>);

impl Board for Machine {
    type Stream = Port;

    fn now_us(&mut self) -> u64 {
        board::now_us()
    }

    fn fill_random(&mut self, bytes: &mut [u8]) {
        board::random(bytes);
    }

    fn dial(&mut self, _: SocketAddr) -> Option<Port> {
        self.0.next()
    }
}

impl Stream for Port {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        Ok(into.iter_mut().map_while(|place| self.receive().map(|byte| *place = byte)).count())
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Closed> {
        Ok(from.iter().take_while(|&&byte| self.send(byte)).count())
    }
}

fn main(ports: [Port; 2], address: &str) -> Result<(), Error> {
    let mut settings = Settings::default();
    settings.worker.timeout_us = TIMEOUT_US;
    let rails = RAILS.init([Streams::new(LANES.take())]);
    let mut engine =
        Engine::new(settings, Machine(ports.into_iter()), rails, STORAGE.take().lend()?)?;

    let host = engine.connect(address)?;
    let mailbox = engine.import_published(host, "mailbox", TIMEOUT_US)?;
    let memory = MEMORY.ram();
    let local = engine.register(memory, memory.info(Rights::empty()), &[])?;
    let (block, flag) = (local.slice(0, BLOCK_BYTES), local.slice(BLOCK_BYTES, FLAG.len() as u64));

    let get = engine.worker().submit(Get(block, mailbox.at(0)))?;
    engine.wait(get, TIMEOUT_US)?;
    let mut bytes = [0; BLOCK_BYTES as usize];
    memory.read(0, &mut bytes).expect("the block is within the memory");
    bytes.iter_mut().for_each(|byte| *byte += 1);
    memory.write(0, &bytes).and(memory.write(BLOCK_BYTES, FLAG)).expect("so is the flag");

    // None of these calls waits. The host never sees the flag before the block.
    let worker = engine.worker();
    worker.submit_silent(Put(block, mailbox.at(BLOCK_BYTES)))?;
    worker.fence(host)?;
    worker.submit_silent(Put(flag, mailbox.at(2 * BLOCK_BYTES)))?;
    worker.fence(host)?;
    let notification = worker.notify(host, b"done")?;
    engine.wait(notification, TIMEOUT_US)?;

    engine.worker().close(host)?;
    engine.wait_closed(host, TIMEOUT_US)
}
