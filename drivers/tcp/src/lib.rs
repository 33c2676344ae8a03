//! Tidewire's driver for machines without RDMA. A lane is one TCP connection that carries messages,
//! from which the core makes puts, gets and atomics. No call blocks, and nothing is encrypted.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own,** beyond the types that
//! `tidewire` and `tidewire-mlx5` export.
//!
//! # Embedding
//!
//! Implement [`Direct`] for the regions' memory, and make a [`Tcp`]. Watch [`Tcp::wake_fd`], and call
//! [`Tcp::service`] when it is readable. Call [`Tcp::withdraw`] for each region that is deregistered.
//! When a lane fails, [`Tcp::take_error`] says why in full.
//!
//! # Connections
//!
//! `connect` only begins a lane's connection. Polling completes it, and work waits meanwhile. It is
//! enough that one side can reach the other; [`wire`] says who dials, and has every format.
//!
//! Whoever connects without a lane's secret is hung up on, at the latest after
//! [`Options::timeout`]. At most [`STRANGERS_MAX`] such connections are open at a time.
//!
//! | What happens | [`Cause`](tidewire_core::driver::Cause) |
//! | --- | --- |
//! | The peer closes its end, or its process ends | `Stopped` |
//! | The connection cannot be made, or the peer is silent for the timeout | `RetriesExceeded` |
//! | The peer sends a malformed frame, or answers without the secret | `BadResponse` |
//!
//! The event's vendor code is the system's error number, if there is one.
//!
//! # Costs
//!
//! - All that is posted between two rings leaves in one system call, and one call reads many messages.
//! - Payloads over 2 KiB go from the region to the socket with no copy. They go from the socket to
//!   the region likewise, but for what has arrived together with their header.
//! - An idle poll is one system call however many lanes are open, and none if no lane is.
//! - A lane that has all the input is read directly, and after a while leaves epoll, so that its
//!   packets wake nothing. It returns before the rail sleeps.
//! - A lane reserves 2 MiB of address space for what it sends, and holds only the pages that it has
//!   used. It gives back all but 16 KiB of them once it is idle.
//! - While two peers answer each other's messages at once, an acknowledgement waits in the kernel to
//!   share a packet with the answer. The next ring or poll sends it, or else the kernel's
//!   retransmission timer, which takes about 200 ms.

#[doc(hidden)]
pub mod wire;

#[cfg(test)]
mod conformance;
mod door;
mod driver;
mod error;
mod habits;
mod inbox;
mod lane;
mod lanes;
mod meeting;
mod memory;
mod options;
mod outbox;
mod poller;
mod socket;

pub use door::STRANGERS_MAX;
pub use driver::{FABRIC, SendQueue, Tcp};
pub use error::{Error, Step};
pub use memory::Direct;
pub use options::Options;
pub use socket::spares_listener;
