//! The builder, which holds every setting. The folders `worker` and `engine` add the methods that build from it.

use super::{NetSettings, RailSettings, apply_environment};
use crate::{Driver, Limits, WorkerId};
use std::net::SocketAddr;
use std::time::Duration;
use tidewire_core::Config;

/// Builds a [`Worker`](crate::Worker) or an [`Engine`](crate::Engine).
///
/// It starts from the environment variable of each [`Setting`](crate::Setting), and its methods
/// override those. A variable that cannot be read makes [`build`](Self::build) fail.
///
/// ```
/// use tidewire::{Driver, Engine};
///
/// let builder = Engine::builder().drivers([Driver::Tcp]).token("a long random secret");
/// let engine = builder.set("slice_size", "4MiB")?.build_engine(2)?;
/// assert_eq!(engine.rails().len(), 1);
/// # Ok::<(), tidewire::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) rail_settings: RailSettings,
    pub(crate) net: NetSettings,
    pub(crate) limits: Limits,
    pub(crate) config: Config,
    pub(crate) unread_bytes_max: u64,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) bounce_buffer_bytes: u32,
}

impl Builder {
    pub(crate) fn new() -> Self {
        apply_environment(Self::plain())
    }

    /// The defaults, whatever the environment says.
    pub(crate) fn plain() -> Self {
        Self {
            rail_settings: RailSettings::default(),
            net: NetSettings::default(),
            limits: Limits::DEFAULT,
            config: Config::new(WorkerId(0)),
            unread_bytes_max: 64 << 20,
            metrics: None,
            bounce_buffer_bytes: 64 << 10,
        }
    }

    /// Uses only this driver, or fails. `None` changes nothing.
    pub fn driver(self, driver: impl Into<Option<Driver>>) -> Self {
        driver.into().into_iter().fold(self, |builder, driver| builder.drivers([driver]))
    }

    /// Uses no drivers but these, in place of `TIDEWIRE_DRIVERS`; the others are not even probed. Each
    /// peer gets the first of [`Driver::ALL`] that both sides have and that reaches it. By default
    /// those are all but loopback.
    pub fn drivers(mut self, drivers: impl IntoIterator<Item = Driver>) -> Self {
        self.rail_settings.drivers = Some(drivers.into_iter().collect());
        self
    }

    /// Bounds the worker's tables, which take memory only as they fill.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The [limits](Self::limits) that it is set to.
    pub const fn get_limits(&self) -> Limits {
        self.limits
    }

    /// The number of [lanes per rail](Self::lanes_per_rail) that it is set to.
    pub const fn get_lanes_per_rail(&self) -> u16 {
        self.config.lanes_per_rail
    }

    /// Opens this many lanes on each rail to a peer that this worker calls, up to 64 in all. Long
    /// transfers are striped over them. The default is 1.
    pub fn lanes_per_rail(mut self, lanes: u16) -> Self {
        self.config.lanes_per_rail = lanes;
        self
    }

    /// Bounds the bytes of the notifications that have arrived and have not been read. The default is 64 MiB, which an
    /// engine's threads divide. A peer takes no more of it than it leaves free, and then its notifications wait.
    pub fn unread_bytes_max(mut self, bytes: u64) -> Self {
        self.unread_bytes_max = bytes;
        self
    }

    /// Serves an engine's metrics over HTTP at this address, which the engines of a process can share. It stays open
    /// until the process ends, and asks for no secret. The default, `None`, serves none.
    pub fn metrics(mut self, address: impl Into<Option<SocketAddr>>) -> Self {
        self.metrics = address.into();
        self
    }

    /// Cuts tasks into slices of this size, and operations too on endpoints with several lanes. The
    /// default is 256 KiB.
    pub fn slice_bytes_max(mut self, bytes: u32) -> Self {
        self.config.slice_bytes_max = bytes;
        self
    }

    /// Sizes the 16 pinned buffers through which unpinned regions are served. The default is 64 KiB.
    /// With 0 there are none, and such regions are served in messages.
    pub fn bounce_buffer_bytes(mut self, bytes: u32) -> Self {
        self.bounce_buffer_bytes = bytes;
        self
    }

    /// Speaks no protocol version above this, for a rolling upgrade.
    pub fn version_max(mut self, version: u8) -> Self {
        self.config.version_max = version;
        self
    }

    /// Within this time all work ends for a peer that is gone. A peer may take as long over
    /// connecting, replacing a lane or a graceful close. The default is 10 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout_us = timeout.as_micros().try_into().unwrap_or(u64::MAX);
        self
    }
}

/// Batches and failover.
impl Builder {
    /// Sets each rail's quota: the most bytes of slices that are posted on it, beyond one slice on
    /// each lane. The default is 16 MiB, of which a lane with batches of normal priority takes a quarter.
    pub fn rail_bytes_max(mut self, bytes: u64) -> Self {
        self.config.rail_bytes_max = bytes;
        self
    }

    /// Bounds the bytes of all pending tasks. The default is 1 TiB.
    pub fn task_bytes_max(mut self, bytes: u64) -> Self {
        self.config.task_bytes_max = bytes;
        self
    }

    /// Sets whether a lane that fails is replaced and its work tried again, as it is by default. If
    /// not, the endpoint ends.
    pub fn failover(mut self, is_on: bool) -> Self {
        self.config.failover = is_on;
        self
    }

    /// Tries the same work again at most this often for each lane of its endpoint. The default is 4.
    pub fn retries_max(mut self, retries: u8) -> Self {
        self.config.retries_max = retries;
        self
    }
}
