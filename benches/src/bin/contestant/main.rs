//! Tidewire's part in the timed benchmarks. `benches/peers/contestants.py` says what it is
//! given and what it prints.

mod beside;
mod engine;
mod growth;
mod link;
mod other;
mod rounds;
mod tail;

use link::Link;
use rounds::Rounds;
use std::time::{Duration, Instant};
use tidewire::{Driver, Region, Transfer};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str =
    "usage: contestant worker|engine lead|follow DRIVER WORK SIZE COUNT STRIDE ENDPOINTS SECONDS";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Latency,
    Put,
    Get,
    Add,
    /// A put and the wait for it, one at a time.
    Trip,
    Batch,
    /// A batch of gets.
    Gather,
    Fence,
    Endpoints,
    Regions,
    Imports,
    Tasks,
    Tail,
    Beside,
}

#[derive(Clone, Copy)]
struct Work {
    leads: bool,
    driver: Driver,
    kind: Kind,
    size: u64,
    count: u64,
    stride: u64,
    endpoints: usize,
    duration: Duration,
}

impl Work {
    fn from_arguments(arguments: Vec<String>) -> Result<Self> {
        let [side, driver, kind, size, count, stride, endpoints, seconds] =
            <[String; 8]>::try_from(arguments).or(Err(USAGE))?;
        let work = Self {
            leads: side == "lead",
            driver: driver.parse()?,
            kind: match kind.as_str() {
                "latency" => Kind::Latency,
                "put" => Kind::Put,
                "get" => Kind::Get,
                "add" => Kind::Add,
                "trip" => Kind::Trip,
                "batch" => Kind::Batch,
                "gather" => Kind::Gather,
                "fence" => Kind::Fence,
                "endpoints" => Kind::Endpoints,
                "regions" => Kind::Regions,
                "imports" => Kind::Imports,
                "tasks" => Kind::Tasks,
                "tail" => Kind::Tail,
                "beside" => Kind::Beside,
                _ => return Err(USAGE.into()),
            },
            size: number("SIZE", &size, 1)?,
            count: number("COUNT", &count, 1)?,
            stride: number("STRIDE", &stride, 0)?,
            endpoints: number("ENDPOINTS", &endpoints, 1)? as usize,
            duration: Duration::try_from_secs_f64(seconds.parse()?)?,
        };
        // A ping-pong waits for all of its message, which is one word.
        if matches!(work.kind, Kind::Latency | Kind::Add) && work.size != 8 {
            return Err(format!("{kind} works on 8 bytes, not {size}").into());
        }
        Ok(work)
    }

    const fn span(self) -> u64 {
        (self.count - 1) * self.stride + self.size
    }

    fn offsets(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |index| index * self.stride)
    }

    /// Those of one round, at the same offsets of both memories.
    fn transfers(self) -> Vec<Transfer> {
        let transfer = |at| Transfer { local_offset: at, remote_offset: at, length: self.size };
        self.offsets().map(transfer).collect()
    }

    /// Words that a side counts in start at 0. All other memory gets a pattern.
    fn fill(self, memory: &Region, seed: u64) -> Result<()> {
        if !matches!(self.kind, Kind::Latency | Kind::Add) {
            let word = |index: u64| (index + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let words: Vec<_> = (0..self.span() / 8).map(|at| word(at).to_ne_bytes()).collect();
            memory.write(0, words.as_flattened())?;
        }
        Ok(())
    }

    fn digest(self, memory: &Region) -> Result<u64> {
        let bytes = memory.to_vec()?;
        let places = self.offsets().take(if self.stride == 0 { 1 } else { usize::MAX });
        let words = places.flat_map(|at| bytes[at as usize..][..self.size as usize].as_chunks().0);
        Ok(words.fold(0, |sum, &word| sum.wrapping_mul(31).wrapping_add(u64::from_ne_bytes(word))))
    }
}

/// An argument. It has 32 bits, so that no span overflows.
fn number(name: &str, text: &str, least: u32) -> Result<u64> {
    let number = text.parse::<u32>().ok().filter(|&number| number >= least);
    let refusal = || format!("{name} is from {least} to {}, not {text:?}", u32::MAX).into();
    number.map(u64::from).ok_or_else(refusal)
}

/// Warms up, changes the pattern so that only timed work can make the digests agree, and measures.
fn measure<L: AsRef<Region>>(
    link: &mut L,
    work: Work,
    mut round: impl FnMut(&mut L) -> Result<()>,
) -> Result<()> {
    let mut rounds_a_second = |link: &mut L, duration| -> Result<f64> {
        let (started, mut count) = (Instant::now(), 0.0);
        loop {
            round(link)?;
            count += 1.0;
            let elapsed = started.elapsed();
            if elapsed >= duration {
                return Ok(count / elapsed.as_secs_f64());
            }
        }
    };
    rounds_a_second(link, work.duration / 4)?;
    work.fill(link.as_ref(), 2)?;
    println!("rate {}", work.count as f64 * rounds_a_second(link, work.duration)?);
    Ok(())
}

/// Plays one side with a worker, and returns its digest.
fn run_worker(work: Work) -> Result<u64> {
    let (mut link, mut counted) = (Link::new(work)?, None);
    match work.kind {
        Kind::Endpoints | Kind::Regions | Kind::Imports | Kind::Tasks => {
            growth::run(&mut link, work)?
        }
        Kind::Trip | Kind::Gather | Kind::Beside => return Err("that work is for an engine".into()),
        Kind::Tail if work.leads => tail::lead(&mut link, work)?,
        _ => {
            let mut rounds = Rounds::new(&mut link, work)?;
            if work.leads {
                measure(&mut link, work, |link| rounds.run(link))?;
            }
            counted = rounds.finish(&mut link)?;
        }
    }
    link.meet()?;
    counted.map_or_else(|| work.digest(&link.memory), Ok)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let run = match arguments.next().as_deref() {
        Some("worker") => run_worker,
        Some("engine") => engine::run,
        _ => return Err(USAGE.into()),
    };
    println!("digest {}", run(Work::from_arguments(arguments.collect())?)?);
    Ok(())
}
