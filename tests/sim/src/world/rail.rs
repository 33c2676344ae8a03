//! The network, and a driver that lets a test see and change what crosses it.

use std::cell::RefCell;

use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, LaneId, Message, Mode, Posted, Queue, Reach,
    Received, Refusal, Target, Work,
};
use tidewire_core::memory::Rights;
use tidewire_loopback::{Port, Share};

use super::Environment;
use crate::history::{AreaId, End, TracedMemory};
use crate::rule::Rule;

/// The network on which a [`World`](super::World) runs.
pub type Network = tidewire_loopback::Network<TracedMemory, 260, 192>;

thread_local! {
    /// The network is kept, since it is too large to be made anew for each run.
    static NETWORK: RefCell<Box<Network>> = RefCell::new(new_network());
}

/// Makes a network on a thread of its own. It passes through the stack on its way to the heap, and
/// no ordinary stack holds it.
fn new_network() -> Box<Network> {
    let builder = std::thread::Builder::new().stack_size(8 * size_of::<Network>());
    let thread = builder.spawn(|| Box::new(Network::new())).expect("a thread can be started");
    thread.join().expect("making a network does not panic")
}

/// Lets `act` use this thread's network.
pub fn network<R>(act: impl FnOnce(&mut Network) -> R) -> R {
    NETWORK.with_borrow_mut(|network| act(network))
}

/// The way to this thread's network.
pub struct ThisThread;

impl Share for ThisThread {
    type Network = Network;

    fn with<R>(&self, act: impl FnOnce(&mut Network) -> R) -> R {
        network(act)
    }
}

/// Work that a node is about to post.
pub struct Posting<'a> {
    /// The node.
    pub node: usize,
    /// The lane.
    pub lane: LaneId,
    /// If it is a message, its header, which may be changed.
    pub header: Option<&'a mut Vec<u8>>,
}

/// Sees each [`Posting`].
pub type Tap = Box<dyn FnMut(Posting<'_>)>;

/// A loopback port that is traced and tapped.
pub struct Rail<'a> {
    /// The port.
    pub port: Port<ThisThread>,
    /// The cause that it gives for a failed lane, in place of the port's.
    pub cause: Option<Cause>,
    pub(super) node: usize,
    pub(super) cancels: bool,
    pub(super) reach: Reach,
    pub(super) is_up: bool,
    pub(super) env: &'a Environment,
}

impl Rail<'_> {
    fn trace(&self, fact: std::fmt::Arguments<'_>) {
        self.env.history.borrow_mut().note(format_args!("  node {} {fact}", self.node));
    }

    fn describe(&self, work: &Work<'_, TracedMemory>) -> String {
        if self.env.history.borrow().traced { format!("{work:x?}") } else { String::new() }
    }

    /// Attributes a post to the work whose remote range it names, if any.
    fn note_post(&self, reach: Option<(Target, usize, Rights)>) {
        let history = &mut *self.env.history.borrow_mut();
        let now = history.note(format_args!("  the lane takes it"));
        history.posts[self.node] = (now, history.now_us);
        let Some((target, length, right)) = reach else { return };
        let (AreaId(area), offset) = AreaId::at(target.address);
        let claims = history.areas.get_mut(area).and_then(|area| area.find(offset, length));
        let users = claims.into_iter().flatten().filter_map(|claim| claim.user(right));
        for user in users.filter(|user| user.end == End::Remote) {
            history.works[user.work.0].posted = Some(now);
        }
    }
}

/// The remote range of a transfer that names both of its ends.
fn reach(work: &Work<'_, TracedMemory>) -> Option<(Target, usize, Rights)> {
    match *work {
        Work::Write { from, to } => Some((to, from.length as usize, Rights::WRITE)),
        Work::Read { from, to } => Some((from, to.length as usize, Rights::READ)),
        _ => None,
    }
}

/// The send queue of one of a [`Rail`]'s lanes.
pub struct SendQueue<'r, 'a> {
    rail: &'r mut Rail<'a>,
    lane: LaneId,
}

impl Queue<TracedMemory> for SendQueue<'_, '_> {
    fn post(&mut self, work: Work<'_, TracedMemory>, mode: Mode) -> Result<Posted, Refusal> {
        let (rail, lane, mut changed) = (&mut *self.rail, self.lane, Vec::new());
        let (node, env) = (rail.node, rail.env);
        let work = match (env.tap.borrow_mut().as_mut(), work) {
            (Some(tap), Work::Send { header, payload }) => {
                changed.extend(header);
                tap(Posting { node, lane, header: Some(&mut changed) });
                Work::Send { header: &changed, payload }
            }
            (Some(tap), work) => {
                tap(Posting { node, lane, header: None });
                work
            }
            (None, work) => work,
        };
        let (text, reach) = (rail.describe(&work), reach(&work));
        let is_probe = matches!(work, Work::Probe);
        let result = rail.port.queue(lane).ok_or(Refusal::Full)?.post(work, mode);
        let fenced = if mode.contains(Mode::FENCED) { "fenced " } else { "" };
        rail.trace(format_args!("posts on lane {}: {fenced}{text}: {result:?}", lane.0));
        result.inspect(|&posted| {
            if posted != Posted::Pending && !env.queues.borrow_mut().is_idle(node, lane) {
                let what = format!("node {node} has work finish at once on a busy lane");
                env.history.borrow_mut().complain(Rule::Order, what);
            }
            env.queues.borrow_mut().note_post(node, lane, posted, is_probe);
            rail.note_post(reach);
        })
    }

    fn ring(&mut self) {
        self.rail.env.queues.borrow_mut().note_ring(self.rail.node, self.lane);
        if let Some(mut queue) = self.rail.port.queue(self.lane) {
            queue.ring();
        }
    }
}

impl<'a> Driver<TracedMemory> for Rail<'a> {
    type Queue<'r>
        = SendQueue<'r, 'a>
    where
        Self: 'r;

    fn abilities(&self) -> Abilities {
        self.port.abilities()
    }

    fn reach(&self) -> Reach {
        self.reach
    }

    fn is_up(&self) -> bool {
        self.is_up
    }

    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_, 'a>> {
        Some(SendQueue { rail: self, lane })
    }

    fn poll(&mut self) -> Option<Event> {
        let mut event = self.port.poll()?;
        if let Event::Failed { cause, .. } = &mut event {
            *cause = self.cause.unwrap_or(*cause);
        }
        self.trace(format_args!("polls {event:?}"));
        if let Event::Finished { lane, count, .. } | Event::Failed { lane, finished: count, .. } =
            event
        {
            self.env.queues.borrow_mut().note_finished(self.node, lane, count);
        }
        Some(event)
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.port.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, TracedMemory>) -> Received {
        self.port.receive(lane, destination)
    }

    fn arm(&mut self) -> bool {
        self.port.arm()
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &TracedMemory) -> bool {
        self.port.release_payloads(lane, memory)
    }

    fn allows_cancelling(&self) -> bool {
        self.cancels && self.port.allows_cancelling()
    }
}
