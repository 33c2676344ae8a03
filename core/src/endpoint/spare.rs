//! The *spare* lane, on another fabric, which carries an endpoint's work for as long as no RDMA lane has come up.
//!
//! The caller opens it if the RDMA lanes take too long. Each side *hands over* by itself, once one of those has passed its
//! trial and none of its own work is under way. It still answers on the spare, which is closed when both have.

use super::{Endpoint, Parameters, Peer, Session, UpkeepAction};
use crate::driver::Driver;
use crate::error::Reason;
use crate::lane::{StopCause, table};
use crate::wire::{LaneNews, RailPair};

/// The caller gives the RDMA lanes the timeout divided by this.
const PATIENCE_DIVISOR: u64 = 4;

pub(super) struct Spare {
    pair: RailPair,
    /// The parameters on RDMA, until this side has handed over.
    rdma_parameters: Option<Parameters>,
    peer_has_left: bool,
    /// When the caller opens it at the latest.
    start_us: Option<u64>,
}

impl Spare {
    pub const fn new(pair: RailPair, rdma_parameters: Parameters) -> Self {
        Self { pair, rdma_parameters: Some(rdma_parameters), peer_has_left: false, start_us: None }
    }

    pub const fn deadline_us(&self) -> Option<u64> {
        self.start_us
    }
}

impl Endpoint<'_> {
    fn spare(&self) -> Option<&Spare> {
        self.routing()?.spare.as_ref()
    }

    fn spare_mut(&mut self) -> Option<&mut Spare> {
        self.routing_mut()?.spare.as_mut()
    }

    /// Whether this side has yet to hand over.
    pub fn is_on_spare(&self) -> bool {
        self.spare().is_some_and(|spare| spare.rdma_parameters.is_some())
    }

    /// Whether this side has yet to hand over, and waits for nothing but a pause in its work.
    pub(super) fn may_leave_spare(&self) -> bool {
        self.is_on_spare() && self.routing().is_some_and(|it| it.adopted & self.working != 0)
    }

    /// Whether this is the ordinal of a spare that this side has left, and may have given back.
    pub(super) fn is_left_spare(&self, ordinal: usize) -> bool {
        !self.is_on_spare() && self.routing().is_some_and(|it| it.rdma_lanes() == ordinal)
    }

    pub(super) fn hear_handover(&mut self) -> Result<(), Reason> {
        self.spare_mut().map(|spare| spare.peer_has_left = true).ok_or(Reason::Protocol)
    }

    /// The spare's ordinal, once both sides have left it.
    fn spent_spare(&self) -> Option<usize> {
        self.spare().filter(|spare| spare.peer_has_left && spare.rdma_parameters.is_none())?;
        self.routing().map(|routing| routing.rdma_lanes())
    }
}

impl<D: Driver<M>, M> Peer<'_, '_, D, M> {
    pub(super) fn spare_action(&mut self, now_us: u64) -> Option<UpkeepAction> {
        let routing = self.endpoint.routing().filter(|_| self.endpoint.is_on_spare())?;
        let (ordinal, adopted, is_caller) =
            (routing.rdma_lanes(), routing.adopted, routing.is_caller);
        if self.endpoint.may_leave_spare() {
            return self.hand_over(ordinal, adopted);
        }
        if !is_caller || !self.lanes[ordinal].state.is_unused() {
            return None;
        }
        let is_exhausted = self.has_tried_all_pairs();
        let start_us = now_us.saturating_add(self.shared.config.timeout_us / PATIENCE_DIVISOR);
        let spare = self.endpoint.spare_mut()?;
        if *spare.start_us.get_or_insert(start_us) > now_us && !is_exhausted {
            return None;
        }
        let pair = spare.pair;
        self.start_spare();
        Some(UpkeepAction::Tell(ordinal, LaneNews::Rails(Some(pair))))
    }

    pub(super) fn start_spare(&mut self) {
        let Some(routing) = self.endpoint.routing_mut() else { return };
        let ordinal = routing.rdma_lanes();
        let Some(spare) = routing.spare.as_mut().filter(|_| self.lanes[ordinal].state.is_unused())
        else {
            return;
        };
        spare.start_us = None;
        let pair = spare.pair;
        let ends = routing.ends(pair);
        self.join_rails(ordinal, ends);
        self.lanes[ordinal].state.start(false, false);
    }

    /// With no work, and every notification taken, nothing of this side's is on its way there.
    fn hand_over(&mut self, ordinal: usize, adopted: u64) -> Option<UpkeepAction> {
        let endpoint = &mut *self.endpoint;
        if endpoint.has_work() || endpoint.outbox.has_unread() || !endpoint.visibility.is_idle() {
            return None;
        }
        let spare = endpoint.spare_mut()?;
        spare.start_us = None;
        endpoint.parameters = spare.rdma_parameters.take()?;
        self.lanes[ordinal].note_delivery();
        // The last credit may yet be lost with the spare.
        if endpoint.notification_lane.take().is_some() {
            endpoint.inbox.set_credit_owed(true);
        }
        self.reroute(adopted);
        Some(UpkeepAction::Handover)
    }

    /// Closes the spare once both sides have left it. Returns its ordinal when it is closed: then it must be emptied, and
    /// [given back](Self::release_spare).
    pub fn close_spare(&mut self) -> Option<usize> {
        let ordinal = self.endpoint.spent_spare().filter(|_| !self.endpoint.session.is_over())?;
        self.stop_lane(ordinal, StopCause::Asked);
        let lane = &self.lanes[ordinal];
        (lane.state.is_closed() && !lane.waits_for_copies()).then_some(ordinal)
    }

    pub fn release_spare(&mut self, ordinal: usize) {
        debug_assert!(matches!(
            self.endpoint.session,
            Session::Joining | Session::Open | Session::Closing
        ));
        self.leave_rail(ordinal);
        let (kept, spare) = core::mem::take(&mut self.lanes).split_at_mut(ordinal);
        table::release(spare);
        self.lanes = kept;
        let endpoint = &mut *self.endpoint;
        endpoint.lanes.end -= 1;
        endpoint.parameters.peer_window = endpoint.parameters.window;
        endpoint.parameters.peer_payload_bytes_max = endpoint.parameters.payload_bytes_max;
        endpoint.routing_mut().into_iter().for_each(|routing| routing.spare = None);
    }
}
