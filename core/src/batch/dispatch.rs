//! Posting what comes next of an endpoint's batches: slices, seals and notifications.
//!
//! A slice is cut only when a lane takes it, so priorities decide as late as they can, and a cancel
//! finds most of a batch still in the admission queue.

use super::cutter::Cutter;
use super::record::BatchState;
use super::task::State;
use super::{BatchQueues, Scheduler, spread};
use crate::collections::{SlotIndex, ones};
use crate::driver::{Driver, Refusal, Taken, Transfer};
use crate::emulation::Emulation;
use crate::endpoint::{Peer, ProbeScope, loss};
use crate::error::Failure;
use crate::index::{BatchIndex, RequestIndex};
use crate::lane::{Lane, Owner, Unit};
use crate::memory::Memory;
use crate::region::{Binding, Extent, Method, RouteKey};

/// The most slices that a driver gets in one call. They are cut onto the stack, of which firmware has little.
const SLICES_PER_CALL: usize = if cfg!(target_os = "none") { 4 } else { 32 };

/// The slices that are posted on one lane in one go. They have no more bytes than one slice may have, so
/// quotas, the choice of lanes and the turns of other work are as fine for short tasks as for long ones.
#[derive(Clone, Copy)]
struct Round {
    slices: u32,
    bytes: u64,
    slices_max: u32,
    /// The first may have more, up to the longest piece.
    bytes_max: u64,
}

impl Round {
    /// What cuts as many of the next ones as may follow and have a place, each of up to `longest` bytes.
    #[inline(always)]
    fn cutter<'c>(&self, places: &'c mut [Transfer], longest: u32) -> Cutter<'c> {
        let count = places.len().min((self.slices_max - self.slices) as usize);
        Cutter::new(
            &mut places[..count],
            longest,
            self.bytes_max.saturating_sub(self.bytes),
            self.slices == 0,
        )
    }
}

/// The queues.
impl Scheduler<'_, '_> {
    /// A batch's anchor has passed its fence.
    pub fn begin<D, M>(&mut self, peer: &mut Peer<D, M>, anchor: RequestIndex) {
        let index = BatchIndex::new(anchor.number());
        self.batches.pool[index].enter(BatchState::Queued);
        self.batches.pool[index].retirements = peer.endpoint.retirements();
        self.queue(peer.lanes, index, None);
        self.review(peer, index);
    }

    fn queue(&mut self, lanes: &[Lane], index: BatchIndex, home: Option<u8>) {
        let Self { batches, schedule } = self;
        batches.pool[index].home = home;
        schedule.queued += 1;
        schedule.backlogged |= home.map_or(0, |ordinal| 1 << ordinal);
        let turns = turns(&mut batches.turns, &mut schedule.turns, lanes, home);
        if turns.is_empty() {
            turns.due = schedule.clock;
        }
        turns.add(&mut batches.pool, index);
    }

    pub(super) fn unqueue(&mut self, lanes: &[Lane], index: BatchIndex) {
        let Self { batches, schedule } = self;
        let home = batches.pool[index].home;
        let turns = turns(&mut batches.turns, &mut schedule.turns, lanes, home);
        turns.remove(&mut batches.pool, index);
        if let Some(ordinal) = home.filter(|_| turns.is_empty()) {
            schedule.backlogged &= !(1 << ordinal);
        }
        schedule.queued -= 1;
    }
}

fn turns<'t>(
    own: &'t mut [BatchQueues],
    shared: &'t mut BatchQueues,
    lanes: &[Lane],
    home: Option<u8>,
) -> &'t mut BatchQueues {
    home.map_or(shared, |ordinal| &mut own[lanes[usize::from(ordinal)].id().index()])
}

/// Posting.
impl Scheduler<'_, '_> {
    /// Posts the probes of seals, and hands over a notification. Returns whether anything moved.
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
        let (marker, scope) = (
            Unit::marker(Owner::Seal(index), batch.stamp),
            ProbeScope::Native(batch.lanes, batch.retirements),
        );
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
        let is_next =
            peer.announce(RequestIndex(index.number()), &mut self.batches.pool[index].note);
        if is_next {
            self.schedule.announcing.pop(&mut self.batches.pool);
            let batch = &mut self.batches.pool[index];
            self.schedule.remove_note(batch.stamp.epoch);
            batch.enter(BatchState::Notifying);
        }
        is_next
    }

    /// Posts a round of slices from the first queue that is due and can. Returns their bytes, if anything
    /// moved.
    #[inline(never)]
    pub fn post_slices<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
    ) -> Option<u64> {
        let (mut lanes, mut shared) = (self.schedule.backlogged, Some(None));
        while lanes != 0 {
            let homes = ones(lanes).map(|ordinal| Some(ordinal as u8)).chain(shared);
            let due = |&home: &_| {
                turns(&mut self.batches.turns, &mut self.schedule.turns, peer.lanes, home).due
            };
            let home = homes.min_by_key(due).flatten();
            if let Some(bytes) = self.take_turn(peer, emulation, home) {
                return Some(bytes);
            }
            match home {
                Some(ordinal) => lanes &= !(1 << ordinal),
                None => shared = None,
            }
        }
        self.take_turn(peer, emulation, shared?)
    }

    fn take_turn<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
        home: Option<u8>,
    ) -> Option<u64> {
        let turns = *turns(&mut self.batches.turns, &mut self.schedule.turns, peer.lanes, home);
        let (urgent, index) = turns.fronts().next().zip(turns.next())?;
        if ones(peer.endpoint.live()).all(|ordinal| peer.lanes[ordinal].posted.is_full()) {
            return None;
        }
        let path = self.batches.next_path(index)?;
        if peer.home_lane(path) != home {
            self.unqueue(peer.lanes, index);
            self.queue(peer.lanes, index, peer.home_lane(path));
            return Some(0);
        }
        // An endpoint that stalls leaves half of the slices that it found. The quota is that of the most
        // urgent batch, or else the turn of another might never come.
        let free = self.batches.slices_max - self.batches.slices;
        let slices = free.saturating_sub(self.schedule.slices).div_ceil(2);
        let suited = peer.choose_lanes(path);
        if suited == 0 && peer.is_out_of_reach(path) {
            self.fail_next(index, loss(Some(path), true));
            self.review(peer, index);
            return Some(0);
        }
        // For the same reason, a rail that stalls leaves some of the endpoint's share to the other rails.
        let slices = match suited == peer.endpoint.live() {
            true => slices,
            false => slices.saturating_sub(spread::units_beside_slices(peer, suited)).div_ceil(2),
        };
        let slices = if turns.fronts().nth(1).is_some() { slices.min(1) } else { slices };
        let (priority, longest) =
            (self.batches.pool[urgent].priority, longest(peer, emulation, Method::Native));
        let mut lanes =
            if slices > 0 { spread::open_among(peer, suited, longest, priority) } else { 0 };
        while let Some(ordinal) = spread::soonest(peer, lanes, longest) {
            lanes &= !(1 << ordinal);
            let bytes = spread::headroom(peer, ordinal, priority).min(longest.into());
            let mut round = Round { slices: 0, bytes: 0, slices_max: slices, bytes_max: bytes };
            let result = self.post_round(peer, emulation, (index, ordinal), path, &mut round);
            match result {
                _ if round.slices > 0 => self.note_round(peer, (index, ordinal), round),
                Err(Refusal::Full) => continue,
                // Its memory, or its block ids, cannot be read.
                _ => self.fail_next(index, Failure::LocalMemory),
            }
            self.review(peer, index);
            return Some(round.bytes);
        }
        None
    }

    /// Goes from route to route, for as long as the lane suits them.
    fn post_round<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
        (index, ordinal): (BatchIndex, usize),
        mut path: RouteKey,
        round: &mut Round,
    ) -> Result<(), Refusal> {
        loop {
            match path.method {
                Method::Native => {
                    self.post_native(peer, emulation, (index, ordinal), path, round)?
                }
                _ => self.post_emulated(peer, emulation, (index, ordinal), path, round)?,
            }
            let is_suited = |&next: &RouteKey| {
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
        path: RouteKey,
        round: &mut Round,
    ) -> Result<(), Refusal> {
        let (stamp, longest) =
            (self.batches.pool[index].stamp, longest(peer, emulation, path.method));
        let binding = &mut { Binding::NONE };
        let (mut burst, rails) = peer.burst_on(ordinal, path, stamp, binding)?;
        let (route, mut places) = (burst.route, [Transfer::default(); SLICES_PER_CALL]);
        loop {
            let room = burst.room().min(SLICES_PER_CALL);
            if room == 0 {
                return Err(Refusal::Full);
            }
            let (slices, bytes) =
                self.batches.cut(index, &route, round.cutter(&mut places[..room], longest));
            if slices.is_empty() {
                return Ok(());
            }
            let Taken { pending, refusal, .. } = burst.post_run(rails, (slices, bytes), false);
            let (slices, mut taker) = (&slices[..pending], self.batches.taker(index, &route, 1));
            burst.record_run(slices, 0..pending, |slice, _| (stamp, taker.take(slice.length)));
            taker.finish();
            round.slices += pending as u32;
            if let Some(refusal) = refusal {
                round.bytes += slices.iter().map(|slice| slice.length).sum::<u64>();
                return Err(refusal);
            }
            round.bytes += bytes;
            if round.bytes >= round.bytes_max || self.batches.pool[index].next_job().is_none() {
                return Ok(());
            }
        }
    }

    /// Posts slices that are not native: those that are staged, or done in software or by rendezvous.
    #[inline(never)]
    fn post_emulated<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        emulation: &mut Emulation,
        (index, ordinal): (BatchIndex, usize),
        path: RouteKey,
        round: &mut Round,
    ) -> Result<(), Refusal> {
        let (stamp, longest) =
            (self.batches.pool[index].stamp, longest(peer, emulation, path.method));
        let mut place = [Transfer::default()];
        while let (&[slice], bytes) =
            self.batches.cut(index, &peer.shared.route(path), round.cutter(&mut place, longest))
        {
            let owner = self.batches.owner(index, bytes);
            emulation.post(peer, ordinal, &Extent::new(path, slice), (stamp, owner))?;
            let mut taker =
                self.batches.taker(index, &peer.shared.route(path), path.method.units());
            taker.take(bytes);
            taker.finish();
            (round.slices, round.bytes) = (round.slices + 1, round.bytes + bytes);
        }
        Ok(())
    }

    /// Records what a round has posted.
    fn note_round<D, M>(
        &mut self,
        peer: &mut Peer<D, M>,
        (index, ordinal): (BatchIndex, usize),
        round: Round,
    ) {
        let Self { batches, schedule } = self;
        let batch = &mut batches.pool[index];
        batch.unsealed_bytes += round.bytes;
        batch.lanes |= 1 << ordinal;
        batch.timings.queued_us.get_or_insert(peer.shared.now_us - batch.submitted_us);
        turns(&mut batches.turns, &mut schedule.turns, peer.lanes, batch.home).charge(
            batch.priority,
            round.bytes,
            &mut schedule.clock,
        );
        (batches.slices, schedule.slices) =
            (batches.slices + round.slices, schedule.slices + round.slices);
        batches.peaks.slices = batches.peaks.slices.max(batches.slices);
        peer.endpoint.note_slices(schedule.slices);
        spread::charge(peer, ordinal, round.bytes);
    }

    fn fail_next(&mut self, index: BatchIndex, failure: Failure) {
        let batch = &mut self.batches.pool[index];
        let job = &mut self.batches.jobs[batch.next.job];
        (job.failure, job.state) = (Some(failure), job.state - State::APART);
        batch.hurry();
    }

    /// Selects from `lanes` those that have quota for a lost slice.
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
