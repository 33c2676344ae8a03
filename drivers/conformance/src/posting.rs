//! Posting one unit of work at a time, for tests.

use tidewire_core::driver::{Driver, LaneId, Mode, Posted, Queue, Refusal, Run, Taken, Work};

/// The calls of a lane's [`Queue`], made on any driver by the lane's number. It can be a trait object.
pub trait Posting<M>: Driver<M> {
    /// Posts work. A lane that has no queue has no room.
    fn post_as(&mut self, lane: LaneId, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal>;

    /// Posts the first units of a run.
    fn post_run(&mut self, lane: LaneId, run: &Run<'_, M>, mode: Mode) -> Taken;

    /// Starts what has been posted.
    fn ring(&mut self, lane: LaneId);

    /// Posts work that may not finish at once, so that an event must report it.
    fn post(&mut self, lane: LaneId, work: Work<'_, M>, fenced: bool) -> Result<(), Refusal> {
        let posted = self.post_as(lane, work, if fenced { Mode::FENCED } else { Mode::empty() })?;
        assert_eq!(posted, Posted::Pending, "the work was not allowed to finish at once");
        Ok(())
    }

    /// Like [`post`](Self::post), and rings the doorbell too.
    fn post_and_ring(
        &mut self,
        lane: LaneId,
        work: Work<'_, M>,
        fenced: bool,
    ) -> Result<(), Refusal> {
        self.post(lane, work, fenced).map(|()| self.ring(lane))
    }
}

impl<M, D: Driver<M>> Posting<M> for D {
    fn post_as(&mut self, lane: LaneId, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal> {
        self.queue(lane).ok_or(Refusal::Full)?.post(work, mode)
    }

    fn post_run(&mut self, lane: LaneId, run: &Run<'_, M>, mode: Mode) -> Taken {
        let refused = Taken { refusal: Some(Refusal::Full), ..Taken::default() };
        self.queue(lane).map_or(refused, |mut queue| queue.post_run(run, mode))
    }

    fn ring(&mut self, lane: LaneId) {
        if let Some(mut queue) = self.queue(lane) {
            queue.ring();
        }
    }
}
