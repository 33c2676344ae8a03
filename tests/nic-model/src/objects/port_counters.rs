//! What a port counts, under the names that Linux gives in sysfs.

#[derive(Default)]
pub struct PortCounters {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// The requests that it has served.
    pub writes: u64,
    pub reads: u64,
    pub atomics: u64,
    /// The requests that it has sent again.
    pub timeouts: u64,
}

impl PortCounters {
    /// The value of the file with this path below the port's directory.
    pub fn file(&self, path: &str) -> Option<u64> {
        Some(match path {
            "counters/port_xmit_data" => self.sent_bytes / 4,
            "counters/port_rcv_data" => self.received_bytes / 4,
            "hw_counters/rx_write_requests" => self.writes,
            "hw_counters/rx_read_requests" => self.reads,
            "hw_counters/rx_atomic_requests" => self.atomics,
            "hw_counters/local_ack_timeout_err" => self.timeouts,
            _ => return None,
        })
    }
}
