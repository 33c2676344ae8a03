//! How the threads that call an engine share one worker with its progress thread.
//!
//! A [`SharedWorker`] keeps a worker behind a lock. Whichever thread holds the lock may *drive* the worker, that is make
//! its progress. Usually the progress thread does. A caller that waits may take its place as the *leader*, so that the
//! worker's next event wakes that caller directly, and the progress thread then *stands by*.
//!
//! `tests/loom` compiles this folder against loom, with a `sync` of its own. So it uses nothing else of this crate.

mod interface;
#[expect(unsafe_code, reason = "it is a mutex, built on a futex")]
mod lock;
mod shared_worker;
mod state;
mod sync;
mod work_ids;

pub(crate) use interface::{Closed, DrivenWorker, Outcome, Turn, Waiter};
pub(crate) use shared_worker::{Leadership, SharedWorker, WORKERS_MAX};
pub(crate) use sync::{EventFdWakeup, Mutex};
pub(crate) use work_ids::WorkId;
