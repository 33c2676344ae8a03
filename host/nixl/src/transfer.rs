//! A request, which is prepared once and posted many times.

use crate::connections::AgentConnection;
use crate::error::{BackendError, Lost, Result};
use crate::layout::{Id, Status};
use crate::lock;
use rustc_hash::FxHashSet;
use std::sync::Mutex;
use std::time::Duration;
use tidewire::{Batch, BatchOptions, Error, Failure, Task};

/// How long the first release of a request waits for its posted work to drain.
const RELEASE_WAIT_MAX: Duration = Duration::from_millis(250);

pub struct PreparedBatch {
    pub connection: AgentConnection,
    pub tasks: Vec<Task<'static>>,
    pub is_read: bool,
    /// Every region that a task uses.
    pub regions: FxHashSet<Id>,
}

impl PreparedBatch {
    /// A read that expires needs no answer from a frozen peer. A write would be left to land later, so it drains.
    fn stop(&self, batch: &Batch) -> tidewire::Result<()> {
        if self.is_read { batch.expire() } else { batch.cancel() }
    }
}

pub struct Transfer {
    /// The work, or the loss of its agent. A post reports that loss, since NIXL before 1.5 forgets the agent only
    /// then.
    work: std::result::Result<PreparedBatch, Lost>,
    state: Mutex<TransferState>,
}

#[derive(Default)]
struct TransferState {
    run: PostState,
    /// Room for the notification, which is used again by each post.
    notification: Vec<u8>,
    /// Whether a release of this run has failed.
    has_failed_release: bool,
}

#[derive(Default)]
enum PostState {
    #[default]
    NotPosted,
    UnderWay(Batch),
    Ended(Status),
}

impl Transfer {
    pub fn new(work: Result<PreparedBatch>) -> Result<Self> {
        let work = match work {
            Err(BackendError::Lost(lost)) => Err(lost),
            work => Ok(work?),
        };
        Ok(Self { work, state: Mutex::default() })
    }

    /// Submits the work as a batch. `notification` comes in parts, which are joined.
    pub fn post(&self, notification: Option<[&[u8]; 2]>) -> Result<Status> {
        let (work, state) = (self.work()?, &mut *lock(&self.state));
        if matches!(&state.run, PostState::UnderWay(batch) if batch.peek().is_none()) {
            return Err(BackendError::UnderWay);
        }
        let mut options = BatchOptions::new();
        if let Some(parts) = notification {
            state.notification.clear();
            parts.iter().for_each(|part| state.notification.extend_from_slice(part));
            options = options.notification(&state.notification);
        }
        (state.run, state.has_failed_release) = (PostState::NotPosted, false);
        state.run = PostState::UnderWay(work.connection.submit(&work.tasks, &options)?);
        Ok(Status::InProgress)
    }

    pub fn check(&self) -> Result<Status> {
        lock(&self.state).run.check(&self.work()?.connection)
    }

    /// Cancels the work. After `Ok`, none of its bytes lands any more.
    ///
    /// NIXL passes on the failure of the first release, and takes the second for a success whatever it returns. So the
    /// first fails if the work does not drain soon, and the second waits for as long as that takes.
    pub fn release(&self) -> Result<()> {
        let state = &mut *lock(&self.state);
        let (Ok(work), PostState::UnderWay(batch)) = (&self.work, &state.run) else {
            return Ok(());
        };
        work.stop(batch)?;
        match batch.wait(if state.has_failed_release { Duration::MAX } else { RELEASE_WAIT_MAX }) {
            Err(Error::TimedOut(_)) => {
                state.has_failed_release = true;
                return Err(BackendError::Draining);
            }
            Err(Error::Failed(Failure::Indeterminate)) if !work.is_read => tracing::warn!(
                agent = &*work.connection.agent,
                "an agent was lost during a write that is released, so it may still get some of the bytes"
            ),
            _ => {}
        }
        state.run = PostState::Ended(Status::Canceled);
        Ok(())
    }

    /// Ends its work if that uses a region, so that the region can be deregistered.
    pub fn stop_if_using(&self, region: Id) {
        if let Ok(work) = &self.work
            && work.regions.contains(&region)
            && let PostState::UnderWay(batch) = &lock(&self.state).run
        {
            // The next check reports how it has ended.
            _ = work.stop(batch).and_then(|()| batch.wait(Duration::MAX));
        }
    }

    fn work(&self) -> Result<&PreparedBatch> {
        self.work.as_ref().map_err(|lost| lost.clone().into())
    }
}

impl PostState {
    fn check(&mut self, connection: &AgentConnection) -> Result<Status> {
        match self {
            Self::NotPosted => Err(BackendError::NotPosted),
            Self::Ended(status) => Ok(*status),
            Self::UnderWay(batch) => {
                // Unlike a look at its status, a wait tells the progress thread that this one does the work.
                let result = match batch.wait(Duration::ZERO) {
                    Err(Error::TimedOut(_)) => return Ok(Status::InProgress),
                    result => result.map(drop).map_err(|error| connection.blame(error)),
                };
                *self = Self::Ended(
                    result.as_ref().map_or_else(BackendError::status, |()| Status::Success),
                );
                result.map(|()| Status::Success)
            }
        }
    }
}
