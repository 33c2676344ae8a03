//! The routines with which functions save and restore their registers, under `save-restore`.
//!
//! A C toolchain's run-time library has them, but Rust's has not. Number `n` is for `ra` and the
//! first `n` of `s0` to `s11`, which lie in that order from the top of a frame that is rounded up to
//! 16 bytes. Saving is called with its return address in `t0`. Restoring is jumped to, and returns
//! for the function.

core::arch::global_asm!(
    r#"
    .section .text.millicode, "ax"

    .macro save even, odd, registers:vararg
    .global __riscv_save_\even, __riscv_save_\odd
    __riscv_save_\even: __riscv_save_\odd:
        addi sp, sp, -8 * (\even + 2)
        .set .Lat, 8 * (\even + 2)
        .irp register, ra, \registers
        .set .Lat, .Lat - 8
        sd \register, .Lat(sp)
        .endr
        jr t0
    .endm
    save 0, 1, s0
    save 2, 3, s0, s1, s2
    save 4, 5, s0, s1, s2, s3, s4
    save 6, 7, s0, s1, s2, s3, s4, s5, s6
    save 8, 9, s0, s1, s2, s3, s4, s5, s6, s7, s8
    save 10, 11, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10
    save 12, 13, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11

    .macro restore even, odd, upper, lower
    .global __riscv_restore_\even, __riscv_restore_\odd
    __riscv_restore_\even: __riscv_restore_\odd:
        ld \upper, 8(sp)
        ld \lower, 0(sp)
        addi sp, sp, 16
    .endm
    restore 12, 13, s11, zero
    restore 10, 11, s9, s10
    restore 8, 9, s7, s8
    restore 6, 7, s5, s6
    restore 4, 5, s3, s4
    restore 2, 3, s1, s2
    restore 0, 1, ra, s0
    ret
    "#,
    options(raw)
);
