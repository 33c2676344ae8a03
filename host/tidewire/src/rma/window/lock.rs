//! A reader-writer lock of atomics, whose words name those who hold it and wait for it.
//!
//! The first word is the writers' *turn*: the rank that has it or had it last. Each further word has
//! three *marks* for each of 21 ranks, which only that rank sets, and a *gate*, which only the writer
//! with the turn shuts. A reader adds its mark, and holds the lock if the gate was open.
//!
//! Nobody starves. The turn goes round the queued writers in the order of their ranks, a shut gate
//! holds new readers back, and a writer shuts it only when those who waited at it are through.

use super::words::Words;
use crate::rma::group::{AfterPause, GroupError, Result};

const TURN: usize = 0;
const RANKS_PER_WORD: usize = 21;
const GATE: u64 = 1 << 63;

/// The marks of a word's first rank.
const READING: u64 = 1;
const WAITING: u64 = 1 << RANKS_PER_WORD;
const QUEUED: u64 = 1 << (2 * RANKS_PER_WORD);
const ANY: u64 = READING | WAITING | QUEUED;
/// Multiplied by a mark of the first rank, this gives that mark for every rank of a word.
const EVERYONE: u64 = (1 << RANKS_PER_WORD) - 1;

/// How often atomics may fail under one attempt to leave the lock. The next `acquire` tries again.
const SETTLE_TRIES: usize = 16;

/// Who else may hold a lock meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Any rank that shares it too.
    Shared,
    /// Nobody.
    Exclusive,
}

/// A lock's words, and what it takes to wait for them.
pub(super) trait LockWords: Words {
    fn pause(&mut self) -> Result<AfterPause>;
    fn is_lost(&self, rank: usize) -> bool;
    fn timed_out(&self, ranks: Vec<usize>) -> GroupError;
    fn dead_holder(&self, rank: usize) -> GroupError;
}

/// How well a rank knows what it has put in the words.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    #[default]
    Sure,
    /// What the rank believes is right once its unanswered atomics have landed.
    Expectant,
    Doubtful,
}

/// One rank's side of one lock.
#[derive(Clone, Default)]
pub(super) struct Lock {
    rank: usize,
    ranks: usize,
    mark: u64,
    may_have_turn: bool,
    gates_shut: usize,
    certainty: Certainty,
    /// Lost ranks that were only waiting. They are passed over, which is safe even if they live.
    passed_over: Vec<usize>,
}

const fn word_of(rank: usize) -> usize {
    1 + rank / RANKS_PER_WORD
}

const fn of(rank: usize, mark: u64) -> u64 {
    mark << (rank % RANKS_PER_WORD)
}

const fn turn(rank: usize, is_taken: bool) -> u64 {
    (rank as u64) << 1 | is_taken as u64
}

impl Lock {
    pub fn new(rank: usize, ranks: usize) -> Self {
        Self { rank, ranks, ..Self::default() }
    }

    pub const fn words(ranks: usize) -> usize {
        word_of(ranks - 1) + 1
    }

    /// Takes the lock. After an error, nothing of this rank stays in the words.
    #[inline]
    pub fn acquire(&mut self, words: &mut impl LockWords, mode: LockMode) -> Result<()> {
        loop {
            let attempt = self.settle(words).and_then(|()| match mode {
                LockMode::Shared => self.share(words),
                LockMode::Exclusive => self.queue(words).and_then(|()| self.shut_out(words)),
            });
            let Err(error) = attempt else { return Ok(()) };
            _ = self.release(words);
            if !error.is_doubt() || words.pause()? == AfterPause::GiveUp {
                return Err(error);
            }
        }
    }

    /// Lets the lock go. It needs no answers, so a target that is stopped finds it done when it resumes.
    #[inline]
    pub fn release(&mut self, words: &mut impl Words) -> Result<()> {
        let mut result = Ok(());
        while self.certainty != Certainty::Doubtful {
            let step = if self.mark != 0 {
                self.set_mark(words, 0)
            } else if self.gates_shut > 0 {
                self.gates_shut -= 1;
                self.note(words.add(1 + self.gates_shut, GATE))
            } else if std::mem::take(&mut self.may_have_turn) {
                self.note(words.swap(TURN, turn(self.rank, true), turn(self.rank, false)))
            } else {
                return result;
            };
            result = result.and(step.map(drop));
        }
        self.settle(words)
    }

    /// Takes a dead rank's marks and turn away. Any number of ranks may do so at once.
    pub fn evict(&mut self, words: &mut impl Words, rank: usize) -> Result<()> {
        let evicted = erase(words, rank).and_then(|()| {
            let (theirs, ours) = (turn(rank, true), turn(self.rank, true));
            if words.swap(TURN, theirs, ours)? == theirs {
                self.give_up_turn(words)
            } else {
                Ok(())
            }
        });
        self.note(evicted).inspect_err(|_| _ = self.settle(words))
    }

    #[inline]
    fn share(&mut self, words: &mut impl LockWords) -> Result<()> {
        while self.set_mark(words, READING)? & GATE != 0 {
            let mut seen = self.set_mark(words, WAITING)?;
            while seen & GATE != 0 {
                self.wait(words, LockMode::Shared)?;
                seen = words.load(word_of(self.rank))?;
            }
        }
        Ok(())
    }

    /// Queues as a writer until this rank has the turn.
    fn queue(&mut self, words: &mut impl LockWords) -> Result<()> {
        self.set_mark(words, QUEUED)?;
        loop {
            let seen = words.load(TURN)?;
            if seen & 1 == 0 && self.is_next(words, (seen >> 1) as usize)? {
                self.may_have_turn = true;
                if self.note(words.swap(TURN, seen, turn(self.rank, true)))? == seen {
                    return self.set_mark(words, 0).map(drop);
                }
            }
            self.wait(words, LockMode::Exclusive)?;
        }
    }

    /// Whether no queued writer comes between the last one and this rank.
    fn is_next(&self, words: &mut impl Words, last: usize) -> Result<bool> {
        let between = (1..).map(|step| (last % self.ranks + step) % self.ranks);
        let mut seen = (TURN, 0);
        for rank in between.take_while(|&rank| rank != self.rank) {
            if seen.0 != word_of(rank) {
                seen = (word_of(rank), self.load_marks(words, word_of(rank))?);
            }
            if seen.1 & of(rank, QUEUED) != 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn shut_out(&mut self, words: &mut impl LockWords) -> Result<()> {
        let mut has_readers = false;
        for word in 1..Self::words(self.ranks) {
            while self.load_marks(words, word)? & (WAITING * EVERYONE) != 0 {
                self.wait(words, LockMode::Exclusive)?;
            }
            self.gates_shut += 1;
            has_readers |= self.note(words.add(word, GATE))? & (READING * EVERYONE) != 0;
        }
        for word in (1..Self::words(self.ranks)).filter(|_| has_readers) {
            while words.load(word)? & (READING * EVERYONE) != 0 {
                self.wait(words, LockMode::Exclusive)?;
            }
        }
        Ok(())
    }

    /// Pauses, and now and then looks at who is in the way.
    #[cold]
    fn wait(&mut self, words: &mut impl LockWords, mode: LockMode) -> Result<()> {
        let next = words.pause()?;
        if next == AfterPause::Retry {
            return Ok(());
        }
        let (holders, waiters) = self.holders_and_waiters(words, mode)?;
        // A lost holder changes nothing more, but it may have let go just before it was lost, so look again.
        if let Some(&holder) = holders.iter().find(|&&rank| words.is_lost(rank))
            && self.holders_and_waiters(words, mode)?.0.contains(&holder)
        {
            return Err(words.dead_holder(holder));
        }
        let (lost, waiters): (Vec<_>, _) = waiters.into_iter().partition(|&it| words.is_lost(it));
        let is_way_cleared = holders.is_empty() && !lost.is_empty();
        self.passed_over.extend(lost);
        if next == AfterPause::GiveUp && !is_way_cleared {
            return Err(words.timed_out(if holders.is_empty() { waiters } else { holders }));
        }
        Ok(())
    }

    /// The other ranks that keep the lock from being taken in this mode, and those that wait for it.
    fn holders_and_waiters(
        &self,
        words: &mut impl Words,
        mode: LockMode,
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let writer = words.load(TURN)?;
        let marks = (1..Self::words(self.ranks)).map(|word| self.load_marks(words, word));
        let marks = marks.collect::<Result<Vec<_>>>()?;
        let has = |rank, mark| marks[word_of(rank) - 1] & of(rank, mark) != 0;
        let holds = |rank| {
            writer == turn(rank, true) || (mode == LockMode::Exclusive && has(rank, READING))
        };
        let others = (0..self.ranks).filter(|&rank| rank != self.rank);
        let holders = others.clone().filter(|&rank| holds(rank)).collect();
        Ok((holders, others.filter(|&rank| has(rank, WAITING | QUEUED)).collect()))
    }

    fn load_marks(&self, words: &mut impl Words, word: usize) -> Result<u64> {
        let passed_over = self.passed_over.iter().filter(|&&rank| word_of(rank) == word);
        Ok(passed_over.fold(words.load(word)?, |marks, &rank| marks & !of(rank, WAITING | QUEUED)))
    }

    /// Replaces this rank's mark, and returns its word.
    #[inline]
    fn set_mark(&mut self, words: &mut impl Words, mark: u64) -> Result<u64> {
        let (new, old) = (of(self.rank, mark), of(self.rank, self.mark));
        self.mark = mark;
        self.note(words.add(word_of(self.rank), new.wrapping_sub(old)))
    }

    /// Takes note of how an atomic that changes something has ended.
    #[inline]
    fn note<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            self.certainty = self.certainty.max(match error {
                GroupError::Unanswered { .. } | GroupError::Interrupted => Certainty::Expectant,
                _ => Certainty::Doubtful,
            });
        })
    }

    /// If this rank is not sure what it has in the words, reads them and takes out whatever is its own.
    #[inline]
    fn settle(&mut self, words: &mut impl Words) -> Result<()> {
        if self.certainty == Certainty::Sure { Ok(()) } else { self.withdraw(words) }
    }

    #[cold]
    fn withdraw(&mut self, words: &mut impl Words) -> Result<()> {
        self.certainty = Certainty::Doubtful;
        let mut tries = 0..SETTLE_TRIES;
        while let Err(error) = erase(words, self.rank).and_then(|()| self.give_up_turn(words)) {
            let may_pass = error.is_doubt() || matches!(error, GroupError::Unanswered { .. });
            if !may_pass || tries.next().is_none() {
                return Err(error);
            }
        }
        let passed_over = std::mem::take(&mut self.passed_over);
        *self = Self { passed_over, ..Self::new(self.rank, self.ranks) };
        Ok(())
    }

    /// If this rank has the turn, opens whichever gates are shut and lets it go.
    fn give_up_turn(&self, words: &mut impl Words) -> Result<()> {
        if words.load(TURN)? == turn(self.rank, true) {
            for word in 1..Self::words(self.ranks) {
                if words.load(word)? & GATE != 0 {
                    words.add(word, GATE)?;
                }
            }
            words.swap(TURN, turn(self.rank, true), turn(self.rank, false))?;
        }
        Ok(())
    }
}

/// Takes a rank's marks away, whatever they are.
fn erase(words: &mut impl Words, rank: usize) -> Result<()> {
    let mut seen = words.load(word_of(rank))?;
    while seen & of(rank, ANY) != 0 {
        seen = words.swap(word_of(rank), seen, seen & !of(rank, ANY))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marks_of_those_who_wait_keep_their_places() {
        assert_eq!([WAITING, QUEUED].map(|mark| of(23, mark)), [1 << 23, 1 << 44]);
    }
}
