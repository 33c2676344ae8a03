//! Taking on a batch, whole or not at all.

use super::blocks::Position;
use super::task::{Chain, Job};
use super::{Batch, BatchOptions, Batches, BlockList, Pattern, Scheduler, Task};
use crate::collections::SlotIndex;
use crate::driver::{Driver, Transfer};
use crate::emulation::{Emulated, Emulation};
use crate::endpoint::{Peer, Shared};
use crate::error::{Error, Failure, Object, Resource, require};
use crate::id::{BatchId, RegionId, RemoteId};
use crate::index::RequestIndex;
use crate::memory::Memory;
use crate::region::{Bounce, Bounds, Extent, Kind, Path, Route};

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
        let (batches, mut jobs) = (&mut *self.batches, Chain::EMPTY);
        batches.check_room(tasks, peer.shared.config.task_bytes_max)?;
        let checker = Checker { peer, emulated: emulation.state, bounce: emulation.bounce };
        if let Err(error) = batches.store(&checker, tasks, &mut jobs) {
            batches.take_back(jobs);
            return Err(error);
        }

        let (index, now_us) = (batches.pool.next_index(), peer.shared.now_us);
        let (handle, batch) = batches.pool.claim().expect("there is room");
        let anchor = RequestIndex(index.number());
        peer.enqueue_anchor(anchor);
        peer.shared.beginnings.advance();
        *batch = Batch::new(peer.endpoint.index(), options, jobs, now_us);
        batch.stamp = peer.request(anchor).stamp();
        if let Some(bytes) = options.notification {
            batches.notes[index.place()].fill(bytes);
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
        kind: Kind,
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
    fn path(&self, route: Route<M>, length: u64) -> Result<Path, Error> {
        let (terms, bounce) = (self.peer.endpoint.terms(), self.bounce);
        let method = self.emulated.method(terms, bounce, &route, length)?;
        Ok(Path { method, ..route.path() })
    }
}

impl Batches<'_> {
    /// Refuses a batch that the admission queue cannot take now, or ever.
    fn check_room(&self, tasks: &[Task], bytes_max: u64) -> Result<(), Error> {
        let fit = |resource, needed: u64, limit: u64| {
            (needed <= limit).then_some(()).ok_or(Error::NeverFits { resource, needed, limit })
        };
        let (mut slots, mut lists, mut bytes) = (tasks.len() as u64, 0, 0_u64);
        fit(Resource::Batches, 1, self.pool.capacity().into())?;
        fit(Resource::Tasks, slots, self.jobs.capacity().into())?;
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
        let (jobs, patterns) = (&self.jobs, &self.patterns);
        let needs = [
            (Resource::Tasks, slots, jobs.capacity().into(), jobs.free().into()),
            (Resource::BlockLists, lists, patterns.capacity().into(), patterns.free().into()),
            (Resource::TaskBytes, bytes, bytes_max, bytes_max - self.pending_bytes),
            (Resource::Batches, 1, 1, self.pool.free().into()),
        ];
        needs.iter().try_for_each(|&(resource, needed, limit, _)| fit(resource, needed, limit))?;
        let lacking = needs.iter().find(|&&(_, needed, _, free)| needed > free);
        lacking.map_or(Ok(()), |&(resource, ..)| Err(Error::Full(resource)))
    }

    /// Checks tasks for which there is room, and adds them to `jobs`. After an error some may be there.
    fn store<D, M: Memory>(
        &mut self,
        checker: &Checker<D, M>,
        mut tasks: &[Task],
        jobs: &mut Chain,
    ) -> Result<(), Error> {
        while let Some(task) = tasks.first() {
            let before = jobs.count;
            match *task {
                Task::Put(local, remote) | Task::Get(local, remote) => {
                    let kind = if matches!(task, Task::Put(..)) { Kind::Put } else { Kind::Get };
                    let route = checker.route(kind, local.region, remote.region)?;
                    let extent = route.extent(local.offset, remote.offset, local.length)?;
                    // Any other method depends on the length.
                    let alike = if route.is_native() { &tasks[1..] } else { &[] };
                    let extent = Extent { path: checker.path(route, extent.length)?, ..extent };
                    let (handles, bounds) = ((local.region, remote.region), route.bounds());
                    match kind {
                        Kind::Put => self.store_alike::<true>(extent, handles, bounds, alike, jobs),
                        _ => self.store_alike::<false>(extent, handles, bounds, alike, jobs),
                    }
                }
                Task::PutBlocks(list) => self.store_blocks(checker, Kind::Put, list, jobs)?,
                Task::GetBlocks(list) => self.store_blocks(checker, Kind::Get, list, jobs)?,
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
        jobs: &mut Chain,
    ) {
        let (batch, before, mut bytes) = (self.pool.next_index(), jobs.count, first.length);
        self.jobs.extend(jobs, [Job::new(first, batch)].into_iter());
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
            Some(if is_apart { Job::apart(extent, batch) } else { Job::new(extent, batch) })
        });
        self.jobs.extend(jobs, alike);
        self.uses.add(first.path, jobs.count - before);
        self.pending_bytes += bytes;
    }

    #[inline(never)]
    fn store_blocks<D, M: Memory>(
        &mut self,
        checker: &Checker<D, M>,
        kind: Kind,
        list: &BlockList,
        jobs: &mut Chain,
    ) -> Result<(), Error> {
        let (shared, batch) = (&*checker.peer.shared, self.pool.next_index());
        let pattern = Pattern::new(&shared.regions, list)?;
        let [near_bytes, far_bytes] =
            [Object::Region, Object::Remote].map(|at| pattern.reach_bytes(at));
        let length = pattern.pair_bytes() * list.regions.len() as u64;

        pattern.id_regions().for_each(|region| self.uses.regions[region.place()] += 1);
        let index = self.patterns.next_index();
        *self.patterns.claim().expect("there is room").1 = pattern;
        let mut job = Job::new(Extent { length, ..Extent::NONE }, batch);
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
            self.jobs.extend(&mut stored.pairs, [Job::new(extent, batch)].into_iter());
            stored.next = Position::at(stored.pairs.first);
        }
        let [near, far] = spans;
        let are_apart = near.1.saturating_add_unsigned(near_bytes) <= far.0
            || far.1.saturating_add_unsigned(far_bytes) <= near.0;
        if are_apart { Ok(()) } else { check_overlap(shared, list, &pattern) }
    }

    /// Frees the tasks of a batch that was refused.
    fn take_back(&mut self, jobs: Chain) {
        let mut job = jobs.first;
        for _ in 0..jobs.count {
            self.let_go(job);
            job = self.jobs[job].next();
        }
        self.jobs.release(jobs);
    }

    fn note_peaks(&mut self) {
        let peaks = &mut self.peaks;
        peaks.batches = peaks.batches.max(self.pool.capacity() - self.pool.free());
        peaks.tasks = peaks.tasks.max(self.jobs.capacity() - self.jobs.free());
        peaks.task_bytes = peaks.task_bytes.max(self.pending_bytes);
    }
}

/// Compares the blocks of each local region of a valid list with those of each remote one.
#[cold]
fn check_overlap<D, M: Memory>(
    shared: &Shared<D, M>,
    list: &BlockList,
    pattern: &Pattern,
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
