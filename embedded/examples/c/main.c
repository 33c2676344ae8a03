// Firmware that calls a host over two serial ports. It gets a block of the host's memory, raises
// each byte by 1, and puts the block back. A flag and a notification follow, each behind a fence.

#include "board.h"
#include "tidewire_embedded.h"

// 16 requests, 1 endpoint, 1 lane and 2 regions.
#define LIMITS 16, 1, 1, 2
#define TIMEOUT_US 600000000
#define BLOCK_BYTES 1500

static _Alignas(TW_STORAGE_ALIGN) uint8_t storage[TW_STREAM_STORAGE_BYTES(LIMITS)];
static tw_engine_t *engine;
static char text[256];

static struct {
  uint8_t block[BLOCK_BYTES];
  char flag[8];
} memory = {.flag = {'c', 'o', 'm', 'p', 'l', 'e', 't', 'e'}};

static uint64_t now_us(void *context) { return board_now_us(); }

static void fill_random(void *context, uint8_t *bytes, size_t length) {
  board_random(bytes, length);
}

// Both serial ports are wired to the host. The control channel gets one, and the lane the other.
static int32_t dial(void *context, const tw_socket_t *listener) {
  static int32_t ports_used;
  return ports_used < 2 ? ports_used++ : -1;
}

static ptrdiff_t read_port(void *context, int32_t port, uint8_t *bytes, size_t capacity) {
  size_t count = 0;
  while (count < capacity && board_receive(port, &bytes[count])) count++;
  return count;
}

static ptrdiff_t write_port(void *context, int32_t port, const uint8_t *bytes, size_t length) {
  size_t count = 0;
  while (count < length && board_send(port, bytes[count])) count++;
  return count;
}

static const tw_config_t config = {
    .limits = TW_LIMITS(LIMITS),
    .platform = {.now_us = now_us, .fill_random = fill_random,
                 .dial = dial, .read = read_port, .write = write_port},
    .timeout_us = TIMEOUT_US,
};

static void check(tw_code_t code) {
  if (code != TW_OK) board_exit(1, tw_error_text(engine, text, sizeof text));
}

int main(void) {
  if (tw_start(&config, storage, sizeof storage, &engine, text, sizeof text)) board_exit(1, text);

  tw_endpoint_t host;
  tw_remote_t mailbox;
  tw_region_t local;
  tw_request_t request;
  board_read_input(text, sizeof text);
  check(tw_connect(engine, text, &host));
  check(tw_import_published(engine, host, "mailbox", TIMEOUT_US, &mailbox));
  check(tw_register(engine, &memory, sizeof memory, 0, NULL, &local));

  check(tw_get(engine, local, 0, mailbox, 0, BLOCK_BYTES, &request));
  check(tw_wait(engine, request, TIMEOUT_US, NULL));
  for (size_t index = 0; index < BLOCK_BYTES; index++) memory.block[index]++;

  // None of these calls waits. The host never sees the flag before the block.
  check(tw_put(engine, local, 0, mailbox, BLOCK_BYTES, BLOCK_BYTES, NULL));
  check(tw_fence(engine, host));
  check(tw_put(engine, local, BLOCK_BYTES, mailbox, 2 * BLOCK_BYTES, sizeof memory.flag, NULL));
  check(tw_fence(engine, host));
  check(tw_notify(engine, host, "done", 4, &request));
  check(tw_wait(engine, request, TIMEOUT_US, NULL));

  check(tw_close(engine, host));
  check(tw_wait_closed(engine, host, TIMEOUT_US));
  board_exit(0, "all work has reached the host");
}
