//! What can be asked of each object. Reading counters allocates nothing.

use crate::arguments::{Growable, OutStruct, clip};
use crate::batch::{BATCHES, tidewire_batch_t};
use crate::code::tidewire_code_t;
use crate::engine::{ENGINES, TIDEWIRE_FOREVER, tidewire_engine_t};
use crate::error::{CallError, Result, call};
use crate::events::reason_number;
use crate::peer::{PEERS, tidewire_peer_t};
use crate::region::{REGIONS, tidewire_region_t};
use std::ffi::{c_char, c_void};
use tidewire::Traffic;

/// What an engine has.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_engine_info_t {
    /// The size of this struct.
    pub size: usize,
    /// Its progress threads.
    pub threads: usize,
    /// The rails of each progress thread.
    pub rails: usize,
}

/// One of an engine's rails.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_rail_info_t {
    /// The size of this struct.
    pub size: usize,
    /// Its driver, such as `mlx5` or `shm`.
    pub driver: [c_char; 16],
    /// Its device and port as `name:port`, if it is an RDMA rail.
    pub device: [c_char; 80],
    /// Why it has this driver.
    pub reason: [c_char; 512],
}

/// What is known of a region.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_region_info_t {
    /// The size of this struct.
    pub size: usize,
    /// Its first byte, or null if the CPU cannot address it.
    pub memory: *mut c_void,
    /// The address by which it can be looked up, or 0.
    pub address: u64,
    /// Its length.
    pub length: u64,
    /// 1 if a NIC reaches it directly, and else 0.
    pub is_pinned: u64,
}

/// What is known of a connection.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_peer_info_t {
    /// The size of this struct.
    pub size: usize,
    /// 1 if it takes work, and else 0.
    pub is_connected: u32,
    /// The agreed protocol version, or 0 before there is one.
    pub version: u32,
    /// The number of its lanes.
    pub lanes: u32,
    /// How many of them carry work now.
    pub lanes_live: u32,
    /// The local rail of its first lane.
    pub rail: u32,
    /// How many paths of its control channel work.
    pub control_paths: u32,
    /// Its driver, once it is connected.
    pub driver: [c_char; 16],
    /// Why it has no driver that this side would prefer.
    pub reason: [c_char; 512],
    /// The local rails of all its lanes, with bit 0 for rail 0.
    pub rails: u32,
    /// Why it has ended or is ending: one of `TIDEWIRE_REASON_`, or else 0.
    pub ending: u32,
}

/// How often a progress thread has had to do more than post, and the most that it has held.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_engine_counters_t {
    /// The size of this struct.
    pub size: usize,
    /// Requests that waited behind a fence.
    pub parked: u64,
    /// Lanes that were flushed for a fence or a close.
    pub fence_probes: u64,
    /// Pieces of operations that went as messages.
    pub software_pieces: u64,
    /// Pieces that went through a local bounce buffer.
    pub staged_pieces: u64,
    /// Pieces that went by rendezvous.
    pub rendezvous_pieces: u64,
    /// Times that a piece had to wait for a bounce buffer.
    pub bounce_waits: u64,
    /// Lanes that both sides have retired.
    pub lanes_retired: u64,
    /// Pieces that were queued again after their lane was retired.
    pub replays: u64,
    /// Notifications that arrived again, and were dropped.
    pub duplicates: u64,
    /// The most requests at once.
    pub requests_peak: u64,
    /// The most batches at once.
    pub batches_peak: u64,
    /// The most tasks at once.
    pub tasks_peak: u64,
    /// The most slices at once.
    pub slices_peak: u64,
    /// The most bytes of pending tasks.
    pub task_bytes_peak: u64,
}

/// The counters of one rail of a progress thread.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_rail_counters_t {
    /// The size of this struct.
    pub size: usize,
    /// This side's puts, gets and atomics that were posted. Each slice and each retry counts.
    pub operations: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Pieces of work that were queued again after their lane was lost.
    pub retries: u64,
    /// Lanes that were replaced after a fault of the transport.
    pub failovers: u64,
    /// The bytes of the slices that are posted on it.
    pub posted_bytes: u64,
    /// The most that `posted_bytes` has been.
    pub posted_bytes_peak: u64,
    /// The pieces of peers' operations that this side's CPU has served.
    pub served_operations: u64,
    /// Their bytes.
    pub served_bytes: u64,
}

/// The counters of a connection.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_peer_counters_t {
    /// The size of this struct.
    pub size: usize,
    /// This side's puts, gets and atomics that were posted. Each slice and each retry counts.
    pub operations: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Pieces of work that were queued again after their lane was lost.
    pub retries: u64,
    /// Lanes that were replaced after a fault of the transport.
    pub failovers: u64,
    /// Operations and tasks that a cancel or a deadline found pending.
    pub cancellations: u64,
    /// Requests and batches that waited behind a fence.
    pub fence_waits: u64,
    /// The most slices that it has had at once.
    pub slices_peak: u64,
    /// The pieces of peers' operations that this side's CPU has served.
    pub served_operations: u64,
    /// Their bytes.
    pub served_bytes: u64,
}

/// How long a batch has waited and taken. What has not happened yet is `TIDEWIRE_FOREVER`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tidewire_batch_timings_t {
    /// The size of this struct.
    pub size: usize,
    /// From its submission to its first slice.
    pub queued_us: u64,
    /// From its submission to its end.
    pub total_us: u64,
}

// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_engine_info_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_rail_info_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_region_info_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_peer_info_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_engine_counters_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_rail_counters_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_peer_counters_t {}
// SAFETY: it begins with its size, and has only numbers and raw pointers.
unsafe impl Growable for tidewire_batch_timings_t {}

fn report<T: Growable>(
    output: Result<OutStruct<T>>,
    ask: impl FnOnce() -> Result<T>,
) -> tidewire_code_t {
    call(|| {
        output?.fill(ask()?);
        Ok(())
    })
}

fn nth<T>(mut items: impl Iterator<Item = T>, index: usize, name: &'static str) -> Result<T> {
    items.nth(index).ok_or(CallError::Value(name, index as u64))
}

/// Tells what an engine has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_engine_info(
    engine: tidewire_engine_t,
    info: *mut tidewire_engine_info_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(info, "info") };
    report(output, || {
        let engine = &ENGINES.get(engine.id)?.engine;
        let (threads, rails) = (engine.peaks().count(), engine.rails().len());
        Ok(tidewire_engine_info_t { size: 0, threads, rails })
    })
}

/// Describes one of an engine's rails, counted from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_rail_info(
    engine: tidewire_engine_t,
    rail: usize,
    info: *mut tidewire_rail_info_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(info, "info") };
    report(output, || {
        let entry = ENGINES.get(engine.id)?;
        let rail = nth(entry.engine.rails().iter(), rail, "rail")?;
        Ok(tidewire_rail_info_t {
            size: 0,
            driver: clip(rail.driver),
            device: clip(rail.device.as_deref().unwrap_or_default()),
            reason: clip(&rail.reason),
        })
    })
}

/// Describes a region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_region_info(
    region: tidewire_region_t,
    info: *mut tidewire_region_info_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(info, "info") };
    report(output, || {
        let region = REGIONS.get(region.id)?;
        Ok(tidewire_region_info_t {
            size: 0,
            memory: region.as_ptr().map_or(std::ptr::null_mut(), |start| start.as_ptr().cast()),
            address: region.address().unwrap_or(0),
            length: region.length(),
            is_pinned: region.is_pinned().into(),
        })
    })
}

/// Describes a connection, also one that has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_peer_info(
    peer: tidewire_peer_t,
    info: *mut tidewire_peer_info_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(info, "info") };
    report(output, || {
        let peer = PEERS.get(peer.id)?;
        let (info, route) = (peer.info()?, peer.route().ok());
        Ok(tidewire_peer_info_t {
            size: 0,
            is_connected: info.connected.into(),
            version: info.version.into(),
            lanes: info.lanes.into(),
            lanes_live: info.lanes_live.into(),
            rail: info.rail.into(),
            control_paths: peer.control_paths().unwrap_or(0) as u32,
            driver: route.as_ref().map_or(clip(""), |route| clip(route.driver)),
            reason: route.map_or(clip(""), |route| clip(route.reason)),
            rails: info.rails,
            ending: info.ending.map_or(0, reason_number),
        })
    })
}

/// Reads the counters of one of an engine's progress threads, counted from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_engine_counters(
    engine: tidewire_engine_t,
    thread: usize,
    counters: *mut tidewire_engine_counters_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(counters, "counters") };
    report(output, || {
        let engine = &ENGINES.get(engine.id)?.engine;
        let (counters, peaks) = nth(engine.counters().zip(engine.peaks()), thread, "thread")?;
        Ok(tidewire_engine_counters_t {
            size: 0,
            parked: counters.parked,
            fence_probes: counters.fence_probes,
            software_pieces: counters.software_pieces,
            staged_pieces: counters.staged_pieces,
            rendezvous_pieces: counters.rendezvous_pieces,
            bounce_waits: counters.bounce_waits,
            lanes_retired: counters.lanes_retired,
            replays: counters.replays,
            duplicates: counters.duplicates,
            requests_peak: peaks.requests.into(),
            batches_peak: peaks.batches.into(),
            tasks_peak: peaks.tasks.into(),
            slices_peak: peaks.slices.into(),
            task_bytes_peak: peaks.task_bytes,
        })
    })
}

/// Reads the counters of one rail of a progress thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_rail_counters(
    engine: tidewire_engine_t,
    thread: usize,
    rail: usize,
    counters: *mut tidewire_rail_counters_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(counters, "counters") };
    report(output, || {
        let counters = nth(ENGINES.get(engine.id)?.engine.rail_counters(rail), thread, "thread")??;
        let Traffic { operations, bytes, retries, failovers, .. } = counters.traffic;
        Ok(tidewire_rail_counters_t {
            size: 0,
            operations,
            bytes,
            retries,
            failovers,
            posted_bytes: counters.posted_bytes,
            posted_bytes_peak: counters.posted_bytes_peak,
            served_operations: counters.traffic.served_operations,
            served_bytes: counters.traffic.served_bytes,
        })
    })
}

/// Reads the counters of a connection, also of one that has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_peer_counters(
    peer: tidewire_peer_t,
    counters: *mut tidewire_peer_counters_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(counters, "counters") };
    report(output, || {
        let counters = PEERS.get(peer.id)?.counters()?;
        let Traffic { operations, bytes, retries, failovers, .. } = counters.traffic;
        Ok(tidewire_peer_counters_t {
            size: 0,
            operations,
            bytes,
            retries,
            failovers,
            cancellations: counters.cancellations,
            fence_waits: counters.fence_waits,
            slices_peak: counters.slices_peak.into(),
            served_operations: counters.traffic.served_operations,
            served_bytes: counters.traffic.served_bytes,
        })
    })
}

/// Tells how long a batch has waited and taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidewire_batch_timings(
    batch: tidewire_batch_t,
    timings: *mut tidewire_batch_timings_t,
) -> tidewire_code_t {
    // SAFETY: the crate's contract.
    let output = unsafe { OutStruct::new(timings, "timings") };
    report(output, || {
        let timings = BATCHES.get(batch.id)?.timings()?;
        Ok(tidewire_batch_timings_t {
            size: 0,
            queued_us: timings.queued_us.unwrap_or(TIDEWIRE_FOREVER),
            total_us: timings.total_us.unwrap_or(TIDEWIRE_FOREVER),
        })
    })
}
