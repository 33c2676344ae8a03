// Connections begin and end as they should, also under several threads.
#include "common.h"

static atomic_int rails_logged;

static void note_line(void *context, uint32_t level, const char *line) {
  CHECK(level <= TIDEWIRE_LOG_INFO && *line);
  if (level == TIDEWIRE_LOG_INFO && strstr(line, "opened a rail")) ++*(atomic_int *)context;
}

static void the_log_reaches_its_one_callback(void) {
  tidewire_engine_t engine;
  GIVES(ERROR_NULL, tidewire_set_log(TIDEWIRE_LOG_INFO, NULL, NULL));
  OK(tidewire_set_log(TIDEWIRE_LOG_INFO, note_line, &rails_logged));
  GIVES(ERROR_INVALID, tidewire_set_log(TIDEWIRE_LOG_INFO, note_line, NULL));
  OK(tidewire_engine_new(NULL, &engine));
  CHECK(rails_logged == 1);
  OK(tidewire_engine_free(engine));
}

static void options_override_the_environment(void) {
  tidewire_setting_t settings[] = {{"drivers", "loopback"}, {"lanes_per_rail", "3"}};
  tidewire_limits_t limits = TIDEWIRE_INIT(tidewire_limits_t);
  limits.batches = 1, limits.tasks = 2;
  tidewire_engine_options_t options = TIDEWIRE_INIT(tidewire_engine_options_t);
  options.settings = settings, options.setting_count = COUNT(settings), options.limits = &limits;
  options.listen = "127.0.0.1:0", options.advertise = "127.0.0.1", options.token = "secret";
  options.threads = 2;
  rig_t rig = rig_with(&options);

  tidewire_engine_info_t engine = TIDEWIRE_INIT(tidewire_engine_info_t);
  tidewire_rail_info_t rail = TIDEWIRE_INIT(tidewire_rail_info_t);
  tidewire_peer_info_t peer = TIDEWIRE_INIT(tidewire_peer_info_t);
  OK(tidewire_engine_info(rig.client, &engine));
  OK(tidewire_rail_info(rig.client, 0, &rail));
  OK(tidewire_peer_info(rig.peer, &peer));
  CHECK(engine.threads == 2 && engine.rails == 1 && !strcmp(rail.driver, "loopback"));
  CHECK(peer.is_connected && peer.lanes == 3 && !strcmp(peer.driver, "loopback"));
  OK(tidewire_replace_lane(rig.peer, 2));
  GIVES(ERROR_INVALID, tidewire_replace_lane(rig.peer, 3));

  tidewire_task_t put = {TIDEWIRE_TASK_PUT, range(rig.local, 0, 1), place(rig.remote, 0), NULL};
  tidewire_task_t tasks[] = {put, put, put};
  tidewire_batch_t batch;
  GIVES(ERROR_NEVER_FITS, tidewire_submit_batch(rig.peer, tasks, 3, NULL, &batch));
  // Only the caller can free these, so the last call does not wait.
  tidewire_batch_options_t patient = TIDEWIRE_INIT(tidewire_batch_options_t);
  patient.room_timeout_us = TIDEWIRE_FOREVER;
  for (int held = 0; held < 4; held++) OK(tidewire_submit_batch(rig.peer, tasks, 1, &patient, &batch));
  GIVES(ERROR_FULL, tidewire_submit_batch(rig.peer, tasks, 1, &patient, &batch));

  tidewire_engine_t stranger;
  options.token = "guess";
  OK(tidewire_engine_new(&options, &stranger));
  GIVES(ERROR_TOKEN, tidewire_wait_connected(dial(stranger, rig.server), PATIENCE_US));
  OK(tidewire_engine_free(stranger));
  rig_free(rig);
}

static void regions_are_found_by_name_or_by_text(void) {
  rig_t rig = rig_with(NULL);
  tidewire_remote_t remote;
  bool was_published;
  char text[4096];
  OK(tidewire_publish(rig.server, "cache", rig.target));
  OK(tidewire_import_published(rig.peer, "cache", TIDEWIRE_FOREVER, &remote));
  OK(tidewire_release(remote));
  OK(tidewire_unpublish(rig.server, "cache", &was_published));
  CHECK(was_published);
  tidewire_code_t code = tidewire_import_published(rig.peer, "cache", 200000, &remote);
  CHECK((code == TIDEWIRE_ERROR_NOT_PUBLISHED || code == TIDEWIRE_ERROR_TIMED_OUT) && !remote.id);

  OK(tidewire_region_descriptor_text(rig.target, text, sizeof text, NULL));
  OK(tidewire_import_text(rig.peer, text, &remote));
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 1), place(remote, 0)));
  OK(flush(rig.peer));
  CHECK(rig.theirs[0] == 1);
  OK(tidewire_region_descriptor_text(rig.local, text, sizeof text, NULL));
  GIVES(ERROR_FOREIGN_DESCRIPTOR, tidewire_import_text(rig.peer, text, &remote));
  GIVES(ERROR_BAD_DESCRIPTOR, tidewire_import(rig.peer, "junk", 4, &remote));
  rig_free(rig);
}

static void both_sides_hear_why_a_connection_ended(void) {
  rig_t rig = rig_with(NULL);
  tidewire_peer_t caller = next_event(rig.server, TIDEWIRE_EVENT_CONNECTED).peer;
  uint64_t round_trip_us = 0;
  OK(tidewire_ping(caller, PATIENCE_US, &round_trip_us));
  CHECK(round_trip_us > 0);
  OK(tidewire_close(rig.peer));
  tidewire_event_t ours = next_event(rig.client, TIDEWIRE_EVENT_DISCONNECTED);
  tidewire_event_t theirs = next_event(rig.server, TIDEWIRE_EVENT_DISCONNECTED);
  CHECK(ours.peer.id == rig.peer.id && ours.reason == TIDEWIRE_REASON_CLOSED);
  CHECK(theirs.peer.id == caller.id && theirs.reason == TIDEWIRE_REASON_PEER_CLOSED && *theirs.text);
  GIVES(ERROR_STALE, tidewire_fence(rig.peer));
  OK(tidewire_release(rig.remote));

  tidewire_peer_t again = dial(rig.client, rig.server);
  OK(tidewire_wait_connected(again, PATIENCE_US));
  OK(tidewire_peer_free(again));
  ours = next_event(rig.client, TIDEWIRE_EVENT_DISCONNECTED);
  CHECK(ours.reason == TIDEWIRE_REASON_ABORTED);
  rig_free(rig);
}

static void a_revoked_peer_writes_no_more(void) {
  rig_t rig = rig_with(NULL);
  tidewire_region_options_t options = granting(ALL_RIGHTS);
  options.flags = TIDEWIRE_REGION_REVOCABLE;
  tidewire_region_t region;
  OK(tidewire_deregister(rig.target));
  OK(tidewire_allocate(rig.server, 8, &options, &region));
  tidewire_remote_t remote = import(rig.peer, region);
  OK(tidewire_revoke(next_event(rig.server, TIDEWIRE_EVENT_CONNECTED).peer));
  // This is refused or fails, according to whether the news has come.
  (void)tidewire_put_silent(rig.peer, range(rig.local, 0, 8), place(remote, 0));
  CHECK(next_event(rig.server, TIDEWIRE_EVENT_DISCONNECTED).reason == TIDEWIRE_REASON_REVOKED);
  OK(tidewire_wait_closed(rig.peer, PATIENCE_US));
  CHECK(!memory_of(region)[0]);
  rig_free(rig);
}

static void a_close_gives_a_failure_that_nobody_has_seen_once(void) {
  rig_t rig = rig_with(NULL);
  OK(tidewire_deregister(rig.target));
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 8), place(rig.remote, 0)));
  OK(tidewire_close(rig.peer));
  GIVES(FAILED_WRONG_KEY, tidewire_wait_closed(rig.peer, PATIENCE_US));
  OK(tidewire_wait_closed(rig.peer, PATIENCE_US));
  OK(tidewire_revoke(rig.peer));
  rig_free(rig);
}

static void ranges_that_overlap_and_regions_of_other_peers_are_refused(void) {
  rig_t rig = rig_with(NULL);
  tidewire_region_t alias;
  OK(tidewire_register(rig.client, memory_of(rig.target), 8, NULL, &alias));
  GIVES(ERROR_INVALID, tidewire_put_silent(rig.peer, range(alias, 0, 8), place(rig.remote, 1)));
  OK(tidewire_deregister(alias));

  tidewire_peer_t other = dial(rig.client, rig.server);
  OK(tidewire_wait_connected(other, PATIENCE_US));
  GIVES(ERROR_INVALID, tidewire_put_silent(other, range(rig.local, 0, 8), place(rig.remote, 0)));
  rig_free(rig);
}

static void *add_up(void *context) {
  rig_t *rig = context;
  CHECK(!*tidewire_last_error());
  for (int round = 0; round < 100; round++) {
    tidewire_request_t request;
    OK(tidewire_fetch_add(rig->peer, place(rig->remote, 0), 1, &request));
    OK(finish(request, NULL));
    GIVES(ERROR_STALE, tidewire_request_free(request));
  }
  return NULL;
}

static void threads_share_a_peer_and_keep_their_own_errors(void) {
  rig_t rig = rig_with(NULL);
  pthread_t threads[4];
  uint64_t sum;
  GIVES(ERROR_NULL, tidewire_flush(rig.peer, NULL));
  for (size_t at = 0; at < COUNT(threads); at++) CHECK(!pthread_create(threads + at, NULL, add_up, &rig));
  for (size_t at = 0; at < COUNT(threads); at++) CHECK(!pthread_join(threads[at], NULL));
  SAYS("`request` is a null pointer");
  OK(tidewire_region_read(rig.target, 0, &sum, sizeof sum));
  CHECK(sum == 400);
  rig_free(rig);
}

// Each waiter may begin before or after its handle is freed.
static void *wait_for_batch(void *batch) {
  tidewire_code_t code = tidewire_batch_wait(*(tidewire_batch_t *)batch, PATIENCE_US, NULL);
  CHECK(code == TIDEWIRE_FAILED_CANCELLED || code == TIDEWIRE_ERROR_STALE);
  return NULL;
}

static void *wait_for_notification(void *engine) {
  tidewire_notification_t heard = TIDEWIRE_INIT(tidewire_notification_t);
  tidewire_code_t code = tidewire_wait_notification(*(tidewire_engine_t *)engine, PATIENCE_US, &heard);
  CHECK(code == TIDEWIRE_ERROR_SHUT_DOWN || code == TIDEWIRE_ERROR_STALE);
  return NULL;
}

static void freeing_a_handle_wakes_those_who_wait_on_it(void) {
  rig_t rig = rig_with(NULL);
  vault_t vault = {.is_shut = 1};
  tidewire_task_t put = {TIDEWIRE_TASK_PUT, range(rig.local, 0, 8), place(rig.remote, 0), NULL};
  tidewire_batch_t batch;
  pthread_t first, second;
  OK(tidewire_put_silent(rig.peer, put.local, place(open_vault(rig, &vault), 0)));
  OK(tidewire_fence(rig.peer));
  OK(tidewire_submit_batch(rig.peer, &put, 1, NULL, &batch));
  CHECK(!pthread_create(&first, NULL, wait_for_batch, &batch));
  CHECK(!pthread_create(&second, NULL, wait_for_notification, &rig.client));
  for (int naps = 0; naps < 50; naps++) nap();
  OK(tidewire_batch_free(batch));
  CHECK(!pthread_join(first, NULL));
  vault.is_shut = 0;
  OK(tidewire_engine_shutdown(rig.server));
  GIVES(ERROR_SHUT_DOWN, tidewire_allocate(rig.server, 8, NULL, &rig.target));
  rig_free(rig);
  CHECK(!pthread_join(second, NULL));
}

static void long_notifications_wait_for_room_and_for_a_buffer(void) {
  rig_t rig = rig_with(NULL);
  tidewire_request_t request;
  for (int sent = 0; sent < 20; sent++) {
    OK(tidewire_notify_within(rig.peer, rig.ours, REGION_BYTES, PATIENCE_US, &request));
    OK(tidewire_request_detach(request));
  }
  tidewire_notification_t brief = TIDEWIRE_INIT(tidewire_notification_t);
  tidewire_peer_t from;
  size_t length;
  GIVES(ERROR_TOO_SMALL, tidewire_wait_notification(rig.server, PATIENCE_US, &brief));
  GIVES(ERROR_TOO_SMALL, tidewire_wait_notification_into(rig.server, 0, &from, NULL, 0, &length));
  CHECK(length == REGION_BYTES);
  for (int read = 0; read < 20; read++) {
    memset(rig.theirs, 0, REGION_BYTES);
    OK(tidewire_wait_notification_into(rig.server, PATIENCE_US, &from, rig.theirs, length, &length));
    CHECK(length == REGION_BYTES && !memcmp(rig.ours, rig.theirs, length));
  }
  CHECK(from.id == next_event(rig.server, TIDEWIRE_EVENT_CONNECTED).peer.id);
  rig_free(rig);
}

static void peers_are_listed_and_a_dead_one_keeps_its_facts(void) {
  rig_t rig = rig_with(NULL);
  tidewire_peer_t peers[2];
  size_t count;
  GIVES(ERROR_TOO_SMALL, tidewire_engine_peers(rig.client, NULL, 0, &count));
  OK(tidewire_engine_peers(rig.client, peers, COUNT(peers), &count));
  CHECK(count == 1 && peers[0].id == rig.peer.id);
  OK(tidewire_put_silent(rig.peer, range(rig.local, 0, 77), place(rig.remote, 0)));
  OK(flush(rig.peer));
  static char metrics[65536];
  OK(tidewire_engine_metrics(rig.client, metrics, sizeof metrics, NULL));
  CHECK(strstr(metrics, "tidewire_posted_bytes_total{") && strstr(metrics, "} 77\n"));

  OK(tidewire_engine_shutdown(rig.server));
  OK(tidewire_wait_closed(rig.peer, PATIENCE_US));
  GIVES(FAILED_DISCONNECTED, tidewire_put_silent(rig.peer, range(rig.local, 0, 8), place(rig.remote, 0)));
  SAYS("the peer closed");
  tidewire_peer_info_t info = TIDEWIRE_INIT(tidewire_peer_info_t);
  tidewire_peer_counters_t counters = TIDEWIRE_INIT(tidewire_peer_counters_t);
  OK(tidewire_peer_info(rig.peer, &info));
  OK(tidewire_peer_counters(rig.peer, &counters));
  CHECK(!info.is_connected && info.ending == TIDEWIRE_REASON_PEER_CLOSED && info.rails == 1);
  CHECK(counters.bytes == 77);
  rig_free(rig);
}

int main(void) {
  RUN(the_log_reaches_its_one_callback);
  RUN(options_override_the_environment);
  RUN(regions_are_found_by_name_or_by_text);
  RUN(both_sides_hear_why_a_connection_ended);
  RUN(long_notifications_wait_for_room_and_for_a_buffer);
  RUN(peers_are_listed_and_a_dead_one_keeps_its_facts);
  RUN(a_revoked_peer_writes_no_more);
  RUN(a_close_gives_a_failure_that_nobody_has_seen_once);
  RUN(ranges_that_overlap_and_regions_of_other_peers_are_refused);
  RUN(threads_share_a_peer_and_keep_their_own_errors);
  RUN(freeing_a_handle_wakes_those_who_wait_on_it);
}
