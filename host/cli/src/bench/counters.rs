//! The NICs' own counters, and which of them have moved during a measurement.

use crate::ends::{LaneAgreement, Link};
use crate::printable;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// Linux gives the same `hw_counters` again for 10 ms, which it rounds up to ticks of as long.
const CACHE_TIME: Duration = Duration::from_millis(21);

/// What a counter tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CounterKind {
    Retransmission,
    SequenceError,
    Congestion,
    Discard,
    LinkError,
    OtherError,
    /// Bytes, packets, requests, and whatever else is no sign of trouble.
    Traffic,
}

/// The names in Linux's `drivers/infiniband`: those of `core/sysfs.c`, `hw/mlx5/counters.c` and
/// `sw/rxe/rxe_hw_counters.c`.
const KNOWN: [(CounterKind, &str); 6] = [
    (
        CounterKind::Retransmission,
        "local_ack_timeout_err duplicate_request rnr_nak_retry_err roce_adp_retrans \
         roce_adp_retrans_to req_transport_retries_exceeded req_rnr_retries_exceeded \
         completer_retry_err retry_exceeded_err retry_rnr_exceeded_err rcvd_rnr_err",
    ),
    (
        CounterKind::SequenceError,
        "out_of_sequence packet_seq_err implied_nak_seq_err out_of_seq_request rcvd_seq_err",
    ),
    (
        CounterKind::Congestion,
        "np_cnp_sent np_ecn_marked_roce_packets rp_cnp_handled rp_cnp_ignored roce_slow_restart \
         roce_slow_restart_cnps roce_slow_restart_trans port_xmit_wait",
    ),
    (
        CounterKind::Discard,
        "port_xmit_discards VL15_dropped out_of_buffer send_rnr_err excessive_buffer_overrun_errors \
         port_xmit_constraint_errors port_rcv_constraint_errors port_rcv_switch_relay_errors",
    ),
    (
        CounterKind::LinkError,
        "symbol_error link_error_recovery link_downed port_rcv_errors rx_icrc_encapsulated \
         port_rcv_remote_physical_errors local_link_integrity_errors",
    ),
    (CounterKind::Traffic, "ack_deferred"),
];
/// Other devices' counters go by a part of their names.
const PARTS: [(CounterKind, &str); 5] = [
    (CounterKind::Retransmission, "retrans retry retries"),
    (CounterKind::SequenceError, "seq"),
    (CounterKind::Congestion, "cnp ecn"),
    (CounterKind::Discard, "discard drop"),
    (CounterKind::OtherError, "err"),
];

impl CounterKind {
    fn of(name: &str) -> Self {
        let lower = name.to_lowercase();
        let known = KNOWN.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
        let like = || PARTS.iter().find(|(_, parts)| parts.split(' ').any(|it| lower.contains(it)));
        known.or_else(like).map_or(Self::Traffic, |&(kind, _)| kind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Whose {
    Client,
    Server,
}

impl fmt::Display for Whose {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Client { "client" } else { "server" })
    }
}

/// One end's ports that have lanes to the other, at one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Reading {
    pub lanes: Vec<(String, LaneAgreement)>,
    counters: BTreeMap<String, BTreeMap<String, u64>>,
}

impl Reading {
    pub fn take(link: &Link) -> Result<Self> {
        // Unlike the lanes' paths, this also covers a lane that is being replaced.
        let used = link.worker.endpoint_info(link.endpoint)?.rails;
        let rails =
            link.worker.rails().iter().zip(0..u32::BITS).filter(|(_, bit)| used >> bit & 1 != 0);
        let counters = read(rails.filter_map(|(rail, _)| rail.device.as_ref()));
        Ok(Self { lanes: LaneAgreement::all(&link.worker, link.endpoint)?, counters })
    }

    /// The same ports' counters now, which needs no link.
    pub fn again(&self) -> Self {
        Self { lanes: Vec::new(), counters: read(self.counters.keys()) }
    }

    pub fn moved_since(&self, earlier: &Self, end: Whose) -> Vec<Moved> {
        let mut moved = Vec::new();
        for (device, counters) in &self.counters {
            let Some(earlier) = earlier.counters.get(device) else { continue };
            moved.extend(counters.iter().filter_map(|(name, &after)| {
                let before = *earlier.get(name).filter(|&&before| before != after)?;
                let (device, kind) = (device.clone(), CounterKind::of(name));
                Some(Moved {
                    end,
                    change: Change { device, name: name.clone(), kind, before, after },
                })
            }));
        }
        moved
    }
}

fn read<'a>(ports: impl Iterator<Item = &'a String>) -> BTreeMap<String, BTreeMap<String, u64>> {
    std::thread::sleep(CACHE_TIME);
    let read_port = |device: &String| {
        let (name, port) = device.rsplit_once(':')?;
        Some((device.clone(), tidewire::devices::port_counters(name, port.parse().ok()?)))
    };
    ports.filter_map(read_port).collect()
}

/// A counter that has moved at one of the two ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    pub end: Whose,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub device: String,
    pub name: String,
    pub kind: CounterKind,
    pub before: u64,
    pub after: u64,
}

impl Change {
    pub fn is_trouble(&self) -> bool {
        self.kind != CounterKind::Traffic
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before, after, .. } = *self;
        let kind = match self.kind {
            CounterKind::Retransmission => "retransmissions",
            CounterKind::SequenceError => "sequence errors",
            CounterKind::Congestion => "congestion",
            CounterKind::Discard => "discards",
            CounterKind::LinkError => "link errors",
            CounterKind::OtherError => "errors",
            CounterKind::Traffic => "traffic",
        };
        // A counter falls when it wraps, or when somebody resets it.
        let change = after.checked_sub(before).map(|rise| format!("+{rise}"));
        let change = change.unwrap_or_else(|| format!("fell from {before} to {after}"));
        write!(out, "{} {} {change} ({kind})", printable(&self.device), printable(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(counters: &[(&str, u64)]) -> Reading {
        let counters = counters.iter().map(|&(name, value)| (name.into(), value)).collect();
        Reading { lanes: Vec::new(), counters: [("mlx5_0:1".into(), counters)].into() }
    }

    #[test]
    fn only_counters_that_differ_in_two_readings_have_moved() {
        let before = reading(&[("symbol_error", 7), ("packet_seq_err", 9), ("np_cnp_sent", 1)]);
        let after =
            reading(&[("symbol_error", 7), ("packet_seq_err", 2), ("np_cnp_sent", 4), ("new", 5)]);
        let moved = after.moved_since(&before, Whose::Server);
        assert_eq!(
            Vec::from_iter(moved.iter().map(|moved| moved.change.to_string())),
            [
                "mlx5_0:1 np_cnp_sent +3 (congestion)",
                "mlx5_0:1 packet_seq_err fell from 9 to 2 (sequence errors)"
            ]
        );
    }

    #[test]
    fn a_name_that_is_not_known_goes_by_its_parts() {
        for (name, kind) in [
            ("rcvd_rnr_err", CounterKind::Retransmission),
            ("port_rcv_errors", CounterKind::LinkError),
            ("req_cqe_error", CounterKind::OtherError),
            ("ip4InDiscards", CounterKind::Discard),
            ("rx_write_requests", CounterKind::Traffic),
            ("ack_deferred", CounterKind::Traffic),
        ] {
            assert_eq!(CounterKind::of(name), kind, "{name}");
        }
    }
}
