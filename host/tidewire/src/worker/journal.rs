//! The core's events, logged as they happen and kept until the application takes them.

use super::History;
use crate::rail::Core;
use crate::{Cause, Driver, EndpointInfo, Event, Route};
use std::collections::VecDeque;

const EVENTS_PER_ENDPOINT: usize = 4;
const EVENTS_MIN: usize = 64;

/// The events that the application has not taken. When it is full the oldest are dropped and counted, as in the
/// core.
pub(crate) struct Journal {
    events: VecDeque<Event>,
    missed: u32,
    /// How many events have been taken from the core.
    pub count: u64,
    history: History,
    /// How many lanes of each rail have failed for each cause.
    pub lane_failures: Vec<(u16, Cause, u64)>,
}

impl Journal {
    pub fn new(core: &Core) -> Self {
        let room = EVENTS_MIN.max(EVENTS_PER_ENDPOINT * core.vacancy().endpoints as usize);
        Self {
            events: VecDeque::with_capacity(room),
            missed: 0,
            count: 0,
            history: History::default(),
            lane_failures: Vec::new(),
        }
    }

    pub fn collect(&mut self, core: &mut Core) {
        while let Some(event) = core.event() {
            self.count += 1;
            log(core, &event);
            match event {
                Event::Connected { endpoint, .. } | Event::Rerouted { endpoint } => {
                    let record = self.history.entry(endpoint);
                    record.route = Route::of(core, endpoint);
                    record.may_map =
                        record.route.as_ref().is_none_or(|it| it.driver == Driver::Shm);
                    if let Ok(info) = core.endpoint_info(endpoint) {
                        (record.rail, record.rails) = (info.rail, info.rails);
                    }
                    if matches!(event, Event::Rerouted { .. }) {
                        continue;
                    }
                }
                Event::LaneFailed { rail, cause, .. } => {
                    let known =
                        self.lane_failures.iter_mut().find(|it| (it.0, it.1) == (rail, cause));
                    match known {
                        Some((.., count)) => *count += 1,
                        None => self.lane_failures.push((rail, cause, 1)),
                    }
                }
                Event::Disconnected { endpoint, reason } => self.history.note_end(endpoint, reason),
                // The application gets no event for this, since a close reports it.
                Event::WorkLost { endpoint, failure } => {
                    self.history.note_loss(endpoint, failure);
                    continue;
                }
                _ => {}
            }
            if self.events.len() == self.events.capacity() {
                let count = match self.events.pop_front() {
                    Some(Event::Missed { count }) => count,
                    _ => 1,
                };
                self.missed = self.missed.saturating_add(count);
            }
            self.events.push_back(event);
        }
    }

    /// What is known of endpoints, up to now.
    pub fn history(&mut self, core: &mut Core) -> &mut History {
        self.collect(core);
        &mut self.history
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn pop(&mut self) -> Option<Event> {
        match std::mem::take(&mut self.missed) {
            0 => self.events.pop_front(),
            count => Some(Event::Missed { count }),
        }
    }
}

fn log(core: &mut Core, event: &Event) {
    match *event {
        Event::Connected { endpoint, worker: peer } => {
            let Some(route) = Route::of(core, endpoint) else { return };
            let has_nic = core.rails().iter().any(|rail| rail.driver().is_rdma());
            let peer = format!("{:016x}", peer.0);
            if route.driver == Driver::Tcp && has_nic {
                tracing::warn!(?endpoint, peer, %route, "an endpoint is connected, but not through RDMA");
            } else if let Ok(EndpointInfo { lanes, lanes_live, probe_failure: Some(cause), .. }) =
                core.endpoint_info(endpoint)
                && lanes_live < lanes
            {
                tracing::warn!(?endpoint, peer, lanes, lanes_live, %cause, "an endpoint is connected, but not on all rails");
            } else {
                tracing::info!(?endpoint, peer, %route, "an endpoint is connected");
            }
        }
        Event::Rerouted { endpoint } => {
            let Some(route) = Route::of(core, endpoint) else { return };
            tracing::info!(?endpoint, %route, "an endpoint has a new lane");
        }
        // The control channel logs this, with the peer's address and the detail.
        Event::Disconnected { .. } => {}
        Event::LaneFailed { endpoint, rail, cause: Cause::Stopped, .. } => {
            tracing::info!(?endpoint, rail, "a lane was stopped");
        }
        Event::LaneFailed { endpoint, rail, cause, vendor_code } => {
            tracing::warn!(?endpoint, rail, %cause, vendor_code, "a lane has failed");
        }
        Event::WorkLost { endpoint, failure } => {
            tracing::warn!(?endpoint, %failure, "an endpoint ends with work that has failed unreported");
        }
        other => tracing::info!(event = ?other, "news from the core"),
    }
}
