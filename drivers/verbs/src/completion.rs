//! Reading the completion queue through libibverbs.

use crate::sys;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use tidewire_core::driver::{Cause, LaneId};
use tidewire_rc::Failure;

const BATCH: usize = 32;
/// Where an id has its units.
const UNITS: u64 = 0xffff << 32;

/// What a work request carries in its id, so that its completion needs no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub lane: LaneId,
    /// Tells this lane from earlier ones with its number.
    pub generation: u16,
    /// The units that its completion stands for: itself, and the unsignalled ones just before it.
    /// A receive buffer has none.
    pub units: u16,
    /// The staging frames that those units hold.
    pub frames: u8,
    pub is_atomic: bool,
    /// The provider rejected the last unit, and this request only stands in its place.
    pub is_rejected: bool,
}

impl Ticket {
    #[inline(always)]
    pub fn to_id(self) -> u64 {
        u64::from(self.lane.0)
            | u64::from(self.generation) << 16
            | u64::from(self.units) << 32
            | u64::from(self.frames) << 48
            | u64::from(self.is_atomic) << 56
            | u64::from(self.is_rejected) << 57
    }

    pub fn from_id(id: u64) -> Self {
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
pub struct Completion {
    pub ticket: Ticket,
    /// The length of a received message, or why the work failed.
    pub outcome: Result<u32, Failure>,
}

/// The queue could not be read.
pub struct Unreadable;

/// The entries of a completion queue, in order.
pub struct Completions {
    queue: *mut sys::ibv_cq,
    poll: unsafe extern "C" fn(*mut sys::ibv_cq, c_int, *mut sys::ibv_wc) -> c_int,
    notify: Option<unsafe extern "C" fn(*mut sys::ibv_cq, c_int) -> c_int>,
    /// Entries that have been read and not yet handed on. They still count against the ledger, so
    /// the queue's own size is enough for them.
    backlog: VecDeque<Completion>,
    is_soft_roce: bool,
}

// SAFETY: a completion queue belongs to no thread.
unsafe impl Send for Completions {}

impl Completions {
    /// `None` if the provider cannot poll.
    ///
    /// # Safety
    ///
    /// `queue` must stay alive for as long as the result is used.
    pub unsafe fn new(queue: *mut sys::ibv_cq, is_soft_roce: bool) -> Option<Self> {
        // SAFETY: the queue is alive, and so is its context. Nothing changes these fields.
        let (operations, entries) = unsafe { ((*(*queue).context).ops, (*queue).cqe) };
        let backlog = VecDeque::with_capacity(usize::try_from(entries).ok()? + BATCH);
        let (poll, notify) = (operations.poll_cq?, operations.req_notify_cq);
        Some(Self { queue, poll, notify, backlog, is_soft_roce })
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Completion>, Unreadable> {
        if self.backlog.is_empty() {
            // Start again at the front, which is in the cache.
            self.backlog.clear();
            self.fetch()?;
        }
        Ok(self.backlog.pop_front())
    }

    /// Removes the entries of a lane whose queue pair is gone. Not every provider does that.
    pub fn purge(&mut self, lane: LaneId) {
        while self.fetch().is_ok_and(|count| count > 0) {}
        self.backlog.retain(|completion| completion.ticket.lane != lane);
    }

    /// Asks for a wake-up at the next entry.
    pub fn arm(&mut self) -> bool {
        // SAFETY: the queue is alive.
        self.notify.is_some_and(|notify| unsafe { notify(self.queue, 0) } == 0)
    }

    #[inline]
    fn fetch(&mut self) -> Result<usize, Unreadable> {
        let mut batch = [const { MaybeUninit::<sys::ibv_wc>::uninit() }; BATCH];
        let room = BATCH.min(self.backlog.capacity() - self.backlog.len());
        // SAFETY: the queue is alive, and the batch has that much room.
        let count = unsafe { (self.poll)(self.queue, room as c_int, batch.as_mut_ptr().cast()) };
        let count = usize::try_from(count).map_err(|_| Unreadable)?;
        let mut entries = batch.iter().take(count).map(MaybeUninit::as_ptr).peekable();
        while let Some(entry) = entries.next() {
            // SAFETY: the provider wrote this entry. Only the fields that go with its status are
            // read. The length of a send is not one of those.
            self.backlog.push_back(unsafe {
                let mut id = (*entry).wr_id;
                // Successes of one lane, for units that hold nothing, are handed on as one.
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
                let ticket = Ticket::from_id(id);
                let outcome = match (*entry).status {
                    sys::IBV_WC_SUCCESS if ticket.units == 0 => Ok((*entry).byte_len),
                    sys::IBV_WC_SUCCESS => Ok(0),
                    // That is how it reports a bad local key or range in a write.
                    sys::IBV_WC_LOC_QP_OP_ERR if self.is_soft_roce => {
                        Err(Cause::LocalAccess.into())
                    }
                    status => Err(Failure {
                        cause: cause_of(status),
                        vendor_code: (*entry).vendor_err as u8,
                    }),
                };
                Completion { ticket, outcome }
            });
        }
        Ok(count)
    }
}

/// Why work that completed with this status failed.
#[cold]
pub fn cause_of(status: sys::ibv_wc_status) -> Cause {
    match status {
        sys::IBV_WC_LOC_LEN_ERR => Cause::LocalLength,
        sys::IBV_WC_LOC_QP_OP_ERR | sys::IBV_WC_MW_BIND_ERR => Cause::LocalOperation,
        sys::IBV_WC_LOC_PROT_ERR | sys::IBV_WC_LOC_ACCESS_ERR => Cause::LocalAccess,
        sys::IBV_WC_WR_FLUSH_ERR => Cause::Stopped,
        sys::IBV_WC_BAD_RESP_ERR | sys::IBV_WC_REM_ABORT_ERR => Cause::BadResponse,
        sys::IBV_WC_REM_INV_REQ_ERR => Cause::RemoteRequest,
        sys::IBV_WC_REM_ACCESS_ERR => Cause::RemoteAccess,
        sys::IBV_WC_REM_OP_ERR => Cause::RemoteOperation,
        sys::IBV_WC_RETRY_EXC_ERR | sys::IBV_WC_RESP_TIMEOUT_ERR => Cause::RetriesExceeded,
        sys::IBV_WC_RNR_RETRY_EXC_ERR => Cause::ReceiverNotReady,
        _ => Cause::Device,
    }
}
