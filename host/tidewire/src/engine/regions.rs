//! An engine's regions. Each is registered with every worker, so that any peer can use it.

use super::Engine;
use super::shard::SharedWorker;
use crate::gpu;
use crate::memory::{Bytes, mapped};
use crate::region::{DropSender, NicPins, RegionOwner, SharedRegistry};
use crate::{
    CopyHooks, Descriptor, DeviceMemory, Error, Local, Object, Pinning, RailInfo, Refusal, Region,
    RegionOptions, Result, Worker,
};
use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use tidewire_core::RegionId;

impl SharedRegistry for SharedWorker {
    fn withdraw(&self, id: RegionId, drops: &DropSender) {
        if self.check_process().is_err() {
            return drops.tell(id);
        }
        let _released_unlocked = self.inspect(|shard| {
            let Worker { registry, core, is_poisoned, .. } = &mut shard.worker;
            let pins = (!*is_poisoned).then(|| registry.deregister(core, id))?;
            if let Err(Refusal::Busy(_)) = pins {
                drops.tell(id);
            }
            pins.ok()
        });
    }
}

/// Memory and names. These calls do what those of [`Worker`] do. Other work goes on while devices pin or
/// unpin the memory.
impl Engine {
    /// A new region of zeros that starts on a page.
    pub fn allocate(&self, length: usize, options: impl Into<RegionOptions>) -> Result<Region> {
        let options = options.into();
        self.register_with_all(
            &Bytes::allocate_for(RailInfo::has_shm(self.rails()), length, options)?,
            options,
            RegionOwner::Application,
        )
    }

    /// Makes the caller's own memory a region. `owner` is dropped by a progress thread or by any
    /// caller, and never while the engine is locked.
    ///
    /// # Safety
    ///
    /// As for [`Worker::register`].
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn register(
        &self,
        memory: NonNull<[u8]>,
        owner: impl Any + Send + Sync,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        self.register_with_all(
            &unsafe { Bytes::borrow(memory.cast(), memory.len(), owner) },
            options.into(),
            RegionOwner::Application,
        )
    }

    /// Makes a region of the memory at a bare address, on the host or on a CUDA GPU. A range of the host that is not all
    /// mapped is refused as [`Error::BadPointer`].
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register), or on a GPU as for [`DeviceMemory::pointer`].
    #[expect(unsafe_code, reason = "the caller vouches for the memory")]
    pub unsafe fn register_address(
        &self,
        address: u64,
        length: u64,
        owner: impl Any + Send + Sync,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe {
            if gpu::is_on_gpu(address) {
                self.register_device(DeviceMemory::pointer(address, length).owner(owner), options)
            } else {
                self.register(mapped(address, length)?, owner, options)
            }
        }
    }

    /// Makes a region of memory that only `hooks` can copy.
    pub fn register_hooks(
        &self,
        hooks: impl CopyHooks,
        length: u64,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        self.register_with_all(
            &Bytes::behind(hooks, length),
            options.into().pinning(Pinning::Never),
            RegionOwner::Application,
        )
    }

    /// Makes a region of device memory. Its owner is dropped as that of [`register`](Self::register) is.
    pub fn register_device(
        &self,
        memory: DeviceMemory,
        options: impl Into<RegionOptions>,
    ) -> Result<Region> {
        let (bytes, options) = Bytes::on_device(memory, options.into())?;
        self.register_with_all(&bytes, options, RegionOwner::Application)
    }

    /// The `length` bytes at `address`, in one of this engine's regions.
    pub fn local_at(&self, address: u64, length: u64) -> Result<Local> {
        self.workers()[0].inspect(|shard| shard.worker.local_at(address, length))
    }

    /// Withdraws a region now, also after a shutdown. It is refused while this engine's work uses
    /// the region.
    pub fn deregister(&self, region: &Region) -> Result<()> {
        self.check_process()?;
        let parts = self.parts(region)?;
        let pins: Vec<_> = SharedWorker::inspect_all(self.workers(), |mut shards| {
            for (shard, part) in shards.iter().zip(&parts) {
                shard.worker.core.check_unused(part.id)?;
            }
            shards
                .iter_mut()
                .zip(parts)
                .map(|(shard, part)| shard.worker.forget(part))
                .collect::<Result<_>>()
        })?;
        // A device that refuses must not keep the others from letting go.
        pins.into_iter().map(NicPins::release).fold(Ok(()), Result::and)
    }

    /// Lets peers find a region by a name.
    pub fn publish(&self, name: &str, region: &Region) -> Result<()> {
        let _alone = self.inner.naming.lock();
        let mut parts = self.parts(region)?.into_iter().enumerate();
        parts.try_for_each(|(index, part)| {
            self.with_worker(index, |worker| worker.publish(name, part))
        })
    }

    /// As [`Worker::offer`].
    pub fn offer(&self, region: &Region) -> Result<()> {
        let mut parts = self.parts(region)?.into_iter().enumerate();
        parts.try_for_each(|(index, part)| self.with_worker(index, |worker| worker.offer(part)))
    }

    /// Takes a name back, and returns whether it was published.
    pub fn unpublish(&self, name: &str) -> bool {
        let _alone = self.inner.naming.lock();
        self.each(|worker| worker.unpublish(name)).fold(false, |any, one| any | one)
    }
}

impl Engine {
    fn with_worker<T>(
        &self,
        index: usize,
        act: impl FnOnce(&mut Worker) -> Result<T>,
    ) -> Result<T> {
        self.workers()[index].update(|shard| act(&mut shard.worker))?
    }

    fn parts<'a>(&self, region: &'a Region) -> Result<Vec<&'a Region>> {
        let parts: Vec<_> = [region].into_iter().chain(&region.replicas).collect();
        let is_ours = parts.len() == self.workers().len();
        Ok(is_ours.then_some(parts).ok_or(Refusal::Stale(Object::Region))?)
    }

    /// Registers memory with one worker, which may know it by an `alias` too. The caller's hold on `bytes`
    /// keeps a refusal from dropping their owner under the lock.
    fn register_with(
        &self,
        index: usize,
        bytes: &Bytes,
        options: RegionOptions,
        purpose: RegionOwner,
        alias: Option<RegionId>,
    ) -> Result<Region> {
        let plan = self.with_worker(index, |worker| {
            worker.registry.plan(&mut worker.core, bytes.clone(), options, purpose)
        });
        let pinned = plan?.pin()?;
        let mut region = self.with_worker(index, |Worker { registry, core, .. }| {
            let region = registry.insert(core, pinned)?;
            alias.into_iter().for_each(|alias| registry.alias(alias, region.id));
            Ok(region)
        })?;
        region.shared_registry = Some(Arc::<SharedWorker>::downgrade(&self.workers()[index]));
        Ok(region)
    }

    /// Registers memory with every worker. All pin it alike or none does, since that decides where its atomics
    /// are done.
    pub(super) fn register_with_all(
        &self,
        bytes: &Bytes,
        options: RegionOptions,
        purpose: RegionOwner,
    ) -> Result<Region> {
        let mut first = self.register_with(0, bytes, options, purpose, None)?;
        if self.workers().len() == 1 {
            return Ok(first);
        }
        let alike = options.pinning(if first.is_pinned { Pinning::Always } else { Pinning::Never });
        let replicas = (1..self.workers().len()).map(|index| {
            let replica = self.register_with(index, bytes, alike, purpose, Some(first.id))?;
            let refusal = || Error::Driver("the NIC for its atomics refused one thread".into());
            (replica.atomics == first.atomics).then_some(replica).ok_or_else(refusal)
        });
        first.replicas = match replicas.collect() {
            Err(Error::Driver(reason))
                if first.is_pinned
                    && options.pinning == Pinning::Auto
                    && !first.bytes.is_nic_only() =>
            {
                tracing::warn!(
                    reason,
                    "a region cannot be pinned for every thread, and goes through bounce buffers"
                );
                drop(first);
                return self.register_with_all(bytes, options.pinning(Pinning::Never), purpose);
            }
            Ok(replicas) => replicas,
            Err(error) => return Err(error),
        };
        let parts = [&first].into_iter().chain(&first.replicas);
        first.descriptor = Arc::new(Descriptor::bundle(parts.map(Region::descriptor)));
        first
            .replicas
            .iter_mut()
            .for_each(|replica| replica.descriptor = Arc::clone(&first.descriptor));
        Ok(first)
    }
}
