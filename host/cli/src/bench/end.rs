//! What each side does for a measurement, and what the two say to each other.
//!
//! Each phase of a measurement is made in *rounds*. A round has a fresh pattern, which is compared
//! when it ends.

use super::case::Side;
use super::counters::Reading;
use super::layout::{CasePhase, Layout};
use super::measure::{Goal, Run, Tally, counting_allocations};
use crate::ends::{Link, Port};
use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tidewire::{Region, RemoteId, Task};

#[derive(Serialize, Deserialize)]
pub enum BenchRequest {
    /// Answered with the server's descriptor, or with none if it can allocate only fewer slots.
    Begin {
        layout: Layout,
        descriptor: String,
    },
    /// Answered with nothing once the server is ready. The client then sends the word that its
    /// atomics have left, and is told the server's [`Round`].
    Round {
        seed: u64,
        goal: Goal,
    },
    End,
    /// Answered with the server's ports, and whether its memory is on a GPU.
    Ports,
    /// Answered with a [`Reading`] of its counters.
    Reading,
    /// Answered with nothing, and so is that answer. The server then serves another of the client's
    /// workers, which asks for the [`guest_service`] with this ticket.
    Guest(usize),
}

pub fn guest_service(ticket: usize) -> String {
    format!("bench guest {ticket}")
}

/// What has been done in one or more rounds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    /// The operations or batches that the client has made,
    pub count: u64,
    /// and those of the server.
    pub count_back: u64,
    /// The client's atomics that had an effect.
    pub effective: u64,
    pub elapsed: Duration,
    pub allocations: u64,
    /// The client's, as in its endpoint's counters.
    pub retries: u64,
    pub failovers: u64,
    pub is_wrong: bool,
}

impl Round {
    pub fn add(&mut self, next: Self) {
        self.count += next.count;
        self.effective += next.effective;
        self.count_back = self.count_back.saturating_add(next.count_back);
        self.elapsed = self.elapsed.saturating_add(next.elapsed);
        self.allocations = self.allocations.saturating_add(next.allocations);
        self.retries += next.retries;
        self.failovers += next.failovers;
        self.is_wrong |= next.is_wrong;
    }
}

/// One side's memory for one phase of a measurement.
pub struct End {
    pub layout: Layout,
    side: Side,
    local: Region,
    remote: RemoteId,
    tasks: Vec<Task<'static>>,
}

/// The client's side.
impl End {
    /// Halves the slots until both sides can allocate them, since pinned memory may be scarce.
    pub fn begin(link: &mut Link, mut layout: Layout) -> Result<Self> {
        loop {
            if let Some(local) = allocate(link, layout, Side::Client)? {
                let descriptor = local.descriptor().to_string();
                match link.ask::<Option<String>>(&BenchRequest::Begin { layout, descriptor })? {
                    Some(theirs) => return Self::new(link, layout, Side::Client, local, &theirs),
                    None => link.worker.deregister(&local)?,
                }
            }
            layout = layout.halved().context("the server has no memory for one transfer")?;
        }
    }

    pub fn lead(
        &self,
        link: &mut Link,
        (seed, goal): (u64, Goal),
        latencies: &mut Histogram<u64>,
    ) -> Result<Round> {
        self.layout.refill(self.side, &self.local, seed)?;
        let before = link.worker.endpoint_counters(link.endpoint)?.traffic;
        link.ask::<()>(&BenchRequest::Round { seed, goal })?;
        let mut run = self.run(link, goal);
        let (tally, allocations) = counting_allocations(|| run.lead(latencies));
        let tally = tally?;
        link.flush()?;
        let (theirs, word): (Round, u64) = link.ask(&tally.effective)?;
        let after = link.worker.endpoint_counters(link.endpoint)?.traffic;
        Ok(Round {
            retries: after.retries.saturating_sub(before.retries),
            failovers: after.failovers.saturating_sub(before.failovers),
            count: tally.count,
            count_back: theirs.count_back,
            effective: tally.effective,
            elapsed: tally.elapsed.max(theirs.elapsed),
            allocations: allocations.saturating_add(theirs.allocations),
            is_wrong: theirs.is_wrong || !self.is_right(link, &tally, (seed, goal), word)?,
        })
    }

    pub fn finish(self, link: &mut Link) -> Result<()> {
        link.send(&BenchRequest::End)?;
        self.release(link)
    }
}

/// Offers memory to a client, and checks what arrives in it.
pub fn serve(link: &mut Link) -> Result<()> {
    while let Some(request) = link.request()? {
        match request {
            BenchRequest::Ports => {
                link.send(&(Port::all(&link.setup.builder)?, link.setup.gpu.is_some()))?
            }
            BenchRequest::Reading => link.send(&Reading::take(link)?)?,
            BenchRequest::Guest(ticket) => {
                link.ask::<()>(&())?;
                link.serve_guest(&guest_service(ticket), serve)?;
            }
            request => serve_phase(link, request)?,
        }
    }
    Ok(())
}

fn serve_phase(link: &mut Link, request: BenchRequest) -> Result<()> {
    let Some(end) = End::join(link, request)? else { return Ok(()) };
    while let Some(BenchRequest::Round { seed, goal }) = link.request()? {
        end.layout.refill(end.side, &end.local, seed)?;
        end.follow(link, seed, goal)?;
    }
    end.release(link)
}

/// The server's side, and what the two have in common.
impl End {
    fn join(link: &mut Link, request: BenchRequest) -> Result<Option<Self>> {
        let BenchRequest::Begin { layout, descriptor } = request else {
            bail!("the client spoke out of turn")
        };
        layout.check()?;
        let local = allocate(link, layout, Side::Server)?;
        let end = local.map(|local| Self::new(link, layout, Side::Server, local, &descriptor));
        let end = end.transpose()?;
        link.send(&end.as_ref().map(|end| end.local.descriptor().to_string())).map(|()| end)
    }

    fn follow(&self, link: &mut Link, seed: u64, goal: Goal) -> Result<()> {
        ensure!(
            self.layout.phase == CasePhase::Timed
                || (1..=self.layout.slots()).contains(&goal.count),
            "the client asks for a round that does not fit its slots"
        );
        let mut run = self.run(link, goal);
        run.link.send(&())?;
        // Waiting for the client is counted too, since on some drivers that does its operations.
        let (outcome, allocations) = counting_allocations(|| {
            let tally = run.follow()?;
            anyhow::Ok((tally, run.link.request::<u64>()?.context("the client has left early")?))
        });
        let (tally @ Tally { count, elapsed, .. }, word) = outcome?;
        link.flush()?;
        let is_wrong = !self.is_right(link, &tally, (seed, goal), word)?;
        let round = Round { count_back: count, elapsed, allocations, is_wrong, ..Round::default() };
        link.send(&(round, tally.effective))
    }

    fn new(
        link: &mut Link,
        layout: Layout,
        side: Side,
        local: Region,
        theirs: &str,
    ) -> Result<Self> {
        let remote = link.worker.import(link.endpoint, &theirs.parse()?)?;
        Ok(Self { layout, side, tasks: layout.tasks(side, &local, remote), local, remote })
    }

    fn run<'a>(&'a self, link: &'a mut Link, goal: Goal) -> Run<'a> {
        let Self { layout: Layout { case, phase }, ref local, remote, ref tasks, .. } = *self;
        let ball = vec![0; case.ball_bytes(link.driver) as usize];
        Run { link, case, phase, local, remote, tasks, goal, ball }
    }

    /// Whether this side's inbox is right. The other side's atomics must have left `word` in it.
    fn is_right(
        &self,
        link: &Link,
        tally: &Tally,
        (seed, goal): (u64, Goal),
        word: u64,
    ) -> Result<bool> {
        if self.layout.case.op.is_atomic() {
            return Ok(tally.is_consistent() && self.local.to_vec()? == word.to_ne_bytes());
        }
        self.layout.has_arrived((self.side, link.driver), &self.local, seed, goal.count)
    }

    /// Unpins the memory at once, so that the next measurement can have it.
    fn release(self, link: &mut Link) -> Result<()> {
        // The other side may have closed the endpoint, which releases its regions.
        _ = link.worker.release(self.remote);
        Ok(link.worker.deregister(&self.local)?)
    }
}

/// A side's region, or none if that fails and fewer slots may do.
fn allocate(link: &mut Link, layout: Layout, side: Side) -> Result<Option<Region>> {
    let options = link.region_options();
    match link.allocate(layout.region_bytes(side) as usize, options) {
        Err(_) if layout.halved().is_some() => Ok(None),
        region => Ok(Some(region?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::case::{Case, Mode, Op};
    use tidewire::Driver;

    const GET: Case = Case {
        op: Op::Get,
        mode: Mode::Rate,
        size: 8,
        batch: None,
        depth: 2,
        bidirectional: false,
        paced_per_s: None,
    };

    /// Whether a timed round is found wrong, when the server flips these bits in its outbox or its word.
    fn is_wrong(case: Case, flipped: u8) -> bool {
        let layout = Layout { case, phase: CasePhase::Timed };
        let mut link = Link::served_by(Driver::Shm, move |mut link| {
            let request = link.receive().unwrap();
            let end = End::join(&mut link, request).unwrap().unwrap();
            let Ok(BenchRequest::Round { seed, goal }) = link.receive() else { panic!("no round") };
            layout.refill(Side::Server, &end.local, seed).unwrap();
            let at = layout.region_bytes(Side::Server) - 5;
            let byte = end.local.to_vec().unwrap()[at as usize];
            end.local.write(at, &[byte ^ flipped]).unwrap();
            _ = end.follow(&mut link, seed, goal).and_then(|()| link.receive::<()>());
        });
        let (end, goal) = (End::begin(&mut link, layout).unwrap(), Goal::count(3));
        end.lead(&mut link, (7, goal), &mut Histogram::new(3).unwrap()).unwrap().is_wrong
    }

    #[test]
    fn one_wrong_bit_at_the_server_is_noticed() {
        for case in [
            GET,
            Case { batch: Some(9), ..GET },
            Case { op: Op::Put, mode: Mode::Latency, size: 100, ..GET },
            Case { op: Op::Put, batch: Some(9), bidirectional: true, ..GET },
            Case { op: Op::Fadd, ..GET },
            Case { op: Op::Cswap, ..GET },
        ] {
            assert_eq!([0, 4].map(|flipped| is_wrong(case, flipped)), [false, true], "{case:?}");
        }
    }

    #[test]
    fn slots_are_halved_until_the_server_has_memory_for_them() {
        let mut link = Link::served_by(Driver::Shm, |mut link| {
            for _ in 0..3 {
                link.receive::<BenchRequest>().and_then(|_| link.send(&None::<String>)).unwrap();
            }
            _ = serve(&mut link);
        });
        let end = End::begin(&mut link, Layout::checked(GET, 80)).unwrap();
        assert_eq!(end.layout.slots(), 10);
        let round = end.lead(&mut link, (7, Goal::count(10)), &mut Histogram::new(3).unwrap());
        assert!(!round.unwrap().is_wrong);
    }

    /// A client's end of a ping-pong, whose server takes no part in it.
    fn ping_pong(driver: Driver, size: u64) -> (End, Link) {
        let mut link = Link::served_by(driver, |mut link| _ = serve(&mut link));
        let case = Case { op: Op::Put, mode: Mode::Latency, size, depth: 1, ..GET };
        (End::begin(&mut link, Layout { case, phase: CasePhase::Timed }).unwrap(), link)
    }

    #[test]
    fn a_short_message_has_not_arrived_while_any_byte_is_missing() {
        for size in [2, 8, 9, 64] {
            let (end, mut link) = ping_pong(Driver::Shm, size);
            let mut run = end.run(&mut link, Goal::count(1));
            for missing in 0..size {
                end.local.write(0, &vec![2; size as usize]).unwrap();
                assert_eq!(run.new_ball(1).unwrap(), Some(2));
                end.local.write(missing, &[1]).unwrap();
                assert_eq!(run.new_ball(1).unwrap(), None, "byte {missing} of {size}");
            }
        }
    }

    #[test]
    fn the_last_byte_of_a_long_message_waits_behind_a_fence() {
        for (size, parked) in [(64 << 10, 0), ((64 << 10) + 1, 1)] {
            let (end, mut link) = ping_pong(Driver::Tcp, size);
            let before = link.worker.counters().parked;
            end.run(&mut link, Goal::count(1)).throw(1).unwrap();
            assert_eq!(link.worker.counters().parked - before, parked);
        }
    }
}
