//! The driver over rings that somebody else has created.

use crate::cqe::Cqe;
use crate::lane::Lane;
#[cfg(feature = "dv")]
use crate::queues::srq::SrqRing;
use crate::table::LaneTable;
use crate::{CompletionRing, Misfit, Platform, ReceiveRing, SendRing, Slot, wqe};
use core::ops::DerefMut;
use core::ptr::NonNull;
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, LaneId, Message, Mode, Ordered, Posted, Queue,
    Received, Refusal, Run, Taken, Work,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{LaneBuffer, Ledger, Limits, MessageRoom, ProbeWords, ReceivedFrame};

#[cfg(feature = "dv")]
mod host;

/// The data path of one rail: a completion ring, and the lanes that report to it.
///
/// `T` holds the lane table, as a `&mut [Slot]` or a `Box<[Slot]>` does. A CQE's lane is found
/// through `BUCKETS` chains, a power of two: each takes two bytes, and polling is fastest with no
/// more lanes than that. Without `MESSAGES` they are [`OneSidedRings`].
#[derive(Debug)]
pub struct Rings<P, T, const BUCKETS: usize = 1024, const MESSAGES: bool = true> {
    rail: RailState<P>,
    completions: CompletionRing,
    lanes: LaneTable<T, BUCKETS>,
    received: ReceivedFrame,
    #[cfg(feature = "dv")]
    srq: Option<SrqRing>,
}

/// Rings whose lanes carry only what the device does by itself: puts, gets and atomics on memory that has keys. They need
/// no receive rings, and a worker on them has none of the code for notifications, software operations and bounce buffers.
pub type OneSidedRings<P, T, const BUCKETS: usize = 1024> = Rings<P, T, BUCKETS, false>;

/// What posting on any lane needs of the rail.
#[derive(Debug)]
struct RailState<P> {
    platform: P,
    ledger: Ledger,
    abilities: Abilities,
}

impl<P: Platform, T: DerefMut<Target = [Slot]>, const BUCKETS: usize> Rings<P, T, BUCKETS> {
    /// A rail with room for a lane in each of `slots`, each with up to `lane_depth` units of
    /// unfinished work. [`Ledger::entries_wanted`] gives a good size for the completion ring.
    // It is inlined so that the rail is built in its place, with no copy on the stack.
    #[inline(always)]
    pub fn new(
        platform: P,
        completions: CompletionRing,
        slots: T,
        lane_depth: u16,
        limits: Limits,
    ) -> Result<Self, Misfit> {
        Self::with_room(platform, completions, slots, lane_depth, limits, MessageRoom::FULL)
    }

    /// Like [`new`](Self::new), for lanes whose [buffers](LaneBuffer::with_room) have the given
    /// room for messages.
    #[inline(always)]
    pub fn with_room(
        platform: P,
        completions: CompletionRing,
        slots: T,
        lane_depth: u16,
        limits: Limits,
        room: MessageRoom,
    ) -> Result<Self, Misfit> {
        let ledger = ledger(&completions, slots.len(), lane_depth, room)?;
        Ok(Self::assemble(platform, completions, slots, ledger, limits, room))
    }

    /// Makes a queue pair into `lane`, and posts its receive buffers. The queue pair must have left
    /// the RESET state, and both of its rings must report to this rail's completion ring.
    pub fn attach(
        &mut self,
        lane: LaneId,
        send: SendRing,
        receive: ReceiveRing,
        buffer: LaneBuffer,
    ) -> Result<(), Misfit> {
        let receives = self.rail.abilities.receive_depth;
        Misfit::unless(
            buffer.room().receives() == receives && receive.entry_count() >= receives.into(),
            "the buffer and the receive ring must have the rail's room for messages",
        )?;
        self.insert(lane, send, Some(receive), buffer, Self::send_blocks_needed)
    }
}

impl<P: Platform, T: DerefMut<Target = [Slot]>, const BUCKETS: usize> OneSidedRings<P, T, BUCKETS> {
    /// As [`Rings::new`], for lanes with [no room](MessageRoom::NONE) for messages.
    #[inline(always)]
    pub fn one_sided(
        platform: P,
        completions: CompletionRing,
        slots: T,
        lane_depth: u16,
        limits: Limits,
    ) -> Result<Self, Misfit> {
        let ledger = ledger(&completions, slots.len(), lane_depth, MessageRoom::NONE)?;
        Ok(Self::assemble(platform, completions, slots, ledger, limits, MessageRoom::NONE))
    }

    /// As [`Rings::attach`], for a queue pair whose receive ring stays empty.
    pub fn attach_one_sided(
        &mut self,
        lane: LaneId,
        send: SendRing,
        buffer: LaneBuffer,
    ) -> Result<(), Misfit> {
        self.insert(lane, send, None, buffer, Self::send_blocks_needed)
    }
}

#[inline(always)]
fn ledger(
    completions: &CompletionRing,
    lanes: usize,
    lane_depth: u16,
    room: MessageRoom,
) -> Result<Ledger, Misfit> {
    let lanes = lanes.try_into().map_err(|_| Misfit("a rail has at most 65535 lanes"))?;
    let budget = completions.capacity().checked_sub(Ledger::entries_needed_with(lanes, room));
    budget.and_then(|budget| Ledger::with_budget(budget, lane_depth)).ok_or(Misfit(
        "the lane depth must be from 8 to 4096, and the completion ring must have more entries \
         than 8 for each lane and 1 for each receive buffer",
    ))
}

impl<P: Platform, T: DerefMut<Target = [Slot]>, const BUCKETS: usize, const MESSAGES: bool>
    Rings<P, T, BUCKETS, MESSAGES>
{
    #[inline(always)]
    fn assemble(
        platform: P,
        completions: CompletionRing,
        slots: T,
        ledger: Ledger,
        limits: Limits,
        room: MessageRoom,
    ) -> Self {
        let (lanes, mut abilities) = (LaneTable::new(slots), tidewire_rc::abilities(limits));
        abilities.ordered |= Ordered::FENCED_WRITE_AFTER_WRITE;
        abilities.receive_depth = room.receives();
        Self {
            rail: RailState { platform, ledger, abilities },
            completions,
            lanes,
            received: ReceivedFrame::EMPTY,
            #[cfg(feature = "dv")]
            srq: None,
        }
    }

    /// How many blocks a lane's send ring needs, for a full depth of the longest WQEs.
    pub fn send_blocks_needed(&self) -> usize {
        let longest = wqe::blocks_for_inline(self.rail.abilities.inline_bytes_max);
        usize::from(self.rail.ledger.lane_depth()) * longest
    }

    fn insert(
        &mut self,
        lane: LaneId,
        send: SendRing,
        receive: Option<ReceiveRing>,
        buffer: LaneBuffer,
        blocks_needed: impl FnOnce(&Self) -> usize,
    ) -> Result<(), Misfit> {
        let qpn = send.qpn();
        Misfit::unless(self.lanes.is_vacant(lane), "the lane must be in the table, and not open")?;
        Misfit::unless(self.lanes.find(qpn).is_none(), "a queue pair serves one lane")?;
        Misfit::unless(
            send.block_count() >= blocks_needed(self),
            "the send ring must hold a full depth of the longest WQEs; lower the lane depth or \
             the inline size",
        )?;
        let lane = self.lanes.insert(lane, qpn, Lane::new(send, receive, buffer));
        if MESSAGES {
            lane.post_receives(&self.rail.platform);
        }
        Ok(())
    }

    /// Lets `lane` take work, now that its queue pair is ready to send. `probe` is a word that the
    /// peer has set aside to be read, as a `Target`. Gets into device memory need its [`ProbeWords`].
    pub fn connect(&mut self, lane: LaneId, probe: impl Into<ProbeWords>) {
        if let Some(lane) = self.lanes.get(lane) {
            lane.connect(probe.into());
        }
    }

    /// Leaves the rings and the buffer of `lane` alone from now on, so that another thread can destroy its
    /// queue pair while this one polls. [`detach`](Self::detach) it afterwards.
    pub fn stop(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get(id) {
            // With nothing left to ring, a later doorbell touches nothing.
            lane.send.ring(id, &mut self.rail.platform);
            self.rail.ledger.stop(&mut lane.account);
            self.received.forget(id);
        }
    }

    /// Forgets `lane`, whose queue pair has been destroyed or reset, and removes its entries from
    /// the completion ring. It touches neither the lane's rings nor its buffer, now or later.
    pub fn detach(&mut self, id: LaneId) {
        if let Some((qpn, lane)) = self.lanes.remove(id) {
            self.completions.purge(qpn, &self.rail.platform, |_entry: &Cqe| {
                #[cfg(feature = "dv")]
                if let (Some(srq), Some(index)) = (&mut self.srq, _entry.receive_index()) {
                    srq.recycle(index);
                }
            });
            // The buffers are published only now, when the CQ has room for their next CQEs.
            #[cfg(feature = "dv")]
            if let Some(srq) = &mut self.srq {
                srq.publish(&self.rail.platform);
            }
            self.received.forget(id);
            self.rail.ledger.close(lane.account);
        }
    }

    /// Reports that `lane` is broken, as an asynchronous event may. It takes no more work, and
    /// fails in a later poll, after the events that came before.
    pub fn report_broken(&mut self, lane: LaneId, cause: Cause) {
        if let Some(lane) = self.lanes.get(lane) {
            self.rail.ledger.suspect(&mut lane.account, cause.into());
        }
    }

    /// Reports that `count` wake-ups have come. The device ignores further arming until then.
    pub fn report_wake_ups(&mut self, count: u32) {
        self.completions.count_wake_ups(count);
    }

    /// The platform.
    pub fn platform(&self) -> &P {
        &self.rail.platform
    }

    /// Handles the commonest CQE, that of single-block work on a sound lane, together with the CQEs
    /// of the same kind and lane that follow it directly.
    #[inline(always)]
    fn finish_regular(&mut self, qpn: u32, index: u16, place: NonNull<u8>) -> Option<Event> {
        let (id, lane) = self.lanes.find_first(qpn)?;
        let unfinished = lane.account.unfinished();
        let mut count = lane.send.count_to(index);
        if !lane.account.is_sound()
            || !lane.send.is_regular()
            || count.wrapping_sub(1) >= unfinished
        {
            return None;
        }
        // SAFETY: `poll` has just found the entry there, and the ring has not moved since.
        unsafe { self.completions.step_past(place) };
        if count < unfinished {
            count += self.completions.step_past_successors(
                qpn,
                index,
                unfinished - count,
                &self.rail.platform,
            );
        }
        self.completions.record_next();
        lane.send.retire_regular(count);
        self.rail.ledger.credit(&mut lane.account, count);
        Some(Event::Finished { lane: id, count, value: 0 })
    }

    #[cold]
    #[inline(never)]
    fn poll_fully(&mut self) -> Option<Event> {
        while let Some(entry) = self.completions.pop(&self.rail.platform) {
            #[cfg(feature = "dv")]
            if let Some(index) = entry.receive_index().filter(|_| self.srq.is_some()) {
                match self.receive_from_srq(&entry, index) {
                    None => continue,
                    event => return event,
                }
            }
            let event = self.lanes.find(entry.qpn()).and_then(|(id, lane)| {
                lane.complete::<MESSAGES>(
                    id,
                    entry.report(),
                    &mut self.rail.ledger,
                    &mut self.received,
                    &self.rail.platform,
                )
            });
            if event.is_some() {
                return event;
            }
        }
        if !self.rail.ledger.has_suspects() {
            return None;
        }
        self.rail.ledger.settle(self.lanes.iter_mut().map(|lane| Some(&mut lane?.account)))
    }
}

impl<
    M: Memory,
    P: Platform,
    T: DerefMut<Target = [Slot]>,
    const BUCKETS: usize,
    const MESSAGES: bool,
> Driver<M> for Rings<P, T, BUCKETS, MESSAGES>
{
    type Queue<'a>
        = SendQueue<'a, P, MESSAGES>
    where
        Self: 'a;

    #[inline]
    fn abilities(&self) -> Abilities {
        self.rail.abilities
    }

    #[inline(always)]
    fn carries_messages() -> bool {
        MESSAGES
    }

    #[inline(always)]
    fn queue(&mut self, id: LaneId) -> Option<SendQueue<'_, P, MESSAGES>> {
        Some(SendQueue { id, lane: self.lanes.get(id)?, rail: &mut self.rail })
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        let peek = self.completions.peek();
        if let Some(sent) = peek.sent(&self.rail.platform) {
            let (qpn, index, place) = (sent.qpn(), sent.index(), sent.place());
            if let Some(event) = self.finish_regular(qpn, index, place) {
                return Some(event);
            }
        } else if peek.is_empty() && !self.rail.ledger.has_suspects() {
            return None;
        }
        Some(self.poll_fully()?.unpacked())
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.received.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.received.receive(lane, destination)
    }

    /// The wake-up is the platform's. Answer it with [`Rings::report_wake_ups`].
    fn arm(&mut self) -> bool {
        !self.rail.ledger.has_suspects() && self.completions.arm(&mut self.rail.platform)
    }

    fn release_payloads(&mut self, _: LaneId, _: &M) -> bool {
        true
    }
}

/// The send queue of one lane of [`Rings`].
#[derive(Debug)]
pub struct SendQueue<'a, P, const MESSAGES: bool = true> {
    id: LaneId,
    lane: &'a mut Lane,
    rail: &'a mut RailState<P>,
}

impl<M: Memory, P: Platform, const MESSAGES: bool> Queue<M> for SendQueue<'_, P, MESSAGES> {
    #[inline(always)]
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        if !MESSAGES && matches!(work, Work::Send { .. }) {
            return Err(Refusal::Fault);
        }
        self.lane.post(
            work,
            mode.contains(Mode::FENCED),
            &mut self.rail.ledger,
            &self.rail.abilities,
        )?;
        Ok(Posted::Pending)
    }

    #[inline(never)]
    fn post_run(&mut self, run: &Run<'_, M>, mode: Mode) -> Taken {
        let (RailState { ledger, abilities, .. }, mut taken) = (&mut *self.rail, Taken::default());
        if !mode.contains(Mode::FENCED) {
            taken.pending = self.lane.post_uniform(run, ledger, abilities);
        }
        if taken.pending == run.transfers.len() { taken } else { run.post_rest(self, mode, taken) }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.lane.send.ring(self.id, &mut self.rail.platform);
    }
}
