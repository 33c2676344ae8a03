//! Eight GPUs each send batches of scattered blocks to their like on another host, on the NIC model's virtual clock.
//!
//! `link-use device|host all|one-down time` prints the least that a working link is busy, in percent, the blocks in a
//! virtual second, and the sender's nanoseconds for a block. With `count` in place of `time` it prints how many blocks `measured_rounds` sent, for callgrind.

use std::error::Error;
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use tidewire::{
    BatchId, BatchOptions, BlockList, Blocks, DeviceMemory, Driver, EndpointId, Region, RemoteId,
    Rights, Task, Worker,
};
use tidewire_benches::Nic;

const GPUS: u32 = 8;
const BLOCK_BYTES: u64 = 32 << 10;
/// Those of a batch, which are every other one of a region at the sender and every third at the receiver.
const BLOCKS: u32 = 128;
const REGION_BYTES: usize = 3 * BLOCKS as usize * BLOCK_BYTES as usize;
const BATCHES_IN_FLIGHT: usize = 4;
/// The sender gets a turn this often on the virtual clock.
const TURN_NS: u64 = 5_000;
const USAGE: &str = "usage: link-use device|host all|one-down time|count";

/// A region that is filled with one byte, and its memory.
fn region(
    worker: &mut Worker,
    gpu: Option<u32>,
    fill: u8,
) -> tidewire::Result<(Region, NonNull<[u8]>)> {
    let memory = NonNull::from(vec![fill; REGION_BYTES].leak());
    let (address, rights) = (memory.addr().get() as u64, Rights::READ | Rights::WRITE);
    // SAFETY: the memory is never freed, and is read only once all work has ended.
    let region = unsafe {
        match gpu {
            None => worker.register(memory, (), rights),
            Some(gpu) => {
                Nic::lend_to_gpu(address, REGION_BYTES, gpu);
                let place = format!("{:x}:00.0", 0x18 + 0x10 * gpu).parse()?;
                worker.register_device(
                    DeviceMemory::pointer(address, REGION_BYTES as u64).locality(place),
                    rights,
                )
            }
        }
    };
    Ok((region?, memory))
}

struct Sender {
    worker: Worker,
    endpoint: EndpointId,
    regions: Vec<(Region, RemoteId)>,
    /// Each batch that is under way, and whose it is.
    batches: Vec<(BatchId, usize)>,
    blocks: u64,
}

impl Sender {
    fn submit(&mut self, gpu: usize) -> tidewire::Result<(BatchId, usize)> {
        let (local, remote) = &self.regions[gpu];
        let regions = [(local.all(), remote.at(0))];
        let [local, remote] =
            [2, 3].map(|blocks| Blocks { stride_bytes: blocks * BLOCK_BYTES, ids: None });
        let list =
            BlockList { regions: &regions, block_bytes: BLOCK_BYTES, count: BLOCKS, local, remote };
        Ok((
            self.worker.submit_batch(
                self.endpoint,
                &[Task::PutBlocks(&list)],
                &BatchOptions::new(),
            )?,
            gpu,
        ))
    }

    /// Does all that it can, and puts a new batch in the place of each that has ended.
    fn turn(&mut self) -> tidewire::Result<()> {
        while self.worker.progress() {
            while let Some(batch) = self.worker.ended_batch() {
                self.worker.batch_status(batch)?.result.expect("it has ended")?;
                self.worker.free_batch(batch)?;
                let at =
                    self.batches.iter().position(|it| it.0 == batch).expect("it was submitted");
                self.batches[at] = self.submit(self.batches[at].1)?;
                self.blocks += u64::from(BLOCKS);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn measured_rounds(&mut self) -> tidewire::Result<()> {
        self.turn()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [memory, links, output] =
        <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1))).or(Err(USAGE))?;
    let (is_on_gpu, first_link) = (memory == "device", u32::from(links == "one-down"));
    // The count begins after a link has failed. These only shorten the wait for that, and allow for callgrind's pace.
    let builder = Worker::builder().ack_timeout(10).timeout(Duration::from_secs(600));
    let host = || builder.clone().drivers([Driver::Mlx5, Driver::Verbs, Driver::Tcp]).build();
    let (mut worker, mut far) = (host()?, host()?);
    assert_eq!(worker.rails()[0].driver, Driver::Mlx5, "the direct path is measured");
    let endpoint = worker.connect(far.address())?;
    let mut await_lanes = |worker: &mut Worker, count: u32| -> tidewire::Result<()> {
        while worker.endpoint_info(endpoint).map(|it| (it.connected, it.lanes_live.into()))?
            != (true, count)
        {
            _ = worker.progress() | far.progress();
        }
        Ok(())
    };
    await_lanes(&mut worker, GPUS)?;
    let mut sender =
        Sender { worker, endpoint, regions: Vec::new(), batches: Vec::new(), blocks: 0 };
    let mut targets = Vec::new();
    for gpu in 0..GPUS {
        let (source, _) = region(&mut sender.worker, is_on_gpu.then_some(gpu), gpu as u8 + 1)?;
        let target = region(&mut far, is_on_gpu.then_some(gpu), 0)?;
        sender.regions.push((source, sender.worker.import(endpoint, target.0.descriptor())?));
        targets.push(target);
    }

    let nic = Nic::pause();
    for gpu in (0..GPUS as usize).cycle().take(GPUS as usize * BATCHES_IN_FLIGHT) {
        let batch = sender.submit(gpu)?;
        sender.batches.push(batch);
    }
    // The link fails under load, and the count begins once its work has failed over.
    (0..first_link).for_each(Nic::cut_link);
    let mut warm_turns = 0;
    while warm_turns < 100 {
        nic.advance(TURN_NS);
        sender.turn()?;
        far.progress();
        let has_failed_over = sender.worker.counters().lanes_retired >= first_link.into();
        warm_turns += u32::from(has_failed_over);
    }

    let sending_ns = || Vec::from_iter((first_link..GPUS).map(|device| nic.sending_ns(device)));
    let (before, turns, mut spent) =
        (sending_ns(), if output == "count" { 150 } else { 2000 }, Duration::ZERO);
    sender.blocks = 0;
    for _ in 0..turns {
        nic.advance(TURN_NS);
        let started = Instant::now();
        sender.measured_rounds()?;
        spent += started.elapsed();
        far.progress();
    }
    let least_ns =
        sending_ns().iter().zip(before).map(|(after, before)| after - before).min().unwrap_or(0);

    for ((_, memory), fill) in targets.iter().zip(1..) {
        // SAFETY: the model is paused, so nothing writes it now.
        let mut blocks = unsafe { memory.as_ref() }.chunks(BLOCK_BYTES as usize).enumerate();
        let is_right = blocks.all(|(at, block)| {
            block.iter().all(|&byte| byte == if at % 3 == 0 { fill } else { 0 })
        });
        assert!(is_right, "the wrong bytes have arrived");
    }
    match output.as_str() {
        "count" => println!("{}", sender.blocks),
        _ => println!(
            "{:.1} {:.0} {:.0}",
            100.0 * least_ns as f64 / (turns * TURN_NS) as f64,
            sender.blocks as f64 * 1e9 / (turns * TURN_NS) as f64,
            spent.as_nanos() as f64 / sender.blocks as f64
        ),
    }
    Ok(())
}
