//! Regions that are published by name, and questions about those of peers.

use super::frame::ANSWER_BYTES_MAX;
use super::path::garbage;
use crate::{Descriptor, Refusal};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, OnceLock, Weak};

/// The longest name of a region, in bytes.
pub const NAME_BYTES_MAX: usize = 255;
const NAMES_MAX: usize = 65_536;
/// So many of the longest answers fit the peer's log twice.
const QUESTIONS_MAX: usize = 32;

/// A question to a peer, which is answered as both make progress. It can be dropped at any time.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lookup(Arc<OnceLock<Answer>>);

/// What came of a [`Lookup`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The peer has published this region under the name.
    Found(Descriptor),
    /// It had published none when it was asked.
    Missing,
    /// The endpoint ended first.
    Disconnected,
}

impl Lookup {
    /// The answer, if there is one yet.
    pub fn answer(&self) -> Option<&Answer> {
        self.0.get()
    }
}

/// A worker's names. Each lasts only as long as its region, which owns the descriptor.
#[derive(Default)]
pub(crate) struct Directory(HashMap<Box<[u8]>, Weak<Descriptor>>);

impl Directory {
    pub fn publish(&mut self, name: &str, descriptor: &Arc<Descriptor>) -> Result<(), Refusal> {
        check(name)?;
        if descriptor.as_bytes().len() > ANSWER_BYTES_MAX {
            return Err(Refusal::Invalid("the region's descriptor is too long to be published"));
        }
        if self.find(name.as_bytes()).is_some_and(|other| !Arc::ptr_eq(&other, descriptor)) {
            return Err(Refusal::Invalid("another region has this name: unpublish that first"));
        }
        if self.0.len() >= self.0.capacity().min(NAMES_MAX) {
            self.0.retain(|_, descriptor| descriptor.strong_count() > 0);
        }
        if self.0.len() >= NAMES_MAX {
            return Err(Refusal::Invalid("a worker publishes at most 65,536 names"));
        }
        self.0.insert(name.as_bytes().into(), Arc::downgrade(descriptor));
        Ok(())
    }

    pub fn unpublish(&mut self, name: &str) -> bool {
        self.0.remove(name.as_bytes()).is_some_and(|descriptor| descriptor.strong_count() > 0)
    }

    /// Takes back every name of a region.
    pub fn withdraw(&mut self, descriptor: &Arc<Descriptor>) {
        if Arc::weak_count(descriptor) > 0 {
            self.0.retain(|_, other| other.as_ptr() != Arc::as_ptr(descriptor));
        }
    }

    pub(super) fn find(&self, name: &[u8]) -> Option<Arc<Descriptor>> {
        self.0.get(name)?.upgrade()
    }
}

/// One endpoint's open questions. The peer answers them in order.
#[derive(Default)]
pub(super) struct Questions {
    asked: VecDeque<Lookup>,
    /// Those that wait for their turn.
    queued: VecDeque<(Box<str>, Lookup)>,
}

impl Questions {
    pub fn queue(&mut self, name: &str) -> Result<Lookup, Refusal> {
        check(name)?;
        if self.queued.len() >= NAMES_MAX {
            return Err(Refusal::Invalid("an endpoint has at most 65,536 look-ups waiting"));
        }
        let lookup = Lookup(Arc::default());
        self.queued.push_back((name.into(), lookup.clone()));
        Ok(lookup)
    }

    /// The next name to ask for, if there is room.
    pub fn next(&mut self) -> Option<Box<str>> {
        if self.asked.len() == QUESTIONS_MAX {
            return None;
        }
        let (name, lookup) = self.queued.pop_front()?;
        self.asked.push_back(lookup);
        Some(name)
    }

    pub fn answer(&mut self, descriptor: &[u8]) -> io::Result<()> {
        let answer = match descriptor {
            [] => Answer::Missing,
            bytes => Answer::Found(bytes.into()),
        };
        _ = self.asked.pop_front().ok_or_else(garbage)?.0.set(answer);
        Ok(())
    }
}

impl Drop for Questions {
    fn drop(&mut self) {
        for lookup in self.asked.iter().chain(self.queued.iter().map(|(_, lookup)| lookup)) {
            _ = lookup.0.set(Answer::Disconnected);
        }
    }
}

fn check(name: &str) -> Result<(), Refusal> {
    let fits = (1..=NAME_BYTES_MAX).contains(&name.len());
    fits.then_some(()).ok_or(Refusal::Invalid("a region's name has 1 to 255 bytes"))
}
