//! `tidewire bench`. A client measures, and a server offers memory and checks what arrives in it.

mod case;
mod client;
#[cfg(test)]
mod damage;
mod end;
mod layout;
mod measure;
mod plot;
mod report;
#[cfg(test)]
mod tests;

use crate::ends::{Ends, Link, Path, Service};
use crate::quantities::{self, Amount, ITERS_MAX};
use crate::settings::{self, Sizes};
use anyhow::{Context, Result, anyhow, ensure};
use case::{BLOCKS_MAX, Case, DEPTH_MAX, Mode, Op};
use client::Client;
use measure::Goal;
use report::{Report, Row};
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs};

const DEFAULT_SIZES: [u64; 3] = [8, 4 << 10, 1 << 20];
const DEFAULT_BLOCK_SIZES: [u64; 2] = [4 << 10, 32 << 10];
const DEFAULT_DURATION: Duration = Duration::from_millis(200);
const DEFAULT_WARM_UP: Duration = Duration::from_millis(20);
/// A path that damages one transfer in 100 passes a check of so many once in 870 million times.
const CHECKED_ITERS: u64 = 2048;
/// A check of slow transfers stops after this time, or after the duration if that is longer.
const CHECK_TIME: Duration = Duration::from_secs(2);
/// The default depth keeps about so many bytes under way at most.
const WINDOW_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// put, get, fadd or cswap, or a list of them [default: all]
    #[arg(long, value_delimiter = ',', value_parser = settings::name::<Op>)]
    op: Vec<Op>,
    /// latency or rate [default: both]
    #[arg(long, value_delimiter = ',', value_parser = settings::name::<Mode>)]
    mode: Vec<Mode>,
    /// Bytes in each put, get or block: one size (4K), a list (8,64K) or a doubling range (8..1M) [default: 8,4K,1M]
    #[arg(long, value_parser = settings::sizes)]
    size: Option<Sizes>,
    /// Measure batches of so many scattered blocks, by default of 4K and 32K
    #[arg(long, value_name = "N", value_parser = quantities::count::<BLOCKS_MAX>)]
    batch: Option<u64>,
    /// Operations or batches in each measurement
    #[arg(long, value_name = "N", value_parser = quantities::count::<ITERS_MAX>)]
    iters: Option<u64>,
    /// The time of each measurement, such as 10s [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = quantities::duration, conflicts_with = "iters")]
    duration: Option<Duration>,
    /// Work before each measurement: a time, a number of operations, or 0 [default: 20ms]
    #[arg(long, value_name = "TIME|N", value_parser = quantities::amount)]
    warmup: Option<Amount>,
    /// Puts, gets or batches to check before each measurement, however long that takes [default: up to 2048]
    #[arg(long, value_name = "N", value_parser = quantities::count::<ITERS_MAX>)]
    check_iters: Option<u64>,
    /// Operations or batches under way in rate mode [default: up to 96 operations or 4 batches]
    #[arg(long, value_name = "N", value_parser = quantities::count::<DEPTH_MAX>)]
    depth: Option<u64>,
    /// Measure rates with both ends working at once, and report their sum
    #[arg(long)]
    bidirectional: bool,
    /// Exit with status 3 if any put or get rate is below so many Gbit/s
    #[arg(long, value_name = "GBIT/S", value_parser = quantities::gbit_per_s, conflicts_with = "listen")]
    min_gbps: Option<f64>,
    /// Exit with status 3 if any latency's 99th percentile is above this time, such as 5us
    #[arg(long, value_name = "TIME", value_parser = quantities::latency, conflicts_with = "listen")]
    max_p99: Option<Duration>,
    /// Draw latency percentiles and bandwidth by size
    #[arg(long, value_name = "FILE.svg", conflicts_with = "listen")]
    plot: Option<PathBuf>,
    /// Print one JSON object for each measurement
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ends: Ends,
}

/// The measurements that have missed a threshold.
#[derive(Debug)]
pub struct TooSlow(Vec<String>);

impl fmt::Display for TooSlow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "too slow for the threshold: {}", self.0.join(", "))
    }
}

impl std::error::Error for TooSlow {}

pub fn run(arguments: &Arguments) -> Result<()> {
    let cases = arguments.cases()?;
    let service = Service { name: "bench", serve: end::serve };
    arguments.ends.run(service, |link, path| arguments.lead(link, path, &cases))
}

impl Arguments {
    fn cases(&self) -> Result<Vec<Case>> {
        fn or<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
            if given.is_empty() { default } else { given }
        }
        let (ops, sizes) = match self.batch {
            Some(_) => (&[Op::Put, Op::Get][..], &DEFAULT_BLOCK_SIZES[..]),
            None => (&Op::ALL[..], &DEFAULT_SIZES[..]),
        };
        let modes =
            if self.bidirectional { &[Mode::Rate][..] } else { &[Mode::Latency, Mode::Rate] };
        let (ops, modes) = (or(&self.op, ops), or(&self.mode, modes));
        ensure!(
            self.size.as_ref().is_none_or(|sizes| sizes.0.contains(&8))
                || !ops.iter().all(|op| op.is_atomic()),
            "fadd and cswap work on 8 bytes, so leave out --size"
        );
        let sizes = self.size.as_ref().map_or(sizes, |sizes| &sizes.0);
        let sizes = |op: Op| if op.is_atomic() { &[8][..] } else { sizes };
        let pairs = modes.iter().flat_map(|&mode| ops.iter().map(move |&op| (mode, op)));
        let cases: Vec<_> = pairs
            .flat_map(|(mode, op)| sizes(op).iter().map(move |&size| self.case(op, mode, size)))
            .collect();

        cases.iter().try_for_each(|case| case.check())?;
        ensure!(
            self.min_gbps.is_none() || cases.iter().any(|case| case.has_bandwidth()),
            "--min-gbps judges the rates of put and get, and none is measured"
        );
        ensure!(
            self.max_p99.is_none() || modes.contains(&Mode::Latency),
            "--max-p99 judges latencies, and none is measured"
        );
        Ok(cases)
    }

    fn case(&self, op: Op, mode: Mode, size: u64) -> Case {
        let depth = match (mode, self.depth, self.batch) {
            (Mode::Latency, ..) => 1,
            (_, Some(depth), _) => depth,
            (.., Some(blocks)) => (BLOCKS_MAX / blocks).min(4),
            _ if op.is_atomic() => 32,
            _ => (WINDOW_BYTES / size).clamp(3, 96),
        };
        Case { op, mode, size, batch: self.batch, depth, bidirectional: self.bidirectional }
    }

    fn client<'a>(&self, link: &'a mut Link) -> Client<'a> {
        let goal =
            self.iters.map_or(Goal::time(self.duration.unwrap_or(DEFAULT_DURATION)), Goal::count);
        let warm_up = match self.warmup {
            Some(Amount::Count(count)) => Goal::count(count),
            Some(Amount::Time(time)) => Goal::time(time),
            None => Goal { time: DEFAULT_WARM_UP, ..goal },
        };
        let check = self.check_iters.map_or(
            Goal { count: goal.count.min(CHECKED_ITERS), time: goal.time.max(CHECK_TIME) },
            Goal::count,
        );
        Client { link, check, warm_up, goal, seeds: fastrand::Rng::with_seed(1) }
    }

    fn lead(&self, link: &mut Link, path: &Path, cases: &[Case]) -> Result<()> {
        self.plot.as_deref().map_or(Ok(()), check_plot_file)?;
        let mut client = self.client(link);
        let (report, mut rows) = (Report::begin(path, cases, self.json)?, Vec::new());
        for &case in cases {
            let row = client.measure(case, |share| report.advance(rows.len(), case, share));
            let row = row.with_context(|| format!("cannot measure {case}"))?;
            let row = Row { meets_threshold: self.judge(&row), ..row };
            // Unlike a plain run, one with a threshold has not passed when its reader goes away.
            report.print(&row).map_err(|error| match (self.min_gbps, self.max_p99) {
                (None, None) => error.into(),
                _ => anyhow!("cannot print the results: {error}"),
            })?;
            rows.push(row);
        }

        if let Some(file) = &self.plot {
            fs::write(file, plot::svg(path, &rows)?).with_context(|| cannot_write(file))?;
        }
        let cases_that = |are: fn(&&Row) -> bool| -> Vec<_> {
            rows.iter().filter(are).map(|row| row.case.to_string()).collect()
        };
        let wrong = cases_that(|row| !row.verified);
        ensure!(
            wrong.is_empty(),
            "the bytes that arrived are not those that were sent: {}",
            wrong.join(", ")
        );
        report::caveats(&rows).for_each(|caveat| eprintln!("note: {caveat}"));
        let slow = cases_that(|row| row.meets_threshold == Some(false));
        ensure!(slow.is_empty(), TooSlow(slow));
        Ok(())
    }

    /// Whether a row meets its threshold, if it has one.
    fn judge(&self, row: &Row) -> Option<bool> {
        match row.latency {
            _ if !row.is_timed() => None,
            Some(latency) => self.max_p99.map(|most| Duration::from_nanos(latency.p99_ns) <= most),
            None => self
                .min_gbps
                .filter(|_| row.case.has_bandwidth())
                .map(|least| row.gbit_per_s >= least),
        }
    }
}

/// Finds out before a long run whether its plot can be saved, and changes nothing.
fn check_plot_file(file: &std::path::Path) -> Result<()> {
    ensure!(
        file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")),
        "--plot draws SVG, so give a name that ends in .svg, not {file:?}"
    );
    let tried = match fs::File::create_new(file) {
        Ok(_) => fs::remove_file(file),
        Err(_) if file.exists() => fs::File::options().append(true).open(file).map(drop),
        Err(error) => Err(error),
    };
    tried.with_context(|| cannot_write(file))
}

fn cannot_write(file: &std::path::Path) -> String {
    format!("cannot write the plot to {file:?}")
}
