//! The loops that are checked and timed. None of them allocates.

use super::case::{Case, DEPTH_MAX, LAST_BALL, Mode, Op};
#[cfg(test)]
use super::damage::path;
use super::layout::CasePhase;
use crate::ends::{Link, PATIENCE};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use tidewire::{
    Atomic, BatchId, BatchOptions, Driver, Error, Failure, Operation, Region, RemoteId, RequestId,
    Result, Task, Transfer,
};

/// The puts or gets that are under way make up this many bursts, each with one flush.
const BURSTS: u64 = 3;
/// A ball of this length, the usual one, is written and read as one word.
const WORD_BYTES: usize = 8;
/// A paced load with nothing under way sleeps until so long before its next operation is due.
const WAKE_UP_S: f64 = 0.005;
/// A loop that waits yields the CPU after this many looks.
const SPINS_MAX: u32 = 256;

/// Work stops at the first of these two limits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub count: u64,
    pub time: Duration,
    /// When a paced round's first operation is due, from the round's start. It is negative if the load is behind.
    pub first_due_s: f64,
}

impl Goal {
    pub const fn count(count: u64) -> Self {
        Self { count, time: Duration::MAX, first_due_s: 0.0 }
    }

    pub const fn time(time: Duration) -> Self {
        Self { count: u64::MAX, time, first_due_s: 0.0 }
    }
}

/// One side of one round.
pub struct Run<'a> {
    pub link: &'a mut Link,
    pub case: Case,
    pub phase: CasePhase,
    pub local: &'a Region,
    pub remote: RemoteId,
    /// One for each block of each slot.
    pub tasks: &'a [Task<'static>],
    pub goal: Goal,
    /// Room for a ping-pong's [ball](Case::ball_bytes).
    pub ball: Vec<u8>,
}

/// What a side has done, and what its atomics found, which tells whether each took effect exactly once.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub elapsed: Duration,
    /// The sum of the old values that the effective atomics returned.
    sum: u64,
    /// How many had an effect, which is what the word must now be.
    pub effective: u64,
}

impl Tally {
    /// Whether they returned 0, 1, 2 and so on.
    pub fn is_consistent(&self) -> bool {
        let effective = u128::from(self.effective);
        (self.count == 0 || effective > 0)
            && self.sum == (effective * effective.saturating_sub(1) / 2) as u64
    }

    /// A compare-swap that another has overtaken finds a different value, and changes nothing.
    fn note(&mut self, op: Op, old: u64) {
        if op == Op::Fadd || op == Op::Cswap && old == self.count {
            (self.sum, self.effective) = (self.sum.wrapping_add(old), self.effective + 1);
        }
        self.count += 1;
    }
}

/// Work that has an end of its own.
#[derive(Clone, Copy)]
enum Submitted {
    Request(RequestId),
    Batch(BatchId),
}

impl<'a> Run<'a> {
    /// The client's side. Latencies are recorded in nanoseconds, for a ping-pong as round trips.
    pub fn lead(&mut self, latencies: &mut Histogram<u64>) -> Result<Tally> {
        if let (Some(rate), CasePhase::Timed) = (self.case.paced_per_s, self.phase) {
            return self.paced(rate, latencies);
        }
        match self.case.mode {
            _ if self.is_checked_ping_pong() => self.send_each(),
            Mode::Latency => self.one_by_one(latencies),
            Mode::Rate => self.stream(),
        }
    }

    /// The server's side.
    pub fn follow(&mut self) -> Result<Tally> {
        let mut tally = Tally::default();
        if self.case.bidirectional {
            return self.stream();
        }
        if self.is_checked_ping_pong() {
            return self.send_each();
        }
        let mut ball = if self.case.is_ping_pong() { 0 } else { LAST_BALL };
        while ball != LAST_BALL {
            ball = self.catch(ball, |_| true)?;
            self.throw(ball)?;
            tally.count += 1;
        }
        Ok(tally)
    }

    fn is_checked_ping_pong(&self) -> bool {
        self.case.is_ping_pong() && self.phase != CasePhase::Timed
    }

    fn is_over(&self, count: u64, elapsed: impl FnOnce() -> Duration) -> bool {
        count >= self.goal.count || count > 0 && elapsed() >= self.goal.time
    }

    /// Those of the round's operation or batch with this number.
    fn tasks(&self, number: u64) -> &'a [Task<'static>] {
        let blocks = self.case.blocks() as usize;
        match self.phase {
            CasePhase::Checked { .. } => &self.tasks[number as usize * blocks..][..blocks],
            CasePhase::Timed => self.tasks,
        }
    }

    fn operation(&self, number: u64) -> Operation {
        let (word, swap) =
            (self.remote.at(0), Atomic::CompareSwap { expected: number, desired: number + 1 });
        match (self.case.op, self.tasks(number)) {
            (Op::Put, &[Task::Put(from, to)]) => Operation::Put(from, to),
            (Op::Get, &[Task::Get(into, from)]) => Operation::Get(into, from),
            (Op::Cswap, _) => Operation::Atomic(word, swap),
            _ => Operation::Atomic(word, Atomic::FetchAdd(1)),
        }
    }

    fn one_by_one(&mut self, latencies: &mut Histogram<u64>) -> Result<Tally> {
        let (mut tally, started) = (Tally::default(), Instant::now());
        let mut ball = 0;
        loop {
            let is_last = self.is_over(tally.count + 1, || tally.elapsed);
            if self.case.is_ping_pong() {
                let new = if is_last { LAST_BALL } else { ball % 254 + 1 };
                self.throw(new)?;
                ball = self.catch(ball, |seen| seen == new)?;
                tally.count += 1;
            } else {
                let pending = self.start(tally.count)?;
                tally.note(self.case.op, self.finish(pending)?);
            }
            let before = std::mem::replace(&mut tally.elapsed, started.elapsed());
            latencies.saturating_record((tally.elapsed - before).as_nanos() as u64);
            if is_last {
                return Ok(tally);
            }
        }
    }

    fn stream(&mut self) -> Result<Tally> {
        let started = Instant::now();
        let tally = match self.phase {
            _ if self.case.batch.is_some() || self.case.op.is_atomic() => self.in_a_window(started),
            CasePhase::Checked { .. } => {
                let tasks = self.tasks;
                self.in_bursts(started, |number| transfer(tasks[number as usize]))
            }
            CasePhase::Timed => {
                let transfer = transfer(self.tasks[0]);
                self.in_bursts(started, move |_| transfer)
            }
        }?;
        Ok(Tally { elapsed: started.elapsed(), ..tally })
    }

    fn in_bursts(&mut self, started: Instant, transfer: impl Fn(u64) -> Transfer) -> Result<Tally> {
        let flow = match self.case.op {
            Op::Get => self.link.worker.get_flow(self.local, self.remote)?,
            _ => self.link.worker.put_flow(self.local, self.remote)?,
        };
        let mut flushes = [None; BURSTS as usize];
        let mut list = [Transfer::default(); DEPTH_MAX.div_ceil(BURSTS) as usize];
        let (bursts, mut count) = (BURSTS.min(self.case.depth), 0);
        for slot in (0..bursts).cycle() {
            if let Some(flush) = flushes[slot as usize].take() {
                self.finish(flush)?;
            }
            if self.is_over(count, || started.elapsed()) {
                break;
            }
            // The bursts' lengths add up to the depth.
            let length = ((self.case.depth + slot) / bursts).min(self.goal.count - count);
            let list = &mut list[..length as usize];
            list.iter_mut().zip(count..).for_each(|(place, number)| *place = transfer(number));
            path(self.link).burst(&flow)?.submit_all_silent(list).map_err(|short| short.refusal)?;
            count += length;
            flushes[slot as usize] =
                Some(Submitted::Request(self.link.worker.flush(self.link.endpoint)?));
        }
        flushes.into_iter().flatten().try_for_each(|flush| self.finish(flush).map(drop))?;
        Ok(Tally { count, ..Tally::default() })
    }

    fn in_a_window(&mut self, started: Instant) -> Result<Tally> {
        let (mut tally, mut window) = (Tally::default(), [None; DEPTH_MAX as usize]);
        let (mut submitted, mut elapsed) = (0, Duration::ZERO);
        for slot in (0..self.case.depth as usize).cycle() {
            if let Some(pending) = window[slot].take() {
                tally.note(self.case.op, self.finish(pending)?);
            }
            if slot == 0 {
                elapsed = started.elapsed();
            }
            if !self.is_over(submitted, || elapsed) {
                window[slot] = Some(self.start(submitted)?);
                submitted += 1;
            } else if tally.count == submitted {
                break;
            }
        }
        Ok(tally)
    }

    /// Starts each operation when it is due, or once the depth has room for it. Its latency counts from when it was
    /// due, so one stall shows in all the operations that it has held up.
    fn paced(&mut self, per_s: f64, latencies: &mut Histogram<u64>) -> Result<Tally> {
        let (mut tally, mut window) = (Tally::default(), [None; DEPTH_MAX as usize]);
        let (depth, first_due_s) = (self.case.depth, self.goal.first_due_s);
        let (mut submitted, mut last_start, started) = (0, Duration::ZERO, Instant::now());
        let late_s =
            |number: u64| started.elapsed().as_secs_f64() - first_due_s - number as f64 / per_s;
        loop {
            let slot = (tally.count % depth) as usize;
            let (oldest, is_over) = (window[slot], self.is_over(submitted, || last_start));
            if is_over && oldest.is_none() {
                return Ok(Tally { elapsed: started.elapsed(), ..tally });
            }
            let has_room = !is_over && submitted - tally.count < depth;
            if let Ok(wait) = Duration::try_from_secs_f64(-late_s(submitted) - WAKE_UP_S)
                && oldest.is_none()
            {
                self.link.worker.sleep(wait);
                continue;
            }
            let look = |run: &mut Self| {
                let ended = oldest.map(|pending| run.poll(pending)).transpose()?.flatten();
                Ok((ended.is_some() || has_room && late_s(submitted) >= 0.0).then_some(ended))
            };
            if let Some(value) = self.spin(look, true)? {
                latencies.saturating_record((late_s(tally.count) * 1e9) as u64);
                window[slot] = None;
                tally.note(self.case.op, value);
            } else {
                window[(submitted % depth) as usize] = Some(self.start(submitted)?);
                (submitted, last_start) = (submitted + 1, started.elapsed());
                self.link.worker.progress();
            }
        }
    }

    /// Sends a ping-pong's messages without waiting for answers, which damage could hold up.
    fn send_each(&mut self) -> Result<Tally> {
        (0..self.goal.count).try_for_each(|number| self.send(number))?;
        Ok(Tally { count: self.goal.count, ..Tally::default() })
    }

    /// Sends a ping-pong's message. Its buffer is free again on return.
    fn send(&mut self, number: u64) -> Result<()> {
        let Task::Put(from, to) = self.tasks[number as usize] else {
            unreachable!("a ping-pong is made of puts")
        };
        let (ball_bytes, mut body) = (self.ball.len() as u64, None);
        let body_bytes = from.length - ball_bytes;
        if body_bytes > 0 {
            let put = Operation::Put(self.local.slice(from.offset, body_bytes), to);
            body = Some(path(self.link).submit(put)?);
            self.link.worker.fence(self.link.endpoint)?;
        }
        let ball = self.local.slice(from.offset + body_bytes, ball_bytes);
        let put = Operation::Put(ball, self.remote.at(to.offset + body_bytes));
        let put = path(self.link).submit(put)?;
        if let Some(body) = body {
            self.finish(Submitted::Request(body))?;
        }
        self.finish(Submitted::Request(put)).map(drop)
    }

    /// Sends the timed message with this value in each byte of its ball, which ends the region.
    pub fn throw(&mut self, ball: u8) -> Result<()> {
        let at = self.local.length() - self.ball.len() as u64;
        if self.ball.len() == WORD_BYTES {
            self.local.write(at, &[ball; WORD_BYTES])?;
        } else {
            self.ball.fill(ball);
            self.local.write(at, &self.ball)?;
        }
        self.send(0)
    }

    /// Waits for the other side's next message, and returns the value of its ball.
    fn catch(&mut self, old: u8, is_expected: impl Fn(u8) -> bool) -> Result<u8> {
        let look = |run: &mut Self| Ok(run.new_ball(old)?.filter(|&new| is_expected(new)));
        self.spin(look, self.link.driver == Driver::Tcp)
    }

    /// The value that has replaced `old` in every byte of the inbox's ball, if one has.
    #[inline]
    pub fn new_ball(&mut self, old: u8) -> Result<Option<u8>> {
        let (size, ball) = (self.case.size, &mut self.ball[..]);
        if ball.len() == WORD_BYTES {
            let mut word = [0; WORD_BYTES];
            self.local.read(0, &mut word)?;
            return Ok(Some(word[0]).filter(|&new| new != old && word == [new; WORD_BYTES]));
        }
        // Looking at one byte until it changes leaves the other cache lines to the writer.
        let mut last = [0];
        self.local.read(size - 1, &mut last)?;
        if last == [old] {
            return Ok(None);
        }
        self.local.read(size - ball.len() as u64, ball)?;
        Ok((ball[1..] == ball[..ball.len() - 1]).then_some(last[0]))
    }

    fn start(&mut self, number: u64) -> Result<Submitted> {
        if self.case.batch.is_none() {
            let operation = self.operation(number);
            return path(self.link).submit(operation).map(Submitted::Request);
        }
        let (endpoint, tasks) = (self.link.endpoint, self.tasks(number));
        let options = BatchOptions::new().merging(false);
        path(self.link).submit_batch(endpoint, tasks, &options).map(Submitted::Batch)
    }

    fn finish(&mut self, pending: Submitted) -> Result<u64> {
        self.spin(|run| run.poll(pending), true)
    }

    /// Takes the end of some work, if it has ended: an atomic's old value, and otherwise 0.
    #[inline]
    fn poll(&mut self, pending: Submitted) -> Result<Option<u64>> {
        let worker = &mut self.link.worker;
        match pending {
            Submitted::Request(request) => {
                Ok(worker.completion_of(request)?.map(|it| it.result).transpose()?)
            }
            Submitted::Batch(batch) => match worker.batch_status(batch)?.result.transpose()? {
                Some(_) => worker.free_batch(batch).map(|()| Some(0)),
                None => Ok(None),
            },
        }
    }

    /// Waits without ever sleeping, which would be measured too.
    fn spin<T>(
        &mut self,
        mut check: impl FnMut(&mut Self) -> Result<Option<T>>,
        needs_progress: bool,
    ) -> Result<T> {
        let mut started = None;
        loop {
            for _ in 0..SPINS_MAX {
                if let Some(value) = check(self)? {
                    return Ok(value);
                }
                if needs_progress {
                    self.link.worker.progress();
                }
            }
            self.link.worker.progress();
            if !self.link.is_up() {
                return check(self)?.ok_or(Failure::Disconnected.into());
            }
            if started.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return Err(Error::TimedOut(PATIENCE));
            }
            std::thread::yield_now();
        }
    }
}

fn transfer(task: Task) -> Transfer {
    let (Task::Put(local, remote) | Task::Get(local, remote)) = task else {
        unreachable!("the benchmark has no block lists")
    };
    Transfer::between(local, remote)
}

/// What transfers are submitted to. Unit tests put one that damages them in its place.
#[cfg(not(test))]
const fn path(link: &mut Link) -> &mut tidewire::Worker {
    &mut link.worker
}

/// Runs `act`, and counts this thread's allocations meanwhile.
pub fn counting_allocations<T>(act: impl FnOnce() -> T) -> (T, u64) {
    let mut result = None;
    let allocations = allocation_counter::measure(|| result = Some(act())).count_total;
    (result.expect("the closure has run"), allocations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_is_counted() {
        assert_eq!(counting_allocations(|| std::hint::black_box(Box::new(1))).1, 1);
    }

    #[test]
    fn a_lost_or_repeated_atomic_is_noticed() {
        let is_consistent = |olds: &[u64]| {
            let mut tally = Tally::default();
            olds.iter().for_each(|&old| tally.note(Op::Fadd, old));
            tally.is_consistent()
        };
        assert_eq!(
            [[1, 0, 2], [0, 0, 1], [0, 2, 3]].map(|olds| is_consistent(&olds)),
            [true, false, false]
        );
    }
}
