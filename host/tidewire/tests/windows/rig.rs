//! Jobs of a few ranks.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, thread};
use tidewire::{Driver, Engine, Group, GroupBuilder};
use tidewire_test_support::PATIENCE;

pub fn second_driver() -> Driver {
    env::var("TIDEWIRE_TEST_DRIVER").map_or(Driver::Tcp, |name| name.parse().unwrap())
}

/// An address of loopback that no other test has, with a port that the kernel never hands out.
pub fn meeting() -> String {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}:{}", high + 1, NEXT_PORT.fetch_add(1, Relaxed))
}

pub fn builder(meeting: &str, rank: usize) -> GroupBuilder {
    let drivers =
        rank.is_multiple_of(2).then_some(Driver::Shm).into_iter().chain([second_driver()]);
    let engine = Engine::builder().drivers(drivers).timeout(PATIENCE);
    Group::builder().engine(engine).meeting(meeting).timeout(PATIENCE)
}

/// Runs `act` for each index on a thread of its own.
pub fn each<T: Send>(count: usize, act: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let act = &act;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || act(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs `act` on each rank of a new group. What it returns is kept until all have finished.
pub fn job<T: Send>(size: usize, act: impl Fn(&Group) -> T + Sync) -> Vec<T> {
    let meeting = meeting();
    each(size, |rank| {
        let group = builder(&meeting, rank).join_as(rank, size).unwrap();
        let result = act(&group);
        sync(&group);
        result
    })
}

#[track_caller]
pub fn sync(group: &Group) {
    group.barrier(PATIENCE).unwrap();
}

pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}
