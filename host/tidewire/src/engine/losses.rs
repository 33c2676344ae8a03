//! The failures that a close must report, since the application has not seen them.
//!
//! An engine takes every completion at once, so a failure is seen only when its handle shows it.

use super::shard::{Shard, WorkScope, WorkerWork};
use crate::worker::Loss;
use crate::{EndpointId, Error, Failure, Reason};

/// Work that has failed, and whose handle has not shown that yet.
pub(super) struct Unseen {
    /// The work's endpoint, or `None` for a flush of all endpoints.
    endpoint: Option<EndpointId>,
    is_flush: bool,
    failure: Failure,
    number: u64,
}

impl Shard {
    /// Records a failure that no handle has shown yet. Cancels are left out, since the application knows of them.
    #[cold]
    pub fn note_unseen(&mut self, work: WorkerWork, scope: WorkScope, failure: Failure) {
        let (endpoint, is_flush) = (scope.endpoint(), !matches!(scope, WorkScope::Endpoint(_)));
        if failure != Failure::Cancelled {
            let number = self.worker.history().number_failure();
            self.unseen.insert(work, Unseen { endpoint, is_flush, failure, number });
        }
    }

    /// Notes that a handle has shown its failure. That of a flush also covers the failures of all work before it.
    pub fn note_seen(&mut self, work: WorkerWork) {
        if let Some(Unseen { endpoint, is_flush: true, number, .. }) = self.unseen.remove(&work) {
            self.forget_failures(endpoint, number);
        }
    }

    /// Moves a failure to the endpoint's history as its handle is dropped, since now only a flush or a close can
    /// show it.
    #[cold]
    pub fn note_unwatched(&mut self, work: WorkerWork) {
        let Some(Unseen { endpoint, failure, number, .. }) = self.unseen.remove(&work) else {
            return;
        };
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

    /// Forgets the failures whose numbers are below `end`, of one endpoint or of all.
    fn forget_failures(&mut self, endpoint: Option<EndpointId>, end: u64) {
        let is_covered = |other| endpoint.is_none() || endpoint == other;
        self.unseen.retain(|_, unseen| unseen.number >= end || !is_covered(unseen.endpoint));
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

    /// Begins to close every endpoint. Returns those and the ended ones that are remembered, all marked as closed.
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

    /// The first failure of an endpoint that the application has not seen. A failed flush of all endpoints counts
    /// for each of them.
    pub fn loss(&mut self, endpoint: EndpointId) -> Option<Failure> {
        let held =
            self.unseen.values().filter(|unseen| unseen.endpoint.is_none_or(|it| it == endpoint));
        let held = held.min_by_key(|unseen| unseen.number);
        let history = self.worker.history();
        let lost = history.get(endpoint).filter(|record| !record.was_given_up)?.lost;
        lost.or(history.unattributed).map(|loss| loss.first).or(held.map(|unseen| unseen.failure))
    }

    /// Takes the error that a close of an ended endpoint reports. A second call finds none.
    pub fn take_loss(&mut self, endpoint: EndpointId) -> Option<Error> {
        let failure = self.loss(endpoint)?;
        self.acknowledge_failures(endpoint);
        self.unseen.retain(|_, unseen| unseen.endpoint.is_some());
        self.worker.history().unattributed = None;
        let reason = self.worker.history().get(endpoint)?.ending;
        let reason = reason.filter(|reason| !matches!(reason, Reason::Closed | Reason::Incomplete));
        let detail = reason.map(|reason| {
            match self.worker.control.ending(endpoint).and_then(|it| it.detail.as_ref()) {
                Some(detail) => format!("{reason}: {detail}"),
                _ => reason.to_string(),
            }
        });
        Some(Error::Incomplete { failure, detail })
    }
}
