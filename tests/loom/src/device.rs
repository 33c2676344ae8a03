//! A worker over a device that behaves like a completion queue: it wakes a sleeper once after it
//! was armed, and whoever polls takes that wake-up.

use crate::interface::{DrivenWorker, Outcome, Sleeper, Wakeup};
use loom::sync::{Condvar, Mutex};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

pub const NOTIFICATION: u8 = 1;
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
    has_notification: bool,
    is_armed: bool,
    is_readable: bool,
    is_woken: [bool; 2],
    is_led: bool,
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
            registers.has_notification = true;
            registers.is_readable |= take(&mut registers.is_armed);
        });
    }

    pub fn set_led(&self, is_led: bool) {
        self.change(|registers| registers.is_led = is_led);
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

impl Wakeup for Device {
    fn wake(&self, sleeper: Sleeper) {
        self.change(|registers| registers.is_woken[sleeper as usize] = true);
    }

    fn wait(&self, sleeper: Sleeper, _: Duration) {
        self.when(
            |registers| registers.is_woken[sleeper as usize] || registers.is_readable,
            |registers| registers.is_woken[sleeper as usize] = false,
        );
    }

    /// A standby changes nothing while a caller leads, so it lasts as long as that.
    fn stand_by(&self, _: u32) -> bool {
        self.when(
            |registers| !registers.is_led,
            |registers| registers.is_woken[Sleeper::ProgressThread as usize] = false,
        );
        loom::thread::yield_now();
        true
    }
}

/// Work is posted only by progress, as silent operations are. A success gives its key.
pub struct Fake {
    device: Device,
    queued: Vec<u8>,
    flying: Vec<u8>,
    ended: Vec<(u8, Outcome<Self>)>,
    has_notification: bool,
}

impl Fake {
    pub const fn new(device: Device) -> Self {
        Self {
            device,
            queued: Vec::new(),
            flying: Vec::new(),
            ended: Vec::new(),
            has_notification: false,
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

    /// Drops work that has no work id, whose end must not be reported.
    pub fn forget_work(&mut self) {
        self.flying.clear();
    }

    pub fn has_work(&self) -> bool {
        !self.queued.is_empty() || !self.flying.is_empty()
    }

    pub fn notification(&mut self) -> Option<()> {
        take(&mut self.has_notification).then_some(())
    }

    pub fn freed(&self) -> Vec<u8> {
        self.device.change(|registers| registers.freed.clone())
    }

    fn poll(&mut self, arms: bool) -> bool {
        self.device.change(|registers| {
            let moved = !self.queued.is_empty()
                || !registers.finished.is_empty()
                || registers.has_notification;
            registers.is_armed |= arms;
            registers.is_readable = false;
            registers.posted.extend(&self.queued);
            self.flying.append(&mut self.queued);
            self.flying.retain(|key| !registers.finished.contains(key));
            self.ended.extend(registers.finished.drain(..).map(|key| (key, Ok(key.into()))));
            self.has_notification |= take(&mut registers.has_notification);
            moved
        })
    }
}

impl DrivenWorker for Fake {
    type Key = u8;
    type Tag = ();
    type Failure = Failure;
    type DeferredDrops = ();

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
        u8::from(self.has_notification) * NOTIFICATION
    }

    fn free(&mut self, key: u8) {
        self.device.change(|registers| registers.freed.push(key));
    }

    fn arm(&mut self) -> Option<Duration> {
        (!self.poll(true)).then_some(Duration::MAX)
    }

    fn has_deferred_drops(&self) -> bool {
        false
    }

    fn take_deferred_drops(&mut self) {}

    fn stop(&mut self) {
        let unfinished = self.queued.drain(..).chain(self.flying.drain(..));
        self.ended.extend(unfinished.map(|key| (key, Err(Failure::Aborted))));
    }
}
