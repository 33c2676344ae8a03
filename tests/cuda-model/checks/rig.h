/* What the checks share. Each runs in a process of its own. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "driver.h"

#define MIB ((size_t)1 << 20)
#define CHECK(condition) expect(!!(condition), 1, #condition, __FILE__, __LINE__)
#define GIVES(result, call) expect(call, result, #call, __FILE__, __LINE__)
#define OK(call) GIVES(0, call)
#define ENTRY(check) {#check, check}

enum result {
  INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201, ALREADY_MAPPED = 208, PEER_ACCESS_UNSUPPORTED = 217, INVALID_HANDLE = 400,
  NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700, CONTEXT_IS_DESTROYED = 709,
  ALREADY_REGISTERED = 712, NOT_REGISTERED = 713, LAUNCH_FAILED = 719, NOT_PERMITTED = 800,
  NOT_SUPPORTED = 801,
};
enum pointer_attribute {
  CONTEXT = 1, MEMORY_TYPE = 2, SYNC_MEMOPS = 6, BUFFER_ID = 7, IS_MANAGED = 8, DEVICE_ORDINAL = 9,
  RANGE_START = 11, RANGE_SIZE = 12, MAPPED = 13, RDMA_CAPABLE = 15,
};
enum counter { TO_DEVICE, TO_HOST, ON_DEVICE, PAGEABLE, BLOCKED, PINNED_BYTES, DEVICE_BYTES, OBJECTS };
enum stream_flags { BLOCKING, NON_BLOCKING };

struct check {
  const char *name;
  void (*run)(void);
};
extern const struct check context_checks[], memory_checks[], order_checks[], sharing_checks[], special_checks[];

void cuda_model_hold(int), cuda_model_fail(int), cuda_model_counters(uint64_t[8]);

void expect(int actual, int expected, const char *text, const char *file, int line);
/* Initialises the driver and makes the device's primary context current. */
CUcontext start(int device);
CUdeviceptr device_memory(size_t bytes);
CUdeviceptr filled(size_t bytes, uint8_t value);
uint8_t *pinned_memory(size_t bytes);
CUdeviceptr reserve(size_t bytes);
/* Maps 2 MiB that device 0 may write. */
void map_chunk(CUdeviceptr address, int rdma_capable);
CUstream new_stream(unsigned flags);
/* Reads with a synchronous copy. */
uint8_t byte_at(CUdeviceptr address);
uint64_t attribute(unsigned which, CUdeviceptr address);
uint64_t counter(enum counter which);
/* Holds the work until a call blocks. */
void hold_until_blocked(void);
/* Waits for a child and returns its status. */
int outcome(pid_t child);
