//! Keeps Tidewire's sockets and threads from disturbing a process that forks or handles signals.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own.**
//!
//! | Module | Job |
//! | --- | --- |
//! | `fork` | [`OwningProcess`] tells a forked child to leave its parent's objects alone, and an [`Uninherited`] socket is closed by the fork |
//! | `signals` | [`SignalsBlocked`] keeps a new thread from taking the application's signals |
//! | `descriptors` | Raises the limit on descriptors as sockets and [kept files](keep_if_spare) approach it |

#![deny(unsafe_code)]

mod descriptors;
#[allow(unsafe_code, reason = "it installs fork handlers, and closes descriptors in them")]
mod fork;
#[allow(unsafe_code, reason = "signal masks are set through libc")]
mod signals;

pub use descriptors::keep_if_spare;
pub use fork::{OwningProcess, Uninherited};
pub use signals::SignalsBlocked;
