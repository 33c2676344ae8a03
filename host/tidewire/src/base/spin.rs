//! Whether a thread that finds nothing to do should look again, or sleep.
//!
//! Spinning saves the cost of a wake-up, but only if the answer comes soon, and if no other thread wants
//! the core. A thread that spins on a shared core uses up its time slice and then waits for milliseconds,
//! while one that sleeps is run as soon as it is woken.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The longest spin. It outlasts the waking of a peer that sleeps, or two peers could never both begin.
const SPIN: Duration = Duration::from_micros(100);
/// After spins that found nothing, up to 2 to this power of waits go without a spin.
const MISSES_MAX: u32 = 7;
/// No turn of progress takes this long, so another thread has had the core meanwhile.
const PREEMPTION: Duration = Duration::from_millis(1);
/// After a preemption, spinning is banned for this long. The time doubles if another soon follows.
const BAN_MIN: Duration = Duration::from_millis(8);
/// The longest ban on spinning.
const BAN_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum SpinPhase {
    Working,
    Spinning { since: Instant, last_look: Instant },
    Sleeping,
}

/// What one thread has learnt from its spins.
#[derive(Clone, Copy)]
pub(crate) struct Spinner {
    phase: SpinPhase,
    /// How many spins in a row have found nothing, and how many waits must still go without a spin because of that.
    misses: u32,
    skips: u32,
    /// When the last ban on spinning ends, and how long it is.
    ban: Option<(Instant, Duration)>,
}

impl Spinner {
    pub const NEW: Self = Self { phase: SpinPhase::Working, misses: 0, skips: 0, ban: None };

    /// Lends `act` the calling thread's spinner.
    pub fn with_own<T>(act: impl FnOnce(&mut Self) -> T) -> T {
        thread_local! {
            static OWN: Cell<Spinner> = const { Cell::new(Spinner::NEW) };
        }
        let mut spinner = OWN.get();
        let result = act(&mut spinner);
        OWN.set(spinner);
        result
    }

    /// The thread has found nothing to do. Returns whether it should look again without sleeping.
    pub fn spins(&mut self, now: Instant) -> bool {
        let phase = self.phase;
        self.phase = match phase {
            SpinPhase::Working if self.ban.is_some_and(|(end, _)| now < end) => SpinPhase::Sleeping,
            SpinPhase::Working if self.skips > 0 => {
                self.skips -= 1;
                SpinPhase::Sleeping
            }
            SpinPhase::Working => SpinPhase::Spinning { since: now, last_look: now },
            SpinPhase::Spinning { last_look, .. } if self.was_preempted(last_look, now) => {
                SpinPhase::Sleeping
            }
            SpinPhase::Spinning { since, .. } if now - since < SPIN => {
                SpinPhase::Spinning { since, last_look: now }
            }
            // Every run of work ends in one spin that is in vain, so the first costs nothing.
            SpinPhase::Spinning { .. } => {
                self.skips = (1 << self.misses) - 1;
                self.misses = MISSES_MAX.min(self.misses + 1);
                SpinPhase::Sleeping
            }
            SpinPhase::Sleeping => SpinPhase::Sleeping,
        };
        matches!(self.phase, SpinPhase::Spinning { .. })
    }

    /// The thread has found work, or what it waited for. The clock is read only if it was spinning.
    #[inline]
    pub fn note_work(&mut self, now: impl FnOnce() -> Instant) {
        if let SpinPhase::Spinning { last_look, .. } = self.phase {
            self.was_preempted(last_look, now());
        }
        self.begin_wait();
    }

    /// A new wait begins. If the last one ended during its spin, that has paid.
    #[inline]
    pub const fn begin_wait(&mut self) {
        if let SpinPhase::Spinning { .. } = self.phase {
            self.misses = 0;
        }
        self.phase = SpinPhase::Working;
    }

    /// Returns whether the thread has lost its core since its last look, and if so bans spinning for a while.
    fn was_preempted(&mut self, last_look: Instant, now: Instant) -> bool {
        if now - last_look < PREEMPTION {
            return false;
        }
        let recent = self.ban.filter(|&(end, length)| last_look < end + length.max(4 * BAN_MIN));
        let length = recent.map_or(BAN_MIN, |(_, length)| BAN_MAX.min(2 * length));
        self.ban = Some((now + length, length));
        true
    }
}

/// One wait for something that wakes no thread, such as a flag that a peer puts. It tells the waiting thread whether
/// to look again at once or to sleep first, by what that thread's earlier spins have gained.
///
/// ```
/// use std::time::Duration;
///
/// let mut wait = tidewire::SpinWait::new();
/// assert!(!wait.spins(Duration::from_secs(1))); // no spin lasts so long
/// ```
#[derive(Debug, Default)]
pub struct SpinWait {
    has_begun: bool,
}

impl SpinWait {
    /// A wait that has not looked yet.
    #[inline]
    pub const fn new() -> Self {
        Self { has_begun: false }
    }

    /// Returns whether to look again without sleeping, after a look has found nothing. `waited` is the wait's age.
    pub fn spins(&mut self, waited: Duration) -> bool {
        Spinner::with_own(|spinner| {
            if !std::mem::replace(&mut self.has_begun, true) {
                spinner.begin_wait();
            }
            // A look may be a wait of its own, after which the spinner begins anew.
            waited < 2 * SPIN && spinner.spins(Instant::now())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOK: Duration = Duration::from_micros(10);

    /// Waits for an answer that takes so long, and returns for how long it has spun.
    fn wait(spinner: &mut Spinner, now: &mut Instant, answer: Duration) -> Duration {
        let began = *now;
        while *now - began < answer && spinner.spins(*now) {
            *now += LOOK;
        }
        let spun = *now - began;
        *now = began + answer;
        spinner.note_work(|| *now);
        spun
    }

    #[test]
    fn spins_become_rare_while_answers_are_slow_and_return_when_they_are_quick() {
        let (spinner, now) = (&mut { Spinner::NEW }, &mut Instant::now());
        let spun: Duration = (0..1000).map(|_| wait(spinner, now, 5 * SPIN)).sum();
        assert!((SPIN..20 * SPIN).contains(&spun), "{spun:?}");
        let quick: Vec<_> = (0..200).map(|_| wait(spinner, now, 2 * LOOK)).collect();
        assert_eq!(quick[128..], [2 * LOOK; 72]);
    }

    #[test]
    fn one_slow_answer_between_quick_ones_stops_no_spin() {
        let (spinner, now) = (&mut { Spinner::NEW }, &mut Instant::now());
        for _ in 0..10 {
            assert_eq!(wait(spinner, now, 5 * SPIN), SPIN);
            assert_eq!(wait(spinner, now, LOOK), LOOK);
        }
    }

    #[test]
    fn a_thread_that_keeps_losing_its_core_spins_ever_less_often() {
        let (spinner, now) = (&mut { Spinner::NEW }, &mut Instant::now());
        let mut bans = Vec::new();
        for _ in 0..10 {
            assert!(spinner.spins(*now));
            *now += 3 * PREEMPTION;
            spinner.note_work(|| *now);
            let began = *now;
            while wait(spinner, now, LOOK).is_zero() {}
            bans.push((*now - began).as_millis());
        }
        assert_eq!(bans, [8, 16, 32, 64, 128, 256, 512, 1000, 1000, 1000]);
    }
}
