//! Memory: the worker's own regions, those of its peers, and the routes between them.

mod binding;
mod bounce;
mod bounds;
mod extent;
mod facts;
mod local;
mod parts;
mod place;
mod rails;
mod remote;
mod route;

pub use facts::{AtomicDomain, Credential, RegionInfo, Rkey, Traits};
pub use place::Place;

pub(crate) use binding::Binding;
pub(crate) use bounce::{Bounce, BounceBuffer, BounceUse, HeldBuffers};
pub(crate) use bounds::Bounds;
pub(crate) use extent::{Extent, Method, OperationKind, RouteKey};
pub(crate) use local::{KeyEntry, Region, Regions};
pub use parts::{PART_OVERLAP_BYTES, PARTS_MAX};
pub(crate) use parts::{Parts, RegionPart, is_cut_into};
pub(crate) use rails::RailSet;
pub(crate) use remote::{Import, RemoteKeys, Remotes};
pub(crate) use route::Route;
