//! Functions whose instructions `tests/tiers/barriers` reads. They are compiled and never run.

#![no_std]

use core::ptr::NonNull;
use core::slice;
use tidewire_core::driver::{Driver, Event, LaneId, Mode, Queue, Refusal, Target, Work};
use tidewire_core::memory::{Atomic, Fault, Memory};
use tidewire_mlx5::{Block, Mmio, Platform, Rings, Slot};

const LANE: LaneId = LaneId(0);

/// Stores a word of a WQE and the doorbell record, as the send ring does before a doorbell.
#[inline(always)]
unsafe fn prepare(wqe: &mut u32, record: NonNull<u32>, register: NonNull<u8>) -> Mmio {
    let platform = unsafe { Mmio::new(register, 256, None) };
    // Only a barrier keeps the compiler from moving a plain store past a volatile one.
    *wqe = 1;
    platform.publish();
    unsafe { record.write_volatile(2) };
    platform
}

#[unsafe(no_mangle)]
pub unsafe fn doorbell(wqe: *mut u32, record: NonNull<u32>, register: NonNull<u8>, word: u64) {
    unsafe { prepare(&mut *wqe, record, register) }.ring(LANE, word.to_ne_bytes());
}

#[unsafe(no_mangle)]
pub unsafe fn blue_flame(
    wqe: *mut u32,
    record: NonNull<u32>,
    register: NonNull<u8>,
    block: &Block,
) {
    let mut platform = unsafe { prepare(&mut *wqe, record, register) };
    platform.ring_with(LANE, slice::from_ref(block), &[]);
}

#[unsafe(no_mangle)]
pub unsafe fn arm(record: NonNull<u32>, register: NonNull<u8>, word: u64) {
    unsafe { record.write_volatile(1) };
    unsafe { Mmio::new(register, 0, Some(register)) }.arm(word.to_ne_bytes());
}

pub struct Word([u8; 8]);

impl Memory for Word {
    fn read(&self, _: u64, into: &mut [u8]) -> Result<(), Fault> {
        into.copy_from_slice(self.0.get(..into.len()).ok_or(Fault)?);
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn apply(&self, _: u64, _: Atomic) -> Result<u64, Fault> {
        Err(Fault)
    }
}

type Rail = Rings<Mmio, &'static mut [Slot]>;

#[unsafe(no_mangle)]
pub fn driver_put(rail: &mut Rail, memory: &Word, to: Target) -> Result<(), Refusal> {
    let mut queue = Driver::<Word>::queue(rail, LANE).ok_or(Refusal::Full)?;
    queue.post(Work::WriteInline { memory, offset: 0, length: 8, to }, Mode::empty())?;
    Queue::<Word>::ring(&mut queue);
    Ok(())
}

#[unsafe(no_mangle)]
pub fn driver_poll(rail: &mut Rail) -> Option<Event> {
    Driver::<Word>::poll(rail)
}
