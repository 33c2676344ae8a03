//! A worker's regions: pinning them on every rail, and letting go when nothing uses them.

use crate::atlas::Atlas;
use crate::builder::random;
use crate::engine::Home;
use crate::memory::{Bytes, Iovas, PciAddress, Placement, far_nics};
use crate::owned::Core;
use crate::rail::{Pin, PinError, Rail, Terms};
use crate::{
    Atomics, Error, Local, Object, Pinning, Refusal, Region, RegionOptions, Resource, Result,
    Rights,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use tidewire_core::driver::{Driver, Native};
use tidewire_core::memory::RailKeys;
use tidewire_core::{AtomicDomain, RAILS_MAX, RegionId, RegionInfo, Traits, descriptor_bytes};
use tidewire_verbs::Access;

pub(crate) struct Registry {
    pins: HashMap<RegionId, Vec<Pin>>,
    /// Those of them that are bounce buffers, and how many the others may be.
    buffers: FxHashSet<RegionId>,
    regions_max: usize,
    iovas: Iovas,
    /// The regions that the application still holds, and the address of each.
    atlas: Atlas<RegionId>,
    addresses: FxHashMap<RegionId, u64>,
    /// Regions that the application has dropped, on whatever thread.
    drops: (Drops, Receiver<RegionId>),
    /// Those of them that requests still use.
    draining: Vec<RegionId>,
    /// The mappable memory of regions that were deregistered by hand.
    withdrawn: Vec<Weak<dyn Any + Send + Sync>>,
    /// Whether the memory of regions that are gone waits in `retired` to be dropped.
    pub is_retiring: bool,
    pub retired: Vec<Bytes>,
    /// At the slot of each region of an engine's first worker, its id there and its id here.
    own_ids: Vec<Option<(RegionId, RegionId)>>,
    /// The first worker's ids by this one's.
    aliases: FxHashMap<RegionId, RegionId>,
}

/// How a region tells its registry that it has been dropped.
#[derive(Clone)]
pub(crate) struct Drops {
    ids: Sender<RegionId>,
    /// Whether any dropped region is still registered.
    is_any: Arc<AtomicBool>,
}

impl Drops {
    pub fn tell(&self, id: RegionId) {
        // A worker that is gone has deregistered everything.
        _ = self.ids.send(id);
        self.is_any.store(true, Release);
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
            atlas: Atlas::default(),
            addresses: FxHashMap::default(),
            drops: (Drops { ids, is_any: Arc::default() }, receiver),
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
        // What was dropped may hold the slot or the locked memory that this needs.
        self.reap(core);
        if self.pins.len() - self.buffers.len() >= self.regions_max {
            return Err(Refusal::Full(Resource::Regions).into());
        }
        let (region, info) = self.insert(core, bytes, options, |_| true)?;
        self.atlas.insert(region.id, &RegionInfo { rights: Rights::empty(), ..info });
        self.addresses.insert(region.id, info.address);
        Ok(region)
    }

    /// Makes a region for bounce buffers, which no look-up finds. Only a NIC's peers get the rights.
    pub fn register_buffers(
        &mut self,
        core: &mut Core,
        length: usize,
        rights: Rights,
    ) -> Result<Region> {
        let options = RegionOptions::new(rights).pinning(Pinning::Always).atomics(Atomics::Cpu);
        let is_wanted = |rail: &Rail| rights.is_empty() || rail.driver().pins();
        let (region, _) = self.insert(core, Bytes::allocate(length)?, options, is_wanted)?;
        self.buffers.insert(region.id);
        Ok(region)
    }

    /// Also returns the region's facts, with the address at which programs see it.
    fn insert(
        &mut self,
        core: &mut Core,
        bytes: Bytes,
        options: RegionOptions,
        is_wanted: impl Fn(&Rail) -> bool,
    ) -> Result<(Region, RegionInfo)> {
        let rails = &*core.rails();
        let options = fit(options, &bytes, rails)?;
        let far = bytes.placement().and_then(|placement| far_rails(rails, placement.locality?));
        let atomic_rail = atomic_rail(rails, options.atomics, bytes.placement().is_some());
        let address = bytes.placement().map(Placement::start).or(bytes.address()).unwrap_or(0);
        let iova = self.iovas.take(address, bytes.length());
        let iova = iova.ok_or(Refusal::Invalid("a region is shorter than 2^62 bytes"))?;
        let secret = random()?.max(1);
        let pins = pin(rails, &bytes, options, atomic_rail, (iova, secret), &is_wanted)?;
        let keys: Vec<_> = pins.iter().map(Pin::keys).collect();
        let probe_keys: Vec<_> = pins.iter().map(|pin| pin.probe_key().unwrap_or(0)).collect();
        let is_pinned = keys.iter().any(|keys| matches!(keys, RailKeys::Device(_)));
        let mut traits = Traits::empty();
        traits.set(Traits::RELAXED, is_pinned && options.is_relaxed == Some(true));
        traits.set(Traits::DEVICE, bytes.placement().is_some());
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
        self.pins.insert(id, pins);
        core.set_far_rails(id, &far.unwrap_or_default())?;
        core.set_place(id, bytes.space(), address)?;
        core.set_probe_keys(id, &probe_keys)?;
        let descriptor = Arc::new(core.describe(id, &mut [0; descriptor_bytes(RAILS_MAX)])?.into());
        let region = Region {
            id,
            bytes,
            descriptor,
            is_pinned,
            is_read_only: options.is_read_only,
            drops: self.drops.0.clone(),
            home: Home::default(),
            twins: Vec::new(),
        };
        Ok((region, RegionInfo { address, ..info }))
    }

    pub fn local_at(&mut self, address: u64, length: u64) -> Result<Local> {
        self.note_dropped();
        let (region, offset) = self.atlas.find(Object::Region, address, length, Rights::empty())?;
        Ok(region.slice(offset, length))
    }

    /// Keeps a region from being found by its address.
    fn hide(&mut self, id: RegionId) {
        if let Some(address) = self.addresses.remove(&id) {
            self.atlas.remove(id, address);
        }
    }

    fn note_dropped(&mut self) {
        while let Ok(id) = self.drops.1.try_recv() {
            self.hide(id);
            self.draining.push(id);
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

    /// The range in this worker's terms.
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

    /// After the inner error the region is gone, but a device may still reach its memory.
    pub fn deregister(&mut self, core: &mut Core, id: RegionId) -> Result<io::Result<()>, Refusal> {
        let bytes = core.deregister(id)?;
        core.rails().iter_mut().for_each(|rail| rail.withdraw(&bytes));
        if self.is_retiring {
            self.retired.push(bytes);
        }
        let released = self.pins.remove(&id).iter_mut().flatten().try_for_each(Pin::release);
        self.hide(id);
        self.buffers.remove(&id);
        if let Some(alias) = self.aliases.remove(&id) {
            // The first worker may have given the slot to another region since.
            self.own_ids[alias.slot()].take_if(|(_, own)| *own == id);
        }
        Ok(released)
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
        draining.retain(|&id| matches!(self.deregister(core, id), Err(Refusal::Busy(_))));
        self.drops.0.is_any.fetch_or(!draining.is_empty(), Relaxed);
        self.draining = draining;
    }
}

/// Checks the options before anything is pinned, and settles what they leave open for device memory.
fn fit(mut options: RegionOptions, bytes: &Bytes, rails: &[Rail]) -> Result<RegionOptions> {
    if options.is_read_only && !Rights::READ.contains(options.rights) {
        return Err(Refusal::ReadOnly.into());
    }
    if bytes.placement().is_some() {
        options.is_relaxed.get_or_insert(true);
    }
    if bytes.is_nic_only() {
        if options.pinning == Pinning::Never || rails.iter().all(|rail| rail.device().is_none()) {
            return Err(Refusal::NeedsNic(Object::Region).into());
        }
        options.pinning = Pinning::Always;
        if options.atomics == Atomics::Auto {
            options.atomics = Atomics::Device;
        }
    }
    Ok(options)
}

/// The RDMA rails that are farther from a device than another is.
fn far_rails(rails: &[Rail], device: PciAddress) -> Option<Vec<u16>> {
    let nics = (0..).zip(rails).filter_map(|(number, rail)| Some((number, rail.device()?.name())));
    let far = far_nics(&tidewire_verbs::sysfs_root(), device, &Vec::from_iter(nics));
    if far.is_none() {
        tracing::warn!(%device, "sysfs has no such PCI device, so its memory prefers no rail");
    }
    far
}

/// The rail whose device is to do the atomics of a pinned region, if any.
fn atomic_rail(rails: &[Rail], atomics: Atomics, is_on_device: bool) -> Option<usize> {
    let is_wanted = match atomics {
        Atomics::Auto => rails.iter().all(|rail| rail.driver().pins()),
        Atomics::Cpu => false,
        Atomics::Device => true,
    };
    let pins =
        |rail: &Rail| if is_on_device { rail.device().is_some() } else { rail.driver().pins() };
    let first = rails.iter().position(pins)?;
    (is_wanted && rails[first].abilities().native.contains(Native::ATOMICS)).then_some(first)
}

/// Makes the memory known to each rail. Every device pins it, or none does.
fn pin(
    rails: &[Rail],
    bytes: &Bytes,
    options: RegionOptions,
    atomic_rail: Option<usize>,
    (iova, secret): (u64, u64),
    is_wanted: &impl Fn(&Rail) -> bool,
) -> Result<Vec<Pin>> {
    let pins = rails.iter().enumerate().map(|(index, rail)| {
        if !is_wanted(rail) || rail.driver().pins() && options.pinning == Pinning::Never {
            return Ok(Pin::None);
        }
        let denied = if atomic_rail == Some(index) { Rights::empty() } else { Rights::ATOMIC };
        let RegionOptions { rights, is_read_only, is_relaxed, .. } = options;
        let is_relaxed = is_relaxed == Some(true);
        let access = Access { rights: rights - denied, is_read_only, is_relaxed };
        rail.pin(bytes, Terms { iova, secret, access })
    });
    match pins.collect() {
        Err(PinError { reason, is_avoidable: true }) if options.pinning == Pinning::Auto => {
            tracing::warn!(
                length = bytes.length(),
                reason,
                "a region is not pinned, and goes through bounce buffers"
            );
            pin(
                rails,
                bytes,
                options.pinning(Pinning::Never),
                atomic_rail,
                (iova, secret),
                is_wanted,
            )
        }
        pins => pins.map_err(|error| Error::Driver(error.reason)),
    }
}
