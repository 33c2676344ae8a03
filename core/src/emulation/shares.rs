//! Agreeing on a share, through which two devices on one machine exchange pieces.
//!
//! Each end of a lane offers its own, when it first has a piece from staged memory to staged memory. Only the
//! origin's share carries a piece, so each side still reads and writes only its own regions.

use super::Emulation;
use crate::collections::Handle;
use crate::driver::{Destination, Driver, Mode, Native, Payload, Received, Refusal};
use crate::endpoint::{Incoming, Parameters, Peer, ProtocolViolation, ensure};
use crate::lane::{Sharing, Unit};
use crate::memory::{Memory, Rights};
use crate::region::{Credential, Extent, Method, Traits};
use crate::staging::{Share, ShareHandle, is_staged, staging};
use crate::wire::{Header, ShareHeader};
use core::task::Poll;

/// Whether the peer is on this machine. No other may name memory here by a handle.
const fn is_neighbour(parameters: &Parameters) -> bool {
    parameters.native.contains(Native::TRANSFERS) && !parameters.is_rdma
}

impl Emulation<'_, '_> {
    /// The share for a piece of staged memory, if one suits it. The piece is refused until the peer has said whether it
    /// could open the share.
    pub(super) fn share_for<D, M: Memory>(
        &mut self,
        peer: &mut Peer<D, M>,
        ordinal: usize,
        piece: &Extent,
    ) -> Result<Option<Share>, Refusal> {
        let (parameters, import) =
            (peer.endpoint.parameters(), peer.shared.remotes.get(piece.path.remote));
        if !is_neighbour(parameters)
            || piece.path.method != Method::Software
            || !import.info.traits.contains(Traits::STAGED)
        {
            return Ok(None);
        }
        let copies = peer.lanes[ordinal].copies.get_mut();
        match copies.ours {
            Sharing::Open(share) => return Ok(Some(share)),
            Sharing::Refused => return Ok(None),
            Sharing::Untried => {
                let memory = peer.shared.regions.get(piece.path.local).memory();
                copies.ours = Sharing::Preparing(staging::<M>().share(memory, None));
                *self.state.offered_for.get_mut() = Some(import.region);
                self.state.owing |= 1 << ordinal;
            }
            _ => {}
        }
        Err(Refusal::Full)
    }

    /// Sends a live lane's offer of a share and its answer to the peer's, once they are ready. Returns whether anything
    /// moved or is under way.
    pub fn tell_of_shares<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        ordinal: usize,
    ) -> bool {
        let (lane, rails, mut moved) = (&mut peer.lanes[ordinal], &mut *peer.shared.rails, false);
        if let Sharing::Preparing(share) = lane.copies.get().ours {
            let next = match staging::<M>().poll_share(share) {
                Poll::Pending => Some(Sharing::Preparing(share)),
                Poll::Ready(Ok(handle)) => {
                    let nobody = Credential { handle: Handle(0), secret: 0 };
                    let offer = ShareHeader::Offer(self.state.offered_for.get().unwrap_or(nobody));
                    let (header, payload) = (Header::Share(offer), Payload::Bytes(&handle));
                    let sent = lane.send(rails, &header, payload, Mode::empty(), &Unit::UNOWNED);
                    sent.ok().map(|()| Sharing::Offered(share))
                }
                Poll::Ready(Err(_)) => {
                    staging::<M>().unshare(share);
                    Some(Sharing::Refused)
                }
            };
            moved = next.inspect(|&next| lane.copies.get_mut().ours = next).is_some();
        }
        let answer = match lane.copies.get().theirs {
            Sharing::Preparing(share) => match staging::<M>().poll_share(share) {
                Poll::Pending => return true,
                Poll::Ready(Ok(_)) => Sharing::Open(share),
                Poll::Ready(Err(_)) => {
                    staging::<M>().unshare(share);
                    lane.copies.get_mut().theirs = Sharing::Refusing;
                    Sharing::Refused
                }
            },
            Sharing::Refusing => Sharing::Refused,
            _ => return moved,
        };
        let header = Header::Share(ShareHeader::Opened(answer != Sharing::Refused));
        let told = lane.say(rails, header).map(|()| lane.copies.get_mut().theirs = answer);
        moved | told.is_ok()
    }

    /// Begins to open the peer's share, for the device of the region that it names.
    #[cold]
    pub fn take_offer<M: Memory>(
        &mut self,
        peer: &mut Peer<impl Driver<M>, M>,
        incoming: &mut Incoming,
        region: Credential,
    ) -> Result<(), ProtocolViolation> {
        let (copies, mut handle) = (peer.lanes[incoming.ordinal].copies.get_mut(), [0; _]);
        ensure(copies.theirs == Sharing::Untried && is_neighbour(peer.endpoint.parameters()))?;
        ensure(incoming.payload_bytes as usize == size_of::<ShareHandle>())?;
        ensure(
            incoming.store(peer.shared.rails, Destination::Bytes(&mut handle)) == Received::Whole,
        )?;
        copies.theirs = match peer.shared.regions.exposed(region, 0, 0, Rights::empty()) {
            Some(memory) if is_staged(memory) => {
                Sharing::Preparing(staging::<M>().share(memory, Some(handle)))
            }
            _ => Sharing::Refusing,
        };
        self.state.owing |= 1 << incoming.ordinal;
        Ok(())
    }

    /// Hears whether the peer has opened this side's.
    #[cold]
    pub fn take_opened<D, M: Memory>(
        peer: &mut Peer<D, M>,
        ordinal: usize,
        is_open: bool,
    ) -> Result<(), ProtocolViolation> {
        let ours = &mut peer.lanes[ordinal].copies.get_mut().ours;
        let Sharing::Offered(share) = *ours else { return Err(ProtocolViolation) };
        if !is_open {
            staging::<M>().unshare(share);
        }
        *ours = if is_open { Sharing::Open(share) } else { Sharing::Refused };
        Ok(())
    }
}
