//! Dividing ranks among groups, and items among ranks.

use super::error::{GroupError, Result};
use num_bigint::BigUint;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// Divides `ranks` among groups by their `ratios`, in exact arithmetic.
///
/// Each group gets the floor of its share, and the largest remainders get what is left. Then each
/// empty group takes a rank from the largest. Ties go to the lowest index.
///
/// ```
/// assert_eq!(tidewire::apportion(&[1.0, 0.5, 0.25], 14)?, [8, 4, 2]);
/// # Ok::<(), tidewire::GroupError>(())
/// ```
pub fn apportion(ratios: &[f64], ranks: usize) -> Result<Vec<usize>> {
    check(ratios, ranks).map_err(GroupError::Invalid)?;
    let weights: Vec<_> = ratios.iter().map(|&ratio| exactly(ratio)).collect();
    let total: BigUint = weights.iter().sum();
    let share = |weight: BigUint| {
        let scaled = weight * ranks;
        (usize::try_from(&scaled / &total).expect("a share is at most all"), scaled % &total)
    };
    let (mut counts, remainders): (Vec<_>, Vec<_>) = weights.into_iter().map(share).unzip();

    let mut order: Vec<_> = (0..counts.len()).collect();
    order.sort_by_key(|&group| Reverse(&remainders[group]));
    let left = ranks - counts.iter().sum::<usize>();
    order[..left].iter().for_each(|&group| counts[group] += 1);

    let mut largest: BinaryHeap<_> = counts.iter().copied().zip((0..).map(Reverse)).collect();
    for group in 0..counts.len() {
        if counts[group] == 0 {
            let (count, Reverse(giver)) = &mut *largest.peek_mut().expect("there is a group");
            *count -= 1;
            (counts[*giver], counts[group]) = (*count, 1);
        }
    }
    Ok(counts)
}

fn check(ratios: &[f64], ranks: usize) -> std::result::Result<(), String> {
    match ratios.iter().position(|ratio| !(ratio.is_finite() && *ratio > 0.0)) {
        Some(group) => Err(format!(
            "the ratio of group {group} is {}, but must be finite and above 0",
            ratios[group]
        )),
        None if ratios.is_empty() => Err("there are no groups to give ranks to".into()),
        None if ranks < ratios.len() => {
            Err(format!("{} groups need a rank each, and there are {ranks}", ratios.len()))
        }
        None => Ok(()),
    }
}

/// A positive `f64` as a whole multiple of the smallest positive one.
fn exactly(ratio: f64) -> BigUint {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    let (exponent, fraction) =
        (ratio.to_bits() >> FRACTION_BITS, ratio.to_bits() % (1 << FRACTION_BITS));
    match exponent {
        0 => fraction.into(),
        _ => BigUint::from(fraction | 1 << FRACTION_BITS) << (exponent - 1),
    }
}

/// The items that one of `ranks` owns, when they divide `items` evenly and in order.
pub fn partition(items: usize, ranks: usize, rank: usize) -> Result<Range<usize>> {
    if rank >= ranks {
        return Err(GroupError::Invalid(format!("there is no rank {rank} among {ranks}")));
    }
    let start = |rank: usize| (rank as u128 * items as u128 / ranks as u128) as usize;
    Ok(start(rank)..start(rank + 1))
}

/// A run of elements that a reader takes from one writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The writer's index among those who own items.
    pub writer: usize,
    /// Where the run starts among the writer's elements.
    pub remote_offset: usize,
    /// Where the run starts among the reader's elements.
    pub local_offset: usize,
    /// The number of elements.
    pub count: usize,
}

/// Where the `wanted` items come from, in their order. `owned` has each writer's items, and `sizes`
/// the number of elements in each item.
pub fn overlap(
    owned: &[Range<usize>],
    sizes: &[usize],
    wanted: Range<usize>,
) -> Result<Vec<Segment>> {
    let segments = || {
        owned.iter().chain([&wanted]).try_for_each(|range| check_items(range, sizes.len()))?;
        let starts = starts(sizes)?;
        let segment = |(writer, items): (usize, Range<usize>)| Segment {
            writer,
            remote_offset: starts[items.start] - starts[owned[writer].start],
            local_offset: starts[items.start] - starts[wanted.start],
            count: starts[items.end] - starts[items.start],
        };
        let runs = Owners::new(owned, |writer| writer)?.cover(&wanted)?;
        Ok(runs.into_iter().map(segment).filter(|segment| segment.count > 0).collect())
    };
    segments().map_err(GroupError::Invalid)
}

pub(crate) fn check_items(range: &Range<usize>, items: usize) -> std::result::Result<(), String> {
    let is_inside = range.start <= range.end && range.end <= items;
    is_inside.then_some(()).ok_or_else(|| format!("{range:?} is no range of the {items} items"))
}

/// The first element of each item, and the number of all.
pub(crate) fn starts(sizes: &[usize]) -> std::result::Result<Vec<usize>, String> {
    let mut starts = vec![0_usize];
    for (item, &size) in sizes.iter().enumerate() {
        starts.push(starts[item].checked_add(size).ok_or("the items have too many elements")?);
    }
    Ok(starts)
}

/// Writers with their items, sorted by item. No item has two writers.
pub(crate) struct Owners(Vec<(usize, Range<usize>)>);

impl Owners {
    /// `name` gives the number by which an error calls a writer.
    pub fn new(
        owned: &[Range<usize>],
        name: impl Fn(usize) -> usize,
    ) -> std::result::Result<Self, String> {
        let mut owners: Vec<_> =
            owned.iter().cloned().enumerate().filter(|(_, items)| !items.is_empty()).collect();
        owners.sort_by_key(|(_, items)| items.start);
        match owners.windows(2).find(|pair| pair[1].1.start < pair[0].1.end) {
            Some([(one, _), (other, items)]) => {
                let (one, other) = (name(*one), name(*other));
                Err(format!("ranks {one} and {other} both write item {}", items.start))
            }
            _ => Ok(Self(owners)),
        }
    }

    /// The writers of the wanted items, each with those that it has.
    pub fn cover(
        &self,
        wanted: &Range<usize>,
    ) -> std::result::Result<Vec<(usize, Range<usize>)>, String> {
        let (mut runs, mut next) = (Vec::new(), wanted.start);
        let mut owners = self.0[self.0.partition_point(|(_, items)| items.end <= next)..].iter();
        while next < wanted.end {
            let owner = owners.next().filter(|(_, items)| items.start <= next);
            let (writer, items) = owner.ok_or_else(|| format!("no rank writes item {next}"))?;
            runs.push((*writer, next..items.end.min(wanted.end)));
            next = items.end;
        }
        Ok(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_go_to_the_largest_remainders_and_no_group_is_empty() {
        let cases: [(&[f64], &[usize]); 9] = [
            (&[1.0, 1.0, 1.0], &[4, 3, 3]),
            (&[1.0, 0.5, 0.25], &[8, 4, 2]),
            (&[0.25, 0.5, 1.0], &[2, 4, 8]),
            (&[10.0, 0.01], &[2, 1]),
            (&[100.0, 0.001, 0.001, 0.001], &[4, 1, 1, 1]),
            (&[1.0, 2.0, 3.0], &[1, 1, 1]),
            (&[1.0, 0.25, 0.25], &[6, 1, 1]),
            (&[f64::MAX, f64::MAX, 5e-324], &[2, 3, 1]),
            (&[f64::MIN_POSITIVE, f64::MIN_POSITIVE / 2.0], &[6, 3]),
        ];
        for (ratios, counts) in cases {
            assert_eq!(apportion(ratios, counts.iter().sum()).unwrap(), counts, "{ratios:?}");
        }
        assert_eq!(apportion(&[1.0; 2], usize::MAX).unwrap(), [1 << 63, (1 << 63) - 1]);
    }

    #[test]
    fn every_rank_is_given_out_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let ratios: Vec<_> =
                (0..random.usize(1..9)).map(|_| (random.f64() * 20.0 - 10.0).exp()).collect();
            let ranks = ratios.len() + random.usize(..30);
            let counts = apportion(&ratios, ranks).unwrap();
            assert!(counts.iter().sum::<usize>() == ranks && !counts.contains(&0), "{ratios:?}");
        }
    }

    #[test]
    fn ratios_that_cannot_be_served_are_refused() {
        let refusal = |ratios: &[f64], ranks| apportion(ratios, ranks).unwrap_err().to_string();
        assert!(refusal(&[], 3).contains("no groups"));
        assert!(refusal(&[1.0], 0).contains("there are 0"));
        assert!(refusal(&[1.0; 3], 2).contains("3 groups"));
        for ratio in [0.0, -0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert!(refusal(&[1.0, ratio], 4).contains("group 1"), "{ratio}");
        }
    }

    #[test]
    fn a_partition_loses_no_item() {
        for (items, ranks) in [(15, 11), (2, 5), (0, 1), (usize::MAX, 7)] {
            let end = (0..ranks).fold(0, |next, rank| {
                let own = partition(items, ranks, rank).unwrap();
                assert!(own.start == next && own.len().abs_diff(items / ranks) <= 1);
                own.end
            });
            assert_eq!(end, items);
        }
        assert_eq!(partition(10, 4, 1).unwrap(), 2..5);
        assert!(partition(3, 0, 0).is_err() && partition(3, 2, 2).is_err());
    }

    #[test]
    fn segments_follow_the_writers_and_the_sizes_of_items() {
        let map = |owned: &[Range<usize>], sizes: &[usize], wanted| -> Vec<_> {
            let segments = overlap(owned, sizes, wanted).unwrap().into_iter();
            segments.map(|it| (it.writer, it.remote_offset, it.local_offset, it.count)).collect()
        };
        let (ones, uneven) = (&[1; 10], &[1, 2, 3, 1, 2]);
        assert_eq!(map(&[0..2, 2..4], &[2; 4], 2..4), [(1, 0, 0, 4)]);
        assert_eq!(map(&[0..5, 5..10], ones, 4..6), [(0, 4, 0, 1), (1, 0, 1, 1)]);
        assert_eq!(map(&[0..5, 5..10], ones, 7..10), [(1, 2, 0, 3)]);
        assert_eq!(map(&[0..2, 2..5, 5..7, 7..10], ones, 0..5), [(0, 0, 0, 2), (1, 0, 2, 3)]);
        assert_eq!(map(&[0..3, 3..5], uneven, 1..3), [(0, 1, 0, 5)]);
        assert_eq!(map(&[0..2, 2..5], uneven, 1..3), [(0, 1, 0, 2), (1, 0, 2, 3)]);
        assert_eq!(map(&[2..5, 1..1, 0..2], uneven, 1..3), [(2, 1, 0, 2), (0, 0, 2, 3)]);
    }

    #[test]
    fn items_with_no_writer_or_two_are_named() {
        let refusal = |owned: &[Range<usize>], wanted| {
            overlap(owned, &[1; 6], wanted).unwrap_err().to_string()
        };
        assert_eq!(refusal(&[0..2, 3..6], 1..5), "no rank writes item 2");
        assert_eq!(refusal(&[0..2, 2..4], 1..5), "no rank writes item 4");
        assert_eq!(refusal(&[0..4, 3..6], 0..1), "ranks 0 and 1 both write item 3");
        assert_eq!(refusal(&[0..3, 3..6], 4..7), "4..7 is no range of the 6 items");
    }
}
