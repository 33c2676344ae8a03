//! Keeping the descriptors of peers and regions from using up the program's own.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// `select` takes only the numbers below this.
const SELECTABLE: RawFd = libc::FD_SETSIZE as RawFd;

/// Raises the process's soft limit on descriptors towards its hard limit, if `number` has reached
/// half of it. Returns whether `number` is below half of the limit afterwards.
fn make_room_above(number: RawFd) -> bool {
    let needed = 2 * (number as u64 + 1);
    let mut limit = getrlimit(Resource::Nofile);
    // `None` means that there is no limit.
    let is_enough = |limit: &Rlimit| limit.current.is_none_or(|current| current >= needed);
    if !is_enough(&limit) {
        limit.current = Some(limit.maximum.unwrap_or(u64::MAX).min(2 * needed));
        _ = setrlimit(Resource::Nofile, limit);
    }
    is_enough(&limit)
}

pub(crate) fn note_opened(socket: BorrowedFd) {
    make_room_above(socket.as_raw_fd());
}

/// Keeps a long-lived file that its owner can do without, if the process can spare the descriptor.
/// Once many are open, the file is moved past the numbers that `select` takes. It is closed if
/// keeping it would leave the program less than half of its hard limit.
pub fn keep_if_spare(file: OwnedFd) -> Option<OwnedFd> {
    let is_moved =
        (SELECTABLE / 4..SELECTABLE).contains(&file.as_raw_fd()) && make_room_above(SELECTABLE);
    let file = if is_moved { fcntl_dupfd_cloexec(&file, SELECTABLE).ok()? } else { file };
    make_room_above(file.as_raw_fd()).then_some(file)
}
