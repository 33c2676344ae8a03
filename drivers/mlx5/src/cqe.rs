//! The format of completion queue entries. Every field is big-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 44 to 47 | the length of a received message |
//! | 54, 55 | of an error: the vendor's code, and the syndrome |
//! | 57 to 59 | the queue pair's number |
//! | 60, 61 | the index of the WQE's first block |
//! | 63 | from the top: the opcode (4 bits), the format (2), solicited, and the owner bit |

use tidewire_core::driver::Cause;
use tidewire_rc::Failure;

pub const BYTES: usize = 64;
pub const QUEUE_PAIR_AT: usize = 56;
pub const INDEX_AT: usize = 60;
pub const KIND_AT: usize = 63;
pub const OWNER: u8 = 0x01;
/// The kind of an entry that the device has never written.
pub const INVALID: u8 = 0xf0;

const LENGTH_AT: usize = 44;
const VENDOR_CODE_AT: usize = 54;
const SYNDROME_AT: usize = 55;
/// Data scattered into the entry, or compression. Both are switched off.
const FORMAT: u8 = 0x0c;

/// The queue pair's number, from the word at [`QUEUE_PAIR_AT`], whose top byte is something else.
#[inline(always)]
pub const fn queue_pair(word: [u8; 4]) -> u32 {
    u32::from_be_bytes(word) & 0xff_ffff
}

/// The bits of an entry's last word that [`sent`] gives, and one step of the index there.
pub const SENT_MASK: u64 = 0x00ff_ffff_ffff_00ff;
pub const NEXT_INDEX: u64 = 1 << 16;

/// The last word of an entry that reports finished work.
#[inline(always)]
pub const fn sent(queue_pair: u32, index: u16, owner: u8) -> u64 {
    (queue_pair as u64) << 32 | (index as u64) << 16 | owner as u64
}

/// What an entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// The work up to the WQE at `index` has finished.
    Sent {
        index: u16,
    },
    Received {
        length: u32,
    },
    SendFailed {
        index: u16,
        failure: Failure,
    },
    /// Also stands for an entry that makes no sense, since it blames no work.
    ReceiveFailed(Failure),
}

/// A private copy of an entry.
#[repr(align(8))]
pub struct Entry(pub [u8; BYTES]);

impl Entry {
    pub fn queue_pair(&self) -> u32 {
        queue_pair(self.field(QUEUE_PAIR_AT))
    }

    pub fn report(&self) -> Report {
        let (kind, index) = (self.0[KIND_AT], u16::from_be_bytes(self.field(INDEX_AT)));
        match kind >> 4 {
            13 => Report::SendFailed { index, failure: self.failure() },
            14 => Report::ReceiveFailed(self.failure()),
            _ if kind & FORMAT != 0 => Report::ReceiveFailed(Cause::Device.into()),
            0 => Report::Sent { index },
            2 => Report::Received { length: u32::from_be_bytes(self.field(LENGTH_AT)) },
            // Immediate data and invalidations, which no driver of ours sends.
            1 | 3 | 4 => Report::ReceiveFailed(Cause::BadResponse.into()),
            _ => Report::ReceiveFailed(Cause::Device.into()),
        }
    }

    #[cold]
    fn failure(&self) -> Failure {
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
        Failure { cause, vendor_code: self.0[VENDOR_CODE_AT] }
    }

    /// Each field is aligned to its size.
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
        for (tail, cause, vendor_code, queue_pair) in published {
            let mut entry = Entry([0; BYTES]);
            entry.0[48..].copy_from_slice(&tail.to_be_bytes());
            let (index, failure) = ((tail >> 16) as u16, Failure { cause, vendor_code });
            assert_eq!(entry.report(), Report::SendFailed { index, failure });
            assert_eq!(entry.queue_pair(), queue_pair);
        }
    }
}
