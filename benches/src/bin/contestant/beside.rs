//! How long another thread's 8-byte puts take during a long put through the same engine.

use crate::link::PATIENCE;
use crate::{Result, Work};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};
use tidewire::{Peer, Region, RemoteId};

const PAUSE: Duration = Duration::from_micros(500);

/// The long put goes to the first of two peers.
pub fn lead(memory: &Region, peers: &[(Peer, RemoteId)], work: Work) -> Result<()> {
    let [same, other] = peers else { return Err("this takes two endpoints".into()) };
    let put = |(peer, remote): &(Peer, RemoteId), length| {
        let started = Instant::now();
        peer.put(memory.slice(0, length), remote.at(0))?.wait(PATIENCE).map(|_| started.elapsed())
    };
    println!("rate {}", put(same, work.size).and(put(same, work.size))?.as_secs_f64().recip());
    for (name, peer) in [("same", same), ("other", other)] {
        put(peer, 8)?;
        let has_ended = AtomicBool::new(false);
        let short_puts = || -> tidewire::Result<Duration> {
            let mut longest = Duration::ZERO;
            while !has_ended.load(Relaxed) {
                longest = longest.max(put(peer, 8)?);
                thread::sleep(PAUSE);
            }
            Ok(longest)
        };
        let (long, short) = thread::scope(|scope| {
            let (short, long) = (scope.spawn(short_puts), put(same, work.size));
            has_ended.store(true, Relaxed);
            (long, short.join().expect("it does not panic"))
        });
        println!("{name} {}", short?.div_duration_f64(long?));
    }
    Ok(())
}
