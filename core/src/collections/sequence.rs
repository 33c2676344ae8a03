//! Counters that may wrap around.

/// A number in an endless series. Two can be compared while they are less than 2³¹ apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence(pub u32);

impl Sequence {
    /// The number after this one.
    #[inline(always)]
    #[must_use]
    pub const fn next(self) -> Self {
        self.plus(1)
    }

    /// The number so many steps after this one.
    #[inline(always)]
    #[must_use]
    pub const fn plus(self, steps: u32) -> Self {
        Self(self.0.wrapping_add(steps))
    }

    /// Moves on by one, and returns the number that this was.
    #[inline(always)]
    pub const fn advance(&mut self) -> Self {
        core::mem::replace(self, self.next())
    }

    /// How many steps lead from `earlier` to this number.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }

    /// Whether this number comes first.
    #[inline(always)]
    pub const fn is_before(self, other: Self) -> bool {
        (self.since(other) as i32) < 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_holds_across_both_wraps() {
        for start in [0, i32::MAX as u32, u32::MAX] {
            let (first, second) = (Sequence(start), Sequence(start).next());
            assert!(first.is_before(second));
            assert!(!second.is_before(first));
            assert!(!first.is_before(first));
            assert_eq!(second.since(first), 1);
        }
    }
}
