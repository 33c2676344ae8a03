/* Runs every ordinary check, or the one special check that the argument names. */
#include "rig.h"

static void run(const struct check *check) {
  fprintf(stderr, "%s\n", check->name);
  pid_t child = fork();
  if (!child) {
    alarm(30);
    check->run();
    exit(0);
  }
  OK(outcome(child));
}

int main(int count, char **arguments) {
  if (count > 1) {
    const struct check *check = special_checks;
    while (check->name && strcmp(check->name, arguments[1]))
      check++;
    CHECK(check->name);
    run(check);
  } else {
    const struct check *groups[] = {context_checks, memory_checks, order_checks, sharing_checks, NULL};
    for (const struct check **group = groups; *group; group++)
      for (const struct check *check = *group; check->name; check++)
        run(check);
  }
}
