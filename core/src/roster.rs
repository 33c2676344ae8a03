//! Queues of the endpoints that need something, so that idle ones cost nothing.

use crate::collections::{Linked, Links, List, Pool};
use crate::endpoint::Endpoint;

/// Endpoints with work to post.
pub(crate) type Busy = Roster<0>;
/// Endpoints that may have a chore.
pub(crate) type Restless = Roster<1>;
/// Endpoints with unread notifications.
pub(crate) type Unread = Roster<2>;

/// An endpoint's place in one roster.
#[derive(Clone, Copy)]
pub(crate) struct Membership {
    links: Links,
    is_listed: bool,
}

impl Membership {
    pub const NONE: Self = Self { links: Links::NONE, is_listed: false };
}

impl<const KIND: usize> Linked<KIND> for Endpoint<'_> {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.rosters[KIND].links
    }
}

/// A queue in which each endpoint stands at most once.
pub(crate) struct Roster<const KIND: usize> {
    list: List<KIND>,
    len: u32,
}

impl<const KIND: usize> Roster<KIND> {
    pub const EMPTY: Self = Self { list: List::EMPTY, len: 0 };

    #[inline(always)]
    pub const fn len(&self) -> u32 {
        self.len
    }

    pub fn first(&self) -> Option<u32> {
        self.list.first()
    }

    #[cfg_attr(feature = "fast-path", inline(always))]
    #[cfg_attr(not(feature = "fast-path"), inline(never))]
    pub fn add(&mut self, endpoints: &mut Pool<Endpoint>, index: u32) {
        if !core::mem::replace(&mut endpoints[index].rosters[KIND].is_listed, true) {
            self.list.push(endpoints, index);
            self.len += 1;
        }
    }

    pub fn remove(&mut self, endpoints: &mut Pool<Endpoint>, index: u32) {
        if core::mem::take(&mut endpoints[index].rosters[KIND].is_listed) {
            self.list.remove(endpoints, index);
            self.len -= 1;
        }
    }

    pub fn pop(&mut self, endpoints: &mut Pool<Endpoint>) -> Option<u32> {
        self.first().inspect(|&index| self.remove(endpoints, index))
    }
}
