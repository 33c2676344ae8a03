//! Makes 8-byte puts as a user's program does, with tcp open beside mlx5, and prints how many.
//!
//! `user-cost worker|engine BATCH` posts `BATCH` puts, lets the NIC run, and takes their results, again
//! and again. Only `measured_rounds` is counted, less the model's step within it.

use std::error::Error;
use std::time::Duration;
use tidewire::{Builder, Driver, Local, Peer, RemoteId, Request, Rights, Worker};
use tidewire_benches::{Nic, Rig, TARGET_BYTES, WORD, hold_progress_thread};

const PUTS: u64 = 25_600;
const TIMEOUT: Duration = Duration::from_secs(60);
const USAGE: &str = "usage: user-cost worker|engine BATCH";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[inline(never)]
fn measured_rounds_of_worker(rig: &mut Rig, batch: u64) -> Result<()> {
    let source = rig.source.slice(0, 8);
    for _ in 0..PUTS / batch {
        for word in 0..batch {
            rig.worker.put(source, rig.remote.at(8 * word))?;
        }
        assert!(rig.run_nic() == Some(batch), "each put was posted at once, with no other work");
        let mut pending = batch;
        while pending > 0 {
            assert!(rig.worker.progress(), "each put has ended");
            while let Some(done) = rig.worker.completion() {
                done.result?;
                pending -= 1;
            }
        }
    }
    Ok(())
}

fn through_worker(builder: Builder, batch: u64) -> Result<()> {
    let mut rig = Rig::with(builder, 0)?;
    assert_eq!(rig.worker.route(rig.endpoint)?.driver, Driver::Mlx5);
    measured_rounds_of_worker(&mut rig, batch)?;
    assert!(rig.has_arrived(batch)?);
    Ok(())
}

#[inline(never)]
fn measured_rounds_of_engine(
    nic: Nic,
    peer: &Peer,
    source: Local,
    remote: RemoteId,
    batch: u64,
) -> Result<()> {
    let mut requests = Vec::<Request>::with_capacity(batch as usize);
    for _ in 0..PUTS / batch {
        for word in 0..batch {
            requests.push(peer.put(source, remote.at(8 * word))?);
        }
        assert!(nic.step() == batch, "each put was posted at once, with no other work");
        for request in &requests {
            request.wait(TIMEOUT)?;
        }
        requests.clear();
    }
    Ok(())
}

/// One put at a time needs no list of requests.
#[inline(never)]
fn measured_rounds_of_one(nic: Nic, peer: &Peer, source: Local, remote: RemoteId) -> Result<()> {
    for _ in 0..PUTS {
        let request = peer.put(source, remote.at(0))?;
        assert!(nic.step() == 1, "the put was posted at once, with no other work");
        request.wait(TIMEOUT)?;
    }
    Ok(())
}

fn through_engine(builder: Builder, batch: u64) -> Result<()> {
    let engine = builder.build_engine(1)?;
    let source = engine.allocate(WORD.len(), Rights::empty())?;
    let target = engine.allocate(TARGET_BYTES, Rights::all())?;
    source.write(0, WORD)?;
    let peer = engine.connect(engine.address())?;
    peer.wait_connected(TIMEOUT)?;
    assert_eq!(peer.route()?.driver, Driver::Mlx5);
    let remote = peer.import(target.descriptor())?;
    peer.flush()?.wait(TIMEOUT)?;

    hold_progress_thread();
    match batch {
        1 => measured_rounds_of_one(Nic::pause(), &peer, source.all(), remote)?,
        _ => measured_rounds_of_engine(Nic::pause(), &peer, source.all(), remote, batch)?,
    }
    assert!(target.to_vec()?.starts_with(&WORD.repeat(batch as usize)));
    // A shutdown would wait for the thread that is held.
    std::mem::forget(engine);
    Ok(())
}

fn main() -> Result<()> {
    let [api, batch] =
        <[String; 2]>::try_from(std::env::args().skip(1).collect::<Vec<_>>()).or(Err(USAGE))?;
    let (builder, batch) = (Worker::builder().drivers([Driver::Mlx5, Driver::Tcp]), batch.parse()?);
    match api.as_str() {
        "worker" => through_worker(builder, batch)?,
        "engine" => through_engine(builder, batch)?,
        _ => return Err(USAGE.into()),
    }
    println!("{}", PUTS / batch * batch);
    Ok(())
}
