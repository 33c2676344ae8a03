//! Which peer has imported each remote region. A peer refuses another's, since its own fences and flushes
//! would not cover that work.

use crate::{EndpointId, Refusal, RemoteId, Result, Worker};

/// The endpoint that imported each remote region, indexed by the region's slot.
#[derive(Default)]
pub(super) struct Importers(Vec<EndpointId>);

impl Importers {
    pub fn note(&mut self, remote: RemoteId, endpoint: EndpointId) {
        self.0.resize(self.0.len().max(remote.slot() + 1), endpoint);
        self.0[remote.slot()] = endpoint;
    }

    /// Refuses a remote region that another endpoint has imported. A stale id may pass, since the worker refuses it.
    #[inline(always)]
    pub fn check(&self, worker: &Worker, remote: RemoteId, endpoint: EndpointId) -> Result<()> {
        match self.0.get(remote.slot()) {
            Some(&importer) if importer == endpoint => Ok(()),
            _ => Err(refusal(worker, remote).into()),
        }
    }
}

#[cold]
#[inline(never)]
fn refusal(worker: &Worker, remote: RemoteId) -> Refusal {
    let foreign = Refusal::Invalid("the remote region was imported from another peer");
    worker.core.remote_info(remote).err().unwrap_or(foreign)
}
