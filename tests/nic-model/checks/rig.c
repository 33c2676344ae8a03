#include "rig.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdarg.h>
#include <time.h>

struct model model;

void find_model(void) {
  CHECK(model.pause = dlsym(RTLD_DEFAULT, "nic_model_pause"));
  CHECK(model.resume = dlsym(RTLD_DEFAULT, "nic_model_resume"));
  CHECK(model.step = dlsym(RTLD_DEFAULT, "nic_model_step"));
  CHECK(model.advance = dlsym(RTLD_DEFAULT, "nic_model_advance"));
  CHECK(model.link_use = dlsym(RTLD_DEFAULT, "nic_model_link_use"));
  CHECK(model.set_link = dlsym(RTLD_DEFAULT, "nic_model_set_link"));
  CHECK(model.set_plane = dlsym(RTLD_DEFAULT, "nic_model_set_plane"));
  CHECK(model.map_device_memory = dlsym(RTLD_DEFAULT, "nic_model_map_device_memory"));
  CHECK(model.assign_dma_buf = dlsym(RTLD_DEFAULT, "nic_model_assign_dma_buf"));
  CHECK(model.export_dma_buf = dlsym(RTLD_DEFAULT, "nic_model_export_dma_buf"));
  CHECK(model.locked_bytes = dlsym(RTLD_DEFAULT, "nic_model_locked_bytes"));
  CHECK(model.counters = dlsym(RTLD_DEFAULT, "nic_model_counters"));
}

bool is_roce(void) {
  const char *link = getenv("NIC_MODEL_LINK");
  return link && !strcmp(link, "roce");
}

bool is_on(const char *variable) {
  const char *value = getenv(variable);
  return !value || strcmp(value, "0");
}

static struct ibv_context *open_device(int index) {
  char name[16];
  snprintf(name, sizeof name, "mlx5_%d", index);
  struct ibv_device **devices = ibv_get_device_list(NULL);
  CHECK(devices);
  struct ibv_context *context = NULL;
  for (struct ibv_device **device = devices; *device; device++)
    if (!strcmp(ibv_get_device_name(*device), name))
      context = ibv_open_device(*device);
  ibv_free_device_list(devices);
  return context;
}

struct end open_end(int device) {
  struct end end;
  CHECK(end.context = open_device(device));
  CHECK(end.pd = ibv_alloc_pd(end.context));
  CHECK(end.channel = ibv_create_comp_channel(end.context));
  CHECK(end.cq = ibv_create_cq(end.context, 2 * QUEUE_ENTRIES - 1, NULL, end.channel, 0));
  CHECK(end.qp = create_qp(&end, end.pd, false));
  CHECK(end.buffer = calloc(BUFFER_BYTES, 1));
  CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, BUFFER_BYTES, ALL_ACCESS));
  return end;
}

void close_end(struct end *end) {
  CHECK(!ibv_destroy_qp(end->qp));
  CHECK(!ibv_dereg_mr(end->mr));
  CHECK(!ibv_destroy_cq(end->cq));
  CHECK(!ibv_destroy_comp_channel(end->channel));
  CHECK(!ibv_dealloc_pd(end->pd));
  CHECK(!ibv_close_device(end->context));
  free(end->buffer);
}

struct ibv_qp *create_qp(struct end *end, struct ibv_pd *pd, bool signal_all) {
  struct ibv_qp_init_attr attributes = {
      .send_cq = end->cq,
      .recv_cq = end->cq,
      .cap = {QUEUE_ENTRIES, QUEUE_ENTRIES, 2, 2, 200},
      .qp_type = IBV_QPT_RC,
      .sq_sig_all = signal_all,
  };
  return ibv_create_qp(pd, &attributes);
}

struct ibv_srq *create_srq(struct ibv_pd *pd, uint32_t entries) {
  return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = entries, .max_sge = 2}});
}

struct end sibling(struct end *end, struct ibv_srq *srq) {
  struct ibv_qp_init_attr attributes = {
      .send_cq = end->cq,
      .recv_cq = end->cq,
      .srq = srq,
      .cap = {QUEUE_ENTRIES, QUEUE_ENTRIES, 2, 2, 0},
      .qp_type = IBV_QPT_RC,
  };
  struct end sibling = *end;
  CHECK(sibling.qp = ibv_create_qp(end->pd, &attributes));
  return sibling;
}

struct ibv_qp_attr route(struct end *from, struct end *to) {
  struct ibv_port_attr port;
  CHECK(!ibv_query_port(to->context, 1, &port));
  struct ibv_qp_attr attributes = {
      .port_num = 1,
      .qp_access_flags = ALL_ACCESS,
      .ah_attr = {.dlid = port.lid, .port_num = 1},
      .path_mtu = port.active_mtu,
      .dest_qp_num = to->qp->qp_num,
      .sq_psn = 0xffffff - from->qp->qp_num % 8,
      .rq_psn = 0xffffff - to->qp->qp_num % 8,
      .max_rd_atomic = 4,
      .max_dest_rd_atomic = 4,
      .timeout = 14,
      .retry_cnt = 7,
      .rnr_retry = 7,
  };
  if (is_roce()) {
    attributes.ah_attr.is_global = 1;
    attributes.ah_attr.grh.sgid_index = 3;
    CHECK(!ibv_query_gid(to->context, 1, 3, &attributes.ah_attr.grh.dgid));
  }
  return attributes;
}

int move(struct end *end, struct ibv_qp_attr attributes, enum ibv_qp_state state, int mask) {
  attributes.qp_state = state;
  return ibv_modify_qp(end->qp, &attributes, mask);
}

void bring_up(struct end *end, struct ibv_qp_attr attributes) {
  CHECK(!move(end, attributes, IBV_QPS_RESET, IBV_QP_STATE));
  CHECK(!move(end, attributes, IBV_QPS_INIT, INIT_MASK));
  CHECK(!move(end, attributes, IBV_QPS_RTR, RTR_MASK));
  CHECK(!move(end, attributes, IBV_QPS_RTS, RTS_MASK));
}

void connect_ends(struct end *near, struct end *far) {
  bring_up(near, route(near, far));
  bring_up(far, route(far, near));
}

enum ibv_qp_state state_of(struct end *end) {
  struct ibv_qp_attr attributes;
  struct ibv_qp_init_attr creation;
  CHECK(!ibv_query_qp(end->qp, &attributes, IBV_QP_STATE, &creation));
  return attributes.qp_state;
}

struct mlx5dv_qp rings_of(struct end *end) {
  struct mlx5dv_qp rings = {0};
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {end->qp, &rings}}, MLX5DV_OBJ_QP));
  return rings;
}

struct work work(struct end *near, struct end *far, enum ibv_wr_opcode opcode, uint32_t bytes) {
  struct work work = {
      .request = {.wr_id = opcode, .opcode = opcode, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED},
      .local = {(uintptr_t)near->buffer, bytes, near->mr->lkey},
  };
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    work.request.wr.atomic.remote_addr = (uintptr_t)far->buffer;
    work.request.wr.atomic.rkey = far->mr->rkey;
  } else {
    work.request.wr.rdma.remote_addr = (uintptr_t)far->buffer;
    work.request.wr.rdma.rkey = far->mr->rkey;
  }
  return work;
}

void post(struct end *end, struct work work) {
  struct ibv_send_wr *refused;
  if (!work.request.sg_list)
    work.request.sg_list = &work.local;
  CHECK(!ibv_post_send(end->qp, &work.request, &refused));
}

void post_receive(struct end *end, uint64_t id, uint32_t bytes) {
  struct ibv_sge buffer = {(uintptr_t)end->buffer, bytes, end->mr->lkey};
  struct ibv_recv_wr request = {.wr_id = id, .sg_list = &buffer, .num_sge = 1}, *refused;
  CHECK(!ibv_post_recv(end->qp, &request, &refused));
}

struct ibv_wc expect(struct end *end, enum ibv_wc_status status) {
  struct ibv_wc completion;
  model.step();
  CHECK(ibv_poll_cq(end->cq, 1, &completion) == 1);
  if (completion.status != status)
    fprintf(stderr, "the status is: %s\n", ibv_wc_status_str(completion.status));
  CHECK(completion.status == status);
  CHECK(completion.qp_num == end->qp->qp_num);
  return completion;
}

void expect_nothing(struct end *end) {
  struct ibv_wc completion;
  model.step();
  CHECK(ibv_poll_cq(end->cq, 1, &completion) == 0);
}

void expect_event(struct end *end, enum ibv_event_type type) {
  struct ibv_async_event event;
  CHECK(is_readable(end->context->async_fd, 0));
  CHECK(!ibv_get_async_event(end->context, &event));
  CHECK(event.event_type == type);
  bool of_port = type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE;
  CHECK(of_port ? event.element.port_num == 1 : event.element.qp == end->qp);
  ibv_ack_async_event(&event);
}

const char *sysfs_text(const char *format, ...) {
  static char text[512];
  int length = sprintf(text, "%s/", getenv("SYSFS_PATH"));
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + length, sizeof text - length, format, arguments);
  va_end(arguments);
  FILE *file = fopen(text, "r");
  CHECK(file);
  text[fread(text, 1, sizeof text - 1, file)] = 0;
  fclose(file);
  return text;
}

double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

bool is_readable(int descriptor, int timeout_ms) {
  return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}
