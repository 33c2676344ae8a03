/* Shared receive queues, and receivers that are not ready. */
#include "rig.h"

#include <endian.h>
#include <unistd.h>

enum { SLOT_BYTES = 128 };

/* Two senders, whose receivers share one queue and one completion queue. */
struct star {
  struct ibv_srq *srq;
  struct end senders[2], receivers[2];
};

static struct star open_star(struct end *near, struct end *far) {
  struct star star;
  CHECK(star.srq = create_srq(far->pd, 7));
  for (int index = 0; index < 2; index++) {
    star.senders[index] = sibling(near, NULL);
    star.receivers[index] = sibling(far, star.srq);
    connect_ends(&star.senders[index], &star.receivers[index]);
  }
  return star;
}

static void close_star(struct star *star) {
  for (int index = 0; index < 2; index++) {
    CHECK(ibv_destroy_srq(star->srq) == EBUSY);
    CHECK(!ibv_destroy_qp(star->senders[index].qp) && !ibv_destroy_qp(star->receivers[index].qp));
  }
  CHECK(!ibv_destroy_srq(star->srq));
}

static void post_shared(struct ibv_srq *srq, struct ibv_mr *mr, uint64_t slot) {
  struct ibv_sge buffer = {(uintptr_t)mr->addr + slot * SLOT_BYTES, SLOT_BYTES, mr->lkey};
  struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &buffer, .num_sge = 1}, *refused;
  CHECK(!ibv_post_srq_recv(srq, &request, &refused));
}

static void shared_receives_complete_out_of_order(struct end *near, struct end *far) {
  struct star star = open_star(near, far);
  /* Enough rounds to wrap the 16-bit record. */
  for (uint32_t round = 0; round < 33000; round++) {
    uint32_t bytes = 1 + round % SLOT_BYTES;
    memset(near->buffer, round, bytes);
    for (int index = 0; index < 2; index++) {
      post_shared(star.srq, far->mr, index);
      post(&star.senders[index], work(near, far, IBV_WR_SEND, bytes));
    }
    model.step();
    bool is_scattered = far->buffer[0] != (uint8_t)round;
    CHECK(!round || is_scattered == (bytes <= (getenv("MLX5_CQE_SIZE") ? 64 : 32)));
    struct ibv_wc done[2];
    CHECK(ibv_poll_cq(near->cq, 2, done) == 2 && ibv_poll_cq(far->cq, 2, done) == 2);
    CHECK(done[0].wr_id == 1 && done[1].wr_id == 0 && done[0].qp_num != done[1].qp_num);
    for (int index = 0; index < 2; index++) {
      CHECK(done[index].status == IBV_WC_SUCCESS && done[index].byte_len == bytes);
      CHECK(!memcmp(far->buffer + index * SLOT_BYTES, near->buffer, bytes));
    }
  }
  close_star(&star);
}

static void the_nic_follows_the_list(struct end *near, struct end *far) {
  struct star star = open_star(near, far);
  struct mlx5dv_srq list = {.comp_mask = MLX5DV_SRQ_MASK_SRQN};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {star.srq, &list}}, MLX5DV_OBJ_SRQ));
  struct mlx5dv_cq ring = {0};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {far->cq, &ring}}, MLX5DV_OBJ_CQ));
  CHECK(list.srqn && list.head == 0);
  const uint16_t order[] = {0, 5, 2, 7};
  for (int turn = 0; turn < 3; turn++) {
    struct mlx5_wqe_srq_next_seg *link = (void *)((char *)list.buf + order[turn] * list.stride);
    link->next_wqe_index = htobe16(order[turn + 1]);
    uintptr_t buffer = (uintptr_t)far->buffer + turn * 100;
    mlx5dv_set_data_seg((void *)(link + 1), 100, far->mr->lkey, buffer);
    near->buffer[0] = turn + 1;
    post(&star.senders[0], work(near, far, IBV_WR_SEND, 100));
    expect_nothing(near);
    *list.dbrec = htobe32(turn + 1);
    expect(&star.senders[0], IBV_WC_SUCCESS);
    struct mlx5_cqe64 *entry = (void *)((char *)ring.buf + (turn + 1) * ring.cqe_size - 64);
    CHECK(be16toh(entry->wqe_counter) == order[turn] && far->buffer[turn * 100] == turn + 1);
  }
  close_star(&star);
}

static void a_failed_pair_flushes_only_what_it_took(struct end *near, struct end *far) {
  struct star star = open_star(near, far);
  for (int slot = 0; slot < 3; slot++)
    post_shared(star.srq, far->mr, slot);
  /* The message breaks off after its first packet. */
  struct work broken = work(near, far, IBV_WR_SEND, 4096);
  struct ibv_sge list[] = {broken.local, {broken.local.addr, 8, 0}};
  broken.request.sg_list = list;
  broken.request.num_sge = 2;
  post(&star.senders[0], broken);
  expect(&star.senders[0], IBV_WC_LOC_PROT_ERR);
  post(&star.senders[1], work(near, far, IBV_WR_RDMA_WRITE_WITH_IMM, 8));
  CHECK(expect(&star.receivers[1], IBV_WC_SUCCESS).wr_id == 1);
  for (int index = 0; index < 2; index++) {
    struct end *receiver = &star.receivers[index];
    CHECK(!move(receiver, (struct ibv_qp_attr){0}, IBV_QPS_ERR, IBV_QP_STATE));
    if (index == 0)
      CHECK(expect(receiver, IBV_WC_WR_FLUSH_ERR).wr_id == 0);
    expect_nothing(receiver);
    expect_event(receiver, IBV_EVENT_QP_LAST_WQE_REACHED);
    model.step();
    CHECK(!is_readable(far->context->async_fd, 0));
  }
  close_star(&star);
}

static void shared_receives_have_their_own_domain(struct end *near, struct end *far) {
  struct ibv_pd *pd = ibv_alloc_pd(far->context);
  struct ibv_srq *srq = create_srq(pd, 4);
  struct counters counters;
  model.counters(&counters);
  CHECK(srq && counters.live_objects == 10 && ibv_dealloc_pd(pd) == EBUSY);
  struct end receiver = sibling(far, srq);
  connect_ends(near, &receiver);
  post_shared(srq, far->mr, 3);
  post(near, work(near, far, IBV_WR_SEND, 100));
  expect(near, IBV_WC_REM_OP_ERR);
  CHECK(expect(&receiver, IBV_WC_LOC_PROT_ERR).wr_id == 3);
  CHECK(!ibv_destroy_qp(receiver.qp) && !ibv_destroy_srq(srq) && !ibv_dealloc_pd(pd));
}

static void rnr_retries_run_out(struct end *near, struct end *far) {
  struct ibv_qp_attr sending = route(near, far), receiving = route(far, near);
  sending.rnr_retry = 2;
  receiving.min_rnr_timer = 22; /* 20.48 ms */
  bring_up(near, sending);
  bring_up(far, receiving);
  post(near, work(near, far, IBV_WR_SEND, 8));
  double start = now_ms();
  while (model.step() == 0)
    CHECK(now_ms() - start < 600 && !usleep(1000));
  CHECK(now_ms() - start >= 40.96);
  expect(near, IBV_WC_RNR_RETRY_EXC_ERR);
  CHECK(state_of(far) == IBV_QPS_RTS);
}

const struct check shared_receive_checks[] = {
    NAMED(shared_receives_complete_out_of_order),
    NAMED(the_nic_follows_the_list),
    NAMED(a_failed_pair_flushes_only_what_it_took),
    NAMED(shared_receives_have_their_own_domain),
    NAMED(rnr_retries_run_out),
    {0},
};

static void the_first_device_has_no_srq(void) {
  for (int device = 0; device < 2; device++) {
    struct end end = open_end(device);
    struct ibv_device_attr limits;
    CHECK(!ibv_query_device(end.context, &limits) && (limits.max_srq != 0) == device);
    CHECK(device ? create_srq(end.pd, limits.max_srq_wr) != NULL
                 : !create_srq(end.pd, 4) && errno == EOPNOTSUPP);
  }
}

const struct scenario shared_receive_scenarios[] = {NAMED(the_first_device_has_no_srq), {0}};
