//! The formats of send and receive work queue entries. All fields are big-endian.

use super::Fault;
use crate::objects::completion_queue::{Cqe, Kind, Syndrome};
use crate::objects::queue_pair::{BLOCK_BYTES, QueuePair, SEGMENT_BYTES};
use crate::objects::region::{Range, TERMINATOR_KEY};
use crate::report::fatal;
use crate::settings::SEND_ENTRY_BYTES_MAX;

const NOP: u8 = 0x00;
const WRITE: u8 = 0x08;
const WRITE_IMMEDIATE: u8 = 0x09;
const SEND: u8 = 0x0a;
const SEND_IMMEDIATE: u8 = 0x0b;
const READ: u8 = 0x10;
const COMPARE_SWAP: u8 = 0x11;
const FETCH_ADD: u8 = 0x12;

const SOLICITED: u8 = 0x02;
const SIGNALLED: u8 = 0x08;
const INLINE: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

/// What a send entry asks for. A `remote` range is as long as the local data.
#[derive(Clone, Copy)]
pub enum Operation {
    Nop,
    Write { remote: Range, immediate: Option<u32> },
    Send { immediate: Option<u32> },
    Read { remote: Range },
    Atomic { remote: Range, atomic: Atomic },
}

pub enum Data {
    Inline(Vec<u8>),
    Ranges(Vec<Range>),
}

/// What a request waits for before it starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    None,
    /// Earlier READs and atomics. This is what `IBV_SEND_FENCE` asks for.
    Responses,
    /// All earlier requests.
    StrongOrder,
}

pub struct Request {
    pub operation: Operation,
    pub data: Data,
    pub fence: Fence,
    pub signalled: bool,
    pub solicited: bool,
}

/// A copy of an entry of a send queue. Only its length has been checked.
pub struct SendWqe {
    index: u16,
    bytes: Vec<u8>,
}

impl SendWqe {
    pub fn next(qp: &QueuePair) -> Option<Self> {
        Self::after(qp, 0)
    }

    /// The WQE that starts `skipped` blocks after the head of the queue.
    ///
    /// An impossible length is fatal, since the NIC could not find the entries to flush after it.
    pub fn after(qp: &QueuePair, skipped: usize) -> Option<Self> {
        let blocks_due = qp.send.slots_due() - skipped;
        if blocks_due == 0 {
            return None;
        }
        let index = qp.send.next_index().wrapping_add(skipped as u16);
        let first_block = qp.send.peek(skipped, 1);
        let segments = usize::from(first_block[7]);
        let blocks = (segments * SEGMENT_BYTES).div_ceil(BLOCK_BYTES);
        if blocks == 0 || blocks > blocks_due {
            fatal(format_args!(
                "queue pair {:#x}: malformed WQE at index {index}: ds is {segments}, and the \
                 doorbell record announces {blocks_due} blocks; the control segment is {:02x?}",
                qp.number,
                &first_block[..SEGMENT_BYTES],
            ));
        }
        let mut bytes = if blocks == 1 { first_block } else { qp.send.peek(skipped, blocks) };
        bytes.truncate(segments * SEGMENT_BYTES);
        Some(Self { index, bytes })
    }

    pub fn blocks(&self) -> usize {
        self.bytes.len().div_ceil(BLOCK_BYTES)
    }

    pub fn completion(&self, qp: &QueuePair, kind: Kind) -> Cqe {
        Cqe { send_opcode: self.bytes[3], ..qp.completion(kind, self.index) }
    }

    pub fn parse(&self, qpn: u32) -> Result<Request, Fault> {
        let mut rest = self.bytes.as_slice();
        let control = take_segment(&mut rest)?;
        let (modifier, opcode, flags) = (control[0], control[3], control[11]);
        if u16::from_be_bytes(field(control, 1)) != self.index {
            return Err(malformed("the control segment has the wrong index"));
        }
        if u32::from_be_bytes(field(control, 4)) >> 8 != qpn {
            return Err(malformed("the control segment has the wrong queue pair number"));
        }
        if modifier != 0 || self.bytes.len() > SEND_ENTRY_BYTES_MAX.into() {
            return Err(malformed("the control segment has an opcode modifier or too large a ds"));
        }
        let fence = match flags >> 5 {
            // The small fence orders only local operations, of which none is modelled.
            0 | 1 => Fence::None,
            2 | 4 => Fence::Responses,
            3 => Fence::StrongOrder,
            _ => return Err(malformed("the fence mode is reserved")),
        };
        let immediate = matches!(opcode, WRITE_IMMEDIATE | SEND_IMMEDIATE)
            .then(|| u32::from_be_bytes(field(control, 12)));
        let (operation, data) = parse_body(opcode, immediate, rest)?;
        let (signalled, solicited) = (flags & SIGNALLED != 0, flags & SOLICITED != 0);
        Ok(Request { operation, data, fence, signalled, solicited })
    }
}

impl Data {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Ranges(ranges) => ranges.iter().map(|range| range.bytes).sum(),
        }
    }
}

/// The buffers of the receive that the QP's next message fills.
pub fn next_receive_list(qp: &QueuePair) -> Vec<Range> {
    let list = |segments: &[u8]| {
        let ranges = segments.chunks(SEGMENT_BYTES).map(data_range);
        ranges.take_while(|range| range.key != TERMINATOR_KEY).collect()
    };
    match &qp.taken_receive {
        Some(taken) => list(&taken.data_segments),
        None => list(&qp.receive.peek(0, 1)[usize::from(qp.has_signatures) * SEGMENT_BYTES..]),
    }
}

fn parse_body(
    opcode: u8,
    immediate: Option<u32>,
    mut rest: &[u8],
) -> Result<(Operation, Data), Fault> {
    match opcode {
        NOP => Ok((Operation::Nop, Data::Ranges(Vec::new()))),
        SEND | SEND_IMMEDIATE => Ok((Operation::Send { immediate }, parse_data(rest)?)),
        WRITE | WRITE_IMMEDIATE => {
            let remote = take_segment(&mut rest)?;
            let data = parse_data(rest)?;
            Ok((Operation::Write { remote: remote_range(remote, &data), immediate }, data))
        }
        READ => {
            let remote = take_segment(&mut rest)?;
            let data = parse_targets(rest)?;
            Ok((Operation::Read { remote: remote_range(remote, &data) }, data))
        }
        COMPARE_SWAP | FETCH_ADD => {
            let remote = take_segment(&mut rest)?;
            let operands = take_segment(&mut rest)?;
            let [first, compare] = [0, 8].map(|offset| u64::from_be_bytes(field(operands, offset)));
            let atomic = match opcode {
                FETCH_ADD => Atomic::FetchAdd(first),
                _ => Atomic::CompareSwap { compare, swap: first },
            };
            let data = parse_targets(rest)?;
            if data.bytes() != 8 {
                return Err(Fault(Syndrome::LocalLength, "an atomic's buffer is not 8 bytes long"));
            }
            Ok((Operation::Atomic { remote: remote_range(remote, &data), atomic }, data))
        }
        _ => Err(malformed("the opcode is unknown")),
    }
}

fn parse_data(segments: &[u8]) -> Result<Data, Fault> {
    if segments.is_empty() || !is_inline(segments) {
        return parse_targets(segments);
    }
    let end = 4 + (u32::from_be_bytes(field(segments, 0)) & !INLINE) as usize;
    if end.next_multiple_of(SEGMENT_BYTES) != segments.len() {
        return Err(malformed("ds does not match the length of the inline data"));
    }
    Ok(Data::Inline(segments[4..end].to_vec()))
}

fn parse_targets(segments: &[u8]) -> Result<Data, Fault> {
    if segments.chunks(SEGMENT_BYTES).any(is_inline) {
        return Err(malformed("inline data stands where a buffer is needed"));
    }
    Ok(Data::Ranges(segments.chunks(SEGMENT_BYTES).map(data_range).collect()))
}

fn is_inline(segment: &[u8]) -> bool {
    u32::from_be_bytes(field(segment, 0)) & INLINE != 0
}

fn data_range(segment: &[u8]) -> Range {
    let bytes = match u32::from_be_bytes(field(segment, 0)) {
        0 => 1 << 31,
        count => count as usize,
    };
    let key = u32::from_be_bytes(field(segment, 4));
    Range { key, address: u64::from_be_bytes(field(segment, 8)), bytes }
}

fn remote_range(segment: &[u8], data: &Data) -> Range {
    let key = u32::from_be_bytes(field(segment, 8));
    Range { key, address: u64::from_be_bytes(field(segment, 0)), bytes: data.bytes() }
}

fn take_segment<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    rest.split_off(..SEGMENT_BYTES).ok_or(malformed("ds is too small for the opcode"))
}

fn field<const BYTES: usize>(segment: &[u8], offset: usize) -> [u8; BYTES] {
    *segment[offset..].first_chunk().expect("the field lies inside the segment")
}

fn malformed(why: &'static str) -> Fault {
    Fault(Syndrome::LocalOperation, why)
}
