//! The seam under the lock and the slots, behind which their tests put a model.

use crate::Atomic;
use crate::rma::group::Result;

/// Some 64-bit words of one rank. Even a load is an atomic, and so in their one atomic domain.
///
/// An atomic that is unanswered or interrupted still takes effect, before any later one.
pub(crate) trait Words {
    /// Returns the word's old value.
    fn apply(&mut self, word: usize, atomic: Atomic) -> Result<u64>;

    #[inline]
    fn add(&mut self, word: usize, addend: u64) -> Result<u64> {
        self.apply(word, Atomic::FetchAdd(addend))
    }

    fn load(&mut self, word: usize) -> Result<u64> {
        self.add(word, 0)
    }

    fn swap(&mut self, word: usize, expected: u64, desired: u64) -> Result<u64> {
        self.apply(word, Atomic::CompareSwap { expected, desired })
    }
}
