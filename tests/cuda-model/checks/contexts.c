/* Initialisation, devices, contexts and faults. */
#include "rig.h"

static void nothing_works_before_init_or_in_a_child(void) {
  int value;
  const char *text;
  GIVES(NOT_INITIALIZED, cuDeviceGetCount(&value));
  OK(cuDriverGetVersion(&value));
  CHECK(value == 12080);
  OK(cuGetErrorName(600, &text));
  CHECK(!strcmp(text, "CUDA_ERROR_NOT_READY"));
  GIVES(INVALID_VALUE, cuGetErrorString(12345, &text));
  CHECK(!text);
  start(0);
  pid_t child = fork();
  if (!child) {
    GIVES(NOT_INITIALIZED, cuInit(0));
    GIVES(NOT_INITIALIZED, cuCtxSynchronize());
    _exit(0);
  }
  OK(outcome(child));
}

static void devices_describe_themselves(void) {
  int value;
  size_t bytes;
  char text[13];
  CUuuid first, second;
  OK(cuInit(0));
  GIVES(INVALID_DEVICE, cuDeviceGet(&value, 2));
  OK(cuDeviceGetPCIBusId(text, sizeof text, 1));
  CHECK(!strcmp(text, "0000:28:00.0"));
  CHECK(!cuDeviceGetByPCIBusId(&value, "28:0.0") && value == 1);
  CHECK(!cuDeviceGetAttribute(&value, 33, 0) && value == 0x18);
  CHECK(!cuDeviceGetAttribute(&value, 124, 0) && value == 1);
  CHECK(!cuDeviceCanAccessPeer(&value, 0, 1) && value == 1);
  CHECK(!cuDeviceCanAccessPeer(&value, 0, 0) && value == 0);
  CHECK(!cuDeviceGetName(text, 4, 0) && strlen(text) == 3);
  CHECK(!cuDeviceTotalMem_v2(&bytes, 0) && bytes == 16384 * MIB);
  OK(cuDeviceGetUuid_v2(&first, 0));
  OK(cuDeviceGetUuid_v2(&second, 1));
  CHECK(memcmp(&first, &second, sizeof first));
}

static void calls_need_a_current_context(void) {
  CUcontext context = start(0), other, seen;
  CUdeviceptr address = device_memory(8);
  CUstream stream = new_stream(BLOCKING);
  int device;
  OK(cuCtxCreate_v2(&other, 0, 1));
  CHECK(!cuCtxGetDevice(&device) && device == 1);
  OK(cuCtxDestroy_v2(other));
  GIVES(INVALID_CONTEXT, cuCtxPushCurrent_v2(other));
  CHECK(!cuCtxPopCurrent_v2(&seen) && seen == context);
  CHECK(!cuCtxGetCurrent(&seen) && !seen);
  GIVES(INVALID_CONTEXT, cuMemAlloc_v2(&address, 8));
  GIVES(INVALID_CONTEXT, cuMemGetAddressRange_v2(NULL, NULL, address));
  GIVES(INVALID_CONTEXT, cuMemcpyDtoDAsync_v2(address, address + 4, 4, stream));
  GIVES(INVALID_CONTEXT, cuStreamQuery(NULL));
  OK(cuStreamQuery(stream));
  CHECK(attribute(CONTEXT, address) == (uintptr_t)context);
}

static void the_last_release_destroys_everything(void) {
  unsigned flags;
  int active;
  start(0);
  start(0);
  CUstream stream = new_stream(BLOCKING);
  device_memory(100);
  pinned_memory(10);
  OK(cuDevicePrimaryCtxRelease_v2(0));
  CHECK(counter(OBJECTS) == 2 && counter(DEVICE_BYTES) == 100 && counter(PINNED_BYTES) == 10);
  OK(cuDevicePrimaryCtxRelease_v2(0));
  CHECK(!counter(OBJECTS) && !counter(DEVICE_BYTES) && !counter(PINNED_BYTES));
  CHECK(!cuDevicePrimaryCtxGetState(0, &flags, &active) && !active);
  GIVES(CONTEXT_IS_DESTROYED, cuCtxSynchronize());
  GIVES(INVALID_HANDLE, cuStreamQuery(stream));
  GIVES(INVALID_CONTEXT, cuDevicePrimaryCtxRelease_v2(0));
}

static void another_context_may_copy_and_wait_but_not_record(void) {
  CUcontext first = start(0), seen;
  CUstream stream = new_stream(BLOCKING);
  CUdeviceptr source = filled(8, 7);
  start(1);
  CUdeviceptr target = device_memory(8);
  CUevent event;
  OK(cuEventCreate(&event, 2));
  CHECK(!cuStreamGetCtx(stream, &seen) && seen == first);
  GIVES(INVALID_HANDLE, cuEventRecord(event, stream));
  GIVES(INVALID_HANDLE, cuMemsetD8Async(target, 1, 8, stream));
  OK(cuStreamWaitEvent(stream, event, 0));
  OK(cuMemcpyDtoDAsync_v2(target, source, 8, stream));
  OK(cuStreamSynchronize(stream));
  CHECK(byte_at(target) == 7 && attribute(DEVICE_ORDINAL, target) == 1);
}

static void set_flag(void *flag) { *(int *)flag = 1; }

static void a_fault_sticks_until_a_reset(void) {
  int called = 0;
  start(0);
  CUdeviceptr address = device_memory(8);
  cuda_model_hold(1);
  cuda_model_fail(LAUNCH_FAILED);
  OK(cuMemsetD8Async(address, 1, 8, NULL));
  OK(cuLaunchHostFunc(NULL, set_flag, &called));
  cuda_model_hold(0);
  GIVES(LAUNCH_FAILED, cuStreamSynchronize(NULL));
  GIVES(LAUNCH_FAILED, cuMemAlloc_v2(&address, 8));
  OK(cuDevicePrimaryCtxReset_v2(0));
  start(0);
  CHECK(byte_at(filled(8, 3)) == 3 && !called);
}

const struct check context_checks[] = {
    ENTRY(nothing_works_before_init_or_in_a_child),
    ENTRY(devices_describe_themselves),
    ENTRY(calls_need_a_current_context),
    ENTRY(the_last_release_destroys_everything),
    ENTRY(another_context_may_copy_and_wait_but_not_record),
    ENTRY(a_fault_sticks_until_a_reset),
    {0},
};
