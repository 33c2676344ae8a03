//! One rail, and its slow side.

use crate::address::Address;
use crate::asks::Ask;
use crate::bell::Bell;
use crate::door::Door;
use crate::error::{Error, during};
use crate::exports::{Exports, Registration};
use crate::imports::Imports;
use crate::lane::Lane;
use crate::link::Link;
use crate::mailbox::PAYLOAD_BYTES_MAX;
use crate::mapping::Mapped;
use crate::pages::Pages;
use crate::scope::Place;
use crate::socket::Watch;
use crate::tally::Tally;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tidewire_core::Limits;
use tidewire_core::driver::{Event, LaneAddress, LaneId, Setup};

/// One lane is looked at unasked after this many polls that found nothing.
const PATROL_POLLS: u8 = 64;

/// The sizes of a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Lanes have numbers below this: 1 to 65,536.
    pub lanes: usize,
    /// The regions that it must have room for: 1 to 65,536.
    pub regions: usize,
    /// While the process has this many mappings of this driver, an imported region is mapped only when
    /// work needs it. The default is half of the kernel's default `vm.max_map_count`.
    pub mappings_max: usize,
}

impl From<Limits> for Options {
    fn from(limits: Limits) -> Self {
        Self { lanes: limits.lanes, regions: limits.regions.max(1), mappings_max: 32 << 10 }
    }
}

impl Default for Options {
    fn default() -> Self {
        Limits::DEFAULT.into()
    }
}

/// The lanes that are to be looked at, in turn and once each.
pub(crate) struct Agenda {
    queue: VecDeque<LaneId>,
    is_queued: Box<[bool]>,
}

impl Agenda {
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
    pub(crate) lanes: Box<[Lane]>,
    /// An entry for each lane.
    pub(crate) imports: Box<[Imports]>,
    pub(crate) tally: Tally,
    pub(crate) exports: Arc<Exports>,
    pub(crate) place: Place,
    /// A private copy of a payload, for memory that cannot take a shared one.
    pub(crate) scratch: Box<[u8]>,
    bell: Mapped<Bell>,
    bell_file: OwnedFd,
    pub(crate) agenda: Agenda,
    patrol_polls: u8,
    patrolled: usize,
    watch: Arc<Watch>,
    mappings_max: usize,
}

impl Shm {
    /// A rail with no lanes open.
    pub fn new(Options { lanes, regions, mappings_max }: Options) -> Result<Self, Error> {
        for (name, value) in [("lanes", lanes), ("regions", regions)] {
            if !(1..=1 << u16::BITS).contains(&value) {
                return Err(Error::Option { name, value });
            }
        }
        let (bell, bell_file) = Mapped::create().map_err(during("make its bell"))?;
        let (queue, is_queued) = (VecDeque::with_capacity(lanes), vec![false; lanes].into());
        Ok(Self {
            lanes: (0..lanes).map(|_| Lane::Closed).collect(),
            imports: (0..lanes).map(|_| Imports::default()).collect(),
            tally: Tally::new(),
            exports: Arc::new(Exports::new(regions.next_power_of_two())?),
            place: Place::here()?,
            scratch: vec![0; PAYLOAD_BYTES_MAX].into(),
            bell,
            bell_file,
            agenda: Agenda { queue, is_queued },
            patrol_polls: PATROL_POLLS,
            patrolled: 0,
            watch: Watch::new().map_err(during("make its wake-up descriptor"))?.into(),
            mappings_max,
        })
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
        self.watch.as_fd()
    }

    /// Takes what made [`wake_fd`](Self::wake_fd) readable, without blocking. Poll afterwards, and
    /// arm again before the next sleep.
    pub fn service(&mut self) {
        let nap = &self.exports.directory.nap.0;
        nap.store(nap.load(Relaxed).next_multiple_of(2), Relaxed);
        // Enough for every socket, however often a peer makes its own readable again.
        for _ in 0..=self.lanes.len() {
            let stirred = self.watch.take();
            stirred.iter().for_each(|&lane| self.attend(lane));
            if !stirred.is_full() {
                break;
            }
        }
    }

    /// Closes every lane, for a rail whose work is over but which is not dropped yet.
    pub fn close_sockets(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.end(Lane::Closed));
    }

    fn attend(&mut self, lane: LaneId) {
        if let Some(state) = self.lanes.get_mut(lane.index()) {
            state.attend(&self.watch, &mut self.imports[lane.index()]);
            self.agenda.add(lane);
        }
    }

    /// Takes the peer's call, if the lane waits for that.
    #[cold]
    #[inline(never)]
    pub(crate) fn join(&mut self, lane: LaneId) {
        if let Some(Lane::Calling(..)) = self.lanes.get(lane.index()) {
            self.attend(lane);
        }
    }

    /// Keeps a region's secret for a lane, and asks for the region as soon as the lane has joined.
    pub(crate) fn add_import(&mut self, lane: LaneId, ask: Ask) {
        self.join(lane);
        let Some(imports) = self.imports.get_mut(lane.index()) else { return };
        imports.insert(ask);
        if let Lane::Joined(link) = &mut self.lanes[lane.index()] {
            link.import(imports);
            // That may have found the peer dead.
            self.agenda.add(lane);
        }
    }

    #[inline(always)]
    pub(crate) fn link(&mut self, lane: LaneId) -> Option<&mut Link> {
        if let Lane::Joined(link) = self.lanes.get_mut(lane.index())? { Some(link) } else { None }
    }

    /// Whether no lane needs a look. It reads one shared word, however many lanes there are.
    #[inline(always)]
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.patrol_polls = self.patrol_polls.saturating_sub(1);
        self.patrol_polls > 0 && self.agenda.queue.is_empty() && self.bell.is_silent()
    }

    /// The next message or failure. Lanes take turns.
    #[inline(never)]
    pub(crate) fn look(&mut self) -> Option<Event> {
        if self.patrol_polls == 0 {
            (self.patrol_polls, self.patrolled) =
                (PATROL_POLLS, (self.patrolled + 1) % self.lanes.len());
            if let Lane::Joined(_) = self.lanes[self.patrolled] {
                self.agenda.add(LaneId(self.patrolled as u16));
            }
        }
        if !self.bell.is_silent() {
            self.bell.take(self.lanes.len(), |lane| self.agenda.add(lane));
        }
        while let Some(lane) = self.agenda.take() {
            let state = &mut self.lanes[lane.index()];
            if let Lane::Calling(..) = state {
                state.attend(&self.watch, &mut self.imports[lane.index()]);
            }
            let found = match state {
                Lane::Joined(link) => link.look(&mut self.imports[lane.index()]),
                Lane::Failing(cause) => Err(*cause),
                _ => Ok(false),
            };
            match found {
                Ok(false) => {}
                Ok(true) => {
                    self.agenda.add(lane);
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
        let Some(state @ Lane::Closed) = self.lanes.get_mut(lane.index()) else {
            return Err(Error::Lane { lane, state: "a closed lane of this rail" });
        };
        // The process may have forked since the rail was made.
        let place = Place { process: std::process::id(), ..self.place };
        let door = Door::open(place, lane, self.exports.slot_mask);
        let door = door.map_err(during("open a lane's socket"))?;
        let address = door.address().encode();
        *state = Lane::Open(door);
        Ok(address)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let Some(Lane::Open(door)) = self.lanes.get(lane.index()) else {
            return Err(Error::Lane { lane, state: "open and unconnected" });
        };
        let peer = Address::decode(peer).filter(|peer| peer.place.scope == self.place.scope);
        let (peer, files) = (peer.ok_or(Error::Address)?, (self.bell_file.as_fd(), &*self.exports));
        let half = Lane::dial(door, &peer, files, &self.watch, self.mappings_max)?;
        let state = &mut self.lanes[lane.index()];
        if let Lane::Open(door) = std::mem::replace(state, Lane::Closed) {
            *state = Lane::Calling(door, half, peer.place);
        }
        self.attend(lane);
        Ok(())
    }

    fn close(&mut self, lane: LaneId) {
        if let Some(state) = self.lanes.get_mut(lane.index()) {
            state.end(Lane::Closed);
            self.tally.forget(lane);
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.close_sockets();
    }
}
