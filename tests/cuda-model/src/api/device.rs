//! What the GPUs say of themselves.

use std::ffi::{c_char, c_int};

use super::arguments::{Device, In, Out};
use crate::driver::{call, call_since};
use crate::memory::CAPACITY;
use crate::settings::{GPUS_MAX, Gpu, settings};
use crate::status::*;

fn bus(gpu: Gpu) -> u32 {
    0x18 + 0x10 * gpu as u32
}

fn uuid(device: Device) -> Result<[u8; 16]> {
    let mut uuid = *b"cuda-model-gpu\0\0";
    uuid[15] = device.gpu()? as u8;
    Ok(uuid)
}

/// The domain, bus, device and function in any of the three documented forms.
fn parse_pci_address(text: &str) -> Option<[u32; 4]> {
    let fields = text.split([':', '.']).map(|field| u32::from_str_radix(field, 16).ok());
    match (&fields.collect::<Option<Vec<_>>>()?[..], text.contains('.')) {
        (&[domain, bus, device, function], true) => Some([domain, bus, device, function]),
        (&[domain, bus, device], false) => Some([domain, bus, device, 0]),
        (&[bus, device, function], true) => Some([0, bus, device, function]),
        _ => None,
    }
}

/// A `CUdevice_attribute`.
fn attribute(attribute: u32, gpu: Gpu) -> Result<c_int> {
    let settings = settings();
    let (since, value) = match attribute {
        16 => (0, 132),                          // MULTIPROCESSOR_COUNT
        18 => (0, 0),                            // INTEGRATED
        19 => (0, 1),                            // CAN_MAP_HOST_MEMORY
        20 => (0, 0),                            // COMPUTE_MODE
        33 => (0, bus(gpu) as c_int),            // PCI_BUS_ID
        34 => (0, 0),                            // PCI_DEVICE_ID
        40 => (0, 3),                            // ASYNC_ENGINE_COUNT
        41 => (0, 1),                            // UNIFIED_ADDRESSING
        50 => (0, 0),                            // PCI_DOMAIN_ID
        75 => (0, 9),                            // COMPUTE_CAPABILITY_MAJOR
        76 => (0, 0),                            // COMPUTE_CAPABILITY_MINOR
        83 => (0, 1),                            // MANAGED_MEMORY
        88 => (0, 0),                            // PAGEABLE_MEMORY_ACCESS
        89 => (0, 1),                            // CONCURRENT_MANAGED_ACCESS
        91 => (0, 1),                            // CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        99 => (0, settings.host_alloc.into()),   // HOST_REGISTER_SUPPORTED
        100 => (0, 0),                           // PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES
        102 => (0, 1),                           // VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        103 => (0, 1),                           // HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        110 => (0, settings.rdma.into()),        // GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED
        113 => (11010, 1),                       // READ_ONLY_HOST_REGISTER_SUPPORTED
        115 => (11020, 1),                       // MEMORY_POOLS_SUPPORTED
        116 => (11030, settings.rdma.into()),    // GPU_DIRECT_RDMA_SUPPORTED
        117 => (11030, 0),                       // GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
        118 => (11030, 0),                       // GPU_DIRECT_RDMA_WRITES_ORDERING
        124 => (11070, settings.dma_buf.into()), // DMA_BUF_SUPPORTED
        125 => (12000, settings.ipc.into()),     // IPC_EVENT_SUPPORTED
        128 => (12030, 0),                       // HANDLE_TYPE_FABRIC_SUPPORTED
        134 => (12020, -1),                      // HOST_NUMA_ID
        _ => return Err(INVALID_VALUE),
    };
    require(settings.version >= since, INVALID_VALUE).map(|()| value)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    call("cuDeviceGetCount", |_| count.set(settings().visible.len() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<Device>, ordinal: Device) -> Status {
    call("cuDeviceGet", |_| device.set(Device::of(ordinal.gpu()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetName(name: Out<u8>, room: c_int, device: Device) -> Status {
    call("cuDeviceGetName", |_| device.gpu().and_then(|_| name.set_text("Model GPU", room)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(out: Out<[u8; 16]>, device: Device) -> Status {
    call("cuDeviceGetUuid", |_| out.set(uuid(device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: Device) -> Status {
    call_since(11040, "cuDeviceGetUuid_v2", |_| out.set(uuid(device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: Device) -> Status {
    call("cuDeviceTotalMem_v2", |_| device.gpu().and_then(|_| bytes.set(CAPACITY)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetPCIBusId(text: Out<u8>, room: c_int, device: Device) -> Status {
    call("cuDeviceGetPCIBusId", |_| {
        text.set_text(&format!("0000:{:02X}:00.0", bus(device.gpu()?)), room)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetByPCIBusId(device: Out<Device>, text: In<c_char>) -> Status {
    call("cuDeviceGetByPCIBusId", |_| {
        let address = parse_pci_address(text.text()?).ok_or(INVALID_VALUE)?;
        let gpu = (0..GPUS_MAX).find(|&gpu| address == [0, bus(gpu), 0, 0]);
        device.set(Device::of(gpu.ok_or(INVALID_DEVICE)?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<c_int>, device: Device, peer: Device) -> Status {
    call("cuDeviceCanAccessPeer", |_| {
        can.set((device.gpu()? != peer.gpu()? && settings().peer_access).into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, which: u32, device: Device) -> Status {
    call("cuDeviceGetAttribute", |_| value.set(attribute(which, device.gpu()?)?))
}
