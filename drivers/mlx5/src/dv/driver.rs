//! The driver: the control path of the verbs driver, with rings that this crate works itself.

use super::layout::srq_layout;
use super::{ThreadDomain, completion_layout, queue_pair_layout, unusable};
use crate::queues::srq::SrqRing;
use crate::{CompletionRing, Mmio, ReceiveRing, Rings, SendQueue, SendRing, Slot, barrier};
use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{env, fmt};
use tidewire_core::control::{LaneOutcome, LaneStep};
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, Reach, Received, Setup,
};
use tidewire_core::memory::Memory;
use tidewire_rc::{INLINE_BYTES_MAX, Limits};
use tidewire_verbs::rail::{Done, Finished, Job, Opened, Rail, StepProgress, Steps};
use tidewire_verbs::{Device, Error, Options, PortChange, sys};

/// The `max_send_wr` to ask for, so that the send ring has a block for each unit of the lane depth,
/// and as many again for long inline work. A shallow ring has room for a full depth of long inline
/// work. libmlx5 allows 7 blocks for a request with the most inline data, and rounds the ring up to
/// a power of two.
fn send_requests(lane_depth: u16, _is_crowded: bool) -> u16 {
    (2 * lane_depth).max((4 * lane_depth).min(256)).div_ceil(8)
}

/// One rail: a port of an mlx5 device, worked directly.
///
/// It is used exactly as [`tidewire_verbs::Verbs`] is. Of libmlx5's environment variables, it
/// follows `MLX5_CQE_SIZE` and `MLX5_SHUT_UP_BF`, and refuses to start with `MLX5_QP_SIGNATURE`.
pub struct Mlx5 {
    rings: Rings<Mmio, Vec<Slot>>,
    /// The number of the completion queue that the rings have now, and the rail's others, which take turns with it.
    queue: usize,
    other_cqs: VecDeque<(usize, CompletionRing)>,
    /// The address of the register that arms any of the CQs.
    arming: usize,
    /// The address of the register that every lane rings.
    doorbell: usize,
    rail: Rail,
}

static_assertions::assert_impl_all!(Mlx5: Send);

impl Mlx5 {
    /// Opens the port. It must be active, unless it may [wait](Options::waits), and the device must really make a
    /// queue pair whose rings this driver can work.
    pub fn new(options: &Options) -> Result<Self, Error> {
        options.validate()?;
        let asked = Options { inline_bytes_max: INLINE_BYTES_MAX, ..options.clone() };
        let (rail, ledger) = Rail::sharing(&asked, send_requests, |device| {
            check_environment(device)?;
            ThreadDomain::new(device)
        })?;
        let device = Arc::clone(rail.device());
        // Only a queue pair tells where the thread domain's register is.
        // SAFETY: the queue pair is alive during the call.
        let trial = rail.with_trial(|trial| unsafe { queue_pair_layout(&device, trial) })??;
        let without_blue_flame = env::var_os("MLX5_SHUT_UP_BF").is_some_and(|value| value != "0");
        let blue_flame_bytes = if without_blue_flame { 0 } else { trial.blue_flame_bytes };
        // SAFETY: the queue and the registers last as long as the rail, which this value keeps. The
        // queue is empty, and libmlx5 is never asked to poll it or to ring the thread domain's
        // register. Others share a register only without BlueFlame, in single 64-bit stores.
        let (platform, completions, arming) = unsafe {
            let (layout, arming) = completion_layout(&device, rail.completion_queue())?;
            let platform = Mmio::new(trial.doorbell, blue_flame_bytes, Some(arming));
            (platform, CompletionRing::new(layout), arming.addr().get())
        };
        let misfit = |misfit| unusable(&device, misfit);
        // SAFETY: the queue is new and the rail's, as is its chunk, and libmlx5 is never asked to post on it.
        let srq = rail.shared_queue().map(|(queue, chunk)| unsafe {
            let mut ring = SrqRing::new(srq_layout(&device, queue)?).map_err(misfit)?;
            ring.add(chunk);
            ring.publish(&platform);
            Ok::<_, Error>(ring)
        });
        let inline_bytes_max = options.inline_bytes_max.min(rail.limits().inline_bytes_max);
        let limits = Limits { inline_bytes_max, ..rail.limits() };
        let completions = completions.map_err(misfit)?;
        let rings = Rings::on_host(platform, completions, srq.transpose()?, ledger, limits);
        // Rings that don't fit should stop the rail from starting, not each of its connections.
        if (trial.send.block_count as usize) < rings.send_blocks_min() {
            return Err(unusable(&device, "its send rings are too short"));
        }
        let (other_cqs, doorbell) = (VecDeque::new(), trial.doorbell.addr().get());
        Ok(Self { rings, queue: 0, other_cqs, arming, doorbell, rail })
    }

    /// The open port, with which memory is registered.
    pub fn device(&self) -> &Arc<Device> {
        self.rail.device()
    }

    /// Sets what peers are told of the rail's place among its worker's others. Call it before a
    /// worker has the rail.
    pub fn set_reach(&mut self, reach: Reach) {
        self.rail.set_reach(reach);
    }

    /// See [`tidewire_verbs::Verbs::wake_fds`].
    pub fn wake_fds(&self) -> [BorrowedFd<'_>; 2] {
        self.rail.wake_fds()
    }

    /// See [`tidewire_verbs::Verbs::service`].
    pub fn service(&mut self) -> Vec<PortChange> {
        let found = self.rail.service();
        for _ in 0..=self.other_cqs.len() {
            self.rings.report_wake_ups(self.rail.take_wake_ups(self.queue));
            self.rotate_queues();
        }
        for (lane, cause) in found.broken {
            self.rings.report_broken(lane, cause);
        }
        found.changes
    }

    /// Makes the next poll begin with the next CQ. A rail with many lanes has several, and polls
    /// each until it is empty. Call this now and then, so that a CQ that is never empty starves no
    /// other.
    pub fn rotate_queues(&mut self) {
        if let Some((next, mut ring)) = self.other_cqs.pop_front() {
            self.rings.swap_completions(&mut ring);
            self.other_cqs.push_back((std::mem::replace(&mut self.queue, next), ring));
        }
    }

    #[cold]
    #[inline(never)]
    fn poll_other_cqs<M: Memory>(&mut self) -> Option<Event> {
        (0..self.other_cqs.len()).find_map(|_| {
            self.rotate_queues();
            Driver::<M>::poll(&mut self.rings)
        })
    }

    /// Takes charge of a CQ's ring, unless the driver has it already.
    fn adopt_cq(&mut self, number: usize, queue: *mut sys::ibv_cq) -> Result<(), Error> {
        if number == self.queue || self.other_cqs.iter().any(|&(other, _)| other == number) {
            return Ok(());
        }
        let device = self.rail.device();
        // SAFETY: as in `new`. No lane of a new queue has been attached, so it is empty.
        let (ring, arming) = unsafe {
            let (layout, arming) = completion_layout(device, queue)?;
            (CompletionRing::new(layout), arming)
        };
        if arming.addr().get() != self.arming {
            return Err(unusable(
                device,
                "its completion queues are armed through several registers",
            ));
        }
        self.other_cqs.push_back((number, ring.map_err(|misfit| unusable(device, misfit))?));
        Ok(())
    }

    /// Forgets a lane whose queue pair is gone, so that no entry for it can come after the purge.
    fn detach(&mut self, lane: LaneId, queue: Option<usize>) {
        while self.other_cqs.iter().any(|&(other, _)| Some(other) == queue) {
            self.rotate_queues();
        }
        self.rings.detach(lane);
    }

    fn attach(&mut self, lane: LaneId, opened: Opened) -> Result<LaneAddress, Error> {
        if let Some(chunk) = opened.chunk {
            // SAFETY: the chunk belongs to this rail.
            unsafe { self.rings.add_chunk(chunk) };
        }
        // If a lane still has this QPN, its close has destroyed its QP on another thread and has
        // not finished yet.
        if let Some(closing) = self.rings.lane_of(opened.number) {
            self.detach(closing, self.rail.queue_of(closing));
        }
        let queue = self.rail.queue_of(lane).expect("an open lane has one");
        self.adopt_cq(queue, opened.completion_queue)?;
        let device = self.rail.device();
        check_environment(device)?;
        // SAFETY: the rail has just made it.
        let layout = unsafe { queue_pair_layout(device, opened.queue_pair) }?;
        if layout.doorbell.addr().get() != self.doorbell {
            return Err(unusable(device, "its thread domain has more than one doorbell register"));
        }
        // SAFETY: libmlx5 has zeroed the rings and is never asked to post on them. They last until
        // the rail closes the lane, when it has been stopped.
        let (send, receive) = unsafe {
            let receive = (!self.rings.has_srq()).then(|| ReceiveRing::new(layout.receive));
            (SendRing::new(layout.send), receive.transpose())
        };
        send.and_then(|send| self.rings.attach_on_host(lane, send, receive?, opened.buffer))
            .map_err(|misfit| unusable(device, misfit))?;
        Ok(opened.address)
    }
}

/// libmlx5 reads its environment anew for each queue pair.
fn check_environment(device: &Device) -> Result<(), Error> {
    if !barrier::KNOWN || cfg!(not(target_pointer_width = "64")) {
        return Err(unusable(device, "it has no barriers for this processor"));
    }
    if env::var_os("MLX5_QP_SIGNATURE").is_some() {
        return Err(unusable(device, "MLX5_QP_SIGNATURE is set, which changes the format of WQEs"));
    }
    Ok(())
}

impl<M: Memory> Driver<M> for Mlx5 {
    type Queue<'a> = SendQueue<'a, Mmio>;

    #[inline]
    fn abilities(&self) -> Abilities {
        Driver::<M>::abilities(&self.rings)
    }

    fn reach(&self) -> Reach {
        self.rail.reach()
    }

    fn is_up(&self) -> bool {
        self.rail.is_up()
    }

    #[inline(always)]
    fn queue(&mut self, lane: LaneId) -> Option<Self::Queue<'_>> {
        Driver::<M>::queue(&mut self.rings, lane)
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        match Driver::<M>::poll(&mut self.rings) {
            None if !self.other_cqs.is_empty() => Some(self.poll_other_cqs::<M>()?.unpacked()),
            event => event,
        }
    }

    fn message(&mut self, lane: LaneId) -> Message {
        Driver::<M>::message(&mut self.rings, lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.rings.receive(lane, destination)
    }

    /// The wake-up makes the first of [`Mlx5::wake_fds`] readable.
    fn arm(&mut self) -> bool {
        (0..=self.other_cqs.len()).all(|_| {
            self.rotate_queues();
            Driver::<M>::arm(&mut self.rings)
        })
    }

    fn release_payloads(&mut self, _: LaneId, _: &M) -> bool {
        true
    }
}

impl Steps for Mlx5 {
    fn begin(&mut self, lane: LaneId, step: &LaneStep) -> Result<Job, Error> {
        if *step == LaneStep::Close {
            self.rings.stop(lane);
        }
        self.rail.begin(lane, step)
    }

    fn finish(&mut self, done: Done) -> Result<StepProgress, Error> {
        let (lane, queue) = (done.lane(), self.rail.queue_of(done.lane()));
        // SAFETY: a buffer goes to the rings, which let go of it when its lane's close begins.
        Ok(StepProgress::Ended(match unsafe { self.rail.finish(done) }? {
            Finished::Opened(opened) => LaneOutcome::Opened(
                self.attach(lane, opened).inspect_err(|_| self.rail.close(lane))?,
            ),
            Finished::Connected(words) => {
                self.rings.connect(lane, words);
                LaneOutcome::Connected
            }
            // libmlx5 leaves the QP's CQEs in the ring, so the later purge finds their SRQ buffers.
            Finished::Drained(destroy) => return Ok(StepProgress::Continues(destroy)),
            Finished::Closed => {
                self.detach(lane, queue);
                LaneOutcome::Closed
            }
        }))
    }
}

impl Setup for Mlx5 {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        self.take_open(lane)
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        self.take_connect(lane, peer)
    }

    fn close(&mut self, lane: LaneId) {
        _ = self.take(lane, &LaneStep::Close);
    }
}

impl fmt::Debug for Mlx5 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Mlx5").field(self.device()).finish()
    }
}
