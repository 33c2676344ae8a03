//! From an operation as the application gave it to a checked request, and the method that suits it.

use super::Shared;
use crate::endpoint::Terms;
use crate::error::{Error, Object};
use crate::memory::Rights;
use crate::operation::{Local, Operation, Remote};
use crate::region::{AtomicDomain, Traits};
use crate::request::{Flags, Kind, Method, Request};

/// Checks handles, ranges, rights and alignment.
pub(crate) fn check<D, M>(shared: &Shared<D, M>, operation: Operation) -> Result<Request, Error> {
    match operation {
        Operation::Put(local, remote) => {
            check_transfer(shared, Kind::Put, local, remote, Rights::WRITE)
        }
        Operation::Get(local, remote) => {
            check_transfer(shared, Kind::Get, local, remote, Rights::READ)
        }
        Operation::Atomic(remote, atomic) => {
            let checked = shared.remotes.check(remote, 8, Rights::ATOMIC)?;
            let import = shared.remotes.get(checked.0);
            if !import.info.is_aligned(remote.offset) {
                return Err(Error::Misaligned { offset: remote.offset });
            }
            let mut request = Request::new(Kind::FetchAdd, import.endpoint, 0);
            request.set_remote(import.endpoint, checked.0, checked.1);
            request.kind = request.set_update(atomic);
            Ok(request)
        }
    }
}

fn check_transfer<D, M>(
    shared: &Shared<D, M>,
    kind: Kind,
    local: Local,
    remote: Remote,
    right: Rights,
) -> Result<Request, Error> {
    let near = shared.regions.check(local)?;
    if kind == Kind::Get && !shared.regions.get(near.0).is_writable() {
        return Err(Error::ReadOnly);
    }
    let far = shared.remotes.check(remote, local.length, right)?;
    let import = shared.remotes.get(far.0);
    let mut request = Request::new(kind, import.endpoint, 0);
    request.set_remote(import.endpoint, far.0, far.1);
    request.set_local(near.0, near.1, local.length);
    request
        .flags
        .set(Flags::RELAXED, kind == Kind::Put && import.info.traits.contains(Traits::RELAXED));
    Ok(request)
}

/// How a checked operation travels.
pub(crate) fn method<D, M>(
    shared: &Shared<D, M>,
    terms: &Terms,
    request: &Request,
) -> Result<Method, Error> {
    let import = shared.remotes.get(request.remote);
    let is_remote_shut = import.info.traits.contains(Traits::NIC_ONLY);
    if request.kind.is_atomic() {
        return match import.info.atomics {
            _ if import.atomic_lanes != 0 => Ok(Method::Native),
            AtomicDomain::Cpu if is_remote_shut => Err(Error::NeedsNic(Object::Remote)),
            AtomicDomain::Cpu => Ok(Method::Software),
            _ if is_remote_shut && !import.is_native => Err(Error::NeedsNic(Object::Remote)),
            AtomicDomain::Rail(_) => Err(Error::AtomicDomain),
        };
    }
    let is_long = request.cursor > terms.payload_bytes_max.into();
    let bounce =
        (shared.bounce.buffer_bytes() > 0).then(|| shared.regions.get(shared.bounce.region()));
    // In a rendezvous it is the peer's work that reaches this side's buffers.
    let can_meet =
        terms.rendezvous_bytes > 0 && bounce.is_some_and(|bounce| bounce.is_open_on(import.rails));
    let local = shared.regions.get(request.local);
    Ok(match (import.is_native, local.is_keyed_on(import.rails)) {
        (true, true) => Method::Native,
        _ if local.info.traits.contains(Traits::NIC_ONLY) => {
            return Err(Error::NeedsNic(Object::Region));
        }
        (true, false) if bounce.is_some_and(|bounce| bounce.is_keyed_on(import.rails)) => {
            Method::Staged
        }
        _ if is_remote_shut => return Err(Error::NeedsNic(Object::Remote)),
        (false, _) if is_long && can_meet => Method::Rendezvous,
        _ => Method::Software,
    })
}
