//! How the last endpoints have ended, for those who still name them.

use crate::{EndpointCounters, EndpointId, EndpointInfo, Error, Reason};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::net::SocketAddr;

const ENDINGS_MAX: usize = 4096;

pub(crate) struct Ending {
    pub(super) peer: SocketAddr,
    pub(super) is_outgoing: bool,
    pub(super) reason: Reason,
    pub detail: Option<String>,
    pub(super) is_about_key: bool,
    pub info: EndpointInfo,
    pub counters: EndpointCounters,
}

impl Ending {
    /// The error for a call that has waited for this endpoint.
    pub fn error(&self) -> Error {
        let Self { peer, reason, .. } = *self;
        match self.detail.clone() {
            detail if !self.is_outgoing => Error::Disconnected { reason, detail },
            Some(detail) if self.is_about_key => Error::Token { peer, detail },
            detail => Error::Connect { peer, reason, detail },
        }
    }
}

#[derive(Default)]
pub(super) struct Endings {
    by_endpoint: FxHashMap<EndpointId, Ending>,
    oldest_first: VecDeque<EndpointId>,
}

impl Endings {
    pub fn get(&self, endpoint: EndpointId) -> Option<&Ending> {
        self.by_endpoint.get(&endpoint)
    }

    pub fn insert(&mut self, endpoint: EndpointId, ending: Ending) {
        if self.oldest_first.len() == ENDINGS_MAX {
            self.oldest_first.pop_front().and_then(|oldest| self.by_endpoint.remove(&oldest));
        }
        self.oldest_first.push_back(endpoint);
        self.by_endpoint.insert(endpoint, ending);
    }
}
