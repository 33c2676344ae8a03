//! Tidewire's part in the comparison with its peers. `benches/peers/contestants.py` says what it is
//! given and what it prints.

mod link;
mod rounds;

use link::Link;
use rounds::Rounds;
use std::time::{Duration, Instant};
use tidewire::{Driver, Region};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: contestant lead|follow DRIVER WORK SIZE COUNT STRIDE ENDPOINTS SECONDS";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Latency,
    Put,
    Get,
    Add,
    Batch,
    Fence,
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
    fn from_arguments() -> Result<Self> {
        let [side, driver, kind, size, count, stride, endpoints, seconds] =
            <[String; 8]>::try_from(std::env::args().skip(1).collect::<Vec<_>>()).or(Err(USAGE))?;
        Ok(Self {
            leads: side == "lead",
            driver: driver.parse()?,
            kind: match kind.as_str() {
                "latency" => Kind::Latency,
                "put" => Kind::Put,
                "get" => Kind::Get,
                "add" => Kind::Add,
                "batch" => Kind::Batch,
                "fence" => Kind::Fence,
                _ => return Err(USAGE.into()),
            },
            size: size.parse()?,
            count: count.parse()?,
            stride: stride.parse()?,
            endpoints: endpoints.parse()?,
            duration: Duration::try_from_secs_f64(seconds.parse()?)?,
        })
    }

    const fn span(self) -> u64 {
        (self.count - 1) * self.stride + self.size
    }

    fn offsets(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |index| index * self.stride)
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

fn rounds_a_second(rounds: &mut Rounds, duration: Duration) -> Result<f64> {
    let (started, mut count) = (Instant::now(), 0.0);
    loop {
        rounds.run()?;
        count += 1.0;
        let elapsed = started.elapsed();
        if elapsed >= duration {
            return Ok(count / elapsed.as_secs_f64());
        }
    }
}

fn main() -> Result<()> {
    let work = Work::from_arguments()?;
    let mut link = Link::new(work)?;
    let mut rounds = Rounds::new(&mut link, work)?;
    if work.leads {
        rounds_a_second(&mut rounds, work.duration / 4)?;
        // Only timed work can now make the digests agree.
        work.fill(&rounds.link.memory, 2)?;
        println!("rate {}", work.count as f64 * rounds_a_second(&mut rounds, work.duration)?);
    }
    let counted = rounds.finish()?;
    link.meet()?;
    println!("digest {}", counted.map_or_else(|| work.digest(&link.memory), Ok)?);
    Ok(())
}
