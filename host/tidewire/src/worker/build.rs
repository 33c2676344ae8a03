//! Building a worker from its settings.

use super::notifications::UnreadNotifications;
use super::owned_core::OwnedCore;
use super::{Worker, self_test};
use crate::base::{has_accelerator, random};
use crate::net::Control;
use crate::rail::{self, Diagnosis, Rail};
use crate::{Builder, Driver, RailInfo, Result, WorkerId};

/// Building a worker.
impl Builder {
    /// Opens the devices and starts to listen.
    pub fn build(self) -> Result<Worker> {
        self.limits.check()?;
        let rails = rail::open(&self, self_test::run)?;
        rails.iter().for_each(|(_, rail)| tracing::info!(%rail, "opened a rail"));
        self.build_on(rails)
    }

    /// Opens the rails as [`build`](Self::build) would, reports on them, and closes them.
    pub fn diagnose(&self) -> Result<Diagnosis> {
        self.diagnose_with(self_test::run)
    }

    pub(super) fn build_on(mut self, rails: Vec<(Rail, RailInfo)>) -> Result<Worker> {
        if self.config.id.0 == 0 {
            self.config.id = WorkerId(random()?.max(1));
        }
        let (rails, infos): (Vec<_>, Vec<_>) = rails.into_iter().unzip();
        if infos.iter().all(|rail| rail.driver == Driver::Tcp) {
            self.bounce_buffer_bytes = 0;
        }
        // The slots beyond the application's are for bounce buffers and block ids.
        let regions_max = std::mem::replace(&mut self.limits.regions, u16::MAX.into());
        self.config.joins_notifications = true;
        self.config.falls_back = !self.rail_settings.policy.devices.names_any();
        self.config.expects_devices = infos.iter().any(|rail| rail.driver.is_rdma())
            && has_accelerator(&tidewire_verbs::sysfs_root());
        let mut core = OwnedCore::new(self.config, self.limits, rails)?;
        let control = Control::new(&self.net, &self.config, &mut core)?;
        let unread = UnreadNotifications::new(self.unread_bytes_max);
        Worker::assemble(core, control, infos, unread, regions_max, self.bounce_buffer_bytes)
    }
}
