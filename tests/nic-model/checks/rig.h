/* Two connected queue pairs, made with plain libibverbs calls. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "%s:%d: %s: failed: %s\n", __FILE__, __LINE__, __func__, #condition);        \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)

enum {
  BUFFER_BYTES = 8192,
  QUEUE_ENTRIES = 16,
  ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
               IBV_ACCESS_REMOTE_ATOMIC,
  INIT_MASK = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
  RTR_MASK = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
  RTS_MASK = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC,
};

struct counters {
  uint64_t writes, reads, sends, atomics, fenced, signalled, inlined, live_objects;
};

struct link_use {
  uint64_t sending_ns, receiving_ns, bytes_sent, bytes_received;
};

extern struct model {
  void (*pause)(void);
  void (*resume)(void);
  uint64_t (*step)(void);
  void (*advance)(uint64_t nanoseconds);
  void (*link_use)(uint32_t device, struct link_use *out);
  void (*set_link)(uint32_t device, int up);
  void (*set_plane)(uint32_t device, uint32_t plane);
  void (*map_device_memory)(uint64_t address, uint64_t backing, size_t bytes, uint32_t gpu);
  void (*assign_dma_buf)(int descriptor, uint32_t gpu);
  void (*export_dma_buf)(int descriptor, uint64_t backing, size_t bytes, uint32_t gpu);
  uint64_t (*locked_bytes)(void);
  void (*counters)(struct counters *out);
} model;

struct end {
  struct ibv_context *context;
  struct ibv_pd *pd;
  struct ibv_comp_channel *channel;
  struct ibv_cq *cq;
  struct ibv_qp *qp;
  struct ibv_mr *mr;
  uint8_t *buffer;
};

/* A work request with one buffer. Its id is its opcode. */
struct work {
  struct ibv_send_wr request;
  struct ibv_sge local;
};

void find_model(void);
bool is_roce(void);
/* Whether the variable of a behaviour that is on by default leaves it on. */
bool is_on(const char *variable);
struct end open_end(int device);
void close_end(struct end *end);
struct ibv_qp *create_qp(struct end *end, struct ibv_pd *pd, bool signal_all);
struct ibv_srq *create_srq(struct ibv_pd *pd, uint32_t entries);
/* A copy of the end with a new queue pair, which receives from `srq` unless that is null. */
struct end sibling(struct end *end, struct ibv_srq *srq);

/* Attributes that serve all three steps from RESET to RTS. */
struct ibv_qp_attr route(struct end *from, struct end *to);
int move(struct end *end, struct ibv_qp_attr attributes, enum ibv_qp_state state, int mask);
void bring_up(struct end *end, struct ibv_qp_attr attributes);
void connect_ends(struct end *near, struct end *far);
enum ibv_qp_state state_of(struct end *end);
struct mlx5dv_qp rings_of(struct end *end);

/* Signalled work between the starts of the two buffers. */
struct work work(struct end *near, struct end *far, enum ibv_wr_opcode opcode, uint32_t bytes);
void post(struct end *end, struct work work);
void post_receive(struct end *end, uint64_t id, uint32_t bytes);

/* Steps the paused model, and takes the next completion, which must have this status. */
struct ibv_wc expect(struct end *end, enum ibv_wc_status status);
void expect_nothing(struct end *end);
void expect_event(struct end *end, enum ibv_event_type type);
/* The text of a file under SYSFS_PATH, until the next call. */
const char *sysfs_text(const char *format, ...);
double now_ms(void);
bool is_readable(int descriptor, int timeout_ms);

/* Each check gets two fresh ends, on devices 0 and 1, and a paused model. */
struct check {
  const char *name;
  void (*run)(struct end *near, struct end *far);
};
#define NAMED(function) {#function, function}
extern const struct check transfer_checks[], placement_checks[], error_checks[], control_checks[],
    shared_receive_checks[], special_checks[];

/* A check that needs settings of its own, and opens its own ends. The model is paused. */
struct scenario {
  const char *name;
  void (*run)(void);
};
extern const struct scenario clock_scenarios[], gpu_scenarios[], limit_scenarios[], plane_scenarios[],
    shared_receive_scenarios[];
