// Makes 8-byte puts through libtidewire, one at a time, with tcp open beside mlx5, and prints how many.
// Only measured_rounds is counted, less the model's step within it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tidewire.h>

#define PUTS 25600
#define TIMEOUT_US 60000000
#define WORD "tidewire"

static void require(bool holds, const char *what) {
  if (!holds) {
    fprintf(stderr, "c-cost: %s\n", what);
    exit(1);
  }
}

static void check(tidewire_code_t code) {
  if (code != TIDEWIRE_OK) require(false, tidewire_last_error());
}

static void *preloaded(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  require(function, "this runs under tests/lib/with-nic-model, with hold.c preloaded");
  return function;
}

__attribute__((noinline)) void measured_rounds(uint64_t (*step)(void), tidewire_peer_t peer,
                                               tidewire_range_t from, tidewire_place_t to) {
  for (int put = 0; put < PUTS; put++) {
    tidewire_request_t request;
    check(tidewire_put(peer, from, to, &request));
    require(step() == 1, "a put was not posted at once, or there was other work");
    check(tidewire_request_wait(request, TIMEOUT_US, NULL));
    check(tidewire_request_free(request));
  }
}

int main(void) {
  tidewire_engine_options_t options = TIDEWIRE_INIT(tidewire_engine_options_t);
  options.settings = &(tidewire_setting_t){"drivers", "mlx5,tcp"};
  options.setting_count = 1;
  tidewire_engine_t engine;
  check(tidewire_engine_new(&options, &engine));

  tidewire_region_options_t writable = TIDEWIRE_INIT(tidewire_region_options_t);
  writable.rights = TIDEWIRE_RIGHT_WRITE;
  tidewire_region_t source, target;
  check(tidewire_allocate(engine, 8, NULL, &source));
  check(tidewire_allocate(engine, 4096, &writable, &target));
  check(tidewire_region_write(source, 0, WORD, 8));
  check(tidewire_publish(engine, "target", target));

  char address[TIDEWIRE_ADDRESS_BYTES_MAX];
  tidewire_peer_t peer;
  tidewire_remote_t remote;
  tidewire_peer_info_t info = TIDEWIRE_INIT(tidewire_peer_info_t);
  check(tidewire_engine_address(engine, address, sizeof address, NULL));
  check(tidewire_connect(engine, address, &peer));
  check(tidewire_import_published(peer, "target", TIMEOUT_US, &remote));
  check(tidewire_peer_info(peer, &info));
  require(strcmp(info.driver, "mlx5") == 0, "the peer is not reached through mlx5");

  void (*hold)(void) = preloaded("hold_progress_thread"), (*pause)(void) = preloaded("nic_model_pause");
  hold();
  pause();
  measured_rounds(preloaded("nic_model_step"), peer, (tidewire_range_t){source, 0, 8},
                  (tidewire_place_t){remote, 0});

  char arrived[8];
  check(tidewire_region_read(target, 0, arrived, 8));
  require(memcmp(arrived, WORD, 8) == 0, "the word has not arrived");
  printf("%d\n", PUTS);  // Freeing the engine would wait for the thread that is held.
}
