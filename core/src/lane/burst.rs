//! Posting the native pieces of one route and one epoch on one lane.
//!
//! Single operations, long requests, batches, block lists and replays are all posted here.

use super::post::post_on;
use super::{Hazard, Lane, Owner, Role, Unit};
use crate::driver::{
    Driver, Mode, Posted, Poster, Queue, Refusal, Run, Span, Taken, Target, Transfer, Work,
};
use crate::region::{Binding, Extent, OperationKind, Region, Route};
use crate::request::Stamp;

/// A doorbell asks for one completion, and only a completion makes room for more work. So that the send
/// queue is refilled before it drains, one is rung after so many bytes,
pub(crate) const DOORBELL_BYTES: u64 = 64 << 10;
/// and each time that this share of the lane's ring has been filled.
pub(super) const DOORBELLS_PER_RING: u32 = 4;

/// The longest pieces that a lane takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PieceLimits {
    pub inline_bytes: u32,
    pub piece_bytes: u32,
}

impl PieceLimits {
    pub const NONE: Self = Self { inline_bytes: 0, piece_bytes: 0 };
}

flags! {
    /// What sets a burst apart from most.
    pub(crate) struct PostFlags: u8 {
        /// The burst's work could overtake work from before a fence.
        const FENCED = 1;
        /// An earlier get may not have filled its source yet.
        const NOT_INLINE = 1 << 1;
        /// It writes a device's memory, and the lane has room to note that.
        const WRITES_DEVICE = 1 << 2;
    }
}

impl PostFlags {
    /// The flags of work that must not overtake `hazard`.
    #[inline(always)]
    pub const fn behind(hazard: Hazard) -> Self {
        match hazard {
            Hazard::None => Self::empty(),
            Hazard::Write => Self::FENCED,
            Hazard::Response => Self::FENCED.union(Self::NOT_INLINE),
        }
    }

    #[inline(always)]
    const fn mode(self, may_finish: bool) -> Mode {
        let fence = if self.contains(Self::FENCED) { Mode::FENCED } else { Mode::empty() };
        if may_finish && !self.contains(Self::WRITES_DEVICE) {
            fence.union(Mode::MAY_FINISH)
        } else {
            fence
        }
    }
}

/// Whoever posts one piece, and records it as pending or finished.
pub(crate) trait Recorder {
    /// Whether the piece may finish as it is posted.
    const MAY_FINISH: bool;
    type Receipt;

    /// It is pending. Says whose unit it is.
    fn note_pending(self) -> (Self::Receipt, Stamp, Owner);

    /// It has finished with this value.
    fn note_finished(self, value: u64) -> Self::Receipt;
}

/// A piece of admitted work.
impl Recorder for (Stamp, Owner) {
    const MAY_FINISH: bool = false;
    type Receipt = ();

    #[inline(always)]
    fn note_pending(self) -> ((), Stamp, Owner) {
        ((), self.0, self.1)
    }

    fn note_finished(self, _: u64) {
        unreachable!("the driver was not allowed to finish it");
    }
}

/// The pieces of one route that are bound to one lane. The last ones may be left for [`Lane::ring`] to start.
pub(crate) struct LaneBurst<'b, 'a, M> {
    pub lane: &'b mut Lane<'a>,
    pub route: Route<'b, 'a, M>,
    pub binding: &'b Binding,
    pub post_flags: PostFlags,
}

impl<M> LaneBurst<'_, '_, M> {
    /// Posts one piece, which starts at once if it `is_urgent`. One that is longer than the lane takes is
    /// refused as a fault. An atomic has its operands in `ranges`, as an [`Extent`] has.
    #[inline(always)]
    pub fn post<B: Recorder>(
        self,
        rails: &mut [impl Driver<M>],
        ranges: Transfer,
        is_urgent: bool,
        recorder: B,
    ) -> Result<B::Receipt, Refusal> {
        debug_assert_eq!(self.binding.lane, self.lane.id);
        if self.lane.posted.is_full() {
            rare!();
            return Err(Refusal::Full);
        }
        let (rail, lane) = (&mut rails[usize::from(self.binding.rail)], self.binding.lane);
        rail.lend_queue(lane, Piece { burst: self, ranges, is_urgent, recorder })
    }

    /// The most pieces of the next run. There are none if the lane is full.
    #[inline(always)]
    pub fn room(&mut self) -> usize {
        let until_doorbell = self.lane.units_per_doorbell.saturating_sub(self.lane.unrung).max(1);
        self.lane.posted.room(until_doorbell).len()
    }

    /// Posts puts or gets for which there is [room](Self::room), of so many `bytes` in all, each no longer
    /// than the lane takes. Those that are then pending must be [recorded](Self::record_run).
    #[inline(always)]
    pub fn post_run(
        &mut self,
        rails: &mut [impl Driver<M>],
        (transfers, mut bytes): (&[Transfer], u64),
        may_finish: bool,
    ) -> Taken {
        let Self { lane, route, binding, post_flags } = self;
        let (is_write, Span { address, key, .. }) =
            (route.path().kind == OperationKind::Put, route.span(binding.rail, 0, 0));
        let inline = route
            .region()
            .filter(|_| is_write && !post_flags.contains(PostFlags::NOT_INLINE))
            .and_then(Region::inline_source);
        let inline = inline.map(|memory| (memory, binding.inline_end));
        let run = Run {
            is_write,
            local: Target { address, key },
            remote: binding.target(0),
            inline,
            transfers,
        };
        let mode = post_flags.mode(may_finish);
        let rings = lane.is_doorbell_due(transfers.len() as u32, bytes);
        let taken = rails[usize::from(binding.rail)]
            .lend_queue(binding.lane, Pieces { run: &run, mode, rings });

        let count = taken.finished + taken.pending;
        if let Some(refusal) = taken.refusal {
            bytes = transfers[..count].iter().map(|transfer| transfer.length).sum();
            lane.note_refusal(refusal);
        }
        lane.count(is_write && count > 0, count as u64, bytes);
        if taken.finished > 0 {
            lane.state.clear_failures();
        }
        lane.unrung =
            if rings && taken.pending > 0 { 0 } else { lane.unrung + taken.pending as u32 };
        taken
    }

    /// Gives each pending piece of a run its unit. `owner` gets each with its item of `extras`.
    #[inline(always)]
    pub fn record_run<T>(
        &mut self,
        transfers: &[Transfer],
        extras: impl Iterator<Item = T>,
        mut owner: impl FnMut(&Transfer, T) -> (Stamp, Owner),
    ) {
        let (count, path) = (transfers.len() as u32, Some(self.route.path()));
        let units = self.lane.posted.room(count).iter_mut();
        for ((unit, transfer), extra) in units.zip(transfers).zip(extras) {
            let (stamp, owner) = owner(transfer, extra);
            let Transfer { local_offset, remote_offset, length } = *transfer;
            let (role, length) = (Role::Native, length as u32);
            *unit = Unit { owner, role, stamp, path, local_offset, remote_offset, length };
        }
        self.lane.posted.commit(count);
        if count > 0 {
            self.note_pending(count);
        }
    }

    /// Notes what the lane's newest `count` units read and write.
    #[inline(always)]
    fn note_pending(&mut self, count: u32) {
        let Self { lane, route, post_flags, .. } = self;
        match route.path().kind {
            OperationKind::Put => {}
            OperationKind::Get => lane.hazards.note_read(lane.posted.tail()),
            OperationKind::FetchAdd | OperationKind::CompareSwap => {
                lane.hazards.note_atomic(lane.posted.tail())
            }
        }
        if post_flags.contains(PostFlags::WRITES_DEVICE) {
            let (regions, remotes) = route.tables();
            lane.note_device_writes(regions, remotes, count);
        }
    }
}

struct Piece<'b, 'a, M, B> {
    burst: LaneBurst<'b, 'a, M>,
    ranges: Transfer,
    is_urgent: bool,
    recorder: B,
}

impl<M, B: Recorder> Poster<M> for Piece<'_, '_, M, B> {
    type Output = Result<B::Receipt, Refusal>;

    #[inline(always)]
    fn post_to(self, queue: &mut impl Queue<M>) -> Self::Output {
        let Self { mut burst, ranges, is_urgent, recorder } = self;
        let (route, binding, piece) =
            (burst.route, burst.binding, Extent::new(burst.route.path(), ranges));
        let (mode, is_write) =
            (burst.post_flags.mode(B::MAY_FINISH), !matches!(piece.path.kind, OperationKind::Get));
        let (offset, length) = (ranges.local_offset, ranges.length as u32);
        let (near, far) =
            (|| route.span(binding.rail, offset, length), || binding.target(ranges.remote_offset));
        let answer = if let (OperationKind::Put, Some(region)) = (piece.path.kind, route.region())
            && ranges.length < binding.inline_end.into()
            && !burst.post_flags.contains(PostFlags::NOT_INLINE)
            && let Some(memory) = region.inline_source()
        {
            queue.post(Work::WriteInline { memory, offset, length, to: far() }, mode)
        } else {
            match piece.path.kind {
                OperationKind::Put | OperationKind::Get
                    if ranges.length > binding.piece_bytes.into() =>
                {
                    Err(Refusal::Fault)
                }
                OperationKind::Put => post_on(queue, Work::Write { from: near(), to: far() }, mode),
                OperationKind::Get => post_on(queue, Work::Read { from: far(), to: near() }, mode),
                _ => post_on(queue, Work::Atomic { at: far(), atomic: piece.update() }, mode),
            }
        };
        match answer {
            Ok(Posted::Pending) => {
                let (receipt, stamp, owner) = recorder.note_pending();
                burst.lane.posted.push(Unit::piece(owner, Role::Native, stamp, &piece));
                burst.lane.count(is_write, 1, piece.bytes());
                burst.note_pending(1);
                if is_urgent {
                    queue.ring();
                } else if burst.lane.is_doorbell_due(1, piece.bytes()) {
                    rare!();
                    burst.lane.unrung = 0;
                    queue.ring();
                } else {
                    burst.lane.unrung += 1;
                }
                Ok(receipt)
            }
            Ok(Posted::Finished(value)) => {
                burst.lane.count(is_write, 1, piece.bytes());
                burst.lane.state.clear_failures();
                Ok(recorder.note_finished(value))
            }
            Err(refusal) => Err(burst.lane.note_refusal(refusal)),
        }
    }

    #[inline(always)]
    fn refuse(self) -> Self::Output {
        Err(self.burst.lane.note_refusal(Refusal::Full))
    }
}

struct Pieces<'r, M> {
    run: &'r Run<'r, M>,
    mode: Mode,
    rings: bool,
}

impl<M> Poster<M> for Pieces<'_, M> {
    type Output = Taken;

    #[inline(always)]
    fn post_to(self, queue: &mut impl Queue<M>) -> Taken {
        let taken = queue.post_run(self.run, self.mode);
        if self.rings && taken.pending > 0 {
            queue.ring();
        }
        taken
    }

    #[inline(always)]
    fn refuse(self) -> Taken {
        Taken { refusal: Some(Refusal::Full), ..Taken::default() }
    }
}

impl Lane<'_> {
    /// This lane's binding to the remote region that starts at this target.
    #[inline(always)]
    pub const fn binding(&self, Target { address, key }: Target) -> Binding {
        let (PieceLimits { inline_bytes, piece_bytes }, lane, rail) =
            (self.piece_limits, self.id, self.rail);
        Binding {
            address,
            key,
            inline_end: inline_bytes.saturating_add(1),
            piece_bytes,
            lane,
            rail,
        }
    }

    /// Gets ready for a burst of any route's work, which could overtake `hazard`.
    #[inline(always)]
    pub fn prepare<M>(
        &mut self,
        rails: &mut [impl Driver<M>],
        route: Route<M>,
        hazard: Hazard,
    ) -> Result<(Binding, PostFlags), Refusal> {
        let mut post_flags = PostFlags::behind(hazard);
        if route.writes_device() {
            let (regions, remotes) = route.tables();
            self.make_room_for_device(rails, regions, remotes, route.path())?;
            post_flags |= PostFlags::WRITES_DEVICE;
        }
        Ok((self.binding(route.target(self.column, 0)), post_flags))
    }

    /// Whether a doorbell should follow `more` units, of which the last have so many `bytes`.
    #[inline(always)]
    pub const fn is_doorbell_due(&self, more: u32, bytes: u64) -> bool {
        self.unrung + more >= self.units_per_doorbell || bytes >= DOORBELL_BYTES
    }

    /// Counts pieces that the driver has taken.
    #[inline(always)]
    const fn count(&mut self, has_written: bool, pieces: u64, bytes: u64) {
        self.traffic.count(pieces, bytes);
        if has_written {
            self.is_dirty = true;
        }
    }
}
