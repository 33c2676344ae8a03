// The work with no library: stores and memcpy on shared memory, or a TCP socket for each endpoint,
// whose order is its fence. With BARE_WAIT=block the sockets' calls block, and otherwise they spin.

#include "contest.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>

static char *own, *theirs;
static uint64_t ball;
static int streams[ENDPOINTS_MAX], wait_flag;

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
  int door = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(!bind(door, &address, length) && !listen(door, ENDPOINTS_MAX) && !getsockname(door, &address, &length));
  exchange(&address, length);
  for (size_t index = 0; index < endpoints; index++) {
    int stream = streams[index] = leads ? socket(AF_INET, SOCK_STREAM, 0) : accept(door, NULL, NULL);
    REQUIRE(!leads || !connect(stream, &address, length));
    REQUIRE(!setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
  }
  wait_flag = getenv("BARE_WAIT") && !strcmp(getenv("BARE_WAIT"), "block") ? 0 : MSG_DONTWAIT;
}

static void move(bool sends, void *bytes, size_t length) {
  for (char *at = bytes, *end = at + length; at < end;) {
    ssize_t moved = sends ? send(*streams, at, end - at, wait_flag) : recv(*streams, at, end - at, wait_flag);
    REQUIRE(moved > 0 || (moved < 0 && errno == EAGAIN));
    at += moved > 0 ? moved : 0;
  }
}

static void move_parts(bool sends, int stream, struct iovec *parts, size_t length) {
  for (struct msghdr rest = {.msg_iov = parts, .msg_iovlen = length}; rest.msg_iovlen;) {
    ssize_t moved = sends ? sendmsg(stream, &rest, wait_flag) : recvmsg(stream, &rest, wait_flag);
    REQUIRE(moved > 0 || (moved < 0 && errno == EAGAIN));
    for (; moved > 0 && (size_t)moved >= rest.msg_iov->iov_len; rest.msg_iovlen--) moved -= rest.msg_iov++->iov_len;
    if (moved > 0) *rest.msg_iov = (struct iovec){(char *)rest.msg_iov->iov_base + moved, rest.msg_iov->iov_len - moved};
  }
}

static void move_blocks(bool sends) {
  struct iovec parts[count];
  for (size_t index = 0; index < count; index++) parts[index] = (struct iovec){own + index * stride, size};
  for (size_t index = 0, share = count / endpoints; index < endpoints; index++)
    move_parts(sends, streams[index], parts + index * share, share);
}

static void throw(uint64_t value) {
  if (is_tcp) move(true, &value, sizeof value);
  else atomic_store_explicit((_Atomic uint64_t *)theirs, value, memory_order_release);
}

static uint64_t catch(uint64_t old) {
  uint64_t value = old;
  if (is_tcp) move(false, &value, sizeof value);
  else while ((value = atomic_load_explicit((_Atomic uint64_t *)own, memory_order_acquire)) == old) {}
  return value;
}

static void rally(void) {
  for (size_t index = 0; index < count; index++) {
    throw(++ball);
    REQUIRE(catch(ball - 1) == ball);
  }
}

static void stream_round(void) {
  throw(++ball);
  move_blocks(!is("get"));
  if (!is("get")) catch(0);
}

static void copy_round(void) {
  char *to = is("get") ? own : theirs, *from = is("get") ? theirs : own;
  if (size == 8)
    for (size_t at = 0, end = span, step = stride; at < end; at += step)
      *(volatile uint64_t *)(to + at) = *(volatile uint64_t *)(from + at);
  else
    for (size_t index = 0; index < count; index++) memcpy(to + index * stride, from + index * stride, size);
}

static void add_round(void) {
  for (size_t index = 0; index < count; index++) REQUIRE(atomic_fetch_add((_Atomic uint64_t *)theirs, 1) == ball++);
}

static void follow(void) {
  if (is_tcp || is("latency"))
    for (uint64_t next; (next = catch(ball)) != LAST_BALL; ball = next) {
      if (!is("latency")) move_blocks(is("get"));
      if (!is("get")) throw(next);
    }
  while (!has_other_spoken()) {}
}

int main(int argc, char **argv) {
  read_arguments(argc, argv);
  is_tcp ? connect_streams() : share_memory();
  if (leads) {
    measure(is("latency") ? rally : is_tcp ? stream_round : is("add") ? add_round : copy_round, own);
    if (is_tcp || is("latency")) throw(LAST_BALL);
  } else {
    follow();
  }
  exchange(&(char){0}, 1);
  printf("digest %" PRIu64 "\n", is("latency") || (is("add") && leads) ? ball : digest(own));
}
