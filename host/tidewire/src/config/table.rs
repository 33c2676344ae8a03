//! Every setting, with its name, its words, its default and how its text is read.

use super::Setting;
use super::text::{self, number, parse_bytes, parse_socket};
use crate::Limits;
use tidewire_verbs::DeviceFilter;

/// The most RDMA rails that a worker opens, which leaves room for the other drivers.
pub(super) const RDMA_RAILS_MAX: usize = 16;

const PLACE: &str = "HOST or HOST:PORT, with an IP address or a name that resolves, such as 10.0.0.5, node1:7471 or [fd00::5]:7471";
const SIZE: &str = "a size, such as 65536, 64K or 4MiB";

pub(super) const ALL: &[Setting] = &[
    Setting {
        name: "listen",
        method: "listen",
        meaning: "Where peers connect, for control channels and tcp lanes alike",
        accepts: PLACE,
        default: "127.0.0.1:0",
        apply: |builder, text| Some(builder.listen(parse_socket(text, 0).ok()?)),
    },
    Setting {
        name: "advertise",
        method: "advertise",
        meaning: "What peers are told to dial, if not where it listens",
        accepts: PLACE,
        default: "auto",
        apply: |mut builder, text| {
            builder.net.advertise = optional(text, |text| {
                parse_socket(text, 0).ok().filter(|it| !it.ip().is_unspecified())
            })?;
            Some(builder)
        },
    },
    Setting {
        name: "alternatives",
        method: "alternative",
        meaning: "Further addresses that lead to the listener",
        accepts: "a list of up to 32 of HOST or HOST:PORT, with commas",
        default: "auto",
        apply: |mut builder, text| {
            let list = |text: &str| text::list(text, |text| parse_socket(text, 0).ok());
            builder.net.alternatives = optional(text, list)?.unwrap_or_default();
            Some(builder)
        },
    },
    Setting {
        name: "token",
        method: "token",
        meaning: "A secret that peers must share, with which a bare HOST:PORT is enough to connect",
        accepts: "any text, which is taken as it is",
        default: "",
        apply: |builder, text| Some(builder.token(text)),
    },
    Setting {
        name: "drivers",
        method: "drivers",
        meaning: "The drivers that may be used",
        accepts: "a list of shm, mlx5, verbs, tcp and loopback, with commas",
        default: "auto",
        apply: |mut builder, text| {
            let list = |text: &str| text::list(text, |name| name.parse().ok());
            builder.rail_settings.drivers = optional(text, list)?;
            Some(builder)
        },
    },
    Setting {
        name: "devices",
        method: "device",
        meaning: "The RDMA ports to use",
        accepts: DeviceFilter::SYNTAX,
        default: "all",
        apply: |mut builder, text| {
            builder.rail_settings.policy.devices = DeviceFilter::parse(text)?;
            builder.rail_settings.has_own_devices = true;
            Some(builder)
        },
    },
    Setting {
        name: "gid_index",
        method: "gid_index",
        meaning: "The entry of each port's GID table to send from",
        accepts: "a number from 0 to 255",
        default: "auto",
        apply: |builder, text| {
            Some(builder.gid_index(optional(text, |text| number(text, 0..=255))?))
        },
    },
    Setting {
        name: "numa_node",
        method: "numa_node",
        meaning: "The NUMA node of the memory, whose devices come first",
        accepts: "a number from 0 to 1023",
        default: "auto",
        apply: |builder, text| {
            Some(builder.numa_node(optional(text, |text| number(text, 0..=1023))?))
        },
    },
    Setting {
        name: "rails_max",
        method: "rails_max",
        meaning: "The most RDMA ports to open",
        accepts: "a number from 1 to 16",
        default: "16",
        apply: |builder, text| Some(builder.rails_max(number(text, 1..=RDMA_RAILS_MAX)?)),
    },
    Setting {
        name: "traffic_class",
        method: "traffic_class",
        meaning: "The traffic class of routed packets, on RoCE v2 DSCP × 4 + ECN",
        accepts: "a number from 0 to 255",
        default: "auto",
        apply: |mut builder, text| {
            builder.rail_settings.options.traffic_class =
                optional(text, |text| number(text, 0..=255))?;
            Some(builder)
        },
    },
    Setting {
        name: "relaxed_ordering",
        method: "relaxed_ordering",
        meaning: "Whether a NIC's writes to host memory may land in any order",
        accepts: "on or off",
        default: "auto",
        apply: |builder, text| Some(builder.relaxed_ordering(optional(text, text::switch)?)),
    },
    Setting {
        name: "service_level",
        method: "service_level",
        meaning: "The service level",
        accepts: "a number from 0 to 15",
        default: "0",
        apply: |builder, text| Some(builder.service_level(number(text, 0..=15)?)),
    },
    Setting {
        name: "partition_key",
        method: "partition_key",
        meaning: "The InfiniBand partition",
        accepts: "a key from 0x0001 to 0xffff other than 0x8000, not its index",
        default: "auto",
        apply: |builder, text| {
            let key = |text: &str| number(text, 1..=0xffff).filter(|&key| key != 0x8000);
            Some(builder.partition_key(optional(text, key)?))
        },
    },
    Setting {
        name: "mtu",
        method: "mtu_bytes_max",
        meaning: "A cap on the path MTU",
        accepts: "256, 512, 1024, 2048 or 4096 bytes",
        default: "4096",
        apply: |builder, text| {
            let bytes =
                parse_bytes(text).filter(|bytes| [256, 512, 1024, 2048, 4096].contains(bytes));
            Some(builder.mtu_bytes_max(bytes? as u16))
        },
    },
    Setting {
        name: "ack_timeout",
        method: "ack_timeout",
        meaning: "A packet is sent again after 4.096 µs × 2 to this power",
        accepts: "an exponent from 1 to 31, or 0 for never",
        default: "auto",
        apply: |mut builder, text| {
            builder.rail_settings.options.timeout = optional(text, |text| number(text, 0..=31))?;
            Some(builder)
        },
    },
    Setting {
        name: "retry_count",
        method: "retry_count",
        meaning: "How often a packet is sent again before its lane fails",
        accepts: "a number from 0 to 7",
        default: "auto",
        apply: |mut builder, text| {
            builder.rail_settings.options.retry_count = optional(text, |text| number(text, 0..=7))?;
            Some(builder)
        },
    },
    Setting {
        name: "rnr_retry_count",
        method: "rnr_retry_count",
        meaning: "How often a message is sent again to a receiver that is not ready",
        accepts: "a number from 0 to 6, or 7 for ever",
        default: "7",
        apply: |builder, text| Some(builder.rnr_retry_count(number(text, 0..=7)?)),
    },
    Setting {
        name: "timeout",
        method: "timeout",
        meaning: "How long a peer may be silent or unreachable while work waits, or take to connect",
        accepts: "a time with its unit, such as 500ms, 10s or 2min (a queue pair's exponent is ack_timeout)",
        default: "10s",
        apply: |builder, text| Some(builder.timeout(text::duration(text)?)),
    },
    Setting {
        name: "open_to_all",
        method: "open_to_all",
        meaning: "Whether anybody may connect by a bare HOST:PORT, unless there is a token",
        accepts: "on or off",
        default: "off",
        apply: |builder, text| Some(builder.open_to_all(text::switch(text)?)),
    },
    Setting {
        name: "failover",
        method: "failover",
        meaning: "Whether a lane that fails is replaced, and its work tried again",
        accepts: "on or off",
        default: "on",
        apply: |builder, text| Some(builder.failover(text::switch(text)?)),
    },
    Setting {
        name: "lanes_per_rail",
        method: "lanes_per_rail",
        meaning: "The lanes to a peer on each pair of rails",
        accepts: "a number from 1 to 64",
        default: "1",
        apply: |builder, text| Some(builder.lanes_per_rail(number(text, 1..=64)?)),
    },
    Setting {
        name: "slice_size",
        method: "slice_bytes_max",
        meaning: "The slices into which a transfer is cut for several lanes",
        accepts: "a size from 1 to 1G, such as 65536, 64K or 4MiB",
        default: "256K",
        apply: |builder, text| {
            let bytes = parse_bytes(text).filter(|bytes| (1..=1 << 30).contains(bytes));
            Some(builder.slice_bytes_max(bytes? as u32))
        },
    },
    Setting {
        name: "bounce_buffer_size",
        method: "bounce_buffer_bytes",
        meaning: "Each of the 16 pinned buffers that serve unpinned regions",
        accepts: "a size up to 64M, such as 64K or 4MiB, or 0 for none",
        default: "64K",
        apply: |builder, text| {
            let bytes = parse_bytes(text).filter(|&bytes| bytes <= 64 << 20);
            Some(builder.bounce_buffer_bytes(bytes? as u32))
        },
    },
    Setting {
        name: "retries_max",
        method: "retries_max",
        meaning: "How often the same work is tried again, for each lane to its peer",
        accepts: "a number from 0 to 255",
        default: "4",
        apply: |builder, text| Some(builder.retries_max(number(text, 0..=255)?)),
    },
    Setting {
        name: "rail_bytes_max",
        method: "rail_bytes_max",
        meaning: "The most bytes of slices that are posted on a rail",
        accepts: SIZE,
        default: "16M",
        apply: |builder, text| Some(builder.rail_bytes_max(parse_bytes(text)?)),
    },
    Setting {
        name: "task_bytes_max",
        method: "task_bytes_max",
        meaning: "The most bytes of pending tasks",
        accepts: SIZE,
        default: "1T",
        apply: |builder, text| Some(builder.task_bytes_max(parse_bytes(text)?)),
    },
    Setting {
        name: "unread_bytes_max",
        method: "unread_bytes_max",
        meaning: "The room for notifications that have not been read, which all peers share",
        accepts: SIZE,
        default: "64M",
        apply: |builder, text| Some(builder.unread_bytes_max(parse_bytes(text)?)),
    },
    Setting {
        name: "limits",
        method: "limits",
        meaning: "The most of each thing that a progress thread holds",
        accepts: "a list such as regions=100,tasks=5000 of requests, endpoints, lanes, regions, remotes, lane_depth, window, notifications, batches, tasks and slices",
        default: "auto",
        apply: |builder, text| {
            let limits = optional(text, |text| change_limits(builder.limits, text))?;
            Some(builder.limits(limits.unwrap_or_default()))
        },
    },
    Setting {
        name: "version_max",
        method: "version_max",
        meaning: "The newest protocol version to speak, for a rolling upgrade",
        accepts: "1 or 2",
        default: "2",
        apply: |builder, text| Some(builder.version_max(number(text, 1..=2)?)),
    },
    Setting {
        name: "metrics",
        method: "metrics",
        meaning: "Where an engine's metrics are served over HTTP",
        accepts: "HOST:PORT, such as 0.0.0.0:9400 or [::1]:9400, or off",
        default: "off",
        apply: |builder, text| {
            let is_off = text::switch(text) == Some(false);
            Some(builder.metrics(if is_off { None } else { Some(text::http_socket(text)?) }))
        },
    },
];

fn optional<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    if text::is_auto(text) { Some(None) } else { parse(text).map(Some) }
}

fn change_limits(mut limits: Limits, text: &str) -> Option<Limits> {
    let words = text::list(&text.replace(['=', ':'], " "), |word| Some(word.to_ascii_lowercase()))?;
    for pair in words.chunks(2) {
        let limit = match &*pair[0].replace('-', "_") {
            "requests" => &mut limits.requests,
            "endpoints" => &mut limits.endpoints,
            "lanes" => &mut limits.lanes,
            "regions" => &mut limits.regions,
            "remotes" => &mut limits.remotes,
            "lane_depth" => &mut limits.lane_depth,
            "window" => &mut limits.window,
            "notifications" => &mut limits.notifications,
            "batches" => &mut limits.batches,
            "tasks" => &mut limits.tasks,
            "slices" => &mut limits.slices,
            _ => return None,
        };
        *limit = number(pair.get(1)?, 0..=usize::MAX)?;
    }
    Some(limits)
}
