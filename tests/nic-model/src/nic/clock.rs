//! The virtual clock: moves packets over the links, one event at a time.
//!
//! A stream books its next packet only when the last has left, so the streams of a port take
//! turns. It stays only a few packets ahead of the receiving port, as on a lossless network.

use std::collections::BTreeMap;
use std::time::Duration;

use super::flow::{Flow, Stream, Transit};
use super::link::{Direction, Picoseconds, wire_time};
use super::requester::Stalled;
use super::{Pace, answer_doorbells, flush, park, poll_unannounced};
use crate::objects::Fabric;
use crate::objects::queue_pair::State;
use crate::report::fatal;
use crate::settings::settings;
use crate::table::Handle;

/// How far a stream may run ahead of the port that receives it.
const SWITCH_BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Action {
    /// The stream may book its next packet.
    Send(Stream),
    /// The packet's first byte leaves its port.
    Leave(Stream, Transit),
    /// The last packet of the oldest request in the ring reaches the responder.
    Execute,
    /// The acknowledgement of this request, or the end of its response, reaches the requester.
    Answer(u64),
}

struct Event {
    qp: Handle,
    incarnation: u64,
    attempt: u64,
    action: Action,
}

#[derive(Default)]
struct PortLink {
    sending: Direction,
    receiving: Direction,
}

#[derive(Default)]
pub struct Clock {
    now: Picoseconds,
    /// By their time, and then in the order in which they were scheduled.
    events: BTreeMap<(Picoseconds, u64), Event>,
    scheduled: u64,
    flows: BTreeMap<Handle, Flow>,
    links: BTreeMap<usize, PortLink>,
}

impl Clock {
    pub fn advance(&mut self, fabric: &mut Fabric, nanoseconds: u64) {
        let end = nanoseconds.checked_mul(1000).and_then(|time| self.now.checked_add(time));
        let Some(end) = end.filter(|&end| end < 1 << 63) else {
            fatal(format_args!("the virtual clock cannot run for more than 106 days"));
        };
        poll_unannounced(fabric, usize::MAX);
        answer_doorbells(fabric);
        self.visit_watched(fabric);
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= end) {
            self.now = entry.key().0;
            let event = entry.remove();
            self.handle(fabric, &event);
        }
        self.now = end;
    }

    /// Hands the work that is under way back to the NIC that runs without this clock.
    pub fn release(&mut self, fabric: &mut Fabric) {
        self.events.clear();
        for (handle, flow) in std::mem::take(&mut self.flows) {
            if is_current(fabric, handle, flow.incarnation) {
                flow.end(fabric);
                fabric.watched.insert(handle);
            }
        }
    }

    /// The nanoseconds of sending and of receiving, and the payload bytes sent and received.
    pub fn link_use(&mut self, device: usize) -> [u64; 4] {
        let link = self.links.entry(device).or_default();
        let (sent, received) = (link.sending.usage(self.now), link.receiving.usage(self.now));
        [sent.0, received.0, sent.1, received.1]
    }

    /// Wakes the QPs that have been rung, and flushes those that have failed.
    fn visit_watched(&mut self, fabric: &mut Fabric) {
        while let Some(handle) = fabric.watched.pop_first() {
            let qp = &fabric.queue_pairs[handle];
            let (state, incarnation) = (qp.state, qp.incarnation);
            let flow = self.flows.remove(&handle).filter(|flow| flow.incarnation == incarnation);
            if state == State::ReadyToSend {
                self.flows.insert(handle, flow.unwrap_or_else(|| Flow::new(handle, incarnation)));
                self.wake(handle, Stream::Requests);
            } else if state == State::Error {
                if let Some(flow) = flow {
                    flow.end(fabric);
                }
                flush(fabric, handle);
                park(fabric, handle);
            }
        }
    }

    fn handle(&mut self, fabric: &mut Fabric, event: &Event) {
        let &Event { qp, incarnation, attempt, action } = event;
        let flow = self.flows.get_mut(&qp).filter(|flow| flow.incarnation == incarnation);
        let Some(flow) = flow.filter(|_| is_current(fabric, qp, incarnation)) else { return };
        match action {
            Action::Send(Stream::Requests)
            | Action::Leave(Stream::Requests, _)
            | Action::Execute
                if attempt != flow.attempt => {}
            Action::Send(stream) => {
                if let Some(transit) = flow.next_packet(fabric, stream) {
                    let link = self.links.entry(transit.source).or_default();
                    let start = link.sending.book(self.now, transit.packet);
                    self.schedule(start, qp, Action::Leave(stream, transit));
                }
            }
            Action::Leave(stream, transit) => self.carry(qp, stream, transit),
            Action::Execute => {
                match flow.execute(fabric, Pace::Virtual(Duration::from_nanos(self.now / 1000))) {
                    Ok(Some(request)) => {
                        self.schedule(self.now + one_way(), qp, Action::Answer(request))
                    }
                    Ok(None) => self.wake(qp, Stream::Responses),
                    Err(Stalled) => {
                        let stall = fabric.queue_pairs[qp].stall.expect("it has just stalled");
                        let again = self.now + one_way() + picoseconds(stall.interval);
                        self.schedule(again, qp, Action::Send(Stream::Requests));
                    }
                }
                fabric.pcie.drain_all();
                self.visit_watched(fabric);
            }
            Action::Answer(request) => {
                flow.answer(fabric, request);
                self.wake(qp, Stream::Requests);
            }
        }
    }

    /// Takes a packet that is leaving its port through the port that receives it.
    fn carry(&mut self, qp: Handle, stream: Stream, transit: Transit) {
        let Transit { packet, destination, ends, .. } = transit;
        let book = |device| self.links.entry(device).or_default().receiving.book(self.now, packet);
        let received = destination.map_or(self.now, book) + packet.time;
        if let Some(request) = ends {
            let action = match stream {
                Stream::Requests => Action::Execute,
                Stream::Responses => Action::Answer(request),
            };
            self.schedule(received + one_way(), qp, action);
        }
        let has_room = received.saturating_sub(wire_time(SWITCH_BUFFER_BYTES));
        self.schedule(has_room.max(self.now + packet.time), qp, Action::Send(stream));
    }

    fn wake(&mut self, qp: Handle, stream: Stream) {
        if self.flows.get_mut(&qp).is_some_and(|flow| flow.wake(stream)) {
            self.schedule(self.now, qp, Action::Send(stream));
        }
    }

    fn schedule(&mut self, time: Picoseconds, qp: Handle, action: Action) {
        let Flow { incarnation, attempt, .. } = self.flows[&qp];
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), Event { qp, incarnation, attempt, action });
    }
}

/// Whether the QP has been neither destroyed nor reset.
fn is_current(fabric: &Fabric, qp: Handle, incarnation: u64) -> bool {
    fabric.queue_pairs.get(qp).is_some_and(|qp| qp.incarnation == incarnation)
}

fn one_way() -> Picoseconds {
    picoseconds(settings().round_trip) / 2
}

fn picoseconds(time: Duration) -> Picoseconds {
    time.as_nanos() as u64 * 1000
}
