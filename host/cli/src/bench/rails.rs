//! Testing each RDMA rail alone, and accounting for every port that is up.

use super::client::Update;
use super::counters::Whose;
use super::end::{BenchRequest, guest_service};
use super::plan::{Plan, Thresholds, both};
use super::report::Report;
use super::row::{IdlePort, RailResult, Row};
use crate::ends::{FirstRail, LaneAgreement, Link, Port};
use crate::printable;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use tidewire::Driver;

/// What one rail has done alone: a row for each case by its index, up to the first error.
struct Alone {
    device: String,
    rows: BTreeMap<usize, Row>,
    error: Option<String>,
}

/// What is known of both ends' rails before they are measured together.
#[derive(Default)]
pub struct Rails {
    alone: Vec<Alone>,
    own_ports: Vec<Port>,
    their_ports: Vec<Port>,
    /// Whether either end's memory is on a GPU, whose work takes only the nearest rails.
    has_gpu: bool,
}

impl Rails {
    /// Asks both ends for their ports, unless they are on one machine and use none.
    pub fn survey(link: &mut Link) -> Result<Self> {
        if matches!(link.driver, Driver::Shm | Driver::Loopback) {
            return Ok(Self::default());
        }
        link.send(&BenchRequest::Ports)?;
        let own_ports = Port::all(&link.setup.builder)?;
        let (their_ports, has_gpu): (_, bool) = link.receive()?;
        Ok(Self {
            alone: Vec::new(),
            own_ports,
            their_ports,
            has_gpu: has_gpu || link.setup.gpu.is_some(),
        })
    }

    /// The rails to measure alone, which are none unless several work.
    pub fn several(&self, link: &Link) -> Vec<(String, Driver)> {
        let working = link.worker.rails().iter().filter(|rail| rail.gid_index.is_some());
        let rails = Vec::from_iter(working.filter_map(|it| Some((it.device.clone()?, it.driver))));
        if rails.len() > 1 && link.driver.is_rdma() && !self.has_gpu { rails } else { Vec::new() }
    }

    /// Measures the cases through a worker that has only this rail. Its failure does not end the run.
    pub fn measure_alone(
        &mut self,
        main: &mut Link,
        (device, driver): (String, Driver),
        plan: &Plan,
        report: &mut Report,
    ) -> Result<()> {
        let ticket = self.alone.len();
        main.ask::<()>(&BenchRequest::Guest(ticket))?;
        // The server waits for the receipt of its answer, which goes out with this.
        main.send(&())?;
        let mut rows = BTreeMap::new();
        let mut measure = || {
            let opened = main.setup.on_port(&device, driver)?.open()?;
            let mut link = Link::dial(opened, main.address, &guest_service(ticket))?;
            let path = FirstRail::of(&link)?;
            for (device, lanes) in LaneAgreement::all(&link.worker, link.endpoint)? {
                report.heading(&format!("{device} alone: {lanes}"))?;
            }
            for (index, case) in plan.cases_for_each_rail() {
                let show = |progress: Update| report.show(&path, true, case, progress);
                let row = plan.client(&mut link, case).measure(case, show);
                let row = row.with_context(|| format!("cannot measure {case}"))?;
                let row = Row { meets_threshold: plan.thresholds.judge(&row), ..row };
                report.print_alone(&row)?;
                rows.insert(index, row);
            }
            // The measurements stand, however their connection ends.
            _ = link.leave();
            anyhow::Ok(())
        };
        let error = measure().err().map(|error| printable(&format!("{error:#}")));
        if let Some(error) = &error {
            report.heading(&format!("{device} alone: FAILED: {error}"))?;
        }
        self.alone.push(Alone { device, rows, error });
        Ok(())
    }

    /// Adds to the row of the case with this index what each rail has done alone, and judges all of it.
    pub fn complete(&self, index: usize, mut row: Row, thresholds: Thresholds) -> Row {
        if !row.case.takes_any_rail() {
            return Row { meets_threshold: thresholds.judge(&row), ..row };
        }
        let mut busy = Vec::from_iter(row.rails.iter().filter(|rail| rail.share > 0.0).cloned());
        for Alone { device, rows, error } in &self.alone {
            let rail = row.rail(device);
            let Some(mut alone) = rows.get(&index).cloned() else {
                rail.error.clone_from(error);
                continue;
            };
            if let Some(used) = alone.rails.pop() {
                if rail.lanes.is_none() {
                    (rail.lanes, rail.peer_device) = (used.lanes.clone(), used.peer_device.clone());
                }
                busy.push(used);
            }
            (rail.meets_threshold, rail.alone) = (alone.meets_threshold, Some(alone.into()));
        }
        row.rails.sort_by_key(|rail| self.own_ports.iter().position(|it| it.device == rail.device));
        if self.alone.is_empty() {
            // A rail that has carried nothing is judged as an idle port.
            let judge = |rail: &RailResult| {
                thresholds.judge_at(&row, rail.gbit_per_s).filter(|_| rail.share > 0.0)
            };
            let verdicts = row.rails.iter().map(judge);
            let verdicts = Vec::from_iter(verdicts);
            row.rails.iter_mut().zip(verdicts).for_each(|(rail, it)| rail.meets_threshold = it);
        }

        if row.is_timed() {
            let is_own = |device: &String| busy.iter().any(|rail| rail.device == *device);
            let is_theirs =
                |device: &String| busy.iter().any(|rail| rail.peer_device.as_ref() == Some(device));
            row.idle_ports = self.idle(Whose::Client, is_own);
            row.idle_ports.extend(self.idle(Whose::Server, is_theirs));
        }
        let total = thresholds.judge(&row);
        let has_all_ports = total.map(|_| row.idle_ports.iter().all(|port| port.left_out));
        let each = row.rails.iter().map(|rail| rail.meets_threshold);
        row.meets_threshold = each.chain([has_all_ports]).fold(total, both);
        row
    }

    /// The rails that have failed alone, each with its error.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        self.alone.iter().filter_map(|it| Some(format!("{} ({})", it.device, it.error.as_ref()?)))
    }

    fn idle(&self, end: Whose, is_busy: impl Fn(&String) -> bool) -> Vec<IdlePort> {
        let (ports, others) = match end {
            Whose::Client => (&self.own_ports, &self.their_ports),
            Whose::Server => (&self.their_ports, &self.own_ports),
        };
        // An end that is told to use few of its ports needs no more of the other's.
        let faces_left_out = others.iter().any(|port| port.is_up && port.is_left_out)
            && ports.iter().filter(|port| is_busy(&port.device)).count()
                >= others.iter().filter(|port| port.is_up && !port.is_left_out).count();
        let idle = ports.iter().filter(|port| port.is_up && !is_busy(&port.device));
        idle.map(|port| {
            let (reason, left_out) = match &port.problem {
                Some(problem) => (printable(problem), port.is_left_out),
                None if self.has_gpu => ("GPU memory takes only its nearest rails".into(), true),
                None if faces_left_out => ("the other end's settings leave out ports".into(), true),
                None => ("no lane on it has had work".into(), false),
            };
            IdlePort { end, device: printable(&port.device), reason, left_out }
        })
        .collect()
    }
}
