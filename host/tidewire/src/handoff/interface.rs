//! The two traits that a shared worker is generic over, and the kinds of waiter.

use std::cell::Cell;
use std::task::Waker;
use std::time::Duration;

/// What a shared worker needs of the worker inside it. The loom tests supply a model.
pub trait DrivenWorker {
    /// Names a piece of work.
    type Key: Copy;
    /// What the caller that starts a piece of work attaches to it. It comes back in [`note_end`](Self::note_end).
    type Tag: Copy;
    type Failure: Copy;
    type DeferredDrops;

    /// The slot that a piece of work has to itself, from its start until it is taken as ended.
    fn slot(&self, key: Self::Key) -> usize;
    /// Does a bounded amount of work, and returns whether there was any.
    fn progress(&mut self) -> bool;
    /// Takes a request that has ended. One that has succeeded holds nothing more.
    fn ended_request(&mut self) -> Option<(Self::Key, Outcome<Self>)>;
    /// Takes other work that has ended, which must be [freed](Self::free) however it has.
    fn ended_batch(&mut self) -> Option<(Self::Key, Outcome<Self>)>;
    /// Is called for each request that has failed and for each batch that has ended, with its tag.
    fn note_end(&mut self, _key: Self::Key, _tag: Self::Tag, _outcome: Outcome<Self>) {}
    /// Returns the kinds of news that there may be, as bits. Only the `wanted` bits need be right.
    fn news(&mut self, wanted: u8) -> u8;
    /// Frees what ended work still holds.
    fn free(&mut self, key: Self::Key);
    /// Arranges for the worker's next event to end a [`Wakeup::wait`], and returns how long that wait may last. Any
    /// other call may undo this. Returns `None` if there was work after all.
    fn arm(&mut self) -> Option<Duration>;
    fn has_deferred_drops(&self) -> bool;
    /// Takes what must not be dropped under the lock.
    fn take_deferred_drops(&mut self) -> Self::DeferredDrops;
    /// Ends all work.
    fn stop(&mut self);
    /// Is called when the worker has panicked, perhaps in a copy hook. It is never driven again.
    fn poison(&mut self) {}
}

pub type Outcome<M> = Result<u64, <M as DrivenWorker>::Failure>;

/// A thread that may sleep until the worker has an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sleeper {
    /// The progress thread.
    ProgressThread,
    /// The one waiting caller that drives the worker in its place.
    Leader,
}

/// How a [`Sleeper`] sleeps and is woken. A wake-up that comes early ends the next sleep.
pub trait Wakeup {
    fn wake(&self, sleeper: Sleeper);
    /// Sleeps until the sleeper is woken, or the armed worker has an event.
    fn wait(&self, sleeper: Sleeper, timeout: Duration);
    /// Has the progress thread sleep for a moment, and returns whether it was woken. It has stood by `streak` times
    /// since it last drove the worker.
    fn stand_by(&self, streak: u32) -> bool;
    /// Whether this is a forked child, which lacks the thread, and may find the lock held for ever.
    fn is_inherited(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Stopped,
    /// The worker belongs to the parent of this forked process.
    Inherited,
    /// Every work id is in use.
    Full,
}

/// Who is to be woken. Each `u64` tells one waiter from all others, until the shared worker forgets it.
#[derive(Clone, Copy)]
pub enum Waiter<'a> {
    Nobody,
    /// Nobody is to be woken: the caller will ask again at once, and drives the worker meanwhile.
    Spinning,
    /// The leader, which is told how its turn went. If it `may_sleep`, an idle worker is armed.
    Leader {
        may_sleep: bool,
        turn: &'a Cell<Turn>,
    },
    /// The one future of a piece of work.
    Owner(&'a Waker),
    Other(u64, &'a Waker),
}

/// What came of driving the worker once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Moved,
    Idle,
    /// The worker is armed, and the thread may sleep for up to this long.
    Armed(Duration),
}
