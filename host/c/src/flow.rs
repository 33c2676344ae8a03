//! Many puts or gets between the same two regions, in one call.

use crate::arguments::{items, out, timeout};
use crate::code::tidewire_code_t;
use crate::error::call;
use crate::peer::{tidewire_peer_t, tidewire_place_t, tidewire_remote_t};
use crate::region::{REGIONS, tidewire_region_t};
use crate::table::{HandleKind, HandleObject, Table};
use std::mem::{MaybeUninit, offset_of};
use tidewire::{Peer, PeerFlow, Region, RemoteId, Transfer};

pub(crate) static FLOWS: Table<PeerFlow> = Table::new();

impl HandleObject for PeerFlow {
    const KIND: HandleKind = HandleKind::Flow;
}

/// Puts from one local region to one of a peer's, or gets between them. It keeps neither in use.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_flow_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

/// One put or get of a flow.
#[repr(C)]
pub struct tidewire_transfer_t {
    /// Where it starts in the local region.
    pub local_offset: u64,
    /// Where it starts in the remote region.
    pub remote_offset: u64,
    /// The number of bytes.
    pub length: u64,
}

// An array of these is read as one of the engine's.
const _: () = assert!(
    size_of::<tidewire_transfer_t>() == size_of::<Transfer>()
        && offset_of!(tidewire_transfer_t, local_offset) == offset_of!(Transfer, local_offset)
        && offset_of!(tidewire_transfer_t, remote_offset) == offset_of!(Transfer, remote_offset)
        && offset_of!(tidewire_transfer_t, length) == offset_of!(Transfer, length)
);

fn make(
    peer: tidewire_peer_t,
    region: tidewire_region_t,
    remote: tidewire_remote_t,
    flow: Option<&mut MaybeUninit<tidewire_flow_t>>,
    check: fn(&Peer, &Region, RemoteId) -> tidewire::Result<PeerFlow>,
) -> tidewire_code_t {
    call(|| {
        let handle = out(flow, "flow")?;
        let import = tidewire_place_t { remote, offset: 0 }.hold(peer)?;
        let flow = check(&import.peer, &*REGIONS.get(region.id)?, import.id)?;
        handle.id = FLOWS.insert(peer.id, flow)?;
        Ok(())
    })
}

/// Checks once that puts may go from a local region to a peer's.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_put_flow(
    peer: tidewire_peer_t,
    from: tidewire_region_t,
    to: tidewire_remote_t,
    flow: Option<&mut MaybeUninit<tidewire_flow_t>>,
) -> tidewire_code_t {
    make(peer, from, to, flow, Peer::put_flow)
}

/// Checks once that gets may fill a local region from a peer's.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_get_flow(
    peer: tidewire_peer_t,
    into: tidewire_region_t,
    from: tidewire_remote_t,
    flow: Option<&mut MaybeUninit<tidewire_flow_t>>,
) -> tidewire_code_t {
    make(peer, into, from, flow, Peer::get_flow)
}

/// Starts all of the transfers, with no request: the next flush tells when they have ended, and whether
/// any failed. It blocks only while the engine has no room for the next.
///
/// All are checked first. After `TIDEWIRE_ERROR_TIMED_OUT`, `TIDEWIRE_ERROR_SHUT_DOWN` or a
/// `TIDEWIRE_FAILED_` code the first of them may have started. Any other error has started none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_flow_submit(
    flow: tidewire_flow_t,
    transfers: *const tidewire_transfer_t,
    count: usize,
    timeout_us: u64,
) -> tidewire_code_t {
    // SAFETY: the crate's contract, and the two types have one layout.
    let transfers = unsafe { items(transfers.cast(), count, "transfers") };
    call(|| Ok(FLOWS.get(flow.id)?.submit(transfers?, timeout(timeout_us))?))
}

/// Starts as many of the first transfers as the engine has room for, and sets `taken` to their number.
/// All are checked first, and an error has started none. With room for none, that is
/// `TIDEWIRE_ERROR_FULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_flow_try_submit(
    flow: tidewire_flow_t,
    transfers: *const tidewire_transfer_t,
    count: usize,
    taken: Option<&mut MaybeUninit<usize>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract, and the two types have one layout.
    let transfers = unsafe { items(transfers.cast(), count, "transfers") };
    call(|| {
        let taken = out(taken, "taken")?;
        *taken = FLOWS.get(flow.id)?.try_submit(transfers?)?;
        Ok(())
    })
}

/// Frees a flow's handle. What it has started goes on.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_flow_free(flow: tidewire_flow_t) -> tidewire_code_t {
    call(|| Ok(FLOWS.remove(flow.id, |_| ())?))
}
