//! Tidewire's driver for machines without RDMA. A lane is one TCP connection that carries messages,
//! from which the core makes puts, gets and atomics. No call blocks, and nothing is encrypted.
//!
//! **This crate is a part of `tidewire`, and promises no API of its own,** beyond the types that
//! `tidewire` and `tidewire-mlx5` export.
//!
//! # Embedding
//!
//! Make a [`Tcp`], for memory whose clones share their bytes. Watch [`Tcp::wake_fd`], and call
//! [`Tcp::service`] when it is readable. Call [`Tcp::withdraw`] for each region that is deregistered.
//! When a lane fails, [`Tcp::take_error`] says why in full.
//!
//! # Connections
//!
//! A rail has no listener, so that lanes can share the port of the control channel. One side of a lane
//! [dials](Tcp::dial_at) the other's listener. Whoever has that reads the [`Ticket`](tidewire_channel::lane::tcp::Ticket) with which the connection
//! begins, and hands it to the rail that is to [admit](Tcp::admit) it.
//!
//! `connect` only begins a lane's connection. Polling completes it, and work waits meanwhile.
//!
//! | What happens | [`Cause`](tidewire_core::driver::Cause) |
//! | --- | --- |
//! | The peer closes its end, or its process ends | `Stopped` |
//! | The connection cannot be made, or the peer is silent for the timeout | `RetriesExceeded` |
//! | The peer sends a malformed frame, or answers without the secret | `BadResponse` |
//!
//! The event's vendor code is the system's error number, if there is one.
//!
//! # Modules
//!
//! Each uses only those above it, and `error`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `poller`, `socket` | Epoll, the timer, and sockets that never block |
//! | `handshake`, `send`, `receive` | Making a lane's connection, and writing and reading its frames |
//! | `lane`, `lanes` | The states of one lane, and the table of all |
//! | `hot_lane`, `delayed_ack` | Two guesses from recent traffic that save system calls |
//! | `driver` | The rail, which implements the core's `Driver` and `Setup` |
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
//!   retransmission timer, which takes about 200 ms. After [`Tcp::expect_progress`] it waits in the
//!   lane's own buffer, which saves a system call.

#![deny(unsafe_code)]

mod delayed_ack;
mod driver;
mod error;
mod handshake;
mod hot_lane;
mod lane;
mod lanes;
mod poller;
#[allow(unsafe_code, reason = "the kernel writes payloads straight to regions")]
mod receive;
#[allow(unsafe_code, reason = "the kernel reads payloads straight from regions")]
mod send;
#[allow(unsafe_code, reason = "vectored I/O takes raw pointers")]
mod socket;

pub use driver::{SendQueue, Tcp};
pub use error::{Error, Step};
pub use tidewire_channel::lane::tcp::FABRIC;
