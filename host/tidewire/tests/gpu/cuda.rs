//! The driver as a program uses it, and the controls of its stand-in.

use cudarc::driver::sys::{self, CUcontext};
use std::ptr::null_mut;

/// Calls a function of the driver, which must succeed. Its arguments must be as `cuda.h` demands.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass live handles, and memory that is long enough.
        unsafe { cudarc::driver::sys::$function($($argument),*) }.result().unwrap()
    };
}
pub(crate) use call;

/// Makes the first GPU's primary context this thread's.
pub fn start() -> CUcontext {
    let mut context = null_mut();
    call!(cuInit(0));
    call!(cuDevicePrimaryCtxRetain(&raw mut context, 0));
    call!(cuCtxSetCurrent(context));
    context
}

pub fn malloc(length: usize) -> u64 {
    let mut address = 0;
    call!(cuMemAlloc_v2(&raw mut address, length));
    address
}

/// A reservation with a hole behind so many chunks, as an expandable segment has. Returns it and a chunk's length.
pub fn segment(chunks: usize) -> (u64, usize) {
    // SAFETY: zeros are valid for every field of both.
    let (mut kind, mut access): (sys::CUmemAllocationProp, sys::CUmemAccessDesc) =
        unsafe { std::mem::zeroed() };
    kind.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    kind.allocFlags.gpuDirectRDMACapable = (!refuses("rdma")).into();
    access.location = kind.location;
    access.flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let (mut start, chunk_bytes) = (0, 2 << 20);
    call!(cuMemAddressReserve(&raw mut start, (chunks + 2) * chunk_bytes, 0, 0, 0));
    for address in (start..).step_by(chunk_bytes).take(chunks) {
        let mut handle = 0;
        call!(cuMemCreate(&raw mut handle, chunk_bytes, &raw const kind, 0));
        call!(cuMemMap(address, chunk_bytes, 0, handle, 0));
        call!(cuMemSetAccess(address, chunk_bytes, &raw const access, 1));
    }
    (start, chunk_bytes)
}

/// Whether the stand-in has been told to refuse this.
pub fn refuses(what: &str) -> bool {
    std::env::var("CUDA_MODEL_REFUSE").is_ok_and(|list| list.split(',').any(|it| it == what))
}

/// Whether the driver is the stand-in. If not, this says that the test is skipped.
pub fn is_model() -> bool {
    let is_model = std::env::var_os("CUDA_MODEL").is_some();
    if !is_model {
        eprintln!("SKIPPED {}: it needs the stand-in", std::thread::current().name().unwrap());
    }
    is_model
}

/// # Safety
///
/// `F` must be the type that the stand-in's README gives the function.
unsafe fn control<F: Copy>(name: &str) -> F {
    // SAFETY: the caller's promise.
    unsafe { *sys::culib().get::<F>(name.as_bytes()).unwrap() }
}

/// No asynchronous work runs while this lasts.
pub struct Hold(extern "C" fn(i32));

pub fn hold() -> Hold {
    // SAFETY: that is its type.
    let hold = Hold(unsafe { control("cuda_model_hold") });
    hold.0(1);
    hold
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0(0);
    }
}

/// Has the next copy fault its context.
pub fn fail_next_copy() {
    // SAFETY: that is its type.
    let fail: extern "C" fn(i32) = unsafe { control("cuda_model_fail") };
    fail(sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS as i32);
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Counters {
    pub bytes_to_device: u64,
    pub bytes_to_host: u64,
    pub bytes_between_devices: u64,
    pub pageable_copies: u64,
    pub waits: u64,
    pub pinned_bytes: u64,
    pub device_bytes: u64,
    pub handles: u64,
}

pub fn counters() -> Counters {
    // SAFETY: that is its type.
    let read: extern "C" fn(&mut Counters) = unsafe { control("cuda_model_counters") };
    let mut counters = Counters::default();
    read(&mut counters);
    counters
}
