//! The driver over rings that somebody else has created.

use crate::lane::Lane;
use crate::table::Table;
use crate::{CompletionRing, Misfit, Platform, ReceiveRing, SendRing, Slot, wqe};
use core::ops::DerefMut;
use core::ptr::NonNull;
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, LaneId, Message, Mode, Ordered, Posted, Queue,
    Received, Refusal, Run, Taken, Work,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{Inbox, LaneBuffer, Ledger, Limits, ProbeWords};

/// The data path of one rail: a completion ring, and the lanes that report to it.
///
/// `T` holds the lane table, as a `&mut [Slot]` or a `Box<[Slot]>` does. A CQE's lane is found
/// through `BUCKETS` chains, a power of two: each takes two bytes, and polling is fastest with no
/// more lanes than that.
#[derive(Debug)]
pub struct Rings<P, T, const BUCKETS: usize = 1024> {
    common: Common<P>,
    completions: CompletionRing,
    lanes: Table<T, BUCKETS>,
    inbox: Inbox,
}

/// What posting on any lane needs of the rail.
#[derive(Debug)]
struct Common<P> {
    platform: P,
    ledger: Ledger,
    abilities: Abilities,
}

impl<P: Platform, T: DerefMut<Target = [Slot]>, const BUCKETS: usize> Rings<P, T, BUCKETS> {
    /// A rail with room for a lane in each of `slots`, each with up to `lane_depth` units of
    /// unfinished work. [`Ledger::entries_wanted`] gives a good size for the completion ring.
    // Inlined, the rail is built in its place, with no copy on the stack.
    #[inline(always)]
    pub fn new(
        platform: P,
        completions: CompletionRing,
        slots: T,
        lane_depth: u16,
        limits: Limits,
    ) -> Result<Self, Misfit> {
        let lanes = slots.len().try_into().map_err(|_| Misfit("a rail has at most 65535 lanes"))?;
        let ledger = Ledger::new(completions.capacity(), lanes, lane_depth).ok_or(Misfit(
            "the lane depth must be from 8 to 4096, and the completion ring must have more than \
             40 entries for each lane",
        ))?;
        let (lanes, mut abilities) = (Table::new(slots), tidewire_rc::abilities(limits));
        abilities.ordered |= Ordered::FENCED_WRITE_AFTER_WRITE;
        Ok(Self {
            common: Common { platform, ledger, abilities },
            completions,
            lanes,
            inbox: Inbox::EMPTY,
        })
    }

    /// How many blocks a lane's send ring needs, for a full depth of the longest WQEs.
    pub fn send_blocks_needed(&self) -> usize {
        let longest = wqe::blocks_for_inline(self.common.abilities.inline_bytes_max);
        usize::from(self.common.ledger.lane_depth()) * longest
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
        let queue_pair = send.queue_pair();
        Misfit::unless(self.lanes.is_vacant(lane), "the lane must be in the table, and not open")?;
        Misfit::unless(self.lanes.find(queue_pair).is_none(), "a queue pair serves one lane")?;
        Misfit::unless(
            send.block_count() >= self.send_blocks_needed(),
            "the send ring must hold a full depth of the longest WQEs; lower the lane depth or \
             the inline size",
        )?;
        let lane = self.lanes.insert(lane, queue_pair, Lane::new(send, receive, buffer));
        lane.post_receives(&self.common.platform);
        Ok(())
    }

    /// Lets `lane` take work, now that its queue pair is ready to send. `probe` is a word that the
    /// peer has set aside to be read, as a `Target`. Gets into device memory need its [`ProbeWords`].
    pub fn connect(&mut self, lane: LaneId, probe: impl Into<ProbeWords>) {
        if let Some(lane) = self.lanes.get(lane) {
            lane.connect(probe.into());
        }
    }

    /// Forgets `lane`, whose queue pair has been destroyed or reset, and removes its entries from
    /// the completion ring. It touches neither the lane's rings nor its buffer, now or later.
    pub fn detach(&mut self, id: LaneId) {
        if let Some((queue_pair, lane)) = self.lanes.remove(id) {
            self.completions.purge(queue_pair, &self.common.platform);
            self.inbox.forget(id);
            self.common.ledger.close(lane.account);
        }
    }

    /// Reports that `lane` is broken, as an asynchronous event may. It takes no more work, and
    /// fails in a later poll, after the events that came before.
    pub fn report_broken(&mut self, lane: LaneId, cause: Cause) {
        if let Some(lane) = self.lanes.get(lane) {
            self.common.ledger.suspect(&mut lane.account, cause.into());
        }
    }

    /// Reports that `count` wake-ups have come. The device ignores further arming until then.
    pub fn report_wake_ups(&mut self, count: u32) {
        self.completions.count_wake_ups(count);
    }

    /// The platform.
    pub fn platform(&self) -> &P {
        &self.common.platform
    }

    /// Handles the commonest entry, one for single-block work on a sound lane, together with those
    /// of its kind and lane that follow it at once.
    #[inline(always)]
    fn finish_regular(&mut self, queue_pair: u32, index: u16, place: NonNull<u8>) -> Option<Event> {
        let (id, lane) = self.lanes.find_first(queue_pair)?;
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
            count += self.completions.step_past_sequels(
                queue_pair,
                index,
                unfinished - count,
                &self.common.platform,
            );
        }
        self.completions.record_next();
        lane.send.retire_regular(count);
        self.common.ledger.credit(&mut lane.account, count);
        Some(Event::Finished { lane: id, count, value: 0 })
    }

    #[cold]
    #[inline(never)]
    fn poll_fully(&mut self) -> Option<Event> {
        while let Some(entry) = self.completions.pop(&self.common.platform) {
            let event = self.lanes.find(entry.queue_pair()).and_then(|(id, lane)| {
                lane.complete(
                    id,
                    entry.report(),
                    &mut self.common.ledger,
                    &mut self.inbox,
                    &self.common.platform,
                )
            });
            if event.is_some() {
                return event;
            }
        }
        if !self.common.ledger.has_suspects() {
            return None;
        }
        self.common.ledger.settle(self.lanes.iter_mut().map(|lane| Some(&mut lane?.account)))
    }
}

impl<M: Memory, P: Platform, T: DerefMut<Target = [Slot]>, const BUCKETS: usize> Driver<M>
    for Rings<P, T, BUCKETS>
{
    type Queue<'a>
        = SendQueue<'a, P>
    where
        Self: 'a;

    #[inline]
    fn abilities(&self) -> Abilities {
        self.common.abilities
    }

    #[inline(always)]
    fn queue(&mut self, id: LaneId) -> Option<SendQueue<'_, P>> {
        Some(SendQueue { id, lane: self.lanes.get(id)?, common: &mut self.common })
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        let glance = self.completions.glance();
        if let Some(sent) = glance.sent(&self.common.platform) {
            let (queue_pair, index, place) = (sent.queue_pair(), sent.index(), sent.place());
            if let Some(event) = self.finish_regular(queue_pair, index, place) {
                return Some(event);
            }
        } else if glance.is_empty() && !self.common.ledger.has_suspects() {
            return None;
        }
        // Returning the call's result as it is would force the event above through memory too.
        Some(match self.poll_fully()? {
            Event::Finished { lane, count, value } => Event::Finished { lane, count, value },
            Event::Message { lane } => Event::Message { lane },
            Event::Failed { lane, finished, cause, vendor_code } => {
                Event::Failed { lane, finished, cause, vendor_code }
            }
        })
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.inbox.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.inbox.receive(lane, destination)
    }

    /// The wake-up is the platform's. Answer it with [`Rings::report_wake_ups`].
    fn arm(&mut self) -> bool {
        !self.common.ledger.has_suspects() && self.completions.arm(&mut self.common.platform)
    }
}

/// The send queue of one lane of [`Rings`].
#[derive(Debug)]
pub struct SendQueue<'a, P> {
    id: LaneId,
    lane: &'a mut Lane,
    common: &'a mut Common<P>,
}

impl<M: Memory, P: Platform> Queue<M> for SendQueue<'_, P> {
    #[inline(always)]
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        self.lane.post(
            work,
            mode.contains(Mode::FENCED),
            &mut self.common.ledger,
            &self.common.abilities,
        )?;
        Ok(Posted::Pending)
    }

    #[inline(never)]
    fn post_run(&mut self, run: &Run<'_, M>, mode: Mode) -> Taken {
        let (Common { ledger, abilities, .. }, mut taken) = (&mut *self.common, Taken::default());
        if !mode.contains(Mode::FENCED) {
            taken.pending = self.lane.post_alike(run, ledger, abilities);
        }
        if taken.pending == run.transfers.len() { taken } else { run.post_rest(self, mode, taken) }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.lane.send.ring(self.id, &mut self.common.platform);
    }
}
