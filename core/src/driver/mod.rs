//! The driver seam: what the core asks of one rail.
//!
//! A driver moves work over *lanes*, each an ordered queue to one peer. It knows nothing of
//! endpoints, fences or retries. [`Driver`] is the data path and never blocks or allocates.
//! [`Setup`] is the slow side, which may live on another processor.

mod abilities;
mod event;
pub mod frame;
mod run;
mod work;

pub use abilities::{Abilities, Fabric, Native, Ordered, Reach};
pub use event::{Cause, Destination, Event, Message, Received};
pub use run::{Run, Taken, Transfer};
pub use work::{DeviceByte, Mode, Payload, Posted, Refusal, Span, Target, Work};

/// The longest message header, in bytes.
pub const HEADER_BYTES_MAX: usize = 63;
/// The payload that every driver must carry in one message, in bytes.
pub const PAYLOAD_BYTES_MIN: usize = 1024;
/// The longest [`LaneAddress`], in bytes.
pub const LANE_ADDRESS_BYTES_MAX: usize = 128;

/// A lane's number. The core picks it, below the size of its lane table, and uses it again once the
/// lane is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct LaneId(pub u16);

impl LaneId {
    /// The number, for indexing a table.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// What the peer's driver must know to connect to a lane. Only drivers read it.
pub type LaneAddress = heapless::Vec<u8, LANE_ADDRESS_BYTES_MAX>;

/// The data path of one rail, for regions whose [`Memory`](crate::memory::Memory) is `M`.
///
/// Calls that name a lane which is not open do nothing, or are refused.
pub trait Driver<M> {
    /// One lane's send queue, borrowed from the rail.
    type Queue<'a>: Queue<M>
    where
        Self: Sized + 'a;

    /// What this rail can do. The answer never changes.
    fn abilities(&self) -> Abilities;

    /// Whether rails of this type can have a [`receive_depth`](Abilities::receive_depth) other than 0. If not, the core leaves
    /// out the code for notifications, software operations and bounce buffers, and does only what the device can.
    #[inline(always)]
    fn carries_messages() -> bool
    where
        Self: Sized,
    {
        true
    }

    /// Where this rail is, for pairing it with one of a peer's. The answer never changes while a
    /// worker has the rail. Rails that keep the default face the peer's in order.
    fn reach(&self) -> Reach {
        Reach::default()
    }

    /// Whether lanes can be opened. A lane that has never worked waits for that, without trying. Call
    /// [`Worker::review_rails`](crate::Worker::review_rails) when it becomes true.
    fn is_up(&self) -> bool {
        true
    }

    /// The send queue of `lane`, unless that is not open.
    fn queue(&mut self, lane: LaneId) -> Option<Self::Queue<'_>>
    where
        Self: Sized;

    /// Lets `poster` have that queue. A driver that stands for several kinds can pass the queue of the one
    /// that it is, and so tell them apart once for a whole run of work.
    #[inline(always)]
    fn lend_queue<P: Poster<M>>(&mut self, lane: LaneId, poster: P) -> P::Output
    where
        Self: Sized,
    {
        match self.queue(lane) {
            Some(mut queue) => poster.post_to(&mut queue),
            None => poster.refuse(),
        }
    }

    /// The next thing that happened on any lane. A rail with no open lane may go unpolled.
    fn poll(&mut self) -> Option<Event>;

    /// Shows the message that the last `poll` announced on `lane`.
    fn message(&mut self, lane: LaneId) -> Message;

    /// Moves that message's payload to `destination`, which is exactly as long, and lets the message
    /// go. The core calls this once after each [`Event::Message`], before it polls again.
    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received;

    /// Asks for a wake-up at the next event, by whatever means the driver documents. An event that
    /// came before the call may raise none, so poll once more before sleeping. Returns `false` if
    /// no wake-up will come, and the caller must keep polling.
    fn arm(&mut self) -> bool;

    /// Whether that wake-up also comes when a lane that has refused work has room again. If not, the core
    /// is never idle while a lane refuses work and has none that could finish.
    fn wakes_for_room(&self) -> bool {
        false
    }

    /// Stops reading `memory` for the messages that have been posted on `lane`, which still arrive whole. Returns whether
    /// it has, as a driver has at once that copies each payload as it is posted. If not, a deadline ends no software put
    /// before the peer has answered.
    fn release_payloads(&mut self, _lane: LaneId, _memory: &M) -> bool {
        false
    }

    /// Tells of a region that `lane`'s peer lets this side map, and of the `secret` that the peer wants
    /// to see first. The lane may be in any state. This holds until
    /// [`forget_imports`](Self::forget_imports), however often the lane is closed and opened again.
    /// It is no part of the data path, and may allocate.
    fn import(&mut self, _lane: LaneId, _key: u32, _secret: u64) {}

    /// Drops all that was [imported](Self::import) for `lane`, which is closed. Its endpoint has
    /// ended, and its next peer must not be shown those secrets.
    fn forget_imports(&mut self, _lane: LaneId) {}

    /// Whether work that is bound for this rail may be cancelled. That needs nothing of a driver.
    /// One whose peers must get every transfer whole says no.
    fn allows_cancelling(&self) -> bool {
        true
    }
}

/// The send queue of one lane. Dropping it, or forgetting it, loses nothing: work that has not been
/// rung is rung through a later one.
pub trait Queue<M> {
    /// Reserves room for `work` and writes it there, or changes nothing and says why.
    ///
    /// The work need not start before [`ring`](Self::ring). A lane with no unfinished work has room
    /// sooner or later, whatever other lanes do.
    fn post(&mut self, work: Work<'_, M>, mode: Mode) -> Result<Posted, Refusal>;

    /// Posts the units of a run in order, until one is refused. A driver can do that for less, by looking
    /// once at what they share, and leave any that are unusual to [`Run::post_rest`].
    #[inline(always)]
    fn post_run(&mut self, run: &Run<'_, M>, mode: Mode) -> Taken {
        run.post_rest(self, mode, Taken::default())
    }

    /// Starts all that has been posted on the lane. Does nothing if that is nothing.
    ///
    /// All of it is reported as it finishes, with no need for more to be posted. One
    /// [`Event::Finished`] may count many units, but an atomic is always the last of its count.
    fn ring(&mut self);
}

/// What the core does with a [`Queue`] of any type.
pub trait Poster<M> {
    /// What comes of it.
    type Output;

    /// Posts on the lane's queue.
    fn post_to(self, queue: &mut impl Queue<M>) -> Self::Output;

    /// Gives the result for a lane that is not open, and so has no queue.
    fn refuse(self) -> Self::Output;
}

/// The slow side of a rail: lanes are opened, connected and closed, in that order.
pub trait Setup {
    /// Why a step failed.
    type Error: core::error::Error;

    /// Creates `lane` and returns its address for the peer.
    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Self::Error>;

    /// Joins `lane` to the peer's lane. Work may be posted once both sides have done so. `peer`
    /// comes from the network and may hold anything.
    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Self::Error>;

    /// Stops and frees `lane`, in whatever state it is. Afterwards neither its work nor the peer's
    /// work on it touches local memory, and it raises no event.
    fn close(&mut self, lane: LaneId);
}
