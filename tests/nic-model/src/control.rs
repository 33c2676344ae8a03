//! The functions that a test finds with `dlsym(RTLD_DEFAULT, ..)`.

use std::ffi::c_int;

use crate::command_gate;
use crate::objects::Counters;
use crate::objects::pcie::Owner;
use crate::objects::port::{Gid, GidKind};
use crate::objects::queue_pair::{Connection, State};
use crate::report::fatal;
use crate::runtime::{self, set_paused, with_fabric};
use crate::settings::settings;
use crate::span::Span;

/// Stops the background thread. From the return on, only [`nic_model_step`] and
/// [`nic_model_advance`] do any work.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_pause() {
    set_paused(true);
}

/// Lets the background thread work again.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_resume() {
    set_paused(false);
}

/// Does all work that is due. Returns how many send WQEs it executed, counting those that failed
/// and not those that it flushed.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_step() -> u64 {
    runtime::step()
}

/// Moves the virtual clock on, and does the work that falls due. The model must be paused.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_advance(nanoseconds: u64) {
    runtime::advance(nanoseconds);
}

/// Reports the nanoseconds of the virtual clock for which a device's port was sending and
/// receiving, and the payload bytes that it sent and received in them.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_link_use(device: u32, out: &mut [u64; 4]) {
    *out = runtime::link_use(existing(device));
}

/// Lets `passes` more slow commands pass, and holds those after them. A negative number lets all
/// pass.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_hold_commands(passes: c_int) {
    command_gate::set_passes(passes.try_into().ok());
}

/// How many commands are held.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_held_commands() -> u32 {
    command_gate::held()
}

/// Takes a device's port down, or brings it up.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_set_link(device: u32, up: c_int) {
    with_fabric(|fabric| fabric.set_link(existing(device), up != 0));
}

/// Plugs a device's port into another plane.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_set_plane(device: u32, plane: u32) {
    with_fabric(|fabric| fabric.set_plane(existing(device), plane));
}

/// Breaks what is open on a device: its completion queues (0), or all of it (1), or also removes it (2).
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_break(device: u32, how: c_int) {
    with_fabric(|fabric| match how {
        0 => fabric.break_completion_queues(existing(device)),
        _ => fabric.break_device(existing(device), how == 2),
    });
}

/// Fills a slot of a device's GID table with an address for RoCE `version` 1 or 2, or with none
/// empties it.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_set_gid(
    device: u32,
    index: u8,
    version: c_int,
    address: Option<&[u8; 16]>,
) {
    let kind = if version == 1 { GidKind::RoceV1 } else { GidKind::RoceV2 };
    let gid = address.map(|&address| Gid { address, kind });
    with_fabric(|fabric| fabric.set_gid(existing(device), index, gid));
}

/// Reports what one of a device's connected queue pairs was given, and returns 0 if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_connection(device: u32, out: &mut [u8; 7]) -> c_int {
    with_fabric(|fabric| {
        let mut qps = fabric.queue_pairs.values().filter(|qp| qp.state == State::ReadyToSend);
        let Some(qp) = qps.find(|qp| qp.device == existing(device)) else { return 0 };
        let Connection { path, mtu, timeout, retries, rnr_retry, .. } = qp.connection;
        let (index, class, level) = (path.source_gid_index, path.traffic_class, path.service_level);
        *out = [index, class, level, mtu, timeout, retries, rnr_retry];
        1
    })
}

/// Makes a device pointer of `address`: a region that is registered there lies at `backing`, on the
/// GPU with this number. With 0 bytes, it is one no longer.
///
/// # Safety
///
/// The bytes at `backing` must stay mapped and writable while they are device memory or in a region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nic_model_map_device_memory(
    address: u64,
    backing: u64,
    bytes: usize,
    gpu: u32,
) {
    // SAFETY: the caller's promise.
    let backing = unsafe { Span::new(backing, bytes) };
    with_fabric(|fabric| fabric.device_memory.map(address, backing, owner(gpu)));
}

/// Says which GPU has exported the dma-buf for which a file stands.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_assign_dma_buf(descriptor: c_int, gpu: u32) {
    if let Err(error) = with_fabric(|fabric| fabric.device_memory.assign(descriptor, owner(gpu))) {
        fatal(format_args!("descriptor {descriptor} cannot stand for a dma-buf: {error}"));
    }
}

/// Makes a file stand for a dma-buf whose bytes lie at `backing`, on the GPU with this number.
///
/// # Safety
///
/// The bytes at `backing` must stay mapped and writable for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nic_model_export_dma_buf(
    descriptor: c_int,
    backing: u64,
    bytes: usize,
    gpu: u32,
) {
    // SAFETY: the caller's promise.
    let backing = unsafe { Span::new(backing, bytes) };
    let exported =
        with_fabric(|fabric| fabric.device_memory.export(descriptor, backing, owner(gpu)));
    if let Err(error) = exported {
        fatal(format_args!("descriptor {descriptor} cannot stand for a dma-buf: {error}"));
    }
}

/// The bytes that Linux would charge against `RLIMIT_MEMLOCK` now.
#[unsafe(no_mangle)]
pub extern "C" fn nic_model_locked_bytes() -> u64 {
    with_fabric(|fabric| fabric.locked_memory.bytes())
}

fn owner(gpu: u32) -> Owner {
    if gpu == 0 { Owner::Host } else { Owner::Gpu(gpu) }
}

fn existing(device: u32) -> usize {
    if device as usize >= settings().devices {
        fatal(format_args!("there is no device {device}: raise NIC_MODEL_DEVICES"));
    }
    device as usize
}

/// Reports the totals of the whole process.
///
/// # Safety
///
/// `out` must be valid for a write of eight `uint64_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nic_model_counters(out: *mut Counters) {
    let counters = with_fabric(|fabric| fabric.counters);
    // SAFETY: the caller vouches for the pointer.
    unsafe { out.write(counters) };
}
