// Preloaded, this keeps an engine's progress thread asleep. The calling thread must then do all of a
// put's work itself, so its count is complete, and does not depend on how threads are scheduled.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __x86_64__
#define SYSTEM_CALL_RESULT gregs[REG_RAX]
#else
#define SYSTEM_CALL_RESULT regs[0]
#endif

static atomic_bool is_held;

// A signal that interrupts a system call has found the thread asleep, and so without the worker's lock.
static void hold_if_asleep(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  if ((long)((ucontext_t *)context)->uc_mcontext.SYSTEM_CALL_RESULT != -EINTR) return;
  is_held = true;
  for (;;) pause();
}

// Returns the progress thread's id, or 0 if no thread has taken its name yet.
static pid_t progress_thread(void) {
  pid_t thread = 0;
  glob_t names;
  if (glob("/proc/self/task/*/comm", 0, NULL, &names) != 0) errx(1, "cannot list the threads");
  for (size_t at = 0; at < names.gl_pathc; at++) {
    char name[16] = "";
    FILE *file = fopen(names.gl_pathv[at], "r");
    if (!file) continue;
    if (fscanf(file, "%15s", name) == 1 && strcmp(name, "tidewire-0") == 0) {
      sscanf(names.gl_pathv[at], "/proc/self/task/%d", &thread);
    }
    fclose(file);
  }
  globfree(&names);
  return thread;
}

// Returns once the thread is held, and ends the program if that takes over a minute. The thread blocks most other signals.
void hold_progress_thread(void) {
  sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = hold_if_asleep, .sa_flags = SA_SIGINFO}, NULL);
  for (int tries = 0; !is_held; tries++) {
    if (tries == 6000) errx(1, "the progress thread was never found asleep");
    pid_t thread = progress_thread();
    if (thread) tgkill(getpid(), thread, SIGPROF);
    usleep(10000);
  }
}
