//! The handles that the program is given.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Names a context, stream, event or allocation. None is 0, 1 or 2, and none is used twice.
pub type Handle = u64;

pub fn new_handle() -> Handle {
    static NEXT: AtomicU64 = AtomicU64::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}
