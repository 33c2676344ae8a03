//! The host's half of the control seam: it carries the core's messages over TCP, takes its lanes
//! through their steps, and waits on every descriptor at once.
//!
//! A *path* is one TCP connection. It begins with a handshake, between a [`dial`] and an [`accept_queue`],
//! and then belongs to an endpoint's [`channel`]. The frames and the rules of the handshake are [`tidewire_channel`]'s.

mod accept_queue;
mod candidate;
mod channel;
mod connections;
mod context;
mod dial;
mod endings;
mod fuzz;
mod lane_warnings;
mod listener;
mod names;
mod path;
mod send_log;
mod steps;

pub(crate) use endings::Ending;
pub use fuzz::fuzz_control;

pub use names::{Answer, Lookup};

use crate::base::random_bytes;
use crate::config::NetSettings;
use crate::rail::{Core, Rail};
use crate::{Address, EndpointId, Error, Reason, Result};
use accept_queue::AcceptQueue;
use connections::Connections;
use context::NetContext;
use lane_warnings::LaneWarnings;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use names::Directory;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;
use steps::{StepKind, StepThreads};
use tidewire_channel::access::Access;
use tidewire_channel::names::Question;
use tidewire_core::control::{Chore, LaneOutcome, LaneStep, MESSAGE_BYTES_MAX};
use tidewire_core::driver::LaneId;
use tidewire_core::{Config, RAILS_MAX};
use tidewire_verbs::rail::{StepProgress, Steps};

/// Tokens below this are rails, and those above it are unproven callers and channels.
const LISTENER: Token = Token(RAILS_MAX);
/// The most sockets that are found ready, and connections that are taken, in a turn.
const INPUTS_PER_TURN: usize = 64;
/// How long `finish_chores` waits for a lane's step. It is short, since its caller may need none of the steps that
/// are under way.
const STEP_WAIT_MAX: Duration = Duration::from_millis(1);

/// All of a worker's sockets: its listener, its control channels, and the descriptors that its rails wake it with.
pub(crate) struct Control {
    context: NetContext,
    poll: Poll,
    events: Events,
    /// The sockets and rails that may have input.
    ready: VecDeque<Token>,
    accept_queue: AcceptQueue,
    connections: Connections,
    /// The threads for the slow steps of lanes, which start with the first lane on a NIC.
    steps: Option<StepThreads>,
    lane_warnings: LaneWarnings,
    lane_error: Option<String>,
    ended: Vec<EndpointId>,
    changes: u64,
}

impl Control {
    pub fn new(settings: &NetSettings, config: &Config, core: &mut Core) -> Result<Self> {
        let (mut listener, addresses) = listener::listen(settings)?;
        let access = Access {
            worker: config.alias.unwrap_or(config.id),
            secret: random_bytes().map_err(|cause| Error::system("get a random number", cause))?,
            token: settings.token.clone(),
            is_open_to_all: settings.is_open_to_all,
        };
        let set_up = || {
            let poll = Poll::new()?;
            poll.registry().register(&mut *listener, LISTENER, Interest::READABLE)?;
            for (index, rail) in core.rails().iter().enumerate() {
                for fd in rail.wake_fds().into_iter().flatten() {
                    let mut source = SourceFd(&fd.as_raw_fd());
                    poll.registry().register(&mut source, Token(index), Interest::READABLE)?;
                }
            }
            let timeout = Duration::from_micros(config.timeout_us);
            Ok(Self {
                context: NetContext::new(poll.registry().try_clone()?, addresses, access, timeout),
                poll,
                events: Events::with_capacity(INPUTS_PER_TURN),
                ready: VecDeque::with_capacity(2 * INPUTS_PER_TURN),
                accept_queue: AcceptQueue::new(listener),
                connections: Connections::default(),
                steps: None,
                lane_warnings: LaneWarnings::default(),
                lane_error: None,
                ended: Vec::new(),
                changes: 0,
            })
        };
        set_up().map_err(|cause| Error::system("set up epoll", cause))
    }

    /// Gives up this worker's own listener, and takes a share of those who call `first`.
    pub fn share_address(&mut self, core: &mut Core, first: &mut Self) -> io::Result<()> {
        (self.accept_queue, self.context.worker_index) =
            first.accept_queue.share(&mut self.context)?;
        core.rails()
            .iter_mut()
            .filter_map(Rail::tcp)
            .for_each(|rail| rail.set_worker_index(self.context.worker_index));
        (self.context.access, self.context.addresses) =
            (first.context.access.clone(), first.context.addresses.clone());
        Ok(())
    }

    pub fn stop_listening(&mut self) {
        self.accept_queue = AcceptQueue::default();
    }

    /// Closes every socket, the rails' too, without a word to the core, which is never driven again.
    pub fn hang_up_all(&mut self, core: &mut Core) {
        self.stop_listening();
        self.connections.hang_up_all();
        self.steps = None;
        core.rails().iter_mut().for_each(Rail::close_sockets);
    }

    /// Forgets the step threads without joining them, since a forked child lacks them.
    pub fn abandon(&mut self) {
        std::mem::forget(self.steps.take());
    }

    /// A descriptor that is readable while a [`turn`](Self::turn) would find input.
    pub fn wake_fd(&self) -> io::Result<OwnedFd> {
        self.poll.registry().as_fd().try_clone_to_owned()
    }

    pub const fn address(&self) -> Address {
        Address(self.context.access.address(self.context.addresses.public))
    }

    pub fn takes_bare_addresses(&self) -> bool {
        self.context.access.takes_bare_addresses()
    }

    /// A count that rises whenever an endpoint or a look-up may have come further.
    pub const fn changes(&self) -> u64 {
        self.changes
    }

    pub fn endpoints(&self) -> Vec<EndpointId> {
        self.connections.endpoints()
    }

    pub fn paths(&self, endpoint: EndpointId) -> usize {
        self.connections.channel(endpoint).map_or(0, channel::Channel::paths)
    }

    pub const fn directory(&mut self) -> &mut Directory {
        &mut self.connections.directory
    }

    /// How an endpoint has ended, if that is still known.
    pub fn ending(&self, endpoint: EndpointId) -> Option<&Ending> {
        self.connections.endings.get(endpoint)
    }

    /// Takes an endpoint that has ended, and whose imports and buffers the worker has yet to free.
    pub fn take_ended(&mut self) -> Option<EndpointId> {
        self.ended.pop()
    }

    pub fn connect(&mut self, core: &mut Core, address: Address) -> Result<EndpointId> {
        let endpoint = self.connections.call(&mut self.context, core, address)?;
        self.do_chores(core);
        Ok(endpoint)
    }

    pub fn look_up(
        &mut self,
        core: &mut Core,
        endpoint: EndpointId,
        question: Question,
    ) -> Result<Lookup> {
        self.connections.ask(&self.context, core, endpoint, question)
    }

    /// How long the next turn can wait, if no input comes.
    pub fn max_wait(&self, core: &Core) -> Duration {
        if !self.ready.is_empty() {
            return Duration::ZERO;
        }
        let deadlines = [
            core.deadline_us(),
            self.connections.deadline_us(),
            self.accept_queue.deadline_us(&self.context),
        ];
        deadlines.into_iter().flatten().min().map_or(Duration::MAX, |deadline_us| {
            Duration::from_micros(deadline_us.saturating_sub(self.now_us()))
        })
    }

    /// Waits up to `max_wait` for input, takes what there is, and does the core's chores. Returns
    /// whether there was anything.
    pub fn turn(&mut self, core: &mut Core, max_wait: Duration) -> bool {
        let max_wait =
            if max_wait.is_zero() { max_wait } else { max_wait.min(self.max_wait(core)) };
        // The only error that can come is a signal, which ends the wait as well as anything.
        if self.poll.poll(&mut self.events, Some(max_wait)).is_ok() {
            for token in self.events.iter().map(mio::event::Event::token) {
                if !self.ready.contains(&token) {
                    self.ready.push_back(token);
                }
            }
        }
        let inputs = self.ready.len();
        for _ in 0..inputs {
            let Some(token) = self.ready.pop_front() else { break };
            if self.take_input(core, token) {
                self.ready.push_back(token);
            }
        }
        if self.accept_queue.tick(&self.context) && !self.ready.contains(&LISTENER) {
            self.ready.push_back(LISTENER);
        }
        self.connections.tick(&self.context, core);
        core.rails().iter_mut().for_each(Rail::rotate_queues);
        self.changes += inputs as u64;
        self.do_chores(core) | (inputs > 0)
    }

    /// Like [`do_chores`](Self::do_chores), but if there are none it waits a little for a lane's step. Steps that
    /// are still under way count as chores.
    pub fn finish_chores(&mut self, core: &mut Core) -> bool {
        self.do_chores(core)
            || self.finish_steps(core, STEP_WAIT_MAX)
            || self.steps.as_ref().is_some_and(StepThreads::is_busy)
    }

    /// Does all of the core's chores, and returns whether there were any.
    pub fn do_chores(&mut self, core: &mut Core) -> bool {
        let (mut buffer, mut is_any) =
            ([0; MESSAGE_BYTES_MAX], self.finish_steps(core, Duration::ZERO));
        while let Some(chore) = core.chore(self.now_us(), &mut buffer) {
            is_any = true;
            match chore {
                Chore::Lane { rail, lane, step } => self.begin_step(core, rail, lane, step),
                Chore::Send { endpoint, message } => {
                    self.connections.send(&self.context, core, endpoint, message);
                }
                Chore::HangUp { endpoint, reason } => {
                    let late_error = || core.rails().iter_mut().find_map(Rail::take_error);
                    let lane_error = (reason == Reason::NoLane)
                        .then(|| self.lane_error.take().or_else(late_error))
                        .flatten();
                    self.connections.hang_up(core, endpoint, reason, lane_error);
                    self.ended.push(endpoint);
                }
            }
        }
        self.changes += u64::from(is_any);
        is_any
    }

    fn begin_step(&mut self, core: &mut Core, rail: u16, lane: LaneId, step: LaneStep) {
        let listener = core.lane_endpoint(lane).and_then(|it| self.connections.lane_listener(it));
        let driver = &mut core.rails()[usize::from(rail)];
        if let Some(tcp) = driver.tcp() {
            tcp.dial_at(listener);
        }
        let outcome = match driver.steps().map(|steps| self.submit_step(steps, rail, lane, &step)) {
            Some(Ok(())) => return,
            Some(Err(error)) => Err(error.to_string()),
            None => driver.take_step(lane, &step),
        };
        self.report_step(core, rail, lane, outcome);
    }

    fn submit_step(
        &mut self,
        driver: &mut dyn Steps,
        rail: u16,
        lane: LaneId,
        step: &LaneStep,
    ) -> io::Result<()> {
        let threads = match &mut self.steps {
            Some(threads) => threads,
            none => none.insert(StepThreads::new(self.context.waker()?)),
        };
        threads.submit(
            StepKind::of(step),
            rail,
            driver.begin(lane, step).map_err(io::Error::other)?,
        );
        Ok(())
    }

    /// Reports the steps that have finished, waiting up to `max_wait` for the first. Returns whether there were any.
    fn finish_steps(&mut self, core: &mut Core, mut max_wait: Duration) -> bool {
        let mut is_any = false;
        while let Some(threads) = &mut self.steps
            && let Some((rail, done)) = threads.take(std::mem::take(&mut max_wait))
        {
            let driver = core.rails()[usize::from(rail)].steps().expect("it has begun the step");
            match (done.lane(), driver.finish(done)) {
                (_, Ok(StepProgress::Continues(job))) => threads.submit(StepKind::Close, rail, job),
                (lane, Ok(StepProgress::Ended(outcome))) => {
                    self.report_step(core, rail, lane, Ok(outcome));
                }
                (lane, Err(error)) => self.report_step(core, rail, lane, Err(error.to_string())),
            }
            // The job may have taken events that would have made the rail readable.
            service(core, rail.into());
            is_any = true;
        }
        self.changes += u64::from(is_any);
        is_any
    }

    fn report_step(
        &mut self,
        core: &mut Core,
        rail: u16,
        lane: LaneId,
        outcome: Result<LaneOutcome, String>,
    ) {
        let outcome = outcome.unwrap_or_else(|error| {
            self.lane_warnings.log(rail, &error);
            self.lane_error = Some(error);
            LaneOutcome::Failed
        });
        core.lane_done(lane, outcome).expect("the core asked for this step");
    }

    /// Takes a bounded amount of input. Returns whether there may be more.
    fn take_input(&mut self, core: &mut Core, token: Token) -> bool {
        if token == LISTENER {
            return (0..INPUTS_PER_TURN).all(|_| match self.accept_queue.forwarded() {
                Some(pending) => {
                    self.connections.admit(&mut self.context, core, pending);
                    true
                }
                None => self.accept_queue.accept(&mut self.context),
            });
        }
        if token.0 < core.rails().len() {
            service(core, token.0);
        } else if let Some(pending) = self.accept_queue.read_from_caller(&self.context, token) {
            self.connections.admit(&mut self.context, core, pending);
        }
        self.connections.receive(&self.context, core, token)
    }

    pub fn now_us(&self) -> u64 {
        self.context.now_us()
    }
}

/// Takes a rail's wake-ups and events, and tells the lanes that wait for it if it has come up.
fn service(core: &mut Core, rail: usize) {
    if core.rails()[rail].service() {
        core.review_rails();
    }
}
