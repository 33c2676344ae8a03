//! The route between a local and a remote region. This is the one place where the application's handles and ranges
//! become checked ones.

use super::binding::Binding;
use super::bounds::Bounds;
use super::extent::{Extent, Method, OperationKind, RouteKey};
use super::facts::Traits;
use super::local::{Region, Regions};
use super::rails::RailSet;
use super::remote::{Import, Remotes};
use crate::driver::{DeviceByte, Span, Target, Transfer};
use crate::error::{Error, Object};
use crate::id::{RegionId, RemoteId};
use crate::index::RegionIndex;
use crate::memory::{Atomic, Rights};
use crate::operation::Remote;

/// Two regions between which one kind of operation is allowed. It borrows their tables, so it cannot
/// go stale.
pub(crate) struct Route<'r, 'a, M> {
    path: RouteKey,
    /// The local region. An atomic has none.
    region: Option<&'r Region<M>>,
    import: &'r Import,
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
        kind: OperationKind,
        local: RegionId,
        remote: RemoteId,
    ) -> Result<Self, Error> {
        let (local, region) = regions.look_up(local)?;
        if matches!(kind, OperationKind::Get) && !region.is_writable() {
            rare!();
            return Err(Error::ReadOnly);
        }
        let (remote, import) = remotes.look_up(remote)?;
        check_right(
            import,
            if matches!(kind, OperationKind::Put) { Rights::WRITE } else { Rights::READ },
        )?;
        let path = RouteKey { remote, local, kind, method: Method::Native };
        Ok(Self { path, region: Some(region), import, regions, remotes })
    }

    /// Checks the ranges of one put or get.
    #[inline(always)]
    pub fn extent(
        &self,
        local_offset: u64,
        remote_offset: u64,
        length: u64,
    ) -> Result<Extent, Error> {
        let ranges = Transfer { local_offset, remote_offset, length };
        self.bounds().check(ranges).map(|()| Extent::new(self.path, ranges))
    }

    #[inline(always)]
    pub const fn bounds(&self) -> Bounds {
        let (local_bytes, distance) = match self.region {
            Some(region) => (region.info.length, region.place.distance(0, self.import.place, 0)),
            None => (0, 0),
        };
        Bounds::new(local_bytes, self.import.info.length, distance)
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
            Atomic::FetchAdd(addend) => (OperationKind::FetchAdd, addend, 0),
            Atomic::CompareSwap { expected, desired } => {
                (OperationKind::CompareSwap, desired, expected)
            }
        };
        let path = RouteKey { remote, local: RegionIndex(0), kind, method: Method::Native };
        let extent = Extent { local_offset, remote_offset: offset, length, path };
        Ok((Self { path, region: None, import, regions, remotes }, extent))
    }

    /// The route of work that was checked before, and that has kept its regions in use.
    #[cfg_attr(for_speed, inline(always))]
    pub fn of(regions: &'r Regions<'a, M>, remotes: &'r Remotes<'a>, path: RouteKey) -> Self {
        let region = if path.kind.is_atomic() { None } else { Some(regions.get(path.local)) };
        Self { path, region, import: remotes.get(path.remote), regions, remotes }
    }
}

/// What its work is like.
impl<'r, 'a, M> Route<'r, 'a, M> {
    #[inline(always)]
    pub const fn path(&self) -> RouteKey {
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

    /// What [finds](Self::of) it again, with its path.
    #[inline(always)]
    pub const fn tables(&self) -> (&'r Regions<'a, M>, &'r Remotes<'a>) {
        (self.regions, self.remotes)
    }

    /// The binding that the route's import keeps, unless the route's work is not native, is relaxed, or suits some
    /// lanes better than others. Then there is none, or it is [`Binding::NONE`].
    #[inline(always)]
    pub const fn plain_binding(&self) -> Option<&'r Binding> {
        let is_plain = match (self.region, self.path.kind) {
            (Some(region), OperationKind::Get) if region.info.is_relaxed() => false,
            (Some(region), _) => region.is_plain_on(self.import.rails),
            (None, _) => self.import.has_atomics_everywhere,
        };
        if is_plain { Some(&self.import.binding) } else { None }
    }

    /// Whether the route has a [plain binding](Self::plain_binding) on which work can be posted.
    #[inline(always)]
    pub const fn is_plain(&self) -> bool {
        matches!(self.plain_binding(), Some(binding) if binding.lane.0 != Binding::NONE.lane.0)
    }

    /// Whether the drivers can do its work with no help.
    #[inline(always)]
    pub const fn is_native(&self) -> bool {
        self.has_keys() && !self.has_parts()
    }

    /// Whether some lane has keys for both of its regions.
    #[inline(always)]
    pub const fn has_keys(&self) -> bool {
        match self.region {
            Some(region) => self.import.is_native && region.has_keys_among(self.import.rails),
            None => self.import.atomic_lanes != 0,
        }
    }

    /// Whether either region is registered in parts.
    #[inline(always)]
    pub const fn has_parts(&self) -> bool {
        self.import.parts.is_some() || matches!(self.region, Some(region) if region.parts.is_some())
    }

    /// The local rails that are far from its local region, and the peer's that are far from the remote one.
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
            (OperationKind::Get, Some(region)) => {
                region.info.is_relaxed() || self.import.info.traits.contains(Traits::DEVICE)
            }
            _ => self.import.info.is_relaxed(),
        }
    }

    /// Whether a NIC writes its bytes to a device on this side.
    #[inline(always)]
    pub const fn fills_device(&self) -> bool {
        match (self.path.kind, self.path.method, self.region) {
            (OperationKind::Get, Method::Native | Method::Parted, Some(region)) => {
                region.info.traits.contains(Traits::DEVICE)
            }
            _ => false,
        }
    }

    /// Whether a NIC writes them to a device on either side, if the driver does the work.
    #[inline(always)]
    pub const fn writes_device(&self) -> bool {
        match self.path.kind {
            OperationKind::Get => self.fills_device(),
            _ => self.import.info.traits.contains(Traits::DEVICE),
        }
    }

    /// Whether it takes a probe to know that its bytes have landed. Those that the peer's core
    /// acknowledges have been put there by its CPU, and a get's are there unless that is a device.
    #[inline(always)]
    pub const fn needs_probe(&self) -> bool {
        match self.path.kind {
            OperationKind::Get => self.fills_device(),
            _ => matches!(self.path.method, Method::Native | Method::Parted | Method::Staged),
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
    pub fn target(&self, column: u8, offset: u64) -> Target {
        let key = self.remotes.keys(self.path.remote, column).work;
        Target { address: self.import.info.address + offset, key }
    }

    /// Like [`span`](Self::span), for a region that may have parts.
    pub fn span_in_part(&self, rail: u16, offset: u64, length: u32) -> Span {
        let span = self.span(rail, offset, length);
        let keys = self.region.and_then(|region| self.regions.parts.keys_at(region.parts, offset));
        Span { key: keys.map_or(span.key, |keys| keys[usize::from(rail)].local), ..span }
    }

    #[inline]
    pub fn target_in_part(&self, column: u8, offset: u64) -> Target {
        let (target, keys) =
            (self.target(column, offset), self.remotes.parts.keys_at(self.import.parts, offset));
        Target { key: keys.map_or(target.key, |keys| keys[usize::from(column)].remote), ..target }
    }

    /// The byte to read after a piece that [writes a device](Self::writes_device) at these offsets. With parts it is
    /// always the first, so that one key stands for the region.
    pub fn device_byte(
        &self,
        rail: u16,
        column: u8,
        local_offset: u64,
        remote_offset: u64,
    ) -> DeviceByte {
        let info = &self.import.info;
        let (local_offset, remote_offset) =
            if self.has_parts() { (0, 0) } else { (local_offset, remote_offset) };
        match self.path.kind {
            OperationKind::Get => DeviceByte::Local(self.span(rail, local_offset, 1)),
            _ if info.has_probe_keys() => {
                let key = self.remotes.keys(self.path.remote, column).probe;
                DeviceByte::Remote(Target { address: info.address, key })
            }
            _ => DeviceByte::Remote(self.target(column, remote_offset)),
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
