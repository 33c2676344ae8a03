//! An engine's counters as OpenMetrics text.

mod http;
mod samples;

pub(super) use http::serve;

use super::Engine;
use super::shard::SharedWorker;
use crate::RailInfo;
use prometheus_client::encoding::text;
use samples::Samples;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What is needed to read an engine's metrics. Unlike a clone of the engine, it does not keep the engine running.
pub(super) struct MetricsSource {
    /// The engine's number in its process, from 0.
    number: usize,
    workers: Vec<Arc<SharedWorker>>,
    rails: Vec<RailInfo>,
}

impl MetricsSource {
    pub fn new(workers: &[Arc<SharedWorker>], rails: &[RailInfo]) -> Arc<Self> {
        static ENGINES: AtomicUsize = AtomicUsize::new(0);
        Arc::new(Self {
            number: ENGINES.fetch_add(1, Relaxed),
            workers: workers.into(),
            rails: rails.into(),
        })
    }

    fn read(&self, samples: &mut Samples) {
        for shared in &self.workers {
            shared.inspect(|shard| samples.add(self.number, &self.rails, shard));
        }
    }
}

/// Metrics.
impl Engine {
    /// Its metrics as OpenMetrics text. The setting [`metrics`](crate::Builder::metrics) serves them over HTTP.
    pub fn metrics(&self) -> String {
        let mut samples = Samples::default();
        self.inner.metrics_source.read(&mut samples);
        samples.encode(text::encode)
    }
}
