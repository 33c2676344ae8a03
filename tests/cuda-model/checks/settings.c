/* Checks that need a variable or a wrapper. */
#include "rig.h"

#include <dlfcn.h>
#include <time.h>

static void there_is_no_device(void) {
  int count;
  GIVES(NO_DEVICE, cuInit(0));
  GIVES(NOT_INITIALIZED, cuDeviceGetCount(&count));
}

static void only_the_second_gpu_is_visible(void) {
  int value;
  start(0);
  CHECK(!cuDeviceGetCount(&value) && value == 1);
  CHECK(!cuDeviceGetByPCIBusId(&value, "0000:28:00.0") && value == 0);
  GIVES(INVALID_DEVICE, cuDeviceGetByPCIBusId(&value, "0000:18:00.0"));
  CHECK(attribute(DEVICE_ORDINAL, device_memory(8)) == 0);
}

static void use_every_feature(void) {
  int value;
  CUipcMemHandle handle;
  start(0);
  CUdeviceptr address = device_memory(MIB);
  pinned_memory(8);
  CHECK(attribute(RDMA_CAPABLE, address));
  CHECK(!cuDeviceCanAccessPeer(&value, 0, 1) && value);
  OK(cuIpcGetMemHandle(&handle, address));
  OK(cuDeviceGetAttribute(&value, 124, 0));
  OK(cuMemGetHandleForAddressRange(&value, address, MIB, 1, 0));
  OK(cuCtxSetFlags(0x80));
}

static double seconds(void) {
  struct timespec now;
  OK(clock_gettime(CLOCK_MONOTONIC, &now));
  return now.tv_sec + now.tv_nsec / 1e9;
}

static void a_hundred_copies_overlap_a_tenth_of_a_second(void) {
  start(0);
  CUdeviceptr address = device_memory(8);
  double begun = seconds();
  for (int copy = 0; copy < 100; copy++)
    OK(cuMemcpyDtoDAsync_v2(address, address + 4, 4, NULL));
  OK(cuStreamSynchronize(NULL));
  CHECK(seconds() - begun >= 0.1 && seconds() - begun < 5);
}

static void both_models_are_loaded(void) {
  void *library = dlopen("libcuda.so", RTLD_NOW);
  CHECK(library && dlsym(library, "cuInit") == (void *)cuInit && getenv("CUDA_MODEL"));
  CHECK(dlsym(RTLD_DEFAULT, "nic_model_step"));
  use_every_feature();
}

const struct check special_checks[] = {
    ENTRY(there_is_no_device),
    ENTRY(only_the_second_gpu_is_visible),
    ENTRY(use_every_feature),
    ENTRY(a_hundred_copies_overlap_a_tenth_of_a_second),
    ENTRY(both_models_are_loaded),
    {0},
};
