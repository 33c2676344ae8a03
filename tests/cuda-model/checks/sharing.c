/* IPC, and what a NIC is told. The program stands in for the NIC model. */
#include "rig.h"

#include <sys/socket.h>

static struct told {
  uint64_t address;
  uint8_t *backing;
  size_t bytes;
  uint32_t gpu;
} mapped, exported;
static uint64_t unmapped;

void nic_model_map_device_memory(uint64_t address, uint64_t backing, size_t bytes, uint32_t gpu) {
  if (bytes)
    mapped = (struct told){address, (uint8_t *)backing, bytes, gpu};
  else
    unmapped = address;
}

void nic_model_export_dma_buf(int descriptor, uint64_t backing, size_t bytes, uint32_t gpu) {
  exported = (struct told){descriptor, (uint8_t *)backing, bytes, gpu};
}

static int export_pages(CUdeviceptr address, size_t bytes) {
  int descriptor, result = cuMemGetHandleForAddressRange(&descriptor, address, bytes, 1, 0);
  CHECK(result || (exported.address == (uint64_t)descriptor && exported.bytes == bytes));
  return result;
}

static void a_stale_backing_is_old_memory(void) {
  start(1);
  CUdeviceptr address = filled(8, 1);
  struct told old = mapped;
  CHECK(old.address == address && old.bytes == 2 * MIB && old.gpu == 2 && *old.backing == 1);
  OK(cuMemFree_v2(address));
  CHECK(unmapped == address && filled(8, 2) == address && *old.backing == 1);
  *old.backing = 3;
  CHECK(byte_at(address) == 2);
}

static void adjacent_chunks_are_one_range(void) {
  start(0);
  CUdeviceptr range = reserve(6 * MIB);
  map_chunk(range + 2 * MIB, 1);
  map_chunk(range, 1);
  map_chunk(range + 4 * MIB, 0);
  struct told old = mapped;
  CHECK(old.address == range && old.bytes == 4 * MIB && unmapped == range + 2 * MIB);
  old.backing[0] = 1;
  old.backing[2 * MIB] = 2;
  CHECK(byte_at(range) == 1 && byte_at(range + 2 * MIB) == 2);
  OK(export_pages(range + MIB, 2 * MIB));
  CHECK(exported.backing[MIB] == 2);
  GIVES(INVALID_VALUE, export_pages(range + 4 * MIB, MIB));
  OK(cuMemUnmap(range, 2 * MIB));
  CHECK(unmapped == range && mapped.address == range + 2 * MIB);
  GIVES(INVALID_VALUE, export_pages(range, 4 * MIB));
  map_chunk(range, 1);
  CHECK(old.backing[0] == 1 && byte_at(range) != 1);
}

static void a_dma_buf_is_the_pages_of_one_allocation(void) {
  size_t page = getpagesize();
  start(0);
  CUdeviceptr first = device_memory(8), second = filled(page, 9);
  GIVES(INVALID_VALUE, export_pages(second, page));
  GIVES(INVALID_VALUE, export_pages(first, 8));
  GIVES(INVALID_VALUE, export_pages(first, 3 * page));
  OK(export_pages(first, 2 * page));
  CHECK(exported.backing[second - first] == 9 && exported.gpu == 1);
  start(1);
  GIVES(INVALID_CONTEXT, export_pages(first, page));
}

static void pools_and_chunks_have_no_legacy_sharing(void) {
  CUipcMemHandle handle;
  CUdeviceptr pool;
  start(0);
  CUdeviceptr range = reserve(2 * MIB);
  map_chunk(range, 0);
  OK(cuMemAllocAsync(&pool, 2 * MIB, NULL));
  CHECK(!mapped.bytes);
  GIVES(INVALID_VALUE, export_pages(pool, MIB));
  GIVES(INVALID_VALUE, cuIpcGetMemHandle(&handle, pool));
  GIVES(INVALID_VALUE, cuIpcGetMemHandle(&handle, range));
}

/* Sends the handles of two allocations at one address, and expects a 3 in the first. */
static void be_exporter(int socket) {
  CUipcMemHandle handle;
  CUdeviceptr opened;
  start(0);
  device_memory(8);
  for (int round = 1; round <= 2; round++) {
    CUdeviceptr address = filled(100, round);
    OK(cuIpcGetMemHandle(&handle, address + 10));
    GIVES(INVALID_CONTEXT, cuIpcOpenMemHandle_v2(&opened, handle, 1));
    CHECK(write(socket, &handle, sizeof handle) == sizeof handle && read(socket, &handle, 1) == 1);
    if (round == 1) {
      CHECK(byte_at(address) == 3);
      OK(cuMemFree_v2(address));
    }
  }
  _exit(0);
}

static pid_t start_exporter(int *socket) {
  int ends[2];
  OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
  pid_t child = fork();
  close(ends[!!child]);
  if (!child)
    be_exporter(ends[1]);
  *socket = ends[0];
  return child;
}

static CUipcMemHandle receive(int socket) {
  CUipcMemHandle handle;
  CHECK(read(socket, &handle, sizeof handle) == sizeof handle);
  return handle;
}

static void ipc_follows_the_exporter(void) {
  int socket;
  CUdeviceptr address, again;
  pid_t exporter = start_exporter(&socket);
  start(0);
  CUipcMemHandle first = receive(socket);
  OK(cuIpcOpenMemHandle_v2(&address, first, 0));
  CHECK(!cuIpcOpenMemHandle_v2(&again, first, 0) && again == address && counter(OBJECTS) == 3);
  OK(cuIpcCloseMemHandle(address));
  CHECK(byte_at(address + 99) == 1);
  GIVES(INVALID_VALUE, cuMemsetD8_v2(address, 3, 101));
  OK(cuMemsetD8_v2(address, 3, 100));
  OK(cuCtxSynchronize());
  CHECK(write(socket, "", 1) == 1);

  CUipcMemHandle second = receive(socket);
  GIVES(INVALID_HANDLE, cuIpcOpenMemHandle_v2(&again, first, 0));
  GIVES(ALREADY_MAPPED, cuIpcOpenMemHandle_v2(&again, second, 0));
  OK(cuIpcCloseMemHandle(address));
  start(1);
  GIVES(PEER_ACCESS_UNSUPPORTED, cuIpcOpenMemHandle_v2(&address, second, 0));
  OK(cuIpcOpenMemHandle_v2(&address, second, 1));
  CHECK(write(socket, "", 1) == 1);

  OK(outcome(exporter));
  CHECK(byte_at(address) == 2);
  OK(cuIpcCloseMemHandle(address));
  GIVES(INVALID_HANDLE, cuIpcOpenMemHandle_v2(&address, second, 1));
  GIVES(INVALID_VALUE, cuIpcOpenMemHandle_v2(&address, (CUipcMemHandle){0}, 1));
}

const struct check sharing_checks[] = {
    ENTRY(a_stale_backing_is_old_memory),
    ENTRY(adjacent_chunks_are_one_range),
    ENTRY(a_dma_buf_is_the_pages_of_one_allocation),
    ENTRY(pools_and_chunks_have_no_legacy_sharing),
    ENTRY(ipc_follows_the_exporter),
    {0},
};
