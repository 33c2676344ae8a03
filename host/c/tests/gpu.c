// CUDA memory. tests/tiers/gpu runs this on the driver's stand-in, and on a real GPU.
#include "common.h"

// From cuda.h, which building does not need.
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(uint64_t *address, size_t length);
int cuMemFree_v2(uint64_t address);
int cuMemcpyDtoH_v2(void *into, uint64_t from, size_t length);

static tidewire_device_memory_t on_gpu(void) {
  tidewire_device_memory_t memory = TIDEWIRE_INIT(tidewire_device_memory_t);
  memory.length = REGION_BYTES;
  CHECK(!cuMemAlloc_v2(&memory.address, REGION_BYTES));
  return memory;
}

static void a_device_pointer_needs_only_its_length(void) {
  static unsigned char seen[REGION_BYTES];
  rig_t rig = rig_with(NULL);
  tidewire_device_memory_t near = on_gpu(), far = on_gpu();
  tidewire_region_options_t options = granting(ALL_RIGHTS);
  tidewire_region_t local, target;
  OK(tidewire_register_device(rig.client, &near, NULL, &local));
  OK(tidewire_register_device(rig.server, &far, &options, &target));
  OK(tidewire_region_write(local, 0, rig.ours, REGION_BYTES));
  OK(tidewire_put_silent(rig.peer, range(local, 0, REGION_BYTES), place(import(rig.peer, target), 0)));
  OK(flush(rig.peer));
  CHECK(!cuMemcpyDtoH_v2(seen, far.address, REGION_BYTES) && !memcmp(seen, rig.ours, REGION_BYTES));
  rig_free(rig);
}

static void a_bad_device_pointer_is_refused(void) {
  rig_t rig = rig_with(NULL);
  tidewire_device_memory_t memory = on_gpu();
  tidewire_region_t region;
  memory.address += 8;
  GIVES(ERROR_INVALID, tidewire_register_device(rig.client, &memory, NULL, &region));
  SAYS("ends after the first 65528");
  CHECK(!cuMemFree_v2(memory.address -= 8));
  GIVES(ERROR_INVALID, tidewire_register_device(rig.client, &memory, NULL, &region));
  SAYS("has been freed");
  rig_free(rig);
}

int main(void) {
  void *context;
  CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
  RUN(a_device_pointer_needs_only_its_length);
  RUN(a_bad_device_pointer_is_refused);
}
