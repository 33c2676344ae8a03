/* Isolated planes, retry timers and slow transitions. */
#include "rig.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <unistd.h>

static void write_ends_with(struct end *near, struct end *far, enum ibv_wc_status status) {
  post(near, work(near, far, IBV_WR_RDMA_WRITE, 8));
  expect(near, status);
}

static int reach_rtr(struct end *near, struct end *far) {
  struct ibv_qp_attr attributes = route(near, far);
  CHECK(!move(near, attributes, IBV_QPS_RESET, IBV_QP_STATE));
  CHECK(!move(near, attributes, IBV_QPS_INIT, INIT_MASK));
  return move(near, attributes, IBV_QPS_RTR, RTR_MASK);
}

/* Four devices on two planes: InfiniBand, or RoCE with subnets of their own. */
static void work_fails_across_planes(void) {
  struct end ends[] = {open_end(0), open_end(1), open_end(2), open_end(3)};
  CHECK(route(ends, ends).ah_attr.dlid == route(ends, ends + 1).ah_attr.dlid);
  for (int far = 1; far < 4; far++) {
    connect_ends(ends, ends + far);
    write_ends_with(ends, ends + far, far == 2 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
  }
  model.set_plane(1, 0);
  CHECK(is_readable(ends[1].context->async_fd, 0) == !is_roce());
  connect_ends(ends, ends + 1);
  write_ends_with(ends, ends + 1, IBV_WC_SUCCESS);
  model.set_plane(1, 7);
  write_ends_with(ends, ends + 1, IBV_WC_RETRY_EXC_ERR);
}

static void a_neighbour_on_another_plane_times_out(void) {
  struct end near = open_end(0), far = open_end(1);
  double start = now_ms();
  CHECK(reach_rtr(&near, &far) == ETIMEDOUT && now_ms() - start >= 100);
  CHECK(state_of(&near) == IBV_QPS_INIT);

  char path[512];
  snprintf(path, sizeof path, "%s/class/net/eth0/tidewire_addresses", getenv("SYSFS_PATH"));
  FILE *file = fopen(path, "w");
  CHECK(file && fputs("192.0.2.1/31\n", file) >= 0 && !fclose(file));
  CHECK(!reach_rtr(&near, &far));
}

static void subnets_match_the_gids(void) {
  enum { DEVICES = 70, PLANES = 3 };
  bool is_per_plane = !strcmp(getenv("NIC_MODEL_SUBNETS"), "rail");
  uint32_t subnets[DEVICES];
  for (int device = 0; device < DEVICES; device++) {
    struct end end = open_end(device);
    union ibv_gid gid = route(&end, &end).ah_attr.grh.dgid;
    close_end(&end);
    char text[20];
    int bits;
    uint32_t address;
    CHECK(sscanf(sysfs_text("class/net/eth%d/tidewire_addresses", device), "%*s %19[^/]/%d", text,
                 &bits) == 2);
    CHECK(inet_pton(AF_INET, text, &address) == 1 && !memcmp(&address, gid.raw + 12, 4));
    subnets[device] = ntohl(address) >> (32 - bits);
    for (int other = 0; other < device; other++)
      CHECK((subnets[other] == subnets[device]) ==
            (is_per_plane && (device - other) % PLANES == 0));
  }
}

static void retries_take_their_time(void) {
  struct end near = open_end(0), far = open_end(1);
  connect_ends(&near, &far);
  model.set_plane(1, 1);
  post(&near, work(&near, &far, IBV_WR_RDMA_READ, 8));
  expect_nothing(&near);
  usleep(100000);
  expect_nothing(&near);
  model.set_plane(1, 0);
  expect(&near, IBV_WC_SUCCESS);

  model.set_link(1, 0);
  double start = now_ms();
  post(&near, work(&near, &far, IBV_WR_RDMA_WRITE, 8));
  model.resume();
  while (state_of(&near) != IBV_QPS_ERR)
    CHECK(now_ms() - start < 5000 && !usleep(1000));
  /* Eight attempts of 4.096 µs << 14. */
  CHECK(now_ms() - start >= 536.8);
  expect(&near, IBV_WC_RETRY_EXC_ERR);
}

static void *connect_to_itself(void *end) {
  CHECK(!reach_rtr(end, end));
  return NULL;
}

static void a_slow_transition_blocks_only_its_caller(void) {
  struct end near = open_end(0), slow = open_end(0);
  double start = now_ms();
  bring_up(&near, route(&near, &near));
  CHECK(now_ms() - start >= 400);
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, connect_to_itself, &slow) && !usleep(50000));
  write_ends_with(&near, &near, IBV_WC_SUCCESS);
  CHECK(state_of(&slow) != IBV_QPS_RTR);
  CHECK(!pthread_join(thread, NULL) && state_of(&slow) == IBV_QPS_RTR);
}

const struct scenario plane_scenarios[] = {
    NAMED(work_fails_across_planes),
    NAMED(a_neighbour_on_another_plane_times_out),
    NAMED(subnets_match_the_gids),
    NAMED(retries_take_their_time),
    NAMED(a_slow_transition_blocks_only_its_caller),
    {0},
};
