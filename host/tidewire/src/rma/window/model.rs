//! Ranks that take turns at some words, one atomic at a time, in an order that a seed decides.

use super::Words;
use crate::rma::group::{GroupError, Result};
use crate::{Atomic, Error, Failure};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A run that takes more steps than this has a rank that starves.
const STEPS_MAX: u64 = 200_000;

pub struct World {
    pub words: Vec<u64>,
    pub random: fastrand::Rng,
    pub is_running: Vec<bool>,
    /// One atomic in so many ends without its answer.
    pub fault_odds: Option<u32>,
    steps: u64,
    running_rank: usize,
}

pub struct Rank<'a> {
    pub number: usize,
    shared: &'a (Mutex<World>, Condvar),
}

/// Runs `act` as each of `ranks`, and returns the words as they have left them.
pub fn interleave(
    seed: u64,
    words: usize,
    ranks: &[usize],
    act: impl Fn(&mut Rank) + Sync,
) -> Vec<u64> {
    let is_running = (0..=*ranks.iter().max().unwrap()).map(|it| ranks.contains(&it)).collect();
    let (words, random) = (vec![0; words], fastrand::Rng::with_seed(seed));
    let world =
        World { words, random, is_running, fault_odds: None, steps: 0, running_rank: ranks[0] };
    let (shared, act) = (&(Mutex::new(world), Condvar::new()), &act);
    std::thread::scope(|scope| {
        for &number in ranks {
            let thread = std::thread::Builder::new().name(format!("seed {seed}, rank {number}"));
            thread.spawn_scoped(scope, move || act(&mut Rank { number, shared })).unwrap();
        }
    });
    std::mem::take(&mut shared.0.lock().unwrap().words)
}

impl Rank<'_> {
    /// The world, once it is this rank's turn.
    pub fn world(&self) -> MutexGuard<'_, World> {
        let world = self.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        let world = self.shared.1.wait_while(world, |world| world.running_rank != self.number);
        world.unwrap_or_else(PoisonError::into_inner)
    }

    /// The world, after other ranks may have had turns.
    pub fn step(&self) -> MutexGuard<'_, World> {
        let mut world = self.world();
        world.steps += 1;
        assert!(world.steps < STEPS_MAX, "a rank starves");
        if world.random.u8(..3) == 0 {
            self.switch_rank(&mut world);
        }
        drop(world);
        self.world()
    }

    fn switch_rank(&self, world: &mut World) {
        let running = (0..world.is_running.len()).filter(|&rank| world.is_running[rank]);
        world.running_rank = world.random.choice(running.collect::<Vec<_>>()).unwrap_or_default();
        self.shared.1.notify_all();
    }
}

impl Drop for Rank<'_> {
    fn drop(&mut self) {
        let mut world = self.world();
        world.is_running[self.number] = false;
        self.switch_rank(&mut world);
    }
}

impl Words for Rank<'_> {
    fn apply(&mut self, word: usize, atomic: Atomic) -> Result<u64> {
        let world = &mut *self.step();
        let old = world.words[word];
        let is_faulty = world.fault_odds.is_some_and(|odds| world.random.u32(..odds) == 0);
        let (lands, error) = match world.random.u8(..3) {
            0 => (true, GroupError::Unanswered { rank: 0 }),
            fault => (fault == 1, Error::from(Failure::Indeterminate).into()),
        };
        world.words[word] = match atomic {
            _ if is_faulty && !lands => old,
            Atomic::FetchAdd(addend) => old.wrapping_add(addend),
            Atomic::CompareSwap { expected, desired } if old == expected => desired,
            Atomic::CompareSwap { .. } => old,
        };
        if is_faulty { Err(error) } else { Ok(old) }
    }
}
