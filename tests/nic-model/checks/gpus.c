/* GPU memory as a driver hands it out, and the PCIe tree. */
#include "rig.h"

#include <sys/mman.h>
#include <unistd.h>

enum { PART = 1 << 16 };

static char *map(int protection) {
  char *memory = mmap(NULL, 4 * PART, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

/* Writes eight bytes at `address` in the region, which land at `place` once a READ pushes them. */
static void write_lands(struct end *near, struct ibv_mr *mr, uint64_t address, const char *place) {
  memset(near->buffer, 7, 8);
  for (int reading = 0; reading < 2; reading++) {
    struct work access = work(near, near, reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 8);
    access.request.wr.rdma.remote_addr = address;
    access.request.wr.rdma.rkey = mr->rkey;
    post(near, access);
    expect(near, IBV_WC_SUCCESS);
    CHECK((memcmp(place, "\7\7\7\7\7\7\7\7", 8) == 0) == reading);
  }
}

static void regions_span_adjacent_device_memory(void) {
  struct end near = open_end(0), far = open_end(1);
  connect_ends(&near, &far);
  char *backing = map(PROT_READ | PROT_WRITE), *device = map(PROT_NONE);
  for (int part = 0; part < 4; part++)
    model.map_device_memory((uintptr_t)device + part * PART, (uintptr_t)backing + part % 3 * PART,
                            PART, 1);
  CHECK(!ibv_reg_mr(far.pd, device + 8, 3 * PART, ALL_ACCESS) && errno == EFAULT);
  struct ibv_mr *mr = ibv_reg_mr(far.pd, device + 8, 3 * PART - 8, ALL_ACCESS);
  CHECK(mr);
  write_lands(&near, mr, (uintptr_t)device + 2 * PART - 4, backing + 2 * PART - 4);
}

static void an_empty_file_stands_for_exported_memory(void) {
  struct end near = open_end(0), far = open_end(1);
  connect_ends(&near, &far);
  char *backing = map(PROT_READ | PROT_WRITE);
  int file = memfd_create("dma-buf", 0), copy = dup(file);
  CHECK(!ibv_reg_dmabuf_mr(far.pd, 0, 8, 0, file, ALL_ACCESS));
  model.export_dma_buf(file, (uintptr_t)backing, 2 * PART, 3);
  CHECK(!ibv_reg_dmabuf_mr(far.pd, PART, PART + 1, 0, copy, ALL_ACCESS) && errno == EINVAL);
  uint64_t locked = model.locked_bytes();
  struct ibv_mr *mr = ibv_reg_dmabuf_mr(far.pd, PART, PART, 0, copy, ALL_ACCESS);
  CHECK(mr && !close(file) && !close(copy) && model.locked_bytes() == locked);
  write_lands(&near, mr, 16, backing + PART + 16);
}

/* Eight GPUs, and eight NICs with shuffled names on four planes. */
static void each_nic_shares_a_switch_with_its_gpu(void) {
  const int device_at[] = {1, 3, 5, 7, 6, 4, 2, 0};
  struct end ends[8];
  for (int gpu = 0; gpu < 8; gpu++) {
    char name[64], link[512], *gpu_path, *nic_path;
    int device = device_at[gpu];
    sprintf(name, "bus/pci/devices/0000:%x:00.0", 0x18 + 0x10 * gpu);
    CHECK(!strcmp(sysfs_text("%s/vendor", name), "0x10de\n"));
    CHECK(!strcmp(sysfs_text("%s/class", name), "0x030200\n"));
    CHECK(atoi(sysfs_text("%s/numa_node", name)) == gpu / 4);
    sprintf(link, "%s/%s/../..", getenv("SYSFS_PATH"), name);
    CHECK(gpu_path = realpath(link, NULL));

    sprintf(name, "class/infiniband/mlx5_%d", device);
    sprintf(link, "%s/%s/device/../..", getenv("SYSFS_PATH"), name);
    CHECK((nic_path = realpath(link, NULL)) && !strcmp(gpu_path, nic_path));
    sprintf(link, "PCI_SLOT_NAME=0000:%x:00.0\n", 0x19 + 0x10 * gpu);
    CHECK(!strcmp(sysfs_text("%s/device/uevent", name), link));
    CHECK(atoi(sysfs_text("%s/device/numa_node", name)) == gpu / 4);
    CHECK(!strcmp(sysfs_text("%s/tc/1/traffic_class", name), "Global tclass=106\n"));
    free(gpu_path);
    free(nic_path);

    struct ibv_port_attr port;
    ends[gpu] = open_end(device);
    CHECK(!ibv_query_port(ends[gpu].context, 1, &port));
    CHECK(port.active_width == 2 && port.active_speed == 128);
  }
  for (int far = 1; far < 8; far++) {
    connect_ends(ends, ends + far);
    post(ends, work(ends, ends + far, IBV_WR_RDMA_WRITE, 8));
    expect(ends, far == 4 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
  }
}

const struct scenario gpu_scenarios[] = {
    NAMED(regions_span_adjacent_device_memory),
    NAMED(an_empty_file_stands_for_exported_memory),
    NAMED(each_nic_shares_a_switch_with_its_gpu),
    {0},
};
