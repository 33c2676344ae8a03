//! A port's GIDs as a lane's address offers them, and the path between two such addresses.

use crate::{Error, Gid};
use tidewire_channel::lane::gid::{is_ipv4, is_link_local};
use tidewire_channel::lane::rc::{Address, OFFERS_MAX, Offer, Offers, QpSettings};

/// Offers as many of a port's source GIDs as fit a lane's address. The best of each sort (IPv4 or
/// IPv6, link-local or routable) is always kept.
pub fn offers(sources: &[Gid]) -> Offers {
    let mut offers: Vec<Offer> = Vec::new();
    for gid in sources {
        let (kinds, prefix_bits) = (1 << gid.kind as u8, gid.prefix_bits().unwrap_or(0));
        match offers.iter_mut().find(|offer| offer.address == gid.address) {
            Some(offer) => offer.kinds |= kinds,
            None => offers.push(Offer { kinds, prefix_bits, address: gid.address }),
        }
    }
    let sort = |offer: &Offer| (is_ipv4(offer.address), is_link_local(offer.address));
    while offers.len() > OFFERS_MAX {
        let is_spare =
            |&at: &usize| offers[..at].iter().any(|best| sort(best) == sort(&offers[at]));
        offers.remove((0..offers.len()).rfind(is_spare).unwrap_or(OFFERS_MAX));
    }
    offers.into_iter().collect()
}

/// The path from `own` to `peer`, or an error that says what each side has.
pub fn path(own: &Address, peer: &Address) -> Result<QpSettings, Error> {
    own.path_to(peer).ok_or_else(|| Error::NoCommonGid { own: describe(own), peer: describe(peer) })
}

fn describe(address: &Address) -> String {
    let each = address.offers.iter().flat_map(|offer| {
        offer.kinds().map(|kind| format!("{kind} {}", offer.address.to_canonical()))
    });
    each.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests;
