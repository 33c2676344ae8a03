/* Each kind of memory, and its bounds. */
#include "rig.h"

#include <errno.h>

static void the_cpu_cannot_touch_device_memory(void) {
  int ends[2];
  start(0);
  OK(pipe(ends));
  CHECK(write(ends[1], (void *)device_memory(8), 1) == -1 && errno == EFAULT);
}

static void allocations_are_packed_dirty_and_reused(void) {
  CUdeviceptr base;
  size_t bytes;
  start(0);
  CUdeviceptr first = device_memory(100), second = filled(100, 0);
  CHECK(second == first + 512 && byte_at(first) && byte_at(device_memory(3 * MIB) + 3 * MIB - 1));
  CHECK(!cuMemGetAddressRange_v2(&base, &bytes, second + 99) && base == second && bytes == 100);
  uint64_t id = attribute(BUFFER_ID, second);
  OK(cuMemFree_v2(second));
  CHECK(device_memory(100) == second && attribute(BUFFER_ID, second) != id && byte_at(second));
  GIVES(OUT_OF_MEMORY, cuMemAlloc_v2(&base, 16384 * MIB));
  GIVES(OUT_OF_MEMORY, cuMemAlloc_v2(&base, SIZE_MAX));
}

static void copies_stay_in_live_allocations(void) {
  char host[1024];
  start(0);
  CUdeviceptr first = device_memory(512), second = device_memory(512);
  GIVES(INVALID_VALUE, cuMemcpyDtoH_v2(host, first, 513));
  GIVES(INVALID_VALUE, cuMemcpyDtoH_v2(pinned_memory(8), first, 9));
  GIVES(INVALID_VALUE, cuMemcpyHtoD_v2((uintptr_t)host, host + 8, 8));
  GIVES(INVALID_VALUE, cuMemcpyHtoD_v2(first, (void *)second, 8));
  GIVES(INVALID_VALUE, cuMemFree_v2(second + 1));
  OK(cuMemFree_v2(second));
  GIVES(INVALID_VALUE, cuMemcpy(first, second, 1));
  GIVES(INVALID_VALUE, cuMemFree_v2(second));
}

static void host_and_managed_memory_are_told_apart(void) {
  static char host[64];
  unsigned type = 9;
  CUdeviceptr managed;
  start(0);
  GIVES(INVALID_VALUE, cuPointerGetAttribute(&type, MEMORY_TYPE, (uintptr_t)host));
  OK(cuPointerGetAttributes(1, (CUpointer_attribute[]){(unsigned)MEMORY_TYPE}, (void *[]){&type}, (uintptr_t)host));
  CHECK(type == 0);
  OK(cuMemHostRegister_v2(host, 64, 0));
  GIVES(ALREADY_REGISTERED, cuMemHostRegister_v2(host + 8, 8, 0));
  CHECK(attribute(MEMORY_TYPE, (uintptr_t)host) == 1);
  OK(cuMemHostUnregister(host));
  GIVES(NOT_REGISTERED, cuMemHostUnregister(host));
  OK(cuMemAllocManaged(&managed, 64, 1));
  OK(cuMemsetD8_v2(managed, 5, 64));
  CHECK(*(char *)managed == 5 && attribute(MEMORY_TYPE, managed) == 2 && attribute(IS_MANAGED, managed));
  GIVES(NOT_FOUND, cuMemGetAddressRange_v2(NULL, NULL, managed));
}

static void pool_memory_is_freed_in_stream_order(void) {
  CUdeviceptr address;
  start(0);
  uint8_t *host = pinned_memory(8);
  OK(cuMemAllocAsync(&address, 8, NULL));
  CHECK(!attribute(CONTEXT, address) && !attribute(RDMA_CAPABLE, address));
  cuda_model_hold(1);
  OK(cuMemsetD8Async(address, 4, 8, NULL));
  OK(cuMemcpyDtoHAsync_v2(host, address, 8, NULL));
  OK(cuMemFreeAsync(address, NULL));
  GIVES(INVALID_VALUE, cuMemsetD8Async(address, 4, 8, NULL));
  CHECK(counter(DEVICE_BYTES) == 8);
  cuda_model_hold(0);
  OK(cuCtxSynchronize());
  CHECK(*host == 4 && !counter(DEVICE_BYTES));
}

static void chunks_differ_from_allocations(void) {
  CUdeviceptr base;
  size_t bytes;
  CUmemGenericAllocationHandle handle;
  CUmemAllocationProp properties;
  start(0);
  CUdeviceptr range = reserve(8 * MIB), inside = range + 3 * MIB;
  map_chunk(range, 0);
  map_chunk(range + 2 * MIB, 1);
  CHECK(!attribute(CONTEXT, inside) && !attribute(MAPPED, range + 4 * MIB));
  CHECK(attribute(RANGE_START, inside) == range && attribute(RANGE_SIZE, inside) == 8 * MIB);
  CHECK(!cuMemGetAddressRange_v2(&base, &bytes, inside) && base == range + 2 * MIB && bytes == 2 * MIB);
  GIVES(NOT_SUPPORTED, cuPointerSetAttribute(&(unsigned){1}, SYNC_MEMOPS, inside));
  OK(cuMemRetainAllocationHandle(&handle, (void *)inside));
  CHECK(!cuMemGetAllocationPropertiesFromHandle(&properties, handle) && properties.allocFlags.gpuDirectRDMACapable);
  CHECK(!cuMemGetAllocationGranularity(&bytes, &properties, 0) && bytes == 2 * MIB);
  GIVES(INVALID_VALUE, cuMemUnmap(range, MIB));
  GIVES(INVALID_VALUE, cuMemAddressFree(range, 8 * MIB));
  OK(cuMemUnmap(range, 4 * MIB));
  CHECK(counter(DEVICE_BYTES) == 2 * MIB);
  OK(cuMemMap(range, 2 * MIB, 0, handle, 0));
  GIVES(INVALID_VALUE, cuMemsetD8_v2(range, 0, 1));
  OK(cuMemUnmap(range, 2 * MIB));
  OK(cuMemRelease(handle));
  OK(cuMemAddressFree(range, 8 * MIB));
  CHECK(!counter(DEVICE_BYTES));
}

static void copies_span_chunks_but_not_holes(void) {
  static uint8_t sent[3 * MIB], received[3 * MIB];
  start(0);
  CUdeviceptr range = reserve(10 * MIB);
  for (int chunk = 3; chunk >= 0; chunk--)
    map_chunk(range + chunk * 2 * MIB, 0);
  for (size_t index = 0; index < sizeof sent; index++)
    sent[index] = index % 251;
  OK(cuMemcpyHtoD_v2(range + 77, sent, sizeof sent));
  OK(cuMemcpyDtoD_v2(range + 4 * MIB + 999, range + 77, sizeof sent));
  OK(cuMemcpyDtoH_v2(received, range + 4 * MIB + 999, sizeof sent));
  CHECK(!memcmp(sent, received, sizeof sent));
  CHECK(counter(TO_DEVICE) == 3 * MIB && counter(TO_HOST) == 3 * MIB && counter(ON_DEVICE) == 3 * MIB);
  GIVES(INVALID_VALUE, cuMemcpyDtoH_v2(received, range + 8 * MIB - 1, 2));
}

static void unmapping_under_a_copy_faults(void) {
  start(0);
  CUdeviceptr range = reserve(2 * MIB);
  map_chunk(range, 0);
  cuda_model_hold(1);
  OK(cuMemsetD8Async(range, 1, 8, NULL));
  OK(cuMemUnmap(range, 2 * MIB));
  map_chunk(range, 0);
  cuda_model_hold(0);
  GIVES(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

const struct check memory_checks[] = {
    ENTRY(the_cpu_cannot_touch_device_memory),
    ENTRY(allocations_are_packed_dirty_and_reused),
    ENTRY(copies_stay_in_live_allocations),
    ENTRY(host_and_managed_memory_are_told_apart),
    ENTRY(pool_memory_is_freed_in_stream_order),
    ENTRY(chunks_differ_from_allocations),
    ENTRY(copies_span_chunks_but_not_holes),
    ENTRY(unmapping_under_a_copy_faults),
    {0},
};
