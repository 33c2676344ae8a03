//! What Tidewire keeps on a GPU whose memory it has met: the primary context, and a stream for each direction.

use super::driver::{self, check};
use crate::base::lock;
use crate::{Error, PciAddress, Result};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdevice_attribute, CUevent, CUstream};
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

static GPUS: Mutex<Vec<&Gpu>> = Mutex::new(Vec::new());
/// The first GPU that was opened, for callers that must not wait while another is being opened.
static FIRST: OnceLock<&Gpu> = OnceLock::new();

/// An open GPU, which lasts as long as the process.
pub struct Gpu {
    pub ordinal: u32,
    pub device: Device,
    context: CUcontext,
    /// The streams for copies into its regions, and out of them. Neither waits for the program's streams.
    pub inbound: CUstream,
    pub outbound: CUstream,
    /// Held while work is queued on `inbound`, so that nothing comes between the steps of an atomic.
    pub queueing: Mutex<()>,
}

// SAFETY: any thread may use the driver's handles, also at the same time.
unsafe impl Send for Gpu {}
// SAFETY: the driver's handles may be used by several threads at once.
unsafe impl Sync for Gpu {}

impl Gpu {
    pub fn get(ordinal: u32) -> Result<&'static Self> {
        let mut gpus = lock(&GPUS);
        if let Some(gpu) = gpus.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let (device, mut context, mut streams) =
            (Device::get(ordinal)?, null_mut(), [null_mut(); 2]);
        // SAFETY: each call writes only its handle, and the context is never released.
        unsafe {
            check("open the GPU", sys::cuDevicePrimaryCtxRetain(&raw mut context, device.0))?;
            let _current = Current::enter(context)?;
            for stream in &mut streams {
                let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
                check("create a stream", sys::cuStreamCreate(stream, flags))?;
            }
        }
        let ([inbound, outbound], queueing) = (streams, Mutex::new(()));
        let gpu =
            &*Box::leak(Box::new(Self { ordinal, device, context, inbound, outbound, queueing }));
        gpus.push(gpu);
        FIRST.get_or_init(|| gpu);
        Ok(gpu)
    }

    pub fn any() -> Option<&'static Self> {
        FIRST.get().copied()
    }

    pub fn enter(&self) -> Result<Current> {
        // SAFETY: the context is never released.
        unsafe { Current::enter(self.context) }
    }

    /// New memory of zeros, which the caller must [free](Self::free).
    pub fn allocate(&self, length: usize) -> Result<u64> {
        let (_current, mut address) = (self.enter()?, 0);
        // SAFETY: only the address is written, and then the memory that it names.
        unsafe {
            let action = format!("allocate {length} bytes on GPU {}", self.ordinal);
            check(&action, sys::cuMemAlloc_v2(&raw mut address, length))?;
            check("clear memory", sys::cuMemsetD8Async(address, 0, length, self.outbound))
                .and_then(|()| check("clear memory", sys::cuStreamSynchronize(self.outbound)))
                .inspect_err(|_| self.free(address))?;
        }
        Ok(address)
    }

    /// Frees device memory. The driver first waits for all of the GPU's work.
    ///
    /// # Safety
    ///
    /// The address is from [`allocate`](Self::allocate), and nothing uses it after this.
    pub unsafe fn free(&self, address: u64) {
        // SAFETY: the caller's promise.
        _ = self.enter().map(|_current| unsafe { sys::cuMemFree_v2(address) });
    }
}

/// A GPU as the driver names it. Asking about it makes no context.
#[derive(Clone, Copy)]
pub struct Device(CUdevice);

impl Device {
    pub fn get(ordinal: u32) -> Result<Self> {
        let (count, mut device) = (driver::start()?, 0);
        if ordinal >= count {
            return Err(Error::Driver(match driver::version() {
                None => format!(
                    "there is no GPU {ordinal}: libcuda.so.1, the NVIDIA driver's library, was not found"
                ),
                Some(_) => format!(
                    "there is no GPU {ordinal}: the NVIDIA driver shows this process {count}"
                ),
            }));
        }
        // SAFETY: it writes only the device.
        check("find the GPU", unsafe { sys::cuDeviceGet(&raw mut device, ordinal as i32) })?;
        Ok(Self(device))
    }

    pub fn name(self) -> Result<String> {
        self.text("name the GPU", sys::cuDeviceGetName)
    }

    pub fn pci_address(self) -> Result<PciAddress> {
        Ok(self.text("tell the GPU's PCI address", sys::cuDeviceGetPCIBusId)?.parse()?)
    }

    pub fn has_rdma(self) -> bool {
        self.has(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)
    }

    /// Whether the GPU can export a dma-buf, and the driver has the function for that.
    pub fn has_dma_buf(self) -> bool {
        driver::version() >= Some(11_070)
            && self.has(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
    }

    fn has(self, attribute: CUdevice_attribute) -> bool {
        let mut value = 0;
        // SAFETY: it writes only the value.
        unsafe { sys::cuDeviceGetAttribute(&raw mut value, attribute, self.0) };
        value != 0
    }

    fn text(
        self,
        action: &str,
        ask: unsafe fn(*mut std::ffi::c_char, i32, CUdevice) -> sys::CUresult,
    ) -> Result<String> {
        let mut text = [0_u8; 256];
        // SAFETY: both functions write at most so many bytes.
        check(action, unsafe { ask(text.as_mut_ptr().cast(), 255, self.0) })?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
    }
}

/// Makes a context this thread's current one, until it is dropped.
pub struct Current(PhantomData<CUcontext>);

impl Current {
    /// # Safety
    ///
    /// The context must outlast the result.
    pub unsafe fn enter(context: CUcontext) -> Result<Self> {
        // SAFETY: the caller's promise.
        check("enter the GPU's context", unsafe { sys::cuCtxPushCurrent_v2(context) })?;
        Ok(Self(PhantomData))
    }

    /// A new event of this context.
    pub fn event(&self) -> Result<CudaEvent> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: it writes only the handle.
        check("create an event", unsafe { sys::cuEventCreate(&raw mut event, flags) })?;
        Ok(CudaEvent(event))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: it writes only the handle.
        unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    }
}

/// A place in a stream.
#[derive(Debug)]
pub struct CudaEvent(CUevent);

// SAFETY: any thread may use the driver's handles, also at the same time.
unsafe impl Send for CudaEvent {}
// SAFETY: the driver's handles may be used by several threads at once.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    /// # Safety
    ///
    /// `stream` must be a live one.
    pub unsafe fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise, and the event is live.
        check("record an event", unsafe { sys::cuEventRecord(self.0, stream) })
    }

    /// Whether the stream's work before this event has ended.
    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(self.0) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("finish the GPU's work", result).map(|()| true),
        }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the event is live, and may be destroyed while it is pending.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
