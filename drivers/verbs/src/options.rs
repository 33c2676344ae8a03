//! The settings of one rail.

use crate::Error;
use std::ops::RangeInclusive;
use tidewire_rc::{INLINE_BYTES_MAX, LANE_DEPTH_MAX, Ledger};

/// The settings of one rail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The device, such as `mlx5_0`. Empty means the first that libibverbs lists.
    pub device: String,
    /// The port, counted from 1.
    pub port: u8,
    /// The source address. With `None`, each lane agrees on the best with its peer.
    pub gid_index: Option<u8>,
    /// Lane numbers are below this.
    pub lanes_max: u16,
    /// The most unfinished work on one lane: 8 to 4096, and less if the device has less.
    pub lane_depth: u16,
    /// The longest inline write to ask the device for: at most 220. Less makes send queues smaller.
    pub inline_bytes_max: u32,
    /// A cap on the path MTU: 256, 512, 1024, 2048 or 4096.
    pub mtu_bytes_max: u16,
    /// A packet is sent again after 4.096 µs × 2^`timeout`: 1 to 31, or 0 for never. `None` suits the device.
    pub timeout: Option<u8>,
    /// How often a packet is sent again before the lane fails: 0 to 7. `None` suits the device.
    pub retry_count: Option<u8>,
    /// How often a message is sent again to a peer that has no buffer for it: 0 to 6, or 7 for ever.
    pub rnr_retry_count: u8,
    /// The traffic class of routed packets. On RoCE v2, that is DSCP × 4 + ECN. `None` is the port's own, or 0.
    pub traffic_class: Option<u8>,
    /// The service level: 0 to 15.
    pub service_level: u8,
    /// The partition key, with or without its membership bit. `None` is the first in the port's table.
    pub partition_key: Option<u16>,
    /// Whether host memory should be registered with relaxed ordering. The
    /// [`Device`](crate::Device) only passes this on to those who register memory.
    pub relaxed_ordering: Option<bool>,
    /// Whether the port is opened even if it is down or has no usable GID yet.
    pub waits: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: String::new(),
            port: 1,
            gid_index: None,
            lanes_max: 256,
            lane_depth: 128,
            inline_bytes_max: INLINE_BYTES_MAX,
            mtu_bytes_max: 4096,
            timeout: None,
            retry_count: None,
            rnr_retry_count: 7,
            traffic_class: None,
            service_level: 0,
            partition_key: None,
            relaxed_ordering: None,
            waits: false,
        }
    }
}

impl Options {
    /// Says which option is out of range, if any is.
    pub fn validate(&self) -> Result<(), Error> {
        within("lanes_max", self.lanes_max, 1..=u16::MAX)?;
        within("lane_depth", self.lane_depth, Ledger::LANE_DEPTH_MIN..=LANE_DEPTH_MAX)?;
        within("inline_bytes_max", self.inline_bytes_max, 0..=INLINE_BYTES_MAX)?;
        within("timeout", self.timeout.unwrap_or(0), 0..=31)?;
        within("retry_count", self.retry_count.unwrap_or(0), 0..=7)?;
        within("rnr_retry_count", self.rnr_retry_count, 0..=7)?;
        within("service_level", self.service_level, 0..=15)?;
        if !tidewire_channel::lane::rc::is_mtu(self.mtu_bytes_max) {
            let (value, accepted) = (self.mtu_bytes_max.into(), "256, 512, 1024, 2048 or 4096");
            return Err(Error::Option { name: "mtu_bytes_max", value, accepted: accepted.into() });
        }
        Ok(())
    }
}

/// Checks that the option `name` is in `range`.
pub(crate) fn within<T>(name: &'static str, value: T, range: RangeInclusive<T>) -> Result<(), Error>
where
    T: Copy + Ord + Into<u64>,
{
    if range.contains(&value) {
        return Ok(());
    }
    let accepted = format!("from {} to {}", (*range.start()).into(), (*range.end()).into());
    Err(Error::Option { name, value: value.into(), accepted })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_option_is_named_with_what_it_accepts() {
        assert!(Options::default().validate().is_ok());
        let error = Options { retry_count: Some(8), ..Options::default() }.validate().unwrap_err();
        assert_eq!(error.to_string(), "the option retry_count is 8, but must be from 0 to 7");
        assert!(Options { mtu_bytes_max: 1500, ..Options::default() }.validate().is_err());
    }
}
