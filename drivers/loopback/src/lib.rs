//! A deterministic in-memory fabric for Tidewire, with seeded faults.
//!
//! A [`Network`] holds every lane and every registered region. A [`Port`] is one rail of it, and
//! reaches it through a [`Share`]. Nothing here allocates or has a clock, and every access to a
//! region goes through its [`Memory`](tidewire_core::memory::Memory) at the moment when it happens.
//!
//! ```
//! use core::cell::RefCell;
//! use tidewire_conformance::HeapMemory;
//! use tidewire_core::driver::{Driver, Event, LaneId, Mode, Queue, Setup, Target, Work};
//! use tidewire_core::memory::{Atomic, Rights};
//! use tidewire_loopback::{Network, Port, Profile};
//!
//! let network = RefCell::new(Network::<HeapMemory, 2, 1>::new());
//! let mut near = Port::new(&network, Profile::RC)?;
//! let mut far = Port::new(&network, Profile::RC)?;
//! let lane = LaneId(0);
//! let (near_address, far_address) = (near.open(lane)?, far.open(lane)?);
//! near.connect(lane, &far_address)?;
//! far.connect(lane, &near_address)?;
//!
//! let memory = HeapMemory::new(8);
//! let keys = network.borrow_mut().register(far.id(), memory, 0x1000, 8, Rights::ATOMIC, false)?;
//! let at = Target { address: 0x1000, key: keys.remote };
//! for old in [0, 5] {
//!     let mut queue = near.queue(lane).unwrap();
//!     queue.post(Work::Atomic { at, atomic: Atomic::FetchAdd(5) }, Mode::empty()).unwrap();
//!     queue.ring();
//!     assert_eq!(near.poll(), Some(Event::Finished { lane, count: 1, value: old }));
//! }
//! # Ok::<(), tidewire_loopback::Error>(())
//! ```
//!
//! # The life of a unit of work
//!
//! | Stage | What happens | Held up by |
//! | --- | --- | --- |
//! | [`Action::Execute`] | Keys are checked, local bytes are fetched, and the work takes effect | [`Mishap::DelayedEffect`] |
//! | [`Action::Acknowledge`] | The origin learns of it, in the order of posting | [`Mishap::DelayedAcknowledgement`] |
//! | `poll` | One event reports all the work of a ring | [`Mishap::DelayedEvent`] |
//! | [`Action::Land`] | A write that was held back reaches the target's memory | [`Mishap::LateVisibility`] |
//!
//! A write's local bytes are fetched as late as possible, which exposes a buffer that is reused too
//! early. Inline writes and messages are copied when they are posted.
//!
//! Without [`Faults`], `ring` carries work out at once, and polls go on with whatever was too long
//! for one call. With them, the network is as unkind as the driver seam and RC hardware allow, and
//! no more. As on a NIC, a refused key breaks both ends of a lane, work of zero length skips the
//! key checks, and a message that finds no room holds up its lane until there is some.
//!
//! # Simulating
//!
//! Every random decision is one call on a [`Chance`], so a seed replays a run, and a `Chance` that
//! enumerates its answers explores all runs. With [`Pace::Manual`] nothing moves by itself: the
//! caller lists the [`Network::steps`] that are possible and [takes](Network::take) one.
//! [`Counters`] tell what was posted and which mishaps really happened.
//!
//! # Modules
//!
//! Each uses only those above it, apart from the ids of ports.
//!
//! | Module | Job |
//! | --- | --- |
//! | `profile`, `faults`, `chance`, `counters`, `step`, `error` | What the caller sets, and what it reads back |
//! | `slab`, `address`, `regions` | Tables, lane addresses, and the checks of keys and ranges |
//! | `unit`, `checked` | One unit of work, before and after those checks |
//! | `queue`, `receive_queue`, `inbound` | A lane's own work, its messages, and the peer's work that has yet to land |
//! | `lane`, `lanes` | One end of a connection, and the table of all |
//! | `wire`, `pair` | Carrying work between two ends, and choosing the next step |
//! | `network`, `port` | The public API, and the core's `Driver` |

#![no_std]
#![forbid(unsafe_code)]

mod address;
mod chance;
mod checked;
mod counters;
mod error;
mod faults;
mod inbound;
mod lane;
mod lanes;
mod network;
mod pair;
mod port;
mod profile;
mod queue;
mod receive_queue;
mod regions;
mod slab;
mod step;
mod unit;
mod wire;

pub use chance::{Chance, Seeded};
pub use counters::{Counters, Kind};
pub use error::Error;
pub use faults::{Faults, Mishap};
pub use network::Network;
pub use port::{Port, PortId, SendQueue, Share};
pub use profile::Profile;
pub use step::{Action, Pace, Step};
