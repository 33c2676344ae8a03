//! Queues of the endpoints that need something, so that idle ones cost nothing.

use super::tables::EndpointEntry;
use crate::collections::{Linked, Links, List, Pool};
use crate::index::EndpointIndex;

/// Endpoints with work to post.
pub(super) type Busy = ReadyList<0>;
/// Endpoints that may have a chore.
pub(super) type Changed = ReadyList<1>;
/// Endpoints with unread notifications.
pub(super) type Unread = ReadyList<2>;
/// Endpoints that may have a timer running, or a lane that drains.
pub(super) type Timed = ReadyList<3>;

/// An endpoint's place in each ready list.
pub(super) struct Memberships {
    links: [Links; 4],
    is_listed: [bool; 4],
}

impl Memberships {
    pub const NONE: Self = Self { links: [Links::NONE; 4], is_listed: [false; 4] };
}

impl<const KIND: usize> Linked<KIND> for EndpointEntry<'_> {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.ready_lists.links[KIND]
    }
}

/// A queue in which each endpoint stands at most once.
pub(super) struct ReadyList<const KIND: usize> {
    list: List<EndpointIndex, KIND>,
    len: u32,
}

impl<const KIND: usize> ReadyList<KIND> {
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
    pub const fn has(&self, connection: &EndpointEntry) -> bool {
        connection.ready_lists.is_listed[KIND]
    }

    #[inline(never)]
    pub fn add(
        &mut self,
        connections: &mut Pool<EndpointEntry, EndpointIndex>,
        index: EndpointIndex,
    ) {
        if !core::mem::replace(&mut connections[index].ready_lists.is_listed[KIND], true) {
            self.list.push(connections, index);
            self.len += 1;
        }
    }

    #[inline(never)]
    pub fn remove(
        &mut self,
        connections: &mut Pool<EndpointEntry, EndpointIndex>,
        index: EndpointIndex,
    ) {
        if core::mem::take(&mut connections[index].ready_lists.is_listed[KIND]) {
            self.list.remove(connections, index);
            self.len -= 1;
        }
    }

    #[inline]
    pub fn pop(
        &mut self,
        connections: &mut Pool<EndpointEntry, EndpointIndex>,
    ) -> Option<EndpointIndex> {
        self.first().inspect(|&index| self.remove(connections, index))
    }
}
