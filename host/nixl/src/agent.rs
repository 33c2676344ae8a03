//! One NIXL agent's engine, with the regions, agents and requests that NIXL has told it of.
//!
//! NIXL may call from several threads, so no table is locked during a wait.

use crate::connections::Connections;
use crate::error::{BackendError, Result};
use crate::layout::{BasicDesc, DRAM, Id, MemoryKind, MetaDesc, Status, VRAM};
use crate::memory::{Memory, RemoteMemory};
use crate::transfer::Transfer;
use crate::{lock, metadata};
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use tidewire::{Address, Descriptor, DeviceMemory, Engine, Error, Refusal, Rights};

/// The most notifications that one call takes, so that a peer which floods cannot keep it going.
const NOTIFICATIONS_PER_CALL: usize = 1 << 16;

pub struct Agent {
    pub connections: Connections,
    engine: Engine,
    signature: Vec<u8>,
    next_id: AtomicUsize,
    memory: Mutex<Memory>,
    transfers: Mutex<FxHashMap<Id, Arc<Transfer>>>,
}

impl Agent {
    pub fn new<'a>(
        name: &[u8],
        settings: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        // An agent's peers are usually on other machines, and the secret in its address keeps strangers out.
        let builder = Engine::builder().set_default("listen", "0.0.0.0")?;
        let builder =
            settings.into_iter().try_fold(builder, |it, (name, text)| it.set(name, text))?;
        let engine = builder.build_engine(1)?;
        Ok(Self {
            connections: Connections::new(engine.clone(), name),
            engine,
            signature: metadata::signature(name)?,
            next_id: AtomicUsize::new(1),
            memory: Mutex::default(),
            transfers: Mutex::default(),
        })
    }

    pub fn address(&self) -> Address {
        self.engine.address()
    }

    fn new_id(&self) -> Id {
        self.next_id.fetch_add(1, Relaxed)
    }
}

/// Memory.
impl Agent {
    /// # Safety
    ///
    /// The memory must last until it is [deregistered](Self::deregister).
    pub unsafe fn register(&self, kind: MemoryKind, range: BasicDesc) -> Result<Id> {
        let (BasicDesc { address, length, .. }, rights) = (range, Rights::READ | Rights::WRITE);
        // SAFETY: the caller's promise.
        let region = unsafe {
            match kind {
                DRAM => self.engine.register_address(address, length, (), rights),
                VRAM => self.engine.register_device(DeviceMemory::pointer(address, length), rights),
                _ => return Err(BackendError::Unsupported),
            }
        }?;
        let id = self.new_id();
        lock(&self.memory).add_own(id, region, range, self.address());
        Ok(id)
    }

    pub fn describe(&self, id: Id) -> Result<Descriptor> {
        lock(&self.memory).describe(id).ok_or(BackendError::NoRegion { side: "local", number: 0 })
    }

    /// Deregisters a region. NIXL ignores a failure here, and its caller then frees the memory, so this first ends
    /// any work that uses the region.
    pub fn deregister(&self, id: Id) -> Result<()> {
        let Some((region, target)) = lock(&self.memory).remove_own(id) else { return Ok(()) };
        let end_work = || {
            let transfers = Vec::from_iter(lock(&self.transfers).values().cloned());
            transfers.iter().for_each(|transfer| transfer.stop_if_using(id));
        };
        if let Some(_released_afterwards) = target {
            end_work();
        }
        loop {
            match self.engine.deregister(&region) {
                Err(Error::Refused(Refusal::Busy(_))) => end_work(),
                result => return Ok(result?),
            }
        }
    }

    pub fn import(&self, agent: &[u8], range: BasicDesc, descriptor: Descriptor) -> Result<Id> {
        let (id, target) =
            (self.new_id(), RemoteMemory::of(&self.connections.get(agent)?, range, descriptor)?);
        lock(&self.memory).add_target(id, target);
        Ok(id)
    }

    pub fn forget(&self, id: Id) {
        lock(&self.memory).remove_target(id);
    }
}

/// Requests and notifications.
impl Agent {
    pub fn prepare(
        &self,
        is_read: bool,
        ours: &[MetaDesc],
        theirs: &[MetaDesc],
        agent: &[u8],
    ) -> Result<Id> {
        let connection = self.connections.get(agent);
        let work = connection
            .and_then(|connection| lock(&self.memory).plan(connection, is_read, ours, theirs));
        let (id, transfer) = (self.new_id(), Transfer::new(work)?);
        lock(&self.transfers).insert(id, Arc::new(transfer));
        Ok(id)
    }

    pub fn post(&self, id: Id, notification: Option<&[u8]>) -> Result<Status> {
        self.transfer(id)?.post(notification.map(|message| [&self.signature, message]))
    }

    pub fn check(&self, id: Id) -> Result<Status> {
        self.transfer(id)?.check()
    }

    pub fn release(&self, id: Id) -> Result<()> {
        self.transfer(id)?.release()?;
        let _dropped_unlocked = lock(&self.transfers).remove(&id);
        Ok(())
    }

    fn transfer(&self, id: Id) -> Result<Arc<Transfer>> {
        lock(&self.transfers).get(&id).cloned().ok_or(BackendError::NoRequest)
    }

    pub fn notify(&self, agent: &[u8], message: &[u8]) -> Result<()> {
        self.connections.get(agent)?.notify(&[&self.signature, message].concat())
    }

    /// Calls `take` with the sender and the message of each notification that has come.
    pub fn take_notifications(&self, mut take: impl FnMut(&[u8], &[u8])) {
        for it in std::iter::from_fn(|| self.engine.notification()).take(NOTIFICATIONS_PER_CALL) {
            match metadata::read_notification(it.bytes()) {
                Some((agent, message)) => take(agent, message),
                None => {
                    tracing::warn!(peer = ?it.peer(), "a notification that names no agent is dropped")
                }
            }
        }
    }
}

impl Drop for Agent {
    /// Requests are cancelled, and the notifications that have been sent still arrive.
    fn drop(&mut self) {
        lock(&self.transfers).clear();
        if let Err(error) = self.engine.close() {
            tracing::warn!(%error, "a NIXL agent has ended");
        }
    }
}
