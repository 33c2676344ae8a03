// The library over sockets, with a host on the driver tcp: both roles, names, endings, and misuse.
#include "board.h"

#define LIMITS 8, 2, 2, 3

static _Alignas(TW_STORAGE_ALIGN) uint8_t storage[TW_STREAM_STORAGE_BYTES(LIMITS)];
static _Alignas(8) unsigned char memory[REGION_BYTES];
static tidewire_engine_t host;
static tw_region_t local;

static void boot(tw_config_t config) {
  CHECK(open_streams == 0);
  start(&config, storage, sizeof storage);
  TW(tw_register(engine, memory, sizeof memory, ALL_TW_RIGHTS, NULL, &local));
}

static tw_config_t usual(void) { return config_with((tw_limits_t)TW_LIMITS(LIMITS)); }

static void hang_up(tw_endpoint_t endpoint) {
  TW(tw_close(engine, endpoint));
  TW(tw_wait_closed(engine, endpoint, TIMEOUT_US));
}

static void firmware_calls_a_host_again_and_again(void) {
  boot(usual());
  for (unsigned round = 0; round < 3; round++) {
    tw_endpoint_t endpoint = call_host(host);
    exchange(host, endpoint, local, memory, round);
    hang_up(endpoint);
    CHECK(await_event(TW_EVENT_DISCONNECTED).code == TW_OK);
  }
}

static atomic_int imports;

static void *import_by_name(void *peer) {
  tidewire_remote_t remote;
  OK(tidewire_import_published(*(tidewire_peer_t *)peer, "memory", TIMEOUT_US, &remote));
  imports++;
  return NULL;
}

static void a_host_calls_firmware_and_finds_its_names(void) {
  struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
  CHECK(!bind(listener, (struct sockaddr *)&bound, sizeof bound) && !listen(listener, 8));
  CHECK(!getsockname(listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}));
  boot(usual());
  tw_socket_t socket = {{[10] = 0xff, 0xff, 127, 0, 0, 1}, ntohs(bound.sin_port)};
  char address[TW_ADDRESS_BYTES];
  TW_GIVES(ERROR_TOO_SMALL, tw_address(engine, &socket, address, 20));
  TW(tw_address(engine, &socket, address, sizeof address));

  tidewire_peer_t peer;
  char *digit = &address[strlen(address) - 1], right = *digit;
  *digit = right == '0' ? '1' : '0';
  OK(tidewire_connect(host, address, &peer));
  UNTIL(tidewire_wait_connected(peer, 0) != TIDEWIRE_ERROR_TIMED_OUT);
  GIVES(ERROR_TOKEN, tidewire_wait_connected(peer, 0));
  *digit = right;

  pthread_t importer;
  OK(tidewire_connect(host, address, &peer));
  tw_endpoint_t endpoint = await_event(TW_EVENT_CONNECTED).endpoint;
  TW(tw_publish(engine, "memory", local));
  CHECK(!pthread_create(&importer, NULL, import_by_name, &peer));
  UNTIL(imports == 1);
  CHECK(!pthread_join(importer, NULL));
  exchange(host, endpoint, local, memory, 7);

  OK(tidewire_close(peer));
  TW(tw_wait_closed(engine, endpoint, TIMEOUT_US));
  CHECK(!close(listener));
  listener = -1;
}

static void names_are_taken_once_and_go_with_their_regions(void) {
  boot(usual());
  tw_region_t other;
  TW(tw_register(engine, memory, 8, 0, NULL, &other));
  TW(tw_publish(engine, "one", local));
  TW(tw_publish(engine, "one", local));
  TW_GIVES(ERROR_INVALID, tw_publish(engine, "one", other));
  TW_GIVES(ERROR_INVALID, tw_publish(engine, "", other));
  TW(tw_publish(engine, "two", local));
  TW(tw_publish(engine, "three", other));
  TW_GIVES(ERROR_INVALID, tw_publish(engine, "four", other));
  TW_SAYS("its limit `regions`");
  TW(tw_unpublish(engine, "two"));
  TW(tw_deregister(engine, local));
  TW_GIVES(ERROR_NOT_PUBLISHED, tw_unpublish(engine, "one"));
  TW_GIVES(ERROR_STALE, tw_publish(engine, "one", local));
  TW(tw_publish(engine, "one", other));
}

static void look_ups_and_refused_work_say_what_is_wrong(void) {
  boot(usual());
  tidewire_region_options_t options = granting(TIDEWIRE_RIGHT_WRITE);
  tidewire_region_t small;
  tw_remote_t remote;
  tw_request_t request;
  OK(tidewire_allocate(host, 4096, &options, &small));
  OK(tidewire_publish(host, "small", small));
  tw_endpoint_t endpoint = call_host(host);
  TW_GIVES(PENDING, tw_endpoint_status(engine, endpoint));
  TW_GIVES(ERROR_NOT_CONNECTED, tw_look_up(engine, endpoint, "small"));
  TW(tw_wait_connected(engine, endpoint, TIMEOUT_US));
  TW_GIVES(ERROR_INVALID, tw_lookup_result(engine, endpoint, &remote));

  // The second question replaces the first, whose answer is passed over.
  tw_code_t code;
  TW(tw_look_up(engine, endpoint, "small"));
  TW(tw_look_up(engine, endpoint, "absent"));
  UNTIL((code = tw_lookup_result(engine, endpoint, &remote)) != TW_PENDING);
  TW_GIVES(ERROR_NOT_PUBLISHED, code);

  unsigned char descriptor[4096];
  size_t length;
  OK(tidewire_region_descriptor(small, descriptor, sizeof descriptor, &length));
  TW_GIVES(ERROR_BAD_DESCRIPTOR, tw_import(engine, endpoint, descriptor, 10, &remote));
  TW(tw_import(engine, endpoint, descriptor, length, &remote));
  TW_GIVES(ERROR_OUT_OF_BOUNDS, tw_put(engine, local, 0, remote, 4090, 8, &request));
  TW_SAYS("8 bytes at offset 4090 do not fit the remote region of 4096 bytes");
  TW_GIVES(ERROR_MISSING_RIGHT, tw_get(engine, local, 0, remote, 0, 8, &request));
  TW_GIVES(ERROR_INVALID, tw_notify(engine, endpoint, memory, TW_NOTIFICATION_BYTES_MAX + 1, &request));

  // With no turn in between, the pieces beyond the window cannot have been posted.
  TW(tw_put(engine, local, 0, remote, 0, 4096, &request));
  TW(tw_cancel(engine, request));
  TW_GIVES(FAILED_CANCELLED, tw_wait(engine, request, TIMEOUT_US, NULL));
  TW_GIVES(ERROR_STALE, tw_test(engine, request, NULL));
  TW(tw_acknowledge(engine, endpoint));

  int taken = 0;
  while ((code = tw_put(engine, local, 0, remote, 0, 8, &request)) == TW_OK) taken++;
  CHECK(code == TW_ERROR_FULL && taken == 8 - 2);
  TW(tw_revoke(engine, endpoint));
  TW_GIVES(ERROR_CONNECT, tw_wait_closed(engine, endpoint, TIMEOUT_US));
  TW_SAYS("revoked");
}

static int32_t dial_nothing(void *context, const tw_socket_t *to) { return -1; }

static void a_failed_connection_names_its_cause(void) {
  tw_config_t config = usual();
  config.token = (const uint8_t *)"token", config.token_bytes = 5;
  boot(config);
  TW_GIVES(ERROR_TOKEN, tw_wait_connected(engine, call_host(host), TIMEOUT_US));
  TW_SAYS("this side has a token, and the peer has none");

  tw_endpoint_t endpoint;
  TW_GIVES(ERROR_INVALID, tw_connect(engine, "tw1://localhost:7", &endpoint));
  TW_SAYS("tw1://IP:PORT/ID/SECRET");
  TW_GIVES(ERROR_INVALID, tw_connect(engine, "tw1://127.0.0.1:7/ab", &endpoint));
  TW_SAYS("the id after its port");
  TW_GIVES(ERROR_INVALID, tw_connect(engine, "\xff", &endpoint));

  endpoint = call_host(host);
  TW(tw_abort(engine, endpoint));
  TW_GIVES(ERROR_CONNECT, tw_wait_closed(engine, endpoint, TIMEOUT_US));

  config.platform.dial = dial_nothing;
  boot(config);
  TW_GIVES(ERROR_CONNECT, tw_wait_connected(engine, call_host(host), TIMEOUT_US));
  TW_SAYS("cannot be reached");
}

static void refuses(tw_code_t code, const char *cause, const tw_config_t *config, void *at, size_t bytes) {
  char why[256];
  CHECK(tw_start(config, at, bytes, &engine, why, sizeof why) == code);
  CHECK(!engine && strstr(why, cause));
}

static void a_bad_start_names_its_cause(void) {
  tw_config_t config = usual();
  refuses(TW_ERROR_NULL, "`config`", NULL, storage, sizeof storage);
  refuses(TW_ERROR_NULL, "`storage`", &config, NULL, sizeof storage);
  refuses(TW_ERROR_MISALIGNED, "TW_STORAGE_ALIGN", &config, storage + 8, sizeof storage);
  refuses(TW_ERROR_TOO_SMALL, "TW_STREAM_STORAGE_BYTES", &config, storage, sizeof storage - 1);
  refuses(TW_ERROR_INVALID, "address space", &config, storage, SIZE_MAX);
  config.limits.window = 3;
  refuses(TW_ERROR_INVALID, "window is a power of two", &config, storage, sizeof storage);
  config = usual(), config.token_bytes = 1;
  refuses(TW_ERROR_NULL, "`token`", &config, storage, sizeof storage);
  config = usual(), config.platform.fill_random = NULL;
  refuses(TW_ERROR_NULL, "`fill_random`", &config, storage, sizeof storage);
  config = usual(), config.mlx5 = &(tw_mlx5_t){0};
  refuses(TW_ERROR_NULL, "`create`", &config, storage, sizeof storage);

  char why[5];
  CHECK(tw_start(NULL, NULL, 0, NULL, NULL, 0) == TW_ERROR_NULL);
  CHECK(tw_start(NULL, NULL, 0, &engine, why, sizeof why) == TW_ERROR_NULL && !strcmp(why, "`con"));
}

// Each engine gets just the bytes that the macro gives, and the sanitizer guards their end.
static void the_macro_gives_enough_storage_for_any_limits(void) {
  for (uint32_t n = 0; n < 256; n++) {
    tw_limits_t limits = {3 + n % 61, 1 + n % 5, 1 + n % 7, n % 11, 1 << n % 10, 1 << n % 9, 1 << n % 4};
    size_t bytes = TW_STREAM_STORAGE_BYTES(limits.requests, limits.endpoints, limits.lanes, limits.regions,
                                           limits.lane_depth, limits.window, limits.notifications);
    tw_config_t config = config_with(limits);
    void *exact;
    CHECK(!posix_memalign(&exact, TW_STORAGE_ALIGN, bytes));
    refuses(TW_ERROR_TOO_SMALL, "smaller", &config, exact, bytes - 1);
    start(&config, exact, bytes);
    TW(tw_progress(engine, 0, NULL));
    free(exact);
  }
  engine = NULL;
}

static int reentries;

static uint64_t reenter(void *context) {
  TW_GIVES(ERROR_BUSY, tw_progress(engine, 1, NULL));
  TW_SAYS("a callback has called its engine");
  return reentries++;
}

static void bad_pointers_and_calls_from_callbacks_are_refused(void) {
  tw_config_t config = usual();
  config.platform.now_us = reenter;
  boot(config);
  TW(tw_progress(engine, 1, NULL));
  CHECK(reentries > 0);

  tw_endpoint_t endpoint = {0};
  uint64_t deadline_us[2];
  TW_GIVES(ERROR_NULL, tw_connect(engine, NULL, &endpoint));
  TW_GIVES(ERROR_NULL, tw_connect(engine, "127.0.0.1:7", NULL));
  TW_GIVES(ERROR_NULL, tw_register(engine, NULL, 8, 0, NULL, &local));
  TW_GIVES(ERROR_INVALID, tw_register(engine, memory, 8, 8, NULL, &local));
  TW_GIVES(ERROR_UNSUPPORTED, tw_register(engine, memory, 8, 0, &(tw_keys_t){0}, &local));
  TW_GIVES(ERROR_TOO_SMALL, tw_describe(engine, local, memory, 10, &(size_t){0}));
  TW_GIVES(ERROR_STALE, tw_fence(engine, endpoint));
  TW_GIVES(ERROR_STALE, tw_endpoint_status(engine, (tw_endpoint_t){UINT64_MAX}));
  TW_GIVES(ERROR_MISALIGNED, tw_deadline_us(engine, (void *)((char *)deadline_us + 1)));
  TW(tw_deadline_us(engine, deadline_us));
  CHECK(*deadline_us == UINT64_MAX);
  TW_GIVES(PENDING, tw_arm(engine));

  memset(storage, 0, sizeof storage);
  TW_GIVES(ERROR_INVALID, tw_progress(engine, 1, NULL));
  TW_SAYS("has not been started");
  engine = NULL;
  TW_GIVES(ERROR_NULL, tw_progress(engine, 1, NULL));
}

int main(void) {
  OK(tidewire_engine_new(NULL, &host));
  RUN(firmware_calls_a_host_again_and_again);
  RUN(a_host_calls_firmware_and_finds_its_names);
  RUN(names_are_taken_once_and_go_with_their_regions);
  RUN(look_ups_and_refused_work_say_what_is_wrong);
  RUN(a_failed_connection_names_its_cause);
  RUN(a_bad_start_names_its_cause);
  RUN(the_macro_gives_enough_storage_for_any_limits);
  RUN(bad_pointers_and_calls_from_callbacks_are_refused);
  OK(tidewire_engine_free(host));
}
