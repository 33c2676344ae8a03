//! One seeded run: it chooses each call, says what the call may return, and tells the model what it has learnt.

use crate::Checked;
use crate::memory::{CELLS, Memory, is_free, is_using};
use crate::model::{Atomic, Cell, Endpoint, Kind, Model, Region, Transfer, Work};
use crate::outcome::Outcome;
use crate::player::{Calls, Player, Tally};
use fastrand::Rng;
use std::collections::BTreeMap;
use tidewire::Driver;
use tidewire_test_support::PATIENCE;

const STEPS: usize = 150;
const ENGINES: usize = 3;
const REGIONS_PER_ENGINE: usize = 2;
const OPEN_CONNECTIONS: usize = 3;

const READ: u8 = 1;
const WRITE: u8 = 2;
const ATOMIC: u8 = 4;

const OK: Outcome = Outcome::OK;

/// A step may make several calls, or none if it finds nothing to act on.
type Step = fn(&mut Run) -> Checked;

/// Each step, with its usual weight.
const MENU: [(u32, Step); 22] = [
    (40, |run| run.transfer(Kind::Operation)),
    (15, |run| run.transfer(Kind::Silent)),
    (20, |run| run.batch()),
    (15, |run| run.atomic()),
    (15, |run| run.notify()),
    (15, |run| run.flush(run.endpoint).map(drop)),
    (30, |run| run.fence()),
    (10, |run| run.acknowledge(run.endpoint)),
    (30, |run| run.look()),
    (15, |run| run.cancel()),
    (10, |run| run.let_go()),
    (15, |run| run.receive_any()),
    (15, |run| run.read_any()),
    (10, |run| run.turn_elsewhere()),
    (3, |run| run.misuse()),
    (2, |run| run.release()),
    (3, |run| run.withdraw()),
    (1, |run| run.replace_lane()),
    (2, |run| run.close_any()),
    (1, |run| run.abort()),
    (2, |run| run.revoke()),
    (1, |run| run.shut_down()),
];

/// Plays one seed. An error has all the calls with their replies, and as its last line the promise that was broken.
pub fn run(player: &mut dyn Player, driver: Driver, seed: u64, tally: &mut Tally) -> Checked {
    let mut rng = Rng::with_seed(seed);
    let mut run = Run {
        calls: Calls::new(player, tally),
        driver,
        // Cells travel inline, in messages, in one piece or in many slices.
        cell_bytes: rng.choice([8, 200, 3000, 40_000, 150_000]).unwrap(),
        rng,
        model: Model::default(),
        memory: Memory::default(),
        is_running: Vec::new(),
        remotes: BTreeMap::new(),
        imports: 0,
        endpoint: 0,
        last_byte: 0,
    };
    let played = run.play().and_then(|()| run.calls.expect(OK, "reset".into()).map(drop));
    played.map_err(|broken| format!("{}Seed {seed} on {driver}: {broken}", run.calls.transcript()))
}

struct Run<'a> {
    calls: Calls<'a>,
    driver: Driver,
    cell_bytes: usize,
    rng: Rng,
    model: Model,
    memory: Memory,
    /// For each engine, whether it has not been shut down.
    is_running: Vec<bool>,
    /// The number of each import, by its endpoint and its region.
    remotes: BTreeMap<(usize, usize), usize>,
    imports: usize,
    /// The endpoint that steps act on. It changes only now and then, so that its work piles up.
    endpoint: usize,
    last_byte: u64,
}

/// The course of a run, and its objects.
impl Run<'_> {
    fn play(&mut self) -> Checked {
        // Each seed leaves some steps out and favours others, so that runs differ in kind.
        let weights = MENU.map(|(weight, _)| weight * self.rng.choice([0, 1, 1, 1, 3]).unwrap());
        let steps =
            MENU.iter().zip(weights).flat_map(|(&(_, step), weight)| vec![step; weight as usize]);
        let steps = Vec::from_iter(steps);
        self.turn_elsewhere()?;
        for _ in 0..STEPS {
            if !self.is_connected(self.endpoint) && self.one_in(4) {
                self.turn_elsewhere()?;
            }
            self.rng.choice(&steps).unwrap()(self)?;
        }
        self.finish()
    }

    /// Lets all work end, and checks all results, notifications and memory.
    fn finish(&mut self) -> Checked {
        for endpoint in 0..self.model.endpoints.len() {
            if !self.is_connected(endpoint) {
                self.wait_closed(endpoint)?;
            }
            let held = self
                .model
                .work_of(endpoint)
                .into_iter()
                .filter(|&id| self.model.work[id].has_handle);
            Vec::from_iter(held).into_iter().try_for_each(|id| self.observe(id, "wait"))?;
            // The first flush ends the work that nobody watches, so that the second must succeed.
            for _ in 0..2 {
                self.acknowledge(endpoint)?;
                self.flush(endpoint)?.map_or(Ok(()), |flush| self.observe(flush, "wait"))?;
            }
        }
        // No failure is left that has not been acknowledged, so each of these closes must succeed.
        for endpoint in (0..self.model.endpoints.len()).step_by(2) {
            let endpoint = endpoint ^ self.rng.usize(..2);
            if self.is_connected(endpoint) {
                self.close(endpoint)?;
                self.wait_closed(endpoint)?;
            }
        }
        for engine in self.running() {
            while self.receive(engine)? {}
        }
        (0..self.model.regions.len()).try_for_each(|region| self.read_region(region))?;
        (0..self.model.work.len()).try_for_each(|id| self.model.check(id))
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn next_byte(&mut self) -> u64 {
        self.last_byte = self.last_byte % 255 + 1;
        self.last_byte
    }

    fn running(&self) -> Vec<usize> {
        (0..self.is_running.len()).filter(|&engine| self.is_running[engine]).collect()
    }

    /// Whether neither side has done anything to end the connection.
    fn is_connected(&self, endpoint: usize) -> bool {
        self.model.endpoints[endpoint].is_open() && self.model.endpoints[endpoint ^ 1].is_open()
    }

    /// Replaces the engines and connections that have ended, and picks the endpoint for the next steps.
    fn turn_elsewhere(&mut self) -> Checked {
        while self.running().len() < ENGINES {
            self.start_engine()?;
        }
        loop {
            let open =
                Vec::from_iter((0..self.model.endpoints.len()).filter(|&it| self.is_connected(it)));
            if open.len() >= 2 * OPEN_CONNECTIONS {
                self.endpoint = self.rng.choice(open).unwrap();
                return Ok(());
            }
            let mut engines = self.running();
            self.rng.shuffle(&mut engines);
            let (endpoint, near, far) = (self.model.endpoints.len(), engines[0], engines[1]);
            self.calls.expect(OK, format!("connect {endpoint} {} {near} {far}", endpoint + 1))?;
            self.model
                .endpoints
                .extend([near, far].map(|engine| Endpoint { engine, ..Endpoint::default() }));
        }
    }

    fn start_engine(&mut self) -> Checked {
        let (engine, driver, seconds) = (self.is_running.len(), self.driver, PATIENCE.as_secs());
        // Short lanes and slices keep work waiting, where cancels and closes can find it.
        let [threads, lanes, depth, slice] =
            [[1, 1, 2], [1, 1, 2], [1, 4, 128], [8192, 8192, 262_144]]
                .map(|values| self.rng.choice(values).unwrap());
        let settings = format!(
            "drivers={driver} timeout={seconds}s lanes_per_rail={lanes} limits=lane_depth={depth} slice_size={slice}"
        );
        self.calls.expect(OK, format!("engine {engine} {threads} {settings}"))?;
        self.is_running.push(true);
        (0..REGIONS_PER_ENGINE).try_for_each(|_| self.allocate(engine))
    }

    fn allocate(&mut self, engine: usize) -> Checked {
        let (region, length, kind) =
            (self.model.regions.len(), self.offset(CELLS), self.rng.u8(..3));
        let rights = if self.one_in(8) { self.rng.u8(1..7) } else { READ | WRITE | ATOMIC };
        self.calls.expect(OK, format!("allocate {region} {engine} {length} {rights} {kind}"))?;
        let is_mappable = kind == 0 && self.driver == Driver::Shm;
        self.model.regions.push(Region {
            engine,
            rights,
            is_mappable,
            is_withdrawn: false,
            deregistered: None,
        });
        (0..CELLS).try_for_each(|index| self.write(Cell { region, index }))
    }

    /// Where a cell starts. The word for atomics comes before the first.
    fn offset(&self, index: usize) -> usize {
        8 + index * self.cell_bytes
    }

    /// One of the regions of an endpoint's own engine.
    fn pick_region(&mut self, endpoint: usize, may_be_withdrawn: bool) -> usize {
        let (regions, engine) = (&self.model.regions, self.model.endpoints[endpoint].engine);
        let fit = (0..regions.len()).filter(|&it| {
            regions[it].engine == engine && (may_be_withdrawn || !regions[it].is_withdrawn)
        });
        self.rng.choice(Vec::from_iter(fit)).unwrap()
    }

    /// One of the peer's regions and its import, unless the import is refused.
    fn pick_remote(&mut self) -> Checked<Option<(usize, usize)>> {
        let (endpoint, may_be_withdrawn) = (self.endpoint, self.one_in(3));
        let region = self.pick_region(endpoint ^ 1, may_be_withdrawn);
        if !self.remotes.contains_key(&(endpoint, region)) {
            let line = format!("import {} {endpoint} {region}", self.imports);
            if !self.calls.succeeds(OK | self.refusals(endpoint), line)? {
                return Ok(None);
            }
            self.remotes.insert((endpoint, region), self.imports);
            self.imports += 1;
        }
        Ok(Some((region, self.remotes[&(endpoint, region)])))
    }

    /// The refusals that the state of a connection allows to any call on it.
    fn refusals(&self, endpoint: usize) -> Outcome {
        let is_running = self.is_running[self.model.endpoints[endpoint].engine];
        Outcome::GONE.when(!self.is_connected(endpoint)) | Outcome::SHUT_DOWN.when(!is_running)
    }
}

/// Steps that start work.
impl Run<'_> {
    /// Makes a call that starts work, unless it must be refused for one of its `faults`.
    fn submit(
        &mut self,
        verb: &str,
        arguments: String,
        work: Work,
        faults: Outcome,
    ) -> Checked<Option<usize>> {
        let (id, endpoint) = (self.model.work.len(), work.endpoint);
        let state = &self.model.endpoints[endpoint];
        let may_start = faults.is_empty()
            && !state.has_ended
            && (state.is_open() || work.kind == Kind::Flush && !state.is_forced);
        let refusals = if self.is_running[state.engine] {
            self.refusals(endpoint)
        } else {
            Outcome::SHUT_DOWN
        };
        let allowed = OK.when(may_start)
            | Outcome::FULL.when(work.notification.is_some())
            | refusals
            | faults;
        let is_accepted =
            self.calls.succeeds(allowed, format!("{verb} {id} {endpoint}{arguments}"))?;
        Ok(is_accepted.then(|| self.model.accept(work)).map(|()| id))
    }

    fn work(&self, kind: Kind) -> Work {
        Work { endpoint: self.endpoint, kind, ..Work::default() }
    }

    fn missing(&self, region: usize, right: u8) -> Outcome {
        Outcome::MISSING_RIGHT.when(self.model.regions[region].rights & right == 0)
    }

    fn faults(&self, transfer: &Transfer) -> Outcome {
        self.missing(transfer.remote.region, if transfer.is_put { WRITE } else { READ })
    }

    /// Picks a transfer that races neither with earlier work nor with `others`, and gives a put fresh bytes if it can.
    fn pick_transfer(&mut self, others: &[Transfer]) -> Checked<Option<Transfer>> {
        for _ in 0..8 {
            let next = |cell: Cell| Cell { index: (cell.index + 1) % CELLS, ..cell };
            let transfer = match others.last() {
                // Tasks that follow each other in both memories are merged.
                Some(last) if self.rng.bool() => {
                    Transfer::new(last.is_put, next(last.local), next(last.remote))
                }
                _ => {
                    let Some((remote, _)) = self.pick_remote()? else { break };
                    let regions = [self.pick_region(self.endpoint, false), remote];
                    let [local, remote] =
                        regions.map(|region| Cell { region, index: self.rng.usize(..CELLS) });
                    Transfer::new(!self.one_in(3), local, remote)
                }
            };
            let is_usable = |cell, is_write| {
                is_free(&self.model, cell, is_write, Some(self.endpoint))
                    && !others.iter().any(|other| is_using(other, cell, true))
            };
            if is_usable(transfer.local, !transfer.is_put)
                && is_usable(transfer.remote, transfer.is_put)
            {
                if transfer.is_put {
                    self.write(transfer.local)?;
                }
                return Ok(Some(transfer));
            }
        }
        Ok(None)
    }

    fn ranges(&self, &Transfer { local, remote, .. }: &Transfer) -> String {
        let import = self.remotes[&(self.endpoint, remote.region)];
        format!(
            " {} {} {import} {} {}",
            local.region,
            self.offset(local.index),
            self.offset(remote.index),
            self.cell_bytes
        )
    }

    fn transfer(&mut self, kind: Kind) -> Checked {
        let Some(transfer) = self.pick_transfer(&[])? else { return Ok(()) };
        self.submit_transfer(kind, transfer, Outcome::empty())
    }

    fn submit_transfer(&mut self, kind: Kind, transfer: Transfer, faults: Outcome) -> Checked {
        let verb = [
            if transfer.is_put { "put" } else { "get" },
            if kind == Kind::Silent { "_silent" } else { "" },
        ]
        .concat();
        let (ranges, faults) = (self.ranges(&transfer), faults | self.faults(&transfer));
        self.submit(&verb, ranges, Work { transfers: vec![transfer], ..self.work(kind) }, faults)
            .map(drop)
    }

    fn batch(&mut self) -> Checked {
        let mut transfers = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            transfers.extend(self.pick_transfer(&transfers)?);
        }
        self.submit_batch(transfers, Outcome::empty())
    }

    fn submit_batch(&mut self, transfers: Vec<Transfer>, mut faults: Outcome) -> Checked {
        let notification = (transfers.is_empty() || self.one_in(3)).then(|| self.notification());
        let (byte, length) = notification.unwrap_or_default();
        let mut arguments = format!(" {} {byte} {length}", self.rng.u8(..3));
        for transfer in &transfers {
            arguments += &format!(" {}{}", u8::from(transfer.is_put), self.ranges(transfer));
            faults |= self.faults(transfer);
        }
        self.submit(
            "batch",
            arguments,
            Work { transfers, notification, ..self.work(Kind::Batch) },
            faults,
        )
        .map(drop)
    }

    /// The byte and the length of a notification. A run has fewer steps than there are bytes, so each is unique.
    fn notification(&mut self) -> (u64, u64) {
        let sent = self.model.work.iter().filter(|work| work.notification.is_some()).count();
        (sent as u64, self.rng.choice([1, 100, 1024, 3000]).unwrap())
    }

    fn notify(&mut self) -> Checked {
        let (byte, length) = self.notification();
        let work = Work { notification: Some((byte, length)), ..self.work(Kind::Notify) };
        self.submit("notify", format!(" {byte} {length}"), work, Outcome::empty()).map(drop)
    }

    fn atomic(&mut self) -> Checked {
        let Some((region, remote)) = self.pick_remote()? else { return Ok(()) };
        let Some(bit) = Memory::next_bit(&self.model, region) else { return Ok(()) };
        let expected = self.one_in(4).then(|| Memory::sum(&self.model, region));
        let (verb, arguments) = match expected {
            Some(expected) => ("compare_swap", format!(" {remote} {expected} {}", expected + bit)),
            None => ("fetch_add", format!(" {remote} {bit}")),
        };
        let work =
            Work { atomic: Some(Atomic { region, bit, expected }), ..self.work(Kind::Operation) };
        self.submit(verb, arguments, work, self.missing(region, ATOMIC)).map(drop)
    }

    fn flush(&mut self, endpoint: usize) -> Checked<Option<usize>> {
        self.submit(
            "flush",
            String::new(),
            Work { endpoint, ..self.work(Kind::Flush) },
            Outcome::empty(),
        )
    }

    fn fence(&mut self) -> Checked {
        if self
            .calls
            .succeeds(OK | self.refusals(self.endpoint), format!("fence {}", self.endpoint))?
        {
            self.model.endpoints[self.endpoint].fences += 1;
        }
        Ok(())
    }

    fn acknowledge(&mut self, endpoint: usize) -> Checked {
        if self.calls.succeeds(OK | self.refusals(endpoint), format!("acknowledge {endpoint}"))? {
            let now = self.model.tick();
            self.model.endpoints[endpoint].acknowledges.push(now);
        }
        Ok(())
    }

    /// Makes a call that must be refused. Later reads show that it has changed nothing.
    fn misuse(&mut self) -> Checked {
        let Some(good) = self.pick_transfer(&[])? else { return Ok(()) };
        let (mut bad, endpoint) = (good.clone(), self.endpoint);
        let own = self.pick_region(endpoint, true);
        let fault = if self.model.regions[own].deregistered.is_some() {
            bad.local.region = own;
            Outcome::STALE
        } else {
            if self.rng.bool() { &mut bad.local } else { &mut bad.remote }.index = CELLS;
            Outcome::OUT_OF_BOUNDS
        };
        match self.rng.u8(..3) {
            0 => self.submit_transfer(Kind::Operation, bad, fault),
            1 => self.submit_batch(vec![good, bad], fault),
            _ => {
                let allowed = Outcome::FOREIGN_DESCRIPTOR | self.refusals(endpoint);
                self.calls
                    .expect(allowed, format!("import {} {endpoint} {own}", self.imports))
                    .map(drop)
            }
        }
    }
}

/// Steps on the handles of work.
impl Run<'_> {
    /// Picks work that has a handle, and most often recent work.
    fn pick_work(&mut self) -> Option<usize> {
        let count = self.rng.choice([1, 3, 10, usize::MAX]).unwrap();
        let held = (0..self.model.work.len()).rev().filter(|&id| self.model.work[id].has_handle);
        self.rng.choice(Vec::from_iter(held.take(count)))
    }

    fn look(&mut self) -> Checked {
        let verb = if self.one_in(3) { "poll" } else { "wait" };
        self.pick_work().map_or(Ok(()), |id| self.observe(id, verb))
    }

    /// Asks for the result of work, and checks the memory that the result has made certain.
    fn observe(&mut self, id: usize, verb: &str) -> Checked {
        let reply = self.calls.make(format!("{verb} {id}"))?;
        let work = &self.model.work[id];
        let (endpoint, is_news) = (work.endpoint, work.seen.is_none());
        if reply.outcome == Outcome::PENDING {
            ensure!(
                is_news && !self.model.endpoints[endpoint].has_ended,
                "work {id} must have ended"
            );
            return Ok(());
        }
        self.model.see(id, reply.clone())?;
        if !is_news {
            return Ok(());
        }
        let work = &self.model.work[id];
        match (work.kind, work.atomic) {
            (Kind::Batch, _) => {
                self.observe_tasks(id, reply.outcome, reply.values.first().copied())?
            }
            (Kind::Flush, _) => return self.read_written(endpoint),
            (_, Some(atomic)) if reply.outcome == OK => {
                self.memory.check_word(&mut self.model, atomic.region, reply.values[0], Some(id))?
            }
            _ => {}
        }
        for transfer in self.model.work[id].transfers.clone() {
            self.read(if transfer.is_put { transfer.remote } else { transfer.local })?;
            // The local range is quiet, so what is written there now must neither travel nor be overwritten.
            self.write(transfer.local)?;
        }
        Ok(())
    }

    fn observe_tasks(&mut self, id: usize, outcome: Outcome, value: Option<u64>) -> Checked {
        let (tasks, length) = (self.model.work[id].transfers.len(), self.cell_bytes as u64);
        ensure!(
            outcome != OK || value == Some(tasks as u64 * length),
            "the batch has miscounted its bytes"
        );
        let allowed = match outcome {
            Outcome::OK => OK,
            Outcome::FENCE_BROKEN => outcome | self.model.results(id) & Outcome::CANCELLED,
            Outcome::CANCELLED => OK | outcome,
            _ => {
                self.model.results(id)
                    - Outcome::INDETERMINATE.when(outcome != Outcome::INDETERMINATE)
            }
        };
        for task in 0..tasks {
            let reply = self.calls.expect(allowed, format!("task {id} {task}"))?;
            let bytes = reply.values[0];
            ensure!(
                bytes == length || bytes < length && reply.outcome != OK,
                "the task has miscounted its bytes"
            );
            self.model.see_task(id, task, reply.outcome, bytes > 0)?;
        }
        Ok(())
    }

    fn cancel(&mut self) -> Checked {
        let Some(id) = self.pick_work() else { return Ok(()) };
        let (now, work) = (self.model.tick(), &mut self.model.work[id]);
        work.cancels.extend(work.seen.is_none().then_some(now));
        let line = match self.rng.choice(0..work.transfers.len()) {
            Some(task) if work.kind == Kind::Batch && self.rng.bool() => {
                format!("cancel_task {id} {task}")
            }
            _ => format!("cancel {id}"),
        };
        self.calls.expect(OK, line).map(drop)
    }

    /// Drops or detaches a handle.
    fn let_go(&mut self) -> Checked {
        let Some(id) = self.pick_work() else { return Ok(()) };
        let (now, is_drop, work) = (self.model.tick(), self.rng.bool(), &mut self.model.work[id]);
        work.cancels.extend((is_drop && work.seen.is_none()).then_some(now));
        work.has_handle = false;
        self.calls.expect(OK, format!("{} {id}", if is_drop { "drop" } else { "detach" })).map(drop)
    }
}

/// Steps by the owners of memory.
impl Run<'_> {
    /// Fills a cell with a fresh byte, unless work may be using it.
    fn write(&mut self, cell: Cell) -> Checked {
        if !self.model.regions[cell.region].is_withdrawn && is_free(&self.model, cell, true, None) {
            let (byte, offset) = (self.next_byte(), self.offset(cell.index));
            self.calls
                .expect(OK, format!("write {} {offset} {} {byte}", cell.region, self.cell_bytes))?;
            self.memory.write(self.model.tick(), cell, byte);
        }
        Ok(())
    }

    fn read(&mut self, cell: Cell) -> Checked {
        if self.model.regions[cell.region].is_withdrawn {
            return Ok(());
        }
        let line = format!("read {} {} {}", cell.region, self.offset(cell.index), self.cell_bytes);
        let found = self.calls.expect(OK, line)?.values;
        self.memory.check_cell(&self.model, cell, &found)
    }

    fn read_region(&mut self, region: usize) -> Checked {
        if self.model.regions[region].is_withdrawn {
            return Ok(());
        }
        let word = self.calls.expect(OK, format!("word {region}"))?.values[0];
        self.memory.check_word(&mut self.model, region, word, None)?;
        (0..CELLS).try_for_each(|index| self.read(Cell { region, index }))
    }

    fn read_any(&mut self) -> Checked {
        let region = self.rng.usize(..self.model.regions.len());
        self.read_region(region)
    }

    /// Reads the cells that an endpoint's latest transfers write, the newest first.
    fn read_written(&mut self, endpoint: usize) -> Checked {
        let transfers = self
            .model
            .work
            .iter()
            .filter(|work| work.endpoint == endpoint)
            .flat_map(|work| &work.transfers);
        let cells =
            transfers.rev().take(CELLS).map(|it| if it.is_put { it.remote } else { it.local });
        Vec::from_iter(cells).into_iter().try_for_each(|cell| self.read(cell))
    }

    fn receive_any(&mut self) -> Checked {
        let engine = self.model.endpoints[self.endpoint ^ 1].engine;
        if self.is_running[engine] { self.receive(engine).map(drop) } else { Ok(()) }
    }

    /// Takes a notification, and returns whether there was one. It waits if one is sure to come.
    fn receive(&mut self, engine: usize) -> Checked<bool> {
        let is_due = self.model.work.iter().any(|work| {
            let is_confirmed = self.is_connected(work.endpoint) || work.is_confirmed;
            work.is_due()
                && is_confirmed
                && self.model.endpoints[work.endpoint ^ 1].engine == engine
        });
        let line = format!("notification {engine} {}", u8::from(is_due));
        let reply = self.calls.expect(OK | Outcome::PENDING.when(!is_due), line)?;
        if reply.outcome == Outcome::PENDING {
            return Ok(false);
        }
        let is_it = |work: &Work| {
            work.notification.is_some_and(|(byte, length)| {
                reply.values == [work.endpoint as u64 ^ 1, length, byte]
            })
        };
        let id =
            self.model.work.iter().position(is_it).ok_or("nobody has sent this notification")?;
        self.model.deliver(id)?;
        self.read_written(self.model.work[id].endpoint).map(|()| true)
    }
}

/// Steps that end things.
impl Run<'_> {
    fn release(&mut self) -> Checked {
        let Some((region, remote)) = self.pick_remote()? else { return Ok(()) };
        let is_user =
            |work: &Work| work.endpoint == self.endpoint && work.targets().any(|it| it == region);
        let may_be_busy = self.model.work.iter().any(|work| work.ended.is_none() && is_user(work));
        let allowed = OK | Outcome::BUSY.when(may_be_busy) | self.refusals(self.endpoint);
        if self.calls.expect(allowed, format!("release {remote}"))?.outcome != Outcome::BUSY {
            self.remotes.remove(&(self.endpoint, region));
        }
        Ok(())
    }

    /// Deregisters or drops a region of either side, and allocates another.
    fn withdraw(&mut self) -> Checked {
        let side = self.endpoint ^ self.rng.usize(..2);
        let (region, engine) = (self.pick_region(side, false), self.model.endpoints[side].engine);
        if !self.is_running[engine] {
            return Ok(());
        }
        if self.one_in(3) {
            self.calls.expect(OK, format!("drop_region {region}"))?;
        } else {
            let is_user =
                |work: &Work| work.transfers.iter().any(|transfer| transfer.local.region == region);
            let may_be_busy =
                self.model.work.iter().any(|work| work.ended.is_none() && is_user(work));
            if !self
                .calls
                .succeeds(OK | Outcome::BUSY.when(may_be_busy), format!("deregister {region}"))?
            {
                return Ok(());
            }
            self.model.regions[region].deregistered = Some(self.model.tick());
        }
        self.model.regions[region].is_withdrawn = true;
        self.allocate(engine)
    }

    fn replace_lane(&mut self) -> Checked {
        self.model.endpoints[self.endpoint].lanes_replaced += 1;
        self.calls
            .expect(OK | self.refusals(self.endpoint), format!("replace_lane {}", self.endpoint))
            .map(drop)
    }

    fn close_any(&mut self) -> Checked {
        let endpoint = self.endpoint ^ usize::from(self.one_in(4));
        self.close(endpoint)
    }

    fn close(&mut self, endpoint: usize) -> Checked {
        if !self.model.endpoints[endpoint].is_open() {
            return self.wait_closed(endpoint);
        }
        let failures = self.model.close_failures(endpoint).when(!self.is_connected(endpoint));
        let has_begun = self
            .calls
            .succeeds(OK | self.refusals(endpoint) | failures, format!("close {endpoint}"))?;
        // A close that is refused has found the endpoint ending, and promises no more than an abort.
        self.model.endpoints[endpoint].is_forced = !has_begun;
        self.model.endpoints[endpoint].closed = Some(self.model.tick());
        if self.rng.bool() { self.wait_closed(endpoint) } else { Ok(()) }
    }

    fn wait_closed(&mut self, endpoint: usize) -> Checked {
        let state = &self.model.endpoints[endpoint];
        let (is_closing, is_running) = (state.closed.is_some(), self.is_running[state.engine]);
        if state.has_ended {
            return Ok(());
        }
        let allowed = OK
            | self.model.close_failures(endpoint).when(is_closing)
            | Outcome::SHUT_DOWN.when(!is_running);
        if self.calls.succeeds(allowed, format!("wait_closed {endpoint}"))? && is_closing {
            self.model.see_close(endpoint)?;
        }
        self.model.end_endpoint(endpoint)?;
        self.read_written(endpoint)
    }

    fn abort(&mut self) -> Checked {
        let endpoint = self.endpoint ^ self.rng.usize(..2);
        self.calls.expect(OK | self.refusals(endpoint), format!("abort {endpoint}"))?;
        self.model.endpoints[endpoint].is_forced = true;
        Ok(())
    }

    /// Revokes one side's access, and at once uses the memory again that this has made safe.
    fn revoke(&mut self) -> Checked {
        let endpoint = self.endpoint ^ usize::from(!self.one_in(4));
        let engine = self.model.endpoints[endpoint].engine;
        if !self.is_running[engine] {
            return Ok(());
        }
        let regions = Vec::from_iter(
            (0..self.model.regions.len()).filter(|&it| self.model.regions[it].engine == engine),
        );
        let mappable =
            || regions.iter().map(|&it| &self.model.regions[it]).filter(|it| it.is_mappable);
        let allowed = OK.when(mappable().all(|it| it.is_withdrawn))
            | Outcome::STILL_MAPPED.when(mappable().next().is_some());
        let is_safe = self.calls.succeeds(allowed, format!("revoke {endpoint}"))?;
        let state = &mut self.model.endpoints[endpoint];
        (state.is_forced, state.has_revoked) = (true, true);
        self.model.see_revoke(endpoint, !is_safe);
        let mut cells = regions
            .into_iter()
            .flat_map(|region| (0..CELLS).map(move |index| Cell { region, index }));
        cells.try_for_each(|cell| self.write(cell))
    }

    fn shut_down(&mut self) -> Checked {
        let engine = self.model.endpoints[self.endpoint ^ self.rng.usize(..2)].engine;
        self.calls.expect(OK, format!("shutdown {engine}"))?;
        self.is_running[engine] = false;
        for endpoint in 0..self.model.endpoints.len() {
            if self.model.endpoints[endpoint].engine == engine {
                self.model.endpoints[endpoint].is_forced = true;
                self.model.end_endpoint(endpoint)?;
            }
        }
        Ok(())
    }
}
