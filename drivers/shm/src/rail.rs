//! One rail: its tables, the set-up of its lanes, and the search for events.

use crate::address::Address;
use crate::error::{Error, during};
use crate::exports::{Exports, Registration};
use crate::file_request::FileRequest;
use crate::finished::FinishedWork;
use crate::imports::Imports;
use crate::lane::Lane;
use crate::lane::connected::{ConnectedLane, Pulls};
use crate::lane::listener::LaneListener;
use crate::pages::Pages;
use crate::shared::outbox::PAYLOAD_BYTES_MAX;
use crate::shared::ready_bitmap::ReadyBitmap;
use crate::sys::identity::ProcessIdentity;
use crate::sys::mapping::{MAPPINGS_MAX, Mapped};
use crate::sys::socket::SocketSet;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tidewire_core::Limits;
use tidewire_core::driver::{Event, LaneAddress, LaneId, Setup};
use tidewire_core::memory::Memory;

/// After this many polls that found nothing, the next lane is polled although it is not marked.
const POLLS_PER_SCAN: u8 = 64;

/// The sizes of a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Lanes have numbers below this: 1 to 65,536.
    pub lanes: usize,
    /// How many regions the rail must have room for: 1 to 65,536.
    pub regions: usize,
    /// While the process has this many mappings of this driver, an imported region is mapped only when
    /// work needs it. The default is half of the kernel's default `vm.max_map_count`.
    pub mappings_max: usize,
}

impl From<Limits> for Options {
    fn from(limits: Limits) -> Self {
        Self { lanes: limits.lanes, regions: limits.regions.max(1), mappings_max: MAPPINGS_MAX }
    }
}

impl Default for Options {
    fn default() -> Self {
        Limits::DEFAULT.into()
    }
}

/// The lanes that are to be polled, in order. A lane is in the queue at most once.
pub(crate) struct PollQueue {
    queue: VecDeque<LaneId>,
    is_queued: Vec<bool>,
}

impl PollQueue {
    pub fn add(&mut self, lane: LaneId) {
        if let Some(is_queued @ false) = self.is_queued.get_mut(lane.index()) {
            *is_queued = true;
            self.queue.push_back(lane);
        }
    }

    fn take(&mut self) -> Option<LaneId> {
        self.queue.pop_front().inspect(|lane| self.is_queued[lane.index()] = false)
    }
}

/// A rail to the other processes of this machine, and to this one.
pub struct Shm {
    /// The lanes by number. The table grows as lanes are opened, and is never empty.
    pub(crate) lanes: Vec<Lane>,
    lanes_max: usize,
    /// The imports of each lane, by lane number.
    pub(crate) imports: Vec<Imports>,
    pub(crate) finished: FinishedWork,
    pub(crate) exports: Arc<Exports>,
    pub(crate) identity: ProcessIdentity,
    /// A private copy of a payload, for memory that cannot take a shared one.
    pub(crate) scratch: Box<[u8]>,
    ready: Mapped<ReadyBitmap>,
    ready_file: OwnedFd,
    pub(crate) poll_queue: PollQueue,
    polls_until_scan: u8,
    last_scanned: usize,
    sockets: Arc<SocketSet>,
    mappings_max: usize,
    may_lend: bool,
}

impl Shm {
    /// A rail with no lanes open.
    pub fn new(Options { lanes, regions, mappings_max }: Options) -> Result<Self, Error> {
        for (name, value) in [("lanes", lanes), ("regions", regions)] {
            if !(1..=1 << u16::BITS).contains(&value) {
                return Err(Error::Option { name, value });
            }
        }
        let (ready, ready_file) = Mapped::create().map_err(during("make its ready bitmap"))?;
        let mut rail = Self {
            lanes: Vec::new(),
            lanes_max: lanes,
            imports: Vec::new(),
            finished: FinishedWork::new(),
            exports: Arc::new(Exports::new(regions.next_power_of_two())?),
            identity: ProcessIdentity::here()?,
            scratch: vec![0; PAYLOAD_BYTES_MAX].into(),
            ready,
            ready_file,
            poll_queue: PollQueue { queue: VecDeque::new(), is_queued: Vec::new() },
            polls_until_scan: POLLS_PER_SCAN,
            last_scanned: 0,
            sockets: SocketSet::new().map_err(during("make its wake-up descriptor"))?.into(),
            mappings_max,
            may_lend: false,
        };
        rail.make_room(LaneId(0));
        Ok(rail)
    }

    /// Lengthens the tables for a lane, unless its number is too high.
    fn make_room(&mut self, lane: LaneId) {
        let length = self.lanes.len().max(self.lanes_max.min(lane.index() + 1));
        self.lanes.resize_with(length, || Lane::Closed);
        self.imports.resize_with(length, Imports::default);
        self.poll_queue.is_queued.resize(length, false);
        self.poll_queue.queue.reserve(length - self.poll_queue.queue.len());
    }

    /// Leaves long payloads in their regions on the lanes that connect from now on, for peers to pull.
    ///
    /// # Safety
    ///
    /// The [cells](Memory::cells) of a payload must stay readable after its work has finished, until the peer
    /// has received it, its lane is closed, or [`withdraw`](Self::withdraw) has been called for its region.
    pub const unsafe fn lend_payloads(&mut self) {
        self.may_lend = true;
    }

    /// Stops peers from pulling from a region. Messages that were sent from it still arrive whole,
    /// from a copy.
    pub fn withdraw(&mut self, memory: &impl Memory) {
        let Some(cells) = memory.cells() else { return };
        for lane in &mut self.lanes {
            if let Lane::Connected(connected) = lane {
                connected.withdraw(cells);
            }
        }
    }

    /// The directions in which long payloads are pulled on a lane, once it is connected.
    pub fn pulls(&self, lane: LaneId) -> Option<Pulls> {
        if let Lane::Connected(connected) = self.lanes.get(lane.index())? {
            Some(connected.pulls())
        } else {
            None
        }
    }

    /// Registers pages for local work and, with their rights, for each peer that
    /// [imports](tidewire_core::driver::Driver::import) their key with `secret`. Choose that at random.
    /// Work on both sides names their first byte by `address`.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register). The registration keeps the pages mapped.
    pub unsafe fn share(
        &self,
        pages: &Pages,
        address: u64,
        secret: u64,
    ) -> Result<Registration, Error> {
        self.exports.share(pages, address, secret)
    }

    /// Registers any memory as the local side of puts and gets, which then take a single copy.
    /// Peers cannot map it. Work names its first byte by `address`.
    ///
    /// # Safety
    ///
    /// While work that names the key is being posted, the bytes must be readable, and writable if
    /// it is a read, nothing may hold a reference to them that the copy would violate, and no other
    /// thread may drop the registration.
    pub unsafe fn register(
        &self,
        start: NonNull<u8>,
        length: usize,
        address: u64,
    ) -> Result<Registration, Error> {
        self.exports.register(start, length, address)
    }

    /// When this is readable, call [`service`](Self::service). It becomes so when a message comes
    /// after [`arm`](tidewire_core::driver::Driver::arm), and at any time when a peer connects, dies,
    /// or hands over or withdraws a region. A caller that never sleeps must still check it now and then,
    /// since nothing else tells of a peer's death.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }

    /// Takes what made [`wake_fd`](Self::wake_fd) readable, without blocking. Poll afterwards, and
    /// arm again before the next sleep.
    pub fn service(&mut self) {
        let sleep_epoch = &self.exports.directory.sleep_epoch.0;
        sleep_epoch.store(sleep_epoch.load(Relaxed).next_multiple_of(2), Relaxed);
        // This many rounds reach every socket, however often a peer makes its own readable again.
        for _ in 0..=self.lanes.len() {
            let changed = self.sockets.take();
            changed.iter().for_each(|&lane| self.service_lane(lane));
            if !changed.is_full() {
                break;
            }
        }
    }

    /// Closes every lane, for a rail whose work is over but which is not dropped yet.
    pub fn close_sockets(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.end(Lane::Closed));
    }

    fn service_lane(&mut self, lane: LaneId) {
        if let Some(state) = self.lanes.get_mut(lane.index()) {
            state.service(&self.sockets, &mut self.imports[lane.index()]);
            self.poll_queue.add(lane);
        }
    }

    /// Accepts the peer's connection, if the lane is waiting for it.
    #[cold]
    #[inline(never)]
    pub(crate) fn finish_connecting(&mut self, lane: LaneId) {
        if let Some(Lane::Connecting(..)) = self.lanes.get(lane.index()) {
            self.service_lane(lane);
        }
    }

    /// Keeps a region's secret for a lane, and requests the region's file as soon as the lane is
    /// connected.
    pub(crate) fn add_import(&mut self, lane: LaneId, request: FileRequest) {
        self.make_room(lane);
        self.finish_connecting(lane);
        let Some(imports) = self.imports.get_mut(lane.index()) else { return };
        imports.insert(request);
        if let Lane::Connected(connected) = &mut self.lanes[lane.index()] {
            connected.import(imports);
            // The import may have found the peer dead, which the next poll must report.
            self.poll_queue.add(lane);
        }
    }

    #[inline(always)]
    pub(crate) fn connected(&mut self, lane: LaneId) -> Option<&mut ConnectedLane> {
        if let Lane::Connected(connected) = self.lanes.get_mut(lane.index())? {
            Some(connected)
        } else {
            None
        }
    }

    /// Whether no lane needs to be polled. It reads one shared word, however many lanes there are.
    #[inline(always)]
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.polls_until_scan = self.polls_until_scan.saturating_sub(1);
        self.polls_until_scan > 0 && self.poll_queue.queue.is_empty() && self.ready.is_empty()
    }

    /// The next message or failure. Lanes take turns.
    #[inline(never)]
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        if self.polls_until_scan == 0 {
            (self.polls_until_scan, self.last_scanned) =
                (POLLS_PER_SCAN, (self.last_scanned + 1) % self.lanes.len());
            if let Lane::Connected(_) = self.lanes[self.last_scanned] {
                self.poll_queue.add(LaneId(self.last_scanned as u16));
            }
        }
        if !self.ready.is_empty() {
            self.ready.take(self.lanes.len(), |lane| self.poll_queue.add(lane));
        }
        while let Some(lane) = self.poll_queue.take() {
            let state = &mut self.lanes[lane.index()];
            if let Lane::Connecting(..) = state {
                state.service(&self.sockets, &mut self.imports[lane.index()]);
            }
            let found = match state {
                Lane::Connected(connected) => {
                    connected.has_message(&mut self.imports[lane.index()])
                }
                Lane::Failing(cause) => Err(*cause),
                _ => Ok(false),
            };
            match found {
                Ok(false) => {}
                Ok(true) => {
                    self.poll_queue.add(lane);
                    return Some(Event::Message { lane });
                }
                Err(cause) => {
                    state.end(Lane::Failed);
                    return Some(Event::Failed { lane, finished: 0, cause, vendor_code: 0 });
                }
            }
        }
        None
    }
}

impl Setup for Shm {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        self.make_room(lane);
        let Some(state @ Lane::Closed) = self.lanes.get_mut(lane.index()) else {
            return Err(Error::Lane { lane, state: "a closed lane of this rail" });
        };
        // The process may have forked since the rail was made.
        let identity = ProcessIdentity { process: std::process::id(), ..self.identity };
        let listener = LaneListener::open(identity, lane, self.exports.slot_mask);
        let listener = listener.map_err(during("open a lane's socket"))?;
        let address = listener.address().encode();
        *state = Lane::Open(listener);
        Ok(address)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let Some(Lane::Open(listener)) = self.lanes.get(lane.index()) else {
            return Err(Error::Lane { lane, state: "open and unconnected" });
        };
        let peer = Address::decode(peer).filter(|peer| peer.identity.scope == self.identity.scope);
        let (peer, files) =
            (peer.ok_or(Error::Address)?, (self.ready_file.as_fd(), &*self.exports));
        let mut half =
            Lane::dial(listener, &peer, files, &self.sockets, (self.mappings_max, self.may_lend))?;
        half.regions.reserve(self.imports[lane.index()].len());
        let state = &mut self.lanes[lane.index()];
        if let Lane::Open(listener) = std::mem::replace(state, Lane::Closed) {
            *state = Lane::Connecting(listener, half, peer.identity);
        }
        self.service_lane(lane);
        Ok(())
    }

    fn close(&mut self, lane: LaneId) {
        if let Some(state) = self.lanes.get_mut(lane.index()) {
            state.end(Lane::Closed);
            self.finished.forget(lane);
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.close_sockets();
    }
}
