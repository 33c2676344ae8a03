//! The suite can fail: each defect is caught by the case that is meant for it.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tidewire_conformance::{HeapMemory, run};
use tidewire_core::driver::{
    Abilities, Cause, Destination, Driver, Event, LaneAddress, LaneId, Message, Mode, Ordered,
    Posted, Queue, Received, Refusal, Setup, Span, Target, Work,
};
use tidewire_loopback::{Error, Faults, Port, Profile, SendQueue};

use crate::rig::{Loopback, Shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Defect {
    None,
    WritesAByteTooMany,
    IgnoresTheFenceBit,
    ClaimsEveryOrder,
    ProbesWithAnEmptyWrite,
    DropsWorkWhenFull,
    SwapsTheBytesOfValues,
    CountsOneUnitPerEvent,
    BlamesTheWrongUnit,
    MistakesTheCause,
    KeepsDiscardedMessages,
    Allocates,
}

struct Defective(Port<Shared>, Defect);

struct DefectiveQueue<'a>(SendQueue<'a, Shared>, Defect);

impl Queue<HeapMemory> for DefectiveQueue<'_> {
    fn post(&mut self, work: Work<HeapMemory>, mode: Mode) -> Result<Posted, Refusal> {
        let work = match (self.1, work) {
            (Defect::WritesAByteTooMany, Work::Write { from, to }) => {
                Work::Write { from: Span { length: from.length + 1, ..from }, to }
            }
            (Defect::ProbesWithAnEmptyWrite, Work::Probe) => Work::Write {
                from: Span { address: 0, length: 0, key: 0 },
                to: Target { address: 0, key: 0 },
            },
            (_, work) => work,
        };
        let ignores_fences = self.1 == Defect::IgnoresTheFenceBit;
        match self.0.post(work, if ignores_fences { mode - Mode::FENCED } else { mode }) {
            Err(Refusal::Full) if self.1 == Defect::DropsWorkWhenFull => Ok(Posted::Pending),
            answer => answer,
        }
    }

    fn ring(&mut self) {
        if self.1 == Defect::Allocates {
            black_box(Box::new(0));
        }
        self.0.ring();
    }
}

impl Driver<HeapMemory> for Defective {
    type Queue<'a> = DefectiveQueue<'a>;

    fn abilities(&self) -> Abilities {
        Abilities { ordered: Ordered::all(), ..self.0.abilities() }
    }

    fn queue(&mut self, lane: LaneId) -> Option<DefectiveQueue<'_>> {
        Some(DefectiveQueue(self.0.queue(lane)?, self.1))
    }

    fn poll(&mut self) -> Option<Event> {
        let mut event = self.0.poll()?;
        match (self.1, &mut event) {
            (Defect::SwapsTheBytesOfValues, Event::Finished { value, .. }) => {
                *value = value.swap_bytes();
            }
            (Defect::CountsOneUnitPerEvent, Event::Finished { count, .. }) => *count = 1,
            (Defect::BlamesTheWrongUnit, Event::Failed { finished, .. }) => *finished += 1,
            (Defect::MistakesTheCause, Event::Failed { cause, .. }) => *cause = Cause::Device,
            _ => {}
        }
        Some(event)
    }

    fn message(&mut self, lane: LaneId) -> Message {
        self.0.message(lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<HeapMemory>) -> Received {
        match (self.1, destination) {
            (Defect::KeepsDiscardedMessages, Destination::Discard) => Received::Whole,
            (_, destination) => self.0.receive(lane, destination),
        }
    }

    fn arm(&mut self) -> bool {
        self.0.arm()
    }
}

impl Setup for Defective {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        self.0.open(lane)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        self.0.connect(lane, peer)
    }

    fn close(&mut self, lane: LaneId) {
        self.0.close(lane);
    }
}

fn passes(case: &str, defect: Defect) -> bool {
    let ordered =
        if defect == Defect::ClaimsEveryOrder { Ordered::FENCE_BIT } else { Ordered::all() };
    let rig = Loopback::new(Profile { ordered, ..Profile::RC }, Faults::NON_FATAL);
    let rig = rig.wrapped(|port| Defective(port, defect));
    catch_unwind(AssertUnwindSafe(|| run(case, rig))).is_ok()
}

#[test]
fn each_defect_fails_its_cases() {
    use Defect::*;
    for (defect, case) in [
        (WritesAByteTooMany, "a_write_moves_its_bytes_and_no_others"),
        (IgnoresTheFenceBit, "a_fenced_write_waits_for_an_earlier_read"),
        (IgnoresTheFenceBit, "a_fenced_write_sends_what_an_earlier_read_fetched"),
        (IgnoresTheFenceBit, "a_fenced_message_waits_for_an_earlier_read"),
        (IgnoresTheFenceBit, "fenced_work_keeps_its_order_around_atomics"),
        (ClaimsEveryOrder, "a_write_lands_after_an_earlier_write"),
        (ClaimsEveryOrder, "a_flag_is_never_seen_before_its_data"),
        (ClaimsEveryOrder, "a_message_arrives_after_an_earlier_write"),
        (ClaimsEveryOrder, "a_read_sees_an_earlier_write"),
        (ClaimsEveryOrder, "an_atomic_sees_an_earlier_write"),
        (ClaimsEveryOrder, "a_read_sees_nothing_older_than_an_earlier_read_did"),
        (ProbesWithAnEmptyWrite, "a_probe_makes_earlier_writes_visible"),
        (DropsWorkWhenFull, "every_unit_of_a_chain_is_counted_once"),
        (SwapsTheBytesOfValues, "fetch_add_returns_the_old_value_and_wraps"),
        (CountsOneUnitPerEvent, "every_unit_of_a_chain_is_counted_once"),
        (BlamesTheWrongUnit, "a_wrong_remote_key_breaks_the_lane"),
        (MistakesTheCause, "a_bad_local_key_or_range_breaks_the_lane"),
        (KeepsDiscardedMessages, "a_discarded_message_is_gone"),
        (Allocates, "the_data_path_does_not_allocate"),
    ] {
        assert!(passes(case, None), "{case} fails without a defect");
        assert!(!passes(case, defect), "{case} misses {defect:?}");
    }
}
