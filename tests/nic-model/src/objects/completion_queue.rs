//! A completion queue: its ring of entries and its notifications.

use std::sync::Arc;

use super::ContextId;
use super::events::EventQueue;
use super::locked_memory::Charge;
use crate::report::fatal;
use crate::span::Span;
use crate::table::Handle;

const DESCRIPTOR_BYTES: usize = 64;
const INDEX_MASK: u32 = 0xff_ffff;
const CONSUMER_RECORD: usize = 0;
const ARM_RECORD: usize = 4;
const ARM_SOLICITED_ONLY: u32 = 1 << 24;
const ARM_SEQUENCE_SHIFT: u32 = 28;

const SOLICITED: u8 = 0x2;
const SCATTERED_32: u8 = 0x4;
const SCATTERED_64: u8 = 0x8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Request = 0,
    ReceivedWriteImmediate = 1,
    ReceivedSend = 2,
    ReceivedSendImmediate = 3,
    RequestError = 13,
    ReceiveError = 14,
}

/// The vendor's code in the high byte and the syndrome in the low one, as an entry holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    LocalLength = 0x6801,
    LocalOperation = 0x6102,
    LocalProtection = 0x5204,
    Flushed = 0xf905,
    RemoteInvalidRequest = 0x8a12,
    RemoteAccess = 0x8813,
    RemoteOperation = 0x8914,
    RetriesExceeded = 0x8115,
    RnrRetriesExceeded = 0x8716,
}

#[derive(Default)]
pub struct Cqe {
    pub kind: Kind,
    pub syndrome: Option<Syndrome>,
    pub user_index: u32,
    pub qpn: u32,
    pub send_opcode: u8,
    pub wqe_index: u16,
    pub bytes: u32,
    pub immediate: u32,
    pub solicited: bool,
    /// Data that the entry carries in place of the buffer.
    pub scattered: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Armed {
    No,
    ForSolicited,
    ForAny,
}

pub struct CompletionQueue {
    pub context: ContextId,
    pub page: Handle,
    /// How many send and receive queues report to it.
    pub users: usize,
    pub charge: Charge,
    ring: Span,
    records: Span,
    entry_bytes: usize,
    produced: u32,
    /// What `produced` was after the latest solicited entry.
    produced_solicited: Option<u32>,
    armed: Armed,
    events_raised: u32,
    channel: Option<Arc<EventQueue>>,
    /// The user handle by which its events name it.
    pub name: u64,
    pub errors_raised: u32,
}

impl CompletionQueue {
    pub fn new(
        context: ContextId,
        page: Handle,
        ring: Span,
        entry_bytes: usize,
        records: Span,
        channel: Option<Arc<EventQueue>>,
        name: u64,
    ) -> Self {
        // A first request to arm is all zeros, like a fresh record. A stale sequence number tells
        // them apart when another queue's doorbell has overwritten this one's.
        records.after(ARM_RECORD).write(&(2u32 << ARM_SEQUENCE_SHIFT).to_be_bytes());
        Self {
            context,
            page,
            users: 0,
            charge: Charge::default(),
            ring,
            records,
            entry_bytes,
            produced: 0,
            produced_solicited: None,
            armed: Armed::No,
            events_raised: 0,
            channel,
            name,
            errors_raised: 0,
        }
    }

    /// How much data one entry can carry.
    pub fn scatter_bytes_max(&self) -> usize {
        self.entry_bytes / 2
    }

    pub fn push(&mut self, completion: &Cqe) {
        let entries = (self.ring.bytes() / self.entry_bytes) as u32;
        let consumed = self.records.record(CONSUMER_RECORD);
        if self.entries_after(consumed) >= entries {
            fatal(format_args!(
                "completion queue overrun: it has {entries} entries, {} were written, the doorbell \
                 record says that {consumed} were consumed, and queue pair {:#x} has another",
                self.produced, completion.qpn,
            ));
        }
        let slot = (self.produced % entries) as usize;
        let entry = self.ring.part(slot * self.entry_bytes, self.entry_bytes);
        write_entry(entry, completion, self.produced & entries != 0);
        self.produced = self.produced.wrapping_add(1);

        let solicited = completion.is_solicited();
        if solicited {
            self.produced_solicited = Some(self.produced);
        }
        if self.armed == Armed::ForAny || (self.armed == Armed::ForSolicited && solicited) {
            self.notify();
        }
    }

    /// Acts on the arm record. A request counts only if its sequence number shows that the program
    /// has taken every earlier event, and fires at once if the program has entries yet to see.
    pub fn read_arm_record(&mut self) {
        let request = self.records.record(ARM_RECORD);
        if (request >> ARM_SEQUENCE_SHIFT) % 4 != self.events_raised % 4 {
            return;
        }
        let unseen = self.entries_after(request);
        let due = if request & ARM_SOLICITED_ONLY == 0 {
            self.armed = Armed::ForAny;
            unseen != 0
        } else {
            if self.armed == Armed::No {
                self.armed = Armed::ForSolicited;
            }
            self.produced_solicited.is_some_and(|index| self.entries_after(index) < unseen)
        };
        if due {
            self.notify();
        }
    }

    /// Takes back the events that the program has not read, and returns how many it has read.
    pub fn retire_events(self) -> u32 {
        self.channel.map_or(0, |channel| self.events_raised - channel.withdraw(self.name))
    }

    fn entries_after(&self, index: u32) -> u32 {
        self.produced.wrapping_sub(index) & INDEX_MASK
    }

    fn notify(&mut self) {
        self.armed = Armed::No;
        self.events_raised += 1;
        if let Some(channel) = &self.channel {
            channel.push_completion(self.name);
        }
    }
}

impl Cqe {
    fn is_solicited(&self) -> bool {
        self.solicited || self.syndrome.is_some()
    }
}

fn write_entry(entry: Span, completion: &Cqe, owner: bool) {
    let mut fields = [0; DESCRIPTOR_BYTES - 1];
    let mut put = |offset: usize, bytes: &[u8]| {
        fields[offset..offset + bytes.len()].copy_from_slice(bytes);
    };
    put(32, &completion.user_index.to_be_bytes());
    put(36, &completion.immediate.to_be_bytes());
    put(44, &completion.bytes.to_be_bytes());
    put(54, &completion.syndrome.map_or(0, |syndrome| syndrome as u16).to_be_bytes());
    put(56, &completion.qpn.to_be_bytes());
    put(56, &[completion.send_opcode]);
    put(60, &completion.wqe_index.to_be_bytes());

    let data = completion.scattered.as_slice();
    let format = match data.len() {
        0 => 0,
        1..=32 => {
            put(0, data);
            if completion.kind == Kind::Request {
                // libmlx5 44 looks for a requester's data at the start of a 128-byte entry.
                entry.write(data);
            }
            SCATTERED_32
        }
        _ => {
            entry.write(data);
            SCATTERED_64
        }
    };
    let solicited = if completion.is_solicited() { SOLICITED } else { 0 };

    let descriptor = entry.after(entry.bytes() - DESCRIPTOR_BYTES);
    descriptor.write(&fields);
    let last = (completion.kind as u8) << 4 | format | solicited | u8::from(owner);
    descriptor.publish(DESCRIPTOR_BYTES - 1, last);
}
