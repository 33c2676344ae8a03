//! What only a host asks of its rings: a shared receive queue, short send rings and several completion rings.

use super::Rings;
use crate::cqe::{Cqe, DecodedCqe};
use crate::queues::srq::SrqRing;
use crate::wqe::BLOCKS_MAX;
use crate::{CompletionRing, Misfit, Platform, ReceiveRing, SendRing, Slot};
use core::ops::DerefMut;
use tidewire_core::driver::{Cause, Event, LaneId};
use tidewire_rc::{LaneBuffer, Ledger, Limits, MessageRoom};
use tidewire_verbs::rail::Chunk;

impl<P: Platform> Rings<P, Vec<Slot>> {
    /// A rail whose table grows with its lanes. The caller must have sized the CQs for `ledger`.
    pub(crate) fn on_host(
        platform: P,
        completions: CompletionRing,
        srq: Option<SrqRing>,
        ledger: Ledger,
        limits: Limits,
    ) -> Self {
        Self {
            srq,
            ..Self::assemble(platform, completions, Vec::new(), ledger, limits, MessageRoom::FULL)
        }
    }

    /// Like [`attach`](Self::attach), with no receive ring if the rail has an SRQ. The send ring
    /// need hold only one WQE of the longest kind beside a full depth of the shortest.
    pub(crate) fn attach_on_host(
        &mut self,
        lane: LaneId,
        send: SendRing,
        receive: Option<ReceiveRing>,
        buffer: LaneBuffer,
    ) -> Result<(), Misfit> {
        let slots = self.lanes.slots();
        slots.resize_with(slots.len().max(lane.index() + 1), || Slot::EMPTY);
        self.insert(lane, send, receive, buffer, Self::send_blocks_min)
    }

    pub(crate) fn send_blocks_min(&self) -> usize {
        usize::from(self.rail.ledger.lane_depth()) + BLOCKS_MAX - 1
    }

    pub(crate) fn has_srq(&self) -> bool {
        self.srq.is_some()
    }

    /// Posts more buffers on the shared ring.
    ///
    /// # Safety
    ///
    /// The chunk must be of the ring's own rail.
    pub(crate) unsafe fn add_chunk(&mut self, chunk: Chunk) {
        if let Some(srq) = &mut self.srq {
            // SAFETY: the caller's promise.
            unsafe { srq.add(chunk) };
            srq.publish(&self.rail.platform);
        }
    }

    pub(crate) fn lane_of(&mut self, qpn: u32) -> Option<LaneId> {
        self.lanes.find(qpn).map(|(id, _)| id)
    }

    /// Exchanges the CQ that is polled, armed and purged with `other`.
    pub(crate) const fn swap_completions(&mut self, other: &mut CompletionRing) {
        core::mem::swap(&mut self.completions, other);
    }
}

impl<P: Platform, T: DerefMut<Target = [Slot]>, const BUCKETS: usize, const MESSAGES: bool>
    Rings<P, T, BUCKETS, MESSAGES>
{
    /// Turns the CQE for the SRQ's WQE at `index` into an event, if its lane is sound. The buffer
    /// is posted again.
    #[inline(never)]
    pub(super) fn receive_from_srq(&mut self, entry: &Cqe, index: u16) -> Option<Event> {
        let srq = self.srq.as_mut()?;
        let lane = self.lanes.find(entry.qpn()).filter(|(_, it)| !it.account.has_failed());
        let event = lane.and_then(|(id, lane)| {
            let failure = match entry.report() {
                DecodedCqe::Received { length } => {
                    match srq.deliver(index, id, length, &mut self.received) {
                        None => Cause::Device.into(),
                        event => return event,
                    }
                }
                DecodedCqe::ReceiveFailed(failure) => failure,
                DecodedCqe::Sent { .. } | DecodedCqe::SendFailed { .. } => Cause::Device.into(),
            };
            self.rail.ledger.receive_failed(id, &mut lane.account, failure)
        });
        srq.recycle(index);
        srq.publish(&self.rail.platform);
        event
    }
}
