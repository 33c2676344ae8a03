//! Which pairs are measured at the same time.

/// The sender's rank and the receiver's.
pub type Pair = (usize, usize);

/// Every ordered pair once, in steps in which no rank is in two pairs. It is a round-robin tournament by the circle
/// method, with each round played in both directions.
pub fn all_pairs(ranks: &[usize]) -> impl Iterator<Item = Vec<Pair>> {
    // With an odd number of ranks, one sits out in each round.
    let circle = ranks.len().next_multiple_of(2).saturating_sub(1);
    let round = move |round: usize| {
        let across =
            (1..=circle / 2).map(|gap| ((round + gap) % circle, (round + circle - gap) % circle));
        let places = across.chain([(round, circle)]);
        Vec::from_iter(places.filter_map(|(from, to)| Some((*ranks.get(from)?, *ranks.get(to)?))))
    };
    let both_ways = |pairs: Vec<Pair>| {
        let back = pairs.iter().map(|&(from, to)| (to, from)).collect();
        [pairs, back]
    };
    (0..circle).map(round).flat_map(both_ways)
}

/// The same for any pairs.
pub fn disjoint(mut pairs: Vec<Pair>) -> impl Iterator<Item = Vec<Pair>> {
    std::iter::from_fn(move || {
        let mut busy = std::collections::HashSet::new();
        let is_free = |&mut (from, to): &mut Pair| {
            !busy.contains(&from) && !busy.contains(&to) && busy.insert(from) && busy.insert(to)
        };
        Some(Vec::from_iter(pairs.extract_if(.., is_free))).filter(|step| !step.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// The pairs of all steps in order, if no step has a rank twice.
    fn checked(steps: &[Vec<Pair>]) -> Vec<Pair> {
        for step in steps {
            let busy = BTreeSet::from_iter(step.iter().flat_map(|&(from, to)| [from, to]));
            assert_eq!(busy.len(), 2 * step.len(), "{step:?}");
        }
        let mut pairs = steps.concat();
        pairs.sort_unstable();
        pairs
    }

    #[test]
    fn each_ordered_pair_comes_once_and_no_rank_twice_in_a_step() {
        for count in 0..20_usize {
            let ranks = Vec::from_iter((0..count).map(|index| 3 * index));
            let every = ranks.iter().flat_map(|&from| ranks.iter().map(move |&to| (from, to)));
            let every = Vec::from_iter(every.filter(|(from, to)| from != to));
            let steps = Vec::from_iter(all_pairs(&ranks));
            assert_eq!(checked(&steps), every);
            assert_eq!(steps.len(), 2 * count.next_multiple_of(2).saturating_sub(1));
            assert_eq!(checked(&Vec::from_iter(disjoint(every.clone()))), every);
        }
    }
}
