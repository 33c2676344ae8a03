//! The settings of a worker's listener: where it is, and who may connect.

use crate::base::source_ip;
use crate::{Builder, Error, Result};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

#[derive(Clone, Debug)]
pub(crate) struct NetSettings {
    pub listen: SocketAddr,
    /// The address that peers are given. Port 0 stands for the listener's own port.
    pub advertise: Option<SocketAddr>,
    pub alternatives: Vec<SocketAddr>,
    pub is_open_to_all: bool,
    pub token: SharedToken,
}

impl Default for NetSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            alternatives: Vec::new(),
            is_open_to_all: false,
            token: SharedToken::default(),
        }
    }
}

/// Connections.
impl Builder {
    /// Takes control channels and tcp lanes on this TCP address. The default is a free port of 127.0.0.1, which other
    /// machines cannot reach. Reaching it is not enough to connect: see [`Address`](crate::Address).
    ///
    /// On `0.0.0.0` or `[::]`, peers learn the machine's other addresses, and their control channels
    /// outlive the failure of a link.
    pub fn listen(mut self, address: impl Into<SocketAddr>) -> Self {
        self.net.listen = address.into();
        self
    }

    /// Listens on the IP address from which this machine reaches `peer`, and keeps the port. It sends nothing.
    pub fn listen_towards(mut self, peer: SocketAddr) -> Result<Self> {
        let own = source_ip(peer)
            .map_err(|cause| Error::system(format!("find a route to {peer}"), cause))?;
        self.net.listen = (own, self.net.listen.port()).into();
        Ok(self)
    }

    /// The TCP address that it is set to [listen](Self::listen) on.
    pub const fn get_listen(&self) -> SocketAddr {
        self.net.listen
    }

    /// Whether it has a [token](Self::token).
    pub fn has_token(&self) -> bool {
        !self.net.token.as_ref().is_empty()
    }

    /// Puts this IP address into the worker's [`Address`](crate::Address). The default is the one
    /// that it listens on, or, if it listens on all, that of the default route. The setting
    /// `advertise` can give a port too, for one that is forwarded under another number.
    pub fn advertise(mut self, address: impl Into<IpAddr>) -> Self {
        self.net.advertise = Some((address.into(), 0).into());
        self
    }

    /// Tells peers of a further address that leads to the listener, up to 32. They dial it even
    /// from another subnet. Port 0 stands for the listener's own.
    pub fn alternative(mut self, address: impl Into<SocketAddr>) -> Self {
        self.net.alternatives.push(address.into());
        self
    }

    /// Connects only with peers that prove that they have this secret too. It is never sent. The
    /// default is `TIDEWIRE_TOKEN`, and an empty one is none. Data is not encrypted.
    ///
    /// Peers with the token need only this worker's `IP:PORT`.
    pub fn token(mut self, token: impl AsRef<[u8]>) -> Self {
        self.net.token = SharedToken::new(token.as_ref());
        self
    }

    /// Lets whoever reaches the listener connect by its bare `IP:PORT`, and use every published region.
    /// That includes the other users of this machine. A [`token`](Self::token) is still asked for, if
    /// there is one. The default is off.
    pub fn open_to_all(mut self, is_open: bool) -> Self {
        self.net.is_open_to_all = is_open;
        self
    }
}

/// The token that both sides prove. It is never sent or shown.
#[derive(Clone, Default)]
pub(crate) struct SharedToken(Box<[u8]>);

impl SharedToken {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl AsRef<[u8]> for SharedToken {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for SharedToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("SharedToken").finish_non_exhaustive()
    }
}
