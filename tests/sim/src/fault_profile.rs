//! How a run is scheduled, and which faults it suffers.
//!
//! Each kind of fault is absent from most runs, so that the checkers cannot blame it for everything.

use fastrand::Rng;
use tidewire_loopback::{Faults, Mishap, Pace};

use crate::random::RandomChoices;

/// A fault that a run can inject, apart from the network's own mishaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InjectedFault {
    FailLane,
    ReplaceLane,
    StallLane,
    Deregister,
    Close,
    Abort,
    CutChannel,
    Revoke,
    /// A rail goes down, or comes up again.
    SwitchRail,
    /// A rail's lanes connect, and are reset by long work, until all work has ended.
    ResetRail,
    /// A node's late rails come up.
    RaiseRails,
    /// A node stops until all its peers' work has ended.
    Stop,
}

#[derive(Debug)]
pub(crate) struct FaultProfile {
    pub faults: Faults,
    pub pace: Pace,
    pub injected: Vec<InjectedFault>,
    /// The timeout, if it is short enough for delays to exceed it.
    pub short_timeout_us: Option<u64>,
    /// How often the clock leaps over a lane's rest, so that the lane comes back among the calls.
    pub leap_percent: u8,
    pub failed_step_percent: u8,
    pub faulty_memory_percent: u8,
    /// How often a control message or a lane step moves when it has the turn.
    pub control_percent: u8,
    /// A node that seldom handles its control messages and lane steps.
    pub slow_control_node: Option<usize>,
    /// How often the application takes its completions after a turn.
    pub completion_percent: u8,
    /// How often the application reads its notifications after a turn.
    pub notification_percent: u8,
}

impl FaultProfile {
    pub fn random(rng: &mut Rng) -> Self {
        use InjectedFault::*;
        let mut faults = Faults::NONE;
        for mishap in Mishap::ALL {
            let rates: &[u16] = match mishap {
                Mishap::LaneFailure => &[0, 0, 0, 0, 0, 0, 3, 20],
                Mishap::RefusedPost | Mishap::SplitTransfer | Mishap::PartialMessage => {
                    &[0, 100, 400]
                }
                Mishap::Lingering => &[500, 950, 990],
                Mishap::LateVisibility | Mishap::LatePacket => &[0, 600, 1000],
                _ => &[0, 300, 600, 850],
            };
            faults = faults.with(mishap, rng.pick(rates));
        }
        let injected = [
            FailLane,
            ReplaceLane,
            StallLane,
            Deregister,
            Close,
            Abort,
            CutChannel,
            Revoke,
            SwitchRail,
            ResetRail,
            Stop,
        ];
        let percents = [20, 20, 30, 15, 12, 6, 6, 10, 8, 5, 12];
        let injected = injected.into_iter().zip(percents);
        Self {
            faults,
            injected: injected.filter(|&(_, rate)| rng.percent(rate)).map(|pair| pair.0).collect(),
            pace: rng.pick(&[Pace::Automatic, Pace::Manual]),
            short_timeout_us: rng.percent(4).then(|| rng.u64(100..1000)),
            leap_percent: rng.pick(&[0, 1, 5]),
            failed_step_percent: rng.pick(&[0, 0, 0, 0, 0, 0, 5, 25]),
            faulty_memory_percent: rng.pick(&[0, 0, 0, 10]),
            control_percent: rng.pick(&[15, 100, 100]),
            slow_control_node: rng.percent(10).then_some(0),
            completion_percent: rng.pick(&[10, 100, 100, 100]),
            notification_percent: rng.pick(&[0, 10, 100, 100]),
        }
    }
}
