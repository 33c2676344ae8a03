//! Why a slow-path call failed.

use rustix::process::{Resource, getrlimit};
use std::io;
use tidewire_core::driver::LaneId;

/// Why a rail, a lane or a registration could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error(
        "cannot load {name}: {reason}; install rdma-core 32 or later \
         (on Debian, libibverbs1 and ibverbs-providers)"
    )]
    Library { name: &'static str, reason: String },

    #[error("no RDMA device is named {wanted:?}; this machine has {present:?}")]
    NoDevice { wanted: String, present: Vec<String> },

    #[error("{device} cannot be used: {reason}")]
    Unusable { device: String, reason: String },

    #[error("the option {name} is {value}, but must be {accepted}")]
    Option { name: &'static str, value: u64, accepted: String },

    /// The kernel answered `ENOMEM`, which nearly always means the locked-memory limit.
    #[error(
        "cannot {action} on {device}: that needs {needed_bytes} more bytes of locked memory, and \
         the limit (RLIMIT_MEMLOCK) is {}{}",
        describe_limit(*limit_bytes),
        describe_device_limit(*device_limit)
    )]
    LockedMemory {
        device: String,
        action: String,
        needed_bytes: u64,
        limit_bytes: Option<u64>,
        /// The device's limit on such objects, which gets the same answer.
        device_limit: Option<(&'static str, i32)>,
    },

    #[error("cannot {action} on {device}: {source}{}", hint(source))]
    Call { device: String, action: String, source: io::Error },

    #[error("cannot move a queue pair of {device} from {from} to {to}: {source}; check {suspects}")]
    StateChange {
        device: String,
        from: &'static str,
        to: &'static str,
        suspects: String,
        source: io::Error,
    },

    #[error(
        "cannot register a dma-buf on {device}: {lacking} lacks support for that, which takes \
         rdma-core 34, Linux 5.12 and a NIC whose driver has it"
    )]
    NoDmaBuf { device: String, lacking: &'static str },

    #[error("the peer's lane address is unusable: {reason}")]
    Address { reason: String },

    #[error(
        "the two sides have no GID of one type and address family: this side has {own}, and the \
         peer {peer}; give both a like address, or unset TIDEWIRE_GID_INDEX"
    )]
    NoCommonGid { own: String, peer: String },

    #[error("lane {} {problem}", lane.0)]
    Lane { lane: LaneId, problem: &'static str },
}

impl From<tidewire_channel::lane::rc::Unusable> for Error {
    fn from(reason: tidewire_channel::lane::rc::Unusable) -> Self {
        Self::Address { reason: reason.to_string() }
    }
}

impl Error {
    /// Whether the locked-memory limit is the likely reason, so that asking for less may work.
    pub fn is_locked_memory(&self) -> bool {
        matches!(self, Self::LockedMemory { .. })
    }

    /// Whether the device has been removed, after which the kernel answers every call with `EIO`.
    pub fn is_removed(&self) -> bool {
        matches!(self, Self::Call { source, .. } if source.raw_os_error() == Some(libc::EIO))
    }

    /// A call that failed.
    pub fn call(device: &str, action: impl Into<String>, source: io::Error) -> Self {
        Self::Call { device: device.into(), action: action.into(), source }
    }

    /// A call that failed, and would have locked about `bytes` of memory.
    pub(crate) fn locking(device: &str, action: String, bytes: usize, source: io::Error) -> Self {
        if source.raw_os_error() != Some(libc::ENOMEM) {
            return Self::call(device, action, source);
        }
        let (needed_bytes, limit_bytes) = (bytes as u64, locked_limit_bytes());
        Self::LockedMemory {
            device: device.into(),
            action,
            needed_bytes,
            limit_bytes,
            device_limit: None,
        }
    }

    /// Adds the device limit that `ENOMEM` may also stand for. Such a limit counts the objects of
    /// all processes.
    pub(crate) fn or_limit(mut self, name: &'static str, value: i32) -> Self {
        if let Self::LockedMemory { device_limit, .. } = &mut self {
            *device_limit = Some((name, value));
        }
        self
    }
}

/// How much memory this process may lock, unless that is unlimited.
pub fn locked_limit_bytes() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

fn describe_device_limit(limit: Option<(&str, i32)>) -> String {
    limit.map_or(String::new(), |(name, value)| {
        format!("; or else the device's {name} of {value} is reached, by all of its users together")
    })
}

fn describe_limit(limit_bytes: Option<u64>) -> String {
    let Some(bytes) = limit_bytes else {
        return "unlimited, so the machine or the device is out of memory: ask for less".into();
    };
    format!(
        "{bytes} bytes in all; raise it with `ulimit -l unlimited`, memlock in \
         /etc/security/limits.conf, LimitMEMLOCK=infinity in systemd or `--ulimit memlock=-1` in \
         Docker"
    )
}

fn hint(source: &io::Error) -> &'static str {
    match source.raw_os_error() {
        Some(libc::EFAULT) => "; the memory must be mapped and writable",
        Some(libc::EACCES | libc::EPERM | libc::ENOENT) => {
            "; check that this process may use /dev/infiniband, and that its locked-memory limit \
             is not 0"
        }
        Some(libc::EIO) => "; the device may have been removed or reset, which takes a new worker",
        Some(libc::EOPNOTSUPP) => "; the device lacks this feature, so use another",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enomem_blames_the_locked_memory_limit() {
        let error =
            |code| Error::locking("rxe0", "x".into(), 1, io::Error::from_raw_os_error(code));
        assert!(error(libc::ENOMEM).is_locked_memory());
        assert!(!error(libc::EINVAL).is_locked_memory());
    }

    #[test]
    fn the_locked_memory_error_gives_the_limit_the_need_and_the_remedy() {
        let (device, action) = ("mlx5_0".into(), "register memory".into());
        let text = Error::LockedMemory {
            device,
            action,
            needed_bytes: 4096,
            limit_bytes: Some(65536),
            device_limit: None,
        }
        .to_string();
        for part in ["RLIMIT_MEMLOCK", "65536", "4096", "ulimit -l"] {
            assert!(text.contains(part), "{text}");
        }
    }
}
