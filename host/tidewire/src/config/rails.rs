//! The settings that choose a worker's rails, and tune the RDMA ones.

use super::table::RDMA_RAILS_MAX;
use crate::{Builder, Driver, Error, Result};
use tidewire_verbs::{DeviceFilter, Options, Policy};

#[derive(Clone, Debug)]
pub(crate) struct RailSettings {
    /// The drivers that may be used. `None` is all but loopback.
    pub drivers: Option<Vec<Driver>>,
    pub policy: Policy,
    /// Whether the device list is the application's, not the environment's.
    pub has_own_devices: bool,
    /// The NUMA node of the thread that made the builder. It is kept so that all clones choose the same rails.
    pub thread_numa_node: Option<u16>,
    pub rails_max: usize,
    /// What every RDMA rail has in common.
    pub options: Options,
    /// The first value that could not be read: its source, its text and what is accepted.
    mistake: Option<(String, String, &'static str)>,
}

impl Default for RailSettings {
    fn default() -> Self {
        Self {
            drivers: None,
            policy: Policy::default(),
            has_own_devices: false,
            thread_numa_node: tidewire_verbs::thread_numa_node(),
            rails_max: RDMA_RAILS_MAX,
            options: Options::default(),
            mistake: None,
        }
    }
}

impl RailSettings {
    pub fn note_mistake(&mut self, source: &str, text: &str, accepts: &'static str) {
        self.mistake.get_or_insert((source.into(), text.into(), accepts));
    }

    pub fn allows(&self, driver: Driver) -> bool {
        self.drivers
            .as_ref()
            .map_or(driver != Driver::Loopback, |drivers| drivers.contains(&driver))
    }

    pub fn allows_rdma(&self) -> bool {
        self.allows(Driver::Mlx5) || self.allows(Driver::Verbs)
    }

    /// Whether no other driver may be used.
    pub fn insists_on(&self, driver: Driver) -> bool {
        Driver::ALL.iter().all(|&other| self.allows(other) == (other == driver))
    }

    /// Refuses bad settings whether or not this machine has a use for them.
    pub fn check(&self) -> Result<()> {
        if let Some((source, text, accepts)) = &self.mistake {
            return Err(Error::setting(source, text, accepts));
        }
        if self.drivers.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Driver("the list of drivers is empty".into()));
        }
        if self.has_own_devices && self.policy.devices.names_any() && !self.allows_rdma() {
            return Err(Error::Driver(
                "there is no device to choose: only the drivers mlx5 and verbs have one".into(),
            ));
        }
        if !(1..=RDMA_RAILS_MAX).contains(&self.rails_max) {
            return Err(Error::setting(
                "rails_max",
                &self.rails_max.to_string(),
                "a number from 1 to 16",
            ));
        }
        self.options.validate().map_err(|error| Error::Driver(error.to_string()))
    }
}

/// RDMA devices.
impl Builder {
    /// Restores the default of the drivers and of every setting of RDMA devices, whatever the environment says. It
    /// also forgets any variable that could not be read.
    pub fn default_rails(mut self) -> Self {
        self.rail_settings = RailSettings::default();
        self
    }

    /// Adds to the list of ports to use: `name`, `name:port` or `prefix*`, or several with commas.
    /// Those after a `^` are left out instead. The first call replaces `TIDEWIRE_DEVICES`. By default
    /// every port that works is a rail.
    pub fn device(mut self, devices: impl Into<String>) -> Self {
        let (rail_settings, text) = (&mut self.rail_settings, devices.into());
        match DeviceFilter::parse(&text) {
            Some(more) if rail_settings.has_own_devices => {
                rail_settings.policy.devices.extend(more)
            }
            Some(first) => {
                (rail_settings.policy.devices, rail_settings.has_own_devices) = (first, true)
            }
            None => rail_settings.note_mistake("devices", &text, DeviceFilter::SYNTAX),
        }
        self
    }

    /// Sends from this entry of each port's GID table. With `None`, the default, each lane agrees
    /// on the best with its peer.
    pub fn gid_index(mut self, index: impl Into<Option<u8>>) -> Self {
        self.rail_settings.policy.gid_index = index.into();
        self
    }

    /// Prefers the devices of this NUMA node, which should be the memory's. With `None`, the
    /// default, it is the node of the thread that called [`Worker::builder`](crate::Worker::builder).
    pub fn numa_node(mut self, node: impl Into<Option<u16>>) -> Self {
        self.rail_settings.policy.numa_node = node.into();
        self
    }

    /// Opens only the best so many RDMA ports: 1 to 16, the default.
    pub fn rails_max(mut self, rails: usize) -> Self {
        self.rail_settings.rails_max = rails;
        self
    }

    /// Gives routed packets this traffic class. On RoCE v2, that is DSCP × 4 + ECN. The default is the
    /// RoCE port's own if sysfs gives one, and otherwise 0.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.rail_settings.options.traffic_class = Some(class);
        self
    }

    /// Sets whether host memory is registered with relaxed ordering, where a region's own
    /// [option](crate::RegionOptions::relaxed_ordering) leaves that open. With `None`, the default, regions of 4 MiB
    /// and more are if several RDMA ports work.
    pub fn relaxed_ordering(mut self, is_relaxed: impl Into<Option<bool>>) -> Self {
        self.rail_settings.options.relaxed_ordering = is_relaxed.into();
        self
    }

    /// Sends on this service level, from 0, the default, to 15.
    pub fn service_level(mut self, level: u8) -> Self {
        self.rail_settings.options.service_level = level;
        self
    }

    /// Joins this partition, and rejects ports that are not in it. With `None`, the default, it is
    /// the first in each port's table.
    pub fn partition_key(mut self, key: impl Into<Option<u16>>) -> Self {
        self.rail_settings.options.partition_key = key.into();
        self
    }

    /// Caps the path MTU at 256, 512, 1024, 2048 or 4096 bytes. By default it is the smaller of the
    /// two ports'.
    pub fn mtu_bytes_max(mut self, bytes: u16) -> Self {
        self.rail_settings.options.mtu_bytes_max = bytes;
        self
    }

    /// Sends a packet again after 4.096 µs × 2^`exponent`: 1 to 31, or 0 for never. The default is
    /// 17, or 537 ms, and on Soft-RoCE 14.
    pub fn ack_timeout(mut self, exponent: u8) -> Self {
        self.rail_settings.options.timeout = Some(exponent);
        self
    }

    /// Sends a packet again this often, 0 to 7, before its lane fails. The default is 7, and on Soft-RoCE 6.
    pub fn retry_count(mut self, count: u8) -> Self {
        self.rail_settings.options.retry_count = Some(count);
        self
    }

    /// Sends a message again this often to a receiver that is not ready: 0 to 6, or 7, the default,
    /// for ever.
    pub fn rnr_retry_count(mut self, count: u8) -> Self {
        self.rail_settings.options.rnr_retry_count = count;
        self
    }
}
