//! Memory: the worker's own regions, those of its peers, and the routes between them.

mod bounce;
mod bounds;
mod extent;
mod facts;
mod local;
mod place;
mod rails;
mod remote;
mod route;
mod way;

pub use facts::{AtomicDomain, Entrance, RegionInfo, Ticket, Traits};
pub use place::Place;

pub(crate) use bounce::{Bounce, Buffer, Holdings, Purpose};
pub(crate) use bounds::Bounds;
pub(crate) use extent::{Extent, Kind, Method, Path};
pub(crate) use local::{KeyEntry, Region, Regions};
pub(crate) use rails::RailSet;
pub(crate) use remote::{Import, RemoteKeys, Remotes};
pub(crate) use route::Route;
pub(crate) use way::Way;
