//! The failures that a close must report, since the application has not seen them.
//!
//! An engine takes every completion at once, so a failure is seen only when its handle shows it.

use super::shard::{Scope, Shard, Work};
use crate::history::Loss;
use crate::{EndpointId, Error, Failure, Reason};

/// Work that has failed, and whose handle has not shown that yet.
pub(super) struct Unseen {
    work: Work,
    /// `None` for a flush of all.
    endpoint: Option<EndpointId>,
    is_flush: bool,
    failure: Failure,
    number: u64,
}

impl Shard {
    /// The application knows of its own cancels.
    #[cold]
    pub fn note_unseen(&mut self, work: Work, scope: Scope, failure: Failure) {
        let (endpoint, is_flush) = match scope {
            Scope::Endpoint(endpoint) => (Some(endpoint), false),
            Scope::Flush(endpoint) => (Some(endpoint), true),
            Scope::FlushAll => (None, true),
        };
        if failure != Failure::Cancelled {
            let number = self.worker.history().number_failure();
            self.unseen.push(Unseen { work, endpoint, is_flush, failure, number });
        }
    }

    /// A flush speaks for the work that has ended before it.
    pub fn note_seen(&mut self, work: Work) {
        let Some(at) = self.unseen.iter().position(|unseen| unseen.work == work) else { return };
        let Unseen { endpoint, is_flush, number, .. } = self.unseen.remove(at);
        if is_flush {
            self.forget_failures(endpoint, number);
        }
    }

    /// The handle is gone, so only a flush or a close can show the failure.
    #[cold]
    pub fn note_unwatched(&mut self, work: Work) {
        let Some(at) = self.unseen.iter().position(|unseen| unseen.work == work) else { return };
        let Unseen { endpoint, failure, number, .. } = self.unseen.remove(at);
        let history = self.worker.history();
        let loss = match endpoint {
            Some(endpoint) => history.get(endpoint).map(|record| &mut record.lost),
            None => Some(&mut history.unattributed),
        };
        loss.into_iter().for_each(|loss| Loss::add(loss, failure, number));
    }

    pub fn acknowledge_failures(&mut self, endpoint: EndpointId) {
        self.forget_failures(Some(endpoint), u64::MAX);
    }

    /// Forgets those of an endpoint, or of all, whose numbers are below `end`.
    fn forget_failures(&mut self, endpoint: Option<EndpointId>, end: u64) {
        let is_covered = |other| endpoint.is_none() || endpoint == other;
        self.unseen.retain(|unseen| unseen.number >= end || !is_covered(unseen.endpoint));
        let forget = |loss: &mut Option<Loss>| _ = loss.take_if(|loss| loss.newest < end);
        let history = self.worker.history();
        match endpoint {
            Some(endpoint) => history.get(endpoint).into_iter().for_each(|it| forget(&mut it.lost)),
            None => {
                history.iter().for_each(|(_, record)| forget(&mut record.lost));
                forget(&mut history.unattributed);
            }
        }
    }

    /// Begins to close every endpoint. Returns all that are remembered, as if each had been closed.
    pub fn close_all(&mut self) -> Vec<EndpointId> {
        for endpoint in self.worker.control.endpoints() {
            _ = self.worker.close(endpoint);
        }
        let records = self.worker.history().iter();
        Vec::from_iter(records.map(|(endpoint, record)| {
            record.was_closed = true;
            endpoint
        }))
    }

    /// The first failure of an endpoint that the application has not seen. That of a flush of all may be
    /// any endpoint's.
    pub fn loss(&mut self, endpoint: EndpointId) -> Option<Failure> {
        let held =
            self.unseen.iter().find(|unseen| unseen.endpoint.is_none_or(|it| it == endpoint));
        let history = self.worker.history();
        let lost = history.get(endpoint).filter(|record| !record.was_given_up)?.lost;
        lost.or(history.unattributed).map(|loss| loss.first).or(held.map(|unseen| unseen.failure))
    }

    /// What a close of an endpoint that has ended fails with, once.
    pub fn take_loss(&mut self, endpoint: EndpointId) -> Option<Error> {
        let failure = self.loss(endpoint)?;
        self.acknowledge_failures(endpoint);
        self.unseen.retain(|unseen| unseen.endpoint.is_some());
        self.worker.history().unattributed = None;
        let reason = self.worker.history().get(endpoint)?.ending;
        let reason = reason.filter(|reason| !matches!(reason, Reason::Closed | Reason::Incomplete));
        let detail = reason.map(|reason| match self.worker.control.ending(endpoint) {
            Some(Error::Connect { detail: Some(detail), .. }) => format!("{reason}: {detail}"),
            _ => reason.to_string(),
        });
        Some(Error::Incomplete { failure, detail })
    }
}
