//! One rail of a network.

use core::cell::RefCell;
use core::ops::Deref;

use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, Mode, Posted, Queue,
    Received, Refusal, Setup, Work,
};
use tidewire_core::memory::Memory;

use crate::slab::SlabKey;
use crate::{Chance, Error, Network, Profile};

/// A way for several ports to reach one [`Network`].
///
/// Any pointer to a `RefCell` is one. For ports in different threads, wrap a lock:
///
/// ```
/// # use tidewire_conformance::HeapMemory;
/// # use tidewire_loopback::{Network, Share};
/// static NETWORK: std::sync::Mutex<Network<HeapMemory, 8, 8>> =
///     std::sync::Mutex::new(Network::new());
///
/// struct Global;
///
/// impl Share for Global {
///     type Network = Network<HeapMemory, 8, 8>;
///
///     fn with<R>(&self, act: impl FnOnce(&mut Self::Network) -> R) -> R {
///         act(&mut NETWORK.lock().unwrap())
///     }
/// }
/// # assert!(Global.with(|network| network.is_quiescent()));
/// ```
pub trait Share {
    /// The [`Network`].
    type Network;

    /// Lets `act` have the network to itself. The driver never nests these calls, but it does use
    /// and drop regions' memory within them.
    fn with<R>(&self, act: impl FnOnce(&mut Self::Network) -> R) -> R;
}

impl<N, Pointer: Deref<Target = RefCell<N>>> Share for Pointer {
    type Network = N;

    fn with<R>(&self, act: impl FnOnce(&mut N) -> R) -> R {
        act(&mut self.borrow_mut())
    }
}

/// Names a port to its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(pub(crate) SlabKey);

/// One rail. Dropping it closes its lanes and deregisters its regions.
///
/// It raises no wake-ups, so [`arm`](Driver::arm) returns `false`.
pub struct Port<S: Share> {
    share: S,
    id: PortId,
    profile: Profile,
    /// The network's `detach`, kept as a pointer because `Drop` cannot have the bounds that naming
    /// it takes.
    detach: fn(&mut S::Network, PortId),
}

impl<S, M, const LANES: usize, const REGIONS: usize, C> Port<S>
where
    S: Share<Network = Network<M, LANES, REGIONS, C>>,
    M: Memory,
    C: Chance,
{
    /// Adds a port to the network.
    pub fn new(share: S, profile: Profile) -> Result<Self, Error> {
        let id = share.with(|network| network.attach(profile))?;
        Ok(Self { share, id, profile, detach: Network::detach })
    }
}

impl<S: Share> Port<S> {
    /// The port's name, for registering memory and for the network's controls.
    pub fn id(&self) -> PortId {
        self.id
    }

    /// The [`Share`] through which the port reaches its network.
    pub fn share(&self) -> &S {
        &self.share
    }
}

impl<S: Share> Drop for Port<S> {
    fn drop(&mut self) {
        self.share.with(|network| (self.detach)(network, self.id));
    }
}

impl<S, M, const LANES: usize, const REGIONS: usize, C> Driver<M> for Port<S>
where
    S: Share<Network = Network<M, LANES, REGIONS, C>>,
    M: Memory,
    C: Chance,
{
    type Queue<'a>
        = SendQueue<'a, S>
    where
        Self: 'a;

    fn abilities(&self) -> Abilities {
        self.profile.abilities()
    }

    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_, S>> {
        Some(SendQueue { port: self, lane })
    }

    fn poll(&mut self) -> Option<Event> {
        self.share.with(|network| network.round(Some(self.id)))
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.share.with(|network| {
            network
                .lane(self.id, lane)
                .map(|(lane, _)| lane.receive_queue.message())
                .unwrap_or_default()
        })
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.share.with(|network| match network.lane(self.id, lane) {
            Some((lane, injector)) => lane.receive_queue.receive(destination, injector),
            None => Received::Fault,
        })
    }

    fn arm(&mut self) -> bool {
        false
    }

    fn release_payloads(&mut self, _: LaneId, _: &M) -> bool {
        true
    }
}

/// The send queue of one of a [`Port`]'s lanes.
pub struct SendQueue<'a, S: Share> {
    port: &'a Port<S>,
    lane: LaneId,
}

impl<S, M, const LANES: usize, const REGIONS: usize, C> Queue<M> for SendQueue<'_, S>
where
    S: Share<Network = Network<M, LANES, REGIONS, C>>,
    M: Memory,
    C: Chance,
{
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        let Self { port, lane } = *self;
        port.share.with(|network| {
            if mode.contains(Mode::MAY_FINISH)
                && port.profile.is_instant
                && let Some(value) = network.do_at_once(port.id, lane, &work)
            {
                return Ok(Posted::Finished(value));
            }
            let (lane, injector) = network.lane(port.id, lane).ok_or(Refusal::Full)?;
            lane.post(&work, mode.contains(Mode::FENCED), injector).map(|()| Posted::Pending)
        })
    }

    fn ring(&mut self) {
        self.port.share.with(|network| network.ring(self.port.id, self.lane));
    }
}

impl<S, M, const LANES: usize, const REGIONS: usize, C> Setup for Port<S>
where
    S: Share<Network = Network<M, LANES, REGIONS, C>>,
    M: Memory,
    C: Chance,
{
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        self.share.with(|network| network.open(self.id, lane))
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        self.share.with(|network| network.connect(self.id, lane, peer))
    }

    fn close(&mut self, lane: LaneId) {
        self.share.with(|network| network.close(self.id, lane));
    }
}
