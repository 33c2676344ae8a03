// A client process cancels one put, writes into a server process's memory, and tells it so.
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tidewire.h>
#include <unistd.h>

#define TIMEOUT_US 30000000

static void check(tidewire_code_t code) {
  if (code != TIDEWIRE_OK) {
    fprintf(stderr, "%s: %s\n", tidewire_code_message(code), tidewire_last_error());
    exit(1);
  }
}

static void server(int to_client) {
  tidewire_engine_t engine;
  check(tidewire_engine_new(NULL, &engine));

  tidewire_region_options_t options = TIDEWIRE_INIT(tidewire_region_options_t);
  options.rights = TIDEWIRE_RIGHT_WRITE;
  tidewire_region_t inbox;
  check(tidewire_allocate(engine, 64, &options, &inbox));
  check(tidewire_publish(engine, "inbox", inbox));

  char address[TIDEWIRE_ADDRESS_BYTES_MAX] = "";
  check(tidewire_engine_address(engine, address, sizeof address, NULL));
  if (write(to_client, address, sizeof address) < 0) exit(1);

  tidewire_notification_t done = TIDEWIRE_INIT(tidewire_notification_t);
  check(tidewire_wait_notification(engine, TIMEOUT_US, &done));
  char text[64];
  check(tidewire_region_read(inbox, 0, text, sizeof text));
  printf("%.*s: %.64s\n", (int)done.length, (const char *)done.bytes, text);

  check(tidewire_wait_closed(done.peer, TIMEOUT_US));
  check(tidewire_engine_free(engine));  // and every handle that came from it
}

static void client(int from_server) {
  char address[TIDEWIRE_ADDRESS_BYTES_MAX];
  if (read(from_server, address, sizeof address) != sizeof address) exit(1);

  tidewire_engine_t engine;
  tidewire_peer_t peer;
  tidewire_remote_t inbox;
  check(tidewire_engine_new(NULL, &engine));
  check(tidewire_connect(engine, address, &peer));
  check(tidewire_import_published(peer, "inbox", TIMEOUT_US, &inbox));

  char text[] = "hello from another process";
  tidewire_region_t source;
  check(tidewire_register(engine, text, sizeof text, NULL, &source));

  tidewire_range_t from = {source, 0, sizeof text};
  tidewire_place_t to = {inbox, 0};
  tidewire_request_t request;
  check(tidewire_put(peer, from, to, &request));
  check(tidewire_request_cancel(request));
  tidewire_code_t ended = tidewire_request_wait(request, TIMEOUT_US, NULL);
  if (ended != TIDEWIRE_FAILED_CANCELLED) check(ended);  // it may have completed first
  check(tidewire_request_free(request));
  check(tidewire_acknowledge(peer));  // or work behind the next fence would fail

  tidewire_flow_t flow;
  tidewire_transfer_t words[] = {{0, 0, 5}, {5, 5, sizeof text - 5}};  // offset here, offset there, length
  check(tidewire_put_flow(peer, source, inbox, &flow));
  check(tidewire_flow_submit(flow, words, 2, TIMEOUT_US));
  check(tidewire_flow_free(flow));
  check(tidewire_fence(peer));  // the notification cannot overtake the puts
  check(tidewire_notify(peer, "done", 4, &request));
  check(tidewire_request_wait(request, TIMEOUT_US, NULL));
  check(tidewire_request_free(request));

  check(tidewire_close(peer));
  check(tidewire_wait_closed(peer, TIMEOUT_US));
  check(tidewire_engine_free(engine));
}

int main(void) {
  int ends[2], status;
  if (pipe(ends) != 0) return 1;
  pid_t child = fork();  // before any engine: its threads do not survive a fork
  if (child < 0) return 1;
  close(ends[child == 0]);
  if (child == 0) {
    client(ends[0]);
    return 0;
  }
  server(ends[1]);
  return waitpid(child, &status, 0) != child || status != 0;
}
