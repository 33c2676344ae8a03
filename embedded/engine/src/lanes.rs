//! The step that each lane has under way.

use crate::{Board, LaneError, Rail, Step};
use core::net::SocketAddr;
use core::task::Poll;
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{LaneAddress, LaneId};

pub(crate) struct LaneSetup {
    rail: u16,
    step: Option<LaneStep>,
    own_address: LaneAddress,
    /// Why the lane could not be opened, while what was made of it is being closed.
    failure: Option<LaneError>,
}

impl LaneSetup {
    pub const IDLE: Self =
        Self { rail: 0, step: None, own_address: LaneAddress::new(), failure: None };

    pub fn begin(&mut self, rail: u16, step: LaneStep) {
        (self.rail, self.step) = (rail, Some(step));
    }

    pub const fn is_busy(&self) -> bool {
        self.step.is_some()
    }

    /// Has the rail go on with the step, and returns its outcome once it has ended.
    pub fn advance<B: Board>(
        &mut self,
        rails: &mut [impl Rail<B>],
        board: &mut B,
        lane: LaneId,
        listener: Option<SocketAddr>,
    ) -> Option<Result<LaneOutcome, LaneError>> {
        let (rail, step, own_address) = (self.rail, self.step.as_ref()?, &self.own_address);
        let driver = rails.get_mut(usize::from(rail))?;
        let Poll::Ready(result) =
            driver.take_step(board, Step { rail, lane, step, own_address, listener })
        else {
            return None;
        };
        match (self.step.take(), &result) {
            // The core asks for no close after a failed open.
            (Some(LaneStep::Open), &Err(error)) => {
                (self.step, self.failure) = (Some(LaneStep::Close), Some(error));
                return None;
            }
            (_, Ok(LaneOutcome::Opened(address))) => self.own_address.clone_from(address),
            _ => {}
        }
        Some(self.failure.take().map_or(result, Err))
    }
}
