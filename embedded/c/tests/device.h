// What firmware does to give the library an mlx5 device. Here libibverbs stands in for whatever makes the device's
// queues, and the library gets only the layouts of rings, a doorbell's address and raw keys.
#include <infiniband/mlx5dv.h>

#define LANES 2
#define RECEIVES 8
#define SENDS 2
#define READ_DEPTH 4
#define BUFFER_BYTES TW_LANE_BUFFER_BYTES(RECEIVES, SENDS)

static struct {
  struct ibv_context *context;
  struct ibv_pd *domain, *doorbell_domain;
  struct ibv_cq *completions;
  struct ibv_port_attr port;
  // The last GID of the model's table, which on RoCE is its IPv4 address as RoCE v2.
  int gid_index;
  uint64_t probe_word;
  struct ibv_mr *probe, *buffers;
  struct ibv_qp *queue_pairs[LANES];
  _Alignas(8) uint8_t buffer[LANES][BUFFER_BYTES];
} device;

static struct mlx5dv_qp make_queue_pair(struct ibv_qp **made) {
  struct ibv_qp_init_attr_ex wanted = {
      .send_cq = device.completions, .recv_cq = device.completions, .qp_type = IBV_QPT_RC,
      .cap = {.max_send_wr = TW_DEFAULT_LANE_DEPTH, .max_recv_wr = RECEIVES, .max_send_sge = 1, .max_recv_sge = 1,
              .max_inline_data = 92},
      .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = device.doorbell_domain};
  struct mlx5dv_qp_init_attr direct = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                       .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
  struct mlx5dv_qp rings = {0};
  CHECK(*made = mlx5dv_create_qp(device.context, &wanted, &direct));
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {*made, &rings}}, MLX5DV_OBJ_QP));
  return rings;
}

static int32_t create_queue_pair(void *context, uint16_t lane, tw_queue_pair_t *made) {
  struct mlx5dv_qp rings = make_queue_pair(&device.queue_pairs[lane]);
  struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1,
                             .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC};
  CHECK(!ibv_modify_qp(device.queue_pairs[lane], &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  *made = (tw_queue_pair_t){
      .number = device.queue_pairs[lane]->qp_num, .record = rings.dbrec,
      .send_blocks = rings.sq.buf, .send_block_count = rings.sq.wqe_cnt,
      .receive_entries = rings.rq.buf, .receive_entry_count = rings.rq.wqe_cnt, .receive_entry_bytes = rings.rq.stride,
      .buffer = device.buffer[lane], .buffer_bytes = BUFFER_BYTES,
      .buffer_address = (uintptr_t)device.buffer[lane], .buffer_key = device.buffers->lkey,
      .probe_address = (uintptr_t)&device.probe_word, .probe_key = device.probe->rkey,
      .mtu_bytes = 128 << device.port.active_mtu, .lid = device.port.lid, .read_depth = READ_DEPTH, .gid_count = 1};
  union ibv_gid gid;
  CHECK(!ibv_query_gid(device.context, 1, device.gid_index, &gid));
  memcpy(made->gids[0].address, gid.raw, 16);
  made->gids[0].kinds = device.gid_index ? TW_GID_ROCE_V2 : TW_GID_INFINIBAND;
  made->gids[0].prefix_bits = device.gid_index ? 120 : 64;
  return TW_OK;
}

static int32_t connect_queue_pair(void *context, uint16_t lane, const tw_path_t *path) {
  struct ibv_qp_attr to = {
      .qp_state = IBV_QPS_RTR, .path_mtu = __builtin_ctz(path->mtu_bytes) - 7,
      .dest_qp_num = path->destination_queue_pair, .rq_psn = path->receive_psn, .sq_psn = path->send_psn,
      .max_rd_atomic = path->requester_depth, .max_dest_rd_atomic = path->responder_depth,
      .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
      .ah_attr = {.dlid = path->destination_lid, .is_global = path->is_global, .port_num = 1,
                  .grh = {.sgid_index = device.gid_index, .hop_limit = 64}}};
  memcpy(to.ah_attr.grh.dgid.raw, path->destination_gid, 16);
  int failure = ibv_modify_qp(device.queue_pairs[lane], &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                              IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  to.qp_state = IBV_QPS_RTS;
  failure = failure || ibv_modify_qp(device.queue_pairs[lane], &to, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
                                     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  return failure ? TW_ERROR_OTHER : TW_OK;
}

static int32_t destroy_queue_pair(void *context, uint16_t lane) {
  if (device.queue_pairs[lane]) CHECK(!ibv_destroy_qp(device.queue_pairs[lane]));
  device.queue_pairs[lane] = NULL;
  return TW_OK;
}

static struct ibv_mr *pin(void *start, size_t length, int remote_access) {
  struct ibv_mr *region = ibv_reg_mr(device.domain, start, length, IBV_ACCESS_LOCAL_WRITE | remote_access);
  CHECK(region);
  return region;
}

static void open_device(void) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  CHECK(devices && *devices && (device.context = ibv_open_device(*devices)));
  ibv_free_device_list(devices);
  CHECK(!ibv_query_port(device.context, 1, &device.port));
  device.gid_index = device.port.link_layer == IBV_LINK_LAYER_ETHERNET ? 3 : 0;
  CHECK(device.domain = ibv_alloc_pd(device.context));
  // The queue pairs of one thread domain share a doorbell.
  struct ibv_parent_domain_init_attr members = {.pd = device.domain, .td = ibv_alloc_td(device.context, &(struct ibv_td_init_attr){0})};
  CHECK(device.doorbell_domain = ibv_alloc_parent_domain(device.context, &members));
  device.probe = pin(&device.probe_word, 8, IBV_ACCESS_REMOTE_READ);
  device.buffers = pin(device.buffer, sizeof device.buffer, 0);
}

// Makes a new completion queue, and describes the device with it.
static tw_mlx5_t describe_device(void) {
  struct mlx5dv_cq ring = {0};
  if (device.completions) CHECK(!ibv_destroy_cq(device.completions));
  CHECK(device.completions = ibv_create_cq(device.context, 127, NULL, NULL, 0));
  // Only a queue pair tells where the doorbell is.
  struct mlx5dv_qp trial = make_queue_pair(&device.queue_pairs[0]);
  destroy_queue_pair(NULL, 0);
  CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {device.completions, &ring}}, MLX5DV_OBJ_CQ));
  return (tw_mlx5_t){
      .completion_entries = ring.buf, .completion_entry_count = ring.cqe_cnt, .completion_entry_bytes = ring.cqe_size,
      .completion_record = ring.dbrec, .completion_queue = ring.cqn,
      .is_roce = device.gid_index != 0, .has_atomics = true, .inline_bytes_max = 92, .receives = RECEIVES, .sends = SENDS,
      .doorbell = trial.bf.reg, .blue_flame_bytes = trial.bf.size, .arming = (char *)ring.cq_uar + 0x20,
      .create = create_queue_pair, .connect = connect_queue_pair, .destroy = destroy_queue_pair};
}
