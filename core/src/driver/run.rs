//! Many puts or gets between the same two regions, which a driver gets in one call.

use super::{Mode, Posted, Queue, Refusal, Span, Target, Work};

/// The ranges of one put or get between two given regions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Transfer {
    /// Where it starts in the local region.
    pub local_offset: u64,
    /// Where it starts in the remote region.
    pub remote_offset: u64,
    /// The number of bytes.
    pub length: u64,
}

/// Writes or reads between two regions. Each is one unit of [work](Self::work).
#[derive(Debug)]
pub struct Run<'a, M> {
    /// Whether they are writes.
    pub is_write: bool,
    /// The first byte of the local region, with its local key.
    pub local: Target,
    /// The first byte of the remote region.
    pub remote: Target,
    /// The local region, if writes that are shorter than so many bytes are inline.
    pub inline: Option<(&'a M, u32)>,
    /// Their ranges, each shorter than 4 GiB.
    pub transfers: &'a [Transfer],
}

/// What a driver has taken of a [`Run`]: first the units that have finished, and then those that are pending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Taken {
    /// How many have [finished](Posted::Finished) within the call.
    pub finished: usize,
    /// How many an event will tell of.
    pub pending: usize,
    /// Why it has not taken the next, if there is one.
    pub refusal: Option<Refusal>,
}

impl<'a, M> Run<'a, M> {
    /// The work for one of its transfers.
    #[inline(always)]
    pub fn work(&self, transfer: &Transfer) -> Work<'a, M> {
        let (offset, length) = (transfer.local_offset, transfer.length as u32);
        let address = self.remote.address.wrapping_add(transfer.remote_offset);
        let far = Target { address, ..self.remote };
        let near =
            Span { address: self.local.address.wrapping_add(offset), length, key: self.local.key };
        match self.inline {
            Some((memory, end)) if length < end => {
                Work::WriteInline { memory, offset, length, to: far }
            }
            _ if self.is_write => Work::Write { from: near, to: far },
            _ => Work::Read { from: far, to: near },
        }
    }

    /// Posts, one by one, the units that follow those which have been `taken`.
    #[inline(never)]
    pub fn post_rest(
        &self,
        queue: &mut (impl Queue<M> + ?Sized),
        mode: Mode,
        mut taken: Taken,
    ) -> Taken {
        for transfer in &self.transfers[taken.finished + taken.pending..] {
            match queue.post(self.work(transfer), mode) {
                Ok(Posted::Pending) => taken.pending += 1,
                Ok(Posted::Finished(_)) => taken.finished += 1,
                Err(refusal) => return Taken { refusal: Some(refusal), ..taken },
            }
        }
        taken
    }
}
