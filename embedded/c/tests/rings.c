// The library on mlx5 rings, with a host on the same device. Run it on the NIC model.
#include "board.h"
#include "device.h"

#define LIMITS 16, 1, LANES, 6
#define BOUNCE_BYTES 4096

static _Alignas(TW_STORAGE_ALIGN) uint8_t storage[TW_MLX5_STORAGE_BYTES(LIMITS)];
static _Alignas(8) unsigned char memory[REGION_BYTES], bounce[3][4 * BOUNCE_BYTES];
static tidewire_engine_t host;

static void boot(tw_mlx5_t mlx5) {
  tw_config_t config = config_with((tw_limits_t)TW_LIMITS(LIMITS));
  config.mlx5 = &mlx5;
  start(&config, storage, sizeof storage);
}

static tw_region_t register_pinned(void *start, size_t length, uint32_t rights) {
  int access = (rights & TW_RIGHT_READ ? IBV_ACCESS_REMOTE_READ : 0) |
               (rights & TW_RIGHT_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
               (rights & TW_RIGHT_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  struct ibv_mr *pinned = pin(start, length, access);
  tw_region_t region;
  TW(tw_register(engine, start, length, rights, &(tw_keys_t){(uintptr_t)start, pinned->lkey, pinned->rkey}, &region));
  return region;
}

static void hang_up(tw_endpoint_t endpoint) {
  TW(tw_close(engine, endpoint));
  TW(tw_wait_closed(engine, endpoint, TIMEOUT_US));
  CHECK(open_streams == 0 && !device.queue_pairs[0] && !device.queue_pairs[1]);
}

static void work_goes_on_after_a_lane_is_replaced(void) {
  boot(describe_device());
  tw_region_t local = register_pinned(memory, sizeof memory, ALL_TW_RIGHTS);
  tw_endpoint_t endpoint = call_host(host);
  exchange(host, endpoint, local, memory, 1);
  CHECK(open_streams == 1);
  TW(tw_report_wake_ups(engine, 0));
  TW(tw_arm(engine));
  TW(tw_report_broken(engine, 0));
  CHECK(await_event(TW_EVENT_LANE_FAILED).endpoint.bits == endpoint.bits);
  exchange(host, endpoint, local, memory, 2);
  hang_up(endpoint);
}

static void memory_without_keys_goes_through_bounce_buffers(void) {
  boot(describe_device());
  tw_region_t local;
  TW(tw_register(engine, memory, sizeof memory, ALL_TW_RIGHTS, NULL, &local));
  TW(tw_set_bounce(engine, register_pinned(bounce[0], sizeof *bounce, 0), BOUNCE_BYTES));
  tw_endpoint_t endpoint = call_host(host);
  TW(tw_wait_connected(engine, endpoint, TIMEOUT_US));
  TW(tw_set_rendezvous_buffers(engine, endpoint, register_pinned(bounce[1], sizeof *bounce, TW_RIGHT_READ),
                               register_pinned(bounce[2], sizeof *bounce, TW_RIGHT_WRITE)));
  exchange(host, endpoint, local, memory, 3);
  CHECK(memcmp(bounce[0], (uint8_t[sizeof *bounce]){0}, sizeof *bounce));
  hang_up(endpoint);
}

static volatile uint64_t *doorbell;
static int rings, barriers, slow_calls;

static void ring(void *context, uint16_t lane, const uint8_t *control) {
  uint64_t word;
  memcpy(&word, control, sizeof word);
  atomic_thread_fence(memory_order_seq_cst);
  *doorbell = word;
  rings++;
}

static void barrier(void *context) {
  atomic_thread_fence(memory_order_seq_cst);
  barriers++;
}

// Each step takes three turns, as if another processor did it.
static bool is_slow(void) { return ++slow_calls % 3 != 0; }

static int32_t create_slowly(void *context, uint16_t lane, tw_queue_pair_t *made) {
  return is_slow() ? TW_PENDING : create_queue_pair(context, lane, made);
}

static int32_t connect_slowly(void *context, uint16_t lane, const tw_path_t *path) {
  return is_slow() ? TW_PENDING : connect_queue_pair(context, lane, path);
}

static int32_t destroy_slowly(void *context, uint16_t lane) {
  return is_slow() ? TW_PENDING : destroy_queue_pair(context, lane);
}

static void callbacks_may_ring_the_doorbell_and_take_their_time(void) {
  tw_mlx5_t mlx5 = describe_device();
  doorbell = mlx5.doorbell;
  mlx5.doorbell = mlx5.arming = NULL;
  mlx5.ring = ring, mlx5.publish = mlx5.acquire = barrier;
  mlx5.create = create_slowly, mlx5.connect = connect_slowly, mlx5.destroy = destroy_slowly;
  boot(mlx5);
  tw_endpoint_t endpoint = call_host(host);
  exchange(host, endpoint, register_pinned(memory, sizeof memory, ALL_TW_RIGHTS), memory, 4);
  hang_up(endpoint);
  CHECK(rings > 0 && barriers > rings && slow_calls >= 9);
}

static int32_t create_with_a_short_buffer(void *context, uint16_t lane, tw_queue_pair_t *made) {
  CHECK(!device.queue_pairs[lane]);
  create_queue_pair(context, lane, made);
  made->buffer_bytes--;
  return TW_OK;
}

static void a_wrong_description_names_its_field(void) {
  tw_mlx5_t mlx5 = describe_device(), wrong[] = {mlx5, mlx5, mlx5, mlx5};
  const char *causes[] = {"`completion_entries`", "`receives`", "`doorbell`", "completion ring"};
  wrong[0].completion_entries = (char *)mlx5.completion_entries + 8;
  wrong[1].receives = 7;
  wrong[2].doorbell = NULL;
  wrong[3].completion_entry_count = 32;
  for (size_t index = 0; index < COUNT(wrong); index++) {
    char why[256];
    tw_config_t config = config_with((tw_limits_t)TW_LIMITS(LIMITS));
    config.mlx5 = &wrong[index];
    CHECK(tw_start(&config, storage, sizeof storage, &engine, why, sizeof why) != TW_OK);
    CHECK(strstr(why, causes[index]));
  }

  mlx5.create = create_with_a_short_buffer;
  boot(mlx5);
  TW_GIVES(ERROR_CONNECT, tw_wait_closed(engine, call_host(host), TIMEOUT_US));
  TW_SAYS("TW_LANE_BUFFER_BYTES");
  CHECK(!device.queue_pairs[0]);
}

int main(void) {
  open_device();
  OK(tidewire_engine_new(NULL, &host));
  RUN(work_goes_on_after_a_lane_is_replaced);
  RUN(memory_without_keys_goes_through_bounce_buffers);
  RUN(callbacks_may_ring_the_doorbell_and_take_their_time);
  RUN(a_wrong_description_names_its_field);
  OK(tidewire_engine_free(host));
}
