//! What all of a worker's sockets share.

use super::LISTENER;
use super::listener::ListenAddresses;
use crate::config::SharedToken;
use mio::{Registry, Token, Waker};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tidewire_channel::access::Access;

pub(super) struct NetContext {
    pub registry: Registry,
    pub addresses: ListenAddresses,
    pub access: Access<SharedToken>,
    pub timeout: Duration,
    /// This worker's number among those that share an address.
    pub worker_index: u8,
    last_token: Token,
    waker: Option<Arc<Waker>>,
    /// The core's clock counts from here.
    origin: Instant,
}

impl NetContext {
    pub fn new(
        registry: Registry,
        addresses: ListenAddresses,
        access: Access<SharedToken>,
        timeout: Duration,
    ) -> Self {
        Self {
            registry,
            addresses,
            access,
            timeout,
            worker_index: 0,
            last_token: LISTENER,
            waker: None,
            origin: Instant::now(),
        }
    }

    /// A waker with which other threads make the worker take a turn and look at its listener.
    pub fn waker(&mut self) -> io::Result<Arc<Waker>> {
        let waker = self
            .waker
            .take()
            .map_or_else(|| Waker::new(&self.registry, LISTENER).map(Arc::new), Ok)?;
        Ok(Arc::clone(self.waker.insert(waker)))
    }

    pub fn now_us(&self) -> u64 {
        self.origin.elapsed().as_micros() as u64
    }

    pub fn timeout_us(&self) -> u64 {
        self.timeout.as_micros().try_into().unwrap_or(u64::MAX)
    }

    pub const fn new_token(&mut self) -> Token {
        self.last_token.0 += 1;
        self.last_token
    }

    /// What the peer calls the channel whose sockets have this token. It is not 0, and no secret.
    pub const fn channel_number(&self, token: Token) -> u64 {
        (token.0 as u64) << u8::BITS | self.worker_index as u64
    }

    pub const fn channel_token(number: u64) -> Token {
        Token((number >> u8::BITS) as usize)
    }
}
