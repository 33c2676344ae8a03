// The work through libucp, with no timer, callback or request of its own for an operation.
// Unless the memory is to be the caller's own, UCX allocates it, so that its shared-memory transports can map it.
// With CONTEST_WAIT=block a side with nothing to do sleeps, and otherwise it spins.

#include "contest.h"

#include <ucp/api/ucp.h>

static ucp_worker_h worker;
static ucp_mem_h region;
static ucp_ep_h peers[ENDPOINTS_MAX];
static ucp_rkey_h keys[ENDPOINTS_MAX];
static int wake_descriptor = -1;
static char *own;
static uint64_t theirs, counter;
static ucp_request_param_t plain, registered;

static void connect_peers(void) {
  ucp_context_h context;
  bool blocks = is_set("CONTEST_WAIT", "block");
  ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_RMA | (is("add") ? UCP_FEATURE_AMO64 : 0) | (blocks ? UCP_FEATURE_WAKEUP : 0)};
  REQUIRE(!ucp_init(&features, NULL, &context));
  ucp_worker_params_t mode = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = UCS_THREAD_MODE_SINGLE};
  REQUIRE(!ucp_worker_create(context, &mode, &worker));
  REQUIRE(!blocks || !ucp_worker_get_efd(worker, &wake_descriptor));
  ucp_mem_map_params_t mapping = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                               .length = span, .flags = UCP_MEM_MAP_ALLOCATE};
  if (is_set("CONTEST_MEMORY", "own")) {
    mapping.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_ADDRESS;
    REQUIRE((mapping.address = malloc(span)));
  }
  ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
  REQUIRE(!ucp_mem_map(context, &mapping, &region) && !ucp_mem_query(region, &mapped));
  own = memset(mapped.address, 0, span);
  fill(own, leads);
  registered = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = region};

  struct { char address[4096], key[1024]; uint64_t start; } card = {.start = (uintptr_t)own};
  ucp_address_t *address;
  void *key;
  size_t address_bytes, key_bytes;
  REQUIRE(!ucp_worker_get_address(worker, &address, &address_bytes) && address_bytes <= sizeof card.address);
  REQUIRE(!ucp_rkey_pack(context, region, &key, &key_bytes) && key_bytes <= sizeof card.key);
  memcpy(card.address, address, address_bytes);
  memcpy(card.key, key, key_bytes);
  exchange(&card, sizeof card);
  theirs = card.start;
  ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (ucp_address_t *)card.address};
  for (size_t index = 0; index < endpoints; index++)
    REQUIRE(!ucp_ep_create(worker, &peer, &peers[index]) && !ucp_ep_rkey_unpack(peers[index], card.key, &keys[index]));
}

// The next flush covers it.
static inline void forget(ucs_status_ptr_t request) {
  if (!request) return;
  REQUIRE(!UCS_PTR_IS_ERR(request));
  ucp_request_free(request);
}

static inline void progress(void) {
  if (!ucp_worker_progress(worker) && wake_descriptor >= 0 && !ucp_worker_arm(worker)) await_input(wake_descriptor);
}

static void flush(void) {
  ucs_status_ptr_t request = ucp_worker_flush_nbx(worker, &plain);
  while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) progress();
  REQUIRE(!UCS_PTR_IS_PTR(request) || !ucp_request_check_status(request));
  forget(request);
}

static inline void put(size_t peer, size_t at) {
  forget(ucp_put_nbx(peers[peer], own + at, size, theirs + at, keys[peer], size > 8 ? &registered : &plain));
}

static void send_word(uint64_t value) {
  static uint64_t word;
  word = value;
  forget(ucp_put_nbx(peers[0], &word, sizeof word, theirs, keys[0], &plain));
}

static uint64_t await_word(uint64_t old) {
  for (;; ucp_worker_progress(worker))
    for (int spins = is_tcp ? 1 : SPINS; spins; spins--) {
      uint64_t value = *(volatile uint64_t *)own;
      if (value != old) return value;
    }
}

static void ping_pong(void) {
  for (size_t index = 0; index < count; index++) {
    send_word(++counter);
    REQUIRE(await_word(counter - 1) == counter);
  }
}

static void put_round(void) {
  for (size_t index = 0; index < count; index++) put(0, index * stride);
  flush();
}

static void trip_round(void) {
  for (size_t index = 0; index < count; index++) put(0, index * stride), flush();
}

static void get_round(void) {
  const ucp_request_param_t *how = size > 8 ? &registered : &plain;
  for (size_t index = 0, at = 0; index < count; index++, at += stride)
    forget(ucp_get_nbx(peers[0], own + at, size, theirs + at, keys[0], how));
  flush();
}

static void add_round(void) {
  static const uint64_t one = 1;
  uint64_t olds[count];
  ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                             .datatype = ucp_dt_make_contig(sizeof one)};
  for (size_t index = 0; index < count; index++) {
    how.reply_buffer = &olds[index];
    forget(ucp_atomic_op_nbx(peers[0], UCP_ATOMIC_OP_ADD, &one, 1, theirs, keys[0], &how));
  }
  flush();
  for (size_t index = 0; index < count; index++) REQUIRE(olds[index] == counter++);
}

static void fence_round(void) {
  for (size_t index = 0; index < count; index += 2) {
    put(index / 2 % endpoints, index * stride);
    REQUIRE(!ucp_worker_fence(worker));
    put(index / 2 % endpoints, (index + 1) * stride);
  }
  flush();
}

static void serve(void) {
  while (recv(STDIN_FILENO, &(char){0}, 1, MSG_DONTWAIT | MSG_PEEK) < 0)
    for (int spins = 0; spins < SPINS; spins++) progress();
}

int main(int argc, char **argv) {
  read_arguments(argc, argv);
  connect_peers();
  if (leads) {
    flush();
    measure(is("latency") ? ping_pong : is("trip") ? trip_round : is_get() ? get_round : is("add") ? add_round : is("fence") ? fence_round : put_round, own);
    if (is("latency")) send_word(LAST_WORD), flush();
  } else {
    if (is("latency"))
      for (uint64_t next; (next = await_word(counter)) != LAST_WORD;) send_word(counter = next);
    serve();
  }
  exchange(&(char){0}, 1);
  printf("digest %" PRIu64 "\n", is("latency") || (is("add") && leads) ? counter : digest(own));
  // The kernel removes what UCX has shared, and neither side has to outlive the other's close.
  fflush(stdout);
  _exit(0);
}
