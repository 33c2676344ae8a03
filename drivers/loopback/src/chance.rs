//! The one source of every decision that the seam leaves open.

use crate::{Counters, Faults, Mishap};

/// Makes the network's decisions. It is asked only where there is a choice.
pub trait Chance: 'static {
    /// A number below `bound`, which is at least 2.
    fn below(&mut self, bound: u32) -> u32;

    /// Whether something with a rate from 1 to 999 per thousand happens. To explore every run,
    /// override this with a choice between two.
    fn happens(&mut self, per_mille: u16) -> bool {
        self.below(1000) < per_mille.into()
    }
}

/// Pseudo-random decisions, which are the same for one seed on every target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seeded(u64);

impl Seeded {
    /// The decisions that follow from `seed`.
    pub const fn new(seed: u64) -> Self {
        Self(seed)
    }
}

impl Chance for Seeded {
    fn below(&mut self, bound: u32) -> u32 {
        let mut generator = fastrand::Rng::with_seed(self.0);
        let number = generator.u32(..bound);
        self.0 = generator.get_seed();
        number
    }
}

/// Decides which mishaps happen, and counts them.
pub(crate) struct FaultInjector<C: ?Sized = dyn Chance> {
    pub faults: Faults,
    pub counters: Counters,
    pub chance: C,
}

impl<C: Chance> FaultInjector<C> {
    pub const fn new(chance: C) -> Self {
        Self { faults: Faults::NONE, counters: Counters::ZERO, chance }
    }
}

impl FaultInjector {
    #[inline]
    pub fn allows(&self, mishap: Mishap) -> bool {
        self.faults.per_mille(mishap) > 0
    }

    /// Whether `mishap` happens at this opportunity. The caller counts it.
    #[inline]
    pub fn would_inject(&mut self, mishap: Mishap) -> bool {
        match self.faults.per_mille(mishap) {
            0 => false,
            1000.. => true,
            per_mille => self.chance.happens(per_mille),
        }
    }

    /// Whether `mishap` happens at this opportunity, which is then counted.
    #[inline]
    pub fn injects(&mut self, mishap: Mishap) -> bool {
        let injects = self.would_inject(mishap);
        if injects {
            self.counters.count_mishap(mishap);
        }
        injects
    }

    /// Returns `whole`, or if `mishap` happens, a smaller number that is not 0.
    #[inline]
    pub fn shorten(&mut self, mishap: Mishap, whole: u32) -> u32 {
        if whole > 1 && self.injects(mishap) { 1 + self.below(whole - 1) } else { whole }
    }

    /// A random one of `options`, if there is any.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> Option<T> {
        options.get(self.below(options.len() as u32) as usize).copied()
    }

    fn below(&mut self, bound: u32) -> u32 {
        if bound > 1 { self.chance.below(bound) } else { 0 }
    }
}
