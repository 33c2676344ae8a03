//! Connections, and peers' regions.

use crate::arguments::{items, out, out_optional, text, timeout};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, EngineEntry, tidewire_engine_t};
use crate::error::{CallError, Reported, Result, call};
use crate::flow::FLOWS;
use crate::table::{HandleKind, HandleObject, Held, Table};
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use tidewire::{Address, Descriptor, EndpointId, Error, Peer, Refusal, Remote, RemoteId};

pub(crate) static PEERS: Table<Peer> = Table::new();
pub(crate) static REMOTES: Table<Import> = Table::new();

impl HandleObject for Peer {
    const KIND: HandleKind = HandleKind::Peer;
}

/// An imported region. It has its peer, so that an operation holds one handle and not two.
pub(crate) struct Import {
    pub id: RemoteId,
    pub peer: Peer,
    /// The handle of the peer's engine.
    pub engine: u64,
}

impl HandleObject for Import {
    const KIND: HandleKind = HandleKind::Remote;

    fn alias(&self) -> Option<u64> {
        Some(self.id.to_bits())
    }
}

/// A connection to one peer. Until it is freed, events and notifications name it by the same `id`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_peer_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

/// A peer's region, imported on one connection.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_remote_t {
    /// Opaque. 0 is null.
    pub id: u64,
}

/// A place in a peer's region.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tidewire_place_t {
    /// The region.
    pub remote: tidewire_remote_t,
    /// The place in it.
    pub offset: u64,
}

impl tidewire_place_t {
    #[inline(always)]
    pub(crate) fn remote(self, peer: tidewire_peer_t) -> Result<Remote> {
        match REMOTES.alias(self.remote.id)? {
            (remote, owner) if owner == peer.id => Ok(RemoteId::from_bits(remote).at(self.offset)),
            _ => Err(Self::mismatch(self.remote, peer)),
        }
    }

    /// Holds the remote for a call, if it is one of the peer's.
    #[inline(always)]
    pub(crate) fn hold(self, peer: tidewire_peer_t) -> Result<Held<'static, Import>, Reported> {
        let held = REMOTES.get(self.remote.id).ok().filter(|held| held.owner == peer.id);
        held.ok_or_else(|| Self::mismatch(self.remote, peer).into())
    }

    /// Why the remote is not one of the peer's.
    #[cold]
    fn mismatch(remote: tidewire_remote_t, peer: tidewire_peer_t) -> CallError {
        let stale = PEERS.get(peer.id).and(REMOTES.get(remote.id)).err().map(CallError::from);
        stale.unwrap_or(Refusal::Invalid("the remote was imported from another peer").into())
    }
}

impl tidewire_peer_t {
    /// The one handle of an endpoint. If it has none, it gets one for what `peer` gives, or else a null one.
    pub(crate) fn of(
        entry: &Held<EngineEntry>,
        endpoint: EndpointId,
        peer: impl FnOnce() -> Option<Peer>,
    ) -> Result<Self> {
        let id = entry.peers.find(endpoint).or_else(|_| match peer() {
            Some(peer) => entry.peers.enter(endpoint, || PEERS.insert(entry.handle, peer)),
            None => Ok(0),
        })?;
        Ok(Self { id })
    }

    /// Frees the handles that go with this one.
    pub(crate) fn free_dependents(self) {
        FLOWS.remove_owned(self.id, |_, _| ());
        REMOTES.remove_owned(self.id, |_, _| ());
    }
}

pub(crate) fn with_peer(
    peer: tidewire_peer_t,
    act: impl FnOnce(&Peer) -> tidewire::Result<()>,
) -> tidewire_code_t {
    call(|| Ok(act(&*PEERS.get(peer.id)?)?))
}

/// Begins to connect to an engine's address, or to a `HOST:PORT` that has the same token or is open to
/// all. It blocks only to resolve a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_connect(
    engine: tidewire_engine_t,
    address: *const c_char,
    peer: Option<&mut MaybeUninit<tidewire_peer_t>>,
) -> tidewire_code_t {
    call(|| {
        let (handle, entry) = (out(peer, "peer")?, ENGINES.get(engine.id)?);
        // SAFETY: the crate's contract.
        let peer = entry.engine.connect(Address::resolve(unsafe { text(address, "address") }?)?)?;
        *handle = tidewire_peer_t::of(&entry, peer.id(), || Some(peer))?;
        Ok(())
    })
}

/// Blocks until a peer is connected, or cannot be.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_wait_connected(
    peer: tidewire_peer_t,
    timeout_us: u64,
) -> tidewire_code_t {
    with_peer(peer, |peer| peer.wait_connected(timeout(timeout_us)))
}

/// Begins to close a connection, once its work has ended and is visible. `tidewire_wait_closed` then
/// gives the failure of any work that was not cancelled, seen to fail or acknowledged. If the
/// connection has ended already, this call does.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_close(peer: tidewire_peer_t) -> tidewire_code_t {
    with_peer(peer, Peer::close)
}

/// Begins to close a connection now, failing its work.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_abort(peer: tidewire_peer_t) -> tidewire_code_t {
    with_peer(peer, Peer::abort)
}

/// Ends a connection, so that when this returns nothing more of the peer's lands or is read, even if
/// it is frozen. After `TIDEWIRE_ERROR_STILL_MAPPED` that holds only for revocable regions and for
/// the caller's own memory.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_revoke(peer: tidewire_peer_t) -> tidewire_code_t {
    with_peer(peer, Peer::revoke)
}

/// Blocks until a connection has ended, for whatever reason. After `tidewire_close` it may fail, as
/// that says.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_wait_closed(peer: tidewire_peer_t, timeout_us: u64) -> tidewire_code_t {
    with_peer(peer, |peer| peer.wait_closed(timeout(timeout_us)))
}

/// Blocks until a peer has answered over the control channel. `round_trip_us` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_ping(
    peer: tidewire_peer_t,
    timeout_us: u64,
    round_trip_us: Option<&mut MaybeUninit<u64>>,
) -> tidewire_code_t {
    with_peer(peer, |peer| {
        peer.ping(timeout(timeout_us))
            .map(|took| out_optional(round_trip_us, took.as_micros() as u64))
    })
}

/// Replaces one of a connection's lanes, counted from 0, as if it had failed.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_replace_lane(peer: tidewire_peer_t, lane: u16) -> tidewire_code_t {
    with_peer(peer, |peer| peer.replace_lane(lane))
}

/// Aborts a connection unless it has ended, and frees its handle and those of its remotes and flows.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_peer_free(peer: tidewire_peer_t) -> tidewire_code_t {
    call(|| {
        PEERS.remove(peer.id, |peer| _ = peer.abort())?;
        peer.free_dependents();
        Ok(())
    })
}

fn import(
    peer: tidewire_peer_t,
    remote: Option<&mut MaybeUninit<tidewire_remote_t>>,
    obtain: impl FnOnce(&Peer) -> Result<RemoteId>,
) -> tidewire_code_t {
    call(|| {
        let (handle, held) = (out(remote, "remote")?, PEERS.get(peer.id)?);
        let import = Import { id: obtain(&held)?, peer: held.clone(), engine: held.owner };
        let remotes = &ENGINES.get(held.owner)?.remotes;
        handle.id = remotes.enter(import.id, || REMOTES.insert(peer.id, import))?;
        Ok(())
    })
}

/// Makes a connected peer's region usable, until it is released or the connection ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_import(
    peer: tidewire_peer_t,
    descriptor: *const c_void,
    length: usize,
    remote: Option<&mut MaybeUninit<tidewire_remote_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let bytes = unsafe { items(descriptor.cast(), length, "descriptor") };
    import(peer, remote, |peer| Ok(peer.import(&Descriptor::from(bytes?))?))
}

/// As `tidewire_import`, with the descriptor as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_import_text(
    peer: tidewire_peer_t,
    descriptor: *const c_char,
    remote: Option<&mut MaybeUninit<tidewire_remote_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let text = unsafe { text(descriptor, "descriptor") };
    import(peer, remote, |peer| Ok(peer.import(&text?.parse()?)?))
}

/// Blocks until a peer is connected and has a region of this name, and imports that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_import_published(
    peer: tidewire_peer_t,
    name: *const c_char,
    timeout_us: u64,
    remote: Option<&mut MaybeUninit<tidewire_remote_t>>,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let name = unsafe { text(name, "name") };
    import(peer, remote, |peer| Ok(peer.import_published(name?, timeout(timeout_us))?))
}

/// Forgets a peer's region, and frees its handle. While work uses the region, it gives
/// `TIDEWIRE_ERROR_BUSY` and the handle stays.
#[unsafe(no_mangle)]
pub extern "C" fn tidewire_release(remote: tidewire_remote_t) -> tidewire_code_t {
    call(|| {
        let held = REMOTES.get(remote.id)?;
        match held.peer.release(held.id) {
            // If the connection has ended, only the handle is left.
            Ok(()) | Err(Error::Refused(Refusal::Stale(_)) | Error::ShutDown) => {
                Ok(REMOTES.remove(remote.id, |_| ())?)
            }
            Err(error) => Err(error.into()),
        }
    })
}
