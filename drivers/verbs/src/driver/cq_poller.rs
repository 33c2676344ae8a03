//! Polling completion queues (CQs) through libibverbs.

use crate::sys;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use tidewire_channel::lane::rc::NUMBER_MAX;
use tidewire_core::driver::{Cause, LaneId};
use tidewire_rc::LaneFailure;

const BATCH: usize = 32;
/// The bits of a `wr_id` that hold [`WrId::units`].
const UNITS: u64 = 0xffff << 32;
/// No lane has this number, so it marks the buffers of the shared receive queue (SRQ).
const SRQ_LANE: LaneId = LaneId(u16::MAX);

/// What a work request carries in its `wr_id`, so that its CQE can be handled without a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrId {
    pub lane: LaneId,
    /// Tells this lane from earlier ones with its number.
    pub generation: u16,
    /// How many units the CQE finishes: this WR, and the unsignalled ones just before it. It is 0
    /// for a receive buffer.
    pub units: u16,
    /// The staging frames that those units hold.
    pub frames: u8,
    pub is_atomic: bool,
    /// The provider rejected the last unit, and this request only stands in its place.
    pub is_rejected: bool,
}

impl WrId {
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        u64::from(self.lane.0)
            | u64::from(self.generation) << 16
            | u64::from(self.units) << 32
            | u64::from(self.frames) << 48
            | u64::from(self.is_atomic) << 56
            | u64::from(self.is_rejected) << 57
    }

    /// The `wr_id` of an SRQ buffer, whose number takes the place of the generation. When its CQE
    /// is polled, the QP's number is put in place of the units and frames.
    pub fn of_srq_buffer(buffer: u16) -> u64 {
        u64::from(SRQ_LANE.0) | u64::from(buffer) << 16
    }

    /// The buffer's number and the QP's number, if this is the id of an SRQ buffer.
    pub fn as_srq_buffer(self) -> Option<(u16, u32)> {
        let qpn = u32::from(self.units) | u32::from(self.frames) << 16;
        (self.lane == SRQ_LANE).then_some((self.generation, qpn))
    }

    pub fn from_bits(id: u64) -> Self {
        Self {
            lane: LaneId(id as u16),
            generation: (id >> 16) as u16,
            units: (id >> 32) as u16,
            frames: (id >> 48) as u8,
            is_atomic: id >> 56 & 1 != 0,
            is_rejected: id >> 57 != 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct WorkCompletion {
    pub wr_id: WrId,
    /// The length of a received message, or why the work failed.
    pub outcome: Result<u32, LaneFailure>,
}

/// `ibv_poll_cq` has failed.
pub struct PollFailed;

/// Reads the CQEs of all of a rail's CQs, and keeps those of each CQ in order.
pub struct CqPoller {
    /// The CQ that is read next.
    cq: *mut sys::ibv_cq,
    /// The rail's other CQs, which take turns with `cq`.
    other_cqs: VecDeque<*mut sys::ibv_cq>,
    cq_entries: usize,
    poll: unsafe extern "C" fn(*mut sys::ibv_cq, c_int, *mut sys::ibv_wc) -> c_int,
    notify: Option<unsafe extern "C" fn(*mut sys::ibv_cq, c_int) -> c_int>,
    /// CQEs that have been read and not yet handed on. They still count against the ledger, so the
    /// size of the CQs is enough for them.
    backlog: VecDeque<WorkCompletion>,
    is_soft_roce: bool,
}

// SAFETY: a completion queue belongs to no thread.
unsafe impl Send for CqPoller {}

impl CqPoller {
    /// Begins to poll `cq`, or returns `None` if the provider cannot poll.
    ///
    /// # Safety
    ///
    /// `cq` must stay alive for as long as the result is used.
    pub unsafe fn new(cq: *mut sys::ibv_cq, is_soft_roce: bool) -> Option<Self> {
        // SAFETY: the queue is alive, and so is its context. Nothing changes these fields.
        let (operations, entries) = unsafe { ((*(*cq).context).ops, (*cq).cqe) };
        let cq_entries = usize::try_from(entries).ok()?;
        let (backlog, other_cqs) = (VecDeque::with_capacity(cq_entries + BATCH), VecDeque::new());
        let (poll, notify) = (operations.poll_cq?, operations.req_notify_cq);
        Some(Self { cq, other_cqs, cq_entries, poll, notify, backlog, is_soft_roce })
    }

    /// Polls `cq` too, unless it does already.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new). The CQ must have the context and the size of the first.
    pub unsafe fn adopt(&mut self, cq: *mut sys::ibv_cq) {
        if cq == self.cq || self.other_cqs.contains(&cq) {
            return;
        }
        self.other_cqs.push_back(cq);
        let entries = (1 + self.other_cqs.len()) * self.cq_entries + BATCH;
        self.backlog.reserve(entries.saturating_sub(self.backlog.len()));
    }

    /// Reads from each of the other CQs, and returns how many CQEs they have given.
    #[cold]
    fn fetch_others(&mut self) -> Result<usize, PollFailed> {
        (0..self.other_cqs.len()).try_fold(0, |count, _| {
            let next = self.other_cqs.pop_front().expect("each turn puts one back");
            self.other_cqs.push_back(std::mem::replace(&mut self.cq, next));
            Ok(count + self.fetch()?)
        })
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<WorkCompletion>, PollFailed> {
        if self.backlog.is_empty() {
            // Start again at the front, which is in the cache.
            self.backlog.clear();
            self.fetch()?;
            if !self.other_cqs.is_empty() {
                self.fetch_others()?;
            }
        }
        Ok(self.backlog.pop_front())
    }

    /// Empties the CQs into the backlog, and drops the CQEs that `is_stale` picks. Not every
    /// provider removes those of a destroyed QP, and one that does gives back no ids.
    pub fn purge(&mut self, mut is_stale: impl FnMut(WrId) -> bool) {
        while self.fetch().and_then(|count| Ok(count + self.fetch_others()?)).is_ok_and(|it| it > 0)
        {
        }
        self.backlog.retain(|completion| !is_stale(completion.wr_id));
    }

    /// Asks for a wake-up at the next entry.
    pub fn arm(&mut self) -> bool {
        let Some(notify) = self.notify else { return false };
        // SAFETY: the queues are alive.
        self.other_cqs.iter().chain([&self.cq]).all(|&cq| unsafe { notify(cq, 0) } == 0)
    }

    #[inline]
    fn fetch(&mut self) -> Result<usize, PollFailed> {
        let mut batch = [const { MaybeUninit::<sys::ibv_wc>::uninit() }; BATCH];
        let room = BATCH.min(self.backlog.capacity() - self.backlog.len());
        // SAFETY: the queue is alive, and the batch has that much room.
        let count = unsafe { (self.poll)(self.cq, room as c_int, batch.as_mut_ptr().cast()) };
        let count = usize::try_from(count).map_err(|_| PollFailed)?;
        let mut entries = batch.iter().take(count).map(MaybeUninit::as_ptr).peekable();
        while let Some(entry) = entries.next() {
            // SAFETY: the provider wrote this entry. Only the fields that go with its status are
            // read. The length of a send is not one of those.
            self.backlog.push_back(unsafe {
                let mut id = (*entry).wr_id;
                // Consecutive successes of one lane are merged, if their units hold no frame and no
                // atomic.
                let is_plain = |entry: *const sys::ibv_wc, lane: u32| {
                    (*entry).status == sys::IBV_WC_SUCCESS
                        && (*entry).wr_id & !UNITS == lane.into()
                        && (*entry).wr_id & UNITS != 0
                };
                if is_plain(entry, id as u32) {
                    while let Some(next) = entries.next_if(|&next| is_plain(next, id as u32)) {
                        id += (*next).wr_id & UNITS;
                    }
                }
                let status = (*entry).status;
                let is_sent = status == sys::IBV_WC_SUCCESS && id & UNITS != 0;
                if !is_sent && id as u16 == SRQ_LANE.0 {
                    id |= u64::from((*entry).qp_num & NUMBER_MAX) << 32;
                }
                let wr_id = WrId::from_bits(id);
                let outcome = match status {
                    _ if is_sent => Ok(0),
                    sys::IBV_WC_SUCCESS => Ok((*entry).byte_len),
                    // Soft-RoCE reports a bad lkey or local range in a write with this status.
                    sys::IBV_WC_LOC_QP_OP_ERR if self.is_soft_roce => {
                        Err(Cause::LocalAccess.into())
                    }
                    status => Err(LaneFailure {
                        cause: sys::cause_of(status),
                        vendor_code: (*entry).vendor_err as u8,
                    }),
                };
                WorkCompletion { wr_id, outcome }
            });
        }
        Ok(count)
    }
}
