//! The threads that create, connect and destroy a worker's queue pairs, so that its other work goes on.
//!
//! Each kind of step has threads of its own, so connects that wait for a neighbour hold up no close, and nor do
//! those of one rail hold up another's. Results come in any order, and the drivers allow for a queue pair's
//! number being used again before they hear of its destruction.

use crate::base::lock;
use mio::Waker;
use std::collections::VecDeque;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tidewire_core::RAILS_MAX;
use tidewire_core::control::LaneStep;
use tidewire_fork::SignalsBlocked;
use tidewire_verbs::rail::{Done, Job};

/// A thread ends when it has had no job for this long.
const IDLE_TIME: Duration = Duration::from_millis(100);
/// The most jobs of one kind that run for one rail.
const RUNNING_PER_RAIL_MAX: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum StepKind {
    Close,
    Open,
    Connect,
}

impl StepKind {
    pub const fn of(step: &LaneStep) -> Self {
        match step {
            LaneStep::Close => Self::Close,
            LaneStep::Open => Self::Open,
            LaneStep::Connect(_) => Self::Connect,
        }
    }

    const fn threads_max(self) -> usize {
        match self {
            Self::Close | Self::Open => 2,
            Self::Connect => 16,
        }
    }
}

type Outcome = (u16, thread::Result<Done>);

/// The jobs of one kind, by rail, and the threads that do them.
#[derive(Default)]
struct Backlog {
    waiting: [VecDeque<Job>; RAILS_MAX],
    running: [usize; RAILS_MAX],
    /// The rail whose turn it is, among those that have equally many running.
    turn: usize,
    threads: usize,
    is_closed: bool,
}

impl Backlog {
    /// How many threads would have something to do.
    fn demand(&self) -> usize {
        let rails = self.waiting.iter().zip(self.running);
        rails.map(|(jobs, running)| (jobs.len() + running).min(RUNNING_PER_RAIL_MAX)).sum()
    }

    fn start_next(&mut self) -> Option<(usize, Job)> {
        let rail = (self.turn..RAILS_MAX)
            .chain(0..self.turn)
            .filter(|&it| !self.waiting[it].is_empty() && self.running[it] < RUNNING_PER_RAIL_MAX)
            .min_by_key(|&it| self.running[it])?;
        self.running[rail] += 1;
        self.turn = rail + 1;
        Some((rail, self.waiting[rail].pop_front()?))
    }
}

#[derive(Default)]
struct ThreadPool {
    backlog: Mutex<Backlog>,
    has_changed: Condvar,
}

impl ThreadPool {
    fn lock(&self) -> MutexGuard<'_, Backlog> {
        lock(&self.backlog)
    }

    fn work(&self, outcomes: &Sender<Outcome>, waker: &Waker) {
        let (mut backlog, mut is_idle) = (self.lock(), false);
        while !backlog.is_closed {
            if let Some((rail, job)) = backlog.start_next() {
                drop(backlog);
                let done = panic::catch_unwind(AssertUnwindSafe(|| job.run()));
                self.lock().running[rail] -= 1;
                _ = outcomes.send((rail as u16, done));
                _ = waker.wake();
                (backlog, is_idle) = (self.lock(), false);
            } else if is_idle {
                break;
            } else {
                let woken = self.has_changed.wait_timeout(backlog, IDLE_TIME);
                let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                (backlog, is_idle) = (guard, wait.timed_out());
            }
        }
        backlog.threads -= 1;
    }
}

pub(super) struct StepThreads {
    pools: [Arc<ThreadPool>; 3],
    handles: Vec<JoinHandle<()>>,
    sender: Sender<Outcome>,
    outcomes: Receiver<Outcome>,
    pending: usize,
    waker: Arc<Waker>,
}

impl StepThreads {
    /// Starts no thread yet. `waker` is woken for each result.
    pub fn new(waker: Arc<Waker>) -> Self {
        let (sender, outcomes) = channel();
        Self { pools: Default::default(), handles: Vec::new(), sender, outcomes, pending: 0, waker }
    }

    pub fn submit(&mut self, kind: StepKind, rail: u16, job: Job) {
        let pool = Arc::clone(&self.pools[kind as usize]);
        let mut backlog = pool.lock();
        backlog.waiting[usize::from(rail)].push_back(job);
        self.pending += 1;
        if backlog.threads < backlog.demand().min(kind.threads_max()) {
            match self.spawn(Arc::clone(&pool)) {
                Ok(()) => backlog.threads += 1,
                // A step that has begun must end, so without any thread it is done here.
                Err(error) if backlog.threads == 0 => {
                    tracing::debug!(%error, "no thread could be started for a lane's step");
                    let job = backlog.waiting[usize::from(rail)].pop_back();
                    _ = self.sender.send((rail, Ok(job.expect("it has just been queued").run())));
                    _ = self.waker.wake();
                }
                Err(_) => {}
            }
        }
        pool.has_changed.notify_one();
    }

    fn spawn(&mut self, pool: Arc<ThreadPool>) -> io::Result<()> {
        self.handles.extract_if(.., |handle| handle.is_finished()).for_each(|it| _ = it.join());
        let (sender, waker) = (self.sender.clone(), Arc::clone(&self.waker));
        let _while_spawning = SignalsBlocked::new();
        let builder = thread::Builder::new().name("tidewire-lanes".into());
        self.handles.push(builder.spawn(move || pool.work(&sender, &waker))?);
        Ok(())
    }

    pub const fn is_busy(&self) -> bool {
        self.pending > 0
    }

    /// The result of any job, with its rail, if one comes within `max_wait`.
    pub fn take(&mut self, max_wait: Duration) -> Option<(u16, Done)> {
        let (rail, done) = match self.pending {
            0 => None,
            _ if max_wait.is_zero() => self.outcomes.try_recv().ok(),
            _ => self.outcomes.recv_timeout(max_wait).ok(),
        }?;
        self.pending -= 1;
        Some((rail, done.unwrap_or_else(|payload| panic::resume_unwind(payload))))
    }
}

/// Jobs that have not started are dropped, which frees what they hold.
impl Drop for StepThreads {
    fn drop(&mut self) {
        for pool in &self.pools {
            pool.lock().is_closed = true;
            pool.has_changed.notify_all();
        }
        self.handles.drain(..).for_each(|handle| _ = handle.join());
    }
}
