//! Looking inside a worker.

use super::Worker;
use super::tables::EndpointEntry;
use crate::collections::count_ones;
use crate::counters::{Counters, EndpointCounters, Peaks, RailCounters, Traffic};
use crate::driver::LaneId;
use crate::endpoint::Session;
use crate::error::Error;
use crate::id::EndpointId;
use crate::index::EndpointIndex;
use crate::lane::Lane;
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
        let counters = endpoint.counters();
        Ok(EndpointCounters { traffic: lanes.fold(counters.traffic, Traffic::plus), ..counters })
    }

    /// The counters of a rail, counted from 0.
    pub fn rail_counters(&self, rail: usize) -> Result<RailCounters, Error> {
        let counters = self.tables.shared.rail_counters.get(rail);
        let counters = *counters.ok_or(Error::Invalid("the worker has no such rail"))?;
        let lanes = self.tables.lanes.iter().filter(|lane| usize::from(lane.rail()) == rail);
        let traffic = lanes.map(|lane| lane.traffic).fold(counters.traffic, Traffic::plus);
        Ok(RailCounters { traffic, ..counters })
    }

    /// The most that the pools have held.
    pub fn peaks(&self) -> Peaks {
        Peaks { requests: self.tables.requests.peak(), ..self.tables.batches.peaks() }
    }

    /// What they hold now.
    pub fn load(&self) -> Peaks {
        Peaks { requests: self.tables.requests.len(), ..self.tables.batches.load() }
    }

    /// What is free in the pools, with the room by which they may grow.
    pub fn vacancy(&self) -> Vacancy {
        let (tables, [batches, block_lists, tasks, slices]) =
            (&self.tables, self.tables.batches.vacancy());
        let owned = tables.lanes.iter().filter(|lane| lane.owner().is_some());
        Vacancy {
            requests: tables.requests.free(),
            endpoints: tables.connections.room(),
            lanes: (tables.lanes.length_max() - owned.count()) as u32,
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

    /// The drivers, to look at.
    pub fn drivers(&self) -> &[D] {
        self.tables.shared.rails
    }

    /// An endpoint's first lane and its rail, once it has lanes.
    pub fn first_lane(&self, endpoint: EndpointId) -> Option<(LaneId, u16)> {
        let endpoint = self.tables.endpoint(self.tables.find(endpoint).ok()?);
        let lane = endpoint.usable_lanes(&self.tables.lanes[endpoint.lanes()]).next()?;
        Some((lane.id(), lane.rail()))
    }

    /// What is known of an endpoint.
    pub fn endpoint_info(&self, endpoint: EndpointId) -> Result<EndpointInfo, Error> {
        Ok(self.describe_endpoint(&self.tables.connections[self.tables.find(endpoint)?]))
    }

    /// What is left of an endpoint at its [`Chore::HangUp`](crate::control::Chore::HangUp), until another begins.
    pub fn ended_endpoint(&self, endpoint: EndpointId) -> Option<(EndpointInfo, EndpointCounters)> {
        let connections = &self.tables.connections;
        let slot = u16::try_from(endpoint.slot())
            .ok()
            .filter(|&slot| u32::from(slot) < connections.capacity())?;
        let connection = &connections[EndpointIndex(slot)];
        let is_left =
            connection.endpoint.id() == endpoint && connection.endpoint.session() == Session::Gone;
        is_left.then(|| (self.describe_endpoint(connection), connection.endpoint.counters()))
    }

    fn describe_endpoint(
        &self,
        EndpointEntry { endpoint, emulated, .. }: &EndpointEntry,
    ) -> EndpointInfo {
        let parameters = endpoint.parameters();
        let lanes = &self.tables.lanes[endpoint.lanes()];
        EndpointInfo {
            connected: endpoint.session() == Session::Open,
            version: parameters.version,
            lanes: endpoint.lane_count(),
            rails: endpoint.rails_of(lanes).bits(),
            awaits_rdma: endpoint.is_on_spare(),
            probe_failure: endpoint.probe_failure(),
            has_work: endpoint.has_work(),
            ending: endpoint.ending(),
            pongs: endpoint.pongs(),
            wants_rendezvous_buffers: emulated.wants_rendezvous_buffers(parameters),
            lanes_live: count_ones(endpoint.live()) as u16,
            rail: endpoint.usable_lanes(lanes).next().map_or(0, Lane::rail),
        }
    }
}
