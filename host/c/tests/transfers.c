// Work of every kind moves the right bytes, and ends as it should.
#include "common.h"

static void operations_move_bytes_and_return_old_words(void) {
  rig_t rig = rig_with(NULL);
  tidewire_request_t request;
  uint64_t old = 9, word;
  OK(tidewire_put(rig.peer, range(rig.local, 3, 1000), place(rig.remote, 100), &request));
  OK(finish(request, NULL));
  OK(tidewire_flush_all(rig.client, &request));
  OK(tidewire_request_wait(request, TIDEWIRE_FOREVER, NULL));
  OK(tidewire_request_result(request, NULL));
  CHECK(!memcmp(rig.theirs + 100, rig.ours + 3, 1000) && !rig.theirs[99] && !rig.theirs[1100]);
  OK(tidewire_get(rig.peer, range(rig.local, 2000, 1000), place(rig.remote, 100), &request));
  OK(finish(request, NULL));
  OK(tidewire_get_silent(rig.peer, range(rig.local, 4000, 1000), place(rig.remote, 100)));
  OK(flush(rig.peer));
  CHECK(!memcmp(rig.ours + 2000, rig.ours + 3, 1000) && !memcmp(rig.ours + 4000, rig.ours + 3, 1000));

  OK(tidewire_fetch_add_silent(rig.peer, place(rig.remote, 8), 2));
  OK(tidewire_fence(rig.peer));
  OK(tidewire_fetch_add(rig.peer, place(rig.remote, 8), 3, &request));
  OK(finish(request, &old));
  CHECK(old == 2);
  OK(tidewire_compare_swap(rig.peer, place(rig.remote, 8), 5, 77, &request));
  OK(finish(request, &old));
  OK(tidewire_region_read(rig.target, 8, &word, sizeof word));
  CHECK(old == 5 && word == 77);

  tidewire_peer_counters_t counters = TIDEWIRE_INIT(tidewire_peer_counters_t);
  OK(tidewire_peer_counters(rig.peer, &counters));
  CHECK(counters.operations == 6 && counters.bytes >= 3000);
  rig_free(rig);
}

static void a_flow_moves_a_burst_of_any_length_or_none_of_it(void) {
  tidewire_limits_t limits = TIDEWIRE_INIT(tidewire_limits_t);
  tidewire_engine_options_t options = TIDEWIRE_INIT(tidewire_engine_options_t);
  limits.requests = 16, options.limits = &limits;
  rig_t rig = rig_with(&options);
  tidewire_transfer_t burst[100];
  for (size_t at = 0; at < COUNT(burst); at++) burst[at] = (tidewire_transfer_t){8 * at, 1 + 8 * at, 8};
  tidewire_flow_t out, back;
  size_t taken = 9;
  OK(tidewire_put_flow(rig.peer, rig.local, rig.remote, &out));
  OK(tidewire_get_flow(rig.peer, rig.local, rig.remote, &back));

  burst[50].length = REGION_BYTES;
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_flow_submit(out, burst, COUNT(burst), PATIENCE_US));
  GIVES(ERROR_OUT_OF_BOUNDS, tidewire_flow_try_submit(out, burst, COUNT(burst), &taken));
  OK(flush(rig.peer));
  CHECK(taken == 0 && !rig.theirs[1]);

  burst[50].length = 8;
  OK(tidewire_flow_submit(out, burst, COUNT(burst), PATIENCE_US));
  OK(tidewire_flow_free(out));
  OK(flush(rig.peer));
  CHECK(!memcmp(rig.theirs + 1, rig.ours, 800) && !rig.theirs[0] && !rig.theirs[801]);

  memset(rig.ours, 0, 800);
  for (size_t at = 0; at < COUNT(burst); at += taken) {
    OK(tidewire_flow_try_submit(back, burst + at, COUNT(burst) - at, &taken));
    OK(flush(rig.peer));
  }
  CHECK(!memcmp(rig.theirs + 1, rig.ours, 800));
  rig_free(rig);
}

static void a_batch_notifies_once_its_tasks_are_visible(void) {
  rig_t rig = rig_with(NULL);
  OK(tidewire_region_write(rig.target, 9000, "far", 3));
  tidewire_task_t tasks[] = {
      {TIDEWIRE_TASK_PUT, range(rig.local, 0, 5000), place(rig.remote, 1), NULL},
      {TIDEWIRE_TASK_GET, range(rig.local, 6000, 3), place(rig.remote, 9000), NULL},
  };
  tidewire_batch_options_t options = TIDEWIRE_INIT(tidewire_batch_options_t);
  options.priority = TIDEWIRE_PRIORITY_HIGH, options.flags = TIDEWIRE_BATCH_NO_MERGING;
  options.notification = "a\0b", options.notification_bytes = 3;
  tidewire_batch_t batch;
  OK(tidewire_submit_batch(rig.peer, tasks, COUNT(tasks), &options, &batch));

  tidewire_notification_t heard = TIDEWIRE_INIT(tidewire_notification_t);
  OK(tidewire_wait_notification(rig.server, PATIENCE_US, &heard));
  CHECK(heard.length == 3 && !memcmp(heard.bytes, "a\0b", 3));
  CHECK(!memcmp(rig.theirs + 1, rig.ours, 5000));
  CHECK(heard.peer.id == next_event(rig.server, TIDEWIRE_EVENT_CONNECTED).peer.id);
  GIVES(ERROR_TIMED_OUT, tidewire_wait_notification(rig.server, 0, &heard));

  uint64_t bytes;
  tidewire_status_t status;
  tidewire_batch_timings_t timings = TIDEWIRE_INIT(tidewire_batch_timings_t);
  OK(tidewire_batch_wait(batch, PATIENCE_US, &bytes));
  OK(tidewire_task_status(batch, 1, &status));
  CHECK(bytes == 5003 && status.result == TIDEWIRE_OK && status.bytes == 3);
  CHECK(!memcmp(rig.ours + 6000, "far", 3));
  GIVES(ERROR_INVALID, tidewire_task_status(batch, 2, &status));
  OK(tidewire_batch_timings(batch, &timings));
  CHECK(timings.queued_us <= timings.total_us && timings.total_us != TIDEWIRE_FOREVER);

  tidewire_engine_counters_t counters = TIDEWIRE_INIT(tidewire_engine_counters_t);
  tidewire_rail_counters_t rail = TIDEWIRE_INIT(tidewire_rail_counters_t);
  OK(tidewire_engine_counters(rig.client, 0, &counters));
  OK(tidewire_rail_counters(rig.client, 0, 0, &rail));
  CHECK(counters.batches_peak == 1 && counters.task_bytes_peak == 5003 && rail.bytes == 5003);
  GIVES(ERROR_INVALID, tidewire_engine_counters(rig.client, 1, &counters));
  rig_free(rig);
}

static void block_lists_move_the_named_blocks_of_each_pair(void) {
  tidewire_engine_options_t two_threads = TIDEWIRE_INIT(tidewire_engine_options_t);
  two_threads.threads = 2;
  rig_t rig = rig_with(&two_threads);
  uint32_t ids[] = {5, 0, 3};
  tidewire_region_t id_region;
  OK(tidewire_register(rig.client, ids, sizeof ids, NULL, &id_region));
  OK(tidewire_region_write(rig.target, 30000, "abcdef", 6));
  tidewire_pair_t layers[] = {{range(rig.local, 0, 1024), place(rig.remote, 0)},
                              {range(rig.local, 1024, 1024), place(rig.remote, 8192)},
                              {range(rig.local, 4096, 64), place(rig.remote, 30000)}};
  tidewire_block_list_t out = TIDEWIRE_INIT(tidewire_block_list_t), in = out;
  out.regions = layers, out.region_count = 2, out.block_bytes = 100, out.count = COUNT(ids);
  out.local.stride_bytes = 128;
  out.remote = (tidewire_blocks_t){256, range(id_region, 0, sizeof ids)};
  in.regions = layers + 2, in.region_count = 1, in.block_bytes = 1, in.count = COUNT(ids);
  in.local.stride_bytes = 1;
  in.remote = (tidewire_blocks_t){1, out.remote.ids};
  tidewire_task_t tasks[] = {{.kind = TIDEWIRE_TASK_PUT_BLOCKS, .blocks = &out},
                             {.kind = TIDEWIRE_TASK_GET_BLOCKS, .blocks = &in}};
  tidewire_batch_t batch;
  uint64_t bytes;
  OK(tidewire_submit_batch(rig.peer, tasks, COUNT(tasks), NULL, &batch));
  OK(tidewire_batch_wait(batch, PATIENCE_US, &bytes));
  CHECK(bytes == 603 && !memcmp(rig.ours + 4096, "fad", 3));
  for (size_t layer = 0; layer < 2; layer++) {
    for (size_t block = 0; block < COUNT(ids); block++) {
      unsigned char *landed = rig.theirs + layer * 8192 + ids[block] * 256;
      CHECK(!memcmp(landed, rig.ours + layer * 1024 + block * 128, 100) && !landed[100]);
    }
  }
  rig_free(rig);
}

static void work_behind_a_fence_is_cancelled_without_landing(void) {
  rig_t rig = rig_with(NULL);
  vault_t vault = {.is_shut = 1};
  tidewire_remote_t slow = open_vault(rig, &vault);
  tidewire_range_t some = range(rig.local, 0, 8);
  tidewire_request_t held, request;
  OK(tidewire_put(rig.peer, some, place(slow, 0), &held));
  OK(tidewire_fence(rig.peer));
  GIVES(PENDING, tidewire_request_result(held, NULL));
  GIVES(ERROR_TIMED_OUT, tidewire_request_wait(held, 1000, NULL));
  GIVES(ERROR_BUSY, tidewire_deregister(rig.local));
  GIVES(ERROR_BUSY, tidewire_release(slow));

  tidewire_task_t tasks[] = {{TIDEWIRE_TASK_PUT, some, place(rig.remote, 0), NULL},
                             {TIDEWIRE_TASK_PUT, some, place(rig.remote, 64), NULL}};
  tidewire_batch_options_t hurried = TIDEWIRE_INIT(tidewire_batch_options_t);
  hurried.timeout_us = 1000;
  tidewire_batch_t batch, late;
  tidewire_status_t status;
  OK(tidewire_put(rig.peer, some, place(rig.remote, 0), &request));
  OK(tidewire_submit_batch(rig.peer, tasks, 2, NULL, &batch));
  OK(tidewire_submit_batch(rig.peer, tasks, 2, &hurried, &late));
  GIVES(FAILED_TIMED_OUT, tidewire_batch_wait(late, PATIENCE_US, NULL));
  OK(tidewire_task_cancel(batch, 1));
  OK(tidewire_task_status(batch, 1, &status));
  CHECK(status.result == TIDEWIRE_FAILED_CANCELLED && status.bytes == 0);
  OK(tidewire_batch_status(batch, &status));
  CHECK(status.result == TIDEWIRE_PENDING);
  OK(tidewire_batch_cancel(batch));
  OK(tidewire_request_cancel(request));

  vault.is_shut = 0;
  GIVES(FAILED_CANCELLED, tidewire_batch_wait(batch, PATIENCE_US, NULL));
  GIVES(FAILED_CANCELLED, finish(request, NULL));
  OK(finish(held, NULL));
  OK(tidewire_fence(rig.peer));
  OK(tidewire_put(rig.peer, some, place(rig.remote, 0), &request));
  GIVES(FAILED_FENCE_BROKEN, finish(request, NULL));
  CHECK(flush(rig.peer) >= TIDEWIRE_FAILED_WRONG_KEY);
  CHECK(!rig.theirs[0] && !rig.theirs[64]);

  OK(tidewire_acknowledge(rig.peer));
  OK(tidewire_fence(rig.peer));
  OK(tidewire_put(rig.peer, some, place(rig.remote, 0), &request));
  OK(tidewire_request_detach(request));
  OK(tidewire_submit_batch(rig.peer, tasks + 1, 1, NULL, &batch));
  OK(tidewire_batch_detach(batch));
  OK(flush(rig.peer));
  CHECK(rig.theirs[0] && rig.theirs[64]);
  rig_free(rig);
}

static void copy_hooks_serve_peers_and_report_their_errors(void) {
  rig_t rig = rig_with(NULL);
  vault_t vault = {.bytes = "stored"};
  tidewire_remote_t remote = open_vault(rig, &vault);
  tidewire_request_t request;
  OK(tidewire_get_silent(rig.peer, range(rig.local, 0, 6), place(remote, 0)));
  OK(tidewire_fence(rig.peer));
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 6), place(remote, 6)));
  OK(flush(rig.peer));
  CHECK(!strcmp((char *)vault.bytes, "storedstored") && !memory_of(vault.region));
  vault.error = EIO;
  OK(tidewire_get(rig.peer, range(rig.local, 0, 6), place(remote, 0), &request));
  GIVES(FAILED_REMOTE_MEMORY, finish(request, NULL));
  GIVES(ERROR_SYSTEM, tidewire_region_write(vault.region, 0, "x", 1));
  SAYS("os error 5");
  CHECK(vault.releases == 0);
  rig_free(rig);
  CHECK(vault.releases == 1);
}

static void the_callers_memory_is_released_once_and_never_after_a_refusal(void) {
  rig_t rig = rig_with(NULL);
  vault_t vault = {0};
  tidewire_region_t region;
  tidewire_region_options_t options = granting(TIDEWIRE_RIGHT_WRITE);
  options.release = vault_release, options.context = &vault;
  GIVES(ERROR_NULL, tidewire_register(rig.server, NULL, 8, &options, &region));
  GIVES(ERROR_INVALID, tidewire_allocate(rig.server, 8, &options, &region));
  OK(tidewire_register(rig.server, vault.bytes, sizeof vault.bytes, &options, &region));
  tidewire_remote_t remote = import(rig.peer, region);
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 4096), place(remote, 0)));
  OK(flush(rig.peer));
  CHECK(!memcmp(vault.bytes, rig.ours, 4096) && vault.releases == 0);
  GIVES(ERROR_MISSING_RIGHT, tidewire_get_silent(rig.peer, range(rig.local, 0, 1), place(remote, 0)));
  OK(tidewire_deregister(region));
  await_count(&vault.releases, 1);
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 1), place(remote, 0)));
  GIVES(FAILED_WRONG_KEY, flush(rig.peer));

  OK(tidewire_register(rig.server, vault.bytes, sizeof vault.bytes, &options, &region));
  OK(tidewire_region_free(region));
  await_count(&vault.releases, 2);
  rig_free(rig);
  CHECK(vault.releases == 2);
}

static void constants_can_be_sent_and_never_written(void) {
  static const char text[1000] = "in pages that cannot be written";
  rig_t rig = rig_with(NULL);
  tidewire_region_t fixed;
  tidewire_request_t request;
  tidewire_region_options_t options = granting(TIDEWIRE_RIGHT_WRITE);
  options.flags = TIDEWIRE_REGION_READ_ONLY, options.pinning = TIDEWIRE_PINNING_ALWAYS;
  GIVES(ERROR_READ_ONLY, tidewire_register(rig.client, (void *)text, sizeof text, &options, &fixed));
  options.rights = TIDEWIRE_RIGHT_READ;
  OK(tidewire_register(rig.client, (void *)text, sizeof text, &options, &fixed));

  GIVES(ERROR_READ_ONLY, tidewire_region_write(fixed, 0, "x", 1));
  GIVES(ERROR_READ_ONLY, tidewire_get(rig.peer, range(fixed, 0, 8), place(rig.remote, 0), &request));
  SAYS("read-only");
  OK(tidewire_put_silent(rig.peer, range(fixed, 0, sizeof text), place(rig.remote, 0)));
  OK(flush(rig.peer));
  CHECK(!memcmp(rig.theirs, text, sizeof text));
  rig_free(rig);
}

static void addresses_lead_to_the_handles_that_hold_them(void) {
  rig_t rig = rig_with(NULL);
  tidewire_range_t from;
  tidewire_place_t to;
  uint64_t start, length;
  OK(tidewire_remote_range(rig.remote, &start, &length));
  CHECK(start == (uintptr_t)rig.theirs && length == REGION_BYTES);
  OK(tidewire_local_at(rig.client, (uintptr_t)rig.ours + 7, 20, &from));
  OK(tidewire_remote_at(rig.peer, start + 50, 20, TIDEWIRE_RIGHT_WRITE, &to));
  CHECK(from.region.id == rig.local.id && from.offset == 7 && from.length == 20);
  CHECK(to.remote.id == rig.remote.id && to.offset == 50);
  GIVES(ERROR_NO_REGION, tidewire_remote_at(rig.peer, start + 1, length, 0, &to));
  OK(tidewire_deregister(rig.local));
  GIVES(ERROR_NO_REGION, tidewire_local_at(rig.client, (uintptr_t)rig.ours, 1, &from));
  rig_free(rig);
}

// With no NIC to take them, neither the pointer nor the descriptor is ever used.
// The NIC model takes any file for a dma-buf.
static void a_nic_reaches_a_dma_buf_that_has_no_hooks(void) {
  rig_t rig = rig_with(NULL);
  unsigned char found[4096] = {0};
  FILE *stand_in = tmpfile();
  CHECK(stand_in && fwrite(found, sizeof found, 1, stand_in) == 1 && !fflush(stand_in));
  tidewire_region_options_t options = granting(TIDEWIRE_RIGHT_WRITE);
  tidewire_device_memory_t memory = TIDEWIRE_INIT(tidewire_device_memory_t);
  memory.length = sizeof found;
  tidewire_region_t region;
  OK(tidewire_register_dma_buf(rig.server, fileno(stand_in), 0, &memory, &options, &region));
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, sizeof found), place(import(rig.peer, region), 0)));
  OK(flush(rig.peer));
  rewind(stand_in);
  CHECK(fread(found, sizeof found, 1, stand_in) == 1 && !memcmp(found, rig.ours, sizeof found));
  fclose(stand_in);
  rig_free(rig);
}

static void device_memory_goes_through_its_hooks_where_there_is_no_nic(void) {
  rig_t rig = rig_with(NULL);
  vault_t vault = {0};
  FILE *stand_in = tmpfile();
  CHECK(stand_in);
  tidewire_copy_hooks_t hooks = {sizeof hooks, vault_read, vault_write};
  tidewire_region_options_t options = granting(ALL_RIGHTS);
  options.release = vault_release, options.context = &vault;
  tidewire_device_memory_t memory = TIDEWIRE_INIT(tidewire_device_memory_t);
  memory.address = 0x10000, memory.length = 64, memory.kind = TIDEWIRE_DEVICE_CUDA;
  memory.hooks = &hooks, memory.locality = "the left slot";
  tidewire_region_t regions[2];
  GIVES(ERROR_INVALID, tidewire_register_device(rig.server, &memory, &options, regions));
  memory.locality = "0000:3b:00.0";
  OK(tidewire_register_device(rig.server, &memory, &options, regions));
  memory.address = 0x20008;
  GIVES(ERROR_INVALID, tidewire_register_dma_buf(rig.server, -1, 8, &memory, &options, regions + 1));
  GIVES(ERROR_INVALID, tidewire_register_dma_buf(rig.server, fileno(stand_in), 0, &memory, &options, regions + 1));
  OK(tidewire_register_dma_buf(rig.server, fileno(stand_in), 8, &memory, &options, regions + 1));
  fclose(stand_in);
  for (size_t at = 0; at < COUNT(regions); at++) {
    tidewire_region_info_t info = TIDEWIRE_INIT(tidewire_region_info_t);
    OK(tidewire_region_info(regions[at], &info));
    CHECK(!info.memory && info.length == 64 && info.address == (at ? 0x20008 : 0x10000));
    OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 32), place(import(rig.peer, regions[at]), 32 * at)));
  }
  OK(flush(rig.peer));
  CHECK(!memcmp(vault.bytes, rig.ours, 32) && !memcmp(vault.bytes + 32, rig.ours, 32));
  memory.hooks = NULL;
  GIVES(ERROR_NEEDS_NIC, tidewire_register_device(rig.server, &memory, &options, regions));
  rig_free(rig);
  CHECK(vault.releases == 2);
}

// AddressSanitizer's allocator, which serves the library too.
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));
static _Thread_local volatile size_t allocations;
static void note_allocation(const volatile void *at, size_t size) { (void)at, (void)size, allocations++; }
static void note_free(const volatile void *at) { (void)at; }

static void steady_work_allocates_nothing(void) {
  CHECK(__sanitizer_install_malloc_and_free_hooks(note_allocation, note_free));
  rig_t rig = rig_with(NULL);
  CHECK(allocations > 0);
  tidewire_pair_t pair = {range(rig.local, 0, 1024), place(rig.remote, 1024)};
  tidewire_block_list_t list = {sizeof list, &pair, 1, 16, 8, {.stride_bytes = 32}, {.stride_bytes = 64}};
  tidewire_task_t tasks[] = {{TIDEWIRE_TASK_PUT, pair.local, place(rig.remote, 0), NULL},
                             {.kind = TIDEWIRE_TASK_PUT_BLOCKS, .blocks = &list}};
  tidewire_notification_t heard = TIDEWIRE_INIT(tidewire_notification_t);
  tidewire_peer_counters_t counters = TIDEWIRE_INIT(tidewire_peer_counters_t);
  // A thread's first sleep allocates.
  GIVES(ERROR_TIMED_OUT, tidewire_wait_notification(rig.server, 200000, &heard));
  for (int round = 0; round < 100; round++) {
    if (round == 10) allocations = 0;
    tidewire_request_t request;
    tidewire_batch_t batch;
    OK(tidewire_put(rig.peer, pair.local, pair.remote, &request));
    OK(finish(request, NULL));
    OK(tidewire_submit_batch(rig.peer, tasks, COUNT(tasks), NULL, &batch));
    OK(tidewire_fence(rig.peer));
    OK(tidewire_notify(rig.peer, "x", 1, &request));
    OK(tidewire_batch_wait(batch, PATIENCE_US, NULL));
    OK(tidewire_batch_free(batch));
    OK(tidewire_wait_notification(rig.server, PATIENCE_US, &heard));
    OK(finish(request, NULL));
    OK(tidewire_flush_all(rig.client, &request));
    OK(finish(request, NULL));
    OK(tidewire_peer_counters(rig.peer, &counters));
    GIVES(ERROR_TIMED_OUT, tidewire_wait_notification(rig.server, 0, &heard));
  }
  CHECK(allocations == 0);
  rig_free(rig);
}

int main(void) {
  RUN(operations_move_bytes_and_return_old_words);
  RUN(a_flow_moves_a_burst_of_any_length_or_none_of_it);
  RUN(a_batch_notifies_once_its_tasks_are_visible);
  RUN(block_lists_move_the_named_blocks_of_each_pair);
  RUN(work_behind_a_fence_is_cancelled_without_landing);
  RUN(copy_hooks_serve_peers_and_report_their_errors);
  RUN(the_callers_memory_is_released_once_and_never_after_a_refusal);
  RUN(constants_can_be_sent_and_never_written);
  RUN(addresses_lead_to_the_handles_that_hold_them);
  if (getenv("NIC_MODEL_LIBRARY")) RUN(a_nic_reaches_a_dma_buf_that_has_no_hooks);
  else RUN(device_memory_goes_through_its_hooks_where_there_is_no_nic);
  RUN(steady_work_allocates_nothing);
}
