//! The control path of a rail: all of it but posting and polling.
//!
//! [`Verbs`](crate::Verbs) is a [`Rail`] plus libibverbs' data path. A driver that works a device's
//! rings itself adds its own data path instead, and its lanes can be connected to those of `Verbs`.

mod address;
mod port_parameters;
mod step;

use crate::objects::cq_pool::CqPool;
use crate::objects::events::{AsyncEvents, QpMark};
use crate::objects::pinned::PinnedBuffer;
use crate::objects::qp::QueuePair;
use crate::objects::sizes::QueueSizes;
use crate::objects::srq::Srq;
use crate::rail::port_parameters::{PortParameters, PortQuery};
use crate::rail::step::{JobOutput, NewLane};
use crate::{Device, Error, Gid, LanePath, LinkLayer, Options, PortChange, select, sys};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use tidewire_channel::lane::rc::{Address, NUMBER_MAX};
use tidewire_core::control::LaneStep;
use tidewire_core::driver::{Cause, Fabric, LaneAddress, LaneId, Reach, Target};
use tidewire_rc::{LaneBuffer, Ledger, Limits, MessageRoom, ProbeWords};

pub use crate::objects::qp_factory::{Factory, Plain};
pub use crate::objects::srq::{Chunk, SrqBuffers};
pub use crate::rail::step::{Done, Job, StepProgress, Steps};

/// The inline sizes to fall back on. No call tells which a device takes.
const INLINE_FALLBACKS_BYTES: [u32; 5] = [128, 64, 32, 16, 0];

/// How many requests to ask of a send queue, given the lane depth and whether the rail has many lanes already.
pub type SendRequests = fn(u16, bool) -> u16;

/// A lane that has just been opened. The queue pair and the buffer last until it is closed or the
/// rail is dropped.
#[derive(Debug)]
pub struct Opened {
    /// The queue pair, in the INIT state, with no receive buffer posted.
    pub queue_pair: *mut sys::ibv_qp,
    /// The QP's number (QPN).
    pub number: u32,
    /// The requests that its send queue was asked to hold.
    pub send_requests: u16,
    /// The CQ that the QP reports to. It may be new, and lasts as long as the rail.
    pub completion_queue: *mut sys::ibv_cq,
    /// More buffers for the shared receive queue, which are to be posted whatever becomes of the lane.
    pub chunk: Option<Chunk>,
    /// The address for the peer.
    pub address: LaneAddress,
    /// The lane's own registered memory.
    pub buffer: LaneBuffer,
}

/// A step that has succeeded.
#[derive(Debug)]
pub enum Finished {
    /// The lane is open.
    Opened(Opened),
    /// The lane is connected, and has these words of the peer's for its probes.
    Connected(ProbeWords),
    /// The lane is closing, and every SRQ buffer that it took has a CQE. The job destroys the QP,
    /// at which a provider may drop those CQEs.
    Drained(Job),
    /// The lane's QP and buffer are gone. Its CQEs may still be in the CQ.
    Closed,
}

/// What [`Rail::service`] found.
#[derive(Debug, Default)]
pub struct Serviced {
    /// The lanes that are broken.
    pub broken: Vec<(LaneId, Cause)>,
    /// What happened to the port.
    pub changes: Vec<PortChange>,
}

struct Lane {
    /// A job that connects the lane shares the QP.
    queue_pair: Arc<QueuePair>,
    buffer: PinnedBuffer,
    state: LaneState,
}

enum LaneState {
    /// The lane has this address, which one attempt to connect uses up.
    Open(Address),
    Failed,
    /// The lane sends, or soon will, from this entry of the GID table.
    Connected(Gid),
}

/// The device objects of one rail. Its fields are in the order of their teardown.
pub struct Rail {
    lanes: Vec<Option<Lane>>,
    cqs: CqPool,
    /// The buffers that the shared receive queue begins with, if there is one.
    first_chunk: Option<Chunk>,
    send_requests: SendRequests,
    /// The words that peers' probes read and write.
    source: PinnedBuffer,
    sink: PinnedBuffer,
    device: Arc<Device>,
    /// The options, cut down to what the device has.
    options: Options,
    /// The parameters from the last time that the port was usable.
    parameters: PortParameters,
    /// How often the port has been queried, so that the result of a job's query replaces no newer
    /// one.
    query_count: u64,
    is_usable: bool,
    /// Whether the port may have changed since `parameters` were read.
    is_stale: bool,
    /// The lanes that a change of the port has made obsolete. The next `service` reports them as
    /// broken.
    outdated: Vec<LaneId>,
    reach: Reach,
    is_dead: bool,
}

impl Rail {
    /// Opens the port, and proves that it can make QPs. Also returns the ledger that serves all of
    /// its CQs. Each lane has its own receive queue, and a send queue of the lane depth.
    pub fn new<F: Factory>(
        options: &Options,
        factory: impl FnOnce(&Arc<Device>) -> Result<F, Error>,
    ) -> Result<(Self, Ledger), Error> {
        Self::build(options, false, |lane_depth, _| lane_depth, factory)
    }

    /// Like [`new`](Self::new), with less locked memory: lanes [share a receive
    /// queue](Self::shared_queue) (SRQ) if the device has one.
    pub fn sharing<F: Factory>(
        options: &Options,
        send_requests: SendRequests,
        factory: impl FnOnce(&Arc<Device>) -> Result<F, Error>,
    ) -> Result<(Self, Ledger), Error> {
        Self::build(options, true, send_requests, factory)
    }

    fn build<F: Factory>(
        options: &Options,
        may_share: bool,
        send_requests: SendRequests,
        factory: impl FnOnce(&Arc<Device>) -> Result<F, Error>,
    ) -> Result<(Self, Ledger), Error> {
        options.validate()?;
        let device = Device::open(options)?;
        let factory = Arc::new(factory(&device)?);
        // Soft-RoCE never gives back the shared buffer of a message that is cut short.
        let sizes =
            QueueSizes::fit(options, device.attributes(), may_share && !device.is_soft_roce())
                .map_err(|reason| Error::Unusable { device: device.name().into(), reason })?;
        let ledger = Ledger::with_budget(sizes.budget, sizes.lane_depth).expect("it is in range");
        let options = Options { lane_depth: sizes.lane_depth, ..options.clone() };
        let parameters = match PortParameters::of(device.port_info(), &options) {
            Err(_) if options.waits => None,
            parameters => Some(parameters?),
        };
        let source = first_word(&device)?;
        let writable = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
        let sink = PinnedBuffer::new(&device, size_of::<u64>(), writable, Some(source.address()))?;
        let cqs = CqPool::new(&device, factory, sizes)?;
        let first_chunk = (cqs.resources(0).srq.as_ref())
            .map(|shared| Srq::pin_chunk(&device).map(|memory| shared.keep(memory)));
        let (is_usable, parameters) = (parameters.is_some(), parameters.unwrap_or_default());
        let mut rail = Self {
            lanes: Vec::new(),
            first_chunk: first_chunk.transpose()?,
            cqs,
            send_requests,
            source,
            sink,
            reach: Reach { subnets: select::subnets(&parameters.sources), ..Reach::default() },
            parameters,
            query_count: 0,
            is_usable,
            is_stale: !is_usable,
            outdated: Vec::new(),
            device,
            options,
            is_dead: false,
        };
        let trial = rail.find_inline_size()?;
        if is_usable {
            trial.modify_to_init(rail.parameters.partition_index, &rail.options)?;
        }
        Ok((rail, ledger))
    }

    /// Makes a queue pair like a lane's, even while the port is down, and destroys it once `inspect` has seen it.
    pub fn with_trial<T>(&self, inspect: impl FnOnce(*mut sys::ibv_qp) -> T) -> Result<T, Error> {
        self.make_trial().map(|trial| inspect(trial.as_ptr()))
    }

    fn make_trial(&self) -> Result<QueuePair, Error> {
        let send_requests = (self.send_requests)(self.options.lane_depth, false);
        QueuePair::new(Arc::clone(self.cqs.resources(0)), send_requests, &self.options)
    }

    /// Lowers the inline size until the device makes a QP, and returns that QP.
    fn find_inline_size(&mut self) -> Result<QueuePair, Error> {
        loop {
            let error = match self.make_trial() {
                Ok(trial) => return Ok(trial),
                Err(error) => error,
            };
            let tried = self.options.inline_bytes_max;
            let smaller = INLINE_FALLBACKS_BYTES.into_iter().find(|&bytes| bytes < tried);
            self.options.inline_bytes_max = smaller.ok_or(error)?;
        }
    }

    /// The open port.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// The CQ of the rail's first lanes. It has the number 0, and is valid for as long as this
    /// rail.
    pub fn completion_queue(&self) -> *mut sys::ibv_cq {
        self.cqs.resources(0).cq().expect("it is made with the rail")
    }

    /// The SRQ, if the lanes share one, and the first buffers to post there. Both are valid for as
    /// long as this rail.
    pub fn shared_queue(&self) -> Option<(*mut sys::ibv_srq, Chunk)> {
        Some((self.cqs.resources(0).srq.as_ref()?.as_ptr(), self.first_chunk?))
    }

    /// The number of the completion queue that a lane reports to, until its close has finished.
    pub fn queue_of(&self, lane: LaneId) -> Option<usize> {
        self.cqs.assignment(lane).map(|assignment| assignment.cq)
    }

    /// Whether lanes could be opened when the rail was last serviced.
    pub fn is_up(&self) -> bool {
        self.is_usable && !self.is_dead
    }

    /// How many wake-ups [`service`](Self::service) has found for the CQ with this number since the
    /// last call.
    pub fn take_wake_ups(&mut self, queue: usize) -> u32 {
        self.cqs.take_wake_ups(queue)
    }

    /// What the device turned out to be able to do.
    pub fn limits(&self) -> Limits {
        let port = self.device.port_info();
        let is_roce = port.link_layer == LinkLayer::Ethernet;
        Limits {
            fabric: if is_roce { Fabric::ROCE } else { Fabric::INFINIBAND },
            atomics: self.device.has_atomics(),
            inline_bytes_max: self.options.inline_bytes_max,
            transfer_bytes_max: port.message_bytes_max,
        }
    }

    /// Where the rail is, for pairing it with a peer's.
    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// Replaces the rail's [`reach`](Self::reach), which at first has only the port's subnets.
    pub fn set_reach(&mut self, reach: Reach) {
        self.reach = reach;
    }

    /// The completion channel and the asynchronous events, both non-blocking.
    pub fn wake_fds(&self) -> [BorrowedFd<'_>; 2] {
        self.cqs.channel().fds()
    }

    /// Does the first part of a [step](Steps). From the beginning of a close, nothing may use the lane's queue
    /// pair or its buffer.
    pub fn begin(&mut self, lane: LaneId, step: &LaneStep) -> Result<Job, Error> {
        match step {
            LaneStep::Open => self.begin_open(lane),
            LaneStep::Connect(peer) => self.begin_connect(lane, peer),
            LaneStep::Close => Ok(self.begin_close(lane)),
        }
    }

    /// Does the last part of a [step](Steps). After a failure to connect, the lane can only be
    /// closed.
    ///
    /// # Safety
    ///
    /// The buffer of a lane that has opened must not be used once its close has begun or the rail is dropped.
    pub unsafe fn finish(&mut self, Done { lane, output }: Done) -> Result<Finished, Error> {
        match output {
            Ok(JobOutput::Lane(new)) => {
                // SAFETY: the caller's promise.
                unsafe { self.finish_open(lane, *new) }.map(Finished::Opened)
            }
            Ok(JobOutput::Connection(words)) => Ok(Finished::Connected(words)),
            Ok(JobOutput::Drained(destroy)) => Ok(Finished::Drained(destroy)),
            Ok(JobOutput::Nothing) => {
                self.cqs.release(lane);
                Ok(Finished::Closed)
            }
            Err(error) => {
                if let Some(Some(Lane { state, .. })) = self.lanes.get_mut(lane.index()) {
                    // The cause may be a change whose event has not been read yet.
                    (*state, self.is_stale) = (LaneState::Failed, true);
                } else {
                    self.cqs.release(lane);
                }
                Err(error)
            }
        }
    }

    /// Opens a lane on this thread.
    ///
    /// # Safety
    ///
    /// As for [`finish`](Self::finish).
    pub unsafe fn open(&mut self, lane: LaneId) -> Result<Opened, Error> {
        let done = self.begin_open(lane)?.run();
        // SAFETY: the caller's promise.
        let Finished::Opened(opened) = unsafe { self.finish(done) }? else {
            unreachable!("it was opening")
        };
        Ok(opened)
    }

    /// Connects a lane on this thread, and returns the words for its probes.
    pub fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<ProbeWords, Error> {
        let done = self.begin_connect(lane, peer)?.run();
        // SAFETY: it opens nothing.
        let Finished::Connected(words) = unsafe { self.finish(done) }? else {
            unreachable!("it was connecting")
        };
        Ok(words)
    }

    /// Closes a lane on this thread. Its CQEs are not read first, so the lane must hold no SRQ
    /// buffers.
    pub fn close(&mut self, lane: LaneId) {
        if let Ok(JobOutput::Drained(destroy)) = self.begin_close(lane).run().output {
            _ = destroy.run();
        }
        self.cqs.release(lane);
    }

    fn check_vacant(&self, lane: LaneId) -> Result<(), Error> {
        match self.lanes.get(lane.index()) {
            _ if lane.0 >= self.options.lanes_max => {
                Err(Error::Lane { lane, problem: "is not below lanes_max; raise that" })
            }
            Some(Some(_)) => Err(Error::Lane { lane, problem: "is open; close it first" }),
            _ => Ok(()),
        }
    }

    fn begin_open(&mut self, lane: LaneId) -> Result<Job, Error> {
        if self.is_dead {
            let reason = format!("{}; open the rail again", PortChange::Fatal);
            return Err(Error::Unusable { device: self.device.name().into(), reason });
        }
        self.check_vacant(lane)?;
        let assignment = self.cqs.assign(lane);
        let (resources, options) =
            (Arc::clone(self.cqs.resources(assignment.cq)), self.options.clone());
        // Soft-RoCE's send queues are not locked memory.
        let is_crowded = assignment.is_crowded && !self.device.is_soft_roce();
        let send_requests = (self.send_requests)(options.lane_depth, is_crowded);
        let (mut partition_index, query_count) =
            (self.parameters.partition_index, self.is_stale.then_some(self.query_count));
        let open = move || {
            let (device, mut query) = (Arc::clone(&resources.device), None);
            if let Some(query_count) = query_count {
                let PortQuery { gids, parameters } = PortQuery::take(&device, &options)?;
                let parameters = parameters?;
                partition_index = parameters.partition_index;
                query = Some((PortQuery { gids, parameters: Ok(parameters) }, query_count));
            }
            let bytes = message_room(resources.srq.is_some()).buffer_bytes();
            let buffer = PinnedBuffer::new(&device, bytes, sys::IBV_ACCESS_LOCAL_WRITE, None)?;
            let chunk = assignment.owes_chunk.then(|| Srq::pin_chunk(&device)).transpose()?;
            let queue_pair = QueuePair::new(resources, send_requests, &options)?;
            queue_pair.modify_to_init(partition_index, &options)?;
            let new = NewLane { queue_pair, buffer, chunk, send_requests, partition_index, query };
            Ok(JobOutput::Lane(new.into()))
        };
        Ok(Job(lane, Box::new(open)))
    }

    /// # Safety
    ///
    /// As for [`finish`](Self::finish).
    unsafe fn finish_open(&mut self, lane: LaneId, new: NewLane) -> Result<Opened, Error> {
        let NewLane { queue_pair, buffer: memory, chunk, send_requests, partition_index, query } =
            new;
        let resources = self.queue_of(lane).map(|queue| Arc::clone(self.cqs.resources(queue)));
        let resources =
            resources.filter(|it| queue_pair.belongs_to(it)).expect("the step is another rail's");
        self.check_vacant(lane)?;
        if let Some((query, query_count)) = query
            && (query_count == self.query_count || self.parameters.sources.is_empty())
        {
            self.apply_query(query);
        }
        self.outdated.extend((partition_index != self.parameters.partition_index).then_some(lane));
        self.cqs.note_chunk_added(lane);
        let address = self.address_of(&queue_pair);
        let room = message_room(resources.srq.is_some());
        let opened = Opened {
            queue_pair: queue_pair.as_ptr(),
            number: queue_pair.number(),
            send_requests,
            completion_queue: resources.cq().expect("its queue pair reports there"),
            chunk: resources.srq.as_ref().zip(chunk).map(|(shared, chunk)| shared.keep(chunk)),
            address: address.encode(),
            // SAFETY: the memory is that long, zeroed, aligned to a page and otherwise unused. The caller answers
            // for its lifetime.
            buffer: unsafe {
                LaneBuffer::with_room(
                    memory.start().cast(),
                    memory.address(),
                    memory.keys().local,
                    room,
                )
            },
        };
        self.lanes.resize_with(self.lanes.len().max(lane.index() + 1), || None);
        self.lanes[lane.index()] = Some(Lane {
            queue_pair: queue_pair.into(),
            buffer: memory,
            state: LaneState::Open(address),
        });
        Ok(opened)
    }

    fn address_of(&self, queue_pair: &QueuePair) -> Address {
        let (port, attributes) = (self.device.port_info(), self.device.attributes());
        // Devices round the number of outstanding reads to a power of two, and both ends must get
        // the same.
        let depth = |limit: i32| 1 << limit.clamp(1, 128).ilog2();
        Address {
            needs_global_route: port.needs_global_route,
            requester_depth: depth(attributes.max_qp_init_rd_atom),
            responder_depth: depth(attributes.max_qp_rd_atom),
            mtu_bytes: self.parameters.mtu_bytes.min(self.options.mtu_bytes_max),
            lid: self.parameters.lid,
            queue_pair: queue_pair.number(),
            // The first PSN is random, so that late packets for an earlier QP with this number are
            // out of sequence.
            first_packet: RandomState::new().hash_one(()) as u32 & NUMBER_MAX,
            offers: address::offers(&self.parameters.sources),
            probe: Target { address: self.source.address(), key: self.source.keys().remote },
            sink_key: Some(self.sink.keys().remote),
        }
    }

    /// Begins to connect a lane. An unusable address leaves the lane as it was.
    fn begin_connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<Job, Error> {
        let refuse = |problem| Error::Lane { lane, problem };
        let slot = self.lanes.get_mut(lane.index()).and_then(Option::as_mut);
        let Lane { queue_pair, state, .. } = slot.ok_or_else(|| refuse("is not open"))?;
        let LaneState::Open(own) = state else {
            return Err(refuse("can be connected only once; open it anew"));
        };
        let (own, peer) = (own.clone(), Address::decode(peer)?);
        let path = address::path(&own, &peer)?;
        *state = LaneState::Failed;
        let source = self.parameters.source(&path);
        let source = source.ok_or_else(|| refuse("has lost its GID since it was opened"))?;
        *state = LaneState::Connected(source.clone());
        let agreed =
            LanePath { gid: source.clone(), peer_gid: path.destination, mtu_bytes: path.mtu_bytes };
        self.device.lane_paths.insert(lane, agreed);
        let (queue_pair, source, options) =
            (Arc::clone(queue_pair), source.clone(), self.options.clone());
        let traffic_class = self.parameters.traffic_class;
        let connect = move || {
            queue_pair.modify_to_rtr(&source, &peer, &path, traffic_class, &options)?;
            queue_pair.modify_to_rts(&own, &path, &options)?;
            Ok(JobOutput::Connection(ProbeWords::new(peer.probe, peer.sink_key)))
        };
        Ok(Job(lane, Box::new(connect)))
    }

    fn begin_close(&mut self, lane: LaneId) -> Job {
        let closing = self.lanes.get_mut(lane.index()).and_then(Option::take);
        self.device.lane_paths.remove(lane);
        self.outdated.retain(|&outdated| outdated != lane);
        let draining = closing.as_ref().map(|lane| &lane.queue_pair);
        let draining = draining.filter(|it| it.may_hold_shared_buffers() && !self.is_dead).cloned();
        let destroy = move || {
            if let Some(Lane { queue_pair, buffer, .. }) = closing
                && Arc::into_inner(queue_pair).is_none_or(|it| it.destroy().is_err())
            {
                // The provider still knows the lane, and may copy a short message there as it polls.
                std::mem::forget(buffer);
            }
            Ok(JobOutput::Nothing)
        };
        let destroy = Job(lane, Box::new(destroy));
        let Some(queue_pair) = draining else { return destroy };
        let drain = move || {
            queue_pair.drain();
            Ok(JobOutput::Drained(destroy))
        };
        Job(lane, Box::new(drain))
    }

    /// Consumes and acknowledges all that has come on [`Self::wake_fds`].
    pub fn service(&mut self) -> Serviced {
        self.cqs.count_wake_ups();
        let AsyncEvents { changes, is_any_broken } = self.cqs.channel().take_events();
        let (is_fatal, mut broken) = (changes.contains(&PortChange::Fatal), Vec::new());
        if is_fatal || is_any_broken {
            let cause = if is_fatal { Cause::Device } else { Cause::Stopped };
            let is_broken = |lane: &Lane| is_fatal || lane.queue_pair.has_mark(QpMark::Broken);
            let lanes = self.lanes.iter().zip(0..=u16::MAX);
            let lanes = lanes.filter(|(slot, _)| slot.as_ref().is_some_and(is_broken));
            broken.extend(lanes.map(|(_, lane)| (LaneId(lane), cause)));
        }
        self.is_dead |= is_fatal;
        if !changes.is_empty() && !self.is_dead {
            match PortQuery::take(&self.device, &self.options) {
                Ok(query) => self.apply_query(query),
                // The next `open` tries again, and reports it.
                Err(_) => self.is_stale = true,
            }
        }
        broken.extend(self.outdated.drain(..).map(|lane| (lane, Cause::Stopped)));
        Serviced { broken, changes }
    }

    /// Takes the port's new parameters, and notes the lanes that should be replaced.
    fn apply_query(&mut self, PortQuery { gids, parameters }: PortQuery) {
        let is_superseded = parameters.as_ref().is_ok_and(|next| next.supersedes(&self.parameters));
        for (slot, id) in self.lanes.iter().zip(0..=u16::MAX) {
            let Some(Lane { state, .. }) = slot else { continue };
            // A lane outlasts a short outage of its port, if its address does.
            let is_lost = matches!(state, LaneState::Connected(source)
                if !gids.iter().any(|gid| gid.is_entry(source)));
            if is_lost || is_superseded {
                self.outdated.push(LaneId(id));
            }
        }
        (self.is_usable, self.is_stale) = (parameters.is_ok(), parameters.is_err());
        self.query_count += 1;
        if let Ok(parameters) = parameters {
            self.parameters = parameters;
        }
    }
}

/// Registers the word that peers' probes read. As the first MR, it also shows whether the device
/// takes strictly ordered memory.
fn first_word(device: &Arc<Device>) -> Result<PinnedBuffer, Error> {
    let pin = || PinnedBuffer::new(device, size_of::<u64>(), sys::IBV_ACCESS_REMOTE_READ, None);
    match pin() {
        Err(Error::Call { source, .. }) if source.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            device.make_relaxed_only();
            pin()
        }
        pinned => pinned,
    }
}

/// A lane that shares a receive queue has no receive buffers of its own.
const fn message_room(shares_receives: bool) -> MessageRoom {
    if shares_receives { MessageRoom::SENDS_ONLY } else { MessageRoom::FULL }
}
