//! The guarantees, each as a function of a finished run's [`History`].

/// Returns a complaint unless the condition holds.
macro_rules! demand {
    ($condition:expr, $($complaint:tt)+) => {
        if !$condition {
            return Err(format!($($complaint)+));
        }
    };
}

mod atomic;
mod batch;
mod cancel;
mod causes;
mod data;
mod flag;
mod flush;
mod honest;
mod once;
mod order;
mod quiet;
mod revoked;
mod timely;
mod twice;
mod visible;

use crate::history::History;
use crate::rule::{Rule, Violation};

type Verdict = Result<(), String>;
type Checker = fn(&History) -> Verdict;

const CHECKERS: [(Rule, Checker); 14] = [
    (Rule::Once, once::check),
    (Rule::NoFlagWithoutData, flag::check),
    (Rule::Order, order::check),
    (Rule::Visible, visible::check),
    (Rule::Quiet, quiet::check),
    (Rule::NeverTwice, twice::check),
    (Rule::Atomic, atomic::check),
    (Rule::Data, data::check),
    (Rule::Revoked, revoked::check),
    (Rule::Timely, timely::check),
    (Rule::Cancel, cancel::check),
    (Rule::Honest, batch::check),
    (Rule::Honest, honest::check),
    (Rule::Honest, flush::check),
];

/// Judges a run in which nothing is left to happen.
pub(crate) fn all(history: &History) -> Result<(), Violation> {
    history.complaint.clone().map_or(Ok(()), Err)?;
    CHECKERS
        .into_iter()
        .filter(|&(rule, _)| !history.hostile || rule == Rule::Once)
        .try_for_each(|(rule, check)| check(history).map_err(|what| Violation { rule, what }))
}
