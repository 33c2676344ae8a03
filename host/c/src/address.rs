//! Look-up by address, for callers that hold pointers and no handles.

use crate::arguments::{out, out_optional};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, tidewire_engine_t};
use crate::error::call;
use crate::peer::{PEERS, REMOTES, tidewire_peer_t, tidewire_place_t, tidewire_remote_t};
use crate::region::{self, tidewire_range_t};
use std::mem::MaybeUninit;

/// Finds the `length` bytes at `address` in one of an engine's regions.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_local_at(
    engine: tidewire_engine_t,
    address: u64,
    length: u64,
    range: Option<&mut MaybeUninit<tidewire_range_t>>,
) -> tidewire_code_t {
    call(|| {
        let range = out(range, "range")?;
        let entry = ENGINES.get(engine.id)?;
        let local = entry.engine.local_at(address, length)?;
        range.region.id = entry.regions.find(local.region)?;
        (range.offset, range.length) = (local.offset, local.length);
        Ok(())
    })
}

/// Finds the `length` bytes at a peer's `address`, in an imported region that has these rights.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_remote_at(
    peer: tidewire_peer_t,
    address: u64,
    length: u64,
    rights: u32,
    place: Option<&mut MaybeUninit<tidewire_place_t>>,
) -> tidewire_code_t {
    call(|| {
        let place = out(place, "place")?;
        let peer = PEERS.get(peer.id)?;
        let remote = peer.remote_at(address, length, region::rights(rights)?)?;
        place.remote.id = ENGINES.get(peer.owner)?.remotes.find(remote.region)?;
        place.offset = remote.offset;
        Ok(())
    })
}

/// Gives the address that an imported region has at its owner, and its length. Both are optional.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_remote_range(
    remote: tidewire_remote_t,
    address: Option<&mut MaybeUninit<u64>>,
    length: Option<&mut MaybeUninit<u64>>,
) -> tidewire_code_t {
    call(|| {
        let remote = REMOTES.get(remote.id)?;
        let range = remote.peer.remote_range(remote.id)?;
        out_optional(address, range.start);
        out_optional(length, range.end - range.start);
        Ok(())
    })
}
