//! Carrying work from a lane to its peer.

use tidewire_core::driver::Cause;
use tidewire_core::memory::{Fault, Memory};

use crate::chance::FaultInjector;
use crate::checked::{CheckedWork, WriteSource};
use crate::inbound::{HeldWrite, LatePacket};
use crate::lane::Lane;
use crate::regions::Regions;
use crate::unit::{OrderClass, StoredWork};
use crate::{Mishap, Profile};

/// The most that one step moves. A call takes no further step once it has moved this much.
pub(crate) const STEP_BYTES_MAX: u32 = 256 << 10;
const PACKET_BYTES_MAX: u32 = Profile::INLINE_BYTES_MAX as u32;

/// Two lanes that are sound and connected to each other.
pub(crate) struct Wire<'a, M, const REGIONS: usize> {
    lane: &'a mut Lane,
    peer: &'a mut Lane,
    regions: &'a Regions<M, REGIONS>,
    injector: &'a mut FaultInjector,
}

impl<'a, M: Memory, const REGIONS: usize> Wire<'a, M, REGIONS> {
    pub fn new(
        lane: &'a mut Lane,
        peer: &'a mut Lane,
        regions: &'a Regions<M, REGIONS>,
        injector: &'a mut FaultInjector,
    ) -> Self {
        Self { lane, peer, regions, injector }
    }

    /// Carries out a unit at the peer. Returns the bytes moved, and an atomic's value.
    pub fn carry(self, position: usize) -> Result<(u32, u64), Cause> {
        let Self { lane, peer, regions, injector } = self;
        let stored = lane.queue.stored(position).clone();
        let checked = CheckedWork::of(&stored, (lane.port(), peer.port()), regions)?;
        let length = match checked {
            CheckedWork::Write { from: WriteSource::Inline(_), length, .. } => length,
            CheckedWork::Write { length, .. } | CheckedWork::Read { length, .. } => {
                injector.shorten(Mishap::SplitTransfer, length.min(STEP_BYTES_MAX))
            }
            _ => 0,
        };

        let value = deliver(&checked, length, [lane, peer], regions, injector)?;
        if let CheckedWork::Message = checked {
            peer.receive_queue.push(lane.queue.take_frame());
        }
        Ok((length, value))
    }

    /// Carries out native work that is in no queue, in one step. Returns an atomic's value, or 0.
    pub fn carry_whole(self, stored: &StoredWork) -> Option<u64> {
        let Self { lane, peer, regions, injector } = self;
        let checked = CheckedWork::of(stored, (lane.port(), peer.port()), regions).ok()?;
        let length = match checked {
            CheckedWork::Write { length, .. } | CheckedWork::Read { length, .. } => length,
            CheckedWork::Atomic { .. } | CheckedWork::DeviceProbe(_) | CheckedWork::Empty(_) => 0,
            CheckedWork::Message => return None,
        };
        deliver(&checked, length, [lane, peer], regions, injector).ok()
    }

    /// Puts some of the waiting work on the wire, in order, from where it may arrive at any time.
    pub fn send_late_packets(self) {
        let Self { lane, peer, regions, injector } = self;
        let waiting: heapless::Vec<_, { Profile::LANE_DEPTH_MAX }> = lane.queue.waiting().collect();
        for position in waiting {
            let checked =
                CheckedWork::of(lane.queue.stored(position), (lane.port(), peer.port()), regions);
            let may_leave = !lane.queue.is_fenced_off(position) && peer.inbound.can_expect();
            let (packet, is_whole) = match checked {
                Ok(
                    CheckedWork::Read { .. } | CheckedWork::DeviceProbe(_) | CheckedWork::Empty(_),
                ) if may_leave => {
                    continue;
                }
                _ if !may_leave || !injector.would_inject(Mishap::LatePacket) => return,
                Ok(CheckedWork::Write { from, target: to, length, .. }) => {
                    let Ok(bytes) = from.fetch(length.min(PACKET_BYTES_MAX)) else { return };
                    (LatePacket::Write { bytes, to }, length <= PACKET_BYTES_MAX)
                }
                Ok(CheckedWork::Atomic { target: at, atomic, .. }) => {
                    (LatePacket::Atomic { at, atomic }, true)
                }
                Ok(CheckedWork::Message) => (LatePacket::Message(lane.queue.take_frame()), true),
                _ => return,
            };
            injector.counters.count_mishap(Mishap::LatePacket);
            peer.inbound.expect(packet);
            if !is_whole {
                return;
            }
        }
    }
}

/// Moves the first `length` bytes of the work to their memory, or holds them back on the way.
fn deliver<M: Memory, const REGIONS: usize>(
    checked: &CheckedWork<'_, M>,
    length: u32,
    [lane, peer]: [&mut Lane; 2],
    regions: &Regions<M, REGIONS>,
    injector: &mut FaultInjector,
) -> Result<u64, Cause> {
    let (class, [near, path]) = (checked.class(), checked.paths());
    let ordered = lane.profile().ordered_when_fenced();
    if near.is_some() {
        lane.land_path(near, regions);
    }
    let is_held = |end: &Lane, injector: &mut FaultInjector| {
        length <= PACKET_BYTES_MAX
            && end.inbound.can_hold()
            && injector.injects(Mishap::LateVisibility)
    };
    if let CheckedWork::Write { ref from, target: to, .. } = *checked
        && is_held(peer, injector)
    {
        let bytes = from.fetch(length).map_err(|Fault| Cause::LocalAccess)?;
        peer.inbound.hold(HeldWrite { bytes, to, path, class, ordered });
        return Ok(0);
    }
    let pushes = !matches!(checked, CheckedWork::Empty(OrderClass::Write { .. }));
    if pushes && !peer.inbound.held().is_empty() {
        let passes = |held: &HeldWrite| class.passing(held.class, ordered).is_some();
        let may_pass =
            matches!(class, OrderClass::Write { .. }) && peer.inbound.held().iter().all(passes);
        if !(may_pass && injector.injects(Mishap::Reordering)) {
            peer.land_path(path, regions);
            peer.peer().ok_or(Cause::RetriesExceeded)?;
        }
    }

    let value = match checked {
        // A read's event goes to the host's memory, so it does not push a response that is on its
        // way to a device's.
        CheckedWork::Read { from, to, target, .. }
            if to.path.is_some() && is_held(lane, injector) =>
        {
            let (class, to, path) = (OrderClass::Write { relaxed: true }, *target, to.path);
            let hold = |bytes| lane.inbound.hold(HeldWrite { bytes, to, path, class, ordered });
            from.fetch(length).map(hold).map(|()| 0)
        }
        CheckedWork::Write { from, to, .. } | CheckedWork::Read { from, to, .. } => {
            from.copy_to(to, length).map(|()| 0)
        }
        CheckedWork::Atomic { word, atomic, .. } => word.memory.apply(word.offset, *atomic),
        CheckedWork::Message | CheckedWork::DeviceProbe(_) | CheckedWork::Empty(_) => Ok(0),
    };
    value.map_err(|Fault| Cause::RemoteOperation)
}
