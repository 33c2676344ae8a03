//! Queues of the endpoints that need something, so that idle ones cost nothing.

use super::tables::Connection;
use crate::collections::{Linked, Links, List, Pool};
use crate::index::EndpointIndex;

/// Endpoints with work to post.
pub(super) type Busy = Roster<0>;
/// Endpoints that may have a chore.
pub(super) type Restless = Roster<1>;
/// Endpoints with unread notifications.
pub(super) type Unread = Roster<2>;

/// An endpoint's place in each roster.
pub(super) struct Memberships {
    links: [Links; 3],
    is_listed: [bool; 3],
}

impl Memberships {
    pub const NONE: Self = Self { links: [Links::NONE; 3], is_listed: [false; 3] };
}

impl<const KIND: usize> Linked<KIND> for Connection<'_> {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.rosters.links[KIND]
    }
}

/// A queue in which each endpoint stands at most once.
pub(super) struct Roster<const KIND: usize> {
    list: List<EndpointIndex, KIND>,
    len: u32,
}

impl<const KIND: usize> Roster<KIND> {
    pub const EMPTY: Self = Self { list: List::EMPTY, len: 0 };

    #[inline(always)]
    pub const fn len(&self) -> u32 {
        self.len
    }

    #[inline(always)]
    pub fn first(&self) -> Option<EndpointIndex> {
        self.list.first()
    }

    #[inline(always)]
    pub const fn has(&self, connection: &Connection) -> bool {
        connection.rosters.is_listed[KIND]
    }

    #[inline(never)]
    pub fn add(&mut self, connections: &mut Pool<Connection, EndpointIndex>, index: EndpointIndex) {
        if !core::mem::replace(&mut connections[index].rosters.is_listed[KIND], true) {
            self.list.push(connections, index);
            self.len += 1;
        }
    }

    #[inline(never)]
    pub fn remove(
        &mut self,
        connections: &mut Pool<Connection, EndpointIndex>,
        index: EndpointIndex,
    ) {
        if core::mem::take(&mut connections[index].rosters.is_listed[KIND]) {
            self.list.remove(connections, index);
            self.len -= 1;
        }
    }

    #[inline]
    pub fn pop(
        &mut self,
        connections: &mut Pool<Connection, EndpointIndex>,
    ) -> Option<EndpointIndex> {
        self.first().inspect(|&index| self.remove(connections, index))
    }
}
