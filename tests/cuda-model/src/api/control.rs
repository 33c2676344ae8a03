//! The symbols through which a test steers the model.

use std::ffi::c_int;

use super::arguments::Out;
use crate::driver::{is_forked, lock, notify};
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cuda_model_hold(held: c_int) {
    if is_forked() {
        return;
    }
    let mut driver = lock();
    driver.queues.held = held != 0;
    notify();
    while driver.queues.held && driver.queues.copying.is_some() {
        driver.sleep(None);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuda_model_fail(result: Status) {
    if !is_forked() {
        lock().queues.failure = Some(result).filter(|&result| result != SUCCESS);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuda_model_counters(out: Out<[u64; 8]>) {
    if is_forked() {
        return out.set_if_wanted([0; 8]);
    }
    let driver = lock();
    let (counters, [pinned, device, imports]) = (&driver.counters, driver.memory.totals());
    let streams_and_events = driver.streams.created.len() + driver.streams.events.len();
    out.set_if_wanted([
        counters.host_to_device,
        counters.device_to_host,
        counters.device_to_device,
        counters.pageable_copies,
        counters.blocked_calls,
        pinned,
        device,
        streams_and_events as u64 + imports + driver.contexts.references(),
    ]);
}
