//! The names of the drivers.

use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// A way of moving bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Driver {
    /// Shared memory, between the processes of one user on one machine.
    Shm,
    /// The rings of an mlx5 device, worked directly.
    Mlx5,
    /// Any device with reliably connected queue pairs, through libibverbs.
    Verbs,
    /// TCP connections, anywhere.
    Tcp,
    /// Memory copies between the workers of one process, for tests. It is used only when named.
    Loopback,
}

impl Driver {
    /// Every driver, in order of preference.
    pub const ALL: &[Self] = &[Self::Loopback, Self::Shm, Self::Mlx5, Self::Verbs, Self::Tcp];

    /// Its name, as [`FromStr`] reads it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Mlx5 => "mlx5",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
            Self::Loopback => "loopback",
        }
    }

    /// Whether it works an RDMA device.
    pub const fn is_rdma(self) -> bool {
        matches!(self, Self::Mlx5 | Self::Verbs)
    }

    /// Whether it pins memory, as an RDMA device does and as loopback pretends to.
    pub(crate) const fn pins(self) -> bool {
        !matches!(self, Self::Shm | Self::Tcp)
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Driver {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = Self::ALL
            .iter()
            .copied()
            .find(|driver| text.trim().eq_ignore_ascii_case(driver.name()));
        named.ok_or_else(|| {
            Error::parse(text, "a driver: there are shm, mlx5, verbs, tcp and loopback")
        })
    }
}
