//! Peers' regions.

use crate::engine::peer::PeerState;
use crate::runtime::deferred::lock;
use crate::runtime::errors::{OrRaise, StaleError, unless_gone};
use crate::runtime::fork::ProcessLocal;
use pyo3::prelude::*;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tidewire::RemoteId;

/// A peer's region, from `Peer.import_region`. It serves only with that peer.
///
/// Dropping or closing it gives its slot back, once no work uses it. So does the end of a `with`
/// block.
#[pyclass(frozen, module = "tidewire")]
pub struct RemoteRegion {
    peer_state: ProcessLocal<PeerState>,
    id: RemoteId,
    is_closed: AtomicBool,
}

impl RemoteRegion {
    pub fn import(
        peer_state: &PeerState,
        import: impl FnOnce() -> PyResult<RemoteId>,
    ) -> PyResult<Self> {
        lock(&peer_state.engine_state.unreleased)
            .retain(|(peer, id)| unless_gone(peer.release(*id)).is_err());
        let id = import()?;
        Ok(Self {
            peer_state: ProcessLocal::new(peer_state.clone()),
            id,
            is_closed: AtomicBool::new(false),
        })
    }

    fn range(&self) -> PyResult<Range<u64>> {
        self.peer_state.get()?.peer.remote_range(self.id()?).or_raise()
    }

    pub fn id(&self) -> PyResult<RemoteId> {
        self.peer_state.get()?;
        let id = (!self.is_closed.load(Relaxed)).then_some(self.id);
        id.ok_or_else(|| StaleError::new_err("the remote region is closed"))
    }
}

#[pymethods]
impl RemoteRegion {
    /// The address of its first byte at the peer.
    #[getter]
    fn address(&self) -> PyResult<u64> {
        Ok(self.range()?.start)
    }

    /// Its length in bytes.
    #[getter]
    fn length(&self) -> PyResult<u64> {
        self.range().map(|range| range.end - range.start)
    }

    /// Forget it. Work that uses it goes on.
    fn close(&self) {
        if let Some(PeerState { peer, engine_state }) = self.peer_state.here()
            && !self.is_closed.swap(true, Relaxed)
            && unless_gone(peer.release(self.id)).is_err()
        {
            lock(&engine_state.unreleased).push((peer.clone(), self.id));
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: Py<PyAny>) {
        self.close();
    }
}

impl Drop for RemoteRegion {
    fn drop(&mut self) {
        self.close();
    }
}
