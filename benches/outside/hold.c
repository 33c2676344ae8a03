// Preloaded, this keeps an engine's progress thread asleep. The calling thread must then do all of a
// put's work itself, so its count is complete, and does not depend on how threads are scheduled.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static atomic_bool is_wanted, is_held;

// Returns once the thread is held. It sleeps for at most a second at a time.
void hold_progress_thread(void) {
  is_wanted = true;
  while (!is_held) usleep(1000);
}

// The call in which a progress thread sleeps.
int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask) {
  char name[16] = "";
  prctl(PR_GET_NAME, name);
  if (is_wanted && strcmp(name, "tidewire-0") == 0) {
    is_held = true;
    for (;;) pause();
  }
  __typeof__(ppoll) *next = dlsym(RTLD_NEXT, "ppoll");
  return next(fds, count, timeout, mask);
}
