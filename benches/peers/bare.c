// The work with no library: stores and memcpy on shared memory, or a TCP socket for each endpoint,
// whose order is its fence. With CONTEST_WAIT=block the sockets' calls block, and otherwise they spin.
// BARE_CALL_KIB caps what one call moves.

#include "contest.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>

static char *own, *theirs;
static uint64_t counter;
static int streams[ENDPOINTS_MAX], wait_flag;
static size_t call_bytes;

static char *map(int fd) {
  char *memory = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
  REQUIRE(memory != MAP_FAILED);
  return memory;
}

static void share_memory(void) {
  int fd = memfd_create("bare", 0);
  REQUIRE(fd >= 0 && !ftruncate(fd, span));
  own = map(fd);
  fill(own, leads);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
  exchange(path, sizeof path);
  theirs = map(open(path, O_RDWR));
}

static void connect_streams(void) {
  REQUIRE((own = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
  fill(own, leads);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(!bind(listener, &address, length) && !listen(listener, ENDPOINTS_MAX) && !getsockname(listener, &address, &length));
  exchange(&address, length);
  for (size_t index = 0; index < endpoints; index++) {
    int stream = streams[index] = leads ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    REQUIRE(!leads || !connect(stream, &address, length));
    REQUIRE(!setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
  }
  wait_flag = is_set("CONTEST_WAIT", "block") ? 0 : MSG_DONTWAIT;
  call_bytes = getenv("BARE_CALL_KIB") ? strtoul(getenv("BARE_CALL_KIB"), NULL, 10) << 10 : SIZE_MAX;
}

static size_t moved(ssize_t result) {
  REQUIRE(result > 0 || (result < 0 && errno == EAGAIN));
  return result > 0 ? result : 0;
}

static void move(bool sends, void *bytes, size_t length) {
  for (char *at = bytes, *end = at + length; at < end;)
    at += moved(sends ? send(*streams, at, end - at, wait_flag) : recv(*streams, at, end - at, wait_flag));
}

// Moves `length` blocks from the one at `first` on, in calls of at most `call_bytes`.
static void move_share(bool sends, int stream, size_t first, size_t length) {
  struct iovec parts[length];
  for (size_t done = 0; done < length * size;) {
    struct msghdr call = {.msg_iov = parts};
    for (size_t index = done / size, skipped = done % size, room = call_bytes; index < length && room; index++) {
      size_t bytes = size - skipped < room ? size - skipped : room;
      parts[call.msg_iovlen++] = (struct iovec){own + (first + index) * stride + skipped, bytes};
      room -= bytes, skipped = 0;
    }
    done += moved(sends ? sendmsg(stream, &call, wait_flag) : recvmsg(stream, &call, wait_flag));
  }
}

static void move_blocks(bool sends) {
  for (size_t index = 0, share = count / endpoints; index < endpoints; index++)
    move_share(sends, streams[index], index * share, share);
}

static void send_word(uint64_t value) {
  if (is_tcp) move(true, &value, sizeof value);
  else atomic_store_explicit((_Atomic uint64_t *)theirs, value, memory_order_release);
}

static uint64_t await_word(uint64_t old) {
  uint64_t value = old;
  if (is_tcp) move(false, &value, sizeof value);
  else while ((value = atomic_load_explicit((_Atomic uint64_t *)own, memory_order_acquire)) == old) {}
  return value;
}

static void ping_pong(void) {
  for (size_t index = 0; index < count; index++) {
    send_word(++counter);
    REQUIRE(await_word(counter - 1) == counter);
  }
}

static void stream_round(void) {
  send_word(++counter);
  move_blocks(!is_get());
  if (!is_get()) await_word(0);
}

// Each word goes by itself, and comes back.
static void trip_round(void) {
  for (size_t index = 0; index < count; index++) {
    send_word(*(uint64_t *)(own + index * stride));
    await_word(0);
  }
}

static void copy_round(void) {
  char *to = is_get() ? own : theirs, *from = is_get() ? theirs : own;
  if (size == 8)
    for (size_t at = 0, end = span, step = stride; at < end; at += step)
      *(volatile uint64_t *)(to + at) = *(volatile uint64_t *)(from + at);
  else
    for (size_t index = 0; index < count; index++) memcpy(to + index * stride, from + index * stride, size);
}

static void add_round(void) {
  for (size_t index = 0; index < count; index++) REQUIRE(atomic_fetch_add((_Atomic uint64_t *)theirs, 1) == counter++);
}

static void follow(void) {
  if (is("trip"))
    for (uint64_t next, index = 0; (next = await_word(0)) != LAST_WORD; index++) send_word(*(uint64_t *)(own + index % count * stride) = next);
  else if (is_tcp || is("latency"))
    for (uint64_t next; (next = await_word(counter)) != LAST_WORD; counter = next) {
      if (!is("latency")) move_blocks(is_get());
      if (!is_get()) send_word(next);
    }
  await_input(-1);
}

int main(int argc, char **argv) {
  read_arguments(argc, argv);
  is_tcp ? connect_streams() : share_memory();
  if (leads) {
    measure(is("latency") ? ping_pong : is("trip") ? trip_round : is_tcp ? stream_round : is("add") ? add_round : copy_round, own);
    if (is_tcp || is("latency")) send_word(LAST_WORD);
  } else {
    follow();
  }
  exchange(&(char){0}, 1);
  printf("digest %" PRIu64 "\n", is("latency") || (is("add") && leads) ? counter : digest(own));
}
