//! One endpoint's control channel, its look-up, and how it has ended.

use crate::names::Names;
use crate::{Cause, Error, LaneError};
use core::net::SocketAddr;
use tidewire_channel::frame::Message;
use tidewire_channel::names::{QUESTIONS_MAX, Question, import_bundled};
use tidewire_channel::{Error as ChannelError, Session, Stream};
use tidewire_core::driver::Driver;
use tidewire_core::memory::Memory;
use tidewire_core::{EndpointId, RAILS_MAX, Reason, RemoteId, Worker, descriptor_bytes};

const _: () = assert!(descriptor_bytes(RAILS_MAX) <= Session::REPLY_BYTES_MAX);

/// The most frames that are still read from a stream that takes no more bytes.
const LAST_FRAMES_MAX: u32 = 32;

/// What has become of the endpoint's last question.
#[derive(Clone, Copy)]
enum Lookup {
    /// Nobody waits for an answer.
    None,
    Asked,
    Answered(Result<RemoteId, Error>),
}

/// It has the same slot as its endpoint, and remembers that one until the slot is used again.
pub(crate) struct Connection<S> {
    endpoint: Option<EndpointId>,
    /// It is kept after the endpoint's end, until the goodbye has been sent.
    stream: Option<S>,
    listener: Option<SocketAddr>,
    ending: Option<Reason>,
    channel_error: Option<ChannelError>,
    lane_error: Option<LaneError>,
    open_questions: usize,
    lookup: Lookup,
    session: Session,
}

impl<S> Connection<S> {
    /// As a constant, all of its bytes would be kept in the image, to be copied from.
    pub const fn vacant() -> Self {
        Self {
            endpoint: None,
            stream: None,
            listener: None,
            ending: None,
            channel_error: None,
            lane_error: None,
            open_questions: 0,
            lookup: Lookup::None,
            session: Session::new(),
        }
    }
}

impl<S: Stream> Connection<S> {
    /// Closes the last stream, and only then asks for the new one, since a board may have no second. The caller begins
    /// the session that this returns.
    pub fn begin(
        &mut self,
        endpoint: EndpointId,
        listener: Option<SocketAddr>,
        stream: impl FnOnce() -> Option<S>,
    ) -> &mut Session {
        self.stream = None;
        (self.endpoint, self.stream, self.listener) = (Some(endpoint), stream(), listener);
        (self.ending, self.lane_error) = (None, None);
        (self.open_questions, self.lookup) = (0, Lookup::None);
        self.channel_error = self.stream.is_none().then_some(ChannelError::Closed);
        &mut self.session
    }

    pub fn is_of(&self, endpoint: EndpointId) -> bool {
        self.endpoint == Some(endpoint)
    }

    pub const fn has_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// The peer's listener, if this side has called it.
    pub const fn listener(&self) -> Option<SocketAddr> {
        self.listener
    }

    /// Whether it could take any message of the core.
    pub fn has_room(&self) -> bool {
        self.stream.is_none() || self.session.has_room()
    }

    pub fn send(&mut self, message: &[u8]) {
        if self.stream.is_some() {
            self.session
                .send(Message::Core(message))
                .expect("chores are taken only while there is room");
        }
    }

    pub const fn note_lane_error(&mut self, error: LaneError) {
        self.lane_error = Some(error);
    }

    pub const fn hang_up(&mut self, reason: Reason) {
        self.ending = Some(reason);
    }

    /// Fails once the endpoint has ended.
    pub fn check_alive(&self) -> Result<(), Error> {
        let Some(reason) = self.ending else { return Ok(()) };
        let cause = match reason {
            Reason::ControlLost => self.channel_error.map(Cause::Channel),
            Reason::NoLane => self.lane_error.map(Cause::Lane),
            _ => None,
        };
        Err(Error::Ended { reason, cause })
    }

    /// Takes up to `frames_max` frames, and returns whether there was any.
    pub fn receive<M: Memory>(
        &mut self,
        worker: &mut Worker<impl Driver<M>, M>,
        names: &Names,
        frames_max: u32,
    ) -> bool {
        for count in 0..frames_max {
            match self.receive_one(worker, names) {
                Ok(true) => {}
                Ok(false) => return count > 0,
                Err(error) => self.lose(worker, error),
            }
        }
        true
    }

    fn receive_one<M: Memory>(
        &mut self,
        worker: &mut Worker<impl Driver<M>, M>,
        names: &Names,
    ) -> Result<bool, ChannelError> {
        let (Some(endpoint), Some(stream)) = (self.endpoint, &mut self.stream) else {
            return Ok(false);
        };
        let (message, was_whole) = self.session.receive(stream)?;
        match message {
            // The core refuses it once the endpoint has ended.
            Some(Message::Core(bytes)) => _ = worker.control_received(endpoint, bytes),
            Some(Message::Question(question)) => {
                let mut buffer = [0; descriptor_bytes(RAILS_MAX)];
                let found =
                    names.answer(question).and_then(|it| worker.describe(it, &mut buffer).ok());
                self.session.send(Message::Answer(found.unwrap_or_default()))?;
            }
            Some(Message::Answer(descriptor)) => {
                self.open_questions =
                    self.open_questions.checked_sub(1).ok_or(ChannelError::Malformed)?;
                if let (0, Lookup::Asked) = (self.open_questions, self.lookup) {
                    self.lookup = Lookup::Answered(match descriptor {
                        [] => Err(Error::NotPublished),
                        _ => import_bundled(descriptor, |it| worker.import(endpoint, it))
                            .map_err(Error::from),
                    });
                }
            }
            Some(Message::Offers(_) | Message::Unknown) | None => {}
        }
        Ok(was_whole)
    }

    /// Sends what the stream takes, and returns whether anything is left to do.
    pub fn flush<M: Memory>(
        &mut self,
        worker: &mut Worker<impl Driver<M>, M>,
        names: &Names,
        now_us: u64,
        timeout_us: u64,
    ) -> bool {
        let Some(stream) = &mut self.stream else { return false };
        match self.session.flush(stream, now_us, timeout_us) {
            Err(error) => {
                // A goodbye or a denial that has already arrived says more than a write that has failed.
                self.receive(worker, names, LAST_FRAMES_MAX);
                if self.stream.is_some() {
                    self.lose(worker, error);
                }
            }
            Ok(()) if !self.session.is_flushed() => return true,
            Ok(()) if self.ending.is_some() => self.stream = None,
            Ok(()) => return false,
        }
        true
    }

    fn lose<M: Memory>(&mut self, worker: &mut Worker<impl Driver<M>, M>, error: ChannelError) {
        (self.stream, self.channel_error) = (None, Some(error));
        if let Some(endpoint) = self.endpoint {
            // The core refuses it once the endpoint has ended.
            _ = worker.control_lost(endpoint);
        }
    }

    pub fn ask(&mut self, question: Question) -> Result<(), Error> {
        let question = question.encode()?;
        if self.open_questions == QUESTIONS_MAX || !self.session.has_room() {
            return Err(Error::ChannelFull);
        }
        self.session.send(Message::Question(&question)).map_err(|_| Error::ChannelFull)?;
        (self.open_questions, self.lookup) = (self.open_questions + 1, Lookup::Asked);
        Ok(())
    }

    /// The outcome of the last question, or `None` while it has no answer.
    pub fn take_answer(&mut self) -> Result<Option<RemoteId>, Error> {
        self.check_alive()?;
        match self.lookup {
            Lookup::None => {
                Err(tidewire_core::Error::Invalid("the endpoint has no look-up under way").into())
            }
            Lookup::Asked => Ok(None),
            Lookup::Answered(result) => {
                self.lookup = Lookup::None;
                result.map(Some)
            }
        }
    }

    /// Stops waiting for an answer. Returns the region that was imported for it, if any was.
    pub const fn forget_lookup(&mut self) -> Option<RemoteId> {
        match core::mem::replace(&mut self.lookup, Lookup::None) {
            Lookup::Answered(Ok(remote)) => Some(remote),
            _ => None,
        }
    }
}
