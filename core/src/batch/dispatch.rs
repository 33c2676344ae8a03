//! Posting what comes next of an endpoint's batches: slices, seals and notifications.
//!
//! A slice is cut only when a lane takes it, so priorities decide as late as they can, and a cancel
//! finds most of a batch still in the admission queue.

use super::cutter::Allowance;
use super::record::Stage;
use super::{Scheduler, Turns, spread};
use crate::collections::{SlotIndex, ones};
use crate::driver::{Driver, Refusal};
use crate::emulation::Emulation;
use crate::endpoint::{Peer, Scope};
use crate::error::Failure;
use crate::index::{BatchIndex, RequestIndex};
use crate::lane::{Lane, Owner, Unit};
use crate::memory::Memory;
use crate::region::{Method, Path};

/// The slices that have been posted on one lane in one go. They have no more bytes than one slice may
/// have, so quotas, the choice of lanes and the turns of other work are as fine for short tasks as for
/// long ones.
#[derive(Clone, Copy)]
struct Run {
    allowance: Allowance,
    slices: u32,
    bytes: u64,
}

impl Run {
    /// Fails as [`Refusal::Full`] unless a slice of `bytes` may follow.
    #[inline(always)]
    const fn check(&self, bytes: u64) -> Result<(), Refusal> {
        let fits =
            self.slices < self.allowance.slices && self.bytes + bytes <= self.allowance.bytes;
        if fits || self.slices == 0 { Ok(()) } else { Err(Refusal::Full) }
    }

    #[inline(always)]
    const fn add(&mut self, bytes: u64) {
        (self.slices, self.bytes) = (self.slices + 1, self.bytes + bytes);
    }
}

/// The queues.
impl Scheduler<'_, '_> {
    /// A batch's anchor has passed its fence.
    pub fn begin<D, M>(&mut self, peer: &mut Peer<D, M>, anchor: RequestIndex) {
        let index = BatchIndex::new(anchor.number());
        self.batches.pool[index].enter(Stage::Queued);
        self.queue(peer.lanes, index, None);
        self.review(peer, index);
    }

    fn queue(&mut self, lanes: &[Lane], index: BatchIndex, home: Option<u8>) {
        let Self { batches, schedule } = self;
        batches.pool[index].home = home;
        schedule.queued += 1;
        schedule.backlogged |= home.map_or(0, |ordinal| 1 << ordinal);
        turns(batches.turns, &mut schedule.turns, lanes, home).add(&mut batches.pool, index);
    }

    pub(super) fn unqueue(&mut self, lanes: &[Lane], index: BatchIndex) {
        let Self { batches, schedule } = self;
        let home = batches.pool[index].home;
        let turns = turns(batches.turns, &mut schedule.turns, lanes, home);
        turns.remove(&mut batches.pool, index);
        if let Some(ordinal) = home.filter(|_| turns.is_empty()) {
            schedule.backlogged &= !(1 << ordinal);
        }
        schedule.queued -= 1;
    }
}

fn turns<'t>(
    own: &'t mut [Turns],
    shared: &'t mut Turns,
    lanes: &[Lane],
    home: Option<u8>,
) -> &'t mut Turns {
    home.map_or(shared, |ordinal| &mut own[lanes[usize::from(ordinal)].id().index()])
}

/// Posting.
impl Scheduler<'_, '_> {
    /// Posts the probes of seals, and numbers a notification. Returns whether anything moved.
    #[inline(never)]
    pub fn post_endings<M>(&mut self, peer: &mut Peer<impl Driver<M>, M>) -> bool {
        let (mut moved, mut next) = (false, self.schedule.sealing.first());
        while let Some(index) = next {
            next = self.schedule.sealing.after(&mut self.batches.pool, index);
            moved |= self.post_seal(peer, index);
        }
        moved | self.schedule.announcing.first().is_some_and(|index| self.announce(peer, index))
    }

    fn post_seal<M>(&mut self, peer: &mut Peer<impl Driver<M>, M>, index: BatchIndex) -> bool {
        let batch = &mut self.batches.pool[index];
        let (marker, scope) =
            (Unit::marker(Owner::Seal(index), batch.stamp), Scope::Native(batch.lanes));
        let Some(seal) = &mut batch.seal else { return false };
        let (units, is_done) = peer.post_probes(&mut seal.probes, scope, &marker);
        (seal.units, seal.is_posted) = (seal.units + units, is_done);
        if is_done {
            self.schedule.sealing.remove(&mut self.batches.pool, index);
            self.end_seal_if_due(peer, index);
        }
        is_done || units > 0
    }

    fn announce<M>(&mut self, peer: &mut Peer<impl Driver<M>, M>, index: BatchIndex) -> bool {
        let text = self.batches.notes[index.place()].text().unwrap_or_default();
        let is_numbered = peer.announce(RequestIndex(index.number()), text);
        if is_numbered {
            self.schedule.announcing.pop(&mut self.batches.pool);
            let batch = &mut self.batches.pool[index];
            self.schedule.remove_note(batch.stamp.epoch);
            batch.has_note = false;
            batch.enter(Stage::Notifying);
        }
        is_numbered
    }

    /// Posts a run of slices from each of the queues. Returns whether anything moved.
    #[inline(never)]
    pub fn post_slices<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
    ) -> bool {
        let homes = ones(self.schedule.backlogged).map(|ordinal| Some(ordinal as u8));
        homes.chain([None]).fold(false, |moved, home| self.take_turn(peer, emulation, home) | moved)
    }

    fn take_turn<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
        home: Option<u8>,
    ) -> bool {
        let turns = *turns(self.batches.turns, &mut self.schedule.turns, peer.lanes, home);
        let Some((urgent, index)) = turns.fronts().next().zip(turns.next()) else { return false };
        let Some(path) = self.batches.next_path(index) else { return false };
        if peer.home_lane(path) != home {
            self.unqueue(peer.lanes, index);
            self.queue(peer.lanes, index, peer.home_lane(path));
            return true;
        }
        // An endpoint that stalls leaves half of the slices that it found. The quota is that of the most
        // urgent batch, or else the turn of another might never come.
        let free = self.batches.slices_max - self.batches.slices;
        let slices = free.saturating_sub(self.schedule.slices).div_ceil(2);
        let slices = if turns.fronts().nth(1).is_some() { slices.min(1) } else { slices };
        let (priority, longest) =
            (self.batches.pool[urgent].priority, longest(peer, emulation, Method::Native));
        let suited = peer.suited_lanes(peer.endpoint.live(), path);
        let mut lanes =
            if slices > 0 { spread::open_among(peer, suited, longest, priority) } else { 0 };
        while let Some(ordinal) = spread::soonest(peer, lanes, longest) {
            lanes &= !(1 << ordinal);
            let bytes = spread::headroom(peer, ordinal, priority).min(longest.into());
            let mut run = Run { allowance: Allowance { slices, bytes }, slices: 0, bytes: 0 };
            let result = self.post_run(peer, emulation, (index, ordinal), path, &mut run);
            match result {
                _ if run.slices > 0 => self.note_run(peer, (index, ordinal), run),
                Err(Refusal::Full) => continue,
                // Its memory, or its block ids, cannot be read.
                _ => self.fail_next(index, Failure::LocalMemory),
            }
            self.review(peer, index);
            return true;
        }
        false
    }

    /// Goes from route to route, for as long as the lane suits them.
    fn post_run<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
        (index, ordinal): (BatchIndex, usize),
        mut path: Path,
        run: &mut Run,
    ) -> Result<(), Refusal> {
        loop {
            match path.method {
                Method::Native => self.post_native(peer, emulation, (index, ordinal), path, run)?,
                _ => self.post_emulated(peer, emulation, (index, ordinal), path, run)?,
            }
            let is_suited = |&next: &Path| {
                next != path && peer.suited_lanes(peer.endpoint.live(), next) >> ordinal & 1 != 0
            };
            let Some(next) = self.batches.next_path(index).filter(is_suited) else { return Ok(()) };
            path = next;
        }
    }

    /// Posts the slices of one route in a burst, until the next is of another, or is refused.
    #[inline(never)]
    fn post_native<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &Emulation,
        (index, ordinal): (BatchIndex, usize),
        path: Path,
        total: &mut Run,
    ) -> Result<(), Refusal> {
        let (stamp, longest) =
            (self.batches.pool[index].stamp, longest(peer, emulation, path.method));
        let (mut burst, route) = peer.burst_on(ordinal, path, stamp)?;
        let (mut cutter, mut run) = (self.batches.cutter(index, &route, longest), *total);
        let result = loop {
            let Some((slice, owner)) = cutter.peek(&route) else { break Ok(()) };
            let bytes = slice.extent.length;
            if let Err(refusal) =
                run.check(bytes).and_then(|()| burst.post(&slice.extent, stamp, owner))
            {
                break Err(refusal);
            }
            cutter.take(&slice, 1);
            run.add(bytes);
            burst.ring_if_due(0);
        };
        if run.bytes > total.bytes {
            burst.ring_if_due(run.bytes);
        }
        cutter.finish();
        *total = run;
        result
    }

    /// The same for the other methods.
    #[inline(never)]
    fn post_emulated<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
        (index, ordinal): (BatchIndex, usize),
        path: Path,
        run: &mut Run,
    ) -> Result<(), Refusal> {
        let (stamp, longest) =
            (self.batches.pool[index].stamp, longest(peer, emulation, path.method));
        let mut cutter = self.batches.cutter(index, &peer.shared.route(path), longest);
        let result = loop {
            let Some((slice, owner)) = cutter.peek(&peer.shared.route(path)) else { break Ok(()) };
            let post = |()| emulation.post(peer, ordinal, &slice.extent, (stamp, owner));
            if let Err(refusal) = run.check(slice.extent.length).and_then(post) {
                break Err(refusal);
            }
            cutter.take(&slice, path.method.units());
            run.add(slice.extent.length);
        };
        cutter.finish();
        result
    }

    /// Keeps the books of a run.
    fn note_run<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        (index, ordinal): (BatchIndex, usize),
        run: Run,
    ) {
        let Self { batches, schedule } = self;
        let batch = &mut batches.pool[index];
        batch.unsealed_bytes += run.bytes;
        batch.lanes |= 1 << ordinal;
        batch.timings.queued_us.get_or_insert(peer.shared.now_us - batch.submitted_us);
        turns(batches.turns, &mut schedule.turns, peer.lanes, batch.home)
            .charge(batch.priority, run.bytes);
        (batches.slices, schedule.slices) =
            (batches.slices + run.slices, schedule.slices + run.slices);
        batches.peaks.slices = batches.peaks.slices.max(batches.slices);
        peer.endpoint.note_slices(schedule.slices);
        spread::charge(peer, ordinal, run.bytes);
    }

    fn fail_next(&mut self, index: BatchIndex, failure: Failure) {
        let batch = &mut self.batches.pool[index];
        self.batches.jobs[batch.next.job].failure = Some(failure);
        batch.hurry();
    }

    /// Those of `lanes` that have quota for a lost slice.
    pub fn lanes_for_replay<D, M>(peer: &Peer<D, M>, lanes: u64, unit: &Unit) -> u64 {
        spread::open_among(peer, lanes, unit.length, super::Priority::High)
    }

    /// A lost slice has been posted again, as so many more units.
    pub fn note_replay<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        unit: &Unit,
        more: u16,
    ) {
        spread::charge(peer, ordinal, unit.length.into());
        self.batches.for_each_task(unit, |job| job.units += more);
    }
}

/// The longest slice that travels by `method`.
#[inline]
fn longest<D, M>(peer: &Peer<D, M>, emulation: &Emulation, method: Method) -> u32 {
    emulation.piece_bytes(peer, method).min(peer.shared.config.slice_bytes_max)
}
