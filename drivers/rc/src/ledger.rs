//! Room in the completion queue (CQ), and the life of a lane from opening to failure.

use crate::{LANE_DEPTH_MAX, MessageRoom};
use tidewire_core::driver::{Cause, Event, LaneId, Refusal};

/// The unfinished work that each lane has room for, whatever the others do.
const GUARANTEED_ENTRIES: u16 = 8;
/// A lane that needs more borrows this much at a time, so that most work costs one comparison.
const LOAN_ENTRIES: u16 = 24;
/// For how many empty polls a lane that is known to be broken waits to hear from its send queue.
const GRACE_POLLS: u8 = 255;

/// Why a lane broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneFailure {
    /// What went wrong.
    pub cause: Cause,
    /// The device's own code for it, or 0.
    pub vendor_code: u8,
}

impl From<Cause> for LaneFailure {
    fn from(cause: Cause) -> Self {
        Self { cause, vendor_code: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(u8)]
enum LaneState {
    #[default]
    Open,
    Connected,
    /// Broken, but the completion queue may still hold results, or a better explanation.
    Suspect {
        failure: LaneFailure,
        grace_polls: u8,
    },
    Failed,
}

/// One lane's state and its share of the CQ, as the [`Ledger`] keeps them. It starts out open and
/// not connected.
#[derive(Debug, Default)]
pub struct Account {
    state: LaneState,
    unfinished: u16,
    /// How many CQ entries the lane has borrowed from the shared budget.
    borrowed: u16,
    /// How much unfinished work the lane has room for. It is 0 unless the lane is sound.
    allowance: u16,
    /// When the unfinished work falls below this, the lane returns borrowed entries. It is 0 if the
    /// lane has borrowed none.
    low_water: u16,
}

impl Account {
    /// Lets the lane take work, unless it has broken already.
    pub fn connect(&mut self) {
        if let LaneState::Open = self.state {
            (self.state, self.allowance) = (LaneState::Connected, GUARANTEED_ENTRIES);
        }
    }

    /// Whether the lane is connected and nothing is known to be wrong with it.
    #[inline(always)]
    pub fn is_sound(&self) -> bool {
        matches!(self.state, LaneState::Connected)
    }

    /// How many units of work have been charged and not yet credited.
    #[inline(always)]
    pub fn unfinished(&self) -> u16 {
        self.unfinished
    }

    /// Charges `count` units for which the ledger has [made room](Ledger::make_room).
    #[inline(always)]
    pub fn charge(&mut self, count: u16) {
        self.unfinished += count;
    }

    /// Whether the lane's failure has been reported, so that it must raise nothing more.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        matches!(self.state, LaneState::Failed)
    }
}

/// Accounts for the entries of a rail's completion queue (CQ), so that it never overruns.
///
/// When a queue pair fails, every receive buffer and every unit of work on it completes, signalled
/// or not. So each of those holds an entry of the completion queue from the moment it is posted.
/// A lane owns entries for its receive buffers and for a little work, and borrows the rest.
/// The buffers of a shared receive queue have entries that belong to no lane's account.
#[derive(Debug)]
pub struct Ledger {
    shared: u32,
    lane_depth: u16,
    suspects: u16,
}

impl Ledger {
    /// The least unfinished work that a lane can be given room for.
    pub const LANE_DEPTH_MIN: u16 = GUARANTEED_ENTRIES;

    /// How many entries lanes should be able to borrow between them, if they can use that many.
    pub const BUDGET_WANTED: u32 = 4096;

    /// The fewest entries that serve `lanes` lanes.
    pub const fn entries_needed(lanes: u16) -> u32 {
        Self::entries_needed_with(lanes, MessageRoom::FULL)
    }

    /// The fewest entries that serve `lanes` lanes with the given room for messages.
    pub const fn entries_needed_with(lanes: u16, room: MessageRoom) -> u32 {
        lanes as u32 * (room.receives() + GUARANTEED_ENTRIES) as u32
    }

    /// A good size for the completion queue: one less than a power of two, as devices like it.
    pub fn entries_wanted(lanes: u16, lane_depth: u16) -> u32 {
        let usable = u32::from(lanes) * u32::from(lane_depth.saturating_sub(GUARANTEED_ENTRIES));
        (Self::entries_needed(lanes) + usable.min(Self::BUDGET_WANTED) + 1).next_power_of_two() - 1
    }

    /// A ledger for a completion queue that holds `entries` at once. `None` if those are too few,
    /// or if `lane_depth` is not between [`Self::LANE_DEPTH_MIN`] and [`LANE_DEPTH_MAX`].
    pub fn new(entries: u32, lanes: u16, lane_depth: u16) -> Option<Self> {
        Self::with_budget(entries.checked_sub(Self::entries_needed(lanes))?, lane_depth)
    }

    /// Like [`new`](Self::new), given the `budget` of entries that is left when each lane has its
    /// own.
    #[inline(always)]
    pub fn with_budget(budget: u32, lane_depth: u16) -> Option<Self> {
        let ledger = Self { shared: budget, lane_depth, suspects: 0 };
        (GUARANTEED_ENTRIES..=LANE_DEPTH_MAX).contains(&lane_depth).then_some(ledger)
    }

    /// The most unfinished work that one lane can have.
    pub fn lane_depth(&self) -> u16 {
        self.lane_depth
    }

    /// Reserves room for one unit of work.
    #[inline(always)]
    pub fn charge(&mut self, account: &mut Account) -> Result<(), Refusal> {
        self.charge_within(account, |ledger| ledger.lane_depth)
    }

    /// Like [`charge`](Self::charge), for a lane whose send queue may hold less than the lane
    /// depth. `depth` returns what it holds, which is at least [`Self::LANE_DEPTH_MIN`] and never
    /// changes.
    #[inline(always)]
    pub fn charge_within(
        &mut self,
        account: &mut Account,
        depth: impl FnOnce(&Self) -> u16,
    ) -> Result<(), Refusal> {
        if account.unfinished >= account.allowance {
            self.lend(account, depth(self))?;
        }
        account.unfinished += 1;
        Ok(())
    }

    /// Borrows room for up to `count` units, and returns how many there is room for. None is charged.
    #[inline(always)]
    pub fn make_room(&mut self, account: &mut Account, count: usize) -> usize {
        let room =
            |account: &Account| usize::from(account.allowance.saturating_sub(account.unfinished));
        while room(account) < count && self.lend(account, self.lane_depth).is_ok() {}
        room(account).min(count)
    }

    /// Frees the room of `count` units, which must have been charged, and which can no longer add
    /// an entry to the completion queue.
    #[inline(always)]
    pub fn credit(&mut self, account: &mut Account, count: u16) {
        account.unfinished -= count;
        if account.unfinished < account.low_water {
            self.set_loan(account, account.unfinished.saturating_sub(GUARANTEED_ENTRIES));
        }
    }

    // Lends a lane more entries. It is inlined, since a call would make every post keep its values
    // out of most registers.
    #[cold]
    #[inline(always)]
    fn lend(&mut self, account: &mut Account, depth: u16) -> Result<(), Refusal> {
        let wanted = LOAN_ENTRIES.min(depth - GUARANTEED_ENTRIES - account.borrowed);
        let more = u32::from(wanted).min(self.shared) as u16;
        if more == 0 || !account.is_sound() {
            return Err(Refusal::Full);
        }
        self.shared -= u32::from(more);
        (account.borrowed, account.allowance) = (account.borrowed + more, account.allowance + more);
        account.low_water = account.allowance / 4;
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn set_loan(&mut self, account: &mut Account, borrowed: u16) {
        self.shared = self.shared + u32::from(account.borrowed) - u32::from(borrowed);
        let room = GUARANTEED_ENTRIES + borrowed;
        account.borrowed = borrowed;
        account.allowance = if account.is_sound() { room } else { 0 };
        account.low_water = if borrowed > 0 { room / 4 } else { 0 };
    }

    /// Settles the account of a lane that is gone, and whose entries have left the queue.
    pub fn close(&mut self, account: Account) {
        self.shared += u32::from(account.borrowed);
        self.suspects -= u16::from(matches!(account.state, LaneState::Suspect { .. }));
    }

    /// Notes that a lane is broken, on evidence that doesn't come from its send queue. The lane
    /// takes no more work, and its failure is reported once its entries in the completion queue
    /// have been read.
    pub fn suspect(&mut self, account: &mut Account, failure: LaneFailure) {
        if let LaneState::Open | LaneState::Connected = account.state {
            let grace_polls = if failure.cause == Cause::Device { 0 } else { GRACE_POLLS };
            (account.state, account.allowance) = (LaneState::Suspect { failure, grace_polls }, 0);
            self.suspects += 1;
        }
    }

    /// Has a lane that is about to be closed take no more work and raise no more events.
    pub fn stop(&mut self, account: &mut Account) {
        self.suspects -= u16::from(matches!(account.state, LaneState::Suspect { .. }));
        (account.state, account.allowance) = (LaneState::Failed, 0);
    }

    /// Whether some lane waits for [`Self::settle`]. No wake-up is sure to come for it.
    #[inline(always)]
    pub fn has_suspects(&self) -> bool {
        self.suspects != 0
    }

    /// Handles an error entry of a receive queue. If work is unfinished, the report waits for the
    /// send queue's entry, which may name the unit at fault.
    pub fn receive_failed(
        &mut self,
        lane: LaneId,
        account: &mut Account,
        mut failure: LaneFailure,
    ) -> Option<Event> {
        if failure.cause.blames_work() {
            // The work at fault is the peer's message.
            failure.cause = Cause::BadResponse;
        }
        self.suspect(account, failure);
        if account.unfinished > 0 {
            return None;
        }
        self.send_failed(lane, account, 0, Cause::Stopped.into())
    }

    /// Handles an error entry of a send queue, for the unit that has `earlier` unfinished ones
    /// before it. The lane keeps its room until it is closed, since flushed entries follow.
    pub fn send_failed(
        &mut self,
        lane: LaneId,
        account: &mut Account,
        earlier: u16,
        mut failure: LaneFailure,
    ) -> Option<Event> {
        // A flush error gives no cause, and is not trusted to prove that the work before it has
        // finished.
        let flushed = failure.cause == Cause::Stopped;
        account.allowance = 0;
        match core::mem::replace(&mut account.state, LaneState::Failed) {
            LaneState::Failed => return None,
            LaneState::Suspect { failure: first, .. } => {
                self.suspects -= 1;
                if flushed {
                    failure = first;
                }
            }
            LaneState::Open | LaneState::Connected => {}
        }
        let LaneFailure { cause, vendor_code } = failure;
        let finished = if flushed { 0 } else { earlier };
        Some(Event::Failed { lane, finished, cause, vendor_code })
    }

    /// Reports a suspect lane that has nothing more to wait for. Call it when the completion queue
    /// is empty, with the accounts of the lane table in order.
    #[cold]
    pub fn settle<'a>(
        &mut self,
        accounts: impl Iterator<Item = Option<&'a mut Account>>,
    ) -> Option<Event> {
        for (account, lane) in accounts.zip(0..=u16::MAX) {
            let Some(account) = account else { continue };
            let LaneState::Suspect { grace_polls, .. } = &mut account.state else { continue };
            if account.unfinished == 0 || *grace_polls == 0 {
                return self.send_failed(LaneId(lane), account, 0, Cause::Stopped.into());
            }
            *grace_polls -= 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::iter::{from_fn, once};

    const LANE: LaneId = LaneId(0);

    fn connected() -> Account {
        let mut account = Account::default();
        account.connect();
        account
    }

    fn fill(ledger: &mut Ledger, account: &mut Account) -> usize {
        from_fn(|| ledger.charge(account).ok()).count()
    }

    fn failed(finished: u16, cause: Cause) -> Option<Event> {
        Some(Event::Failed { lane: LANE, finished, cause, vendor_code: 0 })
    }

    fn one_lane_with_work() -> (Ledger, Account) {
        let (mut ledger, mut account) = (Ledger::new(63, 1, 8).unwrap(), connected());
        assert_eq!(fill(&mut ledger, &mut account), 8);
        (ledger, account)
    }

    #[test]
    fn a_shallow_lane_borrows_no_more_than_its_send_queue_holds() {
        let (mut ledger, mut account) = (Ledger::with_budget(4096, 128).unwrap(), connected());
        assert_eq!(from_fn(|| ledger.charge_within(&mut account, |_| 36).ok()).count(), 36);
    }

    #[test]
    fn a_greedy_lane_leaves_the_others_their_guarantee_and_gives_back_what_it_borrowed() {
        let mut ledger = Ledger::new(Ledger::entries_needed(2) + 20, 2, 128).unwrap();
        let (mut greedy, mut other) = (connected(), connected());
        assert_eq!(fill(&mut ledger, &mut greedy), 28);
        assert_eq!(fill(&mut ledger, &mut other), 8);
        ledger.credit(&mut greedy, 5);
        assert_eq!([&mut other, &mut greedy].map(|account| fill(&mut ledger, account)), [0, 5]);
        ledger.credit(&mut greedy, 22);
        assert_eq!([&mut other, &mut greedy].map(|account| fill(&mut ledger, account)), [20, 2]);
        ledger.close(other);
        assert_eq!(fill(&mut ledger, &mut greedy), 20);
    }

    #[test]
    fn a_send_error_wins_over_an_earlier_receive_flush() {
        let (mut ledger, mut account) = one_lane_with_work();
        assert_eq!(ledger.receive_failed(LANE, &mut account, Cause::Stopped.into()), None);
        assert_eq!(ledger.settle(once(Some(&mut account))), None);
        let refused = Cause::RemoteAccess;
        assert_eq!(ledger.send_failed(LANE, &mut account, 3, refused.into()), failed(3, refused));
        assert_eq!(ledger.send_failed(LANE, &mut account, 4, Cause::Stopped.into()), None);
        assert!(!ledger.has_suspects());
    }

    #[test]
    fn a_silent_send_queue_delays_the_report_only_for_a_while() {
        let (mut ledger, mut account) = one_lane_with_work();
        ledger.receive_failed(LANE, &mut account, Cause::LocalLength.into());
        let report = (0..=GRACE_POLLS).find_map(|_| ledger.settle(once(Some(&mut account))));
        assert_eq!(report, failed(0, Cause::BadResponse));
    }
}
