//! The data path of a rail.

use crate::asks::Ask;
use crate::copy::{TRANSFER_BYTES_MAX, WORD_BYTES};
use crate::exports::Exports;
use crate::imports::Imports;
use crate::lane::Lane;
use crate::link::{Link, Setback};
use crate::mailbox::{DEPTH, PAYLOAD_BYTES_MAX};
use crate::rail::{Agenda, Shm};
use crate::tally::Tally;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, Fabric, LaneId, Message, Mode, Native, Ordered,
    Posted, Queue, Received, Refusal, Run, Taken, Work,
};
use tidewire_core::memory::Memory;

/// Work is done while it is posted, so a lane keeps every order and has no doorbell to ring.
impl<M: Memory> Driver<M> for Shm {
    type Queue<'a> = SendQueue<'a>;

    fn abilities(&self) -> Abilities {
        Abilities {
            fabric: Fabric::local(self.place.scope),
            native: Native::TRANSFERS | Native::ATOMICS,
            ordered: Ordered::all(),
            // Anything longer is copied straight from its region.
            inline_bytes_max: WORD_BYTES as u32,
            transfer_bytes_max: TRANSFER_BYTES_MAX,
            payload_bytes_max: PAYLOAD_BYTES_MAX as u32,
            receive_depth: DEPTH as u16,
        }
    }

    #[inline(always)]
    fn queue(&mut self, id: LaneId) -> Option<SendQueue<'_>> {
        if self.link(id).is_none() {
            self.join(id);
        }
        let Self { lanes, exports, imports, tally, agenda, .. } = self;
        let Lane::Joined(link) = lanes.get_mut(id.index())? else { return None };
        Some(SendQueue { id, link, exports, imports, tally, agenda })
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        match self.tally.take() {
            None if !self.is_quiet() => self.look(),
            finished => finished,
        }
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.link(lane).map(|link| link.mailbox.message()).unwrap_or_default()
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        match self.lanes.get_mut(lane.index()) {
            Some(Lane::Joined(link)) => link.mailbox.receive(destination, &mut self.scratch),
            _ => Received::Fault,
        }
    }

    fn import(&mut self, lane: LaneId, key: u32, secret: u64) {
        self.add_import(lane, Ask { key, secret });
    }

    fn forget_imports(&mut self, lane: LaneId) {
        if let Some(imports) = self.imports.get_mut(lane.index()) {
            *imports = Imports::default();
        }
    }

    /// The wake-up comes through [`Shm::wake_fd`]. A peer's puts, gets and atomics are no events.
    fn arm(&mut self) -> bool {
        let nap = &self.exports.directory.nap.0;
        nap.store(nap.load(Relaxed) | 1, Relaxed);
        // Pairs with the fence of a peer that has rung the bell.
        fence(SeqCst);
        true
    }
}

/// The send queue of one lane of [`Shm`].
pub struct SendQueue<'a> {
    id: LaneId,
    link: &'a mut Link,
    exports: &'a Exports,
    imports: &'a mut [Imports],
    tally: &'a mut Tally,
    agenda: &'a mut Agenda,
}

impl<M: Memory> Queue<M> for SendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        let may_finish = mode.contains(Mode::MAY_FINISH) && self.tally.is_empty();
        if !may_finish && self.tally.is_full() {
            return Err(Refusal::Full);
        }
        match self.link.perform(work, self.exports, || &mut self.imports[self.id.index()]) {
            Ok(value) if may_finish => Ok(Posted::Finished(value.unwrap_or(0))),
            Ok(value) => {
                self.tally.count(self.id, 1, value);
                Ok(Posted::Pending)
            }
            Err(setback) => {
                suffer(self.link, self.agenda, self.id, setback).map(|()| Posted::Pending)
            }
        }
    }

    #[inline(never)]
    fn post_run(&mut self, run: &Run<'_, M>, mode: Mode) -> Taken {
        let (count, mut taken) =
            (self.link.copy_run(run, self.exports, self.tally.room()), Taken::default());
        if mode.contains(Mode::MAY_FINISH) && self.tally.is_empty() {
            taken.finished = count;
        } else if count > 0 {
            self.tally.count(self.id, count as u16, None);
            taken.pending = count;
        }
        if count == run.transfers.len() { taken } else { run.post_rest(self, mode, taken) }
    }

    #[inline(always)]
    fn ring(&mut self) {}
}

#[cold]
#[inline(never)]
fn suffer(
    link: &mut Link,
    agenda: &mut Agenda,
    id: LaneId,
    setback: Setback,
) -> Result<(), Refusal> {
    let (cause, answer) = match setback {
        Setback::Refused(refusal) => (None, Err(refusal)),
        Setback::Broken(cause) => (Some(cause), Ok(())),
        Setback::Closed => (Some(Cause::Stopped), Err(Refusal::Full)),
    };
    if let Some(cause) = cause {
        link.fail(cause);
    }
    // Even a refusal may have found the peer dead.
    agenda.add(id);
    answer
}
