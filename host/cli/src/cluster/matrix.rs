//! The verdict on each pair of hosts, on each rail.

use super::results::{Measurement, Results, TrafficPattern};
use super::schedule::Pair;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Good(f64),
    /// It has missed a threshold, or lies too far from what is typical.
    Slow(f64),
    Failed(String),
}

impl Cell {
    pub const fn figure(&self) -> Option<f64> {
        if let Self::Good(figure) | Self::Slow(figure) = *self { Some(figure) } else { None }
    }

    pub const fn is_good(&self) -> bool {
        matches!(self, Self::Good(_))
    }
}

#[derive(Default)]
pub struct RailMatrix {
    /// A pair that was measured twice has its better figure, unless it has failed once.
    pub cells: BTreeMap<Pair, Cell>,
    /// The figure that the best quarter of the pairs reach, which a few bad hosts do not move.
    pub typical: Option<f64>,
    /// Whether that is itself too far from the best rail's.
    pub lags: bool,
    /// The pairs that were slow at first, and good when they were measured again.
    pub recovered: Vec<Pair>,
}

impl RailMatrix {
    /// The rate at the target of an incast.
    pub fn sum(&self) -> f64 {
        self.cells.values().filter_map(Cell::figure).sum()
    }
}

pub struct Matrix {
    pub rails: Vec<RailMatrix>,
    /// The typical figure of the best rail.
    pub best: Option<f64>,
}

impl Matrix {
    pub fn new(results: &Results) -> Self {
        let by_speed =
            |one: &f64, other: &f64| results.speed(*one).total_cmp(&results.speed(*other));
        let is_far = |figure: f64, typical: Option<f64>| {
            typical.is_some_and(|it| results.speed(figure) < results.slow_below * results.speed(it))
        };
        let on_rail = |rail| results.measurements.iter().filter(move |it| it.rail == rail);
        let typical = |rail| {
            let rows = on_rail(rail).filter(|it| !it.is_repeat).flat_map(|it| &it.outcome);
            let mut figures =
                Vec::from_iter(rows.filter(|it| it.verified).map(|it| results.figure(it)));
            figures.sort_by(by_speed);
            figures.get(figures.len() * 3 / 4).copied()
        };
        let typicals = Vec::from_iter((0..results.rails.len()).map(typical));
        let best = typicals.iter().flatten().copied().max_by(by_speed);

        let judge = |(index, typical): (usize, Option<f64>)| {
            let lags = typical.is_some_and(|typical| is_far(typical, best));
            let mut rail = RailMatrix { typical, lags, ..RailMatrix::default() };
            for &Measurement { from, to, ref outcome, .. } in on_rail(index) {
                let cell = match outcome {
                    // The end of a host says nothing of the links to it.
                    Err(_) if !results.are_present((from, to)) => continue,
                    Err(error) => Cell::Failed(error.clone()),
                    Ok(row) if !row.verified => Cell::Failed("wrong bytes have arrived".into()),
                    Ok(row) => {
                        // In an incast, the least rate is for the sum.
                        let rate = if results.pattern == TrafficPattern::AllPairs {
                            row.gbit_per_s
                        } else {
                            f64::MAX
                        };
                        let figure = results.figure(row);
                        let is_slow = results.thresholds.judge_at(row, rate) == Some(false)
                            || is_far(figure, if lags { best } else { typical });
                        if is_slow { Cell::Slow(figure) } else { Cell::Good(figure) }
                    }
                };
                let cell = match (rail.cells.remove(&(from, to)), cell) {
                    (Some(Cell::Slow(old)), Cell::Slow(new)) => {
                        Cell::Slow(std::cmp::max_by(old, new, by_speed))
                    }
                    (Some(Cell::Slow(_)), good @ Cell::Good(_)) => {
                        rail.recovered.push((from, to));
                        good
                    }
                    (Some(old @ Cell::Good(_)), Cell::Slow(_)) => old,
                    (_, new) => new,
                };
                rail.cells.insert((from, to), cell);
            }
            rail
        };
        Self { rails: typicals.into_iter().enumerate().map(judge).collect(), best }
    }
}
