//! An agent's own regions, and those that its requests can have as targets.

use crate::connections::AgentConnection;
use crate::error::{BackendError, Result};
use crate::layout::{BasicDesc, Id, MetaDesc};
use crate::transfer::PreparedBatch;
use rustc_hash::{FxHashMap, FxHashSet};
use tidewire::{Address, Descriptor, Peer, Region, RemoteId, Task};

#[derive(Default)]
pub struct Memory {
    /// This agent's own regions. Each is a target too, under the same id.
    regions: FxHashMap<Id, (Region, BasicDesc)>,
    targets: FxHashMap<Id, RemoteMemory>,
}

pub struct RemoteMemory {
    /// The address of the engine that owns the region.
    owner: Address,
    range: BasicDesc,
    descriptor: Descriptor,
    /// The region's import, which is made anew on each connection.
    import: Option<Import>,
}

struct Import(Peer, RemoteId);

impl Drop for Import {
    /// An import that work still uses is freed with its connection, which NIXL ends next.
    fn drop(&mut self) {
        _ = self.0.release(self.1);
    }
}

impl RemoteMemory {
    /// Another agent's region. It is imported at once, so that damage shows as the metadata is loaded.
    pub fn of(
        connection: &AgentConnection,
        range: BasicDesc,
        descriptor: Descriptor,
    ) -> Result<Self> {
        let mut target = Self { owner: connection.address, range, descriptor, import: None };
        target.import_on(connection).map(|_| target)
    }

    fn import_on(&mut self, connection: &AgentConnection) -> Result<RemoteId> {
        if let Some(Import(_, remote)) = self.import.as_ref().filter(|it| it.0 == connection.peer) {
            return Ok(*remote);
        }
        let remote =
            connection.peer.import(&self.descriptor).map_err(|error| connection.blame(error))?;
        let import = Import(connection.peer.clone(), remote);
        let (found, BasicDesc { address, length, .. }) =
            (connection.peer.remote_range(remote)?, self.range);
        if length > 0 && (found.start, found.end - found.start) != (address, length) {
            return Err(BackendError::Metadata(format!(
                "the region of {length} bytes at {address:#x} has the descriptor of {found:x?}"
            )));
        }
        self.import = Some(import);
        Ok(remote)
    }
}

impl Memory {
    pub fn add_own(&mut self, id: Id, region: Region, range: BasicDesc, owner: Address) {
        let descriptor = region.descriptor().clone();
        self.targets.insert(id, RemoteMemory { owner, range, descriptor, import: None });
        self.regions.insert(id, (region, range));
    }

    /// Removes one of this agent's regions. Returns it with its import, if it has one, for the caller to drop once
    /// no work uses the import.
    pub fn remove_own(&mut self, id: Id) -> Option<(Region, Option<RemoteMemory>)> {
        let (region, _) = self.regions.remove(&id)?;
        Some((region, self.targets.remove(&id).filter(|target| target.import.is_some())))
    }

    pub fn describe(&self, id: Id) -> Option<Descriptor> {
        self.regions.get(&id).map(|(region, _)| region.descriptor().clone())
    }

    pub fn add_target(&mut self, id: Id, target: RemoteMemory) {
        self.targets.insert(id, target);
    }

    /// Forgets another agent's region. This agent's own go when they are deregistered.
    pub fn remove_target(&mut self, id: Id) {
        if !self.regions.contains_key(&id) {
            self.targets.remove(&id);
        }
    }

    /// Turns NIXL's two lists into tasks.
    pub fn plan(
        &mut self,
        connection: AgentConnection,
        is_read: bool,
        ours: &[MetaDesc],
        theirs: &[MetaDesc],
    ) -> Result<PreparedBatch> {
        if ours.len() != theirs.len() {
            let (ours, theirs) = (ours.len(), theirs.len());
            return Err(BackendError::Invalid(format!(
                "there are {ours} local ranges, and {theirs} remote ones"
            )));
        }
        let (mut tasks, mut regions) = (Vec::with_capacity(ours.len()), FxHashSet::default());
        for (number, (near, far)) in ours.iter().zip(theirs).enumerate() {
            let (length, far_length) = (near.range.length, far.range.length);
            if length != far_length {
                return Err(BackendError::Invalid(format!(
                    "range {number} has {length} local bytes, and {far_length} remote ones"
                )));
            }
            let gone = |side| BackendError::NoRegion { side, number };
            let (region, range) = self.regions.get(&near.region).ok_or_else(|| gone("local"))?;
            let target =
                self.targets.get_mut(&far.region).filter(|it| it.owner == connection.address);
            let target = target.ok_or_else(|| gone("remote"))?;
            // An address before its region gives an offset that the engine refuses.
            let local = region.slice(near.range.address.wrapping_sub(range.address), length);
            let offset = far.range.address.wrapping_sub(target.range.address);
            let remote = target.import_on(&connection)?.at(offset);
            tasks.push(if is_read { Task::Get(local, remote) } else { Task::Put(local, remote) });
            regions.insert(near.region);
            regions.insert(far.region);
        }
        Ok(PreparedBatch { connection, tasks, is_read, regions })
    }
}
