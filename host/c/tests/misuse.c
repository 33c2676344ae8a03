// Mistakes are errors, and the ABI holds.
#include "common.h"

// Structs without a `size` can never change, and in the others the last field so far must not move.
#if SIZE_MAX == UINT64_MAX
#define IS_AT(type, field, offset) _Static_assert(offsetof(tidewire_##type##_t, field) == offset, #type)
_Static_assert(sizeof(tidewire_task_t) == 56 && sizeof(tidewire_pair_t) == 40, "arrays");
_Static_assert(sizeof(tidewire_setting_t) == 16 && sizeof(tidewire_status_t) == 16, "values");
IS_AT(limits, slices, 88);
IS_AT(engine_options, version_max, 100);
IS_AT(region_options, context, 32);
IS_AT(copy_hooks, write, 16);
IS_AT(device_memory, hooks, 40);
IS_AT(block_list, remote, 72);
IS_AT(batch_options, notification_bytes, 32);
IS_AT(event, text, 32);
IS_AT(notification, bytes, 24);
IS_AT(engine_info, rails, 16);
IS_AT(rail_info, reason, 104);
IS_AT(region_info, is_pinned, 32);
IS_AT(peer_info, reason, 48);
IS_AT(engine_counters, task_bytes_peak, 112);
IS_AT(rail_counters, posted_bytes_peak, 48);
IS_AT(peer_counters, slices_peak, 56);
IS_AT(batch_timings, total_us, 16);
#endif

// Gives `id` to every call, as each kind of handle.
static void every_call_refuses(tidewire_code_t code, uint64_t id) {
  tidewire_engine_t engine = {id};
  tidewire_region_t region = {id}, new_region;
  tidewire_peer_t peer = {id}, new_peer;
  tidewire_remote_t remote = {id}, new_remote;
  tidewire_request_t request = {id}, new_request;
  tidewire_batch_t batch = {id}, new_batch;
  tidewire_flow_t flow = {id}, new_flow;
  tidewire_range_t some = range(region, 0, 1);
  tidewire_place_t there = place(remote, 0);
  tidewire_copy_hooks_t hooks = {sizeof hooks, vault_read, vault_write};
  tidewire_device_memory_t device = TIDEWIRE_INIT(tidewire_device_memory_t);
  tidewire_status_t status;
  char text[128];
  tidewire_code_t codes[] = {
      tidewire_engine_shutdown(engine),
      tidewire_engine_free(engine),
      tidewire_engine_address(engine, text, sizeof text, NULL),
      tidewire_allocate(engine, 1, NULL, &new_region),
      tidewire_register(engine, text, 1, NULL, &new_region),
      tidewire_register_hooks(engine, &hooks, 1, NULL, &new_region),
      tidewire_register_device(engine, &device, NULL, &new_region),
      tidewire_register_dma_buf(engine, 0, 0, &device, NULL, &new_region),
      tidewire_local_at(engine, 1, 1, &(tidewire_range_t){0}),
      tidewire_remote_at(peer, 1, 1, 0, &(tidewire_place_t){0}),
      tidewire_remote_range(remote, NULL, NULL),
      tidewire_deregister(region),
      tidewire_region_free(region),
      tidewire_region_read(region, 0, text, 1),
      tidewire_region_write(region, 0, "x", 1),
      tidewire_region_descriptor(region, text, sizeof text, NULL),
      tidewire_region_descriptor_text(region, text, sizeof text, NULL),
      tidewire_publish(engine, "x", region),
      tidewire_unpublish(engine, "x", NULL),
      tidewire_connect(engine, "", &new_peer),
      tidewire_wait_connected(peer, 0),
      tidewire_close(peer),
      tidewire_abort(peer),
      tidewire_revoke(peer),
      tidewire_wait_closed(peer, 0),
      tidewire_ping(peer, 0, NULL),
      tidewire_replace_lane(peer, 0),
      tidewire_peer_free(peer),
      tidewire_import(peer, "x", 1, &new_remote),
      tidewire_import_text(peer, "x", &new_remote),
      tidewire_import_published(peer, "x", 0, &new_remote),
      tidewire_release(remote),
      tidewire_put(peer, some, there, &new_request),
      tidewire_get(peer, some, there, &new_request),
      tidewire_fetch_add(peer, there, 1, &new_request),
      tidewire_compare_swap(peer, there, 0, 1, &new_request),
      tidewire_put_silent(peer, some, there),
      tidewire_get_silent(peer, some, there),
      tidewire_fetch_add_silent(peer, there, 1),
      tidewire_notify(peer, "x", 1, &new_request),
      tidewire_fence(peer),
      tidewire_acknowledge(peer),
      tidewire_flush(peer, &new_request),
      tidewire_flush_all(engine, &new_request),
      tidewire_request_result(request, NULL),
      tidewire_request_wait(request, 0, NULL),
      tidewire_request_cancel(request),
      tidewire_request_free(request),
      tidewire_request_detach(request),
      tidewire_put_flow(peer, region, remote, &new_flow),
      tidewire_get_flow(peer, region, remote, &new_flow),
      tidewire_flow_submit(flow, NULL, 0, 0),
      tidewire_flow_try_submit(flow, NULL, 0, &(size_t){0}),
      tidewire_flow_free(flow),
      tidewire_submit_batch(peer, NULL, 0, NULL, &new_batch),
      tidewire_batch_wait(batch, 0, NULL),
      tidewire_batch_status(batch, &status),
      tidewire_task_status(batch, 0, &status),
      tidewire_batch_cancel(batch),
      tidewire_task_cancel(batch, 0),
      tidewire_batch_free(batch),
      tidewire_batch_detach(batch),
      tidewire_wait_event(engine, 0, &TIDEWIRE_INIT(tidewire_event_t)),
      tidewire_wait_notification(engine, 0, &TIDEWIRE_INIT(tidewire_notification_t)),
      tidewire_engine_info(engine, &TIDEWIRE_INIT(tidewire_engine_info_t)),
      tidewire_rail_info(engine, 0, &TIDEWIRE_INIT(tidewire_rail_info_t)),
      tidewire_region_info(region, &TIDEWIRE_INIT(tidewire_region_info_t)),
      tidewire_peer_info(peer, &TIDEWIRE_INIT(tidewire_peer_info_t)),
      tidewire_engine_counters(engine, 0, &TIDEWIRE_INIT(tidewire_engine_counters_t)),
      tidewire_rail_counters(engine, 0, 0, &TIDEWIRE_INIT(tidewire_rail_counters_t)),
      tidewire_peer_counters(peer, &TIDEWIRE_INIT(tidewire_peer_counters_t)),
      tidewire_batch_timings(batch, &TIDEWIRE_INIT(tidewire_batch_timings_t)),
  };
  for (size_t at = 0; at < COUNT(codes); at++) expect("call", (int)at, "a bad handle", code, codes[at]);
  CHECK(!new_region.id && !new_peer.id && !new_remote.id && !new_request.id && !new_batch.id);
  CHECK(!new_flow.id);
}

static void null_freed_and_made_up_handles_are_errors(void) {
  rig_t rig = rig_with(NULL);
  tidewire_request_t old_request, request;
  tidewire_batch_t old_batch, batch;
  OK(tidewire_flush(rig.peer, &old_request));
  OK(tidewire_submit_batch(rig.peer, NULL, 0, NULL, &old_batch));
  OK(finish(old_request, NULL));
  OK(tidewire_batch_free(old_batch));
  // These take the same slots.
  OK(tidewire_flush(rig.peer, &request));
  OK(tidewire_submit_batch(rig.peer, NULL, 0, NULL, &batch));
  every_call_refuses(TIDEWIRE_ERROR_NULL, 0);
  uint64_t bad[] = {old_request.id, old_batch.id, 1, UINT64_MAX, 0xbebebebebebebebe};
  for (size_t at = 0; at < COUNT(bad); at++) every_call_refuses(TIDEWIRE_ERROR_STALE, bad[at]);
  GIVES(ERROR_STALE, tidewire_request_free((tidewire_request_t){batch.id}));
  SAYS("request handle");
  OK(tidewire_request_wait(request, PATIENCE_US, NULL));
  OK(tidewire_batch_wait(batch, PATIENCE_US, NULL));

  tidewire_flow_t flow;
  OK(tidewire_put_flow(rig.peer, rig.local, rig.remote, &flow));
  rig_free(rig);
  uint64_t gone[] = {rig.client.id, rig.local.id, rig.peer.id, rig.remote.id,
                     request.id,    batch.id,     flow.id};
  for (size_t at = 0; at < COUNT(gone); at++) every_call_refuses(TIDEWIRE_ERROR_STALE, gone[at]);
}

static void handles_of_another_engine_or_peer_are_errors(void) {
  rig_t rig = rig_with(NULL);
  tidewire_peer_t other = dial(rig.client, rig.server);
  OK(tidewire_wait_connected(other, PATIENCE_US));
  GIVES(ERROR_STALE, tidewire_put_silent(rig.peer, range(rig.target, 0, 1), place(rig.remote, 0)));
  GIVES(ERROR_STALE, tidewire_publish(rig.client, "x", rig.target));
  GIVES(ERROR_INVALID, tidewire_put_silent(other, range(rig.local, 0, 1), place(rig.remote, 0)));
  SAYS("another peer");
  OK(tidewire_peer_free(rig.peer));
  GIVES(ERROR_STALE, tidewire_release(rig.remote));
  rig_free(rig);
}

static void a_flow_is_refused_once_any_of_it_is_gone(void) {
  rig_t rig = rig_with(NULL);
  tidewire_peer_t other = dial(rig.client, rig.server);
  tidewire_remote_t released = import(rig.peer, rig.target);
  tidewire_region_t withdrawn;
  tidewire_flow_t whole, freed, no_region, no_remote;
  tidewire_transfer_t transfer = {0, 0, 1};
  OK(tidewire_allocate(rig.client, 1, NULL, &withdrawn));
  GIVES(ERROR_INVALID, tidewire_put_flow(other, rig.local, rig.remote, &whole));
  GIVES(ERROR_STALE, tidewire_put_flow(rig.peer, rig.target, rig.remote, &whole));
  GIVES(ERROR_NULL, tidewire_put_flow(rig.peer, rig.local, rig.remote, NULL));
  OK(tidewire_put_flow(rig.peer, rig.local, rig.remote, &whole));
  OK(tidewire_put_flow(rig.peer, rig.local, rig.remote, &freed));
  OK(tidewire_put_flow(rig.peer, withdrawn, rig.remote, &no_region));
  OK(tidewire_put_flow(rig.peer, rig.local, released, &no_remote));
  OK(tidewire_flow_free(freed));
  OK(tidewire_deregister(withdrawn));
  OK(tidewire_release(released));
  GIVES(ERROR_STALE, tidewire_flow_submit(freed, &transfer, 1, 0));
  SAYS("flow handle");
  GIVES(ERROR_STALE, tidewire_flow_submit(no_region, &transfer, 1, 0));
  GIVES(ERROR_STALE, tidewire_flow_submit(no_remote, &transfer, 1, 0));
  GIVES(ERROR_NULL, tidewire_flow_submit(whole, NULL, 1, 0));
  GIVES(ERROR_INVALID, tidewire_flow_submit(whole, &transfer, SIZE_MAX, 0));
  GIVES(ERROR_NULL, tidewire_flow_try_submit(whole, &transfer, 1, NULL));
  OK(flush(rig.peer));
  CHECK(!rig.theirs[0]);
  OK(tidewire_peer_free(rig.peer));
  GIVES(ERROR_STALE, tidewire_flow_free(whole));
  rig_free(rig);
}

static void null_pointers_are_errors_that_start_nothing(void) {
  rig_t rig = rig_with(NULL);
  tidewire_region_t region;
  tidewire_peer_t peer;
  tidewire_remote_t remote;
  tidewire_request_t request;
  tidewire_batch_t batch, other;
  tidewire_task_t put = {TIDEWIRE_TASK_PUT, range(rig.local, 0, 1), place(rig.remote, 0), NULL};
  tidewire_task_t no_list = {.kind = TIDEWIRE_TASK_GET_BLOCKS};
  OK(tidewire_submit_batch(rig.peer, NULL, 0, NULL, &batch));
  tidewire_code_t codes[] = {
      tidewire_engine_new(NULL, NULL),
      tidewire_engine_address(rig.client, NULL, 128, NULL),
      tidewire_allocate(rig.client, 1, NULL, NULL),
      tidewire_register_hooks(rig.client, NULL, 1, NULL, &region),
      tidewire_register_device(rig.client, NULL, NULL, &region),
      tidewire_local_at(rig.client, (uintptr_t)rig.ours, 1, NULL),
      tidewire_remote_at(rig.peer, (uintptr_t)rig.theirs, 1, 0, NULL),
      tidewire_region_read(rig.local, 0, NULL, 1),
      tidewire_region_write(rig.local, 0, NULL, 1),
      tidewire_publish(rig.client, NULL, rig.local),
      tidewire_unpublish(rig.client, NULL, NULL),
      tidewire_connect(rig.client, NULL, &peer),
      tidewire_import(rig.peer, NULL, 1, &remote),
      tidewire_import_text(rig.peer, NULL, &remote),
      tidewire_import_published(rig.peer, NULL, 0, &remote),
      tidewire_put(rig.peer, put.local, put.remote, NULL),
      tidewire_notify(rig.peer, NULL, 1, &request),
      tidewire_submit_batch(rig.peer, &put, 1, NULL, NULL),
      tidewire_submit_batch(rig.peer, NULL, 1, NULL, &other),
      tidewire_submit_batch(rig.peer, &no_list, 1, NULL, &other),
      tidewire_batch_status(batch, NULL),
      tidewire_task_status(batch, 0, NULL),
      tidewire_wait_event(rig.client, 0, NULL),
      tidewire_wait_notification(rig.client, 0, NULL),
      tidewire_peer_counters(rig.peer, NULL),
  };
  for (size_t at = 0; at < COUNT(codes); at++) GIVES(ERROR_NULL, codes[at]);
  OK(flush(rig.peer));
  CHECK(!rig.theirs[0] && next_event(rig.client, TIDEWIRE_EVENT_CONNECTED).peer.id == rig.peer.id);
  rig_free(rig);
}

static void bad_values_are_errors_that_name_their_cause(void) {
  rig_t rig = rig_with(NULL);
  tidewire_engine_t engine;
  tidewire_setting_t setting = {"gid_index", "three"};
  tidewire_engine_options_t options = {.size = sizeof options, .listen = "7471"};
  GIVES(ERROR_INVALID, tidewire_engine_new(&options, &engine));
  SAYS("listen is \"7471\"");
  options = (tidewire_engine_options_t){.size = sizeof options, .settings = &setting, .setting_count = 1};
  GIVES(ERROR_INVALID, tidewire_engine_new(&options, &engine));
  SAYS("three");
  GIVES(ERROR_INVALID, tidewire_publish(rig.client, "\xff", rig.local));
  SAYS("UTF-8");

  tidewire_region_t region;
  tidewire_region_options_t bad[] = {{.rights = 8}, {.pinning = 3}, {.atomics = 3}, {.flags = 1u << 31}};
  for (size_t at = 0; at < COUNT(bad); at++) {
    bad[at].size = sizeof *bad;
    GIVES(ERROR_INVALID, tidewire_allocate(rig.client, 1, bad + at, &region));
  }
  GIVES(ERROR_SYSTEM, tidewire_allocate(rig.client, SIZE_MAX, NULL, &region));
  GIVES(ERROR_INVALID, tidewire_register(rig.client, rig.ours, SIZE_MAX, NULL, &region));
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_region_write(rig.local, UINT64_MAX, "x", 1));
  GIVES(ERROR_MISALIGNED, tidewire_fetch_add_silent(rig.peer, place(rig.remote, 4), 1));

  tidewire_request_t request;
  tidewire_batch_t batch;
  tidewire_task_t task = {0};
  static char too_long[TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX + 1];
  GIVES(ERROR_NEVER_FITS, tidewire_notify(rig.peer, too_long, sizeof too_long, &request));
  GIVES(ERROR_NEVER_FITS, tidewire_submit_batch(rig.peer, &task, SIZE_MAX, NULL, &batch));
  GIVES(ERROR_INVALID, tidewire_submit_batch(rig.peer, &task, 1, NULL, &batch));
  SAYS("`kind` cannot be 0");

  size_t length;
  GIVES(ERROR_TOO_SMALL, tidewire_engine_address(rig.client, NULL, 0, &length));
  char *text = malloc(length + 1);
  GIVES(ERROR_TOO_SMALL, tidewire_engine_address(rig.client, text, length, NULL));
  OK(tidewire_engine_address(rig.client, text, length + 1, NULL));
  CHECK(strlen(text) == length);
  free(text);
  rig_free(rig);
}

// Each would be taken if it were cut to a narrower field, or if a sum or a product wrapped.
static void numbers_that_do_not_fit_are_refused(void) {
  const uint64_t bit_32 = UINT64_C(1) << 32, bit_63 = UINT64_C(1) << 63;
  tidewire_engine_t engine;
  tidewire_limits_t lanes = {.size = sizeof lanes, .lanes = 65536 + 8};
  tidewire_setting_t slices = {"slice_size", "4294967297"};
  tidewire_engine_options_t bad[] = {
      {.threads = 257},   {.retries_max = 257}, {.version_max = 257},
      {.limits = &lanes}, {.settings = &slices, .setting_count = 1},
  };
  for (size_t at = 0; at < COUNT(bad); at++) {
    bad[at].size = sizeof *bad;
    GIVES(ERROR_INVALID, tidewire_engine_new(bad + at, &engine));
  }

  rig_t rig = rig_with(NULL);
  tidewire_region_t region;
  tidewire_region_options_t rights = granting(256 + TIDEWIRE_RIGHT_READ);
  tidewire_device_memory_t device = {.size = sizeof device, .address = UINT64_MAX, .length = 2};
  GIVES(ERROR_INVALID, tidewire_allocate(rig.client, 1, &rights, &region));
  GIVES(ERROR_INVALID, tidewire_register_device(rig.client, &device, NULL, &region));
  GIVES(ERROR_INVALID, tidewire_remote_at(rig.peer, (uintptr_t)rig.theirs, 1, 256, &(tidewire_place_t){0}));
  GIVES(ERROR_NO_REGION, tidewire_local_at(rig.client, (uintptr_t)rig.ours, UINT64_MAX, &(tidewire_range_t){0}));
  GIVES(ERROR_INVALID, tidewire_replace_lane(rig.peer, 256));
  GIVES(ERROR_INVALID, tidewire_rail_counters(rig.client, 0, 65536, &TIDEWIRE_INIT(tidewire_rail_counters_t)));

  tidewire_range_t two = range(rig.local, 0, 2);
  tidewire_place_t start = place(rig.remote, 0);
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_put_silent(rig.peer, range(rig.local, 0, bit_32 + 2), start));
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_put_silent(rig.peer, range(rig.local, UINT64_MAX, 2), start));
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_put_silent(rig.peer, two, place(rig.remote, bit_32)));
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_put_silent(rig.peer, two, place(rig.remote, UINT64_MAX)));
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_fetch_add_silent(rig.peer, place(rig.remote, UINT64_MAX - 7), 1));

  tidewire_batch_t batch;
  tidewire_pair_t pair = {two, start};
  tidewire_block_list_t list = {.size = sizeof list, .regions = &pair, .region_count = 1, .block_bytes = 1};
  tidewire_task_t task = {.kind = TIDEWIRE_TASK_PUT_BLOCKS, .blocks = &list};
  list.count = bit_32 + 1;
  GIVES(ERROR_INVALID, tidewire_submit_batch(rig.peer, &task, 1, NULL, &batch));
  SAYS("`count`");
  list.count = 3, list.remote.stride_bytes = bit_63;
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_submit_batch(rig.peer, &task, 1, NULL, &batch));
  OK(flush(rig.peer));
  CHECK(!rig.theirs[0]);

  // The longest timeout does not wrap into the past.
  tidewire_batch_options_t patient = {.size = sizeof patient, .timeout_us = TIDEWIRE_FOREVER};
  tidewire_task_t put = {TIDEWIRE_TASK_PUT, two, start, NULL};
  OK(tidewire_submit_batch(rig.peer, &put, 1, &patient, &batch));
  GIVES(ERROR_INVALID, tidewire_task_cancel(batch, bit_32));
  GIVES(ERROR_INVALID, tidewire_task_status(batch, bit_32, &(tidewire_status_t){0}));
  OK(tidewire_batch_wait(batch, TIDEWIRE_FOREVER, NULL));
  OK(tidewire_ping(rig.peer, TIDEWIRE_FOREVER, NULL));
  rig_free(rig);
}

static void structs_of_older_and_newer_headers_work(void) {
  rig_t rig = rig_with(NULL);
  struct { size_t size; uint32_t rights, pinning; } older = {sizeof older, TIDEWIRE_RIGHT_READ, 0};
  struct { tidewire_region_options_t known; uint64_t later; } newer = {{.size = sizeof newer}, 0};
  tidewire_region_t region;
  OK(tidewire_allocate(rig.server, 8, (void *)&older, &region));
  OK(tidewire_get_silent(rig.peer, range(rig.local, 0, 8), place(import(rig.peer, region), 0)));
  OK(tidewire_allocate(rig.server, 8, &newer.known, &region));
  newer.later = 1;
  GIVES(ERROR_UNSUPPORTED, tidewire_allocate(rig.server, 8, &newer.known, &region));
  size_t sizes[] = {0, 12, SIZE_MAX - 7};
  for (size_t at = 0; at < COUNT(sizes); at++) {
    older.size = sizes[at];
    GIVES(ERROR_INVALID, tidewire_allocate(rig.server, 8, (void *)&older, &region));
    SAYS("TIDEWIRE_INIT");
  }

  tidewire_engine_info_t brief = {offsetof(tidewire_engine_info_t, rails), 0, 99};
  struct { tidewire_engine_info_t known; uint64_t later; } ample = {{.size = sizeof ample}, 99};
  OK(tidewire_engine_info(rig.client, &brief));
  OK(tidewire_engine_info(rig.client, &ample.known));
  CHECK(brief.threads == 1 && brief.rails == 99);
  CHECK(ample.known.size == sizeof ample && ample.known.rails == 1 && ample.later == 0);
  rig_free(rig);
}

static void codes_keep_their_numbers_and_each_has_its_own_message(void) {
  tidewire_code_t errors[] = {
      TIDEWIRE_OK, TIDEWIRE_PENDING, TIDEWIRE_ERROR_TIMED_OUT, TIDEWIRE_ERROR_FULL,
      TIDEWIRE_ERROR_NULL, TIDEWIRE_ERROR_STALE, TIDEWIRE_ERROR_INVALID, TIDEWIRE_ERROR_TOO_SMALL,
      TIDEWIRE_ERROR_UNSUPPORTED, TIDEWIRE_ERROR_NEVER_FITS, TIDEWIRE_ERROR_OUT_OF_BOUNDS,
      TIDEWIRE_ERROR_MISSING_RIGHT, TIDEWIRE_ERROR_MISALIGNED, TIDEWIRE_ERROR_ATOMIC_DOMAIN,
      TIDEWIRE_ERROR_NOT_CONNECTED, TIDEWIRE_ERROR_BUSY, TIDEWIRE_ERROR_BAD_DESCRIPTOR,
      TIDEWIRE_ERROR_FOREIGN_DESCRIPTOR, TIDEWIRE_ERROR_CONNECT, TIDEWIRE_ERROR_TOKEN,
      TIDEWIRE_ERROR_NOT_PUBLISHED, TIDEWIRE_ERROR_SHUT_DOWN, TIDEWIRE_ERROR_STILL_MAPPED,
      TIDEWIRE_ERROR_DRIVER, TIDEWIRE_ERROR_SYSTEM, TIDEWIRE_ERROR_INTERNAL, TIDEWIRE_ERROR_OTHER,
      TIDEWIRE_ERROR_NO_REGION, TIDEWIRE_ERROR_NEEDS_NIC, TIDEWIRE_ERROR_READ_ONLY,
  };
  tidewire_code_t failures[] = {
      TIDEWIRE_FAILED_WRONG_KEY, TIDEWIRE_FAILED_LOCAL_MEMORY, TIDEWIRE_FAILED_REMOTE_MEMORY,
      TIDEWIRE_FAILED_DEVICE, TIDEWIRE_FAILED_FENCE_BROKEN, TIDEWIRE_FAILED_INDETERMINATE,
      TIDEWIRE_FAILED_DISCONNECTED, TIDEWIRE_FAILED_CANCELLED, TIDEWIRE_FAILED_TIMED_OUT,
      TIDEWIRE_FAILED_REVOKED, TIDEWIRE_FAILED_OTHER,
  };
  for (int code = -1; code < 200; code++) {
    bool is_error = code >= 0 && code < (int)COUNT(errors);
    bool is_failure = code >= 100 && code < 100 + (int)COUNT(failures);
    if (is_error) CHECK(errors[code] == code);
    if (is_failure) CHECK(failures[code - 100] == code);
    const char *message = tidewire_code_message(code);
    CHECK((is_error || is_failure) == !!strcmp(message, "unknown code"));
    for (int other = -1; (is_error || is_failure) && other < code; other++) {
      CHECK(strcmp(message, tidewire_code_message(other)));
    }
  }
}

int main(void) {
  RUN(null_freed_and_made_up_handles_are_errors);
  RUN(handles_of_another_engine_or_peer_are_errors);
  RUN(a_flow_is_refused_once_any_of_it_is_gone);
  RUN(null_pointers_are_errors_that_start_nothing);
  RUN(bad_values_are_errors_that_name_their_cause);
  RUN(numbers_that_do_not_fit_are_refused);
  RUN(structs_of_older_and_newer_headers_work);
  RUN(codes_keep_their_numbers_and_each_has_its_own_message);
}
