//! The NIC model as benchmarks use it: paused, and stepped by the thread that is measured.

use std::ffi::CStr;

/// The model, which moves only when told to.
#[derive(Clone, Copy)]
pub struct Nic(extern "C" fn() -> u64);

impl Nic {
    /// Stops the model's own thread.
    pub fn pause() -> Self {
        preloaded::<()>(c"nic_model_pause").expect("this runs under tests/lib/with-nic-model")();
        Self(preloaded(c"nic_model_step").expect("the model can be stepped"))
    }

    /// Lets it do all that is due, and returns how many work requests that was.
    #[inline(always)]
    pub fn step(self) -> u64 {
        self.0()
    }

    /// Moves its virtual clock on, and lets it do what falls due.
    pub fn advance(self, nanoseconds: u64) {
        // SAFETY: the model's README gives each of these functions its type.
        unsafe { control::<extern "C" fn(u64)>(c"nic_model_advance")(nanoseconds) }
    }

    /// For how many of those nanoseconds a port has been sending.
    pub fn sending_ns(self, device: u32) -> u64 {
        let mut totals = [0; 4];
        // SAFETY: as in `advance`.
        unsafe {
            control::<extern "C" fn(u32, &mut [u64; 4])>(c"nic_model_link_use")(device, &mut totals)
        };
        totals[0]
    }

    /// Takes a port down.
    pub fn cut_link(device: u32) {
        // SAFETY: as in `advance`.
        unsafe { control::<extern "C" fn(u32, i32)>(c"nic_model_set_link")(device, 0) }
    }

    /// Has host memory stand for that of the GPU with this CUDA ordinal.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated while it is registered.
    pub unsafe fn lend_to_gpu(address: u64, bytes: usize, gpu: u32) {
        type Map = extern "C" fn(u64, u64, usize, u32);
        // SAFETY: as in `advance`.
        unsafe { control::<Map>(c"nic_model_map_device_memory")(address, address, bytes, gpu + 1) }
    }
}

/// # Safety
///
/// `F` must be the type of that function of the model.
unsafe fn control<F>(name: &CStr) -> F {
    let function = preloaded::<()>(name).expect("this runs under tests/lib/with-nic-model");
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&function) }
}

/// A function of a preloaded library that takes nothing and returns `T`.
pub fn preloaded<T>(name: &CStr) -> Option<extern "C" fn() -> T> {
    // SAFETY: the controls that the benchmarks look up have that type.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}
