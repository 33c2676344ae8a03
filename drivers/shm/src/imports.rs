//! The secrets of the regions that were imported for one lane. They are kept when the lane closes,
//! so that its replacement can request the same regions.

use crate::file_request::FileRequest;
use std::collections::{BTreeSet, VecDeque};

/// The imports of one lane. Only [`insert`](Self::insert) allocates.
#[derive(Default)]
pub(crate) struct Imports {
    /// A key may have several secrets, so that a wrong one never displaces the right one.
    all: BTreeSet<FileRequest>,
    /// The imports whose files have not been requested yet, oldest first. It has room for all
    /// imports.
    unrequested: VecDeque<FileRequest>,
}

impl Imports {
    pub fn insert(&mut self, request: FileRequest) {
        if self.all.insert(request) {
            self.unrequested.push_back(request);
            self.unrequested.reserve(self.all.len().saturating_sub(self.unrequested.len()));
        }
    }

    pub fn remove(&mut self, request: FileRequest) {
        self.all.remove(&request);
    }

    pub fn retain_keys(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.all.retain(|request| is_kept(request.key));
        self.unrequested.retain(|request| is_kept(request.key));
    }

    /// Forgets all secrets of a key. An entry that remains in `unrequested` is skipped when its
    /// turn comes.
    pub fn remove_key(&mut self, key: u32) {
        while let Some(request) = { self.with_key(key).next() } {
            self.all.remove(&request);
        }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn with_key(&self, key: u32) -> impl Iterator<Item = FileRequest> {
        self.all
            .range(FileRequest { key, secret: 0 }..=FileRequest { key, secret: u64::MAX })
            .copied()
    }

    pub fn take_unrequested(&mut self) -> Option<FileRequest> {
        self.unrequested.pop_front()
    }

    /// Marks all imports as not yet requested, for a lane that has just connected.
    pub fn rewind(&mut self) {
        self.unrequested.clear();
        self.unrequested.extend(&self.all);
    }
}
