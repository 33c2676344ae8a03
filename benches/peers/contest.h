// What the contestants in C share. contestants.py says what a contestant is given and what it prints.

#define _GNU_SOURCE
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
// A waiting side makes this many turns between looks at something slower.
#define SPINS 1024
#define ENDPOINTS_MAX 64
#define LAST_WORD UINT64_MAX

static bool leads, is_tcp;
static const char *work;
static size_t size, count, stride, span, endpoints;
static double seconds;

static void fail(const char *condition, int line) {
  fprintf(stderr, "line %d: %s does not hold\n", line, condition);
  exit(1);
}

static bool is(const char *name) { return !strcmp(work, name); }

static bool is_get(void) { return is("get") || is("gather"); }

static bool is_set(const char *variable, const char *value) { return getenv(variable) && !strcmp(getenv(variable), value); }

static void read_arguments(int argc, char **argv) {
  REQUIRE(argc == 9);
  leads = !strcmp(argv[1], "lead");
  is_tcp = !strcmp(argv[2], "tcp");
  work = argv[3];
  size = strtoul(argv[4], NULL, 10);
  count = strtoul(argv[5], NULL, 10);
  stride = strtoul(argv[6], NULL, 10);
  endpoints = strtoul(argv[7], NULL, 10);
  seconds = strtod(argv[8], NULL);
  REQUIRE(endpoints <= ENDPOINTS_MAX);
  span = (count - 1) * stride + size;
}

// Sends a message to the other side, and puts that side's in its place.
static void exchange(void *message, size_t length) {
  REQUIRE(send(STDIN_FILENO, message, length, 0) == (ssize_t)length);
  REQUIRE(recv(STDIN_FILENO, message, length, MSG_WAITALL) == (ssize_t)length);
}

// Sleeps until the other side speaks, or a descriptor that is not negative is readable.
static void await_input(int descriptor) {
  poll((struct pollfd[]){{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = descriptor, .events = POLLIN}}, 2, -1);
}

// Words that a side counts in start at 0. All other memory gets a pattern.
static void fill(char *memory, uint64_t seed) {
  if (is("latency") || is("add")) return;
  for (size_t word = 0; word < span / 8; word++) ((uint64_t *)memory)[word] = (word + (seed << 32)) * 0x9e3779b97f4a7c15;
}

static uint64_t digest(const char *memory) {
  uint64_t sum = 0;
  for (size_t index = 0; index < (stride ? count : 1); index++)
    for (size_t at = 0; at < size; at += 8) sum = sum * 31 + *(const uint64_t *)(memory + index * stride + at);
  return sum;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static double rounds_a_second(void (*round)(void), double duration) {
  double started = now(), rounds = 0, elapsed;
  do round(), rounds++;
  while ((elapsed = now() - started) < duration);
  return rounds / elapsed;
}

// Warms up, changes the pattern so that only timed work can make the digests agree, and measures.
static void measure(void (*round)(void), char *memory) {
  rounds_a_second(round, seconds / 4);
  fill(memory, 2);
  printf("rate %f\n", count * rounds_a_second(round, seconds));
}
