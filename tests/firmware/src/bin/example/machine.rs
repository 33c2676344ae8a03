//! From reset to `main` and back to the shell, on each of the three processors.

use core::arch::global_asm;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use defmt_semihosting as _;
use semihosting::process::exit;

#[cfg(target_arch = "riscv64")]
global_asm!(
    ".section .text.boot, \"ax\"",
    ".global _start",
    "_start: la sp, stack_top",
    "la t0, 2f",
    "csrw mtvec, t0",
    "tail {main}",
    ".balign 4",
    "2: tail {trap}",
    main = sym start,
    trap = sym trap,
);

#[cfg(target_arch = "aarch64")]
global_asm!(
    ".section .text.boot, \"ax\"",
    ".global _start",
    "_start: ldr x0, =stack_top",
    "mov sp, x0",
    // Allow the vector registers.
    "mov x0, 3 << 20",
    "msr cpacr_el1, x0",
    "adr x0, 2f",
    "msr vbar_el1, x0",
    "isb",
    "b {main}",
    ".balign 2048",
    "2: .rept 16",
    "b {trap}",
    ".balign 128",
    ".endr",
    main = sym start,
    trap = sym trap,
);

#[cfg(target_arch = "arm")]
global_asm!(
    ".section .text.boot, \"ax\"",
    // The vectors: the stack, reset, the NMI and the hard fault.
    ".word stack_top, _start, {trap}, {trap}",
    ".global _start",
    ".thumb_func",
    // Allow the floating-point registers.
    "_start: ldr r0, =0xe000ed88",
    "mov r1, 15 << 20",
    "str r1, [r0]",
    "isb",
    "b {main}",
    main = sym start,
    trap = sym trap,
);

extern "C" fn start() -> ! {
    crate::main();
    exit(0)
}

extern "C" fn trap() -> ! {
    defmt::panic!("the processor took an exception")
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    exit(1)
}

/// The reason has been logged.
#[defmt::panic_handler]
fn defmt_panic() -> ! {
    exit(1)
}

struct NoInterrupts;

critical_section::set_impl!(NoInterrupts);

// SAFETY: there is one processor, and interrupts are never enabled.
unsafe impl critical_section::Impl for NoInterrupts {
    unsafe fn acquire() {}
    unsafe fn release((): ()) {}
}

/// Runs `work`, and returns how many bytes of stack it has used.
#[inline(never)]
pub fn stack_bytes_of(work: fn()) -> usize {
    const PAINT: u8 = 0xc5;
    /// More than this function's own frame, which is left alone.
    const MARGIN_BYTES: usize = 256;
    unsafe extern "C" {
        static stack_bottom: u8;
    }

    let (bottom, here) = ((&raw const stack_bottom).addr(), (&raw const work).addr());
    // SAFETY: the stack is mapped from its bottom up, and no frame is down there between calls.
    let byte = |at| unsafe { &*core::ptr::with_exposed_provenance::<AtomicU8>(at) };
    for at in bottom..here - MARGIN_BYTES {
        byte(at).store(PAINT, Relaxed);
    }
    core::hint::black_box(work)();
    let mut deepest = bottom;
    while byte(deepest).load(Relaxed) == PAINT {
        deepest += 1;
    }
    defmt::assert!(deepest > bottom, "the stack has overflowed");
    here - deepest
}

/// Runs `work`, and raises `most` to the instructions that it has taken. Only riscv64 counts them here, and QEMU does
/// so exactly with `-icount`.
pub fn counted<T>(most: &mut u64, work: impl FnOnce() -> T) -> T {
    let before = instructions();
    let result = work();
    *most = (instructions() - before).max(*most);
    result
}

fn instructions() -> u64 {
    #[allow(unused_mut, unused_assignments, reason = "only riscv64 sets it")]
    let mut count = 0;
    #[cfg(target_arch = "riscv64")]
    // SAFETY: it reads a counter, which machine mode may.
    unsafe {
        core::arch::asm!("csrr {}, minstret", out(reg) count);
    }
    count
}
