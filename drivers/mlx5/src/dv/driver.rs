//! The driver: the verbs driver's slow side, and our own rings.

use super::{ThreadDomain, completion_layout, queue_pair_layout, unusable};
use crate::{CompletionRing, Mmio, ReceiveRing, Rings, SendQueue, SendRing, Slot, barrier};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{env, fmt};
use tidewire_core::driver::{
    Abilities, Destination, Driver, Event, LaneAddress, LaneId, Message, Reach, Received, Setup,
};
use tidewire_core::memory::Memory;
use tidewire_verbs::rail::{Opened, Rail};
use tidewire_verbs::{Device, Error, Options, PortChange};

/// One rail: a port of an mlx5 device, worked directly.
///
/// It is used exactly as [`tidewire_verbs::Verbs`] is. Of libmlx5's environment variables, it
/// follows `MLX5_CQE_SIZE` and `MLX5_SHUT_UP_BF`, and refuses to start with `MLX5_QP_SIGNATURE`.
pub struct Mlx5 {
    rings: Rings<Mmio, Box<[Slot]>>,
    /// The address of the register that every lane rings.
    doorbell: usize,
    rail: Rail<ThreadDomain>,
}

static_assertions::assert_impl_all!(Mlx5: Send);

impl Mlx5 {
    /// Opens the port. It must be active, and the device must really make a queue pair whose rings
    /// this driver can work.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let (mut rail, ledger) = Rail::new(options, |device| {
            check_environment(device)?;
            ThreadDomain::new(device)
        })?;
        let device = Arc::clone(rail.device());
        // Only a queue pair tells where the thread domain's register is.
        // SAFETY: the lane's buffer is not used, and its queue pair only until it is closed.
        let trial = unsafe { queue_pair_layout(&device, rail.open(LaneId(0))?.queue_pair) }?;
        rail.close(LaneId(0));
        let without_blue_flame = env::var_os("MLX5_SHUT_UP_BF").is_some_and(|value| value != "0");
        let blue_flame_bytes = if without_blue_flame { 0 } else { trial.blue_flame_bytes };
        // SAFETY: the queue and the registers last as long as the rail, which this value keeps. The
        // queue is empty, and libmlx5 is never asked to poll it or to ring the thread domain's
        // register. Others share a register only without BlueFlame, in single 64-bit stores.
        let (platform, completions) = unsafe {
            let (layout, arming) = completion_layout(&device, rail.completion_queue())?;
            (Mmio::new(trial.doorbell, blue_flame_bytes, Some(arming)), CompletionRing::new(layout))
        };
        let slots = (0..options.lanes_max).map(|_| Slot::EMPTY).collect();
        let rings = completions
            .and_then(|ring| Rings::new(platform, ring, slots, ledger.lane_depth(), rail.limits()))
            .map_err(|misfit| unusable(&device, misfit))?;
        let mut driver = Self { rings, doorbell: trial.doorbell.addr().get(), rail };
        // Rings that don't fit should stop the rail from starting, not each of its connections.
        driver.open(LaneId(0))?;
        driver.close(LaneId(0));
        Ok(driver)
    }

    /// The open port, with which memory is registered.
    pub fn device(&self) -> &Arc<Device> {
        self.rail.device()
    }

    /// Says where the rail stands among its worker's others. Call it before a worker has the rail.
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
        self.rings.report_wake_ups(found.wake_ups);
        for (lane, cause) in found.broken {
            self.rings.report_broken(lane, cause);
        }
        found.changes
    }

    fn attach(&mut self, lane: LaneId, opened: Opened) -> Result<LaneAddress, Error> {
        let device = self.rail.device();
        check_environment(device)?;
        // SAFETY: the rail has just made it.
        let layout = unsafe { queue_pair_layout(device, opened.queue_pair) }?;
        if layout.doorbell.addr().get() != self.doorbell {
            return Err(unusable(device, "its thread domain has more than one doorbell register"));
        }
        // SAFETY: libmlx5 has zeroed the rings and is never asked to post on them. They last until
        // the rail closes the lane, when it is detached.
        let (send, receive) =
            unsafe { (SendRing::new(layout.send), ReceiveRing::new(layout.receive)) };
        send.and_then(|send| self.rings.attach(lane, send, receive?, opened.buffer))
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

    #[inline(always)]
    fn queue(&mut self, lane: LaneId) -> Option<Self::Queue<'_>> {
        Driver::<M>::queue(&mut self.rings, lane)
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        Driver::<M>::poll(&mut self.rings)
    }

    fn message(&mut self, lane: LaneId) -> Message {
        Driver::<M>::message(&mut self.rings, lane)
    }

    fn receive(&mut self, lane: LaneId, destination: Destination<'_, M>) -> Received {
        self.rings.receive(lane, destination)
    }

    /// The wake-up makes the first of [`Mlx5::wake_fds`] readable.
    fn arm(&mut self) -> bool {
        Driver::<M>::arm(&mut self.rings)
    }
}

impl Setup for Mlx5 {
    type Error = Error;

    fn open(&mut self, lane: LaneId) -> Result<LaneAddress, Error> {
        // SAFETY: the buffer goes to the rings, which let go of it when the lane is closed.
        let opened = unsafe { self.rail.open(lane) }?;
        self.attach(lane, opened).inspect_err(|_| self.rail.close(lane))
    }

    fn connect(&mut self, lane: LaneId, peer: &[u8]) -> Result<(), Error> {
        self.rail.connect(lane, peer).map(|probe| self.rings.connect(lane, probe))
    }

    fn close(&mut self, lane: LaneId) {
        // In this order, no entry for the lane can come after the purge.
        self.rail.close(lane);
        self.rings.detach(lane);
    }
}

impl fmt::Debug for Mlx5 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Mlx5").field(self.device()).finish()
    }
}
