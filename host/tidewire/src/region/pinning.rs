//! The slow part of a registration, in which NICs pin the memory. It needs no worker, so an engine does it
//! without its lock.

use crate::base::{far_nics, random};
use crate::memory::{Bytes, Iovas, Placement};
use crate::rail::{Pin, PinError, PinParameters, Rail};
use crate::{Atomics, Error, Object, Pinning, Refusal, RegionOptions, Result, Rights};
use std::sync::{Arc, Once};
use tidewire_core::driver::{Driver, Native};
use tidewire_core::{PART_OVERLAP_BYTES, PARTS_MAX};
use tidewire_verbs::{Access, Device};

/// Whose region it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RegionOwner {
    Application,
    /// It holds bounce buffers, which no look-up finds. Only a NIC's peers get its rights.
    Buffers,
    /// It holds block ids, which only the core reads.
    Ids,
}

/// A region whose options have been checked against a worker's rails.
pub(crate) struct PinningPlan {
    pub bytes: Bytes,
    pub options: RegionOptions,
    pub purpose: RegionOwner,
    /// Where programs see its first byte.
    pub address: u64,
    pub iova: u64,
    pub secret: u64,
    /// The rail whose device does its atomics, if it is pinned.
    pub atomic_rail: Option<usize>,
    /// Each rail's NIC, if it has one.
    nics: Vec<Option<Arc<Device>>>,
}

/// A planned region, once every NIC has pinned it or none will.
pub(crate) struct Pinned {
    pub plan: PinningPlan,
    /// A pin for each rail. Rails without a NIC get theirs in [`add_local_pins`](Self::add_local_pins).
    pub pins: Vec<Pin>,
    /// How far apart its parts begin. Most regions are no longer than this, and have one.
    pub stride_bytes: u64,
    pub far_rails: Vec<u16>,
}

impl PinningPlan {
    pub fn new(
        rails: &[Rail],
        iovas: &mut Iovas,
        bytes: Bytes,
        options: RegionOptions,
        purpose: RegionOwner,
    ) -> Result<Self> {
        let options = fit(options, &bytes, rails)?;
        let address = bytes.placement().map(Placement::start).or(bytes.address()).unwrap_or(0);
        let iova = iovas.take(address, bytes.length());
        Ok(Self {
            iova: iova.ok_or(Refusal::Invalid("a region is shorter than 2^62 bytes"))?,
            secret: random()?.max(1),
            atomic_rail: atomic_rail(rails, options.atomics, bytes.placement().is_some()),
            nics: rails.iter().map(|rail| rail.device().cloned()).collect(),
            bytes,
            options,
            purpose,
            address,
        })
    }

    pub fn pin(mut self) -> Result<Pinned> {
        match self.pin_on_nics() {
            Ok((pins, stride_bytes)) => {
                let far_rails = self.far_rails(&pins);
                Ok(Pinned { plan: self, pins, stride_bytes, far_rails })
            }
            Err(PinError { reason, is_avoidable: true })
                if self.options.pinning == Pinning::Auto =>
            {
                let length = self.bytes.length();
                tracing::warn!(
                    length,
                    reason,
                    "a region is not pinned, and goes through bounce buffers"
                );
                self.options.pinning = Pinning::Never;
                self.pin()
            }
            Err(error) => Err(Error::Driver(error.reason)),
        }
    }

    /// Host memory is pinned by every NIC or by none. One that refuses a device's memory is passed over, if another takes it.
    fn pin_on_nics(&mut self) -> Result<(Vec<Pin>, u64), PinError> {
        let mut pins = Vec::from_iter(self.nics.iter().map(|_| Pin::None));
        if self.options.pinning == Pinning::Never {
            return Ok((pins, u64::MAX));
        }
        let (stride_bytes, mut refusal) = (self.stride_bytes()?, None);
        for (rail, nic) in
            self.nics.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)))
        {
            match Pin::on_nic(nic, &self.bytes, self.parameters(rail), stride_bytes) {
                Ok(pin) => pins[rail] = pin,
                Err(error) if self.bytes.placement().is_none() => return Err(error),
                Err(error) => {
                    if self.atomic_rail == Some(rail) {
                        let has_atomics =
                            |&at: &usize| self.nics[at].as_ref().is_some_and(|it| it.has_atomics());
                        self.atomic_rail = (rail + 1..self.nics.len()).find(has_atomics);
                    }
                    refusal.get_or_insert(error);
                }
            }
        }
        match refusal {
            Some(error) if pins.iter().all(|pin| matches!(pin, Pin::None)) => return Err(error),
            Some(PinError { reason, .. }) => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| {
                    tracing::warn!(reason, "a NIC that refuses a device's memory is passed over")
                });
            }
            None => {}
        }
        Ok((pins, stride_bytes))
    }

    /// The distance between parts that every NIC can register.
    fn stride_bytes(&self) -> Result<u64, PinError> {
        let length = self.bytes.length();
        let tightest = self.nics.iter().flatten().min_by_key(|nic| nic.region_bytes_max());
        let Some(nic) = tightest.filter(|nic| length > nic.region_bytes_max()) else {
            return Ok(u64::MAX);
        };
        let (limit, overlap) = (nic.region_bytes_max(), u64::from(PART_OVERLAP_BYTES));
        let stride_bytes = (limit / overlap).saturating_sub(1) * overlap;
        if self.purpose != RegionOwner::Buffers
            && length <= stride_bytes.saturating_mul(PARTS_MAX as u64)
        {
            return Ok(stride_bytes);
        }
        let reason = format!(
            "{} registers at most {limit} bytes at once (max_mr_size), and {length} bytes take too many parts; \
             register shorter regions",
            nic.name()
        );
        Err(PinError { reason, is_avoidable: !self.bytes.is_nic_only() })
    }

    /// The rails that work on a device's memory should avoid: those whose NICs have refused it, and those that are
    /// farther from the device than another NIC is.
    fn far_rails(&self, pins: &[Pin]) -> Vec<u16> {
        let nics =
            (0..).zip(&self.nics).filter_map(|(rail, nic)| Some((rail, nic.as_ref()?.name())));
        let (willing, refusing): (Vec<_>, Vec<_>) =
            nics.partition(|&(rail, _)| matches!(pins[usize::from(rail)], Pin::Device(_)));
        let Some(placement) = self.bytes.placement().filter(|_| !willing.is_empty()) else {
            return Vec::new();
        };
        let far = placement.locality.and_then(|device| {
            let far = far_nics(&tidewire_verbs::sysfs_root(), device, &willing);
            if far.is_none() {
                tracing::warn!(%device, "sysfs has no such PCI device, so its memory prefers no rail");
            }
            far
        });
        far.into_iter().flatten().chain(refusing.iter().map(|&(rail, _)| rail)).collect()
    }

    fn parameters(&self, rail: usize) -> PinParameters {
        let RegionOptions { rights, is_read_only, is_relaxed, .. } = self.options;
        let denied = if self.atomic_rail == Some(rail) { Rights::empty() } else { Rights::ATOMIC };
        let access =
            Access { rights: rights - denied, is_read_only, is_relaxed: is_relaxed == Some(true) };
        PinParameters { iova: self.iova, secret: self.secret, access }
    }
}

impl Pinned {
    /// Makes the memory known to the rails that have no NIC, which is quick.
    pub fn add_local_pins(&mut self, rails: &[Rail]) -> Result<()> {
        let PinningPlan { bytes, options, purpose, .. } = &self.plan;
        for (index, rail) in rails.iter().enumerate().filter(|(_, rail)| rail.device().is_none()) {
            let is_wanted = match rail.driver().pins() {
                true => options.pinning != Pinning::Never,
                false if *purpose == RegionOwner::Buffers => options.rights.is_empty(),
                false => *purpose == RegionOwner::Application,
            };
            if is_wanted {
                self.pins[index] =
                    rail.pin_locally(bytes, self.plan.parameters(index)).map_err(Error::Driver)?;
            }
        }
        Ok(())
    }
}

/// Checks the options before anything is pinned, and settles what they leave open.
fn fit(mut options: RegionOptions, bytes: &Bytes, rails: &[Rail]) -> Result<RegionOptions> {
    if options.is_read_only && !Rights::READ.contains(options.rights) {
        return Err(Refusal::ReadOnly.into());
    }
    /// Shorter regions tend to hold flags and counters, which gain no bandwidth from relaxed ordering.
    const RELAXED_BYTES_MIN: u64 = 4 << 20;
    let mut nics = rails.iter().filter_map(Rail::device);
    if nics.clone().any(|nic| nic.is_relaxed_only()) {
        options.is_relaxed = Some(true);
    } else if bytes.placement().is_some() {
        options.is_relaxed.get_or_insert(true);
    } else if options.is_relaxed.is_none() {
        // With several lanes a fence waits for a round trip anyway.
        let has_several = nics.clone().filter(|nic| nic.gid().is_some()).count() > 1;
        let is_worthwhile = has_several && bytes.length() >= RELAXED_BYTES_MIN;
        options.is_relaxed = nics.next().map(|nic| nic.relaxed_ordering().unwrap_or(is_worthwhile));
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
