//! Guesses from recent traffic that save system calls. A wrong one costs time, and nothing else.

use tidewire_core::driver::LaneId;

/// A lane is read without asking epoll once it alone has had input this often in a row,
const STREAK_MIN: u8 = 4;
/// until this many looks have gone by without any.
const DRY_LOOKS_MAX: u16 = 4096;
/// Meanwhile one look in this many is at all lanes.
const LOOKS_PER_SURVEY: u16 = 8;
/// After this long a streak it is worth two system calls to spare each packet the waking of epoll.
const SOLO_STREAK_MIN: u8 = 64;

/// The lane that has had all the input lately.
#[derive(Default)]
pub(crate) struct Favourite {
    lane: Option<LaneId>,
    streak: u8,
    dry_looks: u16,
    looks: u16,
}

impl Favourite {
    pub fn note_input(&mut self, lane: LaneId) {
        let is_same = self.lane.replace(lane) == Some(lane);
        self.streak = if is_same { self.streak.saturating_add(1) } else { 0 };
        self.dry_looks = 0;
    }

    /// The lane to look at now, if there is a favourite.
    pub fn pick(&mut self) -> Option<LaneId> {
        self.dry_looks = self.dry_looks.saturating_add(1);
        self.looks = (self.looks + 1) % LOOKS_PER_SURVEY;
        let is_likely = self.streak >= STREAK_MIN && self.dry_looks < DRY_LOOKS_MAX;
        self.lane.filter(|_| is_likely)
    }

    /// Whether the other lanes have their turn in this look.
    pub const fn is_survey_due(&self) -> bool {
        self.looks == 0
    }

    /// Whether epoll need not watch it.
    pub const fn is_solo(&self) -> bool {
        self.streak >= SOLO_STREAK_MIN
    }

    /// It has needed epoll, and must earn that again.
    pub fn end_solo(&mut self) {
        self.streak = self.streak.min(STREAK_MIN);
    }
}

/// Spots a rally: a payload arrives, a bare message acknowledges it, and the application answers
/// before it polls again. The acknowledgement can then wait for the answer, which halves the packets.
#[derive(Default)]
pub(crate) struct Rally {
    /// The lane of the last message, if that had a payload, and how often it has been rung since.
    heard: Option<(LaneId, u8)>,
    /// The lane on which the last acknowledgement was followed by an answer.
    playing: Option<LaneId>,
}

impl Rally {
    pub fn note_message(&mut self, lane: LaneId, has_payload: bool) {
        self.heard = has_payload.then_some((lane, 0));
    }

    /// Notes a ring, and returns whether another is likely to follow at once.
    pub fn note_ring(&mut self, lane: LaneId) -> bool {
        let Some((_, rings)) = self.heard.as_mut().filter(|(heard, _)| *heard == lane) else {
            return false;
        };
        *rings = rings.saturating_add(1);
        *rings == 1 && self.playing == Some(lane)
    }

    /// Notes a poll. Returns the lane whose second ring has not come.
    pub fn note_poll(&mut self) -> Option<LaneId> {
        let (lane, rings) = self.heard.take_if(|(_, rings)| *rings > 0)?;
        self.playing = (rings > 1).then_some(lane);
        (rings == 1).then_some(lane)
    }

    /// What has not been acknowledged by the next look for input will not be.
    pub const fn note_look(&mut self) {
        self.heard = None;
    }
}
