// The clock, random bytes, input and output of all three machines, which QEMU serves through semihosting.

#include "board.h"

// Each file in `boards` has this.
uintptr_t semihost(uintptr_t operation, void *argument);

enum { OPEN = 1, CLOSE = 2, WRITE_TEXT = 4, READ = 6, EXIT = 0x20, ELAPSED_NS = 0x30 };
enum { APPLICATION_EXIT = 0x20026 };

// Reads a file of the machine that runs QEMU until `bytes` is full or the file ends.
static size_t read_file(const char *name, size_t name_length, void *bytes, size_t capacity) {
  uintptr_t file = semihost(OPEN, (uintptr_t[]){(uintptr_t)name, 0, name_length});
  size_t count = 0, missing = 0, wanted = capacity;
  for (; wanted > 0; count += wanted - missing, wanted = missing) {
    missing = semihost(READ, (uintptr_t[]){file, (uintptr_t)bytes + count, wanted});
    if (missing >= wanted) break;
  }
  semihost(CLOSE, &file);
  return count;
}

uint64_t board_now_us(void) {
  uint64_t now_ns;
  semihost(ELAPSED_NS, &now_ns);
  return now_ns / 1000;
}

void board_random(uint8_t *bytes, size_t length) {
  if (read_file("/dev/urandom", 12, bytes, length) < length) board_exit(1, "no random bytes");
}

void board_read_input(char *text, size_t capacity) {
  text[read_file("/dev/stdin", 10, text, capacity - 1)] = 0;
}

// The stack begins as zeros, so its lowest other byte shows how much of it has been used.
static void print_stack_bytes(void) {
  extern const volatile uint8_t stack_bottom[], stack_top[];
  const volatile uint8_t *deepest = stack_bottom;
  while (!*deepest) deepest++;
  char digits[8] = "", *first = &digits[7];
  for (size_t bytes = stack_top - deepest; bytes > 0; bytes /= 10) *--first = '0' + bytes % 10;
  semihost(WRITE_TEXT, first);
}

void board_exit(int status, const char *message) {
  semihost(WRITE_TEXT, "firmware: ");
  semihost(WRITE_TEXT, (char *)message);
  semihost(WRITE_TEXT, " (");
  print_stack_bytes();
  semihost(WRITE_TEXT, " bytes of stack)\n");
  for (;;) semihost(EXIT, (uintptr_t[]){APPLICATION_EXIT, status});
}

_Noreturn void board_trap(void) { board_exit(1, "the processor took an exception"); }
