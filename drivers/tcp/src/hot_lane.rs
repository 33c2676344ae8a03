//! Reading the one busy lane of a rail directly, which saves the calls to epoll. A wrong guess
//! costs time, and nothing else.

use tidewire_core::driver::LaneId;

/// A lane becomes hot once it alone has had input this many times in a row.
const STREAK_MIN: u8 = 4;
/// A lane stops being hot after this many rounds without input.
const IDLE_ROUNDS_MAX: u16 = 4096;
/// While a lane is hot, one round in this many also asks epoll about the other lanes.
const ROUNDS_PER_EPOLL: u16 = 8;
/// After this long a streak the lane leaves the epoll set. That costs two system calls, and spares
/// each packet the waking of epoll.
const UNWATCHED_STREAK_MIN: u8 = 64;

/// The lane that has had all the input lately.
#[derive(Default)]
pub(crate) struct HotLane {
    lane: Option<LaneId>,
    streak: u8,
    idle_rounds: u16,
    rounds: u16,
}

impl HotLane {
    pub fn note_input(&mut self, lane: LaneId) {
        let is_same = self.lane.replace(lane) == Some(lane);
        self.streak = if is_same { self.streak.saturating_add(1) } else { 0 };
        self.idle_rounds = 0;
    }

    /// Begins a round, and returns the lane to read directly, if one is hot.
    pub fn pick(&mut self) -> Option<LaneId> {
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        self.rounds = (self.rounds + 1) % ROUNDS_PER_EPOLL;
        let is_likely = self.streak >= STREAK_MIN && self.idle_rounds < IDLE_ROUNDS_MAX;
        self.lane.filter(|_| is_likely)
    }

    /// Whether this round must also ask epoll about the other lanes.
    pub const fn is_epoll_due(&self) -> bool {
        self.rounds == 0
    }

    /// Whether the hot lane may leave the epoll set.
    pub const fn may_leave_epoll(&self) -> bool {
        self.streak >= UNWATCHED_STREAK_MIN
    }

    /// Notes that the lane is back in the epoll set. It needs another long streak to leave again.
    pub fn note_back_in_epoll(&mut self) {
        self.streak = self.streak.min(STREAK_MIN);
    }
}
