//! Publishing regions by name or offering them by address, and finding those of peers.

use crate::{
    Answer, Descriptor, EndpointId, Error, Lookup, Object, Refusal, Region, RemoteId, Result,
    Worker,
};
use std::time::{Duration, Instant};
use tidewire_channel::names::Question;

/// The longest pause between two questions for a name that is missing.
const ASK_INTERVAL_MAX: Duration = Duration::from_millis(50);

/// Names.
impl Worker {
    /// Lets peers find a region by a name of 1 to 255 bytes, until it is unpublished or the region
    /// is deregistered or dropped. A name that another region has is refused.
    pub fn publish(&mut self, name: &str, region: &Region) -> Result<()> {
        if !self.registry.knows(region.id) {
            return Err(Refusal::Stale(Object::Region).into());
        }
        Ok(self.control.directory().publish(name, &region.descriptor)?)
    }

    /// Takes a name back, and returns whether it was published. Descriptors that peers have stay good.
    pub fn unpublish(&mut self, name: &str) -> bool {
        self.control.directory().unpublish(name)
    }

    /// Asks a peer for the region that it has published under a name.
    pub fn look_up(&mut self, endpoint: EndpointId, name: &str) -> Result<Lookup> {
        self.ask(endpoint, Question::Name(name.as_bytes()))
    }

    /// Lets peers find a region by any range of its addresses, until it is deregistered or dropped. No other region
    /// can be found so.
    pub fn offer(&mut self, region: &Region) -> Result<()> {
        if !self.registry.knows(region.id) {
            return Err(Refusal::Stale(Object::Region).into());
        }
        let start = region.address().ok_or(Refusal::Invalid("the region has no address"))?;
        Ok(self.control.directory().offer(start..start + region.length(), &region.descriptor)?)
    }

    /// Asks a peer for a region that it has [offered](Self::offer), and that holds the `length` bytes at its `address`.
    pub fn look_up_at(
        &mut self,
        endpoint: EndpointId,
        address: u64,
        length: u64,
    ) -> Result<Lookup> {
        self.ask(endpoint, Question::Range { address, length })
    }

    fn ask(&mut self, endpoint: EndpointId, question: Question) -> Result<Lookup> {
        let lookup = self.control.look_up(&mut self.core, endpoint, question);
        lookup.map_err(|error| self.ending(endpoint, error))
    }

    /// Makes progress until the peer has a region of this name, which it may publish meanwhile.
    pub fn wait_published(
        &mut self,
        endpoint: EndpointId,
        name: &str,
        timeout: Duration,
    ) -> Result<Descriptor> {
        ask_until_published(name, timeout, |pause, left| {
            _ = self.wait_until(pause, |_| Ok(None::<()>));
            let lookup = self.look_up(endpoint, name)?;
            self.wait_until(left, |_| Ok(lookup.answer().cloned()))
        })
    }

    /// Makes progress until the peer is connected and has a region of this name, and
    /// [imports](Self::import) that.
    pub fn import_published(
        &mut self,
        endpoint: EndpointId,
        name: &str,
        timeout: Duration,
    ) -> Result<RemoteId> {
        let started = Instant::now();
        let descriptor = self.wait_published(endpoint, name, timeout)?;
        self.wait_connected(endpoint, timeout.saturating_sub(started.elapsed()))?;
        self.import(endpoint, &descriptor)
    }
}

/// Asks for a name until the peer has it. `ask` is given a pause to make first, and the time that it then has for
/// the answer.
pub(crate) fn ask_until_published(
    name: &str,
    timeout: Duration,
    mut ask: impl FnMut(Duration, Duration) -> Result<Answer>,
) -> Result<Descriptor> {
    let (started, mut is_missing) = (Instant::now(), false);
    loop {
        let left = timeout.saturating_sub(started.elapsed());
        let pause = if is_missing {
            (started.elapsed() / 4).min(ASK_INTERVAL_MAX).min(left)
        } else {
            Duration::ZERO
        };
        match ask(pause, left - pause) {
            Ok(Answer::Found(descriptor)) => return Ok(descriptor),
            Ok(Answer::Missing) if !left.is_zero() => is_missing = true,
            // The next question fails with the reason for the disconnection.
            Ok(Answer::Disconnected) => {}
            Err(Error::TimedOut(_)) if !is_missing => return Err(Error::TimedOut(timeout)),
            Ok(Answer::Missing) | Err(Error::TimedOut(_)) => {
                return Err(Error::NotPublished(name.into()));
            }
            Err(error) => return Err(error),
        }
    }
}
