//! Runs the engine's own station in every interleaving, with up to three preemptions.
//!
//! No sleep has a timeout here, so a wake-up that is lost is a deadlock, which loom reports.

#![cfg(test)]

mod device;
#[path = "../../../host/tidewire/src/engine/station.rs"]
mod station;
#[path = "../../../host/tidewire/src/engine/tickets.rs"]
mod tickets;

/// What the station takes from its parent.
mod sync {
    pub use loom::sync::MutexGuard;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};
    pub use loom::thread::yield_now;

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

use device::{Device, Failure, Fake, LETTER, REQUEST};
use loom::thread::{self, JoinHandle};
use station::{Closed, Waiter};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use tickets::Ticket;

type Station = station::Station<Fake, Device>;

#[derive(Clone)]
struct Rig {
    station: Arc<Station>,
    device: Device,
}

/// Runs `test` beside a progress thread, which must then end.
fn model(test: fn(&Rig)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let device = Device::default();
        let station = Arc::new(Station::new(Fake::new(device.clone()), device.clone(), 2));
        let rig = Rig { station, device };
        let progress = rig.spawn(|rig| rig.station.serve(|moved| moved));
        test(&rig);
        rig.station.stop();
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

    fn start(&self, key: u8) -> Result<Ticket, Closed> {
        self.station.start((), |fake| Ok(fake.submit(key)))
    }

    /// Gives a ticket back as its handle's drop does.
    fn release(&self, ticket: Ticket, abandon: fn(&mut Fake, u8)) {
        if !self.station.try_release(ticket) {
            self.station.release(ticket, abandon);
        }
    }

    /// Awaits work as its future does.
    fn outcome(&self, ticket: Ticket) -> Result<Result<u64, Failure>, Closed> {
        until(|waker| self.station.outcome(ticket, Waiter::Owner(waker)))
    }
}

#[test]
fn work_that_does_not_end_at_once_wakes_the_progress_thread() {
    model(|rig| {
        let done = rig.station.perform::<Closed>((), |fake| Ok(fake.perform(7))).unwrap();
        assert_eq!(rig.station.success(done), Some(7));
        let ticket = rig.station.perform::<Closed>((), |fake| Ok(fake.submit(REQUEST))).unwrap();
        rig.device.finish(REQUEST);
        assert_eq!(rig.outcome(ticket), Ok(Ok(REQUEST.into())));
    });
}

#[test]
fn a_submit_wakes_the_progress_thread_and_abandoned_work_is_freed() {
    model(|rig| {
        let ticket = rig.start(1).unwrap();
        rig.device.finish(1);
        rig.release(ticket, |_, _| {});
        rig.device.wait_freed(1);
    });
}

#[test]
fn a_future_is_woken_by_its_completion() {
    model(|rig| {
        let nic = rig.spawn(|rig| rig.device.finish(1));
        let ticket = rig.start(1).unwrap();
        assert_eq!(rig.outcome(ticket), Ok(Ok(1)));
        nic.join().unwrap();
    });
}

#[test]
fn a_waiter_that_has_driven_and_then_sleeps_is_woken() {
    model(|rig| {
        let nic = rig.spawn(|rig| rig.device.finish(1));
        let ticket = rig.start(1).unwrap();
        rig.station.drive_to_success(ticket);
        rig.station.outcome(ticket, Waiter::Spinning).unwrap();
        let outcome = until(|waker| rig.station.outcome(ticket, Waiter::Other(0, waker)));
        assert_eq!(outcome, Ok(Ok(1)));
        rig.station.forget(0);
        nic.join().unwrap();
    });
}

/// Has a caller look at the machine while the device has a wake-up to give.
fn take_the_wake_up(rig: &Rig, look: fn(&Station, Ticket)) {
    let [ticket, other] = [1, 2].map(|key| rig.start(key).unwrap());
    assert_eq!(rig.start(3), Err(Closed::Full));
    rig.release(other, |_, _| {});
    rig.device.finish(1);
    look(&rig.station, ticket);
    rig.device.finish(2);
    rig.device.wait_freed(2);
}

#[test]
fn a_caller_that_takes_the_devices_wake_up_does_not_leave_it_unarmed() {
    model(|rig| {
        take_the_wake_up(rig, |station, ticket| _ = station.outcome(ticket, Waiter::Nobody))
    });
}

#[test]
fn a_wait_that_takes_the_devices_wake_up_does_not_leave_it_unarmed() {
    model(|rig| take_the_wake_up(rig, |station, ticket| _ = station.drive_to_success(ticket)));
}

#[test]
fn a_success_is_seen_without_the_lock_only_with_its_value() {
    model(|rig| {
        let ticket = rig.start(REQUEST).unwrap();
        rig.device.finish(REQUEST);
        assert!(
            rig.station.success(ticket).is_none_or(|value| value == REQUEST.into()),
            "wrong value"
        );
        // This races with the end of the work, and the next ticket may be the same one.
        rig.release(ticket, |_, _| {});
        let next = rig.start(1).unwrap();
        assert_eq!(rig.station.success(next), None);
        rig.device.finish(1);
        assert_eq!(rig.outcome(next), Ok(Ok(1)));
    });
}

#[test]
fn a_ticket_that_returns_while_another_is_taken_is_given_out_once() {
    model(|rig| {
        let start =
            |rig: &Rig, value| rig.station.perform::<Closed>((), |fake| Ok(fake.perform(value)));
        let first = start(rig, 1).unwrap();
        let holder = rig.spawn(move |rig| rig.release(first, |_, _| unreachable!("it has ended")));
        let second = start(rig, 2).unwrap();
        holder.join().unwrap();
        let third = start(rig, 3).unwrap();
        assert_eq!([second, third].map(|ticket| rig.station.success(ticket)), [Some(2), Some(3)]);
        assert!(!rig.station.try_release(Ticket::NONE));
        assert_eq!(start(rig, 4), Err(Closed::Full));
    });
}

#[test]
fn news_wakes_its_reader() {
    model(|rig| {
        let nic = rig.spawn(|rig| rig.device.deliver());
        until(|waker| rig.station.find(LETTER, Waiter::Other(0, waker), Fake::letter)).unwrap();
        nic.join().unwrap();
    });
}

#[test]
fn work_that_is_offered_wakes_the_progress_thread_unless_it_has_stopped() {
    model(|rig| {
        let offer = |key| rig.station.offer(LETTER, Waiter::Nobody, |fake| Some(fake.submit(key)));
        assert_eq!(offer(1), Ok(Some(1)));
        rig.device.wait_posted(1);
        rig.station.inspect(Fake::forget_work);
        rig.station.stop();
        assert_eq!(offer(2), Err(Closed::Stopped));
    });
}

#[test]
fn a_stop_wakes_a_reader_of_news() {
    model(|rig| {
        let stopper = rig.spawn(|rig| rig.station.stop());
        let read = until(|waker| rig.station.find(LETTER, Waiter::Other(0, waker), Fake::letter));
        assert_eq!(read, Err(Closed::Stopped));
        assert_eq!(rig.station.feed(|_| ()), Err(Closed::Stopped));
        stopper.join().unwrap();
    });
}

#[test]
fn work_that_races_with_a_stop_is_refused_or_ends_and_is_freed_once() {
    model(|rig| {
        let stopper = rig.spawn(|rig| rig.station.stop());
        if let Ok(ticket) = rig.start(1) {
            rig.station.if_pending(ticket, Fake::cancel);
            let outcome = rig.outcome(ticket);
            assert!(matches!(outcome, Ok(Err(Failure::Cancelled | Failure::Aborted))));
            assert_eq!(rig.station.if_pending(ticket, |_, _| ()), None);
            assert_eq!(rig.station.inspect_work(ticket, |_, key| key), 1);
            rig.release(ticket, |_, _| unreachable!("it has ended"));
            assert_eq!(rig.station.inspect(|fake| fake.freed()), [1]);
        }
        stopper.join().unwrap();
    });
}

#[test]
fn a_waker_may_release_its_ticket() {
    struct Releaser(Arc<Station>, Ticket);
    impl Wake for Releaser {
        fn wake(self: Arc<Self>) {
            self.0.release(self.1, |_, _| unreachable!("it has ended"));
        }
    }

    model(|rig| {
        let ticket = rig.start(1).unwrap();
        let waker = Arc::new(Releaser(Arc::clone(&rig.station), ticket)).into();
        assert_eq!(rig.station.outcome(ticket, Waiter::Owner(&waker)), Ok(None));
        rig.device.finish(1);
        rig.device.wait_freed(1);
    });
}

#[test]
fn work_starts_on_all_stations_or_on_none_and_wakes_each() {
    model(|rig| {
        let device = Device::default();
        let full = Arc::new(Station::new(Fake::new(device.clone()), device, 0));
        let start = |stations: &[Arc<Station>]| {
            Station::start_all::<Closed>(stations, (), |_| Ok(()), |fake| Ok(fake.submit(1)))
        };
        let both = [Arc::clone(&rig.station), full];
        assert_eq!(start(&both), Err(Closed::Full));
        assert!(rig.station.inspect(|fake| !fake.has_work()));

        let [Some(ticket), None, ..] = start(&both[..1]).unwrap() else {
            panic!("one has started")
        };
        rig.device.finish(1);
        rig.station.collect();
        rig.release(ticket, |_, _| {});
        rig.device.wait_freed(1);
        assert_eq!(Station::inspect_all(&both, |fakes| fakes[0].freed()), [1]);
    });
}
