//! Many endpoints, regions, imports or queued tasks: how long they take to make, to use and to end.

use crate::link::{Link, PATIENCE};
use crate::{Kind, Result, Work, measure};
use std::time::Instant;
use tidewire::{BatchOptions, Error, Event, Operation, Refusal, Region, Remote, Rights, Task};

const BATCH: usize = 1000;

/// Runs `act`, and has the lead report how long it took.
fn timed<T>(work: Work, name: &str, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let (started, value) = (Instant::now(), act()?);
    if work.leads {
        println!("{name} {}", started.elapsed().as_secs_f64());
    }
    Ok(value)
}

pub fn run(link: &mut Link, work: Work) -> Result<()> {
    match work.kind {
        Kind::Endpoints => endpoints(link, work),
        Kind::Regions => regions(link, work),
        Kind::Imports => imports(link, work),
        _ => tasks(link, work),
    }
}

fn endpoints(link: &mut Link, work: Work) -> Result<()> {
    println!("make {}", link.connecting.as_secs_f64());
    let places: Vec<_> =
        link.peers.iter().zip(work.offsets()).map(|(to, at)| to.1.at(at)).collect();
    use_all(link, work, |link| put_to_each(link, work, &places))?;
    if work.leads {
        timed(work, "end", || {
            link.peers.iter().try_for_each(|&(endpoint, _)| link.worker.close(endpoint))?;
            let mut open = work.endpoints;
            while open > 0 {
                let event = link.worker.wait_until(PATIENCE, |worker| Ok(worker.event()))?;
                open -= usize::from(matches!(event, Event::Disconnected { .. }));
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn regions(link: &mut Link, work: Work) -> Result<()> {
    let (own, theirs) = timed(work, "make", || {
        let allocate = |_| link.worker.allocate(work.size as usize, Rights::WRITE);
        let own: Vec<Region> = work.offsets().map(allocate).collect::<tidewire::Result<_>>()?;
        let descriptors: Vec<_> =
            own.iter().map(|region| region.descriptor().to_string()).collect();
        let mut theirs = Vec::new();
        for descriptor in link.other.exchange(&descriptors.join(" "))?.split_whitespace() {
            theirs.push(link.worker.import(link.peers[0].0, &descriptor.parse()?)?);
        }
        Ok((own, theirs))
    })?;
    let places: Vec<_> = theirs.iter().map(|remote| remote.at(0)).collect();
    use_all(link, work, |link| put_to_each(link, work, &places))?;
    if !work.leads {
        let gather = |(region, at): (&Region, _)| link.memory.write(at, &region.to_vec()?);
        own.iter().zip(work.offsets()).try_for_each(gather)?;
    }
    timed(work, "end", || {
        theirs.into_iter().try_for_each(|remote| link.worker.release(remote))?;
        Ok(own.iter().try_for_each(|region| link.worker.deregister(region))?)
    })
}

fn imports(link: &mut Link, work: Work) -> Result<()> {
    let descriptor = link.other.exchange(&link.memory.descriptor().to_string())?.parse()?;
    let theirs: Vec<_> = timed(work, "make", || {
        let import = |_| link.worker.import(link.peers[0].0, &descriptor);
        Ok(work.offsets().map(import).collect::<tidewire::Result<_>>()?)
    })?;
    let places: Vec<_> =
        theirs.iter().zip(work.offsets()).map(|(remote, at)| remote.at(at)).collect();
    use_all(link, work, |link| put_to_each(link, work, &places))?;
    timed(work, "end", || {
        Ok(theirs.into_iter().try_for_each(|remote| link.worker.release(remote))?)
    })
}

fn tasks(link: &mut Link, work: Work) -> Result<()> {
    let (endpoint, remote) = link.peers[0];
    let put = |at| Task::Put(link.memory.slice(at, work.size), remote.at(at));
    let tasks: Vec<_> = work.offsets().map(put).collect();
    use_all(link, work, |link| {
        for batch in tasks.chunks(BATCH) {
            link.worker.submit_batch(endpoint, batch, &BatchOptions::new())?;
        }
        for _ in tasks.chunks(BATCH) {
            while !link.end_batch()? {}
        }
        Ok(())
    })
}

fn use_all(link: &mut Link, work: Work, round: impl FnMut(&mut Link) -> Result<()>) -> Result<()> {
    if work.leads {
        measure(link, work, round)?;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let mut words = status.split_whitespace().skip_while(|&word| word != "VmRSS:");
        println!("resident_kib {}", words.nth(1).ok_or("the resident size is not known")?);
    }
    link.meet()
}

fn put_to_each(link: &mut Link, work: Work, places: &[Remote]) -> Result<()> {
    for (at, &place) in work.offsets().zip(places) {
        let put = Operation::Put(link.memory.slice(at, work.size), place);
        while let Err(error) = link.worker.submit_silent(put) {
            let Error::Refused(Refusal::Full(_)) = error else { return Err(error.into()) };
            link.worker.progress();
        }
    }
    let flush = link.worker.flush_all()?;
    link.wait(flush)
}
