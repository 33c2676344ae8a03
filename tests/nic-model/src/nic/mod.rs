//! The hardware's part: from a doorbell to moved bytes and completions.

pub mod clock;
mod flow;
mod link;
mod network;
mod requester;
mod responder;
mod retry;
mod wqe;

use std::thread;
use std::time::{Duration, Instant};

use self::wqe::SendWqe;
use crate::chance::RandomChoices;
use crate::objects::Fabric;
use crate::objects::completion_queue::{Cqe, Kind, Syndrome};
use crate::objects::events::AsyncEvent;
use crate::objects::queue_pair::{State, Timestamp};
use crate::settings::settings;
use crate::table::Handle;

/// Why a work request failed: what its completion says, and what the trace says.
#[derive(Clone, Copy)]
struct Fault(Syndrome, &'static str);

/// Why a work request did not execute.
enum Stop {
    /// The responder has no receive posted, and asks for a pause of its `min_rnr_timer`.
    NotReady {
        timer: u8,
    },
    /// The packets or their acknowledgements are lost, for this reason.
    Unanswered(&'static str),
    Failed(Fault),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub executed: u64,
    flushed: u64,
    is_cut_short: bool,
}

impl Progress {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// Whether time passes for the NIC.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// The test calls for each step, and the results follow from its calls alone.
    Stepped,
    /// The NIC's thread runs beside the program.
    RealTime,
    /// The test moves the virtual clock, which shows this time.
    Virtual(Duration),
}

impl Pace {
    fn now(self) -> Timestamp {
        match self {
            Self::Stepped | Self::RealTime => Timestamp::Real(Instant::now()),
            Self::Virtual(time) => Timestamp::Virtual(time),
        }
    }

    /// Now and then, lets the program run on while the NIC stands still.
    fn sometimes_stall(self, chance: &mut RandomChoices) {
        const STALL: Duration = Duration::from_micros(50);

        if self == Self::RealTime && settings().out_of_order && chance.should_stall() {
            thread::sleep(STALL);
        }
    }
}

/// Does all work that is due.
pub fn step(fabric: &mut Fabric, pace: Pace) -> Progress {
    if pace == Pace::RealTime {
        fabric.pcie.drain_overdue();
    }
    // The thread holds the lock for a short time only, however many QPs wait.
    const PARKED_PER_PASS: usize = 64;
    poll_unannounced(fabric, if pace == Pace::RealTime { PARKED_PER_PASS } else { usize::MAX });
    if answer_doorbells(fabric) {
        // Requests with doorbells of their own can then be under way together, and change places.
        pace.sometimes_stall(&mut fabric.chance);
        answer_doorbells(fabric);
    }
    let mut progress = Progress::default();
    // Messages take shared receives in one order, and complete in the other.
    let mut has_begun = false;
    for handle in fabric.watched.clone().into_iter().rev() {
        has_begun |= requester::begin_message(fabric, handle);
    }
    if has_begun && pace == Pace::RealTime && fabric.chance.should_stall() {
        // A command can now find a responder in the middle of a message.
        return Progress { is_cut_short: true, ..progress };
    }
    // One QP's failure can fail another that has had its turn, hence the further rounds.
    loop {
        let before = progress;
        for handle in fabric.watched.clone() {
            if fabric.queue_pairs[handle].state == State::ReadyToSend {
                progress.executed += requester::run(fabric, handle, pace);
            }
            let qp = &fabric.queue_pairs[handle];
            if qp.state == State::Error {
                progress.flushed += flush(fabric, handle);
            } else if qp.send.slots_due() == 0 {
                fabric.watched.remove(&handle);
            }
        }
        if progress == before {
            for handle in std::mem::take(&mut fabric.watched) {
                park(fabric, handle);
            }
            return progress;
        }
    }
}

/// Attends to what no doorbell announces: events that had no room, and up to `parked` parked QPs.
fn poll_unannounced(fabric: &mut Fabric, parked: usize) {
    fabric.contexts.values().for_each(|context| context.events.refill());
    fabric.watched.extend(fabric.parked.take(parked));
}

/// Keeps a stalled QP in view, and a failed one that may still be given receives to flush.
fn park(fabric: &mut Fabric, handle: Handle) {
    let qp = &fabric.queue_pairs[handle];
    if qp.state != State::Error || qp.srq.is_none() {
        fabric.parked.insert(handle);
    }
}

/// Reads the doorbells, and returns whether a send queue was rung. Writes to a shared register
/// overwrite each other, so any one stands for all queues of the page.
fn answer_doorbells(fabric: &mut Fabric) -> bool {
    let mut is_rung = false;
    for page in fabric.pages.values() {
        if page.take_arm_doorbell() {
            for &handle in &page.completion_queues {
                fabric.completion_queues[handle].read_arm_record();
            }
        }
        if page.take_send_doorbells() {
            is_rung = true;
            for &handle in &page.queue_pairs {
                let qp = &mut fabric.queue_pairs[handle];
                if matches!(qp.state, State::ReadyToSend | State::Error) {
                    qp.send.read_record(qp.number);
                }
                if qp.send.slots_due() != 0 {
                    fabric.watched.insert(handle);
                }
            }
        }
    }
    is_rung
}

/// Completes all posted work of a failed QP, signalled or not, and returns how much that was.
fn flush(fabric: &mut Fabric, handle: Handle) -> u64 {
    let qp = &mut fabric.queue_pairs[handle];
    let syndrome = Some(Syndrome::Flushed);
    let mut flushed = 0;
    while let Some(entry) = SendWqe::next(qp) {
        let completion = entry.completion(qp, Kind::RequestError);
        qp.send.consume(entry.blocks());
        fabric.completion_queues[qp.send.completions].push(&Cqe { syndrome, ..completion });
        flushed += 1;
    }
    if qp.srq.is_none() {
        qp.receive.read_record(qp.number);
    }
    while qp.receive.slots_due() != 0 {
        let completion = qp.completion(Kind::ReceiveError, qp.receive.next_index());
        qp.receive.consume(1);
        let queue = &mut fabric.completion_queues[qp.receive.completions];
        queue.push(&Cqe { syndrome, ..completion });
        flushed += 1;
    }
    if let Some(taken) = qp.taken_receive.take() {
        let completion = qp.completion(Kind::ReceiveError, taken.index);
        let queue = &mut fabric.completion_queues[qp.receive.completions];
        queue.push(&Cqe { syndrome, ..completion });
        flushed += 1;
    }
    if std::mem::take(&mut qp.owes_last_wqe_event) {
        fabric.raise_on_queue_pair(handle, AsyncEvent::LastWqeReached);
    }
    flushed
}
