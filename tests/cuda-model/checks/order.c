/* When work runs, and when calls return. */
#include "rig.h"

#include <semaphore.h>

static void copies_read_and_write_late(void) {
  CUevent event;
  start(0);
  CUdeviceptr address = filled(8, 0);
  CUstream stream = new_stream(NON_BLOCKING);
  uint8_t *host = pinned_memory(2);
  host[0] = host[1] = 1;
  OK(cuEventCreate(&event, 0));
  OK(cuEventQuery(event));
  uint64_t blocked = counter(BLOCKED);
  cuda_model_hold(1);
  OK(cuMemcpyHtoDAsync_v2(address, host, 1, stream));
  OK(cuMemcpyAsync((uintptr_t)host + 1, address, 1, stream));
  OK(cuEventRecord(event, stream));
  usleep(5000);
  GIVES(NOT_READY, cuStreamQuery(stream));
  GIVES(NOT_READY, cuEventQuery(event));
  OK(cuStreamDestroy_v2(stream));
  CHECK(counter(BLOCKED) == blocked && !counter(PAGEABLE) && byte_at(address) == 0);
  host[0] = 2;
  cuda_model_hold(0);
  OK(cuEventSynchronize(event));
  CHECK(host[1] == 2);
  OK(cuEventDestroy_v2(event));
  CHECK(counter(OBJECTS) == 1);
}

static void synchronous_calls_return_early(void) {
  uint8_t host = 1;
  start(0);
  CUdeviceptr address = filled(8, 0);
  cuda_model_hold(1);
  OK(cuMemcpyHtoD_v2(address, &host, 1));
  host = 2;
  OK(cuMemcpyDtoD_v2(address + 1, address, 1));
  OK(cuMemsetD8_v2(address + 2, 3, 1));
  GIVES(NOT_READY, cuStreamQuery(NULL));
  CHECK(!counter(TO_DEVICE) && counter(PAGEABLE) == 1);
  cuda_model_hold(0);
  CHECK(byte_at(address + 1) == 1);
}

static void sync_memops_makes_them_wait(void) {
  unsigned flags;
  start(0);
  CUdeviceptr marked = device_memory(8), plain = device_memory(8);
  hold_until_blocked();
  OK(cuMemcpyHtoD_v2(marked, "a", 1));
  OK(cuPointerSetAttribute(&(unsigned){1}, SYNC_MEMOPS, marked));
  CHECK(counter(TO_DEVICE) == 1);
  cuda_model_hold(1);
  OK(cuMemcpyHtoD_v2(marked, "b", 1));
  CHECK(counter(TO_DEVICE) == 2);
  OK(cuCtxSetFlags(0x80));
  CHECK(!cuCtxGetFlags(&flags) && flags == 0x80);
  OK(cuMemcpyDtoD_v2(plain, plain + 1, 1));
  CHECK(counter(ON_DEVICE) == 1);
}

static void async_copies_use_pageable_memory_during_the_call(void) {
  uint8_t host = 0;
  start(0);
  CUdeviceptr address = filled(8, 6);
  CUstream stream = new_stream(NON_BLOCKING);
  hold_until_blocked();
  OK(cuMemcpyDtoHAsync_v2(&host, address, 1, stream));
  CHECK(host == 6);
  hold_until_blocked();
  OK(cuMemcpyDtoDAsync_v2(address, address + 1, 1, stream));
  host = 7;
  OK(cuMemcpyHtoDAsync_v2(address, &host, 1, stream));
  host = 8;
  CHECK(counter(ON_DEVICE) == 0);
  OK(cuStreamSynchronize(stream));
  CHECK(byte_at(address) == 7);
}

static void frees_wait_for_copies(void) {
  void *host;
  start(0);
  CUstream stream = new_stream(NON_BLOCKING);
  CUdeviceptr address = device_memory(8);
  OK(cuMemAllocHost_v2(&host, 8));
  hold_until_blocked();
  OK(cuMemcpyHtoDAsync_v2(address, host, 8, stream));
  OK(cuMemFreeHost(host));
  CHECK(counter(TO_DEVICE) == 8);
  hold_until_blocked();
  OK(cuMemcpyDtoDAsync_v2(address, address + 4, 4, stream));
  OK(cuMemFree_v2(address));
  CHECK(counter(ON_DEVICE) == 4);
}

static void wait_at_gate(void *gate) {
  GIVES(NOT_PERMITTED, cuCtxSynchronize());
  OK(sem_wait(gate));
}

/* Whether work in `second` waits for a host function that blocks `first`. */
static int waits(CUstream first, CUstream second, CUevent link) {
  sem_t gate;
  CUdeviceptr address = device_memory(8);
  OK(sem_init(&gate, 0, 0));
  OK(cuLaunchHostFunc(first, wait_at_gate, &gate));
  if (link) {
    OK(cuEventRecord(link, first));
    OK(cuStreamWaitEvent(second, link, 0));
  }
  uint64_t before = counter(ON_DEVICE);
  OK(cuMemcpyDtoDAsync_v2(address, address + 4, 4, second));
  for (int turn = 0; turn < 200 && counter(ON_DEVICE) == before; turn++)
    usleep(1000);
  int waited = counter(ON_DEVICE) == before;
  OK(sem_post(&gate));
  OK(cuCtxSynchronize());
  return waited;
}

static void only_the_documented_streams_wait_for_each_other(void) {
  CUevent event;
  start(0);
  CUstream legacy = (CUstream)1, per_thread = (CUstream)2;
  CUstream blocking = new_stream(BLOCKING), apart = new_stream(NON_BLOCKING);
  OK(cuEventCreate(&event, 2));
  CHECK(waits(apart, apart, NULL) && waits(NULL, legacy, NULL));
  CHECK(waits(NULL, blocking, NULL) && waits(blocking, legacy, NULL) && waits(per_thread, NULL, NULL));
  CHECK(!waits(NULL, apart, NULL) && !waits(apart, NULL, NULL) && !waits(blocking, per_thread, NULL));
  CHECK(waits(blocking, apart, event));
}

const struct check order_checks[] = {
    ENTRY(copies_read_and_write_late),
    ENTRY(synchronous_calls_return_early),
    ENTRY(sync_memops_makes_them_wait),
    ENTRY(async_copies_use_pageable_memory_during_the_call),
    ENTRY(frees_wait_for_copies),
    ENTRY(only_the_documented_streams_wait_for_each_other),
    {0},
};
