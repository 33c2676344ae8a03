//! Which rare situations the runs have reached. A checker proves nothing about a situation that no
//! run has reached.

use std::fmt;

use tidewire_core::{Counters, Failure, Reason, Resource};
use tidewire_loopback::Mishap;

use crate::work_coverage::WORK_SITUATIONS;
use crate::world::{BurstEvent, QueueEvent, StopKind, World, network};

/// Something that some runs must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Situation {
    /// One of [`COUNTERS`] rose.
    Counted(&'static str),
    /// One of [`WORK_SITUATIONS`] was seen.
    Seen(&'static str),
    Network(Mishap),
    AtQueue(QueueEvent),
    InBurst(BurstEvent),
    Failed(Failure),
    TaskFailed(Failure),
    Ended(Reason),
    Full(Resource),
    NeverFits(Resource),
    Stopped(StopKind),
    Unsupported,
    FenceBit,
    AtomicRefused,
    Reconnected,
    LaneReplacedAtFence,
    Rerouted,
}

type Counter = (&'static str, fn(&Counters) -> u64);

const COUNTERS: [Counter; 9] = [
    ("parked", |counters| counters.parked),
    ("fence_probes", |counters| counters.fence_probes),
    ("software_pieces", |counters| counters.software_pieces),
    ("staged_pieces", |counters| counters.staged_pieces),
    ("rendezvous_pieces", |counters| counters.rendezvous_pieces),
    ("bounce_waits", |counters| counters.bounce_waits),
    ("lanes_retired", |counters| counters.lanes_retired),
    ("replays", |counters| counters.replays),
    ("duplicates", |counters| counters.duplicates),
];

/// How often each rare situation was reached.
pub struct Coverage {
    counts: Vec<(Situation, u64)>,
}

impl Default for Coverage {
    fn default() -> Self {
        use Situation::*;
        let failures = {
            use Failure::*;
            [
                WrongKey,
                LocalMemory,
                RemoteMemory,
                FenceBroken,
                Indeterminate,
                Disconnected,
                Cancelled,
                Revoked,
            ]
        };
        let reasons = {
            use Reason::*;
            [Closed, Aborted, PeerClosed, ControlLost, TimedOut, NoLane, Revoked, PeerRevoked]
        };
        let pools = [Resource::Batches, Resource::Tasks, Resource::BlockLists, Resource::TaskBytes];
        let situations = (COUNTERS.map(|(name, _)| Counted(name)).into_iter())
            .chain(WORK_SITUATIONS.map(|(name, _)| Seen(name)))
            .chain(Mishap::ALL.map(Network))
            .chain(QueueEvent::ALL.map(AtQueue))
            .chain(BurstEvent::ALL.map(InBurst))
            .chain(failures.map(Failed))
            .chain(failures.map(TaskFailed))
            .chain([TaskFailed(Failure::TimedOut)])
            .chain([StopKind::Frozen, StopKind::Crashed, StopKind::CutOff].map(Stopped))
            .chain(pools.map(Full))
            .chain(pools[1..].iter().copied().map(NeverFits))
            .chain(reasons.map(Ended))
            .chain([Resource::Requests, Resource::Notifications, Resource::Remotes].map(Full))
            .chain([
                Unsupported,
                FenceBit,
                AtomicRefused,
                Reconnected,
                LaneReplacedAtFence,
                Rerouted,
            ]);
        Self { counts: situations.map(|situation| (situation, 0)).collect() }
    }
}

impl Coverage {
    pub(crate) fn add(&mut self, situation: Situation) {
        self.add_times(situation, 1);
    }

    fn add_times(&mut self, situation: Situation, times: u64) {
        if let Some((_, count)) = self.counts.iter_mut().find(|(known, _)| *known == situation) {
            *count += times;
        }
    }

    /// Adds what a finished world shows.
    pub(crate) fn observe(&mut self, world: &World<'_>) {
        for (name, read) in COUNTERS {
            let times = world.nodes.iter().map(|node| read(&node.worker.counters())).sum();
            self.add_times(Situation::Counted(name), times);
        }
        self.add_times(Situation::Rerouted, world.nodes.iter().map(|node| node.reroutes).sum());
        let counters = network(|network| network.counters());
        self.add_times(Situation::FenceBit, counters.fenced_posts());
        for mishap in Mishap::ALL {
            self.add_times(Situation::Network(mishap), counters.happened(mishap));
        }
        world.queue_events().iter().for_each(|&event| self.add(Situation::AtQueue(event)));
        for &event in world.nodes.iter().flat_map(|node| &node.burst_events) {
            self.add(Situation::InBurst(event));
        }
        let history = world.history();
        for (name, shows) in WORK_SITUATIONS {
            let times = history.works.iter().filter(|work| shows(&history, work)).count();
            self.add_times(Situation::Seen(name), times as u64);
        }
        for work in history.operations().filter(|work| !work.is_batch()) {
            let situation = if work.is_task() { Situation::TaskFailed } else { Situation::Failed };
            work.failure().into_iter().for_each(|failure| self.add(situation(failure)));
        }
        for (_, reason) in history.sides.iter().filter_map(|side| side.ended) {
            self.add(Situation::Ended(reason));
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.counts.iter().for_each(|&(situation, times)| self.add_times(situation, times));
    }

    /// The situations that no run has reached.
    pub fn unreached(&self) -> Vec<String> {
        let unreached = self.counts.iter().filter(|&&(_, count)| count == 0);
        unreached.map(|(situation, _)| format!("{situation:?}")).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts
            .iter()
            .try_for_each(|(situation, count)| writeln!(out, "{count:12}  {situation:?}"))
    }
}
