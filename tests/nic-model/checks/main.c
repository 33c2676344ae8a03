/* Runs every ordinary check, or the one special check or scenario that the argument names. */
#include "rig.h"

static void run(const struct check *check) {
  printf("%s\n", check->name);
  fflush(stdout);
  model.pause();
  struct end near = open_end(0), far = open_end(1);
  connect_ends(&near, &far);
  check->run(&near, &far);
  close_end(&near);
  close_end(&far);
  struct counters counters;
  model.counters(&counters);
  CHECK(counters.live_objects == 0 && model.locked_bytes() == 0);
}

static bool run_scenario(const char *name) {
  const struct scenario *scenarios[] = {
      clock_scenarios, gpu_scenarios, limit_scenarios, plane_scenarios, shared_receive_scenarios,
      NULL};
  for (const struct scenario **group = scenarios; *group; group++)
    for (const struct scenario *scenario = *group; scenario->name; scenario++)
      if (!strcmp(scenario->name, name)) {
        model.pause();
        scenario->run();
        return true;
      }
  return false;
}

int main(int count, char **arguments) {
  find_model();
  if (count > 1 && !strcmp(arguments[1], "open")) {
    struct end end = open_end(0);
    close_end(&end);
  } else if (count > 1) {
    if (run_scenario(arguments[1]))
      return 0;
    const struct check *check = special_checks;
    while (check->name && strcmp(check->name, arguments[1]))
      check++;
    CHECK(check->name);
    run(check);
  } else {
    const struct check *groups[] = {transfer_checks, placement_checks, error_checks,
                                    control_checks, shared_receive_checks, NULL};
    for (const struct check **group = groups; *group; group++)
      for (const struct check *check = *group; check->name; check++)
        run(check);
  }
}
