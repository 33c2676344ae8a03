//! Runs the engine's own shared worker in every interleaving, with up to three preemptions.
//!
//! No sleep has a timeout here, so a wake-up that is lost is a deadlock, which loom reports.

#![cfg(test)]

mod device;
#[path = "../../../host/tidewire/src/handoff/interface.rs"]
mod interface;
#[path = "../../../host/tidewire/src/handoff/shared_worker.rs"]
#[expect(
    dead_code,
    reason = "`update_fairly` differs from `update` only in how the real lock is handed on"
)]
mod shared_worker;
#[path = "../../../host/tidewire/src/handoff/state.rs"]
mod state;
#[path = "../../../host/tidewire/src/handoff/work_ids.rs"]
mod work_ids;

/// What the shared worker takes from its parent.
mod sync {
    pub use loom::hint::spin_loop;
    pub use loom::sync::MutexGuard;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};

    pub fn zeros<T: Default>(count: usize) -> Box<[T]> {
        std::iter::repeat_with(T::default).take(count).collect()
    }

    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub fn lock_last(&self) -> MutexGuard<'_, T> {
            self.lock()
        }
    }
}

use device::{Device, Failure, Fake, NOTIFICATION, REQUEST};
use interface::{Closed, Turn, Waiter};
use loom::thread::{self, JoinHandle};
use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use work_ids::WorkId;

type SharedWorker = shared_worker::SharedWorker<Fake, Device>;

#[derive(Clone)]
struct Rig {
    shared: Arc<SharedWorker>,
    device: Device,
}

/// Runs `test` beside a progress thread, which must then end.
fn model(test: fn(&Rig)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let device = Device::default();
        let shared = Arc::new(SharedWorker::new(Fake::new(device.clone()), device.clone(), 2));
        let rig = Rig { shared, device };
        let progress = rig.spawn(|rig| rig.shared.serve(|moved| moved));
        test(&rig);
        rig.shared.stop();
        progress.join().unwrap();
    });
}

fn until<T>(mut ask: impl FnMut(&Waker) -> Result<Option<T>, Closed>) -> Result<T, Closed> {
    let poll =
        poll_fn(|context| ask(context.waker()).transpose().map_or(Poll::Pending, Poll::Ready));
    loom::future::block_on(poll)
}

impl Rig {
    fn spawn<T: 'static>(&self, act: impl FnOnce(Self) -> T + 'static) -> JoinHandle<T> {
        let rig = self.clone();
        thread::spawn(move || act(rig))
    }

    fn start(&self, key: u8) -> Result<WorkId, Closed> {
        self.shared.start((), |fake| Ok(fake.submit(key)))
    }

    /// Gives a work id back as its handle's drop does.
    fn release(&self, work_id: WorkId, abandon: fn(&mut Fake, u8)) {
        if !self.shared.try_release(work_id) {
            self.shared.release(work_id, abandon);
        }
    }

    /// Waits as a thread does that leads, and never spins.
    fn lead<T>(
        &self,
        mut ask: impl FnMut(Waiter) -> Result<Option<T>, Closed>,
    ) -> Result<T, Closed> {
        self.device.set_led(true);
        let (lead, turn) = (self.shared.lead().unwrap(), &Cell::new(Turn::Idle));
        let found = loop {
            match (ask(Waiter::Leader { may_sleep: true, turn }).transpose(), turn.get()) {
                (Some(found), _) => break found,
                (None, Turn::Armed(timeout)) => lead.sleep(timeout),
                (None, _) => {}
            }
        };
        drop(lead);
        self.device.set_led(false);
        found
    }

    /// Awaits work as its future does.
    fn outcome(&self, work_id: WorkId) -> Result<Result<u64, Failure>, Closed> {
        until(|waker| self.shared.outcome(work_id, Waiter::Owner(waker)))
    }
}

#[test]
fn work_that_does_not_end_at_once_wakes_the_progress_thread() {
    model(|rig| {
        let done = rig.shared.perform::<Closed>((), |fake| Ok(fake.perform(7))).unwrap();
        assert_eq!(rig.shared.success(done), Some(7));
        let work_id = rig.shared.perform::<Closed>((), |fake| Ok(fake.submit(REQUEST))).unwrap();
        rig.device.finish(REQUEST);
        assert_eq!(rig.outcome(work_id), Ok(Ok(REQUEST.into())));
    });
}

#[test]
fn a_submit_wakes_the_progress_thread_and_abandoned_work_is_freed() {
    model(|rig| {
        let work_id = rig.start(1).unwrap();
        rig.device.finish(1);
        rig.release(work_id, |_, _| {});
        rig.device.wait_freed(1);
    });
}

#[test]
fn a_future_is_woken_by_its_completion() {
    model(|rig| {
        let nic = rig.spawn(|rig| rig.device.finish(1));
        let work_id = rig.start(1).unwrap();
        assert_eq!(rig.outcome(work_id), Ok(Ok(1)));
        nic.join().unwrap();
    });
}

#[test]
fn a_waiter_that_has_driven_and_then_sleeps_is_woken() {
    model(|rig| {
        let nic = rig.spawn(|rig| rig.device.finish(1));
        let work_id = rig.start(1).unwrap();
        rig.shared.drive_to_success(work_id);
        rig.shared.outcome(work_id, Waiter::Spinning).unwrap();
        let outcome = until(|waker| rig.shared.outcome(work_id, Waiter::Other(0, waker)));
        assert_eq!(outcome, Ok(Ok(1)));
        rig.shared.forget(0);
        nic.join().unwrap();
    });
}

#[test]
fn a_leader_is_woken_by_its_completion_and_then_the_progress_thread_serves_again() {
    model(|rig| {
        let work_id = rig.start(1).unwrap();
        rig.release(rig.start(2).unwrap(), |_, _| {});
        let nic = rig.spawn(|rig| rig.device.finish(1));
        assert_eq!(rig.lead(|waiter| rig.shared.outcome(work_id, waiter)), Ok(Ok(1)));
        nic.join().unwrap();
        rig.device.finish(2);
        rig.device.wait_freed(2);
    });
}

#[test]
fn a_leader_is_woken_when_another_caller_takes_its_completion() {
    model(|rig| {
        let work_id = rig.start(1).unwrap();
        let other = rig.spawn(move |rig| {
            rig.device.finish(1);
            rig.shared.drive_to_success(work_id);
        });
        assert_eq!(rig.lead(|waiter| rig.shared.outcome(work_id, waiter)), Ok(Ok(1)));
        other.join().unwrap();
    });
}

#[test]
fn a_leader_is_woken_by_a_stop() {
    model(|rig| {
        let stopper = rig.spawn(|rig| rig.shared.stop());
        let read = rig.lead(|waiter| rig.shared.find(NOTIFICATION, waiter, Fake::notification));
        assert_eq!(read, Err(Closed::Stopped));
        stopper.join().unwrap();
    });
}

/// Has a caller look at the worker while the device has a wake-up to give.
fn take_the_wake_up(rig: &Rig, look: fn(&SharedWorker, WorkId)) {
    let [work_id, other] = [1, 2].map(|key| rig.start(key).unwrap());
    assert_eq!(rig.start(3), Err(Closed::Full));
    rig.release(other, |_, _| {});
    rig.device.finish(1);
    look(&rig.shared, work_id);
    rig.device.finish(2);
    rig.device.wait_freed(2);
}

#[test]
fn a_caller_that_takes_the_devices_wake_up_does_not_leave_it_unarmed() {
    model(|rig| {
        take_the_wake_up(rig, |shared, work_id| _ = shared.outcome(work_id, Waiter::Nobody))
    });
}

#[test]
fn a_wait_that_takes_the_devices_wake_up_does_not_leave_it_unarmed() {
    model(|rig| take_the_wake_up(rig, |shared, work_id| _ = shared.drive_to_success(work_id)));
}

#[test]
fn a_success_is_seen_without_the_lock_only_with_its_value() {
    model(|rig| {
        let work_id = rig.start(REQUEST).unwrap();
        rig.device.finish(REQUEST);
        assert!(
            rig.shared.success(work_id).is_none_or(|value| value == REQUEST.into()),
            "wrong value"
        );
        // This races with the end of the work, and the next work id may be the same one.
        rig.release(work_id, |_, _| {});
        let next = rig.start(1).unwrap();
        assert_eq!(rig.shared.success(next), None);
        rig.device.finish(1);
        assert_eq!(rig.outcome(next), Ok(Ok(1)));
    });
}

#[test]
fn a_work_id_that_returns_while_another_is_taken_is_given_out_once() {
    model(|rig| {
        let start =
            |rig: &Rig, value| rig.shared.perform::<Closed>((), |fake| Ok(fake.perform(value)));
        let first = start(rig, 1).unwrap();
        let holder = rig.spawn(move |rig| rig.release(first, |_, _| unreachable!("it has ended")));
        let second = start(rig, 2).unwrap();
        holder.join().unwrap();
        let third = start(rig, 3).unwrap();
        assert_eq!([second, third].map(|work_id| rig.shared.success(work_id)), [Some(2), Some(3)]);
        assert!(!rig.shared.try_release(WorkId::NONE));
        assert_eq!(start(rig, 4), Err(Closed::Full));
    });
}

#[test]
fn news_wakes_its_reader() {
    model(|rig| {
        let nic = rig.spawn(|rig| rig.device.deliver());
        until(|waker| rig.shared.find(NOTIFICATION, Waiter::Other(0, waker), Fake::notification))
            .unwrap();
        nic.join().unwrap();
    });
}

#[test]
fn work_that_is_offered_wakes_the_progress_thread_unless_it_has_stopped() {
    model(|rig| {
        let offer =
            |key| rig.shared.offer(NOTIFICATION, Waiter::Nobody, |fake| Some(fake.submit(key)));
        assert_eq!(offer(1), Ok(Some(1)));
        rig.device.wait_posted(1);
        rig.shared.inspect(Fake::forget_work);
        rig.shared.stop();
        assert_eq!(offer(2), Err(Closed::Stopped));
    });
}

#[test]
fn a_stop_wakes_a_reader_of_news() {
    model(|rig| {
        let stopper = rig.spawn(|rig| rig.shared.stop());
        let read = until(|waker| {
            rig.shared.find(NOTIFICATION, Waiter::Other(0, waker), Fake::notification)
        });
        assert_eq!(read, Err(Closed::Stopped));
        assert_eq!(rig.shared.update(|_| ()), Err(Closed::Stopped));
        stopper.join().unwrap();
    });
}

#[test]
fn work_that_races_with_a_stop_is_refused_or_ends_and_is_freed_once() {
    model(|rig| {
        let stopper = rig.spawn(|rig| rig.shared.stop());
        if let Ok(work_id) = rig.start(1) {
            rig.shared.if_pending(work_id, Fake::cancel);
            let outcome = rig.outcome(work_id);
            assert!(matches!(outcome, Ok(Err(Failure::Cancelled | Failure::Aborted))));
            assert_eq!(rig.shared.if_pending(work_id, |_, _| ()), None);
            assert_eq!(rig.shared.inspect_work(work_id, |_, key| key), 1);
            rig.release(work_id, |_, _| unreachable!("it has ended"));
            assert_eq!(rig.shared.inspect(|fake| fake.freed()), [1]);
        }
        stopper.join().unwrap();
    });
}

#[test]
fn a_waker_may_release_its_work_id() {
    struct Releaser(Arc<SharedWorker>, WorkId);
    impl Wake for Releaser {
        fn wake(self: Arc<Self>) {
            self.0.release(self.1, |_, _| unreachable!("it has ended"));
        }
    }

    model(|rig| {
        let work_id = rig.start(1).unwrap();
        let waker = Arc::new(Releaser(Arc::clone(&rig.shared), work_id)).into();
        assert_eq!(rig.shared.outcome(work_id, Waiter::Owner(&waker)), Ok(None));
        rig.device.finish(1);
        rig.device.wait_freed(1);
    });
}

#[test]
fn work_starts_on_all_workers_or_on_none_and_wakes_each() {
    model(|rig| {
        let device = Device::default();
        let full = Arc::new(SharedWorker::new(Fake::new(device.clone()), device, 0));
        let start = |workers: &[Arc<SharedWorker>]| {
            SharedWorker::start_all::<Closed>(workers, (), |_| Ok(()), |fake| Ok(fake.submit(1)))
        };
        let both = [Arc::clone(&rig.shared), full];
        assert_eq!(start(&both), Err(Closed::Full));
        assert!(rig.shared.inspect(|fake| !fake.has_work()));

        let [Some(work_id), None, ..] = start(&both[..1]).unwrap() else {
            panic!("one has started")
        };
        rig.device.finish(1);
        rig.shared.collect();
        rig.release(work_id, |_, _| {});
        rig.device.wait_freed(1);
        assert_eq!(SharedWorker::inspect_all(&both, |fakes| fakes[0].freed()), [1]);
    });
}
