//! Waiting for the work that a program has queued on a stream.

use super::context::{CudaEvent, Current, Device, Gpu};
use super::driver::check;
use crate::{Error, Result};
use cudarc::driver::sys;
use std::time::{Duration, Instant};

/// After spinning for [`SPIN`], a wait sleeps for its age divided by this.
const NAP_DIVISOR: u32 = 32;
const NAP_MAX: Duration = Duration::from_millis(1);
const SPIN: Duration = Duration::from_micros(50);

/// The end of the work that a stream had when this was made. Wait for it before a transfer that must follow that work.
#[derive(Debug)]
pub struct StreamMark(CudaEvent);

impl StreamMark {
    /// Marks a `CUstream` or `cudaStream_t`. The default streams 0, 1 and 2 are those of the GPU with this ordinal,
    /// or else of the thread's current context.
    ///
    /// # Safety
    ///
    /// `stream` must be one of those, or a stream that has not been destroyed.
    pub unsafe fn new(gpu: Option<u32>, stream: usize) -> Result<Self> {
        let _primary = match gpu {
            Some(gpu) => Some(Gpu::get(gpu)?.enter()?),
            // That loads the driver, and takes no memory on any GPU.
            None => Device::get(0).map(|_| None)?,
        };
        let mut context = std::ptr::null_mut();
        let stream = std::ptr::with_exposed_provenance_mut(stream);
        // SAFETY: the caller's promise, and a live stream has a live context.
        unsafe {
            check("find the stream", sys::cuStreamGetCtx(stream, &raw mut context))?;
            let current = Current::enter(context)?;
            let event = current.event()?;
            event.record(stream).map(|()| Self(event))
        }
    }

    /// Blocks until that work has ended.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        while !self.0.has_passed()? {
            match started.elapsed() {
                waited if waited >= timeout => return Err(Error::TimedOut(timeout)),
                waited if waited < SPIN => std::hint::spin_loop(),
                waited => std::thread::sleep(NAP_MAX.min(waited / NAP_DIVISOR)),
            }
        }
        Ok(())
    }
}
