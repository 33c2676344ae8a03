//! Which metrics there are, and their values at one moment.

use crate::RailInfo;
use crate::engine::shard::Shard;
use crate::engine::statistics::BUCKETS_US;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::fmt;

type Labels = Vec<(&'static str, String)>;

/// The name, the kind and the help of a metric.
#[derive(Clone, Copy, Debug)]
struct Metric(&'static str, MetricType, &'static str);

const OPERATIONS: Metric = Metric(
    "operations",
    Counter,
    "Puts, gets and atomics that were posted. Each slice and each retry counts.",
);
const BYTES: Metric =
    Metric("posted_bytes", Counter, "The bytes of the operations that were posted.");
const SERVED_OPERATIONS: Metric =
    Metric("served_operations", Counter, "Pieces of peers' operations that the CPU has served.");
const SERVED_BYTES: Metric =
    Metric("served_bytes", Counter, "The bytes of peers' operations that the CPU has served.");
const RETRIES: Metric =
    Metric("retries", Counter, "Pieces of work that were queued again after their lane was lost.");
const FAILOVERS: Metric =
    Metric("failovers", Counter, "Lanes that were replaced after a fault of the transport.");
const FAILURES: Metric = Metric(
    "failures",
    Counter,
    "Requests and batches that have failed, by the first rail of their peer.",
);
const LANE_FAILURES: Metric = Metric("lane_failures", Counter, "Lanes that have failed.");
const LANES: Metric = Metric("lanes", Gauge, "The lanes that a rail has.");
const PEERS: Metric = Metric("peers", Gauge, "Connected peers, by their first rail.");
const IN_FLIGHT_BYTES: Metric =
    Metric("in_flight_bytes", Gauge, "The bytes of the slices that are posted on a rail.");
const QUEUE_DEPTH: Metric =
    Metric("queue_depth", Gauge, "The requests, batches, tasks and slices that the engine holds.");
const PENDING_BYTES: Metric =
    Metric("pending_task_bytes", Gauge, "The bytes of the tasks that have not ended.");
const UNREAD_BYTES: Metric = Metric(
    "unread_notification_bytes",
    Gauge,
    "The bytes of the notifications that have not been read.",
);
const BATCH_TIMES: Metric = Metric(
    "batch_duration_seconds",
    Histogram,
    "From the submission of a batch to its end, by the first rail of its peer.",
);

/// The sums over progress threads. A series has one number, or a histogram's sum in microseconds and its buckets.
#[derive(Debug, Default)]
pub(super) struct Samples(BTreeMap<&'static str, (Metric, BTreeMap<Labels, Vec<u64>>)>);

impl Samples {
    pub fn add(
        &mut self,
        engine: usize,
        rails: &[RailInfo],
        Shard { worker, statistics, .. }: &mut Shard,
    ) {
        let with = |labels: &Labels, name, value| [labels.clone(), vec![(name, value)]].concat();
        let (engine, load) = (vec![("engine", engine.to_string())], worker.core.load());
        let queues = [
            ("requests", load.requests),
            ("batches", load.batches),
            ("tasks", load.tasks),
            ("slices", load.slices),
        ];
        for (queue, depth) in queues {
            self.count(QUEUE_DEPTH, &with(&engine, "queue", queue.into()), &[depth.into()]);
        }
        self.count(PENDING_BYTES, &engine, &[load.task_bytes]);
        self.count(UNREAD_BYTES, &engine, &[worker.unread.unread_bytes() as u64]);

        let mut peers = vec![0; rails.len()];
        let infos =
            worker.control.endpoints().into_iter().filter_map(|it| worker.endpoint_info(it).ok());
        infos.filter(|info| info.connected).for_each(|info| peers[usize::from(info.rail)] += 1);
        for (number, (rail, statistics)) in rails.iter().zip(&statistics.0).enumerate() {
            let mut labels = engine.clone();
            labels.extend([("rail", number.to_string()), ("driver", rail.driver.to_string())]);
            labels.extend(rail.device.clone().map(|device| ("device", device)));
            let counters = worker.rail_counters(number).unwrap_or_default();
            for (metric, value) in [
                (OPERATIONS, counters.traffic.operations),
                (BYTES, counters.traffic.bytes),
                (SERVED_OPERATIONS, counters.traffic.served_operations),
                (SERVED_BYTES, counters.traffic.served_bytes),
                (RETRIES, counters.traffic.retries),
                (FAILOVERS, counters.traffic.failovers),
                (LANES, counters.lanes.into()),
                (PEERS, peers[number]),
                (IN_FLIGHT_BYTES, counters.posted_bytes),
            ] {
                self.count(metric, &labels, &[value]);
            }
            self.count(
                BATCH_TIMES,
                &labels,
                &[&[statistics.batches_us][..], &statistics.batches].concat(),
            );
            for (failure, count) in &statistics.failures {
                self.count(FAILURES, &with(&labels, "cause", format!("{failure:?}")), &[*count]);
            }
            for (_, cause, count) in
                worker.journal.lane_failures.iter().filter(|it| usize::from(it.0) == number)
            {
                self.count(LANE_FAILURES, &with(&labels, "cause", format!("{cause:?}")), &[*count]);
            }
        }
    }

    pub fn encode(self, format: fn(&mut String, &Registry) -> fmt::Result) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("tidewire"), String::new());
        registry.register_collector(Box::new(self));
        format(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn count(&mut self, metric: Metric, labels: &Labels, values: &[u64]) {
        let (_, series) = self.0.entry(metric.0).or_insert((metric, BTreeMap::new()));
        let sums = series.entry(labels.clone()).or_insert(vec![0; values.len()]);
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.wrapping_add(*value));
    }
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let seconds = |us: u64| us as f64 / 1e6;
        for (Metric(name, kind, help), series) in self.0.values() {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, values) in series {
                let (mut encoder, value) = (family.encode_family(labels)?, values[0]);
                match kind {
                    Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
                    Gauge => encoder.encode_gauge(&(value as i64)),
                    _ => {
                        let bounds = BUCKETS_US.into_iter().map(seconds).chain([f64::INFINITY]);
                        let buckets = Vec::from_iter(bounds.zip(values[1..].iter().copied()));
                        encoder.encode_histogram::<NoLabelSet>(
                            seconds(value),
                            values[1..].iter().sum(),
                            &buckets,
                            None,
                        )
                    }
                }?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Driver, Worker};
    use prometheus_client::encoding::{prometheus_text, text};

    #[test]
    fn the_name_of_a_device_stays_text_in_its_label() {
        let mut shard = Shard::new(Worker::builder().driver(Driver::Tcp).build().unwrap());
        let rail =
            RailInfo { device: Some("a\"} 1\nb\\".into()), ..shard.worker.rails()[0].clone() };
        for format in [text::encode, prometheus_text::encode] {
            let mut samples = Samples::default();
            samples.add(0, std::slice::from_ref(&rail), &mut shard);
            let line = r#"tidewire_lanes{engine="0",rail="0",driver="tcp",device="a\"} 1\nb\\"} 0"#;
            assert!(samples.encode(format).lines().any(|other| other == line));
        }
    }
}
