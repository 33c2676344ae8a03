//! A worker's regions: their keys and addresses, and letting go when nothing uses them.

use crate::base::AddressMap;
use crate::base::random;

use super::pinning::{Pinned, PinningPlan, RegionOwner};
use crate::memory::{Bytes, Iovas};
use crate::rail::Core;
use crate::rail::Pin;
use crate::{
    Atomics, Error, Limits, Local, Object, Pinning, Refusal, Region, RegionOptions, Resource,
    Result, Rights,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use tidewire_core::memory::RailKeys;
use tidewire_core::{AtomicDomain, LastUse, RegionId, RegionInfo, Traits};

/// The region slots that are kept for block ids.
const ID_SLOTS: usize = 20;

pub(crate) struct Registry {
    pins: HashMap<RegionId, Vec<Pin>>,
    /// The regions that are not the application's, and so do not count against `regions_max`.
    buffers: FxHashSet<RegionId>,
    regions_max: usize,
    iovas: Iovas,
    /// The regions that the application still holds, and the address of each.
    address_map: AddressMap<RegionId>,
    addresses: FxHashMap<RegionId, u64>,
    /// Regions that the application has dropped, on whatever thread.
    drops: (DropSender, Receiver<RegionId>),
    /// The dropped regions that requests still use.
    draining: Vec<(RegionId, LastUse)>,
    /// The mappable memory of regions that were deregistered by hand.
    withdrawn: Vec<Weak<dyn Any + Send + Sync>>,
    /// Whether the memory of regions that are gone waits in `retired` to be dropped.
    pub is_retiring: bool,
    pub retired: Vec<Bytes>,
    /// For each region of an engine, its id in the first worker and its id in this one, indexed by the slot of the
    /// former.
    own_ids: Vec<Option<(RegionId, RegionId)>>,
    /// Maps this worker's region ids to the first worker's.
    aliases: FxHashMap<RegionId, RegionId>,
}

/// How a region tells its registry that it has been dropped.
#[derive(Clone)]
pub(crate) struct DropSender {
    ids: Sender<RegionId>,
    /// Whether any dropped region is still registered.
    is_any: Arc<AtomicBool>,
}

impl DropSender {
    pub fn tell(&self, id: RegionId) {
        // A worker that is gone has deregistered everything.
        _ = self.ids.send(id);
        self.is_any.store(true, Release);
    }
}

/// What NICs hold of a region that its worker has forgotten. Letting go of much memory takes long.
#[must_use]
pub(crate) struct NicPins(Vec<Pin>, Option<Bytes>);

impl NicPins {
    /// Unpins the memory. After an error, a device may still reach it.
    pub fn release(mut self) -> Result<()> {
        // Copies for peers may be under way in a GPU's memory.
        self.1.iter().filter_map(Bytes::cuda).for_each(|allocation| allocation.settle());
        let released = self.0.iter_mut().try_for_each(Pin::release);
        released
            .map_err(|cause| Error::system("unpin the region, so never reuse its memory", cause))
    }
}

impl Registry {
    pub fn new(regions_max: usize) -> Result<Self> {
        let (ids, receiver) = channel();
        Ok(Self {
            pins: HashMap::new(),
            buffers: FxHashSet::default(),
            regions_max,
            iovas: Iovas::starting_at(random()?),
            address_map: AddressMap::default(),
            addresses: FxHashMap::default(),
            drops: (DropSender { ids, is_any: Arc::default() }, receiver),
            draining: Vec::new(),
            withdrawn: Vec::new(),
            is_retiring: false,
            retired: Vec::new(),
            own_ids: Vec::new(),
            aliases: FxHashMap::default(),
        })
    }

    /// Makes a region of the application's.
    pub fn register(
        &mut self,
        core: &mut Core,
        bytes: Bytes,
        options: RegionOptions,
    ) -> Result<Region> {
        let pinned = self.plan(core, bytes, options, RegionOwner::Application)?.pin()?;
        self.insert(core, pinned)
    }

    /// The first step of registering, which checks the options. Pinning and [`insert`](Self::insert) follow.
    pub fn plan(
        &mut self,
        core: &mut Core,
        bytes: Bytes,
        options: RegionOptions,
        purpose: RegionOwner,
    ) -> Result<PinningPlan> {
        // What was dropped may hold the slot or the locked memory that this needs.
        self.reap(core);
        self.check_room(purpose)?;
        PinningPlan::new(core.rails(), &mut self.iovas, bytes, options, purpose)
    }

    /// Allocates bounce buffers, and plans their region.
    pub fn plan_buffers(
        &mut self,
        core: &mut Core,
        length: usize,
        rights: Rights,
    ) -> Result<PinningPlan> {
        let options = RegionOptions::new(rights).pinning(Pinning::Always).atomics(Atomics::Cpu);
        PinningPlan::new(
            core.rails(),
            &mut self.iovas,
            Bytes::allocate(length)?,
            options,
            RegionOwner::Buffers,
        )
    }

    /// Whether two more regions of buffers would leave the application all of its slots, and block ids theirs.
    pub fn has_room_for_buffers(&self) -> bool {
        self.regions_max.min(Limits::DEFAULT.regions) + self.buffers.len() + 2 + ID_SLOTS
            <= u16::MAX.into()
    }

    fn check_room(&self, purpose: RegionOwner) -> Result<(), Refusal> {
        let has_room = purpose != RegionOwner::Application
            || self.pins.len() - self.buffers.len() < self.regions_max;
        has_room.then_some(()).ok_or(Refusal::Full(Resource::Regions))
    }

    /// The last step of registering, which gives the pinned memory to the core.
    pub fn insert(&mut self, core: &mut Core, mut pinned: Pinned) -> Result<Region> {
        self.check_room(pinned.plan.purpose)?;
        pinned.add_local_pins(core.rails())?;
        let Pinned { plan, pins, stride_bytes, far_rails } = pinned;
        let PinningPlan { bytes, options, purpose, address, iova, secret, atomic_rail, .. } = plan;
        let keys: Vec<_> = pins.iter().map(Pin::keys).collect();
        let probe_keys: Vec<_> = pins.iter().map(|pin| pin.probe_key().unwrap_or(0)).collect();
        let is_pinned = keys.iter().any(|keys| matches!(keys, RailKeys::Device(_)));
        let mut traits = Traits::empty();
        traits.set(Traits::RELAXED, is_pinned && options.is_relaxed == Some(true));
        traits.set(Traits::DEVICE, bytes.placement().is_some());
        traits.set(Traits::STAGED, bytes.cuda().is_some());
        traits.set(Traits::NIC_ONLY, bytes.is_nic_only());
        traits.set(Traits::READ_ONLY, options.is_read_only);
        traits.set(Traits::UNPLACED, bytes.address().is_none());
        let info = RegionInfo {
            address: iova,
            length: bytes.length(),
            rights: options.rights,
            traits,
            atomics: match atomic_rail.filter(|_| is_pinned) {
                Some(rail) => AtomicDomain::Rail(rail as u16),
                None => AtomicDomain::Cpu,
            },
        };
        let id = core.register_with(bytes.clone(), info, &keys, secret)?;
        let parts = 1..bytes.length().div_ceil(stride_bytes) as usize;
        let part_keys =
            Vec::from_iter(parts.flat_map(|part| pins.iter().map(move |pin| pin.part_keys(part))));
        if !part_keys.is_empty() {
            core.set_parts(id, stride_bytes, &part_keys)
                .inspect_err(|_| _ = core.deregister(id))?;
        }
        self.pins.insert(id, pins);
        core.set_far_rails(id, &far_rails)?;
        core.set_place(id, bytes.space(), address)?;
        core.set_probe_keys(id, &probe_keys)?;
        let descriptor =
            Arc::new(core.describe(id, &mut vec![0; core.descriptor_bytes(id)?])?.into());
        if purpose != RegionOwner::Application {
            self.buffers.insert(id);
        } else {
            self.address_map.insert(id, &RegionInfo { address, rights: Rights::empty(), ..info });
            self.addresses.insert(id, address);
        }
        Ok(Region {
            id,
            bytes,
            descriptor,
            is_pinned,
            atomics: info.atomics,
            is_read_only: options.is_read_only,
            drops: self.drops.0.clone(),
            shared_registry: None,
            replicas: Vec::new(),
        })
    }

    pub fn local_at(&mut self, address: u64, length: u64) -> Result<Local> {
        self.note_dropped();
        let (region, offset) =
            self.address_map.find(Object::Region, address, length, Rights::empty())?;
        Ok(region.slice(offset, length))
    }

    /// Keeps a region from being found by its address.
    fn hide(&mut self, id: RegionId) {
        if let Some(address) = self.addresses.remove(&id) {
            self.address_map.remove(id, address);
        }
    }

    fn note_dropped(&mut self) {
        while let Ok(id) = self.drops.1.try_recv() {
            self.hide(id);
            self.draining.push((id, LastUse::default()));
        }
    }

    /// Lets one of this worker's regions be named by another worker's id for it.
    pub fn alias(&mut self, alias: RegionId, id: RegionId) {
        self.own_ids.resize(self.own_ids.len().max(alias.slot() + 1), None);
        self.own_ids[alias.slot()] = Some((alias, id));
        self.aliases.insert(id, alias);
    }

    pub fn has_aliases(&self) -> bool {
        !self.own_ids.is_empty()
    }

    /// Translates a range that may have the first worker's id for its region to this worker's id.
    #[inline(always)]
    pub fn own(&self, local: Local) -> Local {
        match self.own_ids.get(local.region.slot()) {
            Some(&Some((alias, region))) if alias == local.region => Local { region, ..local },
            _ => local,
        }
    }

    /// How many regions peers on this machine may have mapped. One that was deregistered counts while
    /// the application holds it, since a frozen peer may be halfway through a copy.
    pub fn mapped_regions(&self) -> usize {
        let is_held = |memory: &&Weak<_>| memory.strong_count() > 0;
        let pins = self.pins.values().flatten();
        pins.filter(|pin| matches!(pin.keys(), RailKeys::Mapped(_))).count()
            + self.withdrawn.iter().filter(is_held).count()
    }

    /// Remembers a region that the application still holds after deregistering it.
    pub fn note_withdrawn(&mut self, region: &Region) {
        // Sweeping only a full list, and then leaving room, takes constant time for each region.
        if self.withdrawn.len() == self.withdrawn.capacity() {
            self.withdrawn.retain(|memory| memory.strong_count() > 0);
            self.withdrawn.reserve(self.withdrawn.len());
        }
        self.withdrawn.extend(region.bytes.pages().map(|_| region.bytes.watch()));
    }

    pub fn knows(&self, id: RegionId) -> bool {
        self.pins.contains_key(&id)
    }

    /// Forgets a region. NICs still reach it until the result is released or dropped.
    pub fn deregister(&mut self, core: &mut Core, id: RegionId) -> Result<NicPins, Refusal> {
        let bytes = core.deregister(id)?;
        core.rails().iter_mut().for_each(|rail| rail.withdraw(&bytes));
        let on_gpu = bytes.cuda().map(|_| bytes.clone());
        if self.is_retiring {
            self.retired.push(bytes);
        }
        let mut pins = self.pins.remove(&id).unwrap_or_default();
        pins.retain(|pin| matches!(pin, Pin::Device(_)));
        self.hide(id);
        self.buffers.remove(&id);
        if let Some(alias) = self.aliases.remove(&id) {
            // The first worker may have given the slot to another region since.
            self.own_ids[alias.slot()].take_if(|(_, own)| *own == id);
        }
        Ok(NicPins(pins, on_gpu))
    }

    /// Leaves every region pinned for good.
    pub fn abandon(&mut self) {
        std::mem::forget(std::mem::take(&mut self.pins));
    }

    /// Whether there may be anything to [reap](Self::reap).
    #[inline(always)]
    pub fn has_dropped(&self) -> bool {
        self.drops.0.is_any.load(Relaxed)
    }

    /// Deregisters the dropped regions that no request uses any more.
    pub fn reap(&mut self, core: &mut Core) {
        if !self.drops.0.is_any.swap(false, Acquire) {
            return;
        }
        self.note_dropped();
        let mut draining = std::mem::take(&mut self.draining);
        draining.retain_mut(|(id, last)| {
            core.is_in_use(*id, last) || matches!(self.deregister(core, *id), Err(Refusal::Busy(_)))
        });
        self.drops.0.is_any.fetch_or(!draining.is_empty(), Relaxed);
        self.draining = draining;
    }
}
