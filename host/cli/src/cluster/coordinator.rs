//! Rank 0's part: it holds the meeting, and leads the members through the steps.

use super::arguments::Job;
use super::channel::{Channel, News};
use super::matrix::{Cell, Matrix};
use super::messages::{Introduction, Order, Reply};
use super::report::Report;
use super::results::{Attendance, Host, Measurement, Results, TrafficPattern};
use super::schedule::{self, Pair};
use super::topology;
use crate::bench::Plan;
use crate::ends::Port;
use crate::printable;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tidewire::EndpointId;

/// How long the members get to leave. After a signal, the launcher may soon kill this process.
const LEAVING_TIME: Duration = Duration::from_secs(10);
const HURRIED_LEAVING_TIME: Duration = Duration::from_millis(200);
/// A member's words are cut to these lengths.
const NAME_CHARS_MAX: usize = 64;
const ERROR_CHARS_MAX: usize = 600;
const PORTS_MAX: usize = 256;

/// How far a measurement of the current step has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its server is starting.
    Opening,
    Checking,
    Ready,
}

pub struct Coordinator<'a> {
    channel: Channel,
    report: Report,
    is_stopped: &'a AtomicBool,
    results: Results,
    /// The members that are present.
    ranks: HashMap<EndpointId, usize>,
    endpoints: BTreeMap<usize, EndpointId>,
    /// Each rank's ports, until the meeting closes.
    meeting: Option<Vec<Option<Vec<Port>>>>,
    next_number: usize,
}

impl<'a> Coordinator<'a> {
    pub fn run(
        channel: Channel,
        job: &Job,
        plan: &Plan,
        report: Report,
        is_stopped: &'a AtomicBool,
    ) -> Result<Results> {
        let host = |rank| {
            let name = job.hosts.get(rank).map(|name: &String| clean(name, NAME_CHARS_MAX));
            Host { name, state: Attendance::Absent }
        };
        let results = Results {
            pattern: job.pattern,
            case: plan.cases[0],
            thresholds: plan.thresholds,
            slow_below: job.slow_below,
            hosts: (0..job.size).map(host).collect(),
            rails: Vec::new(),
            measurements: Vec::new(),
            is_complete: false,
        };
        let mut coordinator = Self {
            channel,
            report,
            is_stopped,
            results,
            ranks: HashMap::new(),
            endpoints: BTreeMap::new(),
            meeting: Some(vec![None; job.size]),
            next_number: 0,
        };
        let outcome = coordinator.meet(job.meeting_timeout).and_then(|()| coordinator.measure());
        coordinator.results.is_complete = !coordinator.is_stopped();
        coordinator.dismiss().and(outcome).map(|()| coordinator.results)
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    fn meet(&mut self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        let is_anyone_missing =
            |it: &Results| it.hosts.iter().any(|host| host.state == Attendance::Absent);
        while is_anyone_missing(&self.results) && started.elapsed() < timeout && !self.is_stopped()
        {
            self.poll()?;
        }
        self.results.rails = topology::rails(&self.meeting.take().unwrap_or_default());
        self.report.begin(&self.results)
    }

    fn measure(&mut self) -> Result<()> {
        for rail in 0..self.results.rails.len() {
            let ranks = self.results.rails[rail].working_ranks();
            match self.results.pattern {
                TrafficPattern::AllPairs => {
                    schedule::all_pairs(&ranks)
                        .try_for_each(|pairs| self.step(rail, pairs, false))?;
                }
                TrafficPattern::Incast { target } if ranks.contains(&target) => {
                    let senders = ranks.into_iter().filter(|&rank| rank != target);
                    self.step(rail, senders.map(|from| (from, target)).collect(), false)?;
                }
                TrafficPattern::Incast { .. } => {}
            }
        }
        if self.results.pattern != TrafficPattern::AllPairs {
            return Ok(());
        }
        // A host that was busy for a moment, or a path that two pairs have shared, is no bad link.
        for (rail, judged) in Matrix::new(&self.results).rails.into_iter().enumerate() {
            let slow = judged.cells.into_iter().filter(|(_, cell)| matches!(cell, Cell::Slow(_)));
            let mut steps = schedule::disjoint(slow.map(|(pair, _)| pair).collect());
            steps.try_for_each(|pairs| self.step(rail, pairs, true))?;
        }
        Ok(())
    }

    /// Measures these pairs at once. A member bounds each of its waits, and one that stops answering is lost.
    fn step(&mut self, rail: usize, mut pairs: Vec<Pair>, is_repeat: bool) -> Result<()> {
        pairs.retain(|&pair| self.results.are_present(pair));
        if self.is_stopped() {
            return Ok(());
        }
        let mut pending = BTreeMap::new();
        for &pair in &pairs {
            let (number, (_, server)) = (self.next_number, self.results.ends(pair));
            self.next_number += 1;
            self.order(
                server,
                &Order::Serve { number, port: self.results.rails[rail].port(server) },
            )?;
            pending.insert(number, (pair, Stage::Opening));
        }
        let mut busy = BTreeSet::from_iter(pairs.iter().flat_map(|&(from, to)| [from, to]));
        let mut has_started = false;
        while !pending.is_empty() && !self.is_stopped() {
            if !has_started && pending.values().all(|&(_, stage)| stage == Stage::Ready) {
                busy.iter().try_for_each(|&rank| self.order(rank, &Order::Go))?;
                has_started = true;
            }
            let reply = self.poll()?;
            pending.retain(|_, (pair, _)| self.results.are_present(*pair));
            let speaker = |results: &Results, (pair, stage): (Pair, Stage)| {
                let (client, server) = results.ends(pair);
                if stage == Stage::Opening { server } else { client }
            };
            let Some((rank, reply)) = reply else { continue };
            let (Reply::Listening { number, .. }
            | Reply::Ready { number }
            | Reply::Done { number, .. }) = reply
            else {
                continue;
            };
            let known = pending.get_mut(&number).filter(|it| speaker(&self.results, **it) == rank);
            let Some(&mut (pair @ (from, to), ref mut stage)) = known else { continue };
            match (reply, *stage) {
                (Reply::Listening { address, .. }, Stage::Opening) => {
                    let (client, _) = self.results.ends(pair);
                    let port = self.results.rails[rail].port(client);
                    self.order(client, &Order::Lead { number, port, address })?;
                    *stage = Stage::Checking;
                }
                (Reply::Ready { .. }, Stage::Checking) => *stage = Stage::Ready,
                (Reply::Done { outcome, .. }, _) => {
                    pending.remove(&number);
                    let outcome = outcome.map_err(|error| clean(&error, ERROR_CHARS_MAX));
                    let measurement = Measurement { rail, from, to, is_repeat, outcome };
                    self.report.print(&self.results, &measurement)?;
                    self.results.measurements.push(measurement);
                }
                _ => {}
            }
        }
        busy.iter().try_for_each(|&rank| self.order(rank, &Order::EndStep))?;
        while busy.iter().any(|&rank| self.results.is_present(rank)) && !self.is_stopped() {
            if let Some((rank, Reply::Idle)) = self.poll()? {
                busy.remove(&rank);
            }
        }
        Ok(())
    }

    fn dismiss(&mut self) -> Result<()> {
        for &endpoint in self.endpoints.values() {
            self.channel.send(endpoint, &Order::Dismiss(None))?;
        }
        let time = if self.is_stopped() { HURRIED_LEAVING_TIME } else { LEAVING_TIME };
        let started = Instant::now();
        while !self.ranks.is_empty() && started.elapsed() < time {
            if let Some(News::Closed(endpoint, _)) = self.channel.poll::<Reply>() {
                self.ranks.remove(&endpoint);
            }
        }
        Ok(())
    }

    fn order(&mut self, rank: usize, order: &Order) -> Result<()> {
        self.endpoints.get(&rank).map_or(Ok(()), |&endpoint| self.channel.send(endpoint, order))
    }

    /// Deals with members that come and go, and returns any other reply.
    fn poll(&mut self) -> Result<Option<(usize, Reply)>> {
        match self.channel.poll() {
            Some(News::Message(from, Reply::Join(introduction)))
                if !self.ranks.contains_key(&from) =>
            {
                if let Err(reason) = self.admit(from, introduction) {
                    tracing::warn!("turned away a rank: {reason}");
                    self.channel.send(from, &Order::Dismiss(Some(reason)))?;
                }
            }
            Some(News::Message(from, reply)) => {
                return Ok(self.ranks.get(&from).map(|&rank| (rank, reply)));
            }
            Some(News::Closed(from, reason)) => {
                if let Some(rank) = self.ranks.remove(&from) {
                    self.endpoints.remove(&rank);
                    self.results.hosts[rank].state = Attendance::Lost(reason);
                    eprintln!("note: {} is lost, and the others go on", self.results.host(rank));
                }
            }
            None => {}
        }
        Ok(None)
    }

    fn admit(&mut self, from: EndpointId, introduction: Introduction) -> Result<(), String> {
        let Introduction { version, rank, size, host, mut ports } = introduction;
        let (name, hosts) = (clean(&host, NAME_CHARS_MAX), &mut self.results.hosts);
        let (own_version, own_size) = (env!("CARGO_PKG_VERSION"), hosts.len());
        if version != own_version {
            let version = clean(&version, NAME_CHARS_MAX);
            return Err(format!("{name} has version {version}, and rank 0 has {own_version}"));
        }
        let Some(host) = hosts.get_mut(rank).filter(|_| size == own_size) else {
            return Err(format!(
                "{name} is rank {rank} of {size}, but this job has {own_size} ranks"
            ));
        };
        if host.state != Attendance::Absent {
            return Err(format!("{name} is rank {rank}, which has come already"));
        }
        host.name = Some(name.clone());
        let Some(meeting) = &mut self.meeting else {
            return Err(format!("{name} has come too late: raise --meeting-timeout"));
        };
        ports.truncate(PORTS_MAX);
        for port in &mut ports {
            port.device = clean(&port.device, NAME_CHARS_MAX);
            port.problem = port.problem.as_ref().map(|problem| clean(problem, ERROR_CHARS_MAX));
        }
        (host.state, meeting[rank]) = (Attendance::Present, Some(ports));
        self.ranks.insert(from, rank);
        self.endpoints.insert(rank, from);
        Ok(())
    }
}

fn clean(text: &str, chars_max: usize) -> String {
    printable(&String::from_iter(text.chars().take(chars_max)))
}
