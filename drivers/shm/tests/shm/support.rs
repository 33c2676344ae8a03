//! Rails and regions, driven by hand.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};
use tidewire_conformance::{HeapMemory, Posting, SECRET};
use tidewire_core::driver::{
    Cause, Destination, Event, LaneId, Payload, Refusal, Setup, Target, Work,
};
use tidewire_core::memory::{Atomic, Rights};
use tidewire_shm::{Options, Pages, Registration, Shm};

pub const LANE: LaneId = LaneId(0);
/// Work names each region's first byte by this, and nothing is mapped there.
pub const ADDRESS: u64 = 1 << 62;
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn rail() -> Shm {
    Shm::new(Options::default()).unwrap()
}

pub fn driver(rail: &mut Shm) -> &mut dyn Posting<HeapMemory> {
    rail
}

pub fn link((near, near_lane): (&mut Shm, LaneId), far: &mut Shm) {
    let (near_address, far_address) = (near.open(near_lane).unwrap(), far.open(LANE).unwrap());
    near.connect(near_lane, &far_address).unwrap();
    far.connect(LANE, &near_address).unwrap();
}

pub fn pair() -> (Shm, Shm) {
    let (mut near, mut far) = (rail(), rail());
    link((&mut near, LANE), &mut far);
    (near, far)
}

/// Imports a [`Region`] of the peer on [`LANE`].
pub fn import(rail: &mut Shm, at: Target) {
    driver(rail).import(LANE, at.key, SECRET);
}

/// A shared page.
pub struct Region {
    pub pages: Pages,
    pub registration: Registration,
}

impl Region {
    pub fn new(rail: &Shm, rights: Rights) -> Self {
        let pages = Pages::new(4096, rights).unwrap();
        // SAFETY: each test has its rails and regions on one thread.
        Self { registration: unsafe { rail.share(&pages, ADDRESS, SECRET) }.unwrap(), pages }
    }

    pub fn at(&self) -> Target {
        Target { address: ADDRESS, key: self.registration.key() }
    }

    pub fn word(&self) -> &AtomicU64 {
        // SAFETY: the pages are aligned, and live as long as `self`.
        unsafe { self.pages.start().cast().as_ref() }
    }
}

pub fn is_readable(rail: &Shm, timeout: Duration) -> bool {
    let (descriptor, timeout) = (rail.wake_fd(), Timespec::try_from(timeout).unwrap());
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout)).unwrap() > 0
}

/// Sleeps until the next event, as a host does.
pub fn next_event(rail: &mut Shm) -> Event {
    loop {
        assert!(driver(rail).arm());
        if let Some(event) = driver(rail).poll() {
            return event;
        }
        assert!(is_readable(rail, PATIENCE), "no wake-up came");
        rail.service();
    }
}

/// Adds 1 to a word once the peer has answered for its region, and returns what it held.
pub fn add(rail: &mut Shm, at: Target) -> Result<u64, Cause> {
    wait_until(|| driver(rail).post_and_ring(LANE, addition(at), false).is_ok());
    outcome(rail)
}

/// Imports a region, and adds 1 to it.
pub fn import_and_add(rail: &mut Shm, at: Target) -> Result<u64, Cause> {
    import(rail, at);
    add(rail, at)
}

/// Does one unit of work, which the lane must take at once.
pub fn perform(rail: &mut Shm, work: Work<HeapMemory>) -> Result<u64, Cause> {
    assert_eq!(driver(rail).post_and_ring(LANE, work, false), Ok(()));
    outcome(rail)
}

fn outcome(rail: &mut Shm) -> Result<u64, Cause> {
    match driver(rail).poll() {
        Some(Event::Finished { lane: LANE, count: 1, value }) => Ok(value),
        Some(Event::Failed { lane: LANE, finished: 0, cause, .. }) => Err(cause),
        other => panic!("{other:?}"),
    }
}

pub fn addition(at: Target) -> Work<'static, HeapMemory> {
    Work::Atomic { at, atomic: Atomic::FetchAdd(1) }
}

pub fn post_message(rail: &mut Shm, lane: LaneId, bytes: &[u8]) -> Result<(), Refusal> {
    let work = Work::Send { header: b"test", payload: Payload::Bytes(bytes) };
    driver(rail).post_and_ring(lane, work, false)
}

pub fn send(rail: &mut Shm, bytes: &[u8]) {
    perform(rail, Work::Send { header: b"test", payload: Payload::Bytes(bytes) }).unwrap();
}

/// The payload of the message that was just announced.
pub fn take_message(rail: &mut Shm, lane: LaneId) -> Vec<u8> {
    let mut bytes = vec![0; driver(rail).message(lane).payload_bytes as usize];
    driver(rail).receive(lane, Destination::Bytes(&mut bytes));
    bytes
}

pub fn receive(rail: &mut Shm) -> Vec<u8> {
    assert_eq!(next_event(rail), Event::Message { lane: LANE });
    take_message(rail, LANE)
}

pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting");
        std::thread::yield_now();
    }
}
