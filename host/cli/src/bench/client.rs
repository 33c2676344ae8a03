//! The side that measures.

use super::case::Case;
use super::counters::{Reading, Whose};
use super::end::{BenchRequest, End, Round};
use super::layout::{CasePhase, Layout};
use super::measure::Goal;
use super::row::{Checked, Interval, Latency, RailResult, Row};
use crate::ends::Link;
use anyhow::Result;
use hdrhistogram::Histogram;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// A long measurement stops this often, to compare the bytes and to show its progress.
pub(super) const ROUND_MAX: Duration = Duration::from_millis(500);
/// A paced load that the path cannot carry falls ever further behind.
const LATENCY_MAX: Duration = Duration::from_secs(30 * 86_400);

pub struct Client<'a> {
    pub link: &'a mut Link,
    pub(super) check: Goal,
    pub(super) warm_up: Goal,
    pub(super) goal: Goal,
    pub(super) interval: Option<Duration>,
    pub(super) round_max: Duration,
    pub(super) seeds: fastrand::Rng,
}

/// What a measurement tells its caller, always while the clock is stopped.
pub enum Update<'a> {
    /// The check has passed, and the warm-up begins on return.
    Checked(&'a mut Link),
    /// This share of the timed part is done.
    Share(f64),
    Interval(&'a Row),
}

/// The rounds of a measurement, or of one of its intervals.
struct Sum {
    total: Round,
    latencies: Histogram<u64>,
}

impl Sum {
    fn new() -> Result<Self> {
        let latencies = Histogram::new_with_max(LATENCY_MAX.as_nanos() as u64, 3)?;
        Ok(Self { total: Round::default(), latencies })
    }

    fn row(&self, case: Case) -> Row {
        let Self { total, latencies } = self;
        let operations = (total.count as f64 + total.count_back as f64) * case.blocks() as f64;
        let ops_per_s = operations / total.elapsed.as_secs_f64();
        let bytes_per_s = ops_per_s * case.size as f64;
        // A ping-pong's round trip is two operations, one each way.
        let ways = if case.is_ping_pong() { 2 } else { 1 };
        let [p50_ns, p99_ns, p999_ns, max_ns] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| latencies.value_at_quantile(quantile) / ways);
        let checked = Checked { iters: total.effective, depth: case.depth.min(total.effective) };
        Row {
            iters: total.count,
            seconds: total.elapsed.as_secs_f64(),
            ops_per_s,
            bytes_per_s,
            gbit_per_s: bytes_per_s * 8e-9,
            latency: case.has_latency().then_some(Latency { p50_ns, p99_ns, p999_ns, max_ns }),
            retries: total.retries,
            failovers: total.failovers,
            allocations: total.allocations,
            verified: !total.is_wrong,
            ..Row::untimed(case, checked)
        }
    }
}

impl Client<'_> {
    /// Checks, warms up and then measures, between two readings of the NICs' counters.
    pub fn measure(&mut self, case: Case, show: impl FnMut(Update) -> Result<()>) -> Result<Row> {
        if !self.link.driver.is_rdma() {
            return self.check_and_time(case, show);
        }
        let [own_before, their_before] = self.readings()?;
        let mut row = self.check_and_time(case, show).map_err(|error| {
            let moved = own_before.again().moved_since(&own_before, Whose::Client);
            let troubles = moved.iter().map(|it| &it.change).filter(|it| it.is_trouble());
            match Vec::from_iter(troubles.map(ToString::to_string)).join(", ") {
                troubles if troubles.is_empty() => error,
                troubles => anyhow::anyhow!("{error:#}; the client's NIC has counted {troubles}"),
            }
        })?;
        let [own, theirs] = self.readings()?;
        row.counters = own.moved_since(&own_before, Whose::Client);
        row.counters.extend(theirs.moved_since(&their_before, Whose::Server));
        // A lane that is being replaced is missing from a reading, so the earlier one stands in.
        for (device, lanes) in own_before.lanes.into_iter().chain(own.lanes) {
            let mut peers = theirs.lanes.iter().chain(&their_before.lanes);
            let peer = peers.find(|(_, it)| (it.gid, it.peer_gid) == (lanes.peer_gid, lanes.gid));
            let rail = row.rail(&device);
            (rail.peer_device, rail.lanes) = (peer.map(|peer| peer.0.clone()), Some(lanes));
        }
        Ok(row)
    }

    fn readings(&mut self) -> Result<[Reading; 2]> {
        self.link.send(&BenchRequest::Reading)?;
        Ok([Reading::take(self.link)?, self.link.receive()?])
    }

    fn check_and_time(
        &mut self,
        case: Case,
        mut show: impl FnMut(Update) -> Result<()>,
    ) -> Result<Row> {
        let before = self.link.worker.endpoint_counters(self.link.endpoint)?.traffic;
        let row = if case.op.is_atomic() {
            self.time(case, show)?
        } else {
            match self.check(case, || show(Update::Share(0.0)))? {
                (checked, true) => Row { checked, ..self.time(case, show)? },
                // A ping-pong would wait in vain for a message that is damaged.
                (checked, false) => Row::untimed(case, checked),
            }
        };
        let after = self.link.worker.endpoint_counters(self.link.endpoint)?.traffic;
        Ok(Row {
            retries: after.retries.saturating_sub(before.retries),
            failovers: after.failovers.saturating_sub(before.failovers),
            ..row
        })
    }

    /// Compares every byte of many transfers, until one is wrong. Returns whether all were right.
    fn check(
        &mut self,
        case: Case,
        mut show: impl FnMut() -> Result<()>,
    ) -> Result<(Checked, bool)> {
        let end = End::begin(self.link, Layout::checked(case, self.check.count))?;
        let (slots, mut latencies) = (end.layout.slots(), Histogram::new(0)?);
        let (mut total, started) = (Round::default(), Instant::now());
        loop {
            let goal = Goal::count(slots.min(self.check.count - total.count));
            total.add(end.lead(self.link, (self.seeds.u64(..), goal), &mut latencies)?);
            show()?;
            let is_over = total.count == self.check.count || started.elapsed() >= self.check.time;
            if is_over || total.is_wrong {
                end.finish(self.link)?;
                let checked = Checked { iters: total.count, depth: case.depth.min(slots) };
                return Ok((checked, !total.is_wrong));
            }
        }
    }

    /// The timed phase. Of puts and gets it compares only the last of each round, and counts none
    /// as checked.
    pub(super) fn time(
        &mut self,
        case: Case,
        mut show: impl FnMut(Update) -> Result<()>,
    ) -> Result<Row> {
        let end = End::begin(self.link, Layout { case, phase: CasePhase::Timed })?;
        show(Update::Checked(self.link))?;
        let warm_up = self.rounds(&end, self.warm_up, None, |_| show(Update::Share(0.0)))?;
        let before = self.rail_bytes()?;
        let mut row = self.rounds(&end, self.goal, self.interval, &mut show)?.row(case);
        let bytes = Vec::from_iter(
            self.rail_bytes()?.iter().zip(before).map(|(all, old)| all.saturating_sub(old)),
        );
        end.finish(self.link)?;

        let all = bytes.iter().sum::<u64>() as f64;
        for (rail, bytes) in self.link.worker.rails().iter().zip(bytes) {
            let Some(device) = rail.device.clone().filter(|_| bytes > 0) else { continue };
            let share = bytes as f64 / all;
            row.rails.push(RailResult {
                device,
                share,
                gbit_per_s: share * row.gbit_per_s,
                ..RailResult::default()
            });
        }
        Ok(Row { verified: row.verified && !warm_up.total.is_wrong, ..row })
    }

    fn rail_bytes(&self) -> Result<Vec<u64>> {
        let worker = &self.link.worker;
        (0..worker.rails().len())
            .map(|rail| Ok(worker.rail_counters(rail)?.traffic.bytes))
            .collect()
    }

    fn rounds(
        &mut self,
        end: &End,
        goal: Goal,
        interval: Option<Duration>,
        mut show: impl FnMut(Update) -> Result<()>,
    ) -> Result<Sum> {
        let (case, length) = (end.layout.case, interval.unwrap_or(Duration::MAX));
        let (mut sum, mut part, mut number) = (Sum::new()?, Sum::new()?, 0);
        let is_over = |total: &Round| total.count >= goal.count || total.elapsed >= goal.time;
        while !is_over(&sum.total) {
            let Round { count, elapsed, .. } = sum.total;
            let round = Goal {
                count: goal.count - count,
                time: (goal.time - elapsed).min(length - part.total.elapsed).min(self.round_max),
                // The schedule runs through all rounds, so that a backlog is not forgotten.
                first_due_s: (case.paced_per_s)
                    .map_or(0.0, |rate| (count + 1) as f64 / rate - elapsed.as_secs_f64()),
            };
            let round = end.lead(self.link, (self.seeds.u64(..), round), &mut part.latencies)?;
            sum.total.add(round);
            part.total.add(round);
            if part.total.elapsed >= length || is_over(&sum.total) {
                if interval.is_some() {
                    let interval = Some(Interval {
                        interval: number,
                        start_s: sum.total.elapsed.saturating_sub(part.total.elapsed).as_secs_f64(),
                        end_unix_s: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
                    });
                    show(Update::Interval(&Row { interval, ..part.row(case) }))?;
                }
                sum.latencies.add(&part.latencies)?;
                part.latencies.reset();
                (part.total, number) = (Round::default(), number + 1);
            }
            let by_count = sum.total.count as f64 / goal.count as f64;
            show(Update::Share(
                sum.total.elapsed.div_duration_f64(goal.time).max(by_count).min(1.0),
            ))?;
        }
        Ok(sum)
    }
}
