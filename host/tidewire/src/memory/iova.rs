//! The addresses by which work names regions, which are not those at which programs see them.
//!
//! A NIC gives a freed key to its next registration, and an allocator a freed address to its next
//! caller. With both alike, a stale descriptor would reach the new region. So each registration has a
//! range of *I/O virtual addresses* of its own.

/// The low bits of an address are kept, so that pages of up to 1 GiB stay aligned.
const KEPT_BITS: u32 = 30;
/// The high bits of a range are a counter that wraps within these values, which lie above the addresses of every
/// program.
const GENERATIONS: std::ops::Range<u64> = 1 << (57 - KEPT_BITS)..1 << (63 - KEPT_BITS);

/// Deals out ranges, of which none meets an earlier one before some 2³³ have been dealt.
pub(crate) struct Iovas {
    next_generation: u64,
}

impl Iovas {
    pub const fn starting_at(random: u64) -> Self {
        Self { next_generation: GENERATIONS.start + random % (GENERATIONS.end - GENERATIONS.start) }
    }

    /// The start of a new range for the `length` bytes at `address`, unless they are too many for any.
    pub fn take(&mut self, address: u64, length: u64) -> Option<u64> {
        let kept = address % (1 << KEPT_BITS);
        let count = (kept.checked_add(length)? >> KEPT_BITS) + 1;
        let fits = |first: &u64| first + count <= GENERATIONS.end;
        let first = [self.next_generation, GENERATIONS.start].into_iter().find(fits)?;
        self.next_generation = first + count;
        Some(first << KEPT_BITS | kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_the_low_bits_and_never_meet_even_across_the_wrap() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut iovas = Iovas { next_generation: GENERATIONS.end - 500 };
        let mut ranges = Vec::from_iter((0..1000).map(|_| {
            let (address, length) = (rng.u64(..1 << 47), rng.u64(..3 << 30));
            let start = iovas.take(address, length).unwrap();
            assert_eq!(start % (1 << 30), address % (1 << 30));
            (start, start + length)
        }));
        assert!(!ranges.is_sorted(), "it has not wrapped");
        ranges.sort();
        assert!(ranges.windows(2).all(|pair| pair[0].1 < pair[1].0));
        assert!(ranges[0].0 >= 1 << 57 && ranges[999].1 <= 1 << 63);
    }

    #[test]
    fn a_length_beyond_all_addresses_gets_none() {
        assert_eq!(
            [1 << 63, u64::MAX].map(|length| Iovas::starting_at(0).take(1, length)),
            [None; 2]
        );
    }
}
