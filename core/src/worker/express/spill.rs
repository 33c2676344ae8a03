//! Handing the log to the general path.

use crate::collections::Sequence;
use crate::driver::LaneId;
use crate::endpoint::Entry;
use crate::lane::{Posted, Role};
use crate::protocol::{Peer, plan};
use crate::request::{Flags, Kind, Place, Request};
use crate::worker::tables::Tables;

/// Makes each unit in the log a request that has been posted, as the general path would have.
#[cold]
#[inline(never)]
pub(in crate::worker) fn spill<D, M>(peer: &mut Peer<D, M>) {
    let (endpoint, requests) = (&mut *peer.endpoint, &mut *peer.requests);
    let mut serial = Sequence(endpoint.order.serial().0.wrapping_sub(endpoint.log.entries.len()));
    while let Some(Entry { operation, epoch, request: slot }) = endpoint.log.entries.pop() {
        let mut request = match operation {
            Some(operation) => plan::check(peer.shared, operation).expect("its regions are in use"),
            None => Request::new(Kind::Flush, peer.id.0.index() as u16, 0),
        };
        (request.serial, request.epoch, request.pieces) = (serial.advance(), epoch, 1);
        request.flags |= Flags::POSTED;
        request.token = endpoint.order.enter(true, false);
        let role = match request.kind {
            Kind::Flush => {
                request.failure = endpoint.ledger.begin_flush(request.serial);
                Role::Marker
            }
            kind if kind.is_atomic() => Role::Atomic,
            _ => Role::Transfer,
        };
        let (position, mut index) = (request.cursor, slot);
        if slot == Entry::SILENT {
            request.flags |= Flags::SILENT;
            requests.pool.redeem(1);
            index = requests.insert(request).0.index();
        } else {
            requests.pool[index] = request;
        }
        peer.lanes[0].posted.push(Posted::new(role, index, position));
    }
    endpoint.log.signalled = 0;
    endpoint.unrung |= u64::from(endpoint.log.take_unrung());
}

/// The driver has refused the newest unit in the log. Its request stands, and the general path
/// posts it.
#[cold]
#[inline(never)]
pub(super) fn take_back<D, M>(tables: &mut Tables<D, M>, lane: LaneId) {
    let Some((endpoint, _)) = tables.locate(lane) else { return };
    tables.with_peer(endpoint, |peer| {
        let index = peer.lanes[0].posted.pop_newest().expect("it was spilled").request;
        peer.endpoint.ready.push_with(&mut peer.requests.pool, index, |request| {
            (request.pieces, request.place) = (0, Place::Ready);
            request.flags.remove(Flags::POSTED);
            match request.kind {
                Kind::Flush => {}
                kind => peer.endpoint.log.traffic.uncount(if kind.is_atomic() {
                    8
                } else {
                    request.cursor
                }),
            }
        });
    });
}
