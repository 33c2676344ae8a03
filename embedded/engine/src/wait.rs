//! The calls that wait, for firmware that has nothing else to do meanwhile. Each takes turns until its condition holds.

use crate::{Board, Engine, Error, Rail};
use tidewire_channel::names::Question;
use tidewire_core::driver::Driver;
use tidewire_core::memory::Memory;
use tidewire_core::{EndpointId, Reason, RemoteId, RequestId};

/// How long after an empty answer a name is asked for again.
const LOOKUP_INTERVAL_US: u64 = 50_000;

/// Waiting. A call that has waited for `timeout_us` gives [`Error::TimedOut`].
impl<B: Board, R: Rail<B> + Driver<M>, M: Memory> Engine<'_, B, R, M> {
    /// Takes turns until `look` finds something or fails.
    pub fn wait_for<T>(
        &mut self,
        timeout_us: u64,
        mut look: impl FnMut(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let (deadline_us, mut is_late) = (self.board().now_us().saturating_add(timeout_us), false);
        loop {
            match look(self)? {
                Some(found) => return Ok(found),
                None if is_late => return Err(Error::TimedOut),
                None if self.progress(u32::MAX) => {}
                None => self.board().pause(),
            }
            is_late = self.board().now_us() >= deadline_us;
        }
    }

    /// Waits for a request, and takes its completion. The value is what an atomic found, and else 0.
    pub fn wait(&mut self, request: RequestId, timeout_us: u64) -> Result<u64, Error> {
        Ok(self
            .wait_for(timeout_us, |engine| Ok(engine.worker().completion_of(request)?))?
            .result?)
    }

    /// Waits until an endpoint takes work.
    pub fn wait_connected(&mut self, endpoint: EndpointId, timeout_us: u64) -> Result<(), Error> {
        self.wait_for(timeout_us, |engine| Ok(engine.is_connected(endpoint)?.then_some(())))
    }

    /// Waits until an endpoint has ended and its goodbye has been sent. It fails unless either side has closed it in order.
    pub fn wait_closed(&mut self, endpoint: EndpointId, timeout_us: u64) -> Result<(), Error> {
        self.wait_for(timeout_us, |engine| match engine.is_connected(endpoint) {
            Ok(_) => Ok(None),
            Err(_) if engine.has_stream(endpoint) => Ok(None),
            Err(Error::Ended { reason: Reason::Closed | Reason::PeerClosed, .. }) => Ok(Some(())),
            Err(error) => Err(error),
        })
    }

    /// Waits for the connection, asks for a name until the peer has published it, and imports the region. If the peer
    /// has answered and the name is still missing at the timeout, this gives [`Error::NotPublished`].
    pub fn import_published(
        &mut self,
        endpoint: EndpointId,
        name: impl AsRef<[u8]>,
        timeout_us: u64,
    ) -> Result<RemoteId, Error> {
        // There is no time for the next question while one is open.
        let (mut next_question_us, mut at_timeout) = (Some(0), Error::TimedOut);
        let result = self.wait_for(timeout_us, |engine| {
            let now_us = engine.board().now_us();
            match next_question_us {
                Some(due_us) if !engine.is_connected(endpoint)? || now_us < due_us => {}
                Some(_) => match engine.look_up(endpoint, Question::Name(name.as_ref())) {
                    Err(Error::ChannelFull) => {}
                    asked => next_question_us = asked.map(|()| None)?,
                },
                None => match engine.lookup_result(endpoint) {
                    Err(Error::NotPublished) => {
                        next_question_us = Some(now_us.saturating_add(LOOKUP_INTERVAL_US));
                        at_timeout = Error::NotPublished;
                    }
                    result => return result,
                },
            }
            Ok(None)
        });
        self.forget_lookup(endpoint);
        result.map_err(|error| if error == Error::TimedOut { at_timeout } else { error })
    }
}
