#include "rig.h"

#include <pthread.h>

void expect(int actual, int expected, const char *text, const char *file, int line) {
  if (actual == expected)
    return;
  fprintf(stderr, "%s:%d: failed: %s is %d, not %d\n", file, line, text, actual, expected);
  _exit(1);
}

CUcontext start(int device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

CUdeviceptr device_memory(size_t bytes) {
  CUdeviceptr address;
  OK(cuMemAlloc_v2(&address, bytes));
  return address;
}

CUdeviceptr filled(size_t bytes, uint8_t value) {
  CUdeviceptr address = device_memory(bytes);
  OK(cuMemsetD8_v2(address, value, bytes));
  OK(cuCtxSynchronize());
  return address;
}

uint8_t *pinned_memory(size_t bytes) {
  void *address;
  OK(cuMemHostAlloc(&address, bytes, 0));
  return address;
}

CUdeviceptr reserve(size_t bytes) {
  CUdeviceptr address;
  OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

void map_chunk(CUdeviceptr address, int rdma_capable) {
  CUmemAllocationProp properties = {.type = 1, .location = {1, 0}, .allocFlags.gpuDirectRDMACapable = rdma_capable};
  CUmemGenericAllocationHandle handle;
  OK(cuMemCreate(&handle, 2 * MIB, &properties, 0));
  OK(cuMemMap(address, 2 * MIB, 0, handle, 0));
  OK(cuMemRelease(handle));
  OK(cuMemSetAccess(address, 2 * MIB, &(CUmemAccessDesc){{1, 0}, 3}, 1));
}

CUstream new_stream(unsigned flags) {
  CUstream stream;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

uint8_t byte_at(CUdeviceptr address) {
  uint8_t byte;
  OK(cuMemcpyDtoH_v2(&byte, address, 1));
  return byte;
}

uint64_t attribute(unsigned which, CUdeviceptr address) {
  union { uint32_t narrow; uint64_t wide; } value = {.wide = 0};
  OK(cuPointerGetAttribute(&value, which, address));
  return which == CONTEXT || which == BUFFER_ID || which == RANGE_START || which == RANGE_SIZE ? value.wide : value.narrow;
}

uint64_t counter(enum counter which) {
  uint64_t counters[8];
  cuda_model_counters(counters);
  return counters[which];
}

static void *resume_once_blocked(void *before) {
  while (counter(BLOCKED) == (uintptr_t)before)
    usleep(100);
  cuda_model_hold(0);
  return NULL;
}

void hold_until_blocked(void) {
  pthread_t thread;
  cuda_model_hold(1);
  OK(pthread_create(&thread, NULL, resume_once_blocked, (void *)counter(BLOCKED)));
  OK(pthread_detach(thread));
}

int outcome(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}
