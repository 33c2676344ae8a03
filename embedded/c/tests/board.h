// What the C tests share: a platform on this machine's loopback sockets, and checks. Their peer is an engine of
// libtidewire in the same process, for which they use that library's test helpers.
#define _DEFAULT_SOURCE
#include "../../../host/c/tests/common.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/random.h>
#include <tidewire_embedded.h>
#include <unistd.h>

// Lines appear as they are printed, also when a later check ends the program.
__attribute__((constructor)) static void print_by_line(void) { setlinebuf(stdout); }

#define TW_GIVES(code, call) tw_expect(__FILE__, __LINE__, #call, TW_##code, call)
#define TW(call) TW_GIVES(OK, call)
#define TW_SAYS(part) CHECK(strstr(last_error(), part))
// Takes turns of one unit until the condition holds.
#define UNTIL(condition) for (uint64_t since_us = now_us(NULL); !(condition); turn(since_us))
#define ALL_TW_RIGHTS (TW_RIGHT_READ | TW_RIGHT_WRITE | TW_RIGHT_ATOMIC)
#define TIMEOUT_US 300000000

static tw_engine_t *engine;
static int listener = -1, open_streams;

static inline const char *last_error(void) {
  static char text[256];
  return tw_error_text(engine, text, sizeof text);
}

static inline void tw_expect(const char *file, int line, const char *what, int wanted, int got) {
  if (got != wanted) fprintf(stderr, "the firmware says: %s\n", last_error());
  expect(file, line, what, wanted, got);
}

static uint64_t now_us(void *context) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

static void fill_random(void *context, uint8_t *bytes, size_t length) {
  CHECK(getrandom(bytes, length, 0) == (ssize_t)length);
}

static int32_t adopt(int stream) {
  if (stream < 0) return -1;
  CHECK(!setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
  open_streams++;
  return stream;
}

static int32_t dial_socket(void *context, const tw_socket_t *to) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(to->port)};
  memcpy(&address.sin_addr, &to->ip[12], 4);
  CHECK(address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
  int stream = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(!connect(stream, (struct sockaddr *)&address, sizeof address));
  return adopt(stream);
}

static int32_t accept_socket(void *context) {
  return listener < 0 ? -1 : adopt(accept(listener, NULL, NULL));
}

static ptrdiff_t moved(ssize_t count) { return count > 0 ? count : count < 0 && errno == EAGAIN ? 0 : -1; }

static ptrdiff_t read_socket(void *context, int32_t stream, uint8_t *bytes, size_t capacity) {
  return moved(recv(stream, bytes, capacity, MSG_DONTWAIT));
}

static ptrdiff_t write_socket(void *context, int32_t stream, const uint8_t *bytes, size_t length) {
  return moved(send(stream, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL));
}

static void close_socket(void *context, int32_t stream) {
  CHECK(!close(stream));
  open_streams--;
}

static void pause_briefly(void *context) { nap(); }

static inline tw_config_t config_with(tw_limits_t limits) {
  tw_platform_t platform = {NULL,        now_us,       fill_random,  dial_socket,  accept_socket,
                            read_socket, write_socket, close_socket, pause_briefly};
  return (tw_config_t){.limits = limits, .platform = platform, .timeout_us = TIMEOUT_US};
}

static inline void start(const tw_config_t *config, void *storage, size_t bytes) {
  char why[256] = "";
  memset(storage, 0xa5, bytes);
  if (tw_start(config, storage, bytes, &engine, why, sizeof why) != TW_OK) fprintf(stderr, "%s\n", why);
  CHECK(engine);
}

static inline void turn(uint64_t since_us) {
  bool is_idle;
  TW(tw_progress(engine, 1, &is_idle));
  if (is_idle) nap();
  CHECK(now_us(NULL) - since_us < TIMEOUT_US);
}

static inline tw_endpoint_t call_host(tidewire_engine_t host) {
  char address[TIDEWIRE_ADDRESS_BYTES_MAX];
  tw_endpoint_t endpoint;
  OK(tidewire_engine_address(host, address, sizeof address, NULL));
  TW(tw_connect(engine, address, &endpoint));
  return endpoint;
}

static inline tw_event_t await_event(tw_event_kind_t kind) {
  tw_event_t event;
  UNTIL(tw_next_event(engine, &event) == TW_OK && event.kind == kind);
  return event;
}

static inline void flush_firmware(tw_endpoint_t endpoint) {
  tw_request_t request;
  TW(tw_flush(engine, endpoint, &request));
  TW(tw_wait(engine, request, TIMEOUT_US, NULL));
}

// Lets the firmware serve a request of the host, until that has succeeded.
static inline void serve(tidewire_request_t request) {
  UNTIL(tidewire_request_result(request, NULL) != TIDEWIRE_PENDING);
  OK(finish(request, NULL));
}

static inline void fill(unsigned char *bytes, size_t length, unsigned seed) {
  for (size_t index = 0; index < length; index++) bytes[index] = (index * 7 + seed) % 251;
}

// The firmware puts, gets and applies atomics at the host, and the host puts to the firmware. Each side's notification
// follows a fence, and must find the bytes there. `local` is `memory`, which has REGION_BYTES and all rights.
static inline void exchange(tidewire_engine_t host, tw_endpoint_t endpoint, tw_region_t local, unsigned char *memory,
                            unsigned seed) {
  enum { HALF = REGION_BYTES / 2 };
  tidewire_region_options_t options = granting(ALL_RIGHTS);
  tidewire_region_t target;
  tw_remote_t remote;
  OK(tidewire_allocate(host, REGION_BYTES, &options, &target));
  OK(tidewire_publish(host, "target", target));
  TW(tw_import_published(engine, endpoint, "target", TIMEOUT_US, &remote));

  tw_request_t request;
  tidewire_notification_t heard = TIDEWIRE_INIT(tidewire_notification_t);
  fill(memory, HALF, seed);
  TW(tw_put(engine, local, 0, remote, 0, HALF, NULL));
  TW(tw_fence(engine, endpoint));
  TW(tw_fetch_add(engine, remote, HALF, 5, NULL));
  TW(tw_fence(engine, endpoint));
  TW(tw_notify(engine, endpoint, "there", 5, &request));
  UNTIL(tidewire_wait_notification(host, 0, &heard) == TIDEWIRE_OK);
  CHECK(heard.length == 5 && !memcmp(heard.bytes, "there", 5));
  CHECK(!memcmp(memory_of(target), memory, HALF) && *(uint64_t *)&memory_of(target)[HALF] == 5);
  UNTIL(tw_test(engine, request, NULL) == TW_OK);

  uint64_t found;
  tw_completion_t completion;
  TW(tw_compare_swap(engine, remote, HALF, 5, 9, &request));
  TW(tw_wait(engine, request, TIMEOUT_US, &found));
  TW(tw_get(engine, local, HALF, remote, 8, HALF, &request));
  UNTIL(tw_next_completion(engine, &completion) == TW_OK);
  CHECK(completion.request.bits == request.bits && completion.code == TW_OK && found == 5);
  CHECK(!memcmp(&memory[HALF], &memory[8], HALF - 8) && *(uint64_t *)&memory[REGION_BYTES - 8] == 9);

  uint8_t descriptor[TW_DESCRIPTOR_BYTES], note[TW_NOTIFICATION_BYTES_MAX];
  size_t length;
  tidewire_remote_t firmware;
  tidewire_request_t put, notify;
  tw_notification_t notification;
  TW(tw_describe(engine, local, descriptor, sizeof descriptor, &length));
  OK(tidewire_import(heard.peer, descriptor, length, &firmware));
  fill(memory_of(target), REGION_BYTES, seed + 1);
  fill(note, sizeof note, seed + 2);
  OK(tidewire_put(heard.peer, range(target, 0, REGION_BYTES), place(firmware, 0), &put));
  OK(tidewire_fence(heard.peer));
  OK(tidewire_notify(heard.peer, note, sizeof note, &notify));
  UNTIL(tw_next_notification(engine, &notification) == TW_OK);
  CHECK(notification.endpoint.bits == endpoint.bits && notification.length == sizeof note);
  CHECK(!memcmp(notification.bytes, note, sizeof note) && !memcmp(memory, memory_of(target), REGION_BYTES));
  serve(put);
  serve(notify);

  flush_firmware(endpoint);
  TW(tw_release(engine, remote));
  OK(tidewire_unpublish(host, "target", NULL));
}
