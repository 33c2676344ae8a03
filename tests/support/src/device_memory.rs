//! A stand-in for a GPU's memory. A CPU that follows its device pointer ends the process.

use crate::nic_model::{self, has_nic};
use crate::workers::{Contents, PairWith, Placement};
use memmap2::{MmapOptions, MmapRaw};
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use tidewire::{CopyHooks, DeviceMemory, Pinning, Region, RegionOptions, RemoteId, Rights, Worker};

/// The model's number for device memory that writes reach as soon as they reach host memory.
const AS_HOST_MEMORY: u32 = 0;

/// `PROT_NONE` addresses, behind which the model finds other memory.
pub struct DeviceAddresses(MmapRaw);

impl DeviceAddresses {
    /// Addresses for tests of a bare driver, which leaves it to the core to push writes into a GPU.
    ///
    /// # Safety
    ///
    /// The bytes at `backing` must outlive these addresses, and every region in them.
    pub unsafe fn onto(backing: u64, length: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::on_gpu(AS_HOST_MEMORY, backing, length) }
    }

    /// # Safety
    ///
    /// As for [`DeviceAddresses::onto`].
    unsafe fn on_gpu(gpu: u32, backing: u64, length: usize) -> Self {
        let pages = MmapRaw::from(MmapOptions::new().len(length.max(1)).map_anon().unwrap());
        // SAFETY: nothing refers to the pages, and the caller answers for the backing.
        unsafe {
            assert_eq!(libc::mprotect(pages.as_mut_ptr().cast(), pages.len(), libc::PROT_NONE), 0);
            if has_nic() {
                nic_model::map_device_memory(pages.as_ptr() as u64, backing, length, gpu);
            }
        }
        Self(pages)
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

impl Drop for DeviceAddresses {
    fn drop(&mut self) {
        if has_nic() {
            // SAFETY: it names no memory.
            unsafe { nic_model::map_device_memory(self.address(), 0, 0, 0) };
        }
    }
}

/// An allocation on a GPU of its own. The test sees it as a kernel would, through its file, which
/// also stands for its dma-buf.
pub struct Gpu {
    addresses: DeviceAddresses,
    _backing: MmapRaw,
    pub file: File,
    length: u64,
}

impl Gpu {
    pub fn holding(bytes: &[u8]) -> Arc<Self> {
        static NEXT_GPU: AtomicU32 = AtomicU32::new(AS_HOST_MEMORY + 1);

        let gpu = NEXT_GPU.fetch_add(1, Relaxed);
        // SAFETY: the name is a C string, and the descriptor is new.
        let file =
            unsafe { File::from_raw_fd(libc::memfd_create(c"gpu".as_ptr(), libc::MFD_CLOEXEC)) };
        file.write_all_at(bytes, 0).unwrap();
        if has_nic() {
            nic_model::assign_dma_buf(file.as_raw_fd(), gpu);
        }
        let backing = MmapRaw::map_raw(&file).unwrap();
        // SAFETY: the backing is dropped after the addresses, and regions keep both alive.
        let addresses =
            unsafe { DeviceAddresses::on_gpu(gpu, backing.as_ptr() as u64, bytes.len()) };
        Arc::new(Self { addresses, _backing: backing, file, length: bytes.len() as u64 })
    }

    pub fn address(&self) -> u64 {
        self.addresses.address()
    }

    pub fn pointer(self: &Arc<Self>) -> DeviceMemory {
        // SAFETY: its owner keeps it allocated, and it is never lent out.
        unsafe { DeviceMemory::pointer(self.address(), self.length) }.owner(Arc::clone(self))
    }

    pub fn dma_buf(self: &Arc<Self>) -> DeviceMemory {
        DeviceMemory::dma_buf(self.file.as_fd(), 0, self.length, Some(self.address())).unwrap()
    }

    /// Hooks that fail while `is_allowed` is false.
    pub fn hooks(self: &Arc<Self>, is_allowed: Arc<AtomicBool>) -> impl CopyHooks {
        Hooks { gpu: Arc::clone(self), is_allowed }
    }

    pub fn hooked(self: &Arc<Self>) -> DeviceMemory {
        self.pointer().hooks(self.hooks(Arc::new(true.into())))
    }
}

struct Hooks {
    gpu: Arc<Gpu>,
    is_allowed: Arc<AtomicBool>,
}

impl Hooks {
    fn file(&self) -> io::Result<&File> {
        let file = self.is_allowed.load(Relaxed).then_some(&self.gpu.file);
        file.ok_or_else(|| io::Error::other("a NIC could have done this"))
    }
}

impl CopyHooks for Hooks {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(into, offset)
    }

    fn write(&self, offset: u64, from: &[u8]) -> io::Result<()> {
        self.file()?.write_all_at(from, offset)
    }
}

/// One of [`Gpu::pointer`], [`Gpu::dma_buf`] and [`Gpu::hooked`].
pub type Form = fn(&Arc<Gpu>) -> DeviceMemory;

/// A region of device memory, which the test reads and writes behind the library's back.
pub struct OnGpu {
    region: Region,
    pub gpu: Arc<Gpu>,
}

impl OnGpu {
    pub fn new(
        worker: &mut Worker,
        bytes: &[u8],
        form: impl FnOnce(&Arc<Gpu>) -> DeviceMemory,
        options: impl Into<RegionOptions>,
    ) -> Self {
        let gpu = Gpu::holding(bytes);
        Self { region: worker.register_device(form(&gpu), options).unwrap(), gpu }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.gpu.file.write_all_at(bytes, offset)
    }

    pub fn word(&self, offset: u64) -> u64 {
        let mut word = [0; 8];
        self.gpu.file.read_exact_at(&mut word, offset).unwrap();
        u64::from_ne_bytes(word)
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.gpu.length as usize];
        self.gpu.file.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }
}

impl Deref for OnGpu {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Contents for OnGpu {
    fn region(&self) -> &Region {
        &self.region
    }

    fn fill(&self, bytes: &[u8]) {
        self.write(0, bytes).unwrap();
    }

    fn contents(&self) -> Vec<u8> {
        self.to_vec().unwrap()
    }
}

/// Two connected workers with regions in device memory.
pub type DevicePair = PairWith<OnDevice>;

/// Regions of device memory, which use copy hooks only for work that no NIC can do.
pub struct OnDevice {
    needs_hooks: Arc<AtomicBool>,
}

impl Default for OnDevice {
    fn default() -> Self {
        Self { needs_hooks: Arc::new((!has_nic()).into()) }
    }
}

impl Placement for OnDevice {
    type Region = OnGpu;

    /// Its hooks fail as long as a NIC can do all the work.
    fn local(&self, worker: &mut Worker, bytes: &[u8]) -> OnGpu {
        let form = |gpu: &Arc<Gpu>| gpu.pointer().hooks(gpu.hooks(Arc::clone(&self.needs_hooks)));
        OnGpu::new(worker, bytes, form, Rights::empty())
    }

    /// It has no hooks if a NIC is to reach it.
    fn exposed(&self, worker: &mut Worker, length: usize, options: RegionOptions) -> OnGpu {
        self.needs_hooks.fetch_or(options == options.pinning(Pinning::Never), Relaxed);
        let form = if self.needs_hooks.load(Relaxed) { Gpu::hooked } else { Gpu::pointer };
        OnGpu::new(worker, &vec![0; length], form, options)
    }
}

impl DevicePair {
    /// As [`PairWith::expose`], with memory that is registered in this form.
    pub fn expose_as(
        &mut self,
        form: Form,
        length: usize,
        options: impl Into<RegionOptions>,
    ) -> (OnGpu, RemoteId) {
        let region = OnGpu::new(&mut self.far, &vec![0; length], form, options);
        let remote = self.near.import(self.endpoint, region.descriptor()).unwrap();
        (region, remote)
    }
}
