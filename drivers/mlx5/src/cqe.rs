//! The format of completion queue entries (CQEs). Every field is big-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 44 to 47 | the length of a received message |
//! | 54, 55 | of an error: the vendor's code, and the syndrome |
//! | 57 to 59 | the queue pair's number |
//! | 60, 61 | the index of the WQE's first block |
//! | 63 | from the top: the opcode (4 bits), the format (2), solicited, and the owner bit |

use tidewire_core::driver::Cause;
use tidewire_rc::LaneFailure;

pub const BYTES: usize = 64;
pub const QPN_AT: usize = 56;
pub const INDEX_AT: usize = 60;
pub const KIND_AT: usize = 63;
pub const OWNER: u8 = 0x01;
/// The kind of an entry that the device has never written.
pub const INVALID: u8 = 0xf0;

const LENGTH_AT: usize = 44;
const VENDOR_CODE_AT: usize = 54;
const SYNDROME_AT: usize = 55;
/// The format bits, which say that data was scattered into the CQE or that it is compressed. Both
/// features are switched off.
const FORMAT: u8 = 0x0c;

/// The QP's number, from the word at [`QPN_AT`], whose top byte is another field.
#[inline(always)]
pub const fn qpn(word: [u8; 4]) -> u32 {
    u32::from_be_bytes(word) & 0xff_ffff
}

/// The bits of a CQE's last word that [`sent`] gives. `NEXT_INDEX` adds 1 to the WQE index there.
pub const SENT_MASK: u64 = 0x00ff_ffff_ffff_00ff;
pub const NEXT_INDEX: u64 = 1 << 16;

/// The last word of an entry that reports finished work.
#[inline(always)]
pub const fn sent(qpn: u32, index: u16, owner: u8) -> u64 {
    (qpn as u64) << 32 | (index as u64) << 16 | owner as u64
}

/// What an entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodedCqe {
    /// The work up to the WQE at `index` has finished.
    Sent {
        index: u16,
    },
    Received {
        length: u32,
    },
    SendFailed {
        index: u16,
        failure: LaneFailure,
    },
    /// A receive has failed. This also stands for a CQE that makes no sense, since it blames no
    /// work.
    ReceiveFailed(LaneFailure),
}

/// A private copy of an entry.
#[repr(align(8))]
pub struct Cqe(pub [u8; BYTES]);

impl Cqe {
    pub fn qpn(&self) -> u32 {
        qpn(self.field(QPN_AT))
    }

    /// The index of the receive WQE that this CQE completes, if it is a responder's.
    #[cfg(feature = "dv")]
    pub fn receive_index(&self) -> Option<u16> {
        matches!(self.0[KIND_AT] >> 4, 1..=4 | 14).then(|| u16::from_be_bytes(self.field(INDEX_AT)))
    }

    pub fn report(&self) -> DecodedCqe {
        let (kind, index) = (self.0[KIND_AT], u16::from_be_bytes(self.field(INDEX_AT)));
        match kind >> 4 {
            13 => DecodedCqe::SendFailed { index, failure: self.failure() },
            14 => DecodedCqe::ReceiveFailed(self.failure()),
            _ if kind & FORMAT != 0 => DecodedCqe::ReceiveFailed(Cause::Device.into()),
            0 => DecodedCqe::Sent { index },
            2 => DecodedCqe::Received { length: u32::from_be_bytes(self.field(LENGTH_AT)) },
            // Immediate data and invalidations, which no driver of ours sends.
            1 | 3 | 4 => DecodedCqe::ReceiveFailed(Cause::BadResponse.into()),
            _ => DecodedCqe::ReceiveFailed(Cause::Device.into()),
        }
    }

    #[cold]
    fn failure(&self) -> LaneFailure {
        let cause = match self.0[SYNDROME_AT] {
            0x01 => Cause::LocalLength,
            0x02 | 0x06 => Cause::LocalOperation,
            0x04 | 0x11 => Cause::LocalAccess,
            0x05 => Cause::Stopped,
            0x10 | 0x22 => Cause::BadResponse,
            0x12 => Cause::RemoteRequest,
            0x13 => Cause::RemoteAccess,
            0x14 => Cause::RemoteOperation,
            0x15 => Cause::RetriesExceeded,
            0x16 => Cause::ReceiverNotReady,
            _ => Cause::Device,
        };
        LaneFailure { cause, vendor_code: self.0[VENDOR_CODE_AT] }
    }

    /// The field at byte `at`. Each field is aligned to its size.
    #[inline(always)]
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.0.as_chunks().0[at / N]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last 16 bytes of entries from real NICs, as their users published them.
    #[test]
    fn published_error_entries_read_as_libmlx5_reads_them() {
        let published: [(u128, _, _, _); 5] = [
            (0x00008813_10012abe_0dd0c1d3, Cause::RemoteAccess, 0x88, 0x12abe),
            (0x01006102_0800012e_1f3a2cd2, Cause::LocalOperation, 0x61, 0x12e),
            (0x92005204_0a00082f_0000c5d2, Cause::LocalAccess, 0x52, 0x82f),
            (0x00008a12_100023e8_00016cd2, Cause::RemoteRequest, 0x8a, 0x23e8),
            (0x60106801_0a001dbb_000f9fd2, Cause::LocalLength, 0x68, 0x1dbb),
        ];
        for (tail, cause, vendor_code, qpn) in published {
            let mut entry = Cqe([0; BYTES]);
            entry.0[48..].copy_from_slice(&tail.to_be_bytes());
            let (index, failure) = ((tail >> 16) as u16, LaneFailure { cause, vendor_code });
            assert_eq!(entry.report(), DecodedCqe::SendFailed { index, failure });
            assert_eq!(entry.qpn(), qpn);
        }
    }
}
