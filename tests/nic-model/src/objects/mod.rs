//! The devices of the process, and everything created on them.

pub mod completion_queue;
#[allow(unsafe_code, reason = "it maps dma-bufs")]
pub mod device_memory;
#[allow(unsafe_code, reason = "it maps doorbell pages")]
pub mod doorbell_page;
#[allow(unsafe_code, reason = "it sizes and measures a pipe through libc")]
pub mod events;
pub mod locked_memory;
pub mod parked;
pub mod pcie;
pub mod port;
pub mod port_counters;
pub mod queue_pair;
pub mod region;
pub mod shared_receive_queue;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use self::completion_queue::CompletionQueue;
use self::doorbell_page::DoorbellPage;
use self::events::{AsyncEvent, EventQueue};
use self::locked_memory::LockedMemory;
use self::parked::Parked;
use self::pcie::Pcie;
use self::port::{Gid, PORT_NUMBER, Path, Port};
use self::queue_pair::{QueuePair, State};
use self::region::MemoryRegions;
use self::shared_receive_queue::SharedReceiveQueue;
use crate::cabling::FIRST_LID;
use crate::chance::RandomChoices;
use crate::settings::settings;
use crate::table::{Handle, Table};

/// A context is known by the descriptor of its open device file.
pub type ContextId = RawFd;

pub struct Context {
    pub device: usize,
    pub events: EventQueue,
    /// The end of `events` that the program reads, until it has asked for it.
    pub events_reader: Option<OwnedFd>,
    /// Whether it has lost its device, so that every command fails.
    pub is_removed: bool,
}

pub struct ProtectionDomain {
    pub context: ContextId,
    /// How many MRs, QPs and SRQs belong to it.
    pub users: usize,
}

pub struct Device {
    pub port: Port,
    pub counters: port_counters::PortCounters,
    pub regions: u32,
    /// Queue pair handles, by number less `first_number`.
    numbered: Table<Handle>,
    first_number: u32,
}

impl Device {
    fn new(index: usize) -> Self {
        // Numbers need more than 16 bits. Those of two devices collide, but are out of step, so
        // that neither mixing up the two ends nor forgetting the device goes unnoticed.
        let first_number = 0x1_2340 + index as u32;
        Self {
            port: Port::new(index),
            counters: Default::default(),
            regions: 0,
            numbered: Table::default(),
            first_number,
        }
    }

    pub fn queue_pair_count(&self) -> usize {
        self.numbered.len()
    }

    pub fn next_number(&self) -> u32 {
        self.first_number + self.numbered.next_handle()
    }

    pub fn queue_pair(&self, number: u32) -> Option<Handle> {
        self.numbered.get(number.checked_sub(self.first_number)?).copied()
    }
}

/// Work that succeeded, by kind, and objects that the program has yet to destroy.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub writes: u64,
    pub reads: u64,
    pub sends: u64,
    pub atomics: u64,
    pub fenced: u64,
    pub signalled: u64,
    pub inlined: u64,
    pub live_objects: u64,
}

#[derive(Default)]
pub struct Fabric {
    pub devices: Vec<Device>,
    pub contexts: BTreeMap<ContextId, Context>,
    /// Completion channels, by the descriptor that the program reads.
    pub channels: BTreeMap<RawFd, Arc<EventQueue>>,
    pub domains: Table<ProtectionDomain>,
    pub regions: MemoryRegions,
    pub pages: Table<DoorbellPage>,
    pub completion_queues: Table<CompletionQueue>,
    pub shared_receive_queues: Table<SharedReceiveQueue>,
    pub queue_pairs: Table<QueuePair>,
    /// Queue pairs that the NIC must visit in its next step.
    pub watched: BTreeSet<Handle>,
    pub parked: Parked,
    pub device_memory: device_memory::DeviceMemory,
    pub locked_memory: LockedMemory,
    pub pcie: Pcie,
    pub chance: RandomChoices,
    pub counters: Counters,
    incarnations: u64,
}

impl Fabric {
    pub fn new() -> Self {
        Self { devices: (0..settings().devices).map(Device::new).collect(), ..Self::default() }
    }

    pub fn next_incarnation(&mut self) -> u64 {
        self.incarnations += 1;
        self.incarnations
    }

    pub fn port_of(&self, context: ContextId) -> &Port {
        &self.devices[self.contexts[&context].device].port
    }

    pub fn set_link(&mut self, device: usize, up: bool) {
        if std::mem::replace(&mut self.devices[device].port.up, up) == up {
            return;
        }
        self.announce(device, if up { AsyncEvent::PortActive } else { AsyncEvent::PortError });
    }

    /// The port keeps its LID, unless a port of the new plane has it.
    pub fn set_plane(&mut self, device: usize, plane: u32) {
        let is_free = |&lid: &u16| {
            let mut others = self.devices.iter().enumerate().filter(|&(index, _)| index != device);
            lid == 0 || !others.any(|(_, other)| (other.port.plane, other.port.lid) == (plane, lid))
        };
        let old = self.devices[device].port.lid;
        let lid = [old].into_iter().chain(FIRST_LID..).find(is_free).expect("LIDs outnumber ports");
        let port = &mut self.devices[device].port;
        (port.plane, port.lid) = (plane, lid);
        if lid != old {
            self.announce(device, AsyncEvent::LidChange);
        }
    }

    /// The device at which packets arrive that another sends along a path.
    pub fn destination(&self, source: usize, path: &Path) -> Option<usize> {
        let plane = self.devices[source].port.plane;
        self.devices.iter().position(|far| far.port.plane == plane && far.port.is_end_of(path))
    }

    pub fn set_gid(&mut self, device: usize, index: u8, gid: Option<Gid>) {
        let table = &mut self.devices[device].port.gids;
        table.remove(&index);
        table.extend(gid.map(|gid| (index, gid)));
        self.announce(device, AsyncEvent::GidChange);
    }

    pub fn break_completion_queues(&mut self, device: usize) {
        let contexts = &self.contexts;
        let broken =
            self.completion_queues.handles_where(|queue| contexts[&queue.context].device == device);
        for handle in broken {
            let queue = &mut self.completion_queues[handle];
            queue.errors_raised += 1;
            contexts[&queue.context]
                .events
                .push_async(queue.name, AsyncEvent::CompletionQueueError);
        }
        self.fail_queue_pairs(device);
    }

    pub fn break_device(&mut self, device: usize, is_removed: bool) {
        self.announce(device, AsyncEvent::DeviceFatal);
        self.fail_queue_pairs(device);
        let contexts = self.contexts.values_mut().filter(|context| context.device == device);
        contexts.for_each(|context| context.is_removed |= is_removed);
    }

    fn fail_queue_pairs(&mut self, device: usize) {
        for handle in self.queue_pairs.handles_where(|qp| qp.device == device) {
            self.fail_queue_pair(handle, None);
        }
    }

    fn announce(&self, device: usize, event: AsyncEvent) {
        for context in self.contexts.values().filter(|context| context.device == device) {
            context.events.push_async(PORT_NUMBER.into(), event);
        }
    }

    pub fn add_completion_queue(&mut self, queue: CompletionQueue) -> Handle {
        let page = queue.page;
        let handle = self.completion_queues.insert(queue);
        self.pages[page].completion_queues.insert(handle);
        handle
    }

    pub fn remove_completion_queue(&mut self, handle: Handle) -> CompletionQueue {
        let queue = self.completion_queues.remove(handle);
        self.locked_memory.release(queue.charge);
        if let Some(page) = self.pages.get_mut(queue.page) {
            page.completion_queues.remove(&handle);
        }
        queue
    }

    pub fn add_shared_receive_queue(&mut self, queue: SharedReceiveQueue) -> Handle {
        self.domains[queue.pd].users += 1;
        self.shared_receive_queues.insert(queue)
    }

    pub fn remove_shared_receive_queue(&mut self, handle: Handle) {
        let queue = self.shared_receive_queues.remove(handle);
        self.locked_memory.release(queue.charge);
        self.domains[queue.pd].users -= 1;
    }

    /// The QP must carry its device's next number.
    pub fn add_queue_pair(&mut self, qp: QueuePair) -> Handle {
        let handle = self.queue_pairs.next_handle();
        self.devices[qp.device].numbered.insert(handle);
        self.domains[qp.pd].users += 1;
        self.completion_queues[qp.send.completions].users += 1;
        self.completion_queues[qp.receive.completions].users += 1;
        if let Some(queue) = qp.srq {
            self.shared_receive_queues[queue].users += 1;
        }
        self.pages[qp.page].queue_pairs.insert(handle);
        self.queue_pairs.insert(qp)
    }

    pub fn remove_queue_pair(&mut self, handle: Handle) -> QueuePair {
        self.pcie.drain_responder(handle);
        let qp = self.queue_pairs.remove(handle);
        self.locked_memory.release(qp.charge);
        let device = &mut self.devices[qp.device];
        device.numbered.remove(qp.number - device.first_number);
        self.domains[qp.pd].users -= 1;
        self.completion_queues[qp.send.completions].users -= 1;
        self.completion_queues[qp.receive.completions].users -= 1;
        if let Some(queue) = qp.srq {
            self.shared_receive_queues[queue].users -= 1;
        }
        if let Some(page) = self.pages.get_mut(qp.page) {
            page.queue_pairs.remove(&handle);
        }
        self.watched.remove(&handle);
        self.parked.remove(handle);
        qp
    }

    /// The writes that are under way land first, while the region's memory is still there.
    pub fn remove_region(&mut self, key: u32) {
        let region = self.regions.remove(key);
        self.pcie.drain(region.route);
        self.locked_memory.release(region.charge);
        self.devices[region.route.device].regions -= 1;
        self.domains[region.pd].users -= 1;
    }

    /// Moves a queue pair to the error state. The NIC flushes its queues from then on.
    pub fn fail_queue_pair(&mut self, handle: Handle, event: Option<AsyncEvent>) {
        let qp = &mut self.queue_pairs[handle];
        qp.owes_last_wqe_event |= qp.srq.is_some() && qp.state != State::Error;
        qp.state = State::Error;
        self.watched.insert(handle);
        if let Some(event) = event {
            self.raise_on_queue_pair(handle, event);
        }
    }

    pub fn raise_on_queue_pair(&mut self, handle: Handle, event: AsyncEvent) {
        let qp = &mut self.queue_pairs[handle];
        self.contexts[&qp.context].events.push_async(qp.user_handle, event);
        qp.events_raised += 1;
    }

    /// Releases what the program left in a context, as the kernel does. Those objects stay in
    /// `live_objects`, so that a test still sees the leak.
    pub fn close_context(&mut self, context: ContextId) {
        for handle in self.queue_pairs.handles_where(|qp| qp.context == context) {
            self.remove_queue_pair(handle);
        }
        for handle in self.shared_receive_queues.handles_where(|queue| queue.context == context) {
            self.remove_shared_receive_queue(handle);
        }
        for handle in self.completion_queues.handles_where(|queue| queue.context == context) {
            self.remove_completion_queue(handle);
        }
        for handle in self.domains.handles_where(|pd| pd.context == context) {
            for key in self.regions.keys_of(handle) {
                self.remove_region(key);
            }
            self.domains.remove(handle);
        }
        for handle in self.pages.handles_where(|page| page.context == context) {
            self.pages.remove(handle);
        }
        self.contexts.remove(&context);
    }
}
