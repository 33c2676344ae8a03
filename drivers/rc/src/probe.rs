//! The memory that a peer has set aside for probes.

use crate::LaneBuffer;
use tidewire_core::driver::{DeviceByte, Span, Target, Work};

/// Two words of the peer's, which work names by one address and two rkeys: the *source*, which can
/// only be read, and the *sink*, which can only be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeWords {
    address: u64,
    source_rkey: u32,
    /// It equals `source_rkey` if the peer has no sink.
    sink_rkey: u32,
}

impl ProbeWords {
    /// The placeholder of a lane that is not connected.
    pub const NONE: Self = Self { address: 0, source_rkey: 0, sink_rkey: 0 };

    /// The words of a peer with this source and, if it has one, a sink with this rkey.
    pub fn new(source: Target, sink_rkey: Option<u32>) -> Self {
        let Target { address, key } = source;
        Self { address, source_rkey: key, sink_rkey: sink_rkey.unwrap_or(key) }
    }

    /// The word that a plain probe reads.
    #[inline(always)]
    pub const fn source(&self) -> Target {
        Target { address: self.address, key: self.source_rkey }
    }

    /// The rkey of the sink, if there is one.
    pub fn sink_key(&self) -> Option<u32> {
        Some(self.sink_rkey).filter(|&key| key != self.source_rkey)
    }

    /// The work that has a NIC read `byte`, and whether it is fenced. This side's NIC reads a local
    /// byte only to send it somewhere, and must first have had the responses to the lane's reads.
    pub fn device_probe<'a, M>(
        &self,
        byte: DeviceByte,
        buffer: &LaneBuffer,
    ) -> (Work<'a, M>, bool) {
        match (byte, self.sink_key()) {
            (DeviceByte::Remote(from), _) => {
                (Work::Read { from, to: Span { length: 1, ..buffer.probe_landing() } }, false)
            }
            (DeviceByte::Local(from), Some(key)) => {
                (Work::Write { from, to: Target { address: self.address, key } }, true)
            }
            (DeviceByte::Local(_), None) => (Work::Probe, true),
        }
    }
}

impl From<Target> for ProbeWords {
    fn from(source: Target) -> Self {
        Self::new(source, None)
    }
}
