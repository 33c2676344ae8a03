//! Tidewire's control channel, which carries the core's messages and look-ups between two workers. It has no
//! heap, no I/O, no clock and no `unsafe`, and hosts and firmware run the same code. `docs/wire-format.md`
//! describes the protocol.
//!
//! The lower modules work on frames. A host puts them together itself, since its channels run over several
//! TCP connections at once:
//!
//! | Module | Concern |
//! | --- | --- |
//! | [`address`] | The text of a worker's address |
//! | [`frame`] | The bytes of each frame, and cutting a stream into frames |
//! | [`key`] | Proofs that a side has the secret and the token |
//! | [`access`] | Which key a caller must prove, and why a caller is denied |
//! | [`handshake`] | Both sides of the four frames with which a connection begins |
//! | [`sequence`] | The numbers of messages, and receipts |
//! | [`names`] | Questions about published regions, and their answers |
//! | [`lane`] | The lane addresses of the RDMA drivers and of tcp, and tcp's frames |
//!
//! Two types do that for a channel over one [`Stream`], with buffers of a fixed size. Their caller supplies the
//! stream, the time and random bytes. An [`Incoming`] connection waits for a caller's proof, and a [`Session`] dials
//! or welcomes a peer and then carries messages. The crate `tidewire-embedded` joins them to a worker.

#![no_std]
#![forbid(unsafe_code)]

pub mod access;
pub mod address;
pub mod frame;
pub mod handshake;
pub mod key;
pub mod lane;
pub mod names;
pub mod sequence;
pub mod stream;

mod error;
mod incoming;
mod session;

pub use error::{Denial, Error, Malformed};
pub use incoming::{Incoming, Intent};
pub use session::Session;
pub use stream::{Closed, Stream};
