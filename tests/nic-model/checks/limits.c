/* Device limits, refused registrations, locked memory and scale. */
#include "rig.h"

#include <sys/mman.h>
#include <unistd.h>

static char *map(size_t bytes, int protection) {
  char *memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static struct ibv_qp *create_sized(struct end *end, uint32_t sends, uint32_t receives) {
  struct ibv_qp_init_attr attributes = {
      .send_cq = end->cq,
      .recv_cq = end->cq,
      .cap = {sends, receives, 1, 1, 0},
      .qp_type = IBV_QPT_RC,
  };
  return ibv_create_qp(end->pd, &attributes);
}

static void limits_are_reported_and_enforced(void) {
  struct end end = open_end(0), other = open_end(1);
  struct ibv_device_attr limits;
  CHECK(!ibv_query_device(end.context, &limits));
  CHECK(limits.max_mr_size == 10000 && limits.max_mr == 2 && limits.max_cqe == 63);
  CHECK(limits.max_qp == 2 && limits.max_qp_wr == 20 && limits.max_srq_wr == 10);
  CHECK(limits.max_qp_rd_atom == 3 && limits.max_qp_init_rd_atom == 3);

  char *memory = map(20000, PROT_READ);
  CHECK(!ibv_reg_mr(end.pd, memory, 10001, 0) && errno == EINVAL);
  struct ibv_mr *mr = ibv_reg_mr(end.pd, memory, 10000, 0);
  CHECK(mr && !ibv_reg_mr(end.pd, memory, 1, 0) && errno == ENOMEM);
  CHECK(!ibv_dereg_mr(mr) && ibv_reg_mr(end.pd, memory, 1, 0));
  CHECK(!ibv_create_cq(end.context, 64, NULL, NULL, 0) && errno == EINVAL);
  CHECK(ibv_create_cq(end.context, 63, NULL, NULL, 0));
  CHECK(!create_srq(end.pd, 11) && errno == EINVAL && create_srq(end.pd, 10));
  CHECK(!create_sized(&end, 21, 1) && errno == EINVAL && !create_sized(&end, 1, 21));
  CHECK(create_sized(&end, 20, 20) && !create_sized(&end, 1, 1) && errno == ENOMEM);
  CHECK(create_sized(&other, 1, 1));

  struct ibv_qp_attr attributes = route(&end, &other);
  CHECK(!move(&end, attributes, IBV_QPS_INIT, INIT_MASK));
  CHECK(move(&end, attributes, IBV_QPS_RTR, RTR_MASK) == EINVAL);
  attributes.max_dest_rd_atomic = 3;
  CHECK(!move(&end, attributes, IBV_QPS_RTR, RTR_MASK));
  CHECK(move(&end, attributes, IBV_QPS_RTS, RTS_MASK) == EINVAL);
}

static void a_long_region_is_cut_short(void) {
  struct end near = open_end(0), far = open_end(1);
  connect_ends(&near, &far);
  char *memory = map(20000, PROT_READ | PROT_WRITE);
  struct ibv_mr *mr = ibv_reg_mr_iova(far.pd, memory, 20000, 1ul << 50, ALL_ACCESS);
  CHECK(mr && mr->length == 20000);
  struct work write = work(&near, &far, IBV_WR_RDMA_WRITE, 8);
  write.request.wr.rdma.rkey = mr->rkey;
  for (int beyond = 0; beyond < 2; beyond++) {
    write.request.wr.rdma.remote_addr = (1ul << 50) + 10000 - 8 + beyond;
    post(&near, write);
    expect(&near, beyond ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
  }
}

static void strict_order_and_peer_memory_are_refused(void) {
  struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
  char *host = map(4096, PROT_READ | PROT_WRITE), *device = map(4096, PROT_NONE);
  model.map_device_memory((uintptr_t)device, (uintptr_t)host, 4096, 1);
  CHECK(!ibv_reg_mr(pd, host, 8, ALL_ACCESS) && errno == EOPNOTSUPP);
  CHECK(ibv_reg_mr(pd, host, 8, IBV_ACCESS_RELAXED_ORDERING));
  CHECK(!ibv_reg_mr(pd, device, 8, IBV_ACCESS_RELAXED_ORDERING) && errno == EFAULT);
}

static void every_page_must_allow_the_access(void) {
  struct end end = open_end(0);
  size_t page = getpagesize();
  for (size_t bytes = 3 * page; bytes < 1 << 30; bytes *= 64) {
    char *memory = map(bytes, PROT_READ | PROT_WRITE);
    CHECK(!mprotect(memory + page, page, PROT_READ) && ibv_reg_mr(end.pd, memory, bytes, 0));
    CHECK(!ibv_reg_mr(end.pd, memory, bytes, ALL_ACCESS) && errno == EFAULT);
    CHECK(!mprotect(memory + page, page, PROT_NONE));
    CHECK(!ibv_reg_mr(end.pd, memory, bytes, 0) && errno == EFAULT);
    CHECK(ibv_reg_mr(end.pd, memory + 2 * page, bytes - 2 * page, ALL_ACCESS));
    CHECK(!munmap(memory + page, page) && !ibv_reg_mr(end.pd, memory, bytes, 0) && errno == EFAULT);
  }
}

static void locked_memory_is_counted_and_limited(void) {
  enum { LIMIT = 4 << 20 };
  uint64_t page = getpagesize();
  struct end end = open_end(0);
  CHECK(!ibv_dereg_mr(end.mr) && !ibv_destroy_qp(end.qp));
  /* The ring of the CQ, and one page for the records of all queues. */
  uint64_t locked = 2 * page;
  CHECK(model.locked_bytes() == locked);
  char *host = map(LIMIT, PROT_READ | PROT_WRITE), *device = map(LIMIT, PROT_NONE);
  for (int twice = 0; twice < 2; twice++) {
    CHECK(ibv_reg_mr(end.pd, host + page - 1, 2, 0));
    CHECK(model.locked_bytes() == (locked += 2 * page));
  }
  CHECK(create_sized(&end, 1, 1) && model.locked_bytes() == (locked += page));
  CHECK(create_srq(end.pd, 1000) && model.locked_bytes() == (locked += 2048 * 64));
  model.map_device_memory((uintptr_t)device, (uintptr_t)host, LIMIT, 1);
  CHECK(ibv_reg_mr(end.pd, device, LIMIT, 0) && model.locked_bytes() == locked);

  CHECK(!ibv_reg_mr(end.pd, host, LIMIT - locked + 1, 0) && errno == ENOMEM);
  CHECK(ibv_reg_mr(end.pd, host, LIMIT - locked, 0));
  CHECK(!create_sized(&end, 1, 1) && errno == ENOMEM);
  CHECK(!create_srq(end.pd, 1) && errno == ENOMEM);
  CHECK(!ibv_create_cq(end.context, 1, NULL, NULL, 0) && errno == ENOMEM);
  CHECK(!ibv_close_device(end.context) && model.locked_bytes() == 0);
}

/* Half of them share their receives, and most of their events stay unread. */
static void sixteen_thousand_pairs_work_and_fail(void) {
  enum { PAIRS = 16000, EVENTS_READ = 1000 };
  static struct end ends[PAIRS];
  struct end first = open_end(0);
  struct ibv_srq *srq = create_srq(first.pd, 4);
  double start = now_ms();
  for (int index = 0; index < PAIRS; index++) {
    ends[index] = sibling(&first, index % 2 ? srq : NULL);
    bring_up(&ends[index], route(&ends[index], &ends[index]));
  }
  for (struct end *end = ends; end < ends + PAIRS; end += QUEUE_ENTRIES) {
    for (int index = 0; index < QUEUE_ENTRIES; index++)
      post(end + index, work(end, end, IBV_WR_RDMA_WRITE, 8));
    struct ibv_wc done[QUEUE_ENTRIES];
    CHECK(model.step() == QUEUE_ENTRIES);
    CHECK(ibv_poll_cq(first.cq, QUEUE_ENTRIES, done) == QUEUE_ENTRIES);
    CHECK(done[0].status == IBV_WC_SUCCESS);
  }
  model.resume();
  for (int index = 0; index < PAIRS; index++)
    CHECK(!move(&ends[index], (struct ibv_qp_attr){0}, IBV_QPS_ERR, IBV_QP_STATE));
  for (int count = 0; count < EVENTS_READ; count++) {
    struct ibv_async_event event;
    CHECK(is_readable(first.context->async_fd, 30000));
    CHECK(!ibv_get_async_event(first.context, &event));
    ibv_ack_async_event(&event);
  }
  struct ibv_wc flushed;
  post_receive(&ends[PAIRS - 2], 1, 8);
  while (ibv_poll_cq(first.cq, 1, &flushed) == 0)
    CHECK(now_ms() - start < 60000 && !usleep(1000));
  for (int index = 0; index < PAIRS; index++)
    CHECK(!ibv_destroy_qp(ends[index].qp));
  CHECK(!is_readable(first.context->async_fd, 0) && now_ms() - start < 60000);
}

const struct scenario limit_scenarios[] = {
    NAMED(limits_are_reported_and_enforced),
    NAMED(a_long_region_is_cut_short),
    NAMED(strict_order_and_peer_memory_are_refused),
    NAMED(every_page_must_allow_the_access),
    NAMED(locked_memory_is_counted_and_limited),
    NAMED(sixteen_thousand_pairs_work_and_fail),
    {0},
};
