//! The smallest useful driver: messages over bounded channels, within one process.

use std::collections::HashMap;
use std::io::{Error, ErrorKind};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, Mutex};
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, Fabric, LaneAddress, LaneId, Message, Mode,
    Native, Ordered, PAYLOAD_BYTES_MIN, Posted, Queue, Received, Refusal, Setup, Work, frame,
};
use tidewire_core::memory::Memory;

const RECEIVE_DEPTH: u16 = 8;
const LANE_DEPTH: u16 = 64;

/// A message's length and bytes.
type Frame = (usize, [u8; frame::BYTES]);

/// What the rails of one network share: the way into each lane that is open, by its address.
#[derive(Default)]
pub struct Directory {
    senders: HashMap<u64, SyncSender<Frame>>,
    next_address: u64,
}

pub struct Lane {
    address: u64,
    inbox: Receiver<Frame>,
    peer: Option<SyncSender<Frame>>,
    /// Units that have been sent and not reported, before and after their doorbell.
    unrung: u16,
    finished: u16,
    health: Health,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Sound,
    Broken,
    Reported,
}

pub struct Pipes {
    directory: Arc<Mutex<Directory>>,
    lanes: Vec<Option<Lane>>,
    /// The lane that was polled last. They take turns.
    turn: u16,
    /// The message that the last poll announced.
    announced: Option<(LaneId, Frame)>,
}

impl Pipes {
    pub fn new(directory: Arc<Mutex<Directory>>, lanes: u16) -> Self {
        Self { directory, lanes: (0..lanes).map(|_| None).collect(), turn: 0, announced: None }
    }

    fn lane(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(id.index())?.as_mut()
    }

    fn poll_lane(&mut self, id: LaneId) -> Option<Event> {
        let lane = self.lane(id).filter(|lane| lane.health != Health::Reported)?;
        if lane.finished > 0 {
            let count = std::mem::take(&mut lane.finished);
            return Some(Event::Finished { lane: id, count, value: 0 });
        }
        if lane.health == Health::Broken {
            lane.health = Health::Reported;
            let cause = Cause::RetriesExceeded;
            return Some(Event::Failed { lane: id, finished: 0, cause, vendor_code: 0 });
        }
        self.announced = Some((id, lane.inbox.try_recv().ok()?));
        Some(Event::Message { lane: id })
    }
}

impl<M: Memory> Queue<M> for &mut Lane {
    fn post(&mut self, work: Work<'_, M>, _: Mode) -> Result<Posted, Refusal> {
        let peer = self.peer.as_ref().filter(|_| self.unrung + self.finished < LANE_DEPTH);
        let peer = peer.ok_or(Refusal::Full)?;
        let Work::Send { header, payload } = work else { return Err(Refusal::Fault) };
        if payload.length() > PAYLOAD_BYTES_MIN {
            return Err(Refusal::Fault);
        }
        let mut bytes = [0; frame::BYTES];
        let length = frame::write(&mut bytes, header, &payload)?;
        match peer.try_send((length, bytes)) {
            Ok(()) => self.unrung += 1,
            Err(TrySendError::Disconnected(_)) if self.health == Health::Sound => {
                self.health = Health::Broken;
                return Err(Refusal::Full);
            }
            Err(_) => return Err(Refusal::Full),
        }
        Ok(Posted::Pending)
    }

    fn ring(&mut self) {
        self.finished += std::mem::take(&mut self.unrung);
    }
}

impl<M: Memory> Driver<M> for Pipes {
    type Queue<'a> = &'a mut Lane;

    fn abilities(&self) -> Abilities {
        Abilities {
            fabric: Fabric::local(Arc::as_ptr(&self.directory).addr() as u64),
            native: Native::empty(),
            ordered: Ordered::empty(),
            inline_bytes_max: 0,
            transfer_bytes_max: 0,
            payload_bytes_max: PAYLOAD_BYTES_MIN as u32,
            receive_depth: RECEIVE_DEPTH,
        }
    }

    fn queue(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lane(id)
    }

    fn poll(&mut self) -> Option<Event> {
        let count = self.lanes.len() as u16;
        (0..count).find_map(|_| {
            self.turn = (self.turn + 1) % count;
            self.poll_lane(LaneId(self.turn))
        })
    }

    fn message(&mut self, id: LaneId) -> Message {
        match &self.announced {
            Some((lane, (length, bytes))) if *lane == id => frame::message(&bytes[..*length]),
            _ => Message::default(),
        }
    }

    fn receive(&mut self, id: LaneId, destination: Destination<'_, M>) -> Received {
        match self.announced.take_if(|(lane, _)| *lane == id) {
            Some((_, (length, bytes))) => destination.store(frame::split(&bytes[..length]).1),
            None => Received::Fault,
        }
    }

    fn arm(&mut self) -> bool {
        false
    }
}

impl Setup for Pipes {
    type Error = Error;

    fn open(&mut self, id: LaneId) -> Result<LaneAddress, Error> {
        let slot = self.lanes.get_mut(id.index()).filter(|slot| slot.is_none());
        let slot = slot.ok_or(Error::other("the lane is open, or beyond the table"))?;
        let (sender, inbox) = sync_channel(RECEIVE_DEPTH.into());
        let directory = &mut *self.directory.lock().unwrap();
        let address = directory.next_address;
        directory.next_address += 1;
        directory.senders.insert(address, sender);
        let health = Health::Sound;
        *slot = Some(Lane { address, inbox, peer: None, unrung: 0, finished: 0, health });
        Ok(LaneAddress::from_array(address.to_le_bytes()))
    }

    fn connect(&mut self, id: LaneId, peer: &[u8]) -> Result<(), Error> {
        let address = peer.try_into().map_err(|_| Error::other("an address has 8 bytes"))?;
        let address = u64::from_le_bytes(address);
        let sender = self.directory.lock().unwrap().senders.get(&address).cloned();
        let lane = self.lane(id).ok_or(Error::other("the lane is not open"))?;
        lane.peer = Some(sender.ok_or(ErrorKind::ConnectionRefused)?);
        Ok(())
    }

    fn close(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes.get_mut(id.index()).and_then(Option::take) {
            self.directory.lock().unwrap().senders.remove(&lane.address);
            self.announced.take_if(|(lane, _)| *lane == id);
        }
    }
}
