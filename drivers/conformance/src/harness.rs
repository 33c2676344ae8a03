//! The harness in which a case runs: it opens a rig's lanes, registers its regions, posts, and
//! waits.

use std::any::Any;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tidewire_core::driver::{
    Abilities, Cause, Destination, Event, LaneAddress, LaneId, Mode, Native, Ordered, Payload,
    Refusal, Run, Work,
};
use tidewire_core::memory::Rights;

use crate::lane_log::{Delivery, LaneLog};
use crate::region::{Region, Unit};
use crate::rig::{AnyRail, AnyRig, LANES, Rig, SECRET, Side};
use crate::skipped::{Outcome, Skipped};
use crate::{HeapMemory, allocations_during};

/// The lane that [`Harness::settle`] keeps for itself. Cases use those below it.
pub(crate) const SPARE_LANE: u16 = LANES - 1;
/// A wait outlasts this many polls, however long the thread was kept from running.
const IDLE_POLLS_MIN: u32 = 2000;

/// One end of a pair of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneEnd {
    side: Side,
    number: u16,
}

impl LaneEnd {
    pub const fn near(number: u16) -> Self {
        Self { side: Side::Near, number }
    }

    /// The other end, which has another number so that mixing the two up shows.
    pub fn peer(self) -> Self {
        let side = if self.side == Side::Near { Side::Far } else { Side::Near };
        Self { side, number: LANES - 1 - self.number }
    }

    pub fn side(self) -> Side {
        self.side
    }

    pub fn lane(self) -> LaneId {
        LaneId(self.number)
    }
}

/// Where arriving payloads go.
pub(crate) enum Sink {
    Bytes,
    Discard,
    Region(HeapMemory, u64),
}

pub(crate) struct Harness<'a> {
    rig: &'a mut dyn AnyRig,
    patience: Duration,
    long_run_units: u32,
    logs: BTreeMap<LaneEnd, LaneLog>,
    // The guard comes first, so that it is dropped before the memory.
    registered: Vec<(Box<dyn Any>, HeapMemory)>,
    polled: &'static [Side],
    sink: Sink,
    allocations: u64,
}

impl<'a> Harness<'a> {
    pub fn new(rig: &'a mut impl Rig) -> Self {
        Self {
            patience: rig.patience(),
            long_run_units: rig.long_run_units(),
            rig,
            logs: BTreeMap::new(),
            registered: Vec::new(),
            polled: &[Side::Near, Side::Far],
            sink: Sink::Bytes,
            allocations: 0,
        }
    }

    /// A rail, for calls that the lanes' logs should not record.
    pub fn rail(&mut self, side: Side) -> &mut dyn AnyRail {
        self.rig.rail(side)
    }

    pub fn long_run_units(&self) -> u32 {
        self.long_run_units
    }

    /// How often the rails have allocated on the data path.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    /// What both rails can do.
    pub fn abilities(&mut self) -> Abilities {
        let [near, far] = [Side::Near, Side::Far].map(|side| self.rail(side).abilities());
        Abilities {
            native: near.native & far.native,
            ordered: near.ordered & far.ordered,
            payload_bytes_max: near.payload_bytes_max.min(far.payload_bytes_max),
            receive_depth: near.receive_depth.min(far.receive_depth),
            ..near
        }
    }

    pub fn has(&mut self, native: Native) -> bool {
        self.abilities().native.contains(native)
    }

    pub fn require(&mut self, native: Native) -> Outcome {
        Skipped::unless(self.has(native), format_args!("the rails lack {native:?}"))
    }

    pub fn require_order(&mut self, ordered: Ordered) -> Outcome {
        let stated = self.abilities().ordered.contains(ordered);
        Skipped::unless(stated, format_args!("the rails don't state {ordered:?}"))
    }

    /// Zeroed memory on the near rail, which peers may not touch.
    pub fn local(&mut self, length: u32) -> Region {
        self.region(Side::Near, length, Rights::empty())
    }

    /// Zeroed memory on the far rail, with every right that the rails can use.
    pub fn remote(&mut self, length: u32) -> Region {
        let rights = self.usable_rights();
        self.region(Side::Far, length, rights)
    }

    pub fn usable_rights(&mut self) -> Rights {
        if self.has(Native::ATOMICS) { Rights::all() } else { Rights::READ | Rights::WRITE }
    }

    pub fn region(&mut self, side: Side, length: u32, rights: Rights) -> Region {
        let memory = HeapMemory::new(length as usize);
        let registration = self.rig.expose(side, &memory, rights);
        let peer = self.rail(if side == Side::Near { Side::Far } else { Side::Near });
        (0..LANES).for_each(|lane| peer.import(LaneId(lane), registration.keys.remote, SECRET));
        self.registered.push((registration.guard, memory.clone()));
        Region { memory, address: registration.address, keys: registration.keys }
    }

    pub fn deregister(&mut self, region: &Region) {
        self.registered.retain(|(_, memory)| memory.address() != region.memory.address());
    }

    pub fn open(&mut self, end: LaneEnd) -> LaneAddress {
        let address = self.rail(end.side).open(end.lane()).expect("opening a lane");
        self.logs.insert(end, LaneLog::default());
        address
    }

    /// Opens and connects a pair of lanes, and returns its near end.
    pub fn connect_pair(&mut self, number: u16) -> LaneEnd {
        let (near, far) = (LaneEnd::near(number), LaneEnd::near(number).peer());
        for (end, peer) in [(far, self.open(near)), (near, self.open(far))] {
            self.rail(end.side).connect(end.lane(), &peer).expect("connecting a lane");
        }
        near
    }

    pub fn close(&mut self, end: LaneEnd) {
        self.rail(end.side).close(end.lane());
        self.logs.remove(&end);
    }

    pub fn close_pair(&mut self, end: LaneEnd) {
        self.close(end);
        self.close(end.peer());
    }

    pub fn log(&self, end: LaneEnd) -> &LaneLog {
        &self.logs[&end]
    }

    pub fn poll_only(&mut self, sides: &'static [Side]) {
        self.polled = sides;
    }

    pub fn receive_into(&mut self, sink: Sink) {
        self.sink = sink;
    }

    /// Posts once. Now and then, after a lane's first few units, it rings in the same call.
    pub fn try_post(&mut self, end: LaneEnd, work: &Unit<'_>, fenced: bool) -> Result<(), Refusal> {
        let posted = self.logs.get(&end).map_or(0, |log| log.finished() + log.unfinished());
        self.call(end.side, |rail| match posted % 23 {
            22 => rail.post_and_ring(end.lane(), copy_of(work), fenced),
            _ => rail.post(end.lane(), copy_of(work), fenced),
        })?;
        let (atomic, message) =
            (matches!(work, Work::Atomic { .. }), matches!(work, Work::Send { .. }));
        self.logs.get_mut(&end).unwrap().note_post(atomic, message);
        Ok(())
    }

    /// Posts, ringing and waiting for room as need be. A lane that has failed need not take the work.
    pub fn offer(&mut self, end: LaneEnd, work: &Unit<'_>, fenced: bool) -> Result<(), Refusal> {
        let mut answer = Ok(());
        self.wait("room on the lane", |harness| {
            answer = harness.try_post(end, work, fenced);
            if answer == Err(Refusal::Full) {
                harness.ring(end);
            }
            answer != Err(Refusal::Full) || harness.log(end).failure().is_some()
        });
        answer
    }

    #[track_caller]
    pub fn post(&mut self, end: LaneEnd, work: Unit<'_>) {
        assert_ne!(self.offer(end, &work, false), Err(Refusal::Fault), "{work:?} was refused");
    }

    #[track_caller]
    pub fn post_fenced(&mut self, end: LaneEnd, work: Unit<'_>) {
        assert_eq!(self.offer(end, &work, true), Ok(()), "{work:?} was refused");
    }

    /// Posts all of a run, ringing and waiting for room as need be, unless a unit is refused for good.
    /// Returns how many were taken.
    pub fn post_run(&mut self, end: LaneEnd, run: &Run<'_, HeapMemory>, mode: Mode) -> usize {
        let mut rest = run.transfers;
        self.wait("room on the lane", |harness| {
            let run = Run { transfers: rest, ..*run };
            let taken = harness.call(end.side, |rail| rail.post_run(end.lane(), &run, mode));
            let may_finish =
                mode.contains(Mode::MAY_FINISH) && harness.sound(end).unfinished() == 0;
            assert!(may_finish || taken.finished == 0, "work finished at once, out of turn");
            let log = harness.logs.get_mut(&end).unwrap();
            (0..taken.pending).for_each(|_| log.note_post(false, false));
            rest = &rest[taken.finished + taken.pending..];
            assert_eq!(rest.is_empty(), taken.refusal.is_none(), "{taken:?} is not all of it");
            if taken.refusal == Some(Refusal::Full) {
                harness.ring(end);
            }
            taken.refusal != Some(Refusal::Full)
        });
        run.transfers.len() - rest.len()
    }

    /// Posts a message, staying within the peer's receive depth.
    pub fn send(&mut self, end: LaneEnd, header: &[u8], payload: Payload<'_, HeapMemory>) {
        let depth = self.abilities().receive_depth.into();
        self.deliveries(end, (self.log(end).sent() + 1).saturating_sub(depth));
        self.post(end, Work::Send { header, payload });
    }

    pub fn ring(&mut self, end: LaneEnd) {
        self.call(end.side, |rail| rail.ring(end.lane()));
    }

    /// Rings, and waits for all the lane's work to finish.
    pub fn finish(&mut self, end: LaneEnd) {
        self.ring(end);
        self.wait("work to finish", |harness| harness.sound(end).unfinished() == 0);
    }

    /// Finishes all the lane's work, and makes its writes visible.
    pub fn flush(&mut self, end: LaneEnd) {
        if self.has(Native::TRANSFERS) {
            self.post(end, Work::Probe);
        }
        self.finish(end);
    }

    /// Waits until at least `count` of the messages posted at `end` have arrived, and returns them.
    pub fn deliveries(&mut self, end: LaneEnd, count: usize) -> &[Delivery] {
        let arrived = |harness: &mut Self| harness.sound(end.peer()).deliveries().len() >= count;
        if !arrived(self) {
            self.ring(end);
            self.wait("a message", |harness| {
                harness.sound(end).sent() >= count && arrived(harness)
            });
        }
        self.log(end.peer()).deliveries()
    }

    /// Rings, and waits for the lane to fail.
    pub fn failure(&mut self, end: LaneEnd) -> Cause {
        self.ring(end);
        self.wait("the lane to fail", |harness| harness.log(end).failure().is_some());
        self.log(end).failure().unwrap()
    }

    /// Gives what must not happen the time to happen: several round trips on another lane.
    pub fn settle(&mut self) {
        let sink = std::mem::replace(&mut self.sink, Sink::Discard);
        let spare = self.connect_pair(SPARE_LANE);
        for end in [spare, spare.peer()].repeat(8) {
            self.send(end, b"settle", Payload::Bytes(&[]));
            self.finish(end);
        }
        self.close_pair(spare);
        self.sink = sink;
    }

    /// Lets the devices run, without polling them.
    pub fn pass_time(&mut self) {
        self.rig.pass_time();
    }

    /// Polls until `done`, which is asked after every event.
    pub fn wait(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let mut idle: Option<(Instant, u32)> = None;
        for &side in self.polled.iter().cycle() {
            if done(self) {
                return;
            }
            if self.poll(side) {
                idle = None;
                continue;
            }
            let (since, polls) = idle.get_or_insert_with(|| (Instant::now(), 0));
            *polls = polls.saturating_add(1);
            let patient = *polls < IDLE_POLLS_MIN || since.elapsed() < self.patience;
            assert!(patient, "gave up waiting for {what}");
            self.pass_time();
        }
    }

    /// The log of a lane that must not have failed.
    fn sound(&self, end: LaneEnd) -> &LaneLog {
        let log = self.log(end);
        assert_eq!(log.failure(), None, "{end:?} failed after {} units", log.finished());
        log
    }

    fn call<R>(&mut self, side: Side, act: impl FnOnce(&mut dyn AnyRail) -> R) -> R {
        counted(&mut self.allocations, || act(self.rig.rail(side)))
    }

    /// Deals with the next event on one side, and says whether there was one.
    fn poll(&mut self, side: Side) -> bool {
        let Some(event) = self.call(side, |rail| rail.poll()) else { return false };
        let (Event::Finished { lane, .. } | Event::Failed { lane, .. } | Event::Message { lane }) =
            event;
        let Some(log) = self.logs.get_mut(&LaneEnd { side, number: lane.0 }) else {
            panic!("{side:?} raised {event:?} on a lane that is not open");
        };
        assert_eq!(log.failure(), None, "{side:?} raised {event:?} after the lane had failed");
        match event {
            Event::Finished { count, value, .. } => log.note_finished(count, value),
            Event::Failed { finished, cause, .. } => log.note_failed(finished, cause),
            Event::Message { .. } => {
                let rail = self.rig.rail(side);
                let message = counted(&mut self.allocations, || rail.message(lane));
                log.deliver(message, |bytes| {
                    let destination = match self.sink {
                        Sink::Bytes => Destination::Bytes(bytes),
                        Sink::Discard => Destination::Discard,
                        Sink::Region(ref memory, offset) => Destination::Region { memory, offset },
                    };
                    counted(&mut self.allocations, || rail.receive(lane, destination))
                });
            }
        }
        true
    }
}

impl Drop for Harness<'_> {
    /// Stops all work before its memory goes, also when a case has failed.
    fn drop(&mut self) {
        while let Some(&end) = self.logs.keys().next() {
            self.close(end);
        }
    }
}

fn counted<R>(total: &mut u64, act: impl FnOnce() -> R) -> R {
    let (result, allocations) = allocations_during(act);
    *total += allocations;
    result
}

/// A copy of the work, since posting consumes it.
fn copy_of<'a>(work: &Unit<'a>) -> Unit<'a> {
    match *work {
        Work::Write { from, to } => Work::Write { from, to },
        Work::WriteInline { memory, offset, length, to } => {
            Work::WriteInline { memory, offset, length, to }
        }
        Work::Read { from, to } => Work::Read { from, to },
        Work::Atomic { at, atomic } => Work::Atomic { at, atomic },
        Work::Probe => Work::Probe,
        Work::DeviceProbe(byte) => Work::DeviceProbe(byte),
        Work::Send { header, payload: Payload::Bytes(bytes) } => {
            Work::Send { header, payload: Payload::Bytes(bytes) }
        }
        Work::Send { header, payload: Payload::Region { memory, offset, length } } => {
            Work::Send { header, payload: Payload::Region { memory, offset, length } }
        }
    }
}
