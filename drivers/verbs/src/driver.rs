//! The driver: a [`Rail`], and libibverbs' data path.

use crate::completion::{Completions, Unreadable};
use crate::lane::Lane;
use crate::rail::{Plain, Rail};
use crate::{Device, Error, Options, PortChange};
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, LaneAddress, LaneId, Message, Mode, Ordered,
    Posted, Queue, Reach, Received, Refusal, Setup, Work,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{Inbox, Ledger};

/// One rail: a port of any libibverbs device that has RC queue pairs.
pub struct Verbs {
    lanes: Box<[Option<Lane>]>,
    ledger: Ledger,
    completions: Completions,
    abilities: Abilities,
    inbox: Inbox,
    generation: u16,
    rail: Rail<Plain>,
}

impl Verbs {
    /// Opens the port. It must be active, and the device must really make a queue pair.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let (rail, ledger) = Rail::new(options, |_| Ok(Plain))?;
        let (queue, is_soft_roce) = (rail.completion_queue(), rail.device().is_soft_roce());
        // SAFETY: the queue lives as long as the rail, which this value keeps.
        let completions = unsafe { Completions::new(queue, is_soft_roce) }.ok_or_else(|| {
            let reason = "its provider cannot poll completion queues".into();
            Error::Unusable { device: rail.device().name().into(), reason }
        })?;
        let mut abilities = tidewire_rc::abilities(rail.limits());
        // No verb asks for these orders or tells of them. Soft-RoCE takes packets only in sequence.
        if is_soft_roce {
            abilities.ordered |= Ordered::WRITE_AFTER_WRITE | Ordered::READ_AFTER_READ;
        }
        Ok(Self {
            lanes: (0..options.lanes_max).map(|_| None).collect(),
            ledger,
            completions,
            abilities,
            inbox: Inbox::EMPTY,
            generation: 0,
            rail,
        })
    }

    /// The open port, with which memory is registered.
    pub fn device(&self) -> &Arc<Device> {
        self.rail.device()
    }

    /// Says where the rail stands among its worker's others. Call it before a worker has the rail.
    pub fn set_reach(&mut self, reach: Reach) {
        self.rail.set_reach(reach);
    }

    /// The completion channel and the device's asynchronous events, both non-blocking. When either
    /// is readable, call [`Self::service`].
    pub fn wake_fds(&self) -> [BorrowedFd<'_>; 2] {
        self.rail.wake_fds()
    }

    /// Consumes wake-ups and asynchronous events, and returns what happened to the port. Lanes that
    /// they show to be broken fail in later polls, after the events that came before.
    ///
    /// It never blocks, and makes at least two system calls.
    pub fn service(&mut self) -> Vec<PortChange> {
        let found = self.rail.service();
        for (lane, cause) in found.broken {
            if let Some(lane) = open_lane(&mut self.lanes, lane) {
                self.ledger.suspect(&mut lane.account, cause.into());
            }
        }
        found.changes
    }

    #[cold]
    fn suspect_all(&mut self) {
        for lane in self.lanes.iter_mut().flatten() {
            self.ledger.suspect(&mut lane.account, Cause::Device.into());
        }
    }
}

#[inline(always)]
fn open_lane(lanes: &mut [Option<Lane>], lane: LaneId) -> Option<&mut Lane> {
    lanes.get_mut(lane.index())?.as_mut()
}

impl<M: Memory> Driver<M> for Verbs {
    type Queue<'a> = SendQueue<'a>;

    #[inline]
    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn reach(&self) -> Reach {
        self.rail.reach()
    }

    #[inline(always)]
    fn queue(&mut self, lane: LaneId) -> Option<SendQueue<'_>> {
        let Self { lanes, ledger, abilities, .. } = self;
        Some(SendQueue { lane: open_lane(lanes, lane)?, ledger, abilities })
    }

    fn poll(&mut self) -> Option<Event> {
        while let Some(completion) = self.completions.next().unwrap_or_else(|Unreadable| {
            self.suspect_all();
            None
        }) {
            let event = open_lane(&mut self.lanes, completion.ticket.lane)
                .and_then(|lane| lane.complete(completion, &mut self.ledger, &mut self.inbox));
            if event.is_some() {
                return event;
            }
        }
        if !self.ledger.has_suspects() {
            return None;
        }
        self.ledger.settle(self.lanes.iter_mut().map(|lane| Some(&mut lane.as_mut()?.account)))
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.inbox.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.inbox.receive(lane, destination)
    }

    /// The wake-up makes the first of [`Verbs::wake_fds`] readable.
    fn arm(&mut self) -> bool {
        !self.ledger.has_suspects() && self.completions.arm()
    }
}

/// The send queue of one lane of [`Verbs`].
pub struct SendQueue<'a> {
    lane: &'a mut Lane,
    ledger: &'a mut Ledger,
    abilities: &'a Abilities,
}

impl<M: Memory> Queue<M> for SendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        self.lane.post(work, mode.contains(Mode::FENCED), self.ledger, self.abilities)?;
        Ok(Posted::Pending)
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.lane.ring(self.ledger);
    }
}

impl Setup for Verbs {
    type Error = Error;

    fn open(&mut self, id: LaneId) -> Result<LaneAddress, Error> {
        self.generation = self.generation.wrapping_add(1);
        let (depth, inline_bytes_max) = (self.ledger.lane_depth(), self.abilities.inline_bytes_max);
        // SAFETY: the lane is not used again once the rail has closed it.
        let (address, mut lane) = unsafe {
            let opened = self.rail.open(id)?;
            let address = opened.address.clone();
            (address, Lane::new(opened, id, self.generation, depth, inline_bytes_max))
        };
        if let Err(error) = lane.post_receives() {
            self.rail.close(id);
            return Err(Error::call(self.device().name(), "post receive buffers", error));
        }
        self.lanes[id.index()] = Some(lane);
        Ok(address)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        let words = self.rail.connect(lane, peer)?;
        if let Some(lane) = open_lane(&mut self.lanes, lane) {
            lane.connect(words);
        }
        Ok(())
    }

    fn close(&mut self, id: LaneId) {
        let Some(lane) = self.lanes.get_mut(id.index()).and_then(Option::take) else { return };
        self.rail.close(id);
        self.completions.purge(id);
        self.inbox.forget(id);
        self.ledger.close(lane.account);
    }
}

impl fmt::Debug for Verbs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Verbs").field(self.device()).finish()
    }
}

const _: () = {
    const fn is_send<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_send::<Verbs>();
    is_shared::<Device>();
    is_shared::<crate::Registration>();
    is_shared::<Error>();
};
