//! Results, as a table or as JSON, and the progress bar under them.

use super::case::{Case, name};
use super::client::Update;
use super::counters::Moved;
use super::plan::{CHECKED_ITERS, Plan};
use super::row::{IdlePort, Interval, Latency, RailResult, Row};
use crate::ends::FirstRail;
use crate::printable;
use crate::settings::show_size;
use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;
use std::io::{self, Write};
use std::time::Duration;

/// The bar appears, on a terminal, once a run has lasted this long.
const LONG_RUN: Duration = Duration::from_secs(2);
/// A paced load has kept up if it has reached this share of its rate.
const PACE_SHARE_MIN: f64 = 0.95;
const STEPS_PER_CASE: u64 = 1000;
const HEADINGS: [&str; 13] = [
    "op", "mode", "size", "p50 µs", "p99 µs", "max µs", "Mop/s", "MB/s", "Gbit/s", "retries",
    "allocs", "checked", "bytes",
];

#[derive(Serialize)]
struct JsonRow<'a> {
    #[serde(flatten)]
    path: &'a FirstRail,
    /// Whether it is an interval of one rail that is measured alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_alone: bool,
    #[serde(flatten)]
    row: &'a Row,
}

pub struct Report {
    is_json: bool,
    has_thresholds: bool,
    bar: ProgressBar,
    /// The measurements that have ended.
    done: u64,
}

impl Report {
    /// The report of a run that makes so many measurements.
    pub fn begin(path: &FirstRail, plan: &Plan, count: usize, is_json: bool) -> Result<Self> {
        path.announce(is_json)?;
        if !is_json {
            let shape = plan.cases.first().and_then(|&case| shape(case));
            shape.map_or(Ok(()), |shape| writeln!(io::stdout(), "{shape}"))?;
            write!(io::stdout(), "{}", line(HEADINGS))?;
        }
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}% {elapsed:>4}")?;
        let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
        bar.set_length(count as u64 * STEPS_PER_CASE);
        Ok(Self { is_json, has_thresholds: plan.thresholds.are_set(), bar, done: 0 })
    }

    /// Shows how far a case has come.
    pub fn show(
        &self,
        path: &FirstRail,
        is_alone: bool,
        case: Case,
        progress: Update,
    ) -> Result<()> {
        match progress {
            Update::Checked(_) => {}
            Update::Interval(row) => self.write_row(&JsonRow { path, is_alone, row })?,
            Update::Share(share) => {
                if self.bar.is_hidden() && self.bar.elapsed() >= LONG_RUN {
                    self.bar.set_draw_target(ProgressDrawTarget::stderr());
                }
                self.bar.set_position(((self.done as f64 + share) * STEPS_PER_CASE as f64) as u64);
                self.bar.set_message(case.to_string());
            }
        }
        Ok(())
    }

    /// Says what the next rows go over. With JSON that goes to the standard error.
    pub fn heading(&self, text: &str) -> Result<()> {
        if self.is_json {
            self.bar.suspend(|| eprintln!("{}", printable(text)));
            return Ok(());
        }
        self.write(&format!("\n{}\n", printable(text)))
    }

    pub fn print(&mut self, path: &FirstRail, row: &Row) -> Result<()> {
        self.done += 1;
        self.write_row(&JsonRow { path, is_alone: false, row })
    }

    /// In JSON, a rail's own row comes later, inside that of all rails.
    pub fn print_alone(&mut self, row: &Row) -> Result<()> {
        self.done += 1;
        if self.is_json { Ok(()) } else { self.write(&text(row)) }
    }

    fn write_row(&self, object: &JsonRow) -> Result<()> {
        self.write(&if self.is_json {
            serde_json::to_string(object)? + "\n"
        } else {
            text(object.row)
        })
    }

    fn write(&self, text: &str) -> Result<()> {
        // Unlike a plain run, one with a threshold has not passed when its reader goes away.
        self.bar.suspend(|| write!(io::stdout(), "{text}")).map_err(|error| {
            match self.has_thresholds {
                true => anyhow!("cannot print the results: {error}"),
                false => error.into(),
            }
        })
    }
}

/// A row's line, and below it each rail's share and the counters that tell of trouble.
fn text(row: &Row) -> String {
    let micros = |pick: fn(Latency) -> u64| {
        row.latency.map_or("-".into(), |latency| format!("{:.3}", pick(latency) as f64 / 1e3))
    };
    let rate = |rate: f64, digits: usize| {
        if row.is_timed() { format!("{rate:.digits$}") } else { "-".into() }
    };
    let (op, mode, checked) = match row.interval {
        Some(Interval { start_s, .. }) => ("  at".into(), format!("{start_s:.2}s"), "-".into()),
        None => (name(row.case.op), name(row.case.mode), row.checked.iters.to_string()),
    };
    let mut text = line([
        &op,
        &mode,
        &show_size(row.case.size),
        &micros(|latency| latency.p50_ns),
        &micros(|latency| latency.p99_ns),
        &micros(|latency| latency.max_ns),
        &rate(row.ops_per_s / 1e6, 4),
        &rate(row.bytes_per_s / 1e6, 1),
        &rate(row.gbit_per_s, 3),
        &row.retries.to_string(),
        &row.allocations.to_string(),
        &checked,
        match (row.verified, row.meets_threshold) {
            (false, _) => "WRONG",
            (true, Some(false)) => "right, but TOO SLOW",
            (true, _) => "right",
        },
    ]);
    if row.rails.len() > 1 && row.is_timed() {
        let share =
            |rail: &RailResult| format!("{} {:.0}%", printable(&rail.device), rail.share * 100.0);
        text += &format!("  shares: {}\n", Vec::from_iter(row.rails.iter().map(share)).join(", "));
    }
    let troubles = row.counters.iter().filter(|moved| moved.change.is_trouble());
    text.extend(troubles.map(|Moved { end, change }| format!("  counter: {end} {change}\n")));
    text
}

/// The ports that have been idle in every case.
pub fn idle_ports(rows: &[Row]) -> Vec<String> {
    let rows =
        Vec::from_iter(rows.iter().filter(|row| row.case.takes_any_rail() && row.is_timed()));
    let is_always_idle = |port: &&IdlePort| {
        let is_same = |other: &IdlePort| (other.end, &other.device) == (port.end, &port.device);
        rows.iter().all(|row| row.idle_ports.iter().any(is_same))
    };
    let ports = rows.first().into_iter().flat_map(|row| &row.idle_ports).filter(is_always_idle);
    let (left_out, others): (Vec<_>, Vec<_>) = ports.partition(|port| port.left_out);
    let mut notes =
        Vec::from_iter(left_out.chunk_by(|one, next| one.end == next.end).map(|ports| {
            let names = Vec::from_iter(ports.iter().map(|port| &*port.device)).join(", ");
            format!("the settings leave out the {}'s ports {names}, which are up", ports[0].end)
        }));
    notes.extend(others.iter().map(|IdlePort { end, device, reason, .. }| {
        format!("the {end}'s port {device} is up and has carried nothing: {reason}")
    }));
    notes
}

/// The case and the rails by which a row has missed its threshold, if it has.
pub fn shortfall(row: &Row) -> Option<String> {
    row.meets_threshold.filter(|meets| !meets)?;
    let slow = row.rails.iter().filter(|rail| rail.meets_threshold == Some(false));
    let idle = row.idle_ports.iter().filter(|port| !port.left_out);
    let idle = idle.map(|IdlePort { end, device, .. }| format!("the {end}'s idle port {device}"));
    let places = slow.map(|rail| printable(&rail.device)).chain(idle);
    Some(match Vec::from_iter(places).join(" and ") {
        places if places.is_empty() => row.case.to_string(),
        places => format!("{} on {places}", row.case),
    })
}

/// A pace that was not kept, and what the checks have left open: the fewest transfers, and a smaller depth.
pub fn caveats(rows: &[Row]) -> impl Iterator<Item = String> {
    let behind = rows.iter().find_map(|Row { case, iters, seconds, .. }| {
        let (wanted, reached) = (case.paced_per_s?, *iters as f64 / seconds);
        (reached < wanted * PACE_SHARE_MIN).then(|| {
            format!(
                "{case} has fallen behind --rate: it made {reached:.0} a second, of {wanted:.0}"
            )
        })
    });
    let mut rows = rows.iter().filter(|row| !row.case.op.is_atomic());
    let fewest = rows.clone().min_by_key(|row| row.checked.iters);
    let few = fewest.filter(|row| row.checked.iters < CHECKED_ITERS).map(|row| {
        let (case, iters) = (row.case, row.checked.iters);
        let transfer = if case.batch.is_some() { "batch" } else { "transfer" };
        format!(
            "{case} was checked only {iters} times. A path that damages one {transfer} in 100 \
             passes that with a probability of {:.1e}: to rule it out, add --check-iters \
             {CHECKED_ITERS}",
            0.99_f64.powf(iters as f64)
        )
    });
    let shallow = rows.find(|row| row.checked.depth < row.case.depth.min(row.checked.iters));
    behind.into_iter().chain(few).chain(shallow.map(|Row { case, checked, .. }| {
        format!(
            "{case} was checked at depth {}, not {}, for lack of memory to keep each transfer apart",
            checked.depth, case.depth
        )
    }))
}

/// What all of a run's cases have in common, if that is out of the ordinary.
pub fn shape(case: Case) -> Option<String> {
    let batches = case.batch.map(|blocks| format!("batches of {blocks} scattered blocks"));
    let ways = case.bidirectional.then(|| "both directions together".into());
    let paced = case.paced_per_s.map(|_| "paced, with latency from when each was due".into());
    batches
        .into_iter()
        .chain(ways)
        .chain(paced)
        .reduce(|first, second| format!("{first}, {second}"))
}

fn line(cells: [&str; 13]) -> String {
    let [op, mode, size, p50, p99, max, ops, bytes, bits, retries, allocations, checked, verdict] =
        cells;
    format!(
        "{op:<6}{mode:<8}{size:>7} {p50:>9} {p99:>9} {max:>10} {ops:>8} {bytes:>8} {bits:>8} \
         {retries:>7} {allocations:>6} {checked:>8}  {verdict}\n"
    )
}
