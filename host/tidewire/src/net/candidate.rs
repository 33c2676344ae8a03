//! The addresses of a peer: which are worth dialling, and when.

use super::NetContext;
use super::dial::{ChannelError, Dial, DialPhase};
use super::path::Path;
use if_addrs::IfAddr;
use mio::Token;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use tidewire_channel::access::Credentials;
use tidewire_channel::frame::Offer;
use tidewire_channel::handshake::Agreement;

const BACKOFF_US_MIN: u64 = 20_000;
/// The longest backoff for an address that has worked, so that a link is back in use soon after it returns.
const BACKOFF_US_MAX: u64 = 250_000;
/// The longest backoff for an address that has never worked, so that trying it costs next to nothing.
const UNPROVEN_BACKOFF_US_MAX: u64 = 30_000_000;
/// How often an attempt is checked. A stalled one is given up, since a fresh start is quicker than TCP's own
/// backoff.
const ATTEMPT_US: u64 = 1_000_000;

/// One address at which the peer may be reached, and the attempts to dial it.
pub(super) struct Candidate {
    pub address: SocketAddr,
    attempt: Option<(Dial, u64)>,
    has_worked: bool,
    backoff_us: u64,
    /// When to dial, or to check on the attempt.
    pub due_us: u64,
}

impl Candidate {
    pub const fn new(address: SocketAddr) -> Self {
        Self { address, attempt: None, has_worked: false, backoff_us: BACKOFF_US_MIN, due_us: 0 }
    }

    /// How far the attempt has come, if one is under way.
    pub fn step(&self) -> Option<DialPhase> {
        self.attempt.as_ref().map(|(dial, _)| dial.step())
    }

    pub fn dial(
        &mut self,
        context: &NetContext,
        token: Token,
        credentials: Credentials,
    ) -> Result<(), ChannelError> {
        let dial = Dial::new(context, token, self.address, credentials)
            .inspect_err(|_| self.back_off(context))?;
        let now_us = context.now_us();
        (self.attempt, self.due_us) = (Some((dial, now_us)), now_us + ATTEMPT_US);
        Ok(())
    }

    /// Takes the attempt as far as it can go.
    pub fn advance(
        &mut self,
        context: &NetContext,
        channel: u64,
    ) -> Result<Option<(Path, Agreement)>, ChannelError> {
        let Some((dial, _)) = &mut self.attempt else { return Ok(None) };
        let Some(agreement) = dial.advance(channel).inspect_err(|_| self.back_off(context))? else {
            return Ok(None);
        };
        (self.has_worked, self.backoff_us) = (true, BACKOFF_US_MIN);
        self.due_us = context.now_us() + BACKOFF_US_MIN;
        Ok(self.attempt.take().map(|(dial, _)| (dial.path, agreement)))
    }

    /// Gives up an attempt that the network holds up. One that only waits for the peer's application
    /// may take any time, unless nothing shows that the peer is at this address.
    pub fn check(&mut self, context: &NetContext) -> Result<(), ChannelError> {
        let Some((dial, since_us)) = &mut self.attempt else { return Ok(()) };
        let (now_us, step) = (context.now_us(), dial.step());
        dial.path.check_delivery();
        let is_doubtful = !self.has_worked && now_us - *since_us >= context.timeout_us();
        if !dial.path.is_connected() || dial.path.is_stalled() || is_doubtful {
            self.back_off(context);
            return Err(ChannelError::Io { step, cause: ErrorKind::TimedOut.into() });
        }
        self.due_us = now_us + ATTEMPT_US;
        Ok(())
    }

    /// Shortens the backoff, because the channel needs another path.
    pub fn shorten_backoff(&mut self, now_us: u64) {
        if self.attempt.is_none() {
            self.backoff_us = self.backoff_us.min(BACKOFF_US_MAX);
            self.due_us = self.due_us.min(now_us + BACKOFF_US_MAX);
        }
    }

    fn back_off(&mut self, context: &NetContext) {
        (self.attempt, self.due_us) = (None, context.now_us() + self.backoff_us);
        let backoff_us_max = if self.has_worked { BACKOFF_US_MAX } else { UNPROVEN_BACKOFF_US_MAX };
        self.backoff_us = backoff_us_max.min(2 * self.backoff_us);
    }
}

/// This machine's addresses with their netmasks, besides loopback and link-local ones.
pub(super) fn subnets() -> Vec<(IpAddr, IpAddr)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces
        .filter(|interface| !interface.is_loopback() && !interface.is_link_local())
        .map(|interface| match interface.addr {
            IfAddr::V4(own) => (own.ip.into(), own.netmask.into()),
            IfAddr::V6(own) => (own.ip.into(), own.netmask.into()),
        })
        .collect()
}

/// Whether an offer is likely to lead to the peer. One of this machine's own addresses does not:
/// container bridges have the same on every machine.
pub(super) fn is_promising(offer: &Offer, subnets: &[(IpAddr, IpAddr)], is_local: bool) -> bool {
    let ip = offer.address.ip();
    if ip.is_unspecified() || ip.is_multicast() {
        return false;
    }
    if ip.is_loopback() || subnets.iter().any(|&(own, _)| own == ip) {
        return is_local && offer.is_named;
    }
    offer.is_named
        || subnets.iter().any(|&subnet| match (ip, subnet) {
            (IpAddr::V4(ip), (IpAddr::V4(own), IpAddr::V4(mask))) => ip & mask == own & mask,
            (IpAddr::V6(ip), (IpAddr::V6(own), IpAddr::V6(mask))) => ip & mask == own & mask,
            _ => false,
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbours_and_named_addresses_are_dialled() {
        let subnets = [("192.0.2.1", "255.255.255.0"), ("2001:db8::1", "ffff:ffff:ffff:ffff::")]
            .map(|(ip, mask)| (ip.parse().unwrap(), mask.parse().unwrap()));
        // Found by a remote peer, named by one, and named by a peer on this machine.
        for (address, expected) in [
            ("192.0.2.2:7", [true, true, true]),
            ("[2001:db8::2]:7", [true, true, true]),
            ("198.51.100.2:7", [false, true, true]),
            ("[2001:db8:1::2]:7", [false, true, true]),
            ("192.0.2.1:7", [false, false, true]),
            ("127.0.0.2:7", [false, false, true]),
            ("0.0.0.0:7", [false, false, false]),
        ] {
            let found =
                [(false, false), (true, false), (true, true)].map(|(is_named, is_local)| {
                    is_promising(
                        &Offer { address: address.parse().unwrap(), is_named },
                        &subnets,
                        is_local,
                    )
                });
            assert_eq!(found, expected, "{address}");
        }
    }
}
