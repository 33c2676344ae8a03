//! What must be known of an endpoint after it has ended: what was lost with it, and how it could
//! reach this side's memory.

use crate::{EndpointId, Failure, Reason, Route};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// So many of the endpoints that have ended are remembered.
const ENDED_MAX: usize = 4096;

/// Failures that only a close can tell the application of.
#[derive(Clone, Copy)]
pub(crate) struct Loss {
    pub first: Failure,
    /// The [number](History::number_failure) of the newest.
    pub newest: u64,
}

impl Loss {
    pub fn add(loss: &mut Option<Self>, failure: Failure, number: u64) {
        let loss = loss.get_or_insert(Self { first: failure, newest: number });
        loss.newest = loss.newest.max(number);
    }
}

#[derive(Default)]
pub(crate) struct PeerHistory {
    /// Whether the peer has connected through shm, or through a driver that is not known.
    pub may_map: bool,
    /// Its driver, its first rail and all of its rails, from when it was connected.
    pub route: Option<Route>,
    pub rail: u16,
    pub rails: u32,
    /// Whether the application has asked for a graceful close.
    pub was_closed: bool,
    /// Whether the application has ended the endpoint by force instead, and so knows that work may have failed.
    pub was_given_up: bool,
    pub lost: Option<Loss>,
    pub ending: Option<Reason>,
}

pub(crate) struct History<Id = EndpointId> {
    records: FxHashMap<Id, PeerHistory>,
    /// The endpoints that have ended, oldest first.
    ended: VecDeque<Id>,
    has_forgotten: bool,
    /// One endpoint older than those, which is remembered so that the engine's close can report its loss.
    kept: Option<Id>,
    /// The failures of flushes of all endpoints whose handles were dropped unseen. They belong to no one endpoint.
    pub unattributed: Option<Loss>,
    failures: u64,
}

impl<Id> Default for History<Id> {
    fn default() -> Self {
        let (records, ended) = Default::default();
        Self { records, ended, has_forgotten: false, kept: None, unattributed: None, failures: 0 }
    }
}

impl<Id: Copy + Eq + std::hash::Hash> History<Id> {
    /// The record of an endpoint that has not ended.
    pub fn entry(&mut self, endpoint: Id) -> &mut PeerHistory {
        self.records.entry(endpoint).or_default()
    }

    pub fn get(&mut self, endpoint: Id) -> Option<&mut PeerHistory> {
        self.records.get_mut(&endpoint)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (Id, &mut PeerHistory)> {
        self.records.iter_mut().map(|(&endpoint, record)| (endpoint, record))
    }

    /// Whether an endpoint with no record may have been this worker's all the same.
    pub const fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    /// A number for a failure that has just become known, which is above all before it.
    pub const fn number_failure(&mut self) -> u64 {
        self.failures += 1;
        self.failures
    }

    pub fn note_loss(&mut self, endpoint: Id, failure: Failure) {
        let number = self.number_failure();
        Loss::add(&mut self.entry(endpoint).lost, failure, number);
    }

    pub fn note_end(&mut self, endpoint: Id, reason: Reason) {
        let record = self.entry(endpoint);
        record.ending = Some(reason);
        record.was_given_up =
            !record.was_closed && matches!(reason, Reason::Aborted | Reason::Revoked);
        self.ended.push_back(endpoint);
        if self.ended.len() > ENDED_MAX
            && let Some(oldest) = self.ended.pop_front()
        {
            let has_loss = |endpoint| {
                self.records.get(&endpoint).is_some_and(|it| it.lost.is_some() && !it.was_given_up)
            };
            let replaces_kept = has_loss(oldest) && !self.kept.is_some_and(has_loss);
            if let Some(forgotten) =
                if replaces_kept { self.kept.replace(oldest) } else { Some(oldest) }
            {
                self.records.remove(&forgotten);
                self.has_forgotten = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_endpoint_with_a_loss_outlasts_all_later_ones() {
        let mut history = History::default();
        for endpoint in 0..2 * ENDED_MAX {
            if [3, 5].contains(&endpoint) {
                history.note_loss(endpoint, Failure::WrongKey);
            }
            history.note_end(endpoint, Reason::PeerClosed);
        }
        let lost = history.iter().filter_map(|(endpoint, record)| record.lost.map(|_| endpoint));
        assert_eq!(Vec::from_iter(lost), [3]);
        assert_eq!(history.iter().count(), ENDED_MAX + 1);
    }
}
