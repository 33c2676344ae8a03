// Makes the calls of the model test through the C library. host/tidewire/tests/sequences/player.rs has the protocol.
#include "common.h"
#include <inttypes.h>

#define OBJECTS_MAX 1024
#define NUMBERS_MAX 64
#define TASK_NUMBERS 6

static struct {
  tidewire_engine_t engines[OBJECTS_MAX];
  tidewire_region_t regions[OBJECTS_MAX];
  char *descriptors[OBJECTS_MAX];
  tidewire_peer_t peers[OBJECTS_MAX];
  tidewire_remote_t remotes[OBJECTS_MAX];
  // Work has a request or a batch, and the other is null.
  tidewire_request_t requests[OBJECTS_MAX];
  tidewire_batch_t batches[OBJECTS_MAX];
} all;

static unsigned char bytes[1 << 20];

// The numbers of the reply.
static uint64_t values[2 + 256];
static size_t value_count;

#define IS(name) (strcmp(verb, name) == 0)
#define TRY(call)                        \
  do {                                   \
    tidewire_code_t tried = call;        \
    if (tried != TIDEWIRE_OK) return tried; \
  } while (0)
#define NAME(prefix, name) \
  case TIDEWIRE_##prefix##name: return #name;

// The name of a code's outcome, or else the text of the error.
static const char *outcome(tidewire_code_t code) {
  switch (code) {
    case TIDEWIRE_OK: return "OK";
    NAME(, PENDING) NAME(ERROR_, FULL) NAME(ERROR_, STALE) NAME(ERROR_, BUSY) NAME(ERROR_, NOT_CONNECTED)
    NAME(ERROR_, OUT_OF_BOUNDS) NAME(ERROR_, MISSING_RIGHT) NAME(ERROR_, FOREIGN_DESCRIPTOR)
    NAME(ERROR_, SHUT_DOWN) NAME(ERROR_, STILL_MAPPED) NAME(FAILED_, CANCELLED) NAME(FAILED_, WRONG_KEY)
    NAME(FAILED_, FENCE_BROKEN) NAME(FAILED_, INDETERMINATE) NAME(FAILED_, DISCONNECTED)
    NAME(FAILED_, REVOKED) NAME(FAILED_, DEVICE)
    default: return tidewire_last_error();
  }
}

static void reply_distinct(size_t length) {
  bool is_there[256] = {0};
  for (size_t at = 0; at < length; at++) is_there[bytes[at]] = true;
  for (unsigned byte = 0; byte < 256; byte++)
    if (is_there[byte]) values[value_count++] = byte;
}

static const void *filled(uint64_t byte, uint64_t length) {
  CHECK(length <= sizeof bytes);
  return memset(bytes, (int)byte, length);
}

static tidewire_code_t start_engine(const uint64_t *n, char *word) {
  tidewire_setting_t settings[NUMBERS_MAX];
  tidewire_engine_options_t options = TIDEWIRE_INIT(tidewire_engine_options_t);
  options.threads = n[1], options.settings = settings;
  for (; word; word = strtok(NULL, " \n")) {
    char *equals = strchr(word, '=');
    *equals = 0;
    settings[options.setting_count++] = (tidewire_setting_t){word, equals + 1};
  }
  return tidewire_engine_new(&options, &all.engines[n[0]]);
}

static tidewire_code_t allocate(const uint64_t *n) {
  char text[8192];
  tidewire_region_options_t options = granting((uint32_t)n[3]);
  if (n[4] == 1) options.flags = TIDEWIRE_REGION_REVOCABLE;
  if (n[4] == 2) options.pinning = TIDEWIRE_PINNING_NEVER;
  TRY(tidewire_allocate(all.engines[n[1]], n[2], &options, &all.regions[n[0]]));
  TRY(tidewire_region_descriptor_text(all.regions[n[0]], text, sizeof text, NULL));
  all.descriptors[n[0]] = strdup(text);
  return TIDEWIRE_OK;
}

static tidewire_code_t connect_engines(const uint64_t *n) {
  all.peers[n[0]] = dial(all.engines[n[2]], all.engines[n[3]]);
  TRY(tidewire_wait_connected(all.peers[n[0]], PATIENCE_US));
  CHECK(next_event(all.engines[n[2]], TIDEWIRE_EVENT_CONNECTED).peer.id == all.peers[n[0]].id);
  all.peers[n[1]] = next_event(all.engines[n[3]], TIDEWIRE_EVENT_CONNECTED).peer;
  return TIDEWIRE_OK;
}

// `n` has a transfer's region, offset, remote, offset and length.
static tidewire_range_t local(const uint64_t *n) { return range(all.regions[n[0]], n[1], n[4]); }
static tidewire_place_t remote(const uint64_t *n) { return place(all.remotes[n[2]], n[3]); }

static tidewire_code_t submit_batch(const uint64_t *n, size_t count) {
  tidewire_task_t tasks[NUMBERS_MAX / TASK_NUMBERS];
  size_t task_count = 0;
  for (const uint64_t *task = n + 5; task < n + count; task += TASK_NUMBERS) {
    uint32_t kind = task[0] ? TIDEWIRE_TASK_PUT : TIDEWIRE_TASK_GET;
    tasks[task_count++] = (tidewire_task_t){kind, local(task + 1), remote(task + 1), NULL};
  }
  tidewire_batch_options_t options = TIDEWIRE_INIT(tidewire_batch_options_t);
  options.priority = (uint32_t)n[2];
  if (n[4]) options.notification = filled(n[3], n[4]), options.notification_bytes = n[4];
  return tidewire_submit_batch(all.peers[n[1]], tasks, task_count, &options, &all.batches[n[0]]);
}

static tidewire_code_t result(uint64_t work, bool blocks) {
  tidewire_request_t request = all.requests[work];
  tidewire_batch_t batch = all.batches[work];
  tidewire_status_t status = {0};
  if (request.id && blocks) status.result = tidewire_request_wait(request, PATIENCE_US, &status.bytes);
  else if (request.id) status.result = tidewire_request_result(request, &status.bytes);
  else if (blocks) status.result = tidewire_batch_wait(batch, PATIENCE_US, &status.bytes);
  else TRY(tidewire_batch_status(batch, &status));
  if (status.result == TIDEWIRE_OK) values[value_count++] = status.bytes;
  return status.result;
}

static tidewire_code_t task_result(const uint64_t *n) {
  tidewire_status_t status;
  TRY(tidewire_task_status(all.batches[n[0]], n[1], &status));
  values[value_count++] = status.bytes;
  return status.result;
}

static tidewire_code_t take_notification(tidewire_engine_t engine, bool blocks) {
  tidewire_peer_t sender;
  size_t length, peer = 0;
  tidewire_code_t code =
      tidewire_wait_notification_into(engine, blocks ? PATIENCE_US : 0, &sender, bytes, sizeof bytes, &length);
  if (code != TIDEWIRE_OK) return code == TIDEWIRE_ERROR_TIMED_OUT && !blocks ? TIDEWIRE_PENDING : code;
  while (peer < OBJECTS_MAX && all.peers[peer].id != sender.id) peer++;
  values[value_count++] = peer;
  values[value_count++] = length;
  reply_distinct(length);
  return TIDEWIRE_OK;
}

static tidewire_code_t read_region(const uint64_t *n) {
  CHECK(n[2] <= sizeof bytes);
  TRY(tidewire_region_read(all.regions[n[0]], n[1], bytes, n[2]));
  reply_distinct(n[2]);
  return TIDEWIRE_OK;
}

// Freeing an engine frees its handles, which the sanitizer's search for leaks then checks.
static tidewire_code_t reset(void) {
  for (size_t at = 0; at < OBJECTS_MAX; at++) {
    if (all.engines[at].id) TRY(tidewire_engine_free(all.engines[at]));
    free(all.descriptors[at]);
  }
  memset(&all, 0, sizeof all);
  return TIDEWIRE_OK;
}

static tidewire_code_t start_work(const char *verb, const uint64_t *n, size_t count) {
  tidewire_peer_t peer = all.peers[n[1]];
  tidewire_request_t *request = &all.requests[n[0]];
  if (IS("put")) return tidewire_put(peer, local(n + 2), remote(n + 2), request);
  if (IS("get")) return tidewire_get(peer, local(n + 2), remote(n + 2), request);
  if (IS("put_silent")) return tidewire_put_silent(peer, local(n + 2), remote(n + 2));
  if (IS("get_silent")) return tidewire_get_silent(peer, local(n + 2), remote(n + 2));
  if (IS("fetch_add")) return tidewire_fetch_add(peer, place(all.remotes[n[2]], 0), n[3], request);
  if (IS("compare_swap")) return tidewire_compare_swap(peer, place(all.remotes[n[2]], 0), n[3], n[4], request);
  if (IS("notify")) return tidewire_notify(peer, filled(n[2], n[3]), n[3], request);
  if (IS("flush")) return tidewire_flush(peer, request);
  CHECK(IS("batch"));
  return submit_batch(n, count);
}

static tidewire_code_t call(const char *verb, const uint64_t *n, size_t count) {
  uint64_t id = n[0];
  CHECK(id < OBJECTS_MAX);
  tidewire_request_t request = all.requests[id];
  tidewire_batch_t batch = all.batches[id];
  if (IS("allocate")) return allocate(n);
  if (IS("write")) return tidewire_region_write(all.regions[id], n[1], filled(n[3], n[2]), n[2]);
  if (IS("read")) return read_region(n);
  if (IS("word")) return tidewire_region_read(all.regions[id], 0, &values[value_count++], 8);
  if (IS("connect")) return connect_engines(n);
  if (IS("import")) return tidewire_import_text(all.peers[n[1]], all.descriptors[n[2]], &all.remotes[id]);
  if (IS("release")) return tidewire_release(all.remotes[id]);
  if (IS("poll") || IS("wait")) return result(id, IS("wait"));
  if (IS("task")) return task_result(n);
  if (IS("cancel")) return request.id ? tidewire_request_cancel(request) : tidewire_batch_cancel(batch);
  if (IS("cancel_task")) return tidewire_task_cancel(batch, n[1]);
  if (IS("drop")) return request.id ? tidewire_request_free(request) : tidewire_batch_free(batch);
  if (IS("detach")) return request.id ? tidewire_request_detach(request) : tidewire_batch_detach(batch);
  if (IS("notification")) return take_notification(all.engines[id], n[1]);
  if (IS("fence")) return tidewire_fence(all.peers[id]);
  if (IS("acknowledge")) return tidewire_acknowledge(all.peers[id]);
  if (IS("close")) return tidewire_close(all.peers[id]);
  if (IS("wait_closed")) return tidewire_wait_closed(all.peers[id], PATIENCE_US);
  if (IS("abort")) return tidewire_abort(all.peers[id]);
  if (IS("revoke")) return tidewire_revoke(all.peers[id]);
  if (IS("replace_lane")) return tidewire_replace_lane(all.peers[id], 0);
  if (IS("deregister")) return tidewire_deregister(all.regions[id]);
  if (IS("drop_region")) return tidewire_region_free(all.regions[id]);
  if (IS("shutdown")) return tidewire_engine_shutdown(all.engines[id]);
  if (IS("reset")) return reset();
  return start_work(verb, n, count);
}

int main(void) {
  char line[2048];
  while (fgets(line, sizeof line, stdin)) {
    uint64_t numbers[NUMBERS_MAX] = {0};
    size_t count = 0;
    char *verb = strtok(line, " \n"), *word;
    while ((word = strtok(NULL, " \n")) && !strchr(word, '=')) {
      CHECK(count < NUMBERS_MAX);
      numbers[count++] = strtoull(word, NULL, 10);
    }
    value_count = 0;
    fputs(outcome(IS("engine") ? start_engine(numbers, word) : call(verb, numbers, count)), stdout);
    for (size_t at = 0; at < value_count; at++) printf(" %" PRIu64, values[at]);
    putchar('\n');
    fflush(stdout);
  }
  return 0;
}
