//! What the example needs of QEMU's sifive_u. None of it is about Tidewire, and real firmware has its own.

use core::ffi::CStr;
use semihosting::io::Read;
use semihosting::sys::arm_compat::sys_elapsed;
use semihosting::{fs::File, println, process::exit};

// The first hart is an rv64imac, and the other sleeps.
core::arch::global_asm!(
    ".section .text.boot, \"ax\"",
    ".global _start",
    "_start: csrr t0, mhartid",
    "bnez t0, 3f",
    "la sp, stack_top",
    "la t0, 2f",
    "csrw mtvec, t0",
    "tail {start}",
    ".balign 4",
    "2: tail {trap}",
    "3: wfi",
    "j 3b",
    start = sym start,
    trap = sym trap,
);

extern "C" fn start() -> ! {
    let ports = [0x1001_0000, 0x1001_1000].map(|address| Port { address });
    for port in &ports {
        port.store(SEND_CONTROL, 1);
        port.store(RECEIVE_CONTROL, 1);
    }
    let mut input = [0; 128];
    let length = read_file(c"/dev/stdin", &mut input);
    let result = crate::main(ports, str::from_utf8(&input[..length]).expect("the input is a text"));
    match result {
        Ok(()) => println!("firmware: all work has reached the host"),
        Err(error) => println!("firmware: {error}"),
    }
    exit(result.is_err().into())
}

extern "C" fn trap() -> ! {
    panic!("the processor took an exception")
}

const SEND: usize = 0;
const RECEIVE: usize = 4;
const SEND_CONTROL: usize = 8;
const RECEIVE_CONTROL: usize = 12;

/// A serial port.
pub struct Port {
    address: usize,
}

impl Port {
    /// Takes a byte, if one has arrived.
    pub fn receive(&mut self) -> Option<u8> {
        u8::try_from(self.load(RECEIVE)).ok()
    }

    /// Sends a byte, if there is room.
    pub fn send(&mut self, byte: u8) -> bool {
        (self.load(SEND) >= 0).then(|| self.store(SEND, byte.into())).is_some()
    }

    fn load(&self, register: usize) -> i32 {
        // SAFETY: the machine has this register, and it is no memory.
        unsafe { ((self.address + register) as *const i32).read_volatile() }
    }

    fn store(&self, register: usize, value: i32) {
        // SAFETY: as in `load`.
        unsafe { ((self.address + register) as *mut i32).write_volatile(value) }
    }
}

pub fn now_us() -> u64 {
    sys_elapsed().expect("QEMU has a clock") / 1000
}

pub fn random(bytes: &mut [u8]) {
    assert_eq!(read_file(c"/dev/urandom", bytes), bytes.len());
}

/// Reads a file of the machine that runs QEMU until `bytes` is full or the file ends.
fn read_file(name: &CStr, bytes: &mut [u8]) -> usize {
    let (mut file, mut length) = (File::open(name).expect("QEMU can open the file"), 0);
    while let Ok(count @ 1..) = file.read(&mut bytes[length..]) {
        length += count;
    }
    length
}
