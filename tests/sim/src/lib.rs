//! A deterministic simulator for Tidewire's core.
//!
//! It runs real [`Worker`](tidewire_core::Worker)s over the loopback network on a virtual clock, and
//! checks their guarantees from outside. One seed decides everything: the nodes and their pools, the
//! calls, the faults, and the order in which things happen.
//!
//! ```text
//! tests/run sim                                                      # what CI runs
//! TIDEWIRE_SIM_RUNS=1000000 tests/run sim                            # more seeds
//! TIDEWIRE_SIM_SEED=17 cargo test -p tidewire-sim --test seeds       # one seed, with its trace
//! ```
//!
//! | Part | Job |
//! | --- | --- |
//! | [`World`] | Workers, control channels and the clock, moved one step at a time |
//! | [`History`] | What was submitted, what memory showed and when, and what was reported |
//! | `check` | One file for each [`Rule`]. They read the history and nothing else |
//! | [`campaign()`] | Random runs. Each ends by healing its faults and auditing the pools |
//! | [`Case`] | A few operations or tasks, a fence and an interruption, explored in every schedule |
//! | [`Coverage`] | The rare situations that the runs reached |
//!
//! Every operation gets ranges of its own in memory that records each access, so a checker knows
//! when each byte of each operation was read and written, and by whom. The status of every task is
//! read after every call, and its ranges are poison from its end: a later access fails the run. A
//! directed test drives a world by hand, and is judged by the same checkers:
//!
//! ```
//! use tidewire_sim::{Environment, NodePlan, OperationKind, World};
//!
//! let mut env = Environment::default();
//! let mut world = World::new(&mut env, &[NodePlan::plain(1), NodePlan::plain(2)]);
//! let side = world.connect(0, 1);
//! world.settle();
//! let put = world.on(side).submit(OperationKind::Put(100))?;
//! assert_eq!(world.verdict(), Ok(()));
//! assert!(world.history()[put].landed().is_some());
//! # Ok::<(), tidewire_core::Error>(())
//! ```
//!
//! # Modules
//!
//! Each uses only those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `random`, `rule`, `plan` | Random choices, the rules, and what a node is made of |
//! | `history`, `check` | The record of a run, and the checkers that judge it |
//! | `world` | The workers and their surroundings |
//! | `workload`, `fault_profile`, `scenario` | The random calls and faults of a run, and the corner that it leans towards |
//! | `work_coverage`, `coverage` | The rare situations that runs must reach |
//! | `audit`, `run`, `campaign`, `explore` | One random run with its final audit, many of them, and every schedule of a small case |

#![deny(unsafe_code)]

mod audit;
mod campaign;
mod check;
mod coverage;
mod explore;
mod fault_profile;
mod history;
mod plan;
mod random;
mod rule;
mod run;
mod scenario;
mod work_coverage;
mod workload;
mod world;

pub use campaign::{Findings, campaign, setting};
pub use coverage::Coverage;
pub use explore::{Case, Form, Interruption};
pub use history::{
    Accesses, AreaId, End, History, Kind, Side, SideId, Tick, TracedMemory, Work, WorkId,
};
pub use plan::{AreaPlan, NodePlan};
pub use rule::{Rule, Violation};
pub use world::{
    BatchSpec, BlockListSpec, BurstCall, BurstEnd, Caller, Channels, ControlInput, Environment,
    KeptFlow, Layout, Network, Node, OperationKind, OperationSpec, Posting, Rail, Region, StopKind,
    Tap, TaskSpec, World, network,
};
