//! Looking inside a worker.

use super::Worker;
use super::tables::Connection;
use crate::counters::{Counters, EndpointCounters, Peaks, RailCounters, Traffic};
use crate::driver::LaneId;
use crate::endpoint::Session;
use crate::error::Error;
use crate::id::EndpointId;
use crate::operation::EndpointInfo;

/// What is free in a worker's pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Vacancy {
    /// Request slots, with the reserve for flushes.
    pub requests: u32,
    /// Endpoint slots.
    pub endpoints: u32,
    /// Lanes.
    pub lanes: u32,
    /// Bounce buffers.
    pub bounce_buffers: u32,
    /// Batch slots.
    pub batches: u32,
    /// Slots for block lists.
    pub block_lists: u32,
    /// Task slots.
    pub tasks: u32,
    /// Bytes of pending tasks.
    pub task_bytes: u64,
    /// Slices that may yet begin.
    pub slices: u32,
}

/// Looking inside.
impl<D, M> Worker<'_, D, M> {
    /// How often its work has had to wait, or to take a slower method.
    pub const fn counters(&self) -> Counters {
        self.tables.shared.counters
    }

    /// The counters of an endpoint.
    pub fn endpoint_counters(&self, endpoint: EndpointId) -> Result<EndpointCounters, Error> {
        let endpoint = self.tables.endpoint(self.tables.find(endpoint)?);
        let lanes = self.tables.lanes[endpoint.lanes()].iter().map(|lane| lane.traffic);
        Ok(EndpointCounters {
            traffic: lanes.fold(Traffic::NONE, Traffic::plus),
            ..endpoint.counters()
        })
    }

    /// The counters of a rail, counted from 0.
    pub fn rail_counters(&self, rail: usize) -> Result<RailCounters, Error> {
        let tally = self.tables.shared.tallies.get(rail);
        let tally = *tally.ok_or(Error::Invalid("the worker has no such rail"))?;
        let lanes = self.tables.lanes.iter().filter(|lane| usize::from(lane.rail()) == rail);
        let traffic = lanes.map(|lane| lane.traffic).fold(tally.traffic, Traffic::plus);
        Ok(RailCounters { traffic, ..tally })
    }

    /// The most that the pools have held.
    pub fn peaks(&self) -> Peaks {
        Peaks { requests: self.tables.requests.peak(), ..self.tables.batches.peaks() }
    }

    /// What is free in the pools.
    pub fn vacancy(&self) -> Vacancy {
        let (tables, [batches, block_lists, tasks, slices]) =
            (&self.tables, self.tables.batches.vacancy());
        Vacancy {
            requests: tables.requests.free(),
            endpoints: tables.connections.free(),
            lanes: tables.lanes.iter().filter(|lane| lane.owner().is_none()).count() as u32,
            bounce_buffers: tables.bounce.free(),
            batches,
            block_lists,
            tasks,
            task_bytes: tables.shared.config.task_bytes_max - tables.batches.pending_bytes(),
            slices,
        }
    }

    /// The endpoint that has a lane, if any does.
    pub fn lane_endpoint(&self, lane: LaneId) -> Option<EndpointId> {
        Some(self.tables.endpoint(self.tables.locate(lane)?.0).id())
    }

    /// What is known of an endpoint.
    pub fn endpoint_info(&self, endpoint: EndpointId) -> Result<EndpointInfo, Error> {
        let Connection { endpoint, emulated, .. } =
            &self.tables.connections[self.tables.find(endpoint)?];
        let terms = endpoint.terms();
        Ok(EndpointInfo {
            connected: endpoint.session() == Session::Open,
            version: terms.version,
            lanes: terms.lanes,
            pongs: endpoint.pongs(),
            wants_rendezvous_buffers: emulated.wants_rendezvous_buffers(terms),
            lanes_live: endpoint.live().count_ones() as u16,
            rail: if terms.lanes == 0 {
                0
            } else {
                self.tables.lanes[endpoint.lanes().start].rail()
            },
        })
    }
}
