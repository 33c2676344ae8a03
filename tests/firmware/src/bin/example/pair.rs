//! The embedder's duties, for two engines whose control channel is a function call.

use crate::machine::counted;
use defmt::{debug, unwrap};
use tidewire_core::control::{Chore, LaneOutcome, LaneStep};
use tidewire_core::driver::{Driver, LaneId};
use tidewire_core::memory::{Keys, Rights};
use tidewire_core::{
    AtomicDomain, EndpointId, Failure, RegionId, RegionInfo, RemoteId, RequestId, Traits, Worker,
    descriptor_bytes,
};
use tidewire_firmware::{Bytes, Engine, Ram};

/// The engine that starts the work.
pub const ORIGIN: usize = 0;
/// Its peer.
pub const TARGET: usize = 1;

pub const BOUNCE_BUFFER_BYTES: u32 = 2 << 10;

static BOUNCE: [Bytes<{ 8 * BOUNCE_BUFFER_BYTES as usize }>; 2] = [const { Bytes::zeroed() }; 2];
/// For the origin's puts and gets by rendezvous.
static RENDEZVOUS: [Bytes<{ 4 * BOUNCE_BUFFER_BYTES as usize }>; 2] =
    [const { Bytes::zeroed() }; 2];

const TURNS_MAX: u32 = 10_000;
/// How much time each turn stands for.
const TURN_US: u64 = 10;

/// What lies between the two rails. `side` is [`ORIGIN`] or [`TARGET`].
pub trait Wire {
    type Rail: Driver<Ram> + 'static;

    /// Lets the side's device reach `memory`.
    fn register(&mut self, side: usize, memory: Ram, rights: Rights) -> Keys;

    /// Opens, connects or closes a lane.
    fn step(
        &mut self,
        side: usize,
        rail: &mut Self::Rail,
        lane: LaneId,
        step: LaneStep,
    ) -> LaneOutcome;

    /// Lets the devices work.
    fn advance(&mut self);
}

/// The most instructions that a call has taken.
#[derive(Default)]
pub struct Longest {
    /// One of `progress_within`, with a budget of 1.
    pub turn: u64,
    /// One of `chore` or `control_received`.
    pub chore: u64,
}

pub struct Pair<W: Wire> {
    pub wire: W,
    pub longest: Longest,
    engines: [Engine<W::Rail>; 2],
    pub endpoints: [EndpointId; 2],
    now_us: u64,
    /// Real firmware draws each region's secret from its random number generator.
    last_secret: u64,
}

impl<W: Wire> Pair<W> {
    /// Gives the engines their bounce buffers, and begins to connect them.
    pub fn new(mut wire: W, engines: [Engine<W::Rail>; 2]) -> Self {
        let mut last_secret = 0;
        for side in [ORIGIN, TARGET].into_iter().filter(|_| W::Rail::carries_messages()) {
            let (memory, worker) = (BOUNCE[side].ram(), &mut *engines[side].worker);
            let keys = wire.register(side, memory, Rights::empty());
            let info = RegionInfo { rights: Rights::empty(), ..info(memory, AtomicDomain::Cpu) };
            let region = unwrap!(worker.register(memory, info, &[keys], next(&mut last_secret)));
            unwrap!(worker.set_bounce(region, BOUNCE_BUFFER_BYTES));
        }
        let callee = engines[TARGET].worker.id();
        let endpoints = [
            unwrap!(engines[ORIGIN].worker.connect(Some(callee))),
            unwrap!(engines[TARGET].worker.accept()),
        ];
        Self { wire, longest: Longest::default(), engines, endpoints, now_us: 0, last_secret }
    }

    pub fn worker(&mut self, side: usize) -> &mut Worker<'static, W::Rail, Ram> {
        self.engines[side].worker
    }

    /// Registers memory with the side's device and its worker.
    pub fn pin(&mut self, side: usize, memory: Ram) -> RegionId {
        self.pin_with(side, memory, Rights::all())
    }

    fn pin_with(&mut self, side: usize, memory: Ram, rights: Rights) -> RegionId {
        let (keys, secret) =
            (self.wire.register(side, memory, rights), next(&mut self.last_secret));
        let info = RegionInfo { rights, ..info(memory, AtomicDomain::Rail(0)) };
        unwrap!(self.worker(side).register(memory, info, &[keys], secret))
    }

    /// Lets the origin, which is connected, reach unpinned memory by rendezvous.
    pub fn provide_rendezvous_buffers(&mut self) {
        let outgoing = self.pin_with(ORIGIN, RENDEZVOUS[0].ram(), Rights::READ);
        let incoming = self.pin_with(ORIGIN, RENDEZVOUS[1].ram(), Rights::WRITE);
        let endpoint = self.endpoints[ORIGIN];
        unwrap!(self.worker(ORIGIN).set_rendezvous_buffers(endpoint, outgoing, incoming));
    }

    /// Registers memory that only the side's processor can reach.
    pub fn expose(&mut self, side: usize, memory: Ram) -> RegionId {
        let secret = next(&mut self.last_secret);
        unwrap!(self.worker(side).register(memory, info(memory, AtomicDomain::Cpu), &[], secret))
    }

    /// Hands a region of the target to the origin.
    pub fn share(&mut self, region: RegionId) -> RemoteId {
        let (mut buffer, endpoint) = ([0; descriptor_bytes(1)], self.endpoints[ORIGIN]);
        let descriptor = unwrap!(self.worker(TARGET).describe(region, &mut buffer));
        unwrap!(self.worker(ORIGIN).import(endpoint, descriptor))
    }

    /// Runs both engines until `look` finds something.
    pub fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        for _ in 0..TURNS_MAX {
            if let Some(found) = look(self) {
                return found;
            }
            self.turn(ORIGIN);
            self.turn(TARGET);
        }
        defmt::panic!("nothing came in {} turns", TURNS_MAX)
    }

    /// Runs both engines until a request of the origin has ended.
    pub fn wait(&mut self, request: RequestId) -> Result<u64, Failure> {
        self.until(|pair| unwrap!(pair.worker(ORIGIN).completion_of(request))).result
    }

    /// Waits until all of the origin's work has ended and is visible.
    pub fn flush(&mut self) -> Result<u64, Failure> {
        let endpoint = self.endpoints[ORIGIN];
        let flush = unwrap!(self.worker(ORIGIN).flush(endpoint));
        self.wait(flush)
    }

    /// One round of a firmware's main loop.
    fn turn(&mut self, side: usize) {
        let [engine, peer] = unwrap!(self.engines.get_disjoint_mut([side, 1 - side]).ok());
        let peer_endpoint = self.endpoints[1 - side];
        self.now_us += TURN_US;
        self.wire.advance();
        let Longest { turn, chore: longest_chore } = &mut self.longest;
        counted(turn, || engine.worker.progress_within(1));
        while let Some(chore) =
            counted(longest_chore, || engine.worker.chore(self.now_us, engine.message))
        {
            debug!("{}: {}", side, chore);
            match chore {
                Chore::Lane { rail, lane, step } => {
                    let rail = &mut engine.worker.rails()[usize::from(rail)];
                    let outcome = self.wire.step(side, rail, lane, step);
                    unwrap!(engine.worker.lane_done(lane, outcome));
                }
                // The peer's endpoint is stale once that side has hung up.
                Chore::Send { message, .. } => {
                    _ = counted(longest_chore, || {
                        peer.worker.control_received(peer_endpoint, message)
                    });
                }
                Chore::HangUp { .. } => _ = peer.worker.control_lost(peer_endpoint),
            }
        }
    }
}

fn info(memory: Ram, atomics: AtomicDomain) -> RegionInfo {
    let (address, length) = (memory.address(), memory.length());
    RegionInfo { address, length, rights: Rights::all(), traits: Traits::empty(), atomics }
}

fn next(secret: &mut u64) -> u64 {
    *secret += 1;
    *secret
}
