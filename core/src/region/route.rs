//! The way between a local and a remote region. This is the one place where the application's
//! handles and ranges become checked ones.

use super::extent::{Extent, Kind, Method, Path};
use super::facts::{Traits, end_within};
use super::local::{Region, Regions};
use super::place::overlaps;
use super::rails::RailSet;
use super::remote::{Import, Remotes};
use crate::driver::{DeviceByte, Span, Target};
use crate::error::{Error, Object};
use crate::id::{RegionId, RemoteId};
use crate::index::RegionIndex;
use crate::memory::{Atomic, Rights};
use crate::operation::Remote;

/// Two regions between which one kind of operation is allowed. It borrows their tables, so it cannot
/// go stale.
pub(crate) struct Route<'r, 'a, M> {
    path: Path,
    /// An atomic has none.
    region: Option<&'r Region<M>>,
    import: &'r Import,
    local_bytes: u64,
    remote_bytes: u64,
    /// How far the local region starts past the remote one, if they are the same memory.
    distance: u64,
    regions: &'r Regions<'a, M>,
    remotes: &'r Remotes<'a>,
}

impl<M> Clone for Route<'_, '_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Route<'_, '_, M> {}

/// Checking.
impl<'r, 'a, M> Route<'r, 'a, M> {
    /// Checks the handles and rights of puts or gets.
    #[inline(always)]
    pub fn for_transfers(
        regions: &'r Regions<'a, M>,
        remotes: &'r Remotes<'a>,
        kind: Kind,
        local: RegionId,
        remote: RemoteId,
    ) -> Result<Self, Error> {
        let (local, region) = regions.look_up(local)?;
        if matches!(kind, Kind::Get) && !region.is_writable() {
            rare!();
            return Err(Error::ReadOnly);
        }
        let (remote, import) = remotes.look_up(remote)?;
        check_right(import, if matches!(kind, Kind::Put) { Rights::WRITE } else { Rights::READ })?;
        let path = Path { remote, local, kind, method: Method::Native };
        Ok(Self::new(regions, remotes, path, Some(region), import))
    }

    /// Checks the ranges of one put or get.
    #[inline(always)]
    pub fn extent(
        &self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<Extent, Error> {
        end_within(Object::Region, self.local_bytes, local_offset, length)?;
        end_within(Object::Remote, self.remote_bytes, remote_offset, length)?;
        let extent = Extent { local_offset, remote_offset, length, path: self.path };
        if self.overlaps(&extent) { Err(Error::Overlap) } else { Ok(extent) }
    }

    /// Whether a transfer would write bytes that it has yet to read.
    #[inline(always)]
    pub const fn overlaps(&self, extent: &Extent) -> bool {
        let distance = self.distance.wrapping_add(extent.local_offset);
        overlaps(distance.wrapping_sub(extent.remote_offset), extent.length)
    }

    /// Checks the handle, right, range and alignment of an atomic.
    #[inline(always)]
    pub fn for_atomic(
        regions: &'r Regions<'a, M>,
        remotes: &'r Remotes<'a>,
        Remote { region: remote, offset }: Remote,
        atomic: Atomic,
    ) -> Result<(Self, Extent), Error> {
        let (remote, import) = remotes.look_up(remote)?;
        check_right(import, Rights::ATOMIC)?;
        import.info.end_of(Object::Remote, offset, 8)?;
        if !import.info.is_aligned(offset) {
            rare!();
            return Err(Error::Misaligned { offset });
        }
        let (kind, local_offset, length) = match atomic {
            Atomic::FetchAdd(addend) => (Kind::FetchAdd, addend, 0),
            Atomic::CompareSwap { expected, desired } => (Kind::CompareSwap, desired, expected),
        };
        let path = Path { remote, local: RegionIndex(0), kind, method: Method::Native };
        let extent = Extent { local_offset, remote_offset: offset, length, path };
        Ok((Self::new(regions, remotes, path, None, import), extent))
    }

    /// The route of work that was checked before, and that has kept its regions in use.
    #[cfg_attr(for_speed, inline(always))]
    pub fn of(regions: &'r Regions<'a, M>, remotes: &'r Remotes<'a>, path: Path) -> Self {
        let region = if path.kind.is_atomic() { None } else { Some(regions.get(path.local)) };
        Self::new(regions, remotes, path, region, remotes.get(path.remote))
    }

    #[inline(always)]
    fn new(
        regions: &'r Regions<'a, M>,
        remotes: &'r Remotes<'a>,
        path: Path,
        region: Option<&'r Region<M>>,
        import: &'r Import,
    ) -> Self {
        let (local_bytes, distance) = match region {
            Some(region) => (region.info.length, region.place.distance(0, import.place, 0)),
            None => (0, 0),
        };
        let remote_bytes = import.info.length;
        Self { path, region, import, local_bytes, remote_bytes, distance, regions, remotes }
    }
}

/// What its work is like.
impl<'r, 'a, M> Route<'r, 'a, M> {
    #[inline(always)]
    pub const fn path(&self) -> Path {
        self.path
    }

    #[inline(always)]
    pub const fn region(&self) -> Option<&'r Region<M>> {
        self.region
    }

    #[inline(always)]
    pub const fn import(&self) -> &'r Import {
        self.import
    }

    /// The table that its local region is in.
    #[inline(always)]
    pub const fn regions(&self) -> &'r Regions<'a, M> {
        self.regions
    }

    /// Whether the drivers can do its work with no help.
    #[inline(always)]
    pub const fn is_native(&self) -> bool {
        match self.region {
            Some(region) => self.import.is_native && region.is_keyed_on(self.import.rails),
            None => self.import.atomic_lanes != 0,
        }
    }

    /// The local rails that are far from its local region, and those that are far from the remote one.
    #[inline(always)]
    pub const fn far_rails(&self) -> [RailSet; 2] {
        match self.region {
            Some(region) => [region.far, self.import.far],
            None => [RailSet::EMPTY; 2],
        }
    }

    /// Whether no lane keeps its work in order, since that writes relaxed memory or reaches a device's.
    /// A read of a device does not follow writes to the host either.
    #[inline(always)]
    pub const fn is_relaxed(&self) -> bool {
        match (self.path.kind, self.region) {
            (Kind::Get, Some(region)) => {
                region.info.is_relaxed() || self.import.info.traits.contains(Traits::DEVICE)
            }
            _ => self.import.info.is_relaxed(),
        }
    }

    /// Whether a NIC writes its bytes to a device on this side.
    #[inline(always)]
    pub const fn fills_device(&self) -> bool {
        match (self.path.kind, self.path.method, self.region) {
            (Kind::Get, Method::Native, Some(region)) => {
                region.info.traits.contains(Traits::DEVICE)
            }
            _ => false,
        }
    }

    /// Whether a NIC writes them to a device on either side, if the driver does the work.
    #[inline(always)]
    pub const fn writes_device(&self) -> bool {
        match self.path.kind {
            Kind::Get => self.fills_device(),
            _ => self.import.info.traits.contains(Traits::DEVICE),
        }
    }

    /// Whether it takes a probe to know that its bytes have landed. Those that the peer's core
    /// acknowledges have been put there by its CPU, and a get's are there unless that is a device.
    #[inline(always)]
    pub const fn needs_probe(&self) -> bool {
        match self.path.kind {
            Kind::Get => self.fills_device(),
            _ => matches!(self.path.method, Method::Native | Method::Staged),
        }
    }
}

/// Checked places, as work on one rail names them.
impl<M> Route<'_, '_, M> {
    #[inline(always)]
    pub fn span(&self, rail: u16, offset: u64, length: u32) -> Span {
        let start = if let Some(region) = self.region { region.info.address } else { 0 };
        Span { address: start + offset, length, key: self.regions.local_key(self.path.local, rail) }
    }

    #[inline(always)]
    pub fn target(&self, rail: u16, offset: u64) -> Target {
        let key = self.remotes.keys(self.path.remote, rail).work;
        Target { address: self.import.info.address + offset, key }
    }

    /// The byte to read after a piece that [writes a device](Self::writes_device) at these offsets.
    pub fn device_byte(&self, rail: u16, local_offset: u64, remote_offset: u64) -> DeviceByte {
        let info = &self.import.info;
        match self.path.kind {
            Kind::Get => DeviceByte::Local(self.span(rail, local_offset, 1)),
            _ if info.has_probe_keys() => {
                let key = self.remotes.keys(self.path.remote, rail).probe;
                DeviceByte::Remote(Target { address: info.address, key })
            }
            _ => DeviceByte::Remote(self.target(rail, remote_offset)),
        }
    }
}

#[inline(always)]
const fn check_right(import: &Import, right: Rights) -> Result<(), Error> {
    if !import.info.rights.contains(right) {
        rare!();
        return Err(Error::MissingRight(right));
    }
    Ok(())
}
