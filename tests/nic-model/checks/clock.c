/* The virtual clock, at 400 Gb/s and with a round trip of 5 µs. */
#include "rig.h"

enum { MESSAGE = 1 << 20, ROUND_TRIP = 5000, TICK = 10 };

static struct end open_large(int device) {
  struct end end = open_end(device);
  CHECK(end.buffer = calloc(MESSAGE, 1));
  CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, MESSAGE, ALL_ACCESS));
  return end;
}

static double message_ns(void) {
  return (is_roce() ? MESSAGE / 1024 * (1024 + 82) : MESSAGE / 4096 * (4096 + 26)) / 50.0;
}

static bool is_about(double value, double expected, double margin) {
  bool is_near = value >= expected - margin && value <= expected + margin;
  if (!is_near)
    fprintf(stderr, "%.0f is not %.0f\n", value, expected);
  return is_near;
}

/* The nanoseconds until the end's next completion. */
static uint64_t wait_for(struct end *end, enum ibv_wc_status status) {
  struct ibv_wc completion;
  uint64_t waited = 0;
  for (; ibv_poll_cq(end->cq, 1, &completion) == 0; waited += TICK) {
    CHECK(waited < 10000000);
    model.advance(TICK);
  }
  CHECK(completion.status == status);
  return waited;
}

static struct link_use use_of(int device) {
  struct link_use use;
  model.link_use(device, &use);
  return use;
}

static void a_queue_that_drains_leaves_the_link_idle(void) {
  struct end near = open_large(0), far = open_large(1);
  connect_ends(&near, &far);
  memset(near.buffer, 1, MESSAGE);
  for (int round = 0; round < 4; round++) {
    post(&near, work(&near, &far, IBV_WR_RDMA_WRITE, MESSAGE));
    CHECK(is_about(wait_for(&near, IBV_WC_SUCCESS), message_ns() + ROUND_TRIP, 20));
  }
  CHECK(!memcmp(near.buffer, far.buffer, MESSAGE));
  CHECK(is_about(use_of(0).sending_ns, 4 * message_ns(), 5) && use_of(0).receiving_ns == 0);
  CHECK(use_of(1).receiving_ns == use_of(0).sending_ns && use_of(1).sending_ns == 0);
  CHECK(use_of(0).bytes_sent == 4 * MESSAGE && use_of(1).bytes_received == 4 * MESSAGE);

  uint64_t before = use_of(0).sending_ns;
  for (int round = 0; round < 4; round++)
    post(&near, work(&near, &far, IBV_WR_RDMA_WRITE, MESSAGE));
  model.advance(70000);
  CHECK(is_about(use_of(0).sending_ns - before, 70000, 1));
  /* A step finishes what the clock has begun. */
  for (int round = 0; round < 4; round++)
    expect(&near, IBV_WC_SUCCESS);
  expect_nothing(&near);
}

/* Two messages, between two pairs of devices, end together after the time of `turns` messages. */
static void race(const int devices[4], enum ibv_wr_opcode opcode, int turns) {
  struct end ends[4];
  for (int index = 0; index < 4; index++)
    ends[index] = open_large(devices[index]);
  for (struct end *near = ends; near < ends + 4; near += 2) {
    connect_ends(near, near + 1);
    post(near, work(near, near + 1, opcode, MESSAGE));
  }
  CHECK(is_about(wait_for(ends, IBV_WC_SUCCESS), turns * message_ns() + ROUND_TRIP, 200));
  CHECK(wait_for(ends + 2, IBV_WC_SUCCESS) < 200);
}

static void ports_are_shared_in_each_direction(void) {
  for (int reading = 0; reading < 2; reading++) {
    enum ibv_wr_opcode opcode = reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    race((int[]){0, 1, 0, 2}, opcode, 2);
    race((int[]){0, 2, 1, 2}, opcode, 2);
    race((int[]){0, 0, 0, 0}, opcode, 2);
    race((int[]){0, 1, 1, 0}, opcode, 1);
    race((int[]){0, 0, 1, 1}, opcode, 1);
  }
}

static void reads_and_fences_wait(void) {
  struct end near = open_end(0), far = open_end(1);
  connect_ends(&near, &far);
  struct work read = work(&near, &far, IBV_WR_RDMA_READ, 8);
  struct work write = work(&near, &far, IBV_WR_RDMA_WRITE, 8);
  /* The depth is 4. */
  for (int count = 0; count < 5; count++)
    post(&near, read);
  for (int count = 0; count < 5; count++)
    CHECK(is_about(wait_for(&near, IBV_WC_SUCCESS), count % 4 ? 0 : ROUND_TRIP, 30));
  CHECK(use_of(1).bytes_sent == 40 && use_of(0).bytes_received == 40 && !use_of(0).bytes_sent);

  const struct {
    struct work first;
    uint8_t fence;
    bool waits;
  } cases[] = {{read, 0, false}, {read, 0x80, true}, {write, 0x80, false}, {write, 0x60, true}};
  struct mlx5dv_qp rings = rings_of(&near);
  for (int index = 0; index < 4; index++) {
    post(&near, cases[index].first);
    post(&near, write);
    struct mlx5_wqe_ctrl_seg *second = (void *)((char *)rings.sq.buf + (6 + 2 * index) * 64);
    second->fm_ce_se |= cases[index].fence;
    CHECK(is_about(wait_for(&near, IBV_WC_SUCCESS), ROUND_TRIP, 30));
    CHECK(is_about(wait_for(&near, IBV_WC_SUCCESS), cases[index].waits * ROUND_TRIP, 30));
  }
}

static void stalls_and_failures_follow_the_clock(void) {
  struct end near = open_large(0), far = open_large(1);
  struct ibv_qp_attr receiving = route(&far, &near);
  receiving.min_rnr_timer = 1;
  bring_up(&near, route(&near, &far));
  bring_up(&far, receiving);
  struct work write = work(&near, &far, IBV_WR_RDMA_WRITE, MESSAGE), bad = write;
  post(&near, work(&near, &far, IBV_WR_SEND, 8));
  post(&near, work(&near, &far, IBV_WR_RDMA_READ, 8));
  model.advance(ROUND_TRIP);
  post_receive(&far, 1, 8);
  CHECK(is_about(wait_for(&far, IBV_WC_SUCCESS), 10000 + ROUND_TRIP / 2, 30));
  CHECK(is_about(wait_for(&near, IBV_WC_SUCCESS), ROUND_TRIP / 2, 30));
  wait_for(&near, IBV_WC_SUCCESS);

  /* A reset in the middle of a message leaves nothing of it behind. */
  post(&near, write);
  model.advance(ROUND_TRIP);
  connect_ends(&near, &far);
  bad.request.wr.rdma.rkey++;
  bad.local.length = 8;
  post(&near, write);
  post(&near, bad);
  post(&near, write);
  CHECK(wait_for(&near, IBV_WC_SUCCESS) > message_ns());
  wait_for(&near, IBV_WC_REM_ACCESS_ERR);
  wait_for(&near, IBV_WC_WR_FLUSH_ERR);
  expect_nothing(&near);
}

const struct scenario clock_scenarios[] = {
    NAMED(a_queue_that_drains_leaves_the_link_idle),
    NAMED(ports_are_shared_in_each_direction),
    NAMED(reads_and_fences_wait),
    NAMED(stalls_and_failures_follow_the_clock),
    {0},
};
