//! The engine, which wires a worker to its control channels and to the board.

use crate::accept_queue::AcceptQueue;
use crate::board::{Board, random};
use crate::connection::Connection;
use crate::lanes::LaneSetup;
use crate::names::Names;
use crate::{Error, Rail, Ram, Storage};
use core::net::SocketAddr;
use tidewire_channel::access::Access;
use tidewire_channel::address::Address;
use tidewire_channel::names::{Question, import_bundled};
use tidewire_channel::{Denial, Intent};
use tidewire_core::control::{Chore, LaneOutcome, MESSAGE_BYTES_MAX};
use tidewire_core::driver::{Driver, LaneId};
use tidewire_core::memory::{Keys, Memory};
use tidewire_core::{
    Config, EndpointId, Error as Refusal, Object, RegionId, RegionInfo, RemoteId, Worker, WorkerId,
};

/// The most frames of one channel, and the most chores, in a turn.
const STEPS_PER_TURN_MAX: u32 = 64;

/// An engine's settings.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// A secret that every peer must prove too. By default it is empty, which is none.
    pub token: &'a [u8],
    /// Whether a caller without a token gets in by a bare `IP:PORT`. By default it needs the whole address.
    pub is_open_to_all: bool,
    /// The worker's settings, such as its timeout. The engine replaces the id with a random one.
    pub worker: Config,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self { token: &[], is_open_to_all: false, worker: Config::new(WorkerId(0)) }
    }
}

/// A worker with a control channel to each of its peers. It runs on the board `B`, over rails `R`, on regions whose
/// memory is `M`.
pub struct Engine<'a, B: Board, R, M = Ram> {
    worker: Worker<'a, R, M>,
    board: B,
    access: Access<&'a [u8]>,
    timeout_us: u64,
    connections: &'a mut [Connection<B::Stream>],
    accept_queue: AcceptQueue<'a, B::Stream>,
    lanes: &'a mut [LaneSetup],
    names: Names<'a>,
    message: &'a mut [u8; MESSAGE_BYTES_MAX],
}

/// Setting up.
impl<'a, B: Board, R: Rail<B> + Driver<M>, M: Memory> Engine<'a, B, R, M> {
    /// An engine with one driver for each rail, in the order in which it prefers them. It draws its id and the secret of
    /// its address from the board.
    pub fn new(
        settings: Settings<'a>,
        mut board: B,
        rails: &'a mut [R],
        storage: Storage<'a, B::Stream, M>,
    ) -> Result<Self, Error> {
        let Settings { token, is_open_to_all, worker: mut config } = settings;
        config.id = WorkerId(u64::from_le_bytes(random(&mut board)));
        if config.id.0 == 0 {
            return Err(Refusal::Invalid("the board's random bytes are all zero").into());
        }
        Ok(Self {
            worker: Worker::new(config, rails, storage.core)?,
            access: Access { worker: config.id, secret: random(&mut board), token, is_open_to_all },
            board,
            timeout_us: config.timeout_us,
            connections: storage.connections,
            accept_queue: AcceptQueue::new(storage.pending),
            lanes: storage.lanes,
            names: Names(storage.names),
            message: storage.message,
        })
    }

    /// The worker, for transfers, completions, notifications and events, and to close endpoints. Leave its chores, and
    /// its calls `connect` and `accept`, to the engine.
    pub const fn worker(&mut self) -> &mut Worker<'a, R, M> {
        &mut self.worker
    }

    /// The board.
    pub const fn board(&mut self) -> &mut B {
        &mut self.board
    }

    /// The address with which peers can call this engine, if streams to `listener` come out of [`Board::accept`].
    pub const fn address(&self, listener: SocketAddr) -> Address {
        self.access.address(listener)
    }

    /// Makes a region known, with a random secret. `keys` has its keys on each rail, or is empty if no NIC can reach it.
    pub fn register(
        &mut self,
        memory: M,
        info: RegionInfo,
        keys: &[Keys],
    ) -> Result<RegionId, Error> {
        let secret = u64::from_le_bytes(random(&mut self.board));
        Ok(self.worker.register(memory, info, keys, secret)?)
    }

    /// Forgets a region that no request uses, and its names, and gives its memory back.
    pub fn deregister(&mut self, region: RegionId) -> Result<M, Error> {
        let memory = self.worker.deregister(region)?;
        self.names.retain(|other| other != region);
        Ok(memory)
    }

    /// Lets every connected peer find a region by `name`, which is UTF-8, until it is unpublished or deregistered.
    pub fn publish(
        &mut self,
        name: &'a (impl AsRef<[u8]> + ?Sized),
        region: RegionId,
    ) -> Result<(), Error> {
        let is_registered = |it| !matches!(self.worker.check_unused(it), Err(Refusal::Stale(_)));
        if !is_registered(region) {
            return Err(Refusal::Stale(Object::Region).into());
        }
        // The caller may have deregistered others at the worker.
        self.names.retain(is_registered);
        Ok(self.names.publish(name.as_ref(), region)?)
    }

    /// Takes a name back, and returns whether it was there.
    pub fn unpublish(&mut self, name: impl AsRef<[u8]>) -> bool {
        self.names.unpublish(name.as_ref())
    }
}

/// Connections and look-ups. None of these calls waits.
impl<B: Board, R: Rail<B> + Driver<M>, M: Memory> Engine<'_, B, R, M> {
    /// Calls the worker at an address, which is `tw1://IP:PORT/ID/SECRET` or `IP:PORT`.
    pub fn connect(&mut self, address: &str) -> Result<EndpointId, Error> {
        let address: Address = address.parse()?;
        let endpoint = self.worker.connect(address.worker)?;
        let (connection, nonce) = (&mut self.connections[endpoint.slot()], random(&mut self.board));
        let session =
            connection.begin(endpoint, Some(address.socket), || self.board.dial(address.socket));
        session.dial(self.access.credentials(&address), nonce);
        if !connection.has_stream() {
            self.worker.control_lost(endpoint)?;
        }
        Ok(endpoint)
    }

    /// Whether an endpoint takes work. Once it has ended, this gives [`Error::Ended`] until its slot is used again.
    pub fn is_connected(&mut self, endpoint: EndpointId) -> Result<bool, Error> {
        find(self.connections, endpoint)?.check_alive()?;
        Ok(self.worker.endpoint_info(endpoint)?.connected)
    }

    /// Whether an endpoint's control channel still has its stream, which it keeps until its goodbye has been sent.
    pub(crate) fn has_stream(&mut self, endpoint: EndpointId) -> bool {
        find(self.connections, endpoint).is_ok_and(|connection| connection.has_stream())
    }

    /// Makes a region of a connected peer usable, from a descriptor that has come by other means than a look-up.
    pub fn import(&mut self, endpoint: EndpointId, descriptor: &[u8]) -> Result<RemoteId, Error> {
        Ok(import_bundled(descriptor, |part| self.worker.import(endpoint, part))?)
    }

    /// Asks a connected peer for a region, which is imported when the answer comes. This replaces the endpoint's
    /// earlier look-up, if its result has not been taken.
    pub fn look_up(&mut self, endpoint: EndpointId, question: Question) -> Result<(), Error> {
        if !self.is_connected(endpoint)? {
            return Err(Refusal::NotConnected.into());
        }
        self.forget_lookup(endpoint);
        find(self.connections, endpoint)?.ask(question)
    }

    /// Takes the region that the endpoint's look-up has imported. It is `None` until the peer has answered, and
    /// [`Error::NotPublished`] if the peer had no such region.
    pub fn lookup_result(&mut self, endpoint: EndpointId) -> Result<Option<RemoteId>, Error> {
        find(self.connections, endpoint)?.take_answer()
    }

    pub(crate) fn forget_lookup(&mut self, endpoint: EndpointId) {
        if let Ok(Some(remote)) = find(self.connections, endpoint).map(Connection::forget_lookup) {
            // Nobody has had its handle, so only the end of the endpoint can have released it before.
            _ = self.worker.release(remote);
        }
    }
}

/// The main loop. Its parts are not inlined, so that their stack frames do not add up.
impl<B: Board, R: Rail<B> + Driver<M>, M: Memory> Engine<'_, B, R, M> {
    /// Takes one turn, and returns whether anything happened or is left to do. If not, nothing will before a stream or a
    /// rail has input, or the [deadline](Self::deadline_us) comes.
    ///
    /// The worker does at most `budget` [units of work](Worker::progress_within), where 0 counts as 1. The turn also
    /// takes at most as many frames from each control channel, and as many of the worker's chores.
    pub fn progress(&mut self, budget: u32) -> bool {
        let (now_us, steps_max) = (self.board.now_us(), budget.clamp(1, STEPS_PER_TURN_MAX));
        let mut is_busy = self.accept_queue.accept(&mut self.board, now_us, self.timeout_us);
        is_busy |= self.admit();
        for connection in &mut *self.connections {
            is_busy |= connection.receive(&mut self.worker, &self.names, steps_max);
        }
        is_busy |= !self.worker.progress_within(budget).idle;
        for _ in 0..steps_max {
            if !self.do_chore(now_us) {
                break;
            }
            is_busy = true;
        }
        is_busy |= self.advance_lanes();
        for connection in &mut *self.connections {
            is_busy |= connection.flush(&mut self.worker, &self.names, now_us, self.timeout_us);
        }
        is_busy
    }

    /// When an idle engine needs its next turn, on the board's clock, if no input comes before.
    pub fn deadline_us(&self) -> Option<u64> {
        let deadlines = [self.worker.deadline_us(), self.accept_queue.deadline_us(self.timeout_us)];
        deadlines.into_iter().flatten().min()
    }

    /// Judges a caller whose request is whole. Returns whether there was one.
    #[inline(never)]
    fn admit(&mut self) -> bool {
        match self.accept_queue.next_request() {
            None => return false,
            Some((pending, Intent::Lane(ticket))) => {
                let mut stream = Some(pending.stream);
                for rail in self.worker.rails() {
                    stream = stream.and_then(|stream| rail.admit(stream, ticket).err());
                }
            }
            Some((pending, Intent::Channel(proof))) => {
                let key = match proof.claim() {
                    claim if claim.channel == 0 => self.access.demand(claim),
                    _ => Err(Denial::NoSuchChannel),
                };
                let verdict = key.and_then(|key| proof.verify(key)).and_then(|agreement| {
                    Ok((agreement, self.worker.accept().map_err(|_| Denial::Full)?))
                });
                match verdict {
                    Ok((agreement, endpoint)) => self.connections[endpoint.slot()]
                        .begin(endpoint, None, || Some(pending.stream))
                        .welcome(&agreement),
                    Err(denial) => self.accept_queue.deny(pending, denial),
                }
            }
        }
        true
    }

    /// Returns whether there was one. A chore cannot be put back, so none is taken while any channel lacks room.
    #[inline(never)]
    fn do_chore(&mut self, now_us: u64) -> bool {
        if !self.connections.iter().all(Connection::has_room) {
            return false;
        }
        match self.worker.chore(now_us, self.message) {
            None => return false,
            Some(Chore::Lane { rail, lane, step }) => self.lanes[lane.index()].begin(rail, step),
            Some(Chore::Send { endpoint, message }) => {
                _ = find(self.connections, endpoint).map(|it| it.send(message));
            }
            Some(Chore::HangUp { endpoint, reason }) => {
                _ = find(self.connections, endpoint).map(|it| it.hang_up(reason));
            }
        }
        true
    }

    /// Returns whether any lane has had a step under way.
    #[inline(never)]
    fn advance_lanes(&mut self) -> bool {
        let mut is_any = false;
        for (index, setup) in self.lanes.iter_mut().enumerate().filter(|(_, it)| it.is_busy()) {
            is_any = true;
            let lane = LaneId(index as u16);
            let connection =
                self.worker.lane_endpoint(lane).and_then(|it| find(self.connections, it).ok());
            let listener = connection.as_ref().and_then(|it| it.listener());
            let Some(result) = setup.advance(self.worker.rails(), &mut self.board, lane, listener)
            else {
                continue;
            };
            if let (Err(error), Some(connection)) = (&result, connection) {
                connection.note_lane_error(*error);
            }
            let outcome = result.unwrap_or(LaneOutcome::Failed);
            assert!(
                self.worker.lane_done(lane, outcome).is_ok(),
                "a rail gave the outcome of another step"
            );
        }
        is_any
    }
}

fn find<S: tidewire_channel::Stream>(
    connections: &mut [Connection<S>],
    endpoint: EndpointId,
) -> Result<&mut Connection<S>, Refusal> {
    let connection = connections.get_mut(endpoint.slot()).filter(|it| it.is_of(endpoint));
    connection.ok_or(Refusal::Stale(Object::Endpoint))
}
