//! Every schedule of a small case.
//!
//! The calls are all made first. Then the network takes one step at a time, and the workers make all
//! the progress that they can after each. Every choice of step is tried, by running the case again.
//! An interruption is one more choice, at every step.

use tidewire_core::Priority;
use tidewire_loopback::{Action, Faults, Mishap, Pace, Step};

use crate::history::{SideId, WorkId};
use crate::plan::NodePlan;
use crate::rule::Violation;
use crate::world::{BatchSpec, Environment, OperationKind, OperationSpec, World, network};

/// Every write is held back until a step lands it, and work may pass wherever a lane allows that.
const FAULTS: Faults = Faults::NONE
    .with(Mishap::LateVisibility, 1000)
    .with(Mishap::Overtaking, 1000)
    .with(Mishap::Reordering, 1000)
    .with(Mishap::LaneFailure, 1000);

/// The deadline that [`Interruption::Deadline`] lets pass. No lane's rest ends before it.
const TIMEOUT_US: u64 = 100;

/// How the work on each side of the fence is submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As operations.
    Operations,
    /// As batches, whose tasks adjoin and may merge. The batch after the fence has the higher
    /// priority.
    Batches,
    /// As batches, of which the one before the fence has a notification.
    NotifyingBatches,
}

/// Something that happens once, at any step or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// Any one operation, task or batch that is pending is cancelled.
    Cancel,
    /// The deadline of the batch before the fence passes.
    Deadline,
    /// The target revokes the origin's access.
    Revoke,
}

/// Operations with a fence among them, from one node to another.
#[derive(Clone, Debug)]
pub struct Case {
    /// The two nodes.
    pub nodes: [NodePlan; 2],
    /// The operations before the fence.
    pub before: Vec<OperationKind>,
    /// The operations after the fence.
    pub after: Vec<OperationKind>,
    /// Whether an acknowledgement is a step like any other. If not, it follows its work at once.
    pub delays_acknowledgements: bool,
    /// Whether one lane may break, at any step.
    pub breaks_a_lane: bool,
    /// How the operations are submitted.
    pub form: Form,
    /// What may interrupt them.
    pub interruption: Option<Interruption>,
}

/// The choices of one schedule, each with the number of options that there were.
#[derive(Default)]
struct Path {
    choices: Vec<(usize, usize)>,
    depth: usize,
}

impl Path {
    fn choose(&mut self, options: usize) -> usize {
        if self.depth == self.choices.len() {
            self.choices.push((0, options));
        }
        let (choice, known) = self.choices[self.depth];
        assert_eq!(known, options, "the same choices lead to the same options");
        self.depth += 1;
        choice
    }

    /// Moves on to the next schedule, and says whether there is one.
    fn advance(&mut self) -> bool {
        self.depth = 0;
        while self.choices.pop_if(|(choice, options)| *choice + 1 == *options).is_some() {}
        self.choices.last_mut().map(|(choice, _)| *choice += 1).is_some()
    }
}

impl Case {
    /// Returns the number of schedules. The first that breaks a rule is run again with its trace.
    pub fn explore(&self) -> Result<u64, Violation> {
        let (mut env, mut path, mut schedules) = (Environment::default(), Path::default(), 1);
        while self.run(&mut env, &mut path).is_ok() {
            if !path.advance() {
                return Ok(schedules);
            }
            schedules += 1;
        }
        (env.traced, path.depth) = (true, 0);
        Err(self.run(&mut env, &mut path).expect_err("the same choices lead to the same end"))
    }

    fn run(&self, env: &mut Environment, path: &mut Path) -> Result<(), Violation> {
        let mut world = World::new(env, &self.nodes);
        let side = world.connect(0, 1);
        world.settle();
        network(|network| {
            network.set_pace(Pace::Manual);
            network.set_faults(FAULTS);
        });
        self.submit(&mut world, side);

        let (mut may_break, mut interruption) = (self.breaks_a_lane, self.interruption);
        let mut may_interrupt = |world: &mut World<'_>, path: &mut Path| {
            interruption.take_if(|interruption| interruption.may_happen(world, side, path));
        };
        may_interrupt(&mut world, path);
        loop {
            while world.round() | world.read_notifications() {}
            let mut steps: Vec<Step> = Vec::new();
            network(|network| network.steps(&mut steps));
            steps.retain(|step| may_break || step.action != Action::Fail);
            let is_prompt =
                |step: &&Step| !self.delays_acknowledgements && step.action == Action::Acknowledge;
            if let Some(&step) = steps.iter().find(is_prompt) {
                world.take(step);
            } else if !steps.is_empty() {
                let step = steps[path.choose(steps.len())];
                may_break &= step.action != Action::Fail;
                world.take(step);
            } else if !world.jump_to_deadline() {
                return world.verdict();
            }
            // The workers have yet to see this step, and have seen all those before it.
            may_interrupt(&mut world, path);
        }
    }

    fn submit(&self, world: &mut World<'_>, side: SideId) {
        let mut caller = world.on(side);
        for (ops, is_before) in [(&self.before, true), (&self.after, false)] {
            if self.form == Form::Operations {
                for &op in ops {
                    caller.submit(op).expect("the case fits its nodes");
                }
            } else {
                let tasks = ops.iter().map(|&op| OperationSpec { adjoins: true, ..op.into() });
                let expires = is_before && self.interruption == Some(Interruption::Deadline);
                let spec = BatchSpec {
                    priority: if is_before { Priority::Low } else { Priority::High },
                    timeout_us: expires.then_some(TIMEOUT_US),
                    notification: (is_before && self.form == Form::NotifyingBatches).then_some(4),
                    ..BatchSpec::of(tasks)
                };
                caller.submit_batch(&spec).expect("the case fits its nodes");
            }
            caller.fence().expect("the endpoint is open");
        }
    }
}

impl Interruption {
    /// Lets `path` choose whether and how the interruption happens now, and says whether it did.
    fn may_happen(self, world: &mut World<'_>, side: SideId, path: &mut Path) -> bool {
        let pending: Vec<WorkId> = {
            let works = &world.history().works;
            works.iter().filter(|work| work.ended.is_none()).map(|work| work.id).collect()
        };
        let ways = if self == Self::Cancel { pending.len() } else { 1 };
        let Some(way) = path.choose(ways + 1).checked_sub(1) else { return false };
        match self {
            Self::Cancel => world.on(side).cancel(pending[way]).expect("the drivers allow it"),
            Self::Deadline => world.now_us += TIMEOUT_US,
            Self::Revoke => world.on(side.peer()).revoke().expect("the endpoint is open"),
        }
        true
    }
}
