// Tidewire: one-sided RDMA transfers, with fences that never block.
// Generated from the Rust source by cbindgen: do not edit. SPDX-License-Identifier: MIT OR Apache-2.0
//
// - Any thread may make any call. Nearly all return a tidewire_code_t.
// - Handles are values. A zeroed one is null. One that is null, freed or of another kind is an error.
//   A call that fails to make a handle gives a null one.
// - A null pointer is an error, unless it is to options, to an array of no items, or said to be optional.
// - Begin each struct that has a `size` with TIDEWIRE_INIT, also those that a call fills. Zero is the
//   default of every option.
// - No call keeps a pointer to its arguments, except to registered memory and a callback's context.
// - Text is UTF-8 and ends with a NUL. A call that fills a `buffer` sets the optional `length` to what
//   it has to give, without any NUL, also if that does not fit in `capacity`.

#ifndef TIDEWIRE_H
#define TIDEWIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A value of a struct type that has its `size` set, and is otherwise zero.
#ifdef __cplusplus
#define TIDEWIRE_INIT(type) ([] { type value{}; value.size = sizeof value; return value; }())
#else
#define TIDEWIRE_INIT(type) ((type){.size = sizeof(type)})
#endif

// A `timeout_us` that never runs out. One of 0 looks once.
#define TIDEWIRE_FOREVER UINT64_MAX

// Room for any address as text.
#define TIDEWIRE_ADDRESS_BYTES_MAX 128

// Pin the region, or use bounce buffers if the locked-memory limit or a removed NIC prevents that.
#define TIDEWIRE_PINNING_AUTO 0

// Pin it, or fail.
#define TIDEWIRE_PINNING_ALWAYS 1

// Do not pin it, and let no peer map it.
#define TIDEWIRE_PINNING_NEVER 2

// The device does the region's atomics if the engine has only RDMA rails, and else the CPU.
#define TIDEWIRE_ATOMICS_AUTO 0

// The owner's CPU does them.
#define TIDEWIRE_ATOMICS_CPU 1

// The device of the first RDMA rail does them, if it can.
#define TIDEWIRE_ATOMICS_DEVICE 2

// Lets no peer map the region, so that any can be revoked.
#define TIDEWIRE_REGION_REVOCABLE 1

// Lets a NIC's writes to it land in any order. Fences hold all the same.
#define TIDEWIRE_REGION_RELAXED_ORDERING 2

// Forbids relaxed ordering, also where it is the default.
#define TIDEWIRE_REGION_STRICT_ORDERING 4

// Has nothing write it, so that it may be memory which cannot be written. A get into it,
// `tidewire_region_write` and any right but `TIDEWIRE_RIGHT_READ` give `TIDEWIRE_ERROR_READ_ONLY`.
#define TIDEWIRE_REGION_READ_ONLY 8

// The memory is an NVIDIA GPU's if the program uses CUDA, and else some other device's.
#define TIDEWIRE_DEVICE_AUTO 0

// It is an NVIDIA GPU's.
#define TIDEWIRE_DEVICE_CUDA 1

// It is an AMD GPU's.
#define TIDEWIRE_DEVICE_ROCM 2

// It is some other device's.
#define TIDEWIRE_DEVICE_OTHER 3

// Peers may get from the region.
#define TIDEWIRE_RIGHT_READ 1

// Peers may put into it.
#define TIDEWIRE_RIGHT_WRITE 2

// Peers may apply atomics to it.
#define TIDEWIRE_RIGHT_ATOMIC 4

// The task copies `local` to `remote`.
#define TIDEWIRE_TASK_PUT 1

// It fills `local` from `remote`.
#define TIDEWIRE_TASK_GET 2

// It copies each local block of `blocks` to its remote one.
#define TIDEWIRE_TASK_PUT_BLOCKS 3

// It fills each local block of `blocks` from its remote one.
#define TIDEWIRE_TASK_GET_BLOCKS 4

// The default priority, which has 4 shares of a connection's bytes.
#define TIDEWIRE_PRIORITY_NORMAL 0

// A priority with 16 shares of a connection's bytes.
#define TIDEWIRE_PRIORITY_HIGH 1

// A priority with 1 share of a connection's bytes.
#define TIDEWIRE_PRIORITY_LOW 2

// Keeps tasks or blocks that follow each other in both memories from sharing a transfer.
#define TIDEWIRE_BATCH_NO_MERGING 1

// The longest notification that a `tidewire_notification_t` holds, and that firmware sends or takes.
#define TIDEWIRE_NOTIFICATION_BYTES_MAX 1024

// The longest notification between hosts.
#define TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX 1048576

// A peer is ready for work, whichever side called.
#define TIDEWIRE_EVENT_CONNECTED 1

// A connection has ended, or could not be made. All of its work has ended: free the peer.
#define TIDEWIRE_EVENT_DISCONNECTED 2

// A lane broke, and is being replaced.
#define TIDEWIRE_EVENT_LANE_FAILED 3

// Events were not taken in time, and the oldest were dropped.
#define TIDEWIRE_EVENT_MISSED 4

// This side closed the connection, after its work had ended and was visible.
#define TIDEWIRE_REASON_CLOSED 1

// This side closed it by force.
#define TIDEWIRE_REASON_ABORTED 2

// This side revoked the peer's access.
#define TIDEWIRE_REASON_REVOKED 3

// The peer revoked this side's access.
#define TIDEWIRE_REASON_PEER_REVOKED 4

// The peer closed it.
#define TIDEWIRE_REASON_PEER_CLOSED 5

// The control channel could not be made, or broke.
#define TIDEWIRE_REASON_CONTROL_LOST 6

// The peer did not answer in time.
#define TIDEWIRE_REASON_TIMED_OUT 7

// Another engine answered at the address.
#define TIDEWIRE_REASON_WRONG_PEER 8

// The two sides have no protocol version in common.
#define TIDEWIRE_REASON_NO_COMMON_VERSION 9

// No rail of one side can reach a rail of the other.
#define TIDEWIRE_REASON_NO_COMMON_FABRIC 10

// The peer has no lane to spare.
#define TIDEWIRE_REASON_NO_ROOM 11

// No lane could be set up, or every lane kept failing.
#define TIDEWIRE_REASON_NO_LANE 12

// One side sent something that the protocol forbids.
#define TIDEWIRE_REASON_PROTOCOL 13

// This side closed it, and some work has failed that was not cancelled, seen or acknowledged.
#define TIDEWIRE_REASON_INCOMPLETE 14

// Errors.
#define TIDEWIRE_LOG_ERROR 0

// Failed lanes, refused callers, and regions that could not be pinned.
#define TIDEWIRE_LOG_WARNING 1

// Rails that open, and connections that begin and end.
#define TIDEWIRE_LOG_INFO 2

// Everything else.
#define TIDEWIRE_LOG_DEBUG 3

// How a call or a piece of work ended. Numbers never change, and later versions add more.
//
// The `TIDEWIRE_FAILED_` codes, from 100 on, say that work has ended without success.
enum tidewire_code_t
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Success.
  TIDEWIRE_OK = 0,
  // The work has not ended yet.
  TIDEWIRE_PENDING = 1,
  // The wait ran out, and what it waited for goes on.
  TIDEWIRE_ERROR_TIMED_OUT = 2,
  // There is no room now, so try again later.
  TIDEWIRE_ERROR_FULL = 3,
  // A pointer or a handle is null.
  TIDEWIRE_ERROR_NULL = 4,
  // The handle was freed, its object is gone, or it is another engine's.
  TIDEWIRE_ERROR_STALE = 5,
  // An argument or a setting is not valid.
  TIDEWIRE_ERROR_INVALID = 6,
  // The buffer is too small.
  TIDEWIRE_ERROR_TOO_SMALL = 7,
  // This library or this driver does not support that.
  TIDEWIRE_ERROR_UNSUPPORTED = 8,
  // The work is beyond one of the engine's limits.
  TIDEWIRE_ERROR_NEVER_FITS = 9,
  // The range does not lie within the region.
  TIDEWIRE_ERROR_OUT_OF_BOUNDS = 10,
  // The region's owner did not grant this right.
  TIDEWIRE_ERROR_MISSING_RIGHT = 11,
  // The word of an atomic is not at a multiple of 8.
  TIDEWIRE_ERROR_MISALIGNED = 12,
  // There is no lane to the device that does this region's atomics.
  TIDEWIRE_ERROR_ATOMIC_DOMAIN = 13,
  // The peer is not connected yet, or is closing.
  TIDEWIRE_ERROR_NOT_CONNECTED = 14,
  // The object is in use.
  TIDEWIRE_ERROR_BUSY = 15,
  // The bytes are not a region descriptor.
  TIDEWIRE_ERROR_BAD_DESCRIPTOR = 16,
  // The descriptor is not from this peer, or is from before it restarted.
  TIDEWIRE_ERROR_FOREIGN_DESCRIPTOR = 17,
  // The connection could not be made, or has ended.
  TIDEWIRE_ERROR_CONNECT = 18,
  // The token or the address's secret is missing or wrong.
  TIDEWIRE_ERROR_TOKEN = 19,
  // The peer has published no region of this name.
  TIDEWIRE_ERROR_NOT_PUBLISHED = 20,
  // The engine has been shut down.
  TIDEWIRE_ERROR_SHUT_DOWN = 21,
  // The peer is shut out, except from regions that it may have mapped.
  TIDEWIRE_ERROR_STILL_MAPPED = 22,
  // A driver could not start, or could not register the memory.
  TIDEWIRE_ERROR_DRIVER = 23,
  // A call to the system or to a copy hook failed.
  TIDEWIRE_ERROR_SYSTEM = 24,
  // The library has a bug.
  TIDEWIRE_ERROR_INTERNAL = 25,
  // The call failed for a reason that has no code.
  TIDEWIRE_ERROR_OTHER = 26,
  // No region holds the whole range of addresses.
  TIDEWIRE_ERROR_NO_REGION = 27,
  // The region is device memory, which needs a NIC or copy hooks.
  TIDEWIRE_ERROR_NEEDS_NIC = 28,
  // The region is read-only.
  TIDEWIRE_ERROR_READ_ONLY = 29,
  // The peer refused the key, the range or the right.
  TIDEWIRE_FAILED_WRONG_KEY = 100,
  // The local region could not be read or written.
  TIDEWIRE_FAILED_LOCAL_MEMORY = 101,
  // The peer could not read or write its region.
  TIDEWIRE_FAILED_REMOTE_MEMORY = 102,
  // A device refused the work, or lanes kept failing under it.
  TIDEWIRE_FAILED_DEVICE = 103,
  // The work took no effect, since work before its fence failed.
  TIDEWIRE_FAILED_FENCE_BROKEN = 104,
  // The work may or may not have taken effect.
  TIDEWIRE_FAILED_INDETERMINATE = 105,
  // The connection was lost.
  TIDEWIRE_FAILED_DISCONNECTED = 106,
  // The work was cancelled, and may have been done in part.
  TIDEWIRE_FAILED_CANCELLED = 107,
  // The work's deadline passed, and it may have been done in part.
  TIDEWIRE_FAILED_TIMED_OUT = 108,
  // The peer revoked this side's access.
  TIDEWIRE_FAILED_REVOKED = 109,
  // The work failed for a reason that has no code.
  TIDEWIRE_FAILED_OTHER = 110,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tidewire_code_t tidewire_code_t;
#else
typedef int32_t tidewire_code_t;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A setting as text, such as `{"slice_size", "4MiB"}`.
typedef struct tidewire_setting_t {
  // The name of its environment variable, without `TIDEWIRE_`, in any letter case.
  const char *name;
  // Its value.
  const char *value;
} tidewire_setting_t;

// The most that each progress thread's tables hold. They take memory only as they fill.
typedef struct tidewire_limits_t {
  // The size of this struct.
  size_t size;
  // Requests.
  size_t requests;
  // Peers.
  size_t endpoints;
  // Lanes of all peers together.
  size_t lanes;
  // Local regions.
  size_t regions;
  // Peers' regions.
  size_t remotes;
  // Unfinished units of work on each lane: a power of two.
  size_t lane_depth;
  // Unacknowledged software pieces on each lane: a power of two.
  size_t window;
  // KiB of notifications that are on their way from each peer: a power of two.
  size_t notifications;
  // Batches that have not been freed.
  size_t batches;
  // Their tasks.
  size_t tasks;
  // Slices that are under way.
  size_t slices;
} tidewire_limits_t;

// How an engine is set up. What is set here overrides the environment.
typedef struct tidewire_engine_options_t {
  // The size of this struct.
  size_t size;
  // Progress threads: 1 to 16. By default 1.
  size_t threads;
  // Where to take connections, as `HOST` or `HOST:PORT`. By default a free port of 127.0.0.1.
  const char *listen;
  // What to put in the engine's address, in the same form.
  const char *advertise;
  // Further addresses that lead to the listener, each in the same form.
  const char *const *alternatives;
  // The number of items in that array.
  size_t alternative_count;
  // A secret that peers must share. Empty text is none.
  const char *token;
  // Settings, which are applied in order.
  const struct tidewire_setting_t *settings;
  // The number of items in that array.
  size_t setting_count;
  // The bounds of tables.
  const struct tidewire_limits_t *limits;
  // The most bytes of slices that are posted on a rail.
  uint64_t rail_bytes_max;
  // The most bytes of pending tasks.
  uint64_t task_bytes_max;
  // How often the same work is tried again, for each lane.
  uint32_t retries_max;
  // The newest protocol version to speak.
  uint32_t version_max;
} tidewire_engine_options_t;

// An engine, which makes progress on threads of its own.
typedef struct tidewire_engine_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_engine_t;

// A connection to one peer. Until it is freed, events and notifications name it by the same `id`.
typedef struct tidewire_peer_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_peer_t;

// How a region is registered.
typedef struct tidewire_region_options_t {
  // The size of this struct.
  size_t size;
  // Any of the `TIDEWIRE_RIGHT_` bits. Local work needs none.
  uint32_t rights;
  // One of `TIDEWIRE_PINNING_`.
  uint32_t pinning;
  // One of `TIDEWIRE_ATOMICS_`.
  uint32_t atomics;
  // Any of the `TIDEWIRE_REGION_` bits.
  uint32_t flags;
  // Is called once, on any thread, when nothing uses the caller's memory any more. It is not
  // called if registering fails, and cannot be given to `tidewire_allocate`.
  void (*release)(void *context);
  // What `release` and copy hooks are given.
  void *context;
} tidewire_region_options_t;

// Local memory that an engine knows.
typedef struct tidewire_region_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_region_t;

// Copies to and from memory that the CPU cannot address. Each returns 0 when its copy is complete,
// or else an `errno` value. They run on any thread, also at once, and must not call the library.
typedef struct tidewire_copy_hooks_t {
  // The size of this struct.
  size_t size;
  // Copies bytes out of the region.
  int (*read)(void *context, uint64_t offset, void *into, size_t length);
  // Copies bytes into it.
  int (*write)(void *context, uint64_t offset, const void *from, size_t length);
} tidewire_copy_hooks_t;

// Memory that the CPU must not touch.
typedef struct tidewire_device_memory_t {
  // The size of this struct.
  size_t size;
  // The device pointer of its first byte. A dma-buf needs one only for look-up by address.
  uint64_t address;
  // Its length.
  uint64_t length;
  // One of `TIDEWIRE_DEVICE_`. The CUDA driver is asked only about a pointer that may be its own.
  uint32_t kind;
  // The device's PCI address, such as `0000:3b:00.0`, so that the nearest rails are preferred.
  const char *locality;
  // A way for the CPU to copy it, for whatever no NIC can do. CUDA memory needs none.
  const struct tidewire_copy_hooks_t *hooks;
} tidewire_device_memory_t;

// A peer's region, imported on one connection.
typedef struct tidewire_remote_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_remote_t;

// A range of a local region.
typedef struct tidewire_range_t {
  // The region.
  struct tidewire_region_t region;
  // Where the range starts in it.
  uint64_t offset;
  // The number of bytes.
  uint64_t length;
} tidewire_range_t;

// A place in a peer's region.
typedef struct tidewire_place_t {
  // The region.
  struct tidewire_remote_t remote;
  // The place in it.
  uint64_t offset;
} tidewire_place_t;

// An operation, notification or flush. It holds a slot of its engine until it is freed or detached.
typedef struct tidewire_request_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_request_t;

// Puts from one local region to one of a peer's, or gets between them. It keeps neither in use.
typedef struct tidewire_flow_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_flow_t;

// One put or get of a flow.
typedef struct tidewire_transfer_t {
  // Where it starts in the local region.
  uint64_t local_offset;
  // Where it starts in the remote region.
  uint64_t remote_offset;
  // The number of bytes.
  uint64_t length;
} tidewire_transfer_t;

// Two regions between which blocks move, such as one layer of a paged cache.
typedef struct tidewire_pair_t {
  // The range that holds the local blocks.
  struct tidewire_range_t local;
  // Where the remote block 0 starts.
  struct tidewire_place_t remote;
} tidewire_pair_t;

// Which blocks one side has.
typedef struct tidewire_blocks_t {
  // Block number `n` starts at `n` times this.
  uint64_t stride_bytes;
  // A local range with each block's number as a `uint32_t`. Leave it alone until the task has
  // ended. If it is all zeros, the blocks are 0, 1, 2 and so on.
  struct tidewire_range_t ids;
} tidewire_blocks_t;

// The same blocks in each of many pairs of regions.
typedef struct tidewire_block_list_t {
  // The size of this struct.
  size_t size;
  // The pairs.
  const struct tidewire_pair_t *regions;
  // The number of items in that array.
  size_t region_count;
  // The length of each block.
  uint64_t block_bytes;
  // How many blocks are moved in each pair.
  size_t count;
  // Which local blocks.
  struct tidewire_blocks_t local;
  // Which remote blocks.
  struct tidewire_blocks_t remote;
} tidewire_block_list_t;

// One task of a batch.
typedef struct tidewire_task_t {
  // One of `TIDEWIRE_TASK_`.
  uint32_t kind;
  // The local range of a put or a get.
  struct tidewire_range_t local;
  // Its place at the peer.
  struct tidewire_place_t remote;
  // The block list of `TIDEWIRE_TASK_PUT_BLOCKS` and `TIDEWIRE_TASK_GET_BLOCKS`.
  const struct tidewire_block_list_t *blocks;
} tidewire_task_t;

// How a batch runs.
typedef struct tidewire_batch_options_t {
  // The size of this struct.
  size_t size;
  // One of `TIDEWIRE_PRIORITY_`.
  uint32_t priority;
  // Any of the `TIDEWIRE_BATCH_` bits.
  uint32_t flags;
  // After this long it is cancelled, and ends as `TIDEWIRE_FAILED_TIMED_OUT`. By default never.
  uint64_t timeout_us;
  // A notification that is sent when every task has completed and is visible, and never otherwise.
  const void *notification;
  // Its length.
  size_t notification_bytes;
  // How long the call may block until earlier work has made room for the batch. By default it does not.
  uint64_t room_timeout_us;
} tidewire_batch_options_t;

// A batch of tasks. It holds slots of its engine until it is freed or detached.
typedef struct tidewire_batch_t {
  // Opaque. 0 is null.
  uint64_t id;
} tidewire_batch_t;

// How far a batch or a task has come.
typedef struct tidewire_status_t {
  // `TIDEWIRE_PENDING`, `TIDEWIRE_OK` or one of `TIDEWIRE_FAILED_`. Only the first ever changes.
  tidewire_code_t result;
  // The bytes that are known to have arrived. They need not be a prefix.
  uint64_t bytes;
} tidewire_status_t;

// News of a peer or a lane.
typedef struct tidewire_event_t {
  // The size of this struct.
  size_t size;
  // The peer. It is null if the connection has ended and has no handle.
  struct tidewire_peer_t peer;
  // One of `TIDEWIRE_EVENT_`. Ignore any other.
  uint32_t kind;
  // Why a connection has ended: one of `TIDEWIRE_REASON_`, or 0 if it has no number.
  uint32_t reason;
  // The local rail of a lane that failed.
  uint32_t rail;
  // How many events were missed.
  uint32_t missed;
  // Why a connection has ended or a lane has failed, in words.
  char text[256];
} tidewire_event_t;

// A peer's notification.
typedef struct tidewire_notification_t {
  // The size of this struct.
  size_t size;
  // Who sent it.
  struct tidewire_peer_t peer;
  // How many of the bytes it has.
  size_t length;
  // What it says.
  uint8_t bytes[TIDEWIRE_NOTIFICATION_BYTES_MAX];
} tidewire_notification_t;

// What an engine has.
typedef struct tidewire_engine_info_t {
  // The size of this struct.
  size_t size;
  // Its progress threads.
  size_t threads;
  // The rails of each progress thread.
  size_t rails;
} tidewire_engine_info_t;

// One of an engine's rails.
typedef struct tidewire_rail_info_t {
  // The size of this struct.
  size_t size;
  // Its driver, such as `mlx5` or `shm`.
  char driver[16];
  // Its device and port as `name:port`, if it is an RDMA rail.
  char device[80];
  // Why it has this driver.
  char reason[512];
} tidewire_rail_info_t;

// What is known of a region.
typedef struct tidewire_region_info_t {
  // The size of this struct.
  size_t size;
  // Its first byte, or null if the CPU cannot address it.
  void *memory;
  // The address by which it can be looked up, or 0.
  uint64_t address;
  // Its length.
  uint64_t length;
  // 1 if a NIC reaches it directly, and else 0.
  uint64_t is_pinned;
} tidewire_region_info_t;

// What is known of a connection.
typedef struct tidewire_peer_info_t {
  // The size of this struct.
  size_t size;
  // 1 if it takes work, and else 0.
  uint32_t is_connected;
  // The agreed protocol version, or 0 before there is one.
  uint32_t version;
  // The number of its lanes.
  uint32_t lanes;
  // How many of them carry work now.
  uint32_t lanes_live;
  // The local rail of its first lane.
  uint32_t rail;
  // How many paths of its control channel work.
  uint32_t control_paths;
  // Its driver, once it is connected.
  char driver[16];
  // Why it has no driver that this side would prefer.
  char reason[512];
  // The local rails of all its lanes, with bit 0 for rail 0.
  uint32_t rails;
  // Why it has ended or is ending: one of `TIDEWIRE_REASON_`, or else 0.
  uint32_t ending;
} tidewire_peer_info_t;

// How often a progress thread has had to do more than post, and the most that it has held.
typedef struct tidewire_engine_counters_t {
  // The size of this struct.
  size_t size;
  // Requests that waited behind a fence.
  uint64_t parked;
  // Lanes that were flushed for a fence or a close.
  uint64_t fence_probes;
  // Pieces of operations that went as messages.
  uint64_t software_pieces;
  // Pieces that went through a local bounce buffer.
  uint64_t staged_pieces;
  // Pieces that went by rendezvous.
  uint64_t rendezvous_pieces;
  // Times that a piece had to wait for a bounce buffer.
  uint64_t bounce_waits;
  // Lanes that both sides have retired.
  uint64_t lanes_retired;
  // Pieces that were queued again after their lane was retired.
  uint64_t replays;
  // Notifications that arrived again, and were dropped.
  uint64_t duplicates;
  // The most requests at once.
  uint64_t requests_peak;
  // The most batches at once.
  uint64_t batches_peak;
  // The most tasks at once.
  uint64_t tasks_peak;
  // The most slices at once.
  uint64_t slices_peak;
  // The most bytes of pending tasks.
  uint64_t task_bytes_peak;
} tidewire_engine_counters_t;

// The counters of one rail of a progress thread.
typedef struct tidewire_rail_counters_t {
  // The size of this struct.
  size_t size;
  // This side's puts, gets and atomics that were posted. Each slice and each retry counts.
  uint64_t operations;
  // Their bytes.
  uint64_t bytes;
  // Pieces of work that were queued again after their lane was lost.
  uint64_t retries;
  // Lanes that were replaced after a fault of the transport.
  uint64_t failovers;
  // The bytes of the slices that are posted on it.
  uint64_t posted_bytes;
  // The most that `posted_bytes` has been.
  uint64_t posted_bytes_peak;
  // The pieces of peers' operations that this side's CPU has served.
  uint64_t served_operations;
  // Their bytes.
  uint64_t served_bytes;
} tidewire_rail_counters_t;

// The counters of a connection.
typedef struct tidewire_peer_counters_t {
  // The size of this struct.
  size_t size;
  // This side's puts, gets and atomics that were posted. Each slice and each retry counts.
  uint64_t operations;
  // Their bytes.
  uint64_t bytes;
  // Pieces of work that were queued again after their lane was lost.
  uint64_t retries;
  // Lanes that were replaced after a fault of the transport.
  uint64_t failovers;
  // Operations and tasks that a cancel or a deadline found pending.
  uint64_t cancellations;
  // Requests and batches that waited behind a fence.
  uint64_t fence_waits;
  // The most slices that it has had at once.
  uint64_t slices_peak;
  // The pieces of peers' operations that this side's CPU has served.
  uint64_t served_operations;
  // Their bytes.
  uint64_t served_bytes;
} tidewire_peer_counters_t;

// How long a batch has waited and taken. What has not happened yet is `TIDEWIRE_FOREVER`.
typedef struct tidewire_batch_timings_t {
  // The size of this struct.
  size_t size;
  // From its submission to its first slice.
  uint64_t queued_us;
  // From its submission to its end.
  uint64_t total_us;
} tidewire_batch_timings_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// What a code means, as text that lasts for ever. Any number may be given.
const char *tidewire_code_message(int32_t code);

// The details of this thread's last call that did not return `TIDEWIRE_OK`, or else empty text.
// The next such call changes it, and it lasts as long as the thread.
const char *tidewire_last_error(void);

// The version of the library, such as `0.1.0`, as text that lasts for ever.
const char *tidewire_version(void);

// Opens the devices, starts to listen and starts the progress threads.
tidewire_code_t tidewire_engine_new(const struct tidewire_engine_options_t *options,
                                    struct tidewire_engine_t *engine);

// Closes every connection by force, ends all work and wakes all waiters. Handles stay valid, and
// later work is refused.
tidewire_code_t tidewire_engine_shutdown(struct tidewire_engine_t engine);

// Shuts an engine down, deregisters its regions, and frees it with every handle that came from it.
tidewire_code_t tidewire_engine_free(struct tidewire_engine_t engine);

// Gives the address at which peers can connect, as text.
tidewire_code_t tidewire_engine_address(struct tidewire_engine_t engine,
                                        char *buffer,
                                        size_t capacity,
                                        size_t *length);

// Gives an engine's metrics as OpenMetrics text. They may be longer at the next call.
tidewire_code_t tidewire_engine_metrics(struct tidewire_engine_t engine,
                                        char *buffer,
                                        size_t capacity,
                                        size_t *length);

// Lists the peers whose connections have not ended, whichever side called. `count` is set to their number, also
// with `TIDEWIRE_ERROR_TOO_SMALL`. The handles are those that events give, and must be freed as those are.
tidewire_code_t tidewire_engine_peers(struct tidewire_engine_t engine,
                                      struct tidewire_peer_t *peers,
                                      size_t capacity,
                                      size_t *count);

// Makes a region of zeros that starts on a page. Peers on this machine can map it, which is fastest.
tidewire_code_t tidewire_allocate(struct tidewire_engine_t engine,
                                  size_t length,
                                  const struct tidewire_region_options_t *options,
                                  struct tidewire_region_t *region);

// Makes the caller's memory a region. It must stay readable, and writable unless it is read-only,
// until `release` is called, or else until `tidewire_deregister` or `tidewire_engine_free` has
// succeeded.
tidewire_code_t tidewire_register(struct tidewire_engine_t engine,
                                  void *memory,
                                  size_t length,
                                  const struct tidewire_region_options_t *options,
                                  struct tidewire_region_t *region);

// Makes a region of memory that only `hooks` can copy. It is never pinned or mapped.
tidewire_code_t tidewire_register_hooks(struct tidewire_engine_t engine,
                                        const struct tidewire_copy_hooks_t *hooks,
                                        uint64_t length,
                                        const struct tidewire_region_options_t *options,
                                        struct tidewire_region_t *region);

// Makes a region of the memory at a device pointer. CUDA memory needs only its address and length. A NIC
// reaches any other through the kernel's peer-memory driver. It must last as for `tidewire_register`.
tidewire_code_t tidewire_register_device(struct tidewire_engine_t engine,
                                         const struct tidewire_device_memory_t *memory,
                                         const struct tidewire_region_options_t *options,
                                         struct tidewire_region_t *region);

// Makes a region of the memory at `offset` in a dma-buf. The caller may close its descriptor
// afterwards. An address must be as far into a page as the offset is.
tidewire_code_t tidewire_register_dma_buf(struct tidewire_engine_t engine,
                                          int dma_buf,
                                          uint64_t offset,
                                          const struct tidewire_device_memory_t *memory,
                                          const struct tidewire_region_options_t *options,
                                          struct tidewire_region_t *region);

// Withdraws a region now, and frees its handle. While this engine's work uses the region, it gives
// `TIDEWIRE_ERROR_BUSY` and the handle stays.
tidewire_code_t tidewire_deregister(struct tidewire_region_t region);

// Frees a region's handle. The region is withdrawn within about a second of its last use, and only
// `release` tells when.
tidewire_code_t tidewire_region_free(struct tidewire_region_t region);

// Copies bytes out of a region. An aligned 8 bytes are read in one piece.
tidewire_code_t tidewire_region_read(struct tidewire_region_t region,
                                     uint64_t offset,
                                     void *into,
                                     size_t length);

// Copies bytes into a region. An aligned 8 bytes are written in one piece.
tidewire_code_t tidewire_region_write(struct tidewire_region_t region,
                                      uint64_t offset,
                                      const void *from,
                                      size_t length);

// Gives the bytes that a peer needs to import a region.
tidewire_code_t tidewire_region_descriptor(struct tidewire_region_t region,
                                           void *buffer,
                                           size_t capacity,
                                           size_t *length);

// Gives a region's descriptor as text.
tidewire_code_t tidewire_region_descriptor_text(struct tidewire_region_t region,
                                                char *buffer,
                                                size_t capacity,
                                                size_t *length);

// Lets peers find a region by a name of 1 to 255 bytes.
tidewire_code_t tidewire_publish(struct tidewire_engine_t engine,
                                 const char *name,
                                 struct tidewire_region_t region);

// Takes a name back. `was_published` is optional.
tidewire_code_t tidewire_unpublish(struct tidewire_engine_t engine,
                                   const char *name,
                                   bool *was_published);

// Begins to connect to an engine's address, or to a `HOST:PORT` that has the same token or is open to
// all. It blocks only to resolve a name.
tidewire_code_t tidewire_connect(struct tidewire_engine_t engine,
                                 const char *address,
                                 struct tidewire_peer_t *peer);

// Blocks until a peer is connected, or cannot be.
tidewire_code_t tidewire_wait_connected(struct tidewire_peer_t peer, uint64_t timeout_us);

// Begins to close a connection, once its work has ended and is visible. `tidewire_wait_closed` then
// gives the failure of any work that was not cancelled, seen to fail or acknowledged. If the
// connection has ended already, this call does.
tidewire_code_t tidewire_close(struct tidewire_peer_t peer);

// Begins to close a connection now, failing its work.
tidewire_code_t tidewire_abort(struct tidewire_peer_t peer);

// Ends a connection, so that when this returns nothing more of the peer's lands or is read, even if
// it is frozen. After `TIDEWIRE_ERROR_STILL_MAPPED` that holds only for revocable regions and for
// the caller's own memory.
tidewire_code_t tidewire_revoke(struct tidewire_peer_t peer);

// Blocks until a connection has ended, for whatever reason. After `tidewire_close` it may fail, as
// that says.
tidewire_code_t tidewire_wait_closed(struct tidewire_peer_t peer, uint64_t timeout_us);

// Blocks until a peer has answered over the control channel. `round_trip_us` is optional.
tidewire_code_t tidewire_ping(struct tidewire_peer_t peer,
                              uint64_t timeout_us,
                              uint64_t *round_trip_us);

// Replaces one of a connection's lanes, counted from 0, as if it had failed.
tidewire_code_t tidewire_replace_lane(struct tidewire_peer_t peer, uint16_t lane);

// Aborts a connection unless it has ended, and frees its handle and those of its remotes and flows.
tidewire_code_t tidewire_peer_free(struct tidewire_peer_t peer);

// Makes a connected peer's region usable, until it is released or the connection ends.
tidewire_code_t tidewire_import(struct tidewire_peer_t peer,
                                const void *descriptor,
                                size_t length,
                                struct tidewire_remote_t *remote);

// As `tidewire_import`, with the descriptor as text.
tidewire_code_t tidewire_import_text(struct tidewire_peer_t peer,
                                     const char *descriptor,
                                     struct tidewire_remote_t *remote);

// Blocks until a peer is connected and has a region of this name, and imports that.
tidewire_code_t tidewire_import_published(struct tidewire_peer_t peer,
                                          const char *name,
                                          uint64_t timeout_us,
                                          struct tidewire_remote_t *remote);

// Forgets a peer's region, and frees its handle. While work uses the region, it gives
// `TIDEWIRE_ERROR_BUSY` and the handle stays.
tidewire_code_t tidewire_release(struct tidewire_remote_t remote);

// Finds the `length` bytes at `address` in one of an engine's regions.
tidewire_code_t tidewire_local_at(struct tidewire_engine_t engine,
                                  uint64_t address,
                                  uint64_t length,
                                  struct tidewire_range_t *range);

// Finds the `length` bytes at a peer's `address`, in an imported region that has these rights.
tidewire_code_t tidewire_remote_at(struct tidewire_peer_t peer,
                                   uint64_t address,
                                   uint64_t length,
                                   uint32_t rights,
                                   struct tidewire_place_t *place);

// Gives the address that an imported region has at its owner, and its length. Both are optional.
tidewire_code_t tidewire_remote_range(struct tidewire_remote_t remote,
                                      uint64_t *address,
                                      uint64_t *length);

// Starts to copy a local range to a peer. A flush or a fence tells when it is visible there.
tidewire_code_t tidewire_put(struct tidewire_peer_t peer,
                             struct tidewire_range_t from,
                             struct tidewire_place_t to,
                             struct tidewire_request_t *request);

// Starts to fill a local range from a peer.
tidewire_code_t tidewire_get(struct tidewire_peer_t peer,
                             struct tidewire_range_t into,
                             struct tidewire_place_t from,
                             struct tidewire_request_t *request);

// Starts to add to an aligned 64-bit word at a peer. The request's value is the word's old one.
tidewire_code_t tidewire_fetch_add(struct tidewire_peer_t peer,
                                   struct tidewire_place_t word,
                                   uint64_t addend,
                                   struct tidewire_request_t *request);

// Starts to replace an aligned 64-bit word if it is as expected. The request's value is the word's old one.
tidewire_code_t tidewire_compare_swap(struct tidewire_peer_t peer,
                                      struct tidewire_place_t word,
                                      uint64_t expected,
                                      uint64_t desired,
                                      struct tidewire_request_t *request);

// Starts a put that has no request. The next flush tells when it has ended, and whether it failed.
tidewire_code_t tidewire_put_silent(struct tidewire_peer_t peer,
                                    struct tidewire_range_t from,
                                    struct tidewire_place_t to);

// Starts a get that has no request, as `tidewire_put_silent` starts a put.
tidewire_code_t tidewire_get_silent(struct tidewire_peer_t peer,
                                    struct tidewire_range_t into,
                                    struct tidewire_place_t from);

// Starts a fetch-and-add that has no request, as `tidewire_put_silent` starts a put.
tidewire_code_t tidewire_fetch_add_silent(struct tidewire_peer_t peer,
                                          struct tidewire_place_t word,
                                          uint64_t addend);

// Starts to send a peer up to `TIDEWIRE_LONG_NOTIFICATION_BYTES_MAX` bytes. They arrive once, in order. While
// the peer has no room, it gives `TIDEWIRE_ERROR_FULL`.
tidewire_code_t tidewire_notify(struct tidewire_peer_t peer,
                                const void *bytes,
                                size_t length,
                                struct tidewire_request_t *request);

// As `tidewire_notify`, but blocks while the peer has no room. After `TIDEWIRE_ERROR_TIMED_OUT` nothing has been sent.
tidewire_code_t tidewire_notify_within(struct tidewire_peer_t peer,
                                       const void *bytes,
                                       size_t length,
                                       uint64_t timeout_us,
                                       struct tidewire_request_t *request);

// Keeps later work for a peer from taking effect before all earlier work has. It never blocks.
tidewire_code_t tidewire_fence(struct tidewire_peer_t peer);

// Lets fences work again, after work for a peer has failed or was cancelled.
tidewire_code_t tidewire_acknowledge(struct tidewire_peer_t peer);

// Starts a request that ends when all earlier work is in the peer's memory. It fails if any work has
// failed since the flush before it.
tidewire_code_t tidewire_flush(struct tidewire_peer_t peer,
                               struct tidewire_request_t *request);

// As `tidewire_flush`, for every peer of an engine. Cancelling this request does nothing.
tidewire_code_t tidewire_flush_all(struct tidewire_engine_t engine,
                                   struct tidewire_request_t *request);

// Returns how a request has ended, or `TIDEWIRE_PENDING`. `value` is optional.
tidewire_code_t tidewire_request_result(struct tidewire_request_t request, uint64_t *value);

// Blocks until a request has ended, and returns how. After `TIDEWIRE_ERROR_TIMED_OUT` it goes on.
// `value` is optional.
tidewire_code_t tidewire_request_wait(struct tidewire_request_t request,
                                      uint64_t timeout_us,
                                      uint64_t *value);

// Drops what is not posted of a request. Wait for it before using its memory for something else.
tidewire_code_t tidewire_request_cancel(struct tidewire_request_t request);

// Cancels a request unless it has ended, and frees its handle.
tidewire_code_t tidewire_request_free(struct tidewire_request_t request);

// Frees a request's handle, and lets it run on. The next flush reports a failure. While another
// thread is in a call with the handle, it gives `TIDEWIRE_ERROR_BUSY`.
tidewire_code_t tidewire_request_detach(struct tidewire_request_t request);

// Checks once that puts may go from a local region to a peer's.
tidewire_code_t tidewire_put_flow(struct tidewire_peer_t peer,
                                  struct tidewire_region_t from,
                                  struct tidewire_remote_t to,
                                  struct tidewire_flow_t *flow);

// Checks once that gets may fill a local region from a peer's.
tidewire_code_t tidewire_get_flow(struct tidewire_peer_t peer,
                                  struct tidewire_region_t into,
                                  struct tidewire_remote_t from,
                                  struct tidewire_flow_t *flow);

// Starts all of the transfers, with no request: the next flush tells when they have ended, and whether
// any failed. It blocks only while the engine has no room for the next.
//
// All are checked first. After `TIDEWIRE_ERROR_TIMED_OUT`, `TIDEWIRE_ERROR_SHUT_DOWN` or a
// `TIDEWIRE_FAILED_` code the first of them may have started. Any other error has started none.
tidewire_code_t tidewire_flow_submit(struct tidewire_flow_t flow,
                                     const struct tidewire_transfer_t *transfers,
                                     size_t count,
                                     uint64_t timeout_us);

// Starts as many of the first transfers as the engine has room for, and sets `taken` to their number.
// All are checked first, and an error has started none. With room for none, that is
// `TIDEWIRE_ERROR_FULL`.
tidewire_code_t tidewire_flow_try_submit(struct tidewire_flow_t flow,
                                         const struct tidewire_transfer_t *transfers,
                                         size_t count,
                                         size_t *taken);

// Frees a flow's handle. What it has started goes on.
tidewire_code_t tidewire_flow_free(struct tidewire_flow_t flow);

// Takes on all of the tasks, or none. `TIDEWIRE_ERROR_FULL` means that they may fit later. Tasks take
// effect in any order, behind the peer's earlier fences and before its later ones.
tidewire_code_t tidewire_submit_batch(struct tidewire_peer_t peer,
                                      const struct tidewire_task_t *tasks,
                                      size_t count,
                                      const struct tidewire_batch_options_t *options,
                                      struct tidewire_batch_t *batch);

// Blocks until a batch has ended, and returns how. After `TIDEWIRE_ERROR_TIMED_OUT` it goes on.
// `bytes` is optional, and is set on success.
tidewire_code_t tidewire_batch_wait(struct tidewire_batch_t batch,
                                    uint64_t timeout_us,
                                    uint64_t *bytes);

// Tells how far a batch has come, without blocking.
tidewire_code_t tidewire_batch_status(struct tidewire_batch_t batch,
                                      struct tidewire_status_t *status);

// Tells how far one task of a batch has come. Tasks are counted from 0.
tidewire_code_t tidewire_task_status(struct tidewire_batch_t batch,
                                     size_t task,
                                     struct tidewire_status_t *status);

// Drops what is not posted of a batch, and its notification. Wait for it before using its memory
// for something else.
tidewire_code_t tidewire_batch_cancel(struct tidewire_batch_t batch);

// Drops what is not posted of one task, also for the tasks that share such a slice.
tidewire_code_t tidewire_task_cancel(struct tidewire_batch_t batch, size_t task);

// Cancels a batch unless it has ended, and frees its handle.
tidewire_code_t tidewire_batch_free(struct tidewire_batch_t batch);

// As `tidewire_request_detach`, for a batch.
tidewire_code_t tidewire_batch_detach(struct tidewire_batch_t batch);

// Blocks until there is an event, and takes it. Each goes to one caller, and each peer's come in order.
tidewire_code_t tidewire_wait_event(struct tidewire_engine_t engine,
                                    uint64_t timeout_us,
                                    struct tidewire_event_t *event);

// Blocks until there is a notification, and takes it. Each goes to one caller. One that is longer than
// the struct holds gives `TIDEWIRE_ERROR_TOO_SMALL`, and is left for `tidewire_wait_notification_into`.
tidewire_code_t tidewire_wait_notification(struct tidewire_engine_t engine,
                                           uint64_t timeout_us,
                                           struct tidewire_notification_t *notification);

// As `tidewire_wait_notification`, into a buffer of any length. It also sets `peer` and `length`. After `TIDEWIRE_ERROR_TOO_SMALL` the
// notification is still there, and `length` is what it needs.
tidewire_code_t tidewire_wait_notification_into(struct tidewire_engine_t engine,
                                                uint64_t timeout_us,
                                                struct tidewire_peer_t *peer,
                                                void *buffer,
                                                size_t capacity,
                                                size_t *length);

// Tells what an engine has.
tidewire_code_t tidewire_engine_info(struct tidewire_engine_t engine,
                                     struct tidewire_engine_info_t *info);

// Describes one of an engine's rails, counted from 0.
tidewire_code_t tidewire_rail_info(struct tidewire_engine_t engine,
                                   size_t rail,
                                   struct tidewire_rail_info_t *info);

// Describes a region.
tidewire_code_t tidewire_region_info(struct tidewire_region_t region,
                                     struct tidewire_region_info_t *info);

// Describes a connection, also one that has ended.
tidewire_code_t tidewire_peer_info(struct tidewire_peer_t peer, struct tidewire_peer_info_t *info);

// Reads the counters of one of an engine's progress threads, counted from 0.
tidewire_code_t tidewire_engine_counters(struct tidewire_engine_t engine,
                                         size_t thread,
                                         struct tidewire_engine_counters_t *counters);

// Reads the counters of one rail of a progress thread.
tidewire_code_t tidewire_rail_counters(struct tidewire_engine_t engine,
                                       size_t thread,
                                       size_t rail,
                                       struct tidewire_rail_counters_t *counters);

// Reads the counters of a connection, also of one that has ended.
tidewire_code_t tidewire_peer_counters(struct tidewire_peer_t peer,
                                       struct tidewire_peer_counters_t *counters);

// Tells how long a batch has waited and taken.
tidewire_code_t tidewire_batch_timings(struct tidewire_batch_t batch,
                                       struct tidewire_batch_timings_t *timings);

// Sends the log of all engines to a callback, up to a `TIDEWIRE_LOG_` level. It can be set once, and
// stays for the life of the process. It runs on any thread, also at once, and must not call the
// library. Without it, nothing is logged.
tidewire_code_t tidewire_set_log(uint32_t level,
                                 void (*log)(void *context, uint32_t level, const char *line),
                                 void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TIDEWIRE_H */
