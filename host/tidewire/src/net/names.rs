//! Regions that are published by name or offered by address, and questions about those of peers.

use super::path::malformed;
use crate::base::{AddressMap, MappedId};
use crate::{Descriptor, Object, Refusal, Rights};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use tidewire_channel::names::{ANSWER_BYTES_MAX, QUESTIONS_MAX, Question, check_name};

const NAMES_MAX: usize = 65_536;

/// A question to a peer, which is answered as both make progress. It can be dropped at any time.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lookup(Arc<OnceLock<Answer>>);

/// What came of a [`Lookup`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The peer has published this region under the name, or offered it at the address.
    Found(Descriptor),
    /// The peer had no such region when it was asked.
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

/// A worker's names and offers. Each lasts only as long as its region, which owns the descriptor.
#[derive(Default)]
pub(crate) struct Directory {
    names: HashMap<Box<[u8]>, Weak<Descriptor>>,
    /// The regions that are offered, each with its start, and a map of them.
    offers: HashMap<Key, (Weak<Descriptor>, u64)>,
    address_map: AddressMap<Key>,
    /// The descriptors of deregistered regions that are still in `names` or `offers`, until the next sweep.
    withdrawn: HashMap<Key, Weak<Descriptor>>,
}

/// The address of a descriptor, which is not used again while a weak pointer to it lasts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(usize);

impl Key {
    fn of(descriptor: &Weak<Descriptor>) -> Self {
        Self(descriptor.as_ptr().addr())
    }
}

impl MappedId for Key {
    fn number(self) -> u64 {
        self.0 as u64
    }
}

impl Directory {
    pub fn publish(&mut self, name: &str, descriptor: &Arc<Descriptor>) -> Result<(), Refusal> {
        check_name(name.as_bytes())?;
        check_length(descriptor)?;
        if self.find(name.as_bytes()).is_some_and(|other| !Arc::ptr_eq(&other, descriptor)) {
            return Err(Refusal::Invalid("another region has this name: unpublish that first"));
        }
        if self.names.len() >= self.names.capacity().min(NAMES_MAX) {
            self.sweep();
        }
        if self.names.len() >= NAMES_MAX {
            return Err(Refusal::Invalid("a worker publishes at most 65,536 names"));
        }
        self.names.insert(name.as_bytes().into(), Arc::downgrade(descriptor));
        Ok(())
    }

    pub fn unpublish(&mut self, name: &str) -> bool {
        let was_published = self.find(name.as_bytes()).is_some();
        self.names.remove(name.as_bytes());
        was_published
    }

    pub fn offer(
        &mut self,
        range: Range<u64>,
        descriptor: &Arc<Descriptor>,
    ) -> Result<(), Refusal> {
        check_length(descriptor)?;
        if self.offers.len() >= self.offers.capacity() {
            self.sweep();
        }
        let descriptor = Arc::downgrade(descriptor);
        let key = Key::of(&descriptor);
        if self.offers.insert(key, (descriptor, range.start)).is_none() {
            self.address_map.insert_range(key, range, Rights::empty());
        }
        Ok(())
    }

    /// Takes back every name of a region, and its offer.
    pub fn withdraw(&mut self, descriptor: &Arc<Descriptor>) {
        if Arc::weak_count(descriptor) > 0 {
            let descriptor = Arc::downgrade(descriptor);
            self.withdrawn.insert(Key::of(&descriptor), descriptor);
        }
        if 2 * self.withdrawn.len() > self.names.len() + self.offers.len() {
            self.sweep();
        }
    }

    /// The answer to a peer's question.
    pub(super) fn answer(&mut self, question: &[u8]) -> Option<Arc<Descriptor>> {
        let (address, length) = match Question::decode(question)? {
            Question::Name(name) => return self.find(name),
            Question::Range { address, length } => (address, length),
        };
        loop {
            let (key, _) =
                self.address_map.find(Object::Region, address, length, Rights::empty()).ok()?;
            let (descriptor, start) = &self.offers[&key];
            if let Some(found) = self.if_registered(descriptor) {
                return Some(found);
            }
            self.address_map.remove(key, *start);
            self.offers.remove(&key);
        }
    }

    fn find(&self, name: &[u8]) -> Option<Arc<Descriptor>> {
        self.if_registered(self.names.get(name)?)
    }

    fn if_registered(&self, descriptor: &Weak<Descriptor>) -> Option<Arc<Descriptor>> {
        descriptor.upgrade().filter(|_| !self.withdrawn.contains_key(&Key::of(descriptor)))
    }

    /// Forgets the regions that are gone. It leaves room for as many entries again, so its cost per entry is
    /// constant.
    fn sweep(&mut self) {
        let withdrawn = std::mem::take(&mut self.withdrawn);
        let is_gone =
            |it: &Weak<Descriptor>| it.strong_count() == 0 || withdrawn.contains_key(&Key::of(it));
        self.names.retain(|_, it| !is_gone(it));
        for (key, (_, start)) in self.offers.extract_if(|_, (it, _)| is_gone(it)) {
            self.address_map.remove(key, start);
        }
        let count = self.names.len() + self.offers.len();
        self.names.shrink_to(2 * count);
        self.names.reserve(count);
        self.offers.shrink_to(2 * count);
        self.offers.reserve(count);
    }
}

/// One endpoint's open questions. The peer answers them in order.
#[derive(Default)]
pub(super) struct Questions {
    asked: VecDeque<Lookup>,
    /// The questions that wait until fewer are open.
    queued: VecDeque<(Vec<u8>, Lookup)>,
}

impl Questions {
    pub fn queue(&mut self, question: Question) -> Result<Lookup, Refusal> {
        let question = question.encode()?.to_vec();
        if self.queued.len() >= NAMES_MAX {
            return Err(Refusal::Invalid("an endpoint has at most 65,536 look-ups waiting"));
        }
        let lookup = Lookup(Arc::default());
        self.queued.push_back((question, lookup.clone()));
        Ok(lookup)
    }

    /// The next question to ask, if there is room.
    pub fn next(&mut self) -> Option<Vec<u8>> {
        if self.asked.len() == QUESTIONS_MAX {
            return None;
        }
        let (question, lookup) = self.queued.pop_front()?;
        self.asked.push_back(lookup);
        Some(question)
    }

    pub fn answer(&mut self, descriptor: &[u8]) -> io::Result<()> {
        let answer = match descriptor {
            [] => Answer::Missing,
            bytes => Answer::Found(bytes.into()),
        };
        _ = self.asked.pop_front().ok_or_else(malformed)?.0.set(answer);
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

fn check_length(descriptor: &Descriptor) -> Result<(), Refusal> {
    let fits = descriptor.as_bytes().len() <= ANSWER_BYTES_MAX;
    fits.then_some(())
        .ok_or(Refusal::Invalid("the region's descriptor is too long to be published"))
}
