//! The flags of `tidewire bench`, and the plan that they make.

use super::case::{BLOCKS_MAX, Case, DEPTH_MAX, Mode, Op};
use super::measure::Goal;
use super::perftest::NeedlessFlags;
use super::plan::{CHECKED_ITERS, Plan, Thresholds};
use crate::ends::Ends;
use crate::quantities::{self, Amount, ITERS_MAX, Pace};
use crate::settings::{self, Sizes};
use crate::status::Usage;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_SIZES: [u64; 3] = [8, 4 << 10, 1 << 20];
const DEFAULT_BLOCK_SIZES: [u64; 2] = [4 << 10, 32 << 10];
/// perftest's `-a` takes the powers of two with these exponents.
const ALL_SIZES: std::ops::RangeInclusive<u32> = 1..=23;
const DEFAULT_DURATION: Duration = Duration::from_millis(200);
const DEFAULT_WARM_UP: Duration = Duration::from_millis(20);
/// A check of slow transfers stops after this time, or after the duration if that is longer.
const CHECK_TIME: Duration = Duration::from_secs(2);
/// The default depth keeps about so many bytes under way at most.
const WINDOW_BYTES: u64 = 32 << 20;
/// What a lane holds by default, which is also perftest's default depth of a queue pair.
const LANE_DEPTH: u64 = 128;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// put (or write), get (or read), fadd or cswap, or a list of them [default: all]
    #[arg(long, value_delimiter = ',', value_parser = settings::name::<Op>)]
    op: Vec<Op>,
    /// latency (or lat) or rate (or bw) [default: both]
    #[arg(long, value_delimiter = ',', value_parser = settings::name::<Mode>)]
    mode: Vec<Mode>,
    /// Bytes in each put, get or block: one size (4K), a list (8,64K) or a doubling range (8..1M) [default: 8,4K,1M]
    #[arg(short, long, value_parser = settings::sizes)]
    size: Option<Sizes>,
    /// Every power of two from 2 bytes to 8M
    #[arg(short, long, conflicts_with = "size")]
    all: bool,
    /// Measure batches of so many scattered blocks, by default of 4K and 32K
    #[arg(long, value_name = "N", value_parser = quantities::count::<BLOCKS_MAX>)]
    batch: Option<u64>,
    /// Operations or batches in each measurement
    #[arg(short = 'n', long, value_name = "N", value_parser = quantities::count::<ITERS_MAX>)]
    iters: Option<u64>,
    /// The time of each measurement, such as 10s. A bare number is seconds [default: 200ms]
    #[arg(short = 'D', long, value_name = "TIME", value_parser = quantities::duration, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// Work before each measurement: a time, a number of operations, or 0 [default: 20ms]
    #[arg(long, value_name = "TIME|N", value_parser = quantities::amount)]
    warmup: Option<Amount>,
    /// Puts, gets or batches to check before each measurement, however long that takes [default: up to 2048]
    #[arg(long, value_name = "N", value_parser = quantities::count::<ITERS_MAX>)]
    check_iters: Option<u64>,
    /// Operations or batches under way in rate mode [default: up to 96 operations or 4 batches]
    #[arg(short = 't', long, visible_alias = "tx-depth", value_name = "N", value_parser = quantities::count::<DEPTH_MAX>)]
    depth: Option<u64>,
    /// Measure rates with both ends working at once, and report their sum
    #[arg(short, long)]
    bidirectional: bool,
    /// Also print a row for each interval of this length
    #[arg(long, value_name = "TIME", value_parser = quantities::duration)]
    interval: Option<Duration>,
    /// Pace the load at so many operations a second (5000, 20k) or bits (10Gbps), and measure latency from when each was due
    #[arg(long, value_parser = quantities::pace, conflicts_with = "bidirectional")]
    rate: Option<Pace>,
    /// Measure several rails only together, and not each of them alone first
    #[arg(long)]
    pub(super) together: bool,
    /// Exit with status 3 if any put or get rate, on any rail, is below so many Gbit/s
    #[arg(long, value_name = "GBIT/S", value_parser = quantities::gbit_per_s, conflicts_with = "listen")]
    min_gbps: Option<f64>,
    /// Exit with status 3 if any latency's 99th percentile, on any rail, is above this time, such as 5us
    #[arg(long, value_name = "TIME", value_parser = quantities::latency, conflicts_with = "listen")]
    max_p99: Option<Duration>,
    /// Draw latency percentiles and bandwidth by size, or a cluster's matrix
    #[arg(long, value_name = "FILE.svg", conflicts_with = "listen")]
    plot: Option<PathBuf>,
    /// Print one JSON object for each measurement
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    needless: NeedlessFlags,
    #[command(flatten)]
    pub ends: Ends,
}

/// What is measured where the flags do not say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Defaults {
    /// Every operation in both modes, at a few sizes.
    Table,
    /// One case: the rate of long puts, or the latency of short ones.
    Single,
}

impl Arguments {
    pub fn plan(&self, defaults: Defaults) -> Result<Plan> {
        let goal =
            self.iters.map_or(Goal::time(self.duration.unwrap_or(DEFAULT_DURATION)), Goal::count);
        let warm_up = match self.warmup {
            Some(Amount::Count(count)) => Goal::count(count),
            Some(Amount::Time(time)) => Goal::time(time),
            None => Goal { time: DEFAULT_WARM_UP, ..goal },
        };
        let check = self.check_iters.map_or(
            Goal { count: goal.count.min(CHECKED_ITERS), ..Goal::time(goal.time.max(CHECK_TIME)) },
            Goal::count,
        );
        let plan = Plan {
            cases: self.cases(defaults).map_err(Usage::mark)?,
            check,
            warm_up,
            goal,
            queue_pairs: self.ends.flags.queue_pairs(),
            interval: self.interval,
            thresholds: Thresholds { min_gbps: self.min_gbps, max_p99: self.max_p99 },
        };
        self.check(&plan).map_err(Usage::mark).map(|()| plan)
    }

    /// What to say of flags that do less than their user may expect.
    pub fn notes(&self, plan: &Plan) -> Vec<String> {
        let mut notes = self.needless.0.clone();
        let has_rate = plan.cases.iter().any(|case| case.mode == Mode::Rate);
        match self.depth.map(|depth| depth * plan.queue_pairs) {
            Some(2..) if !has_rate => {
                notes.push("-t changes nothing: latency mode has one operation under way".into());
            }
            Some(depth) if depth > DEPTH_MAX => {
                notes.push(format!("-t times -q is {depth}, and the depth is at most {DEPTH_MAX}"));
            }
            _ => {}
        }
        if plan.queue_pairs > 1 {
            notes.push(format!(
                "-q does not spread work evenly, as perftest does: an operation of up to --slice-size takes the \
                 first lane that has room, and a lane holds {LANE_DEPTH}"
            ));
        }
        notes
    }

    /// Finds out before a long run whether its plot can be saved, and changes nothing.
    pub fn check_plot_file(&self) -> Result<()> {
        let Some(file) = &self.plot else { return Ok(()) };
        let tried = match fs::File::create_new(file) {
            Ok(_) => fs::remove_file(file),
            Err(_) if file.exists() => fs::File::options().append(true).open(file).map(drop),
            Err(error) => Err(error),
        };
        tried.with_context(|| cannot_write(file))
    }

    /// Saves the plot, if one is asked for.
    pub fn save_plot(&self, draw: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(file) = &self.plot else { return Ok(()) };
        fs::write(file, draw()?).with_context(|| cannot_write(file))
    }

    fn check(&self, Plan { cases, goal, .. }: &Plan) -> Result<()> {
        cases.iter().try_for_each(|case| case.check())?;
        ensure!(
            self.min_gbps.is_none() || cases.iter().any(|case| case.has_bandwidth()),
            "--min-gbps judges the rates of put and get, and none is measured"
        );
        ensure!(
            self.max_p99.is_none() || cases.iter().any(|case| case.has_latency()),
            "--max-p99 judges latencies, and none is measured"
        );
        ensure!(
            self.interval.is_none_or(|interval| interval <= goal.time),
            "--interval is longer than a measurement, so give a longer --duration"
        );
        if let Some(file) = &self.plot {
            ensure!(
                file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")),
                "--plot draws SVG, so give a name that ends in .svg, not {file:?}"
            );
        }
        Ok(())
    }

    fn cases(&self, defaults: Defaults) -> Result<Vec<Case>> {
        fn or<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
            if given.is_empty() { default } else { given }
        }
        let is_single = defaults == Defaults::Single;
        let is_rate = is_single || self.bidirectional || self.rate.is_some();
        let modes = if is_rate { &[Mode::Rate][..] } else { &[Mode::Latency, Mode::Rate] };
        let modes = or(&self.mode, modes);
        let (ops, sizes): (&[Op], &[u64]) = match (self.batch, modes) {
            (Some(_), _) if is_single => (&[Op::Put], &DEFAULT_BLOCK_SIZES[1..]),
            (None, [Mode::Latency]) if is_single => (&[Op::Put], &DEFAULT_SIZES[..1]),
            (None, _) if is_single => (&[Op::Put], &DEFAULT_SIZES[2..]),
            (Some(_), _) => (&[Op::Put, Op::Get], &DEFAULT_BLOCK_SIZES),
            _ if matches!(self.rate, Some(Pace::GbitPerS(_))) => {
                (&[Op::Put, Op::Get], &DEFAULT_SIZES)
            }
            _ => (&Op::ALL, &DEFAULT_SIZES),
        };
        let ops = or(&self.op, ops);
        ensure!(
            self.size.as_ref().is_none_or(|sizes| sizes.0.contains(&8))
                || !ops.iter().all(|op| op.is_atomic()),
            "fadd and cswap work on 8 bytes, so leave out --size"
        );
        let all = self.all.then(|| Sizes(ALL_SIZES.map(|power| 1 << power).collect()));
        let sizes = self.size.as_ref().or(all.as_ref()).map_or(sizes, |sizes| &sizes.0);
        let sizes = |op: Op| if op.is_atomic() { &[8][..] } else { sizes };
        let pairs = modes.iter().flat_map(|&mode| ops.iter().map(move |&op| (mode, op)));
        Ok(pairs
            .flat_map(|(mode, op)| sizes(op).iter().map(move |&size| self.case(op, mode, size)))
            .collect())
    }

    fn case(&self, op: Op, mode: Mode, size: u64) -> Case {
        let Self { batch, bidirectional, .. } = *self;
        let queue_pairs = self.ends.flags.queue_pairs();
        let depth = match (mode, self.depth, batch) {
            (Mode::Latency, ..) => 1,
            (_, Some(depth), _) => (depth * queue_pairs).min(DEPTH_MAX),
            (.., Some(blocks)) => (BLOCKS_MAX / blocks).min(4),
            _ if op.is_atomic() => 32,
            _ if queue_pairs > 1 => {
                ((WINDOW_BYTES / size).clamp(1, LANE_DEPTH) * queue_pairs).clamp(3, DEPTH_MAX)
            }
            _ => (WINDOW_BYTES / size).clamp(3, 96),
        };
        let paced_per_s = self.rate.map(|pace| match pace {
            Pace::OpsPerS(rate) => rate,
            Pace::GbitPerS(rate) => rate * 1e9 / 8.0 / (size * batch.unwrap_or(1)) as f64,
        });
        Case { op, mode, size, batch, depth, bidirectional, paced_per_s }
    }
}

fn cannot_write(file: &std::path::Path) -> String {
    format!("cannot write the plot to {file:?}")
}
