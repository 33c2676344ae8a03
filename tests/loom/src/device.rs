//! A machine over a device that behaves like a completion queue: it wakes a sleeper once after it
//! was armed, and whoever polls takes that wake-up.

use crate::station::{Bell, Machine, Outcome};
use loom::sync::{Condvar, Mutex};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

pub const LETTER: u8 = 1;
/// Work with this key or a higher one is a request, and the rest are batches.
pub const REQUEST: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Cancelled,
    Aborted,
}

#[derive(Default)]
struct Registers {
    posted: Vec<u8>,
    finished: Vec<u8>,
    freed: Vec<u8>,
    has_letter: bool,
    is_armed: bool,
    is_readable: bool,
    is_rung: bool,
}

#[derive(Clone, Default)]
pub struct Device(Arc<(Mutex<Registers>, Condvar)>);

impl Device {
    /// Finishes work, once it has been posted.
    pub fn finish(&self, key: u8) {
        self.when(
            |registers| registers.posted.contains(&key),
            |registers| {
                registers.finished.push(key);
                registers.is_readable |= take(&mut registers.is_armed);
            },
        );
    }

    pub fn deliver(&self) {
        self.change(|registers| {
            registers.has_letter = true;
            registers.is_readable |= take(&mut registers.is_armed);
        });
    }

    pub fn wait_posted(&self, key: u8) {
        self.when(|registers| registers.posted.contains(&key), |_| {});
    }

    pub fn wait_freed(&self, key: u8) {
        self.when(|registers| registers.freed.contains(&key), |_| {});
    }

    fn change<T>(&self, act: impl FnOnce(&mut Registers) -> T) -> T {
        self.when(|_| true, act)
    }

    fn when<T>(
        &self,
        is_so: impl Fn(&Registers) -> bool,
        act: impl FnOnce(&mut Registers) -> T,
    ) -> T {
        let (registers, changed) = &*self.0;
        let mut registers = registers.lock().unwrap();
        while !is_so(&registers) {
            registers = changed.wait(registers).unwrap();
        }
        changed.notify_all();
        act(&mut registers)
    }
}

impl Bell for Device {
    fn ring(&self) {
        self.change(|registers| registers.is_rung = true);
    }

    fn wait(&self, _: Duration) {
        self.when(
            |registers| registers.is_rung || registers.is_readable,
            |registers| registers.is_rung = false,
        );
    }

    fn doze(&self) {
        self.change(|registers| registers.is_rung = false);
    }
}

/// Work is posted only by progress, as silent operations are. A success gives its key.
pub struct Fake {
    device: Device,
    queued: Vec<u8>,
    flying: Vec<u8>,
    ended: Vec<(u8, Outcome<Self>)>,
    has_letter: bool,
}

impl Fake {
    pub const fn new(device: Device) -> Self {
        Self {
            device,
            queued: Vec::new(),
            flying: Vec::new(),
            ended: Vec::new(),
            has_letter: false,
        }
    }

    pub fn submit(&mut self, key: u8) -> u8 {
        self.queued.push(key);
        key
    }

    /// Submits a request that succeeds at once.
    pub fn perform(&mut self, value: u64) -> u8 {
        self.ended.push((REQUEST, Ok(value)));
        REQUEST
    }

    pub fn cancel(&mut self, key: u8) {
        let dropped = self.queued.extract_if(.., |other| *other == key);
        self.ended.extend(dropped.map(|key| (key, Err(Failure::Cancelled))));
    }

    /// Drops work that has no ticket, whose end must not be reported.
    pub fn forget_work(&mut self) {
        self.flying.clear();
    }

    pub fn has_work(&self) -> bool {
        !self.queued.is_empty() || !self.flying.is_empty()
    }

    pub fn letter(&mut self) -> Option<()> {
        take(&mut self.has_letter).then_some(())
    }

    pub fn freed(&self) -> Vec<u8> {
        self.device.change(|registers| registers.freed.clone())
    }

    fn poll(&mut self, arms: bool) -> bool {
        self.device.change(|registers| {
            let moved =
                !self.queued.is_empty() || !registers.finished.is_empty() || registers.has_letter;
            registers.is_armed |= arms;
            registers.is_readable = false;
            registers.posted.extend(&self.queued);
            self.flying.append(&mut self.queued);
            self.flying.retain(|key| !registers.finished.contains(key));
            self.ended.extend(registers.finished.drain(..).map(|key| (key, Ok(key.into()))));
            self.has_letter |= take(&mut registers.has_letter);
            moved
        })
    }
}

impl Machine for Fake {
    type Key = u8;
    type Tag = ();
    type Failure = Failure;
    type Litter = ();

    fn slots(&self) -> usize {
        8
    }

    fn slot(&self, key: u8) -> usize {
        key.into()
    }

    fn progress(&mut self) -> bool {
        self.poll(false)
    }

    fn ended_request(&mut self) -> Option<(u8, Outcome<Self>)> {
        self.ended.extract_if(.., |(key, _)| *key >= REQUEST).next()
    }

    fn ended_batch(&mut self) -> Option<(u8, Outcome<Self>)> {
        self.ended.extract_if(.., |(key, _)| *key < REQUEST).next()
    }

    fn news(&mut self, _: u8) -> u8 {
        u8::from(self.has_letter) * LETTER
    }

    fn free(&mut self, key: u8) {
        self.device.change(|registers| registers.freed.push(key));
    }

    fn arm(&mut self) -> Option<Duration> {
        (!self.poll(true)).then_some(Duration::MAX)
    }

    fn has_litter(&self) -> bool {
        false
    }

    fn litter(&mut self) {}

    fn stop(&mut self) {
        let unfinished = self.queued.drain(..).chain(self.flying.drain(..));
        self.ended.extend(unfinished.map(|key| (key, Err(Failure::Aborted))));
    }
}
