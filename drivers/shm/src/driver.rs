//! The data path of a rail.

use crate::exports::Exports;
use crate::file_request::FileRequest;
use crate::finished::FinishedWork;
use crate::imports::Imports;
use crate::lane::Lane;
use crate::lane::connected::{ConnectedLane, PostError};
use crate::rail::{PollQueue, Shm};
use crate::shared::outbox::{DEPTH, PAYLOAD_BYTES_MAX};
use crate::sys::copy::{TRANSFER_BYTES_MAX, WORD_BYTES};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, Fabric, LaneId, Message, Mode, Native, Ordered,
    Posted, Queue, Received, Refusal, Run, Taken, Work,
};
use tidewire_core::memory::Memory;

/// Work is done while it is posted, so a lane keeps every order. Its doorbell only tells the peer of messages.
impl<M: Memory> Driver<M> for Shm {
    type Queue<'a> = SendQueue<'a>;

    fn abilities(&self) -> Abilities {
        Abilities {
            fabric: Fabric::local(self.identity.scope),
            native: Native::TRANSFERS | Native::ATOMICS,
            ordered: Ordered::all(),
            // A longer write is copied straight from its region.
            inline_bytes_max: WORD_BYTES as u32,
            transfer_bytes_max: TRANSFER_BYTES_MAX,
            payload_bytes_max: PAYLOAD_BYTES_MAX as u32,
            receive_depth: DEPTH as u16,
        }
    }

    #[inline(always)]
    fn queue(&mut self, id: LaneId) -> Option<SendQueue<'_>> {
        if self.finished.unconfirmed_lane().is_some_and(|lane| lane != id) {
            self.confirm();
        }
        if self.connected(id).is_none() {
            self.finish_connecting(id);
        }
        let Self { lanes, exports, imports, finished, poll_queue, .. } = self;
        let Lane::Connected(connected) = lanes.get_mut(id.index())? else { return None };
        Some(SendQueue { id, connected, exports, imports, finished, poll_queue })
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        if self.finished.unconfirmed_lane().is_some() {
            self.confirm();
        }
        match self.finished.take() {
            None if !self.is_quiet() => self.next_event(),
            finished => finished,
        }
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.connected(lane).map(|connected| connected.message()).unwrap_or_default()
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        match self.lanes.get_mut(lane.index()) {
            Some(Lane::Connected(connected)) => connected.receive(destination, &mut self.scratch),
            _ => Received::Fault,
        }
    }

    fn release_payloads(&mut self, lane: LaneId, memory: &M) -> bool {
        self.connected(lane)
            .zip(memory.cells())
            .into_iter()
            .for_each(|(connected, cells)| connected.withdraw(cells));
        true
    }

    fn import(&mut self, lane: LaneId, key: u32, secret: u64) {
        self.add_import(lane, FileRequest { key, secret });
    }

    fn forget_imports(&mut self, lane: LaneId) {
        if let Some(imports) = self.imports.get_mut(lane.index()) {
            *imports = Imports::default();
        }
    }

    /// The wake-up comes through [`Shm::wake_fd`]. A peer's puts, gets and atomics are no events.
    fn arm(&mut self) -> bool {
        let sleep_epoch = &self.exports.directory.sleep_epoch.0;
        sleep_epoch.store(sleep_epoch.load(Relaxed) | 1, Relaxed);
        // Pairs with the fence of a peer that has marked a lane as ready.
        fence(SeqCst);
        true
    }

    fn wakes_for_room(&self) -> bool {
        true
    }
}

/// The send queue of one lane of [`Shm`].
pub struct SendQueue<'a> {
    id: LaneId,
    connected: &'a mut ConnectedLane,
    exports: &'a Exports,
    imports: &'a mut [Imports],
    finished: &'a mut FinishedWork,
    poll_queue: &'a mut PollQueue,
}

impl<M: Memory> Queue<M> for SendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        let may_finish = mode.contains(Mode::MAY_FINISH) && self.finished.is_empty();
        let is_message = matches!(work, Work::Send { .. });
        if !may_finish {
            if self.finished.is_full() {
                return Err(Refusal::Full);
            }
            if !is_message {
                self.confirm();
            }
        }
        match self.connected.perform(work, self.exports, || &mut self.imports[self.id.index()]) {
            Ok(_) if is_message => {
                self.finished.count_message(self.id);
                Ok(Posted::Pending)
            }
            Ok(value) if may_finish => Ok(Posted::Finished(value.unwrap_or(0))),
            Ok(value) => {
                self.finished.count(self.id, 1, value);
                Ok(Posted::Pending)
            }
            Err(error) => handle_error(self.connected, self.poll_queue, self.id, error)
                .map(|()| Posted::Pending),
        }
    }

    #[inline(never)]
    fn post_run(&mut self, run: &Run<'_, M>, mode: Mode) -> Taken {
        self.confirm();
        let (count, mut taken) =
            (self.connected.copy_run(run, self.exports, self.finished.room()), Taken::default());
        if mode.contains(Mode::MAY_FINISH) && self.finished.is_empty() {
            taken.finished = count;
        } else if count > 0 {
            self.finished.count(self.id, count as u16, None);
            taken.pending = count;
        }
        if count == run.transfers.len() { taken } else { run.post_rest(self, mode, taken) }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.confirm();
    }
}

impl SendQueue<'_> {
    #[inline(always)]
    fn confirm(&mut self) {
        if self.finished.unconfirmed_lane().is_some() {
            confirm(self.connected, self.finished, self.poll_queue, self.id);
        }
    }
}

impl Shm {
    /// Confirms messages whose doorbell has not been rung.
    #[cold]
    #[inline(never)]
    fn confirm(&mut self) {
        let Some(id) = self.finished.unconfirmed_lane() else { return };
        match &mut self.lanes[id.index()] {
            Lane::Connected(connected) => {
                confirm(connected, &mut self.finished, &mut self.poll_queue, id)
            }
            _ => self.finished.confirm(false),
        }
    }
}

#[inline(never)]
fn confirm(
    connected: &mut ConnectedLane,
    finished: &mut FinishedWork,
    poll_queue: &mut PollQueue,
    id: LaneId,
) {
    let have_arrived = connected.announce();
    finished.confirm(have_arrived);
    if !have_arrived {
        _ = handle_error(connected, poll_queue, id, PostError::Broken(Cause::Stopped));
    }
}

#[cold]
#[inline(never)]
fn handle_error(
    connected: &mut ConnectedLane,
    poll_queue: &mut PollQueue,
    id: LaneId,
    error: PostError,
) -> Result<(), Refusal> {
    let (cause, answer) = match error {
        PostError::Refused(refusal) => (None, Err(refusal)),
        PostError::Broken(cause) => (Some(cause), Ok(())),
        PostError::Closed => (Some(Cause::Stopped), Err(Refusal::Full)),
    };
    if let Some(cause) = cause {
        connected.fail(cause);
    }
    // Even a refusal may have found the peer dead.
    poll_queue.add(id);
    answer
}
