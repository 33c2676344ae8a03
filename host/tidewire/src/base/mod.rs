//! The values and small tools that every other folder may use.

mod address;
mod address_map;
mod descriptor;
mod error;
mod locality;
mod quote;
mod spin;
mod system;

pub use address::Address;
pub use descriptor::Descriptor;
pub use error::{Error, Result};

pub use quote::quote;
pub use spin::SpinWait;

pub(crate) use address_map::{AddressMap, MappedId};
pub(crate) use locality::{far_nics, has_accelerator};
pub(crate) use spin::Spinner;
pub(crate) use system::{lock, random, random_bytes, source_ip};
