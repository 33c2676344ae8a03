//! Native pieces of one route and one epoch, on one lane. What they share is worked out once.
//!
//! Single operations, long requests, batches, block lists and replays are all posted here.

use super::{Hazard, Lane, Owner, Role, Unit};
use crate::driver::{Driver, Mode, Posted, Queue, Refusal, Target, Work};
use crate::region::{Extent, Kind, Route};
use crate::request::Stamp;

/// A doorbell is rung after a piece of this length, so that each has a completion of its own, and
/// the queue is refilled while the next ones are on the wire.
const DOORBELL_BYTES: u64 = 64 << 10;
/// It is also rung each time that this share of the lane's ring has been filled.
const DOORBELLS_PER_RING: u32 = 4;

/// The longest pieces that an endpoint's lanes take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cuts {
    pub inline_bytes: u32,
    pub piece_bytes: u32,
}

pub(crate) struct Burst<'b, 'a, Q, M> {
    lane: &'b mut Lane<'a>,
    queue: Q,
    route: Route<'b, 'a, M>,
    mode: Mode,
    /// The first byte of the remote region.
    far: Target,
    /// The source of inline writes, if there may be any.
    inline: Option<&'b M>,
    cuts: Cuts,
    writes_device: bool,
}

impl<'a> Lane<'a> {
    /// Begins a burst of work that could overtake `hazard`. With [`Mode::MAY_FINISH`], the caller is
    /// ready for pieces that finish at once.
    #[cfg_attr(for_speed, inline(always))]
    pub fn burst<'b, D: Driver<M>, M>(
        &'b mut self,
        rails: &'b mut [D],
        route: Route<'b, 'a, M>,
        cuts: Cuts,
        hazard: Hazard,
        mut mode: Mode,
    ) -> Result<Burst<'b, 'a, D::Queue<'b>, M>, Refusal> {
        let writes_device = route.writes_device();
        if writes_device {
            self.make_room_for_device(rails, route)?;
            mode = mode.difference(Mode::MAY_FINISH);
        }
        if !matches!(hazard, Hazard::None) {
            mode = mode.union(Mode::FENCED);
        }
        let inline = match (route.path().kind, route.region(), hazard) {
            // Unless an earlier get may not have filled the bytes yet.
            (Kind::Put, Some(region), Hazard::None | Hazard::Write) => region.inline_source(),
            _ => None,
        };
        let (far, queue) = (route.target(self.rail, 0), self.queue(rails)?);
        if route.needs_probe() {
            self.is_dirty = true;
        }
        Ok(Burst { lane: self, queue, route, mode, far, inline, cuts, writes_device })
    }
}

impl<Q: Queue<M>, M> Burst<'_, '_, Q, M> {
    /// Posts a piece of its route. One that is longer than the lane takes is refused as a fault.
    #[cfg_attr(for_speed, inline(always))]
    pub fn post(&mut self, piece: &Extent, stamp: Stamp, owner: Owner) -> Result<Posted, Refusal> {
        let Self { lane, queue, route, mode, cuts, .. } = self;
        let far = Target { address: self.far.address + piece.remote_offset, ..self.far };
        let (offset, length) = (piece.local_offset, piece.length as u32);
        let unit = Unit { length, ..Unit::piece(owner, Role::Native, stamp, piece) };
        let (posted, bytes) = match (self.inline, piece.path.kind) {
            (Some(memory), _) if piece.length <= cuts.inline_bytes.into() => {
                let work = Work::WriteInline { memory, offset, length, to: far };
                (lane.post(queue, work, *mode, &unit)?, piece.length)
            }
            (_, Kind::Put | Kind::Get) if piece.length > cuts.piece_bytes.into() => {
                rare!();
                return Err(Refusal::Fault);
            }
            (_, Kind::Put) => {
                let work = Work::Write { from: route.span(lane.rail, offset, length), to: far };
                (lane.post(queue, work, *mode, &unit)?, piece.length)
            }
            (_, Kind::Get) => {
                let work = Work::Read { from: far, to: route.span(lane.rail, offset, length) };
                let posted = lane.post(queue, work, *mode, &unit)?;
                lane.hazards.note_read(lane.posted.tail());
                (posted, piece.length)
            }
            (_, Kind::FetchAdd | Kind::CompareSwap) => {
                let work = Work::Atomic { at: far, atomic: piece.update() };
                let posted = lane.post(queue, work, *mode, &Unit { length: 8, ..unit })?;
                lane.hazards.note_atomic(lane.posted.tail());
                (posted, 8)
            }
        };
        lane.traffic.count(bytes);
        if let Posted::Finished(_) = posted {
            lane.link.forgive();
        } else if self.writes_device && bytes > 0 {
            lane.note_device_write(*route, offset, piece.remote_offset);
        }
        Ok(posted)
    }

    /// Starts all that is posted on the lane.
    #[cfg_attr(for_speed, inline(always))]
    pub fn ring(&mut self) {
        self.lane.is_unrung = false;
        self.queue.ring();
    }

    /// Rings after a piece of `bytes` if that keeps the send queue from draining. A doorbell asks for
    /// one completion, and only a completion makes room for more.
    #[inline(always)]
    pub fn ring_if_due(&mut self, bytes: u64) {
        let posted = &self.lane.posted;
        let mask = posted.capacity().wrapping_sub(1) / DOORBELLS_PER_RING;
        if posted.tail().0 & mask == 0 || bytes >= DOORBELL_BYTES {
            rare!();
            self.ring();
        }
    }
}
