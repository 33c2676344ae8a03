//! The latency of small puts while a bulk transfer fills the same endpoint.

use crate::link::Link;
use crate::{Result, Work};
use std::collections::HashMap;
use std::time::{Duration, Instant};
use tidewire::{BatchOptions, Error, Task};

/// A put is due this often, and is timed from then, however late this loop submits it.
const INTERVAL: Duration = Duration::from_micros(100);
const BATCHES: u32 = 2;

pub fn lead(link: &mut Link, work: Work) -> Result<()> {
    let (endpoint, remote) = link.peers[0];
    let put = |at| Task::Put(link.memory.slice(at, work.size), remote.at(at));
    let bulk: Vec<_> = work.offsets().map(put).collect();
    let (mut pending, mut latencies) = (HashMap::new(), Vec::new());
    let (started, mut due) = (Instant::now(), Duration::ZERO);
    let (mut submitted, mut ended) = (0, 0);
    while due < work.duration || !pending.is_empty() || ended < submitted {
        if due < work.duration && submitted < ended + BATCHES {
            link.worker.submit_batch(endpoint, &bulk, &BatchOptions::new())?;
            submitted += 1;
        }
        while due < started.elapsed().min(work.duration) {
            pending.insert(link.worker.put(link.memory.slice(0, 8), remote.at(0))?, due);
            due += INTERVAL;
        }
        ended += u32::from(link.end_batch()?);
        while let Some(completion) = link.worker.completion() {
            completion.result.map_err(Error::from)?;
            let due = pending.remove(&completion.request).ok_or("an unknown request has ended")?;
            // The first fifth warms up.
            latencies.extend((due >= work.duration / 5).then(|| started.elapsed() - due));
        }
    }
    println!("rate {}", f64::from(ended) * work.count as f64 / started.elapsed().as_secs_f64());
    latencies.sort();
    for (name, per_mille) in [("p50", 500), ("p99", 990), ("p99.9", 999)] {
        let latency =
            latencies.get(latencies.len() * per_mille / 1000).ok_or("no put was timed")?;
        println!("{name} {}", latency.as_secs_f64());
    }
    Ok(())
}
