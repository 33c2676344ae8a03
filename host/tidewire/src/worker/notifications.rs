//! The notifications that have arrived, until the application reads them.
//!
//! They are taken out of the core as they come, so that their senders need not wait for the reader.

use crate::EndpointId;
use crate::rail::Core;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::io::Read;
use tidewire_core::NotificationPart;

/// The longest notification between hosts. Firmware sends and takes at most 1,024 bytes.
pub const NOTIFICATION_BYTES_MAX: usize = tidewire_core::LONG_NOTIFICATION_BYTES_MAX;

const LENGTH_BYTES: usize = size_of::<u32>();

/// A peer's notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notification<'a> {
    /// The endpoint on which it came.
    pub endpoint: EndpointId,
    /// What it says.
    pub bytes: &'a [u8],
}

/// One peer's notifications.
#[derive(Default)]
struct PeerInbox {
    /// The notifications, each behind its length. The last may still be arriving.
    bytes: VecDeque<u8>,
    /// How many of `bytes` belong to notifications that are whole.
    whole_bytes: usize,
    /// How long `bytes` will be once the last notification is whole.
    promised_bytes: usize,
    has_ended: bool,
}

impl PeerInbox {
    /// Drops a notification that will never be whole, and returns the bytes that it was promised.
    fn drop_unfinished(&mut self) -> usize {
        self.bytes.truncate(self.whole_bytes);
        std::mem::replace(&mut self.promised_bytes, self.whole_bytes) - self.whole_bytes
    }

    fn first_length(&self) -> usize {
        u32::from_ne_bytes(std::array::from_fn(|at| self.bytes[at])) as usize
    }
}

pub(crate) struct UnreadNotifications {
    queues: FxHashMap<EndpointId, PeerInbox>,
    /// The endpoints that have a whole notification. They take turns.
    ready: VecDeque<EndpointId>,
    /// The endpoints whose next notification has found no room.
    paused: VecDeque<EndpointId>,
    /// The endpoints that have ended, and may have left a notification unfinished.
    ended: Vec<EndpointId>,
    bytes_max: usize,
    promised_bytes: usize,
    /// The part of `promised_bytes` that whole notifications hold.
    whole_bytes: usize,
    /// The memory of all queues.
    capacity_bytes: usize,
    /// The last notification that was lent out.
    lent: Vec<u8>,
}

impl UnreadNotifications {
    pub fn new(bytes_max: u64) -> Self {
        Self {
            queues: FxHashMap::default(),
            ready: VecDeque::new(),
            paused: VecDeque::new(),
            ended: Vec::new(),
            bytes_max: bytes_max.try_into().unwrap_or(usize::MAX),
            promised_bytes: 0,
            whole_bytes: 0,
            capacity_bytes: 0,
            lent: Vec::new(),
        }
    }

    /// The bytes that count against its bound.
    #[cfg(feature = "metrics")]
    pub const fn unread_bytes(&self) -> usize {
        self.promised_bytes
    }

    /// Takes what has arrived and has room. Returns whether there was any.
    pub fn collect(&mut self, core: &mut Core) -> bool {
        let mut is_any = false;
        while let Some(part) =
            core.notification_part(&mut |from, bytes, has_ended| self.admit(from, bytes, has_ended))
        {
            self.append(part);
            is_any = true;
        }
        while let Some(endpoint) = self.ended.pop() {
            if let Some(queue) = self.queues.get_mut(&endpoint) {
                queue.has_ended = true;
                self.promised_bytes -= queue.drop_unfinished();
                self.free_if_empty(endpoint);
            }
        }
        is_any
    }

    /// Frees what an endpoint holds, once its last notifications have been read.
    pub fn note_end(&mut self, endpoint: EndpointId) {
        self.ended.push(endpoint);
    }

    /// The sender and the length of the next notification to be read.
    pub fn peek(&self) -> Option<(EndpointId, usize)> {
        let endpoint = *self.ready.front()?;
        Some((endpoint, self.queues[&endpoint].first_length()))
    }

    /// Moves the next notification into a buffer of exactly its length.
    pub fn take_into(&mut self, core: &mut Core, buffer: &mut [u8]) {
        let endpoint = self.ready.pop_front().expect("the caller has peeked");
        let queue = self.queues.get_mut(&endpoint).expect("it has a notification");
        let bytes = LENGTH_BYTES + buffer.len();
        queue.bytes.drain(..LENGTH_BYTES);
        queue.bytes.read_exact(buffer).expect("it is whole");
        queue.whole_bytes -= bytes;
        queue.promised_bytes -= bytes;
        self.promised_bytes -= bytes;
        self.whole_bytes -= bytes;
        match queue.whole_bytes {
            0 => self.free_if_empty(endpoint),
            _ => self.ready.push_back(endpoint),
        }
        let tries =
            if self.ready.is_empty() { self.paused.len() } else { self.paused.len().min(1) };
        self.paused.drain(..tries).for_each(|endpoint| core.resume_notifications(endpoint));
    }

    /// Takes the next notification, and lends its bytes until the next call.
    pub fn take(&mut self, core: &mut Core) -> Option<Notification<'_>> {
        let ((endpoint, length), mut bytes) = (self.peek()?, std::mem::take(&mut self.lent));
        bytes.resize(length, 0);
        self.take_into(core, &mut bytes);
        self.lent = bytes;
        Some(Notification { endpoint, bytes: &self.lent })
    }

    /// Promises room to a notification that begins, or says that there is none.
    ///
    /// A peer may hold as much as it leaves free, so room is always left for those that hold less. A peer that has
    /// ended may pass the bound, so as to free its slot. While there is nothing to read, reading could make no room.
    /// The senders of unfinished notifications may be frozen, so those count for at most half of the bound.
    fn admit(&mut self, endpoint: EndpointId, length: usize, has_ended: bool) -> bool {
        let queue = self.queues.entry(endpoint).or_default();
        self.promised_bytes -= queue.drop_unfinished();
        let bytes = LENGTH_BYTES + length;
        let total = self.promised_bytes.min(self.whole_bytes + self.bytes_max / 2) + bytes;
        let fits = match has_ended {
            true => total / 2 <= self.bytes_max,
            false => total + queue.promised_bytes <= self.bytes_max,
        };
        self.ended.extend(has_ended.then_some(endpoint));
        if !fits && !self.ready.is_empty() {
            self.paused.push_back(endpoint);
            return false;
        }
        self.capacity_bytes -= queue.bytes.capacity();
        queue.bytes.reserve(bytes);
        self.capacity_bytes += queue.bytes.capacity();
        queue.bytes.extend((length as u32).to_ne_bytes());
        queue.promised_bytes += bytes;
        self.promised_bytes += bytes;
        true
    }

    /// Adds a part to its notification. A part that does not continue the notification under way is dropped.
    fn append(
        &mut self,
        NotificationPart { endpoint, offset, total_bytes, bytes, .. }: NotificationPart,
    ) {
        let Some(queue) = self.queues.get_mut(&endpoint) else { return };
        let start = queue.whole_bytes + LENGTH_BYTES;
        if (queue.bytes.len(), queue.promised_bytes) != (start + offset, start + total_bytes) {
            return;
        }
        queue.bytes.extend(bytes);
        if queue.bytes.len() == queue.promised_bytes {
            self.ready.extend((queue.whole_bytes == 0).then_some(endpoint));
            self.whole_bytes += queue.promised_bytes - queue.whole_bytes;
            queue.whole_bytes = queue.promised_bytes;
        }
    }

    /// Frees an empty queue if its peer has gone, or if all queues together keep more memory than they could fill.
    fn free_if_empty(&mut self, endpoint: EndpointId) {
        let queue = &self.queues[&endpoint];
        if queue.bytes.is_empty() && (queue.has_ended || self.capacity_bytes / 2 > self.bytes_max) {
            self.capacity_bytes -= queue.bytes.capacity();
            self.queues.remove(&endpoint);
        }
    }
}
