//! Taking on a batch, whole or not at all.

use super::blocks::Position;
use super::schedule::PendingLoad;
use super::task::{TaskChain, TaskSlot};
use super::{Batch, BatchOptions, Batches, BlockList, BlockPattern, Scheduler, Task};
use crate::HAS_GROWTH;
use crate::collections::SlotIndex;
use crate::driver::{Driver, Transfer};
use crate::emulation::{Emulated, Emulation};
use crate::endpoint::{Peer, Shared};
use crate::error::{Error, Failure, Object, Resource, require};
use crate::id::{BatchId, RegionId, RemoteId};
use crate::index::RequestIndex;
use crate::memory::Memory;
use crate::operation::NOTIFICATION_BYTES_MAX;
use crate::region::{Bounce, Bounds, Extent, OperationKind, Route, RouteKey};

/// The most that the notifications of one endpoint's pending batches hold.
const NOTE_BYTES_MAX: u32 = 64 << 20;

/// How much more an endpoint that `holds` some of a table may take. Its `limit` falls once the table is half full, and
/// again at three quarters, so that stalled endpoints leave room for others. One that holds nothing keeps its limit.
fn allowance(limit: u32, holds: u32, used: u32, capacity: u32) -> u32 {
    let share = match capacity - used {
        free if !HAS_GROWTH || holds == 0 || used < limit || free > capacity / 2 => limit,
        free if free > capacity / 4 => limit.min(capacity >> 8),
        _ => limit.min(capacity >> 14),
    };
    share.saturating_sub(holds)
}

impl Scheduler<'_, '_> {
    /// Checks and stores a batch, and gives it its place in the endpoint's order.
    pub fn submit<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &Emulation,
        tasks: &[Task],
        options: &BatchOptions,
    ) -> Result<BatchId, Error> {
        if let Some(bytes) = options.notification {
            peer.endpoint.check_notification(bytes)?;
        }
        if options.timeout_us.is_some() {
            peer.check_cancelling()?;
        }
        let (batches, mut jobs) = (&mut *self.batches, TaskChain::EMPTY);
        let note_bytes = options.notification.map_or(0, |bytes| bytes.len() as u32);
        let load =
            batches.make_room(tasks, self.schedule.load, peer.shared.config.task_bytes_max)?;
        if let Some(bytes) = options.notification {
            let (pages, page_bytes) = (&peer.shared.texts.0, NOTIFICATION_BYTES_MAX as u32);
            let [used, capacity] = [pages.len(), pages.capacity_max()].map(|it| it * page_bytes);
            if note_bytes > allowance(NOTE_BYTES_MAX, self.schedule.load.note_bytes, used, capacity)
            {
                return Err(Error::Full(Resource::Notifications));
            }
            peer.shared.texts.make_room(bytes)?;
        }
        let checker = Checker { peer, emulated: emulation.state, bounce: emulation.bounce };
        if let Err(error) = batches.store(&checker, tasks, &mut jobs) {
            batches.take_back(jobs);
            return Err(error);
        }

        let (index, now_us) = (batches.pool.next_index(), peer.shared.now_us);
        let (handle, batch) = batches.pool.claim().expect("there is room");
        let anchor = RequestIndex(index.number());
        peer.enqueue_anchor(anchor);
        peer.shared.slotless_work.advance();
        *batch = Batch::new(peer.endpoint.index(), options, jobs, now_us);
        batch.stamp = peer.request(anchor).stamp();
        batch.load = PendingLoad { note_bytes, ..load };
        self.schedule.load.add(batch.load);
        if let Some(bytes) = options.notification {
            batch.note = Some(peer.shared.texts.store(bytes));
            self.schedule.add_note(batch.stamp.epoch);
        }
        if let Some(timeout_us) = options.timeout_us {
            batches.watch_deadline(index, now_us.saturating_add(timeout_us));
        }
        batches.note_peaks();
        self.collect(peer);
        if options.timeout_us == Some(0) && !self.batches.pool[index].has_ended() {
            self.cancel(peer, index, Failure::TimedOut);
        }
        Ok(BatchId(handle))
    }
}

/// What tasks are checked against.
struct Checker<'c, 'w, 'a, D, M> {
    peer: &'c Peer<'w, 'a, D, M>,
    emulated: &'c Emulated,
    bounce: &'c Bounce,
}

impl<'c, 'a, D, M> Checker<'c, '_, 'a, D, M> {
    #[inline(always)]
    fn route(
        &self,
        kind: OperationKind,
        local: RegionId,
        remote: RemoteId,
    ) -> Result<Route<'c, 'a, M>, Error> {
        let Shared { regions, remotes, .. } = &*self.peer.shared;
        let route = Route::for_transfers(regions, remotes, kind, local, remote)?;
        let rule = "a batch's remote regions must all have been imported on its endpoint";
        require(route.import().endpoint == self.peer.endpoint.index(), rule).map(|()| route)
    }

    /// The route's path for `length` bytes.
    #[inline(never)]
    fn path(&self, route: Route<M>, length: u64) -> Result<RouteKey, Error> {
        let (parameters, bounce) = (self.peer.endpoint.parameters(), self.bounce);
        let method = self.emulated.method(parameters, bounce, &route, length)?;
        Ok(RouteKey { method, ..route.path() })
    }
}

impl Batches<'_> {
    /// Refuses a batch that the admission queue cannot take now or ever, from an endpoint that has this `load`.
    /// Returns what its tasks add to that.
    fn make_room(
        &mut self,
        tasks: &[Task],
        load: PendingLoad,
        bytes_max: u64,
    ) -> Result<PendingLoad, Error> {
        let fit = |resource, needed: u64, limit: u64| {
            (needed <= limit).then_some(()).ok_or(Error::NeverFits { resource, needed, limit })
        };
        let (mut slots, mut lists, mut bytes) = (tasks.len() as u64, 0, 0_u64);
        fit(Resource::Batches, 1, self.batches_max.into())?;
        fit(Resource::Tasks, slots, self.tasks_max.into())?;
        for task in tasks {
            bytes = bytes.saturating_add(match task {
                Task::Put(local, _) | Task::Get(local, _) => local.length,
                Task::PutBlocks(list) | Task::GetBlocks(list) => {
                    let pairs = list.regions.len() as u64;
                    (slots, lists) = (slots.saturating_add(pairs), lists + 1);
                    list.block_bytes.saturating_mul(list.count.into()).saturating_mul(pairs)
                }
            });
        }
        let (pool, patterns) = (&self.pool, &self.patterns);
        let free_batches =
            allowance(self.batches_max, load.batches, pool.len(), pool.capacity_max())
                .min(pool.room());
        // A block list gives back the slots of its pairs before its batch ends.
        let is_shared = self.jobs.room() + self.jobs.len() > self.tasks_max;
        let (own, lists_max) = match is_shared {
            true => (load, patterns.capacity_max() / 4),
            false => (PendingLoad::NONE, patterns.capacity_max()),
        };
        let free_tasks = self.jobs.room().min(self.tasks_max - own.tasks);
        let free_lists = allowance(lists_max, own.lists, patterns.len(), patterns.capacity_max())
            .min(patterns.room());
        let needs = [
            (Resource::Tasks, slots, self.tasks_max.into(), free_tasks.into()),
            (Resource::BlockLists, lists, lists_max.into(), free_lists.into()),
            (Resource::TaskBytes, bytes, bytes_max, bytes_max - self.pending_bytes),
            (Resource::Batches, 1, 1, free_batches.into()),
        ];
        needs.iter().try_for_each(|&(resource, needed, limit, _)| fit(resource, needed, limit))?;
        let lacking = needs.iter().find(|&&(_, needed, _, free)| needed > free);
        lacking.map_or(Ok(()), |&(resource, ..)| Err(Error::Full(resource)))?;
        let has_room = self.pool.make_room(1, |_| true)
            && self.patterns.make_room(lists as u32, |_| true)
            && self.jobs.make_room(slots as u32);
        let load =
            PendingLoad { batches: 1, tasks: slots as u32, lists: lists as u32, note_bytes: 0 };
        has_room.then_some(load).ok_or(Error::Full(Resource::Memory))
    }

    /// Checks tasks for which there is room, and adds them to `jobs`. After an error some may be there.
    fn store<D, M: Memory>(
        &mut self,
        checker: &Checker<D, M>,
        mut tasks: &[Task],
        jobs: &mut TaskChain,
    ) -> Result<(), Error> {
        while let Some(task) = tasks.first() {
            let before = jobs.count;
            match *task {
                Task::Put(local, remote) | Task::Get(local, remote) => {
                    let kind = if matches!(task, Task::Put(..)) {
                        OperationKind::Put
                    } else {
                        OperationKind::Get
                    };
                    let route = checker.route(kind, local.region, remote.region)?;
                    let extent = route.extent(local.offset, remote.offset, local.length)?;
                    // Any other method depends on the length.
                    let alike = if route.is_native() { &tasks[1..] } else { &[] };
                    let extent = Extent { path: checker.path(route, extent.length)?, ..extent };
                    let (handles, bounds) = ((local.region, remote.region), route.bounds());
                    match kind {
                        OperationKind::Put => {
                            self.store_alike::<true>(extent, handles, bounds, alike, jobs)
                        }
                        _ => self.store_alike::<false>(extent, handles, bounds, alike, jobs),
                    }
                }
                Task::PutBlocks(list) => {
                    self.store_blocks(checker, OperationKind::Put, list, jobs)?
                }
                Task::GetBlocks(list) => {
                    self.store_blocks(checker, OperationKind::Get, list, jobs)?
                }
            }
            tasks = &tasks[(jobs.count - before) as usize..];
        }
        Ok(())
    }

    /// Stores a task that has been checked, and then the first of `tasks` for as long as they are of its kind,
    /// have its handles, and surely pass.
    #[inline(never)]
    fn store_alike<const IS_PUT: bool>(
        &mut self,
        first: Extent,
        handles: (RegionId, RemoteId),
        bounds: Bounds,
        tasks: &[Task],
        jobs: &mut TaskChain,
    ) {
        let (batch, before, mut bytes) = (self.pool.next_index(), jobs.count, first.length);
        self.jobs.extend(jobs, [TaskSlot::new(first, batch)].into_iter());
        let (bounds, mut last) = (bounds.for_many(u64::MAX), first.ranges());
        let alike = tasks.iter().map_while(|task| {
            let ((Task::Put(local, remote), true) | (Task::Get(local, remote), false)) =
                (task, IS_PUT)
            else {
                return None;
            };
            let ranges = Transfer::between(*local, *remote);
            if local.region != handles.0 || remote.region != handles.1 || !bounds.allow(&ranges) {
                return None;
            }
            let is_apart = ranges.length > 0
                && (last.local_offset + last.length != ranges.local_offset
                    || last.remote_offset + last.length != ranges.remote_offset);
            (last, bytes) = (ranges, bytes + ranges.length);
            let extent = Extent::new(first.path, ranges);
            Some(if is_apart {
                TaskSlot::apart(extent, batch)
            } else {
                TaskSlot::new(extent, batch)
            })
        });
        self.jobs.extend(jobs, alike);
        self.uses.add(first.path, jobs.count - before);
        self.pending_bytes += bytes;
    }

    #[inline(never)]
    fn store_blocks<D, M: Memory>(
        &mut self,
        checker: &Checker<D, M>,
        kind: OperationKind,
        list: &BlockList,
        jobs: &mut TaskChain,
    ) -> Result<(), Error> {
        let (shared, batch) = (&*checker.peer.shared, self.pool.next_index());
        let pattern = BlockPattern::new(&shared.regions, list)?;
        let [near_bytes, far_bytes] =
            [Object::Region, Object::Remote].map(|at| pattern.reach_bytes(at));
        let length = pattern.pair_bytes() * list.regions.len() as u64;

        pattern.id_regions().for_each(|region| self.uses.regions[region.place()] += 1);
        let index = self.patterns.next_index();
        *self.patterns.claim().expect("there is room").1 = pattern;
        let mut job = TaskSlot::new(Extent { length, ..Extent::NONE }, batch);
        job.pattern = Some(index);
        self.pending_bytes += length;
        self.jobs.extend(jobs, [job].into_iter());

        // Where the local and the remote blocks 0 lie, as distances from the first.
        let (mut origin, mut spans) = (None, [(i64::MAX, i64::MIN); 2]);
        for &(local, remote) in list.regions {
            let (region, _) = shared.regions.check(local)?;
            if near_bytes > local.length {
                let (object, length, region_bytes) =
                    (Object::Region, list.block_bytes, local.length);
                let offset = near_bytes.saturating_sub(length);
                return Err(Error::OutOfBounds { object, offset, length, region_bytes });
            }
            // One block says how they all travel.
            let (route, length) = (
                checker.route(kind, local.region, remote.region)?,
                list.block_bytes.min(near_bytes),
            );
            let first = route.extent(local.offset, remote.offset, 0)?;
            let extent = Extent { length, path: checker.path(route, length)?, ..first };
            let last = remote.offset.saturating_add(far_bytes.saturating_sub(length));
            route.import().info.end_of(Object::Remote, last, length)?;
            let places = [
                shared.regions.get(region).place.at(local.offset),
                route.import().place.at(remote.offset),
            ];
            let origin = *origin.get_or_insert(places[0]);
            for ((least, most), place) in spans.iter_mut().zip(places) {
                let at = place.distance(0, origin, 0) as i64;
                (*least, *most) = (at.min(*least), at.max(*most));
            }

            let stored = &mut self.patterns[index];
            self.uses.add(extent.path, 1);
            self.jobs.extend(&mut stored.pairs, [TaskSlot::new(extent, batch)].into_iter());
            stored.next = Position::at(stored.pairs.first);
        }
        let [near, far] = spans;
        let are_apart = near.1.saturating_add_unsigned(near_bytes) <= far.0
            || far.1.saturating_add_unsigned(far_bytes) <= near.0;
        if are_apart { Ok(()) } else { check_overlap(shared, list, &pattern) }
    }

    /// Frees the tasks of a batch that was refused.
    fn take_back(&mut self, jobs: TaskChain) {
        let mut job = jobs.first;
        for _ in 0..jobs.count {
            self.let_go(job);
            job = self.jobs[job].next();
        }
        self.jobs.release(jobs);
    }

    fn note_peaks(&mut self) {
        let peaks = &mut self.peaks;
        peaks.batches = peaks.batches.max(self.pool.len());
        peaks.tasks = peaks.tasks.max(self.jobs.len());
        peaks.task_bytes = peaks.task_bytes.max(self.pending_bytes);
    }
}

/// Compares the blocks of each local region of a valid list with those of each remote one.
#[cold]
fn check_overlap<D, M: Memory>(
    shared: &Shared<D, M>,
    list: &BlockList,
    pattern: &BlockPattern,
) -> Result<(), Error> {
    let Shared { regions, remotes, .. } = shared;
    let [near_bytes, far_bytes] =
        [Object::Region, Object::Remote].map(|at| pattern.reach_bytes(at));
    for shift in 0..list.regions.len() {
        // The layers of a cache lie alike, so one search serves all that are as far apart in the list.
        let mut searched = None;
        let others = list.regions[shift..].iter().chain(list.regions);
        for (&(local, _), &(_, remote)) in list.regions.iter().zip(others) {
            let near = regions.look_up(local.region)?.1.place.at(local.offset);
            let far = remotes.look_up(remote.region)?.1.place.at(remote.offset);
            let distance = near.distance(0, far, 0) as i64;
            if near.meets(near_bytes, far, far_bytes)
                && searched.replace(distance) != Some(distance)
                && pattern.overlaps(regions, distance, shift == 0)
            {
                return Err(Error::Overlap);
            }
        }
    }
    Ok(())
}
