//! The memory of a worker's tables. It is the caller's: a `static` in firmware, the heap on a host.

use super::tables::Connection;
use crate::HAS_BATCHES;
use crate::batch::{Batch, BatchStorage, Job, Pattern, Turns};
use crate::collections::{Sequence, Slot};
use crate::config::{Limits, RAILS_MAX};
use crate::counters::RailCounters;
use crate::emulation::{Answers, Owed};
use crate::endpoint::Letter;
use crate::error::{Error, require};
use crate::lane::{Lane, Unit};
use crate::operation::Event;
use crate::region::{Import, KeyEntry, Region, RemoteKeys};
use crate::request::Request;

const NO_EVENT: Event = Event::Missed { count: 0 };
const EVENTS_PER_ENDPOINT: usize = 4;
/// Of what only batches need, how many there are for each lane or region.
const FOR_BATCHES: usize = HAS_BATCHES as usize;

/// Borrowed tables for one [`Worker`](crate::Worker) whose regions are `M`.
pub struct Storage<'a, M> {
    pub(super) limits: Limits,
    pub(super) rails: usize,
    pub(super) requests: &'a mut [Slot<Request>],
    pub(super) endpoints: &'a mut [Slot<Connection<'a>>],
    pub(super) lanes: &'a mut [Lane<'a>],
    pub(super) regions: &'a mut [Slot<Region<M>>],
    pub(super) region_keys: &'a mut [KeyEntry],
    pub(super) remotes: &'a mut [Slot<Import>],
    pub(super) remote_keys: &'a mut [RemoteKeys],
    pub(super) posted: &'a mut [Unit],
    pub(super) answers: &'a mut [Answers<'a>],
    pub(super) awaited: &'a mut [Unit],
    pub(super) owed: &'a mut [Owed],
    pub(super) letters: &'a mut [Letter],
    pub(super) events: &'a mut [Event],
    pub(super) tallies: &'a mut [RailCounters],
    pub(super) batches: BatchStorage<'a>,
}

/// A source of slices that live for `'a`. It need not drop their items.
pub trait Arena<'a> {
    /// A slice of `length` items, each made by `fill`.
    fn slice<T: 'a>(&mut self, length: usize, fill: fn() -> T) -> &'a mut [T];
}

impl<'a, M> Storage<'a, M> {
    /// Takes tables of sizes that are chosen at run time, for a worker with `rails` drivers.
    pub fn new(limits: Limits, rails: usize, arena: &mut impl Arena<'a>) -> Result<Self, Error> {
        check(&limits, rails)?;
        Ok(Self {
            limits,
            rails,
            requests: arena.slice(limits.request_slots(), Request::slot),
            endpoints: arena.slice(limits.endpoints, Connection::slot),
            lanes: arena.slice(limits.lanes, Lane::vacant),
            regions: arena.slice(limits.regions, Region::slot),
            region_keys: arena.slice(limits.regions * rails, || KeyEntry::NONE),
            remotes: arena.slice(limits.remotes, Import::slot),
            remote_keys: arena.slice(limits.remotes * rails, || RemoteKeys::NONE),
            posted: arena.slice(limits.lanes * limits.lane_depth, || Unit::UNOWNED),
            answers: arena.slice(limits.lanes, no_answers),
            awaited: arena.slice(limits.lanes * limits.window, || Unit::UNOWNED),
            owed: arena.slice(limits.lanes * limits.window, || Owed::NONE),
            letters: arena.slice(limits.endpoints * 2 * limits.notifications, || Letter::VOID),
            events: arena.slice(limits.endpoints * EVENTS_PER_ENDPOINT, || NO_EVENT),
            tallies: arena.slice(rails, || RailCounters::NONE),
            batches: BatchStorage {
                batches: arena.slice(limits.batches, Batch::slot),
                notes: arena.slice(limits.batches, || Letter::VOID),
                patterns: arena.slice(limits.batches, Pattern::slot),
                jobs: arena.slice(limits.tasks, || Job::NONE),
                turns: arena.slice(limits.lanes * FOR_BATCHES, || Turns::EMPTY),
                region_uses: arena.slice(limits.regions * FOR_BATCHES, || 0),
                remote_uses: arena.slice(limits.remotes * FOR_BATCHES, || 0),
            },
        })
    }
}

/// Tables of sizes that are fixed at compile time, to be put in a `static`.
///
/// The parameters are the fields of [`Limits`] and the number of rails. `REGIONS` counts for local
/// and for remote regions, and `REQUESTS` includes a slot for each of `BATCHES`.
pub struct StaticStorage<
    'a,
    M,
    const REQUESTS: usize,
    const ENDPOINTS: usize,
    const LANES: usize,
    const REGIONS: usize,
    const RAILS: usize = 1,
    const LANE_DEPTH: usize = 16,
    const WINDOW: usize = 2,
    const NOTIFICATIONS: usize = 1,
    const BATCHES: usize = 0,
    const TASKS: usize = 0,
    const SLICES: usize = 0,
> {
    requests: [Slot<Request>; REQUESTS],
    endpoints: [Slot<Connection<'a>>; ENDPOINTS],
    lanes: [Lane<'a>; LANES],
    regions: [Slot<Region<M>>; REGIONS],
    region_keys: [[KeyEntry; RAILS]; REGIONS],
    remotes: [Slot<Import>; REGIONS],
    remote_keys: [[RemoteKeys; RAILS]; REGIONS],
    posted: [[Unit; LANE_DEPTH]; LANES],
    answers: [Answers<'a>; LANES],
    awaited: [[Unit; WINDOW]; LANES],
    owed: [[Owed; WINDOW]; LANES],
    letters: [[[Letter; NOTIFICATIONS]; 2]; ENDPOINTS],
    events: [[Event; EVENTS_PER_ENDPOINT]; ENDPOINTS],
    tallies: [RailCounters; RAILS],
    batches: [Slot<Batch>; BATCHES],
    notes: [Letter; BATCHES],
    patterns: [Slot<Pattern>; BATCHES],
    jobs: [Job; TASKS],
    turns: [[Turns; FOR_BATCHES]; LANES],
    region_uses: [[u32; FOR_BATCHES]; REGIONS],
    remote_uses: [[u32; FOR_BATCHES]; REGIONS],
}

impl<
    'a,
    M,
    const REQUESTS: usize,
    const ENDPOINTS: usize,
    const LANES: usize,
    const REGIONS: usize,
    const RAILS: usize,
    const LANE_DEPTH: usize,
    const WINDOW: usize,
    const NOTIFICATIONS: usize,
    const BATCHES: usize,
    const TASKS: usize,
    const SLICES: usize,
>
    StaticStorage<
        'a,
        M,
        REQUESTS,
        ENDPOINTS,
        LANES,
        REGIONS,
        RAILS,
        LANE_DEPTH,
        WINDOW,
        NOTIFICATIONS,
        BATCHES,
        TASKS,
        SLICES,
    >
{
    /// Empty tables.
    #[expect(
        clippy::new_without_default,
        reason = "it is meant to be made in a constant, not on the stack"
    )]
    pub const fn new() -> Self {
        Self {
            requests: [const { Request::slot() }; REQUESTS],
            endpoints: [const { Connection::slot() }; ENDPOINTS],
            lanes: [const { Lane::vacant() }; LANES],
            regions: [const { Region::slot() }; REGIONS],
            region_keys: [[KeyEntry::NONE; RAILS]; REGIONS],
            remotes: [const { Import::slot() }; REGIONS],
            remote_keys: [[RemoteKeys::NONE; RAILS]; REGIONS],
            posted: [[Unit::UNOWNED; LANE_DEPTH]; LANES],
            answers: [const { no_answers() }; LANES],
            awaited: [[Unit::UNOWNED; WINDOW]; LANES],
            owed: [[Owed::NONE; WINDOW]; LANES],
            letters: [const { [const { [Letter::VOID; NOTIFICATIONS] }; 2] }; ENDPOINTS],
            events: [[NO_EVENT; EVENTS_PER_ENDPOINT]; ENDPOINTS],
            tallies: [RailCounters::NONE; RAILS],
            batches: [const { Batch::slot() }; BATCHES],
            notes: [Letter::VOID; BATCHES],
            patterns: [const { Pattern::slot() }; BATCHES],
            jobs: [Job::NONE; TASKS],
            turns: [[Turns::EMPTY; FOR_BATCHES]; LANES],
            region_uses: [[0; FOR_BATCHES]; REGIONS],
            remote_uses: [[0; FOR_BATCHES]; REGIONS],
        }
    }

    /// Lends the tables to a worker, for good.
    pub fn lend(&'a mut self) -> Result<Storage<'a, M>, Error> {
        let limits = Limits {
            requests: REQUESTS.saturating_sub(BATCHES),
            endpoints: ENDPOINTS,
            lanes: LANES,
            regions: REGIONS,
            remotes: REGIONS,
            lane_depth: LANE_DEPTH,
            window: WINDOW,
            notifications: NOTIFICATIONS,
            batches: BATCHES,
            tasks: TASKS,
            slices: SLICES,
        };
        check(&limits, RAILS)?;
        Ok(Storage {
            limits,
            rails: RAILS,
            requests: &mut self.requests,
            endpoints: &mut self.endpoints,
            lanes: &mut self.lanes,
            regions: &mut self.regions,
            region_keys: self.region_keys.as_flattened_mut(),
            remotes: &mut self.remotes,
            remote_keys: self.remote_keys.as_flattened_mut(),
            posted: self.posted.as_flattened_mut(),
            answers: &mut self.answers,
            awaited: self.awaited.as_flattened_mut(),
            owed: self.owed.as_flattened_mut(),
            letters: self.letters.as_flattened_mut().as_flattened_mut(),
            events: self.events.as_flattened_mut(),
            tallies: &mut self.tallies,
            batches: BatchStorage {
                batches: &mut self.batches,
                notes: &mut self.notes,
                patterns: &mut self.patterns,
                jobs: &mut self.jobs,
                turns: self.turns.as_flattened_mut(),
                region_uses: self.region_uses.as_flattened_mut(),
                remote_uses: self.remote_uses.as_flattened_mut(),
            },
        })
    }
}

const fn no_answers<'a>() -> Answers<'a> {
    Answers::new(&mut [], Sequence(0))
}

fn check(limits: &Limits, rails: usize) -> Result<(), Error> {
    require((1..=RAILS_MAX).contains(&rails), "a worker has 1 to 32 rails")?;
    limits.check()
}

/// Cuts `length` items off the front of a table.
pub(super) fn cut<'a, T>(table: &mut &'a mut [T], length: usize) -> &'a mut [T] {
    table.split_off_mut(..length).expect("the table was sized by the same limits")
}
