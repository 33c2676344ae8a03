//! Which file descriptors are the model's.
//!
//! Every `write`, `close` and `mmap` of the process asks, from signal handlers and from the model
//! itself too, so the answer takes no lock and allocates nothing.

use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Answer, refuse};

const DESCRIPTORS_MAX: usize = 1 << 20;

static CLAIMED: [AtomicU64; DESCRIPTORS_MAX / 64] =
    [const { AtomicU64::new(0) }; DESCRIPTORS_MAX / 64];

/// The process that has the model. A forked child has no NIC thread and may have inherited a held
/// lock, so its calls are left alone.
static OWNER_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Hands a descriptor to the program, and watches it until the program closes it.
pub fn claim(descriptor: OwnedFd) -> Answer<RawFd> {
    let (word, bit) = position(descriptor.as_raw_fd())
        .ok_or_else(|| refuse(libc::EMFILE, "the descriptor is too large"))?;
    OWNER_PROCESS.store(std::process::id(), SeqCst);
    word.fetch_or(bit, SeqCst);
    Ok(descriptor.into_raw_fd())
}

pub fn release(descriptor: RawFd) {
    if let Some((word, bit)) = position(descriptor) {
        word.fetch_and(!bit, SeqCst);
    }
}

pub fn is_claimed(descriptor: RawFd) -> bool {
    position(descriptor).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
        && OWNER_PROCESS.load(SeqCst) == std::process::id()
}

fn position(descriptor: RawFd) -> Option<(&'static AtomicU64, u64)> {
    let index = usize::try_from(descriptor).ok()?;
    Some((CLAIMED.get(index / 64)?, 1 << (index % 64)))
}
