//! The memory of a worker's tables. It is the caller's: a `static` in firmware, the heap on a host.

use super::tables::EndpointEntry;
use crate::batch::{Batch, BatchQueues, BatchStorage, BlockPattern, TaskSlot};
use crate::collections::{Sequence, Slot, Supply, Table};
use crate::config::{Limits, RAIL_CHOICES_MAX, RAILS_MAX};
use crate::counters::RailCounters;
use crate::emulation::{Answers, Owed};
use crate::endpoint::{Fragment, TextPage};
use crate::error::{Error, Resource, require};
use crate::id::RequestId;
use crate::lane::{Lane, Unit};
use crate::operation::Event;
use crate::region::{Import, KeyEntry, Region, RegionPart, RemoteKeys};
use crate::request::Request;
use crate::{HAS_BATCHES, HAS_GROWTH};

const NO_EVENT: Event = Event::Missed { count: 0 };
pub(super) const EVENTS_PER_ENDPOINT: usize = 4;
/// Tables that grow hold so many times the batches, and the tasks, that one endpoint may have pending.
const BATCH_SHARES: usize = 4;
const TASK_SHARES: usize = 2048;
/// They begin with up to this many request slots.
const FIRST_REQUESTS: usize = 4096;
/// Of what only batches need, how many there are for each lane or region.
const FOR_BATCHES: usize = HAS_BATCHES as usize;

/// Borrowed tables for one [`Worker`](crate::Worker) whose regions are `M`.
pub struct Storage<'a, M> {
    pub(super) limits: Limits,
    pub(super) rails: usize,
    pub(super) requests: Table<'a, Slot<Request>>,
    pub(super) endpoints: Table<'a, Slot<EndpointEntry<'a>>>,
    pub(super) lanes: Table<'a, Lane<'a>>,
    pub(super) regions: Table<'a, Slot<Region<M>>>,
    pub(super) region_keys: Table<'a, KeyEntry>,
    pub(super) remotes: Table<'a, Slot<Import>>,
    pub(super) remote_keys: Table<'a, RemoteKeys>,
    /// The further parts of local regions, and those of imports.
    pub(super) parts: [Table<'a, Slot<RegionPart>>; 2],
    pub(super) answers: Table<'a, Answers<'a>>,
    pub(super) rings: RingStorage<'a>,
    pub(super) events: Table<'a, Event>,
    pub(super) rail_counters: &'a mut [RailCounters],
    pub(super) texts: Table<'a, Slot<TextPage>>,
    pub(super) batches: BatchStorage<'a>,
}

/// What is cut into the rings of each lane and each endpoint.
pub(super) struct RingStorage<'a> {
    pub posted: Table<'a, Unit>,
    pub awaited: Table<'a, Unit>,
    pub owed: Table<'a, Owed>,
    pub fragments: Table<'a, Fragment>,
}

/// A source of slices that live for `'a`. It need not drop their items.
pub trait Arena<'a> {
    /// A slice of `length` items, each made by `fill`.
    fn slice<T: 'a>(&mut self, length: usize, fill: fn() -> T) -> &'a mut [T];

    /// What lets a table of such items begin empty and grow as it fills, in place of a [`slice`](Self::slice). It is
    /// asked for only with the feature `growth`. By default there is none.
    fn supply<T: 'a>(&mut self, _fill: fn() -> T) -> Option<&'a mut dyn Supply<'a, T>> {
        None
    }
}

/// A table of `length` items, or one that grows to `length_max`.
fn table<'a, T>(
    arena: &mut impl Arena<'a>,
    length: usize,
    length_max: usize,
    fill: fn() -> T,
) -> Table<'a, T> {
    match HAS_GROWTH.then(|| arena.supply(fill)).flatten() {
        Some(supply) => Table::growing(supply, length_max),
        None => Table::fixed(arena.slice(length, fill)),
    }
}

/// A table that has the same `length` whether it grows to that or has it from the start.
fn plain<'a, T>(arena: &mut impl Arena<'a>, length: usize, fill: fn() -> T) -> Table<'a, T> {
    table(arena, length, length, fill)
}

impl<'a, M> Storage<'a, M> {
    /// Takes tables of sizes that are chosen at run time, for a worker with `rails` drivers.
    pub fn new(limits: Limits, rails: usize, arena: &mut impl Arena<'a>) -> Result<Self, Error> {
        check(&limits, rails)?;
        let (slots_max, short_max) = (RequestId::SLOTS, usize::from(u16::MAX));
        let batches_max = (BATCH_SHARES * limits.batches).min(short_max);
        let batches_max = batches_max.min(slots_max - limits.requests);
        let batches = table(arena, limits.batches, batches_max, Batch::slot);
        // The anchors of batches come first among requests, so they are there from the start.
        let mut requests = table(arena, limits.request_slots(), slots_max, Request::slot);
        if !requests.grow_to(batches.length_max() + limits.requests.min(FIRST_REQUESTS)) {
            return Err(Error::Full(Resource::Memory));
        }
        Ok(Self {
            limits,
            rails,
            requests,
            endpoints: plain(arena, limits.endpoints, EndpointEntry::slot),
            lanes: plain(arena, limits.lanes, Lane::vacant),
            regions: plain(arena, limits.regions, Region::slot),
            region_keys: plain(arena, limits.regions * rails, || KeyEntry::NONE),
            remotes: plain(arena, limits.remotes, Import::slot),
            remote_keys: table(
                arena,
                limits.remotes * rails,
                limits.remotes * rails.max(RAIL_CHOICES_MAX),
                || RemoteKeys::NONE,
            ),
            parts: [(); 2].map(|()| table(arena, 0, slots_max, RegionPart::slot)),
            answers: plain(arena, limits.lanes, no_answers),
            rings: RingStorage {
                posted: plain(arena, limits.lanes * limits.lane_depth, || Unit::UNOWNED),
                awaited: plain(arena, limits.lanes * limits.window, || Unit::UNOWNED),
                owed: plain(arena, limits.lanes * limits.window, || Owed::NONE),
                fragments: plain(arena, limits.endpoints * 2 * limits.notifications, || {
                    Fragment::VOID
                }),
            },
            events: plain(arena, limits.endpoints * EVENTS_PER_ENDPOINT, || NO_EVENT),
            rail_counters: arena.slice(rails, || RailCounters::NONE),
            texts: table(arena, limits.batches, slots_max, TextPage::slot),
            batches: BatchStorage {
                batches,
                patterns: table(arena, limits.batches, short_max, BlockPattern::slot),
                jobs: table(arena, limits.tasks, TASK_SHARES * limits.tasks, || TaskSlot::NONE),
                turns: plain(arena, limits.lanes * FOR_BATCHES, || BatchQueues::EMPTY),
                region_uses: plain(arena, limits.regions * FOR_BATCHES, || 0),
                remote_uses: plain(arena, limits.remotes * FOR_BATCHES, || 0),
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
    endpoints: [Slot<EndpointEntry<'a>>; ENDPOINTS],
    lanes: [Lane<'a>; LANES],
    regions: [Slot<Region<M>>; REGIONS],
    region_keys: [[KeyEntry; RAILS]; REGIONS],
    remotes: [Slot<Import>; REGIONS],
    remote_keys: [[RemoteKeys; RAILS]; REGIONS],
    posted: [[Unit; LANE_DEPTH]; LANES],
    answers: [Answers<'a>; LANES],
    awaited: [[Unit; WINDOW]; LANES],
    owed: [[Owed; WINDOW]; LANES],
    fragments: [[[Fragment; NOTIFICATIONS]; 2]; ENDPOINTS],
    events: [[Event; EVENTS_PER_ENDPOINT]; ENDPOINTS],
    rail_counters: [RailCounters; RAILS],
    batches: [Slot<Batch>; BATCHES],
    texts: [Slot<TextPage>; BATCHES],
    patterns: [Slot<BlockPattern>; BATCHES],
    jobs: [TaskSlot; TASKS],
    turns: [[BatchQueues; FOR_BATCHES]; LANES],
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
            endpoints: [const { EndpointEntry::slot() }; ENDPOINTS],
            lanes: [const { Lane::vacant() }; LANES],
            regions: [const { Region::slot() }; REGIONS],
            region_keys: [[KeyEntry::NONE; RAILS]; REGIONS],
            remotes: [const { Import::slot() }; REGIONS],
            remote_keys: [[RemoteKeys::NONE; RAILS]; REGIONS],
            posted: [[Unit::UNOWNED; LANE_DEPTH]; LANES],
            answers: [const { no_answers() }; LANES],
            awaited: [[Unit::UNOWNED; WINDOW]; LANES],
            owed: [[Owed::NONE; WINDOW]; LANES],
            fragments: [const { [const { [Fragment::VOID; NOTIFICATIONS] }; 2] }; ENDPOINTS],
            events: [[NO_EVENT; EVENTS_PER_ENDPOINT]; ENDPOINTS],
            rail_counters: [RailCounters::NONE; RAILS],
            batches: [const { Batch::slot() }; BATCHES],
            texts: [const { TextPage::slot() }; BATCHES],
            patterns: [const { BlockPattern::slot() }; BATCHES],
            jobs: [TaskSlot::NONE; TASKS],
            turns: [[BatchQueues::EMPTY; FOR_BATCHES]; LANES],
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
            requests: Table::fixed(&mut self.requests),
            endpoints: Table::fixed(&mut self.endpoints),
            lanes: Table::fixed(&mut self.lanes),
            regions: Table::fixed(&mut self.regions),
            region_keys: Table::fixed(self.region_keys.as_flattened_mut()),
            remotes: Table::fixed(&mut self.remotes),
            remote_keys: Table::fixed(self.remote_keys.as_flattened_mut()),
            parts: [(); 2].map(|()| Table::fixed(&mut [])),
            answers: Table::fixed(&mut self.answers),
            rings: RingStorage {
                posted: Table::fixed(self.posted.as_flattened_mut()),
                awaited: Table::fixed(self.awaited.as_flattened_mut()),
                owed: Table::fixed(self.owed.as_flattened_mut()),
                fragments: Table::fixed(self.fragments.as_flattened_mut().as_flattened_mut()),
            },
            events: Table::fixed(self.events.as_flattened_mut()),
            rail_counters: &mut self.rail_counters,
            texts: Table::fixed(&mut self.texts),
            batches: BatchStorage {
                batches: Table::fixed(&mut self.batches),
                patterns: Table::fixed(&mut self.patterns),
                jobs: Table::fixed(&mut self.jobs),
                turns: Table::fixed(self.turns.as_flattened_mut()),
                region_uses: Table::fixed(self.region_uses.as_flattened_mut()),
                remote_uses: Table::fixed(self.remote_uses.as_flattened_mut()),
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
