//! The memory of an engine's tables and buffers, which is the caller's.

use crate::accept_queue::{PENDING_MAX, QueuedConnection};
use crate::connection::Connection;
use crate::lanes::LaneSetup;
use crate::{Ram, names};
use tidewire_core::control::MESSAGE_BYTES_MAX;
use tidewire_core::{Arena, Error, Limits, Resource};

/// Borrowed memory for one [`Engine`](crate::Engine) whose streams are `S` and whose regions are `M`.
pub struct Storage<'a, S, M = Ram> {
    pub(crate) core: tidewire_core::Storage<'a, M>,
    pub(crate) connections: &'a mut [Connection<S>],
    pub(crate) pending: &'a mut [Option<QueuedConnection<S>>],
    pub(crate) lanes: &'a mut [LaneSetup],
    pub(crate) names: &'a mut [names::Entry<'a>],
    pub(crate) message: &'a mut [u8; MESSAGE_BYTES_MAX],
}

impl<'a, S, M> Storage<'a, S, M> {
    /// Takes tables of sizes that are chosen at run time, for an engine with `rails` drivers.
    pub fn new(limits: Limits, rails: usize, arena: &mut impl Arena<'a>) -> Result<Self, Error> {
        Ok(Self {
            core: tidewire_core::Storage::new(limits, rails, arena)?,
            connections: arena.slice(limits.endpoints, Connection::vacant),
            pending: arena.slice(PENDING_MAX, || None),
            lanes: arena.slice(limits.lanes, || LaneSetup::IDLE),
            names: arena.slice(limits.regions, || None),
            message: arena
                .slice(MESSAGE_BYTES_MAX, || 0)
                .try_into()
                .or(Err(Error::Full(Resource::Memory)))?,
        })
    }
}

/// Tables of sizes that are fixed at compile time, to be put in a `static`.
///
/// The sizes are those of the core's [`StaticStorage`](tidewire_core::StaticStorage). As many names can be published as
/// there are `REGIONS`.
pub struct StaticStorage<
    'a,
    S,
    const REQUESTS: usize,
    const ENDPOINTS: usize,
    const LANES: usize,
    const REGIONS: usize,
    const RAILS: usize = 1,
    const LANE_DEPTH: usize = 16,
    const WINDOW: usize = 2,
    const NOTIFICATIONS: usize = 1,
    M = Ram,
> {
    core: tidewire_core::StaticStorage<
        'a,
        M,
        REQUESTS,
        ENDPOINTS,
        LANES,
        REGIONS,
        RAILS,
        LANE_DEPTH,
        WINDOW,
        NOTIFICATIONS,
    >,
    connections: [Connection<S>; ENDPOINTS],
    pending: [Option<QueuedConnection<S>>; PENDING_MAX],
    lanes: [LaneSetup; LANES],
    names: [names::Entry<'a>; REGIONS],
    message: [u8; MESSAGE_BYTES_MAX],
}

impl<
    'a,
    S,
    const REQUESTS: usize,
    const ENDPOINTS: usize,
    const LANES: usize,
    const REGIONS: usize,
    const RAILS: usize,
    const LANE_DEPTH: usize,
    const WINDOW: usize,
    const NOTIFICATIONS: usize,
    M,
>
    StaticStorage<
        'a,
        S,
        REQUESTS,
        ENDPOINTS,
        LANES,
        REGIONS,
        RAILS,
        LANE_DEPTH,
        WINDOW,
        NOTIFICATIONS,
        M,
    >
{
    /// Empty tables.
    #[expect(
        clippy::new_without_default,
        reason = "it is meant to be made in a constant, not on the stack"
    )]
    pub const fn new() -> Self {
        Self {
            core: tidewire_core::StaticStorage::new(),
            connections: [const { Connection::vacant() }; _],
            pending: [const { None }; _],
            lanes: [LaneSetup::IDLE; _],
            names: [None; _],
            message: [0; _],
        }
    }

    /// Lends the tables to an engine, for good. It names any size that is out of range.
    pub fn lend(&'a mut self) -> Result<Storage<'a, S, M>, Error> {
        let Self { core, connections, pending, lanes, names, message } = self;
        Ok(Storage { core: core.lend()?, connections, pending, lanes, names, message })
    }
}
