//! The archive's panic handler. Only a bug in the library leads here.

/// Executes an undefined instruction, so that the firmware's own fault handler or a debugger takes over.
#[panic_handler]
fn trap(_: &core::panic::PanicInfo) -> ! {
    loop {
        // SAFETY: the instruction touches no memory and no register.
        unsafe {
            #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
            core::arch::asm!("unimp");
            #[cfg(any(target_arch = "arm", target_arch = "aarch64"))]
            core::arch::asm!("udf #0");
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            core::arch::asm!("ud2");
        }
    }
}
