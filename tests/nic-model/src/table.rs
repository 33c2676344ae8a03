//! Objects by handle.

use std::ops::{Index, IndexMut};

pub type Handle = u32;

/// A table that gives the handle that was freed last to the next object, so that stale handles
/// alias at once.
pub struct Table<T> {
    slots: Vec<Option<T>>,
    free: Vec<Handle>,
}

impl<T> Table<T> {
    /// The handle that the next insertion returns.
    pub fn next_handle(&self) -> Handle {
        self.free.last().copied().unwrap_or(self.slots.len() as Handle)
    }

    pub fn insert(&mut self, object: T) -> Handle {
        let handle = self.next_handle();
        if self.free.pop().is_none() {
            self.slots.push(None);
        }
        self.slots[handle as usize] = Some(object);
        handle
    }

    /// Panics, like indexing, unless the handle is live.
    pub fn remove(&mut self, handle: Handle) -> T {
        self.free.push(handle);
        self.slots[handle as usize].take().expect("the handle is live")
    }

    pub fn get(&self, handle: Handle) -> Option<&T> {
        self.slots.get(handle as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut T> {
        self.slots.get_mut(handle as usize)?.as_mut()
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let handles = 0..self.slots.len() as Handle;
        handles.filter(|&handle| self.get(handle).is_some_and(&wanted)).collect()
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Index<Handle> for Table<T> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        self.get(handle).expect("the handle is live")
    }
}

impl<T> IndexMut<Handle> for Table<T> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.get_mut(handle).expect("the handle is live")
    }
}
