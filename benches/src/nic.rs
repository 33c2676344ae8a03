//! The controls of the NIC model.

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
}

/// A function of a preloaded library that takes nothing and returns `T`.
pub(crate) fn preloaded<T>(name: &CStr) -> Option<extern "C" fn() -> T> {
    // SAFETY: the controls that this crate looks up have that type.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}
