//! Makes 8-byte puts with the core alone, in static storage and firmware's memory, and prints how many.
//!
//! It posts 32 puts, lets the NIC run, and takes the completions, again and again. Only
//! `measured_rounds` is counted, less the model's step within it.

use std::error::Error;
use tidewire_core::control::{Chore, LaneOutcome, LaneStep, MESSAGE_BYTES_MAX};
use tidewire_core::driver::Setup;
use tidewire_core::memory::{Memory, Rights};
use tidewire_core::{
    AtomicDomain, Config, EndpointId, Local, Operation, RegionId, RegionInfo, RemoteId,
    StaticStorage, Traits, WorkerId, descriptor_bytes,
};
use tidewire_embedded::{Bytes, Ram};
use tidewire_mlx5::Mlx5;
use tidewire_test_support::stepped_nic::Nic;
use tidewire_verbs::Options;

const PUTS: u64 = 25_600;
const BATCH: u64 = 32;
const LANES: usize = 4;
const LANE_DEPTH: usize = 64;
const WORD: &[u8; 8] = b"tidewire";

static SOURCE: Bytes<8> = Bytes::zeroed();
static TARGET: Bytes<{ 8 * BATCH as usize }> = Bytes::zeroed();

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Storage = StaticStorage<'static, Ram, 64, LANES, LANES, 8, 1, LANE_DEPTH>;
type Worker = tidewire_core::Worker<'static, Mlx5, Ram>;

#[inline(never)]
fn measured_rounds(nic: Nic, worker: &mut Worker, source: Local, remote: RemoteId) -> Option<()> {
    for _ in 0..PUTS / BATCH {
        for word in 0..BATCH {
            worker.submit(Operation::Put(source, remote.at(8 * word))).ok()?;
        }
        assert!(nic.step() == BATCH, "each put was posted at once, with no other work");
        let mut pending = BATCH;
        while pending > 0 {
            (!worker.progress().idle).then_some(())?;
            while let Some(done) = worker.completion() {
                done.result.ok()?;
                pending -= 1;
            }
        }
    }
    Some(())
}

/// Connects a worker to itself, with a function call for a control channel.
fn connect(nic: Nic, worker: &mut Worker) -> Result<EndpointId> {
    let (caller, callee) = (worker.connect(Some(worker.id()))?, worker.accept()?);
    let mut buffer = [0; MESSAGE_BYTES_MAX];
    for now_us in 0..100 {
        nic.step();
        worker.progress();
        while let Some(chore) = worker.chore(now_us, &mut buffer) {
            match chore {
                Chore::Lane { lane, step: LaneStep::Open, .. } => {
                    let address = worker.rails()[0].open(lane)?;
                    worker.lane_done(lane, LaneOutcome::Opened(address))?;
                }
                Chore::Lane { lane, step: LaneStep::Connect(peer), .. } => {
                    worker.rails()[0].connect(lane, &peer)?;
                    worker.lane_done(lane, LaneOutcome::Connected)?;
                }
                Chore::Send { endpoint, message } => {
                    let other = if endpoint == caller { callee } else { caller };
                    worker.control_received(other, message)?;
                }
                _ => return Err("the connection has ended".into()),
            }
        }
    }
    Ok(caller)
}

fn pin(worker: &mut Worker, memory: Ram, secret: u64) -> Result<RegionId> {
    let (address, length, rights) = (memory.address(), memory.length(), Rights::all());
    let device = worker.rails()[0].device();
    // SAFETY: the memory is static, and is only ever accessed as atomics.
    let pinned =
        unsafe { device.register(memory.pointer().as_ptr(), length as usize, address, rights) }?;
    let (traits, atomics) = (Traits::empty(), AtomicDomain::Rail(0));
    let info = RegionInfo { address, length, rights, traits, atomics };
    Ok(worker.register(memory, info, &[Box::leak(Box::new(pinned)).keys()], secret)?)
}

fn main() -> Result<()> {
    let (lanes_max, lane_depth) = (LANES as u16, LANE_DEPTH as u16);
    let options = Options { device: "mlx5_0".into(), lanes_max, lane_depth, ..Options::default() };
    let rails = Box::leak(Box::new([Mlx5::new(&options)?]));
    let storage = Box::leak(Box::new(Storage::new())).lend()?;
    let (worker, nic) = (&mut Worker::new(Config::new(WorkerId(1)), rails, storage)?, Nic::pause());

    let endpoint = connect(nic, worker)?;
    let (source, target) = (pin(worker, SOURCE.ram(), 1)?, pin(worker, TARGET.ram(), 2)?);
    let mut buffer = [0; descriptor_bytes(1)];
    let descriptor = worker.describe(target, &mut buffer)?;
    let remote = worker.import(endpoint, descriptor)?;
    SOURCE.ram().write(0, WORD).expect("the word fits");

    measured_rounds(nic, worker, source.slice(0, 8), remote)
        .ok_or("a put was refused, failed, or did not end")?;
    let mut arrived = [0; 8 * BATCH as usize];
    TARGET.ram().read(0, &mut arrived).expect("that is its length");
    assert_eq!(arrived[..], WORD.repeat(BATCH as usize));
    println!("{PUTS}");
    Ok(())
}
