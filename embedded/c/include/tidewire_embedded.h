// Tidewire for firmware: one-sided RDMA transfers with no libc, no heap and no operating system.
// Generated from the Rust source by cbindgen: do not edit. SPDX-License-Identifier: MIT OR Apache-2.0
//
// - An engine lives in storage that its caller gives it. The library has no state of its own.
// - One thread uses an engine at a time, and no callback may call it.
// - Work moves only during tw_progress and the calls that wait. No other call waits.
// - Nearly all calls return a tw_code_t. After a failure, tw_error_text says what went wrong.
// - Handles are values. One whose object is gone, or that is another engine's, is refused.
// - A null pointer is an error, unless it is to no bytes or is said to be optional.
// - Zero is the default of every field of a struct. Text is UTF-8 and ends with a NUL.
// - The header and the archive must come from the same release.

#ifndef TIDEWIRE_EMBEDDED_H
#define TIDEWIRE_EMBEDDED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Each of these takes the fields of tw_limits_t in their order: the first four, or all seven.
//
//   #define LIMITS 16, 1, 1, 4
//   static _Alignas(TW_STORAGE_ALIGN) uint8_t storage[TW_STREAM_STORAGE_BYTES(LIMITS)];
//   static const tw_config_t config = {.limits = TW_LIMITS(LIMITS), ...};

// An initializer for tw_limits_t.
#define TW_LIMITS(...) TW_LIMITS_(__VA_ARGS__, 0, 0, 0, 0)
// The size of the storage for an engine whose lanes are streams, as a constant expression.
#define TW_STREAM_STORAGE_BYTES(...) TW_STORAGE_BYTES_(TW_STREAM_LANE_BYTES, __VA_ARGS__, 0, 0, 0, 0)
// The same for an engine on mlx5 rings. The device's queues and the lanes' buffers are apart from it.
#define TW_MLX5_STORAGE_BYTES(...) TW_STORAGE_BYTES_(TW_MLX5_LANE_BYTES, __VA_ARGS__, 0, 0, 0, 0)
// The size of a queue pair's buffer, for the fields `receives` and `sends` of tw_mlx5_t.
#define TW_LANE_BUFFER_BYTES(receives, sends) \
  (TW_LANE_BUFFER_BASE_BYTES + TW_MESSAGE_BYTES * (TW_OR_(receives, TW_RECEIVES_MAX) + TW_OR_(sends, TW_SENDS_MAX)))

#define TW_OR_(value, otherwise) ((size_t)((value) != 0 ? (value) : (otherwise)))
#define TW_LIMITS_(requests, endpoints, lanes, regions, depth, window, notifications, ...) \
  {requests, endpoints, lanes, regions, depth, window, notifications}
#define TW_STORAGE_BYTES_(rail, requests, endpoints, lanes, regions, depth, window, notifications, ...) \
  (TW_ENGINE_BYTES + (size_t)(requests) * TW_REQUEST_BYTES + (size_t)(regions) * TW_REGION_BYTES + \
   (endpoints) * (TW_ENDPOINT_BYTES + TW_OR_(notifications, TW_DEFAULT_NOTIFICATIONS) * TW_NOTIFICATION_SLOT_BYTES) + \
   (lanes) * (TW_LANE_BYTES + (rail) + TW_OR_(depth, TW_DEFAULT_LANE_DEPTH) * TW_UNIT_BYTES + \
              TW_OR_(window, TW_DEFAULT_WINDOW) * TW_PIECE_BYTES))

// The alignment of an engine's storage.
#define TW_STORAGE_ALIGN 64

// The storage that every engine takes.
#define TW_ENGINE_BYTES 5632

// The storage for each request.
#define TW_REQUEST_BYTES 64

// The storage for each endpoint, with the buffers of its control channel.
#define TW_ENDPOINT_BYTES 7552

// The storage for each unread notification of an endpoint, in both directions.
#define TW_NOTIFICATION_SLOT_BYTES 2080

// The storage for each lane.
#define TW_LANE_BYTES 1088

// What a lane that is a stream takes besides.
#define TW_STREAM_LANE_BYTES 2368

// What a lane on mlx5 rings takes besides.
#define TW_MLX5_LANE_BYTES 128

// The storage for each unit of a lane's depth.
#define TW_UNIT_BYTES 48

// The storage for each piece of a lane's window.
#define TW_PIECE_BYTES 128

// The storage for each region, with one of a peer's and one name.
#define TW_REGION_BYTES 288

// The default of `lane_depth`.
#define TW_DEFAULT_LANE_DEPTH 16

// The default of `window`.
#define TW_DEFAULT_WINDOW 2

// The default of `notifications`.
#define TW_DEFAULT_NOTIFICATIONS 1

// The most GIDs that a queue pair offers.
#define TW_GIDS_MAX 5

// The GID is InfiniBand's.
#define TW_GID_INFINIBAND 1

// The GID is one of RoCE v1.
#define TW_GID_ROCE_V1 2

// The GID is one of RoCE v2.
#define TW_GID_ROCE_V2 4

// The most, and the default, of `receives`.
#define TW_RECEIVES_MAX 32

// The most, and the default, of `sends`.
#define TW_SENDS_MAX 8

// What a lane's buffer takes for each message.
#define TW_MESSAGE_BYTES 1088

// What it takes besides.
#define TW_LANE_BUFFER_BASE_BYTES 520

// A buffer of this size holds the text of any engine's address.
#define TW_ADDRESS_BYTES 112

// Peers may get from the region.
#define TW_RIGHT_READ 1

// Peers may put into it.
#define TW_RIGHT_WRITE 2

// Peers may apply atomics to it.
#define TW_RIGHT_ATOMIC 4

// A buffer of this size holds the descriptor of any of this engine's regions.
#define TW_DESCRIPTOR_BYTES 74

// The longest notification, in bytes.
#define TW_NOTIFICATION_BYTES_MAX 1024

// How a call or a request ended. Codes that libtidewire has too have the same numbers there.
//
// The `TW_FAILED_` codes, from 100 on, say that a request has ended without success.
enum tw_code_t
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Success.
  TW_OK = 0,
  // There is no result yet. This is no failure.
  TW_PENDING = 1,
  // The wait ran out, and what it waited for goes on.
  TW_ERROR_TIMED_OUT = 2,
  // There is no room now, so make progress and try again.
  TW_ERROR_FULL = 3,
  // A pointer is null.
  TW_ERROR_NULL = 4,
  // The handle's object is gone, or is another engine's.
  TW_ERROR_STALE = 5,
  // An argument or a setting is not valid.
  TW_ERROR_INVALID = 6,
  // The storage or a buffer is too small.
  TW_ERROR_TOO_SMALL = 7,
  // This engine or its peer does not support that.
  TW_ERROR_UNSUPPORTED = 8,
  // The range does not lie within the region.
  TW_ERROR_OUT_OF_BOUNDS = 10,
  // The region's owner did not grant this right.
  TW_ERROR_MISSING_RIGHT = 11,
  // A pointer, or the word of an atomic, is not aligned.
  TW_ERROR_MISALIGNED = 12,
  // The endpoint is not connected yet, or is closing.
  TW_ERROR_NOT_CONNECTED = 14,
  // The object is in use, or a callback has called its engine.
  TW_ERROR_BUSY = 15,
  // The bytes are not a region descriptor.
  TW_ERROR_BAD_DESCRIPTOR = 16,
  // The descriptor is not from this peer, or is from before it restarted.
  TW_ERROR_FOREIGN_DESCRIPTOR = 17,
  // The connection could not be made, or has ended.
  TW_ERROR_CONNECT = 18,
  // The token or the address's secret is missing or wrong.
  TW_ERROR_TOKEN = 19,
  // The peer has no such region.
  TW_ERROR_NOT_PUBLISHED = 20,
  // The call failed for a reason that has no code.
  TW_ERROR_OTHER = 26,
  // The peer refused the key, the range or the right.
  TW_FAILED_WRONG_KEY = 100,
  // The local region could not be read or written.
  TW_FAILED_LOCAL_MEMORY = 101,
  // The peer could not read or write its region.
  TW_FAILED_REMOTE_MEMORY = 102,
  // A device refused the work, or lanes kept failing under it.
  TW_FAILED_DEVICE = 103,
  // The work took no effect, since work before its fence failed.
  TW_FAILED_FENCE_BROKEN = 104,
  // The work may or may not have taken effect.
  TW_FAILED_INDETERMINATE = 105,
  // The connection was lost.
  TW_FAILED_DISCONNECTED = 106,
  // The work was cancelled, and may have been done in part.
  TW_FAILED_CANCELLED = 107,
  // The peer revoked this side's access.
  TW_FAILED_REVOKED = 109,
  // The work failed for a reason that has no code.
  TW_FAILED_OTHER = 110,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_code_t tw_code_t;
#else
typedef int32_t tw_code_t;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What has happened. Later releases may add more.
enum tw_event_kind_t
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // An endpoint takes work, whichever side has called.
  TW_EVENT_CONNECTED = 1,
  // An endpoint has ended, and all of its requests have. `tw_endpoint_status` says why in full.
  TW_EVENT_DISCONNECTED = 2,
  // An endpoint is about to end with a failure that no completion tells of.
  TW_EVENT_WORK_LOST = 3,
  // A lane has broken, and is being replaced.
  TW_EVENT_LANE_FAILED = 4,
  // Events were not taken in time, and the oldest were dropped. This one has no endpoint.
  TW_EVENT_MISSED = 5,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_event_kind_t tw_event_kind_t;
#else
typedef int32_t tw_event_kind_t;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// An engine, which lies at the start of its storage.
typedef struct tw_engine_t tw_engine_t;

// The sizes of an engine's tables. A full table refuses a call with `TW_ERROR_FULL`.
typedef struct tw_limits_t {
  // Operations that are pending or whose completion has not been taken, and 2 for flushes.
  uint32_t requests;
  // Peers, with those that are connecting or closing.
  uint32_t endpoints;
  // Lanes of all endpoints together. An endpoint that this engine calls has one.
  uint32_t lanes;
  // Local regions. There is room for as many regions of peers, and for as many names.
  uint32_t regions;
  // Unfinished units of work on a lane: a power of two up to 512, and at least 8 on mlx5 rings.
  uint32_t lane_depth;
  // Pieces of software operations under way on a lane: a power of two up to 256.
  uint32_t window;
  // Unread notifications from a peer: a power of two up to 1,024.
  uint32_t notifications;
} tw_limits_t;

// The IP address and port of a listener.
typedef struct tw_socket_t {
  // An IPv6 address in network order. An IPv4 address is its last 4 bytes, behind `::ffff:`.
  uint8_t ip[16];
  // The port, as a plain number.
  uint16_t port;
} tw_socket_t;

// The clock, random bytes, and reliable byte streams to peers. No callback may wait.
//
// The platform names each stream by a number that is not negative. An endpoint has one stream for its control
// channel, and without mlx5 rings one more for each lane.
typedef struct tw_platform_t {
  // The first argument of every callback, those of `tw_mlx5_t` too.
  void *context;
  // Microseconds on any clock that does not go back.
  uint64_t (*now_us)(void *context);
  // Fills `bytes` from a source that peers cannot predict.
  void (*fill_random)(void *context, uint8_t *bytes, size_t length);
  // Begins a stream to a peer's listener, and returns its number, or -1 if there is none to be had. The stream moves
  // no bytes until it is connected. It is optional for an engine that is only called.
  int32_t (*dial)(void *context, const struct tw_socket_t *listener);
  // Returns the number of a stream that a peer has begun, or -1 if there is none now. It is optional for an engine that
  // only calls.
  int32_t (*accept)(void *context);
  // Takes up to `capacity` bytes that have arrived. Returns how many, which may be 0, or -1 once the stream has ended.
  ptrdiff_t (*read)(void *context, int32_t stream, uint8_t *bytes, size_t capacity);
  // Sends up to `length` bytes. Returns how many, which may be 0, or -1 once the stream has ended.
  ptrdiff_t (*write)(void *context, int32_t stream, const uint8_t *bytes, size_t length);
  // Closes a stream, whose number is then free. It is optional.
  void (*close)(void *context, int32_t stream);
  // Called between two idle turns of a call that waits. It may yield the processor for a moment, and is optional.
  void (*pause)(void *context);
} tw_platform_t;

// An address of the port.
typedef struct tw_gid_t {
  // The GID, in network order.
  uint8_t address[16];
  // The `TW_GID_` kinds that the port has it as.
  uint8_t kinds;
  // How many leading bits name its subnet, or 0 if that is not known. InfiniBand has 64, and IPv4's /24 is 120.
  uint8_t prefix_bits;
} tw_gid_t;

// A new reliably connected queue pair in the INIT state, with scatter-to-CQE and WQE signatures off. Both of its rings
// report to the engine's completion ring. Only the engine and the device use its memory until it is destroyed.
typedef struct tw_queue_pair_t {
  // Its number.
  uint32_t number;
  // Its doorbell record: the receive counter, and then the send counter.
  void *record;
  // The send ring, aligned to 64.
  void *send_blocks;
  // Its length in blocks of 64 bytes: a power of two that holds `lane_depth` of the longest WQEs.
  uint32_t send_block_count;
  // The receive ring, aligned to 16.
  void *receive_entries;
  // Its length: a power of two, and at least `receives`.
  uint32_t receive_entry_count;
  // The size of an entry: a power of two from 16 to 512.
  uint32_t receive_entry_bytes;
  // Memory for its messages and for the results of its atomics, aligned to 8, which the device may write.
  void *buffer;
  // Its size: at least `TW_LANE_BUFFER_BYTES`.
  size_t buffer_bytes;
  // The address by which the device knows it.
  uint64_t buffer_address;
  // Its local key.
  uint32_t buffer_key;
  // The address of a word of 8 bytes that the peer may read, to flush its writes.
  uint64_t probe_address;
  // That word's remote key.
  uint32_t probe_key;
  // The port's largest MTU.
  uint16_t mtu_bytes;
  // The port's LID on InfiniBand.
  uint16_t lid;
  // How many reads and atomics it can have under way, and can serve: a power of two.
  uint8_t read_depth;
  // Whether packets need a global route even within an InfiniBand subnet, as on virtual functions.
  bool needs_global_route;
  // How many `gids` it has: 1 to `TW_GIDS_MAX`.
  uint8_t gid_count;
  // The GIDs that it could send from, best first.
  struct tw_gid_t gids[TW_GIDS_MAX];
} tw_queue_pair_t;

// What to move a queue pair to RTR and RTS with. The peer has come to the same path from its side.
typedef struct tw_path_t {
  // This side's GID, which is one of the queue pair's `gids`.
  uint8_t source_gid[16];
  // The peer's GID.
  uint8_t destination_gid[16];
  // The one `TW_GID_` kind of both.
  uint8_t gid_kind;
  // Whether packets have a global route header.
  bool is_global;
  // The path's MTU.
  uint16_t mtu_bytes;
  // The peer's LID.
  uint16_t destination_lid;
  // The number of the peer's queue pair.
  uint32_t destination_queue_pair;
  // The first packet sequence number to send.
  uint32_t send_psn;
  // The first one to expect.
  uint32_t receive_psn;
  // The most reads and atomics that this side has under way: `max_rd_atomic`.
  uint8_t requester_depth;
  // The most that the peer has: `max_dest_rd_atomic`.
  uint8_t responder_depth;
} tw_path_t;

// One port of an mlx5 device, whose queues the firmware has made itself.
//
// The callbacks `create`, `connect` and `destroy` return `TW_OK`, or any error code. They may also return `TW_PENDING`
// while another processor does the work, and are then called again in every turn.
typedef struct tw_mlx5_t {
  // The ring of a new completion queue with compression off, aligned to 64.
  void *completion_entries;
  // Its length: a power of two that is more than `receives` + 8 for each lane.
  uint32_t completion_entry_count;
  // The size of an entry: 64 or 128.
  uint32_t completion_entry_bytes;
  // The completion queue's doorbell record.
  void *completion_record;
  // The completion queue's number.
  uint32_t completion_queue;
  // Whether the port is on Ethernet, and not on InfiniBand.
  bool is_roce;
  // Whether the device has 64-bit atomics in the processor's byte order.
  bool has_atomics;
  // The longest inline data that the queue pairs take. A WQE has 1 block with up to 28, 2 with 92 and 4 with 220.
  uint32_t inline_bytes_max;
  // The longest message that the port takes. The default is 1 GiB.
  uint32_t transfer_bytes_max;
  // How many messages a lane can have received: 8 to 32.
  uint8_t receives;
  // How many messages that are too long to be inline it can be sending: 1 to 8.
  uint8_t sends;
  // The doorbell register that all queue pairs share. It is optional if there is a callback `ring`.
  void *doorbell;
  // The size of each of its two BlueFlame buffers, or 0 to do without.
  size_t blue_flame_bytes;
  // The register that arms the completion queue. It is optional, and needs `doorbell`.
  void *arming;
  // Rings a lane's doorbell with the 8 bytes at `control`, in place of a write to `doorbell`. The device must not
  // see that before earlier stores.
  void (*ring)(void *context, uint16_t lane, const uint8_t *control);
  // Makes the device see earlier stores before later ones. It is optional where the processor's barriers do that.
  void (*publish)(void *context);
  // Makes later loads see what the device wrote before a completion. It is optional in the same way.
  void (*acquire)(void *context);
  // Creates a lane's queue pair, and fills in `made`, which is zeroed. Lanes are numbered from 0.
  int32_t (*create)(void *context, uint16_t lane, struct tw_queue_pair_t *made);
  // Moves it to RTR and RTS.
  int32_t (*connect)(void *context, uint16_t lane, const struct tw_path_t *path);
  // Destroys or resets it, without touching the completion ring. This follows every `create`, also one that has failed.
  // Whatever it returns but `TW_PENDING`, the device must no longer touch the lane's memory.
  int32_t (*destroy)(void *context, uint16_t lane);
} tw_mlx5_t;

// What an engine is started with. It is copied, except for the bytes of the token.
typedef struct tw_config_t {
  // The sizes of its tables.
  struct tw_limits_t limits;
  // Its clock, random bytes and streams.
  struct tw_platform_t platform;
  // The device that carries its data. If this is null, further streams do, and the peer is a host's tcp driver.
  const struct tw_mlx5_t *mlx5;
  // A secret that every peer must prove too. It is optional, and must last as long as the engine.
  const uint8_t *token;
  // Its length.
  size_t token_bytes;
  // Whether a caller without a token gets in by a bare `IP:PORT`.
  bool is_open_to_all;
  // Within this time all work ends for a peer that is gone. The default is 10 seconds.
  uint64_t timeout_us;
} tw_config_t;

// A connection to one peer.
typedef struct tw_endpoint_t {
  // Equal for the same endpoint.
  uint64_t bits;
} tw_endpoint_t;

// How the mlx5 device knows a region.
typedef struct tw_keys_t {
  // The address of its first byte. A device reuses keys, so give each registration addresses that no earlier one had.
  uint64_t address;
  // The key for this side's work.
  uint32_t local;
  // The key for peers' work.
  uint32_t remote;
} tw_keys_t;

// Local memory that the engine knows.
typedef struct tw_region_t {
  // Equal for the same region.
  uint64_t bits;
} tw_region_t;

// A peer's region. It lasts until it is released, or its endpoint ends.
typedef struct tw_remote_t {
  // Equal for the same import.
  uint64_t bits;
} tw_remote_t;

// An operation, a notification or a flush. It holds a slot until its completion has been taken.
typedef struct tw_request_t {
  // Equal for the same request.
  uint64_t bits;
} tw_request_t;

// How a request has ended.
typedef struct tw_completion_t {
  // The request, whose handle is stale from now on.
  struct tw_request_t request;
  // `TW_OK`, or one of the `TW_FAILED_` codes.
  tw_code_t code;
  // What an atomic has found, and else 0.
  uint64_t value;
} tw_completion_t;

// A peer's notification.
typedef struct tw_notification_t {
  // The endpoint on which it came.
  struct tw_endpoint_t endpoint;
  // What it says. The bytes last until the next call of the engine, so do not pass them to one.
  const uint8_t *bytes;
  // Their number.
  size_t length;
} tw_notification_t;

// News of an endpoint.
typedef struct tw_event_t {
  // What has happened.
  tw_event_kind_t kind;
  // To which endpoint.
  struct tw_endpoint_t endpoint;
  // What has gone wrong, or `TW_OK`.
  tw_code_t code;
} tw_event_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts an engine in `storage`, which is aligned to `TW_STORAGE_ALIGN` and may hold anything. Its size is at least
// `TW_STREAM_STORAGE_BYTES` or `TW_MLX5_STORAGE_BYTES` of the limits.
//
// On failure, the optional buffer `why` gets as much of the reason as fits. There is no call that stops an engine: its
// storage is free again once all of its endpoints have ended and it is no longer called.
tw_code_t tw_start(const struct tw_config_t *config,
                   void *storage,
                   size_t storage_bytes,
                   struct tw_engine_t **engine,
                   char *why,
                   size_t why_capacity);

// Writes why the engine's last failed call has failed, or why `engine` itself is refused. The text is cut to fit
// `capacity`, and 256 bytes hold any. Returns `buffer`.
const char *tw_error_text(const struct tw_engine_t *engine,
                          char *buffer,
                          size_t capacity);

// Takes one turn of at most `budget` units of work, where 0 counts as 1. The turn also takes at most as many frames from
// each control channel, and as many steps of setting up.
//
// The optional `is_idle` is set if nothing will happen before a stream or the device has input, or the deadline comes.
tw_code_t tw_progress(struct tw_engine_t *engine,
                      uint32_t budget,
                      bool *is_idle);

// Gives the time on the platform's clock at which an idle engine needs its next turn, or `UINT64_MAX` if there is none.
tw_code_t tw_deadline_us(struct tw_engine_t *engine,
                         uint64_t *deadline_us);

// Asks the device for a wake-up at its next completion. Take one more turn before sleeping. Returns `TW_PENDING` if no
// wake-up will come, so that the engine must be polled.
tw_code_t tw_arm(struct tw_engine_t *engine);

// Reports that `count` wake-ups have come. The device ignores further arming until then.
tw_code_t tw_report_wake_ups(struct tw_engine_t *engine, uint32_t count);

// Reports that a lane's queue pair is broken, as the device's asynchronous events may say. The lane is replaced.
tw_code_t tw_report_broken(struct tw_engine_t *engine,
                           uint16_t lane);

// Writes the address with which peers can call this engine, if streams to `listener` come out of the platform's
// `accept`. It holds the engine's secret, so keep it like a password.
tw_code_t tw_address(struct tw_engine_t *engine,
                     const struct tw_socket_t *listener,
                     char *buffer,
                     size_t capacity);

// Calls the peer at `address`, which is `tw1://IP:PORT/ID/SECRET` or `IP:PORT`. It does not wait for the connection.
tw_code_t tw_connect(struct tw_engine_t *engine,
                     const char *address,
                     struct tw_endpoint_t *endpoint);

// Returns `TW_OK` if the endpoint takes work, and `TW_PENDING` while it is connecting or closing. Once it has ended,
// this fails with the reason, until its slot is used again.
tw_code_t tw_endpoint_status(struct tw_engine_t *engine,
                             struct tw_endpoint_t endpoint);

// Takes turns until the endpoint takes work.
tw_code_t tw_wait_connected(struct tw_engine_t *engine,
                            struct tw_endpoint_t endpoint,
                            uint64_t timeout_us);

// Closes an endpoint once its work has ended and is in the peer's memory. It takes no new work meanwhile.
tw_code_t tw_close(struct tw_engine_t *engine,
                   struct tw_endpoint_t endpoint);

// Closes an endpoint now. Its requests fail.
tw_code_t tw_abort(struct tw_engine_t *engine, struct tw_endpoint_t endpoint);

// Closes an endpoint now, and tells the peer that its access is revoked. Once it has ended, nothing of the peer's lands.
tw_code_t tw_revoke(struct tw_engine_t *engine,
                    struct tw_endpoint_t endpoint);

// Takes turns until the endpoint has ended and its goodbye has been sent. It fails unless either side has closed the
// endpoint in order, with no work lost.
tw_code_t tw_wait_closed(struct tw_engine_t *engine,
                         struct tw_endpoint_t endpoint,
                         uint64_t timeout_us);

// Makes memory known, which must last until it is deregistered. `rights` has the `TW_RIGHT_` flags for peers.
//
// `keys` is null for memory that no device reaches, whose bytes then travel in messages.
tw_code_t tw_register(struct tw_engine_t *engine,
                      void *start,
                      size_t length,
                      uint32_t rights,
                      const struct tw_keys_t *keys,
                      struct tw_region_t *region);

// Forgets a region that no request uses, and its names. Peers' native work is refused only once the device has
// dropped its keys.
tw_code_t tw_deregister(struct tw_engine_t *engine,
                        struct tw_region_t region);

// Lets every connected peer find a region by a name of 1 to 255 bytes. The name is not copied, and must last until it is
// unpublished or the region is deregistered.
tw_code_t tw_publish(struct tw_engine_t *engine,
                     const char *name,
                     struct tw_region_t region);

// Takes a name back.
tw_code_t tw_unpublish(struct tw_engine_t *engine, const char *name);

// Writes the descriptor with which a peer can import a region, and sets `length`.
tw_code_t tw_describe(struct tw_engine_t *engine,
                      struct tw_region_t region,
                      uint8_t *buffer,
                      size_t capacity,
                      size_t *length);

// Makes a region of a connected peer usable, from its descriptor.
tw_code_t tw_import(struct tw_engine_t *engine,
                    struct tw_endpoint_t endpoint,
                    const uint8_t *descriptor,
                    size_t length,
                    struct tw_remote_t *remote);

// Asks a connected peer for the region that it has published under a name. This replaces the endpoint's earlier
// look-up, if its result has not been taken.
tw_code_t tw_look_up(struct tw_engine_t *engine,
                     struct tw_endpoint_t endpoint,
                     const char *name);

// Takes the region that the endpoint's look-up has imported. Returns `TW_PENDING` until the peer has answered.
tw_code_t tw_lookup_result(struct tw_engine_t *engine,
                           struct tw_endpoint_t endpoint,
                           struct tw_remote_t *remote);

// Takes turns until the endpoint is connected and its peer has published `name`, and imports that region.
tw_code_t tw_import_published(struct tw_engine_t *engine,
                              struct tw_endpoint_t endpoint,
                              const char *name,
                              uint64_t timeout_us,
                              struct tw_remote_t *remote);

// Forgets a peer's region that no request uses.
tw_code_t tw_release(struct tw_engine_t *engine, struct tw_remote_t remote);

// Cuts a region with keys and no rights into 2 to 64 bounce buffers, for good. Call it before connecting. Memory without
// keys then travels through them, and not in messages of 1 KiB.
tw_code_t tw_set_bounce(struct tw_engine_t *engine,
                        struct tw_region_t region,
                        uint32_t buffer_bytes);

// Lets a connected endpoint reach its peer's unpinned regions by rendezvous. `outgoing` has only `TW_RIGHT_READ`, and
// `incoming` only `TW_RIGHT_WRITE`. Each holds 2 to 64 bounce buffers. Deregister both when the endpoint has ended.
tw_code_t tw_set_rendezvous_buffers(struct tw_engine_t *engine,
                                    struct tw_endpoint_t endpoint,
                                    struct tw_region_t outgoing,
                                    struct tw_region_t incoming);

// Copies `length` local bytes to the peer. Leave them alone until the put has ended. Its completion says that the peer
// has acknowledged it, and a flush that it is in the peer's memory.
//
// If `request` is null, the operation is silent: it has no completion, and the next flush tells how it has ended.
tw_code_t tw_put(struct tw_engine_t *engine,
                 struct tw_region_t from,
                 uint64_t from_offset,
                 struct tw_remote_t to,
                 uint64_t to_offset,
                 uint64_t length,
                 struct tw_request_t *request);

// Fills `length` local bytes from the peer. `request` is optional, as for `tw_put`.
tw_code_t tw_get(struct tw_engine_t *engine,
                 struct tw_region_t into,
                 uint64_t into_offset,
                 struct tw_remote_t from,
                 uint64_t from_offset,
                 uint64_t length,
                 struct tw_request_t *request);

// Adds to an aligned 64-bit word at the peer. The completion has its old value. `request` is optional, as for `tw_put`.
tw_code_t tw_fetch_add(struct tw_engine_t *engine,
                       struct tw_remote_t remote,
                       uint64_t offset,
                       uint64_t addend,
                       struct tw_request_t *request);

// Replaces such a word if it has the expected value.
tw_code_t tw_compare_swap(struct tw_engine_t *engine,
                          struct tw_remote_t remote,
                          uint64_t offset,
                          uint64_t expected,
                          uint64_t desired,
                          struct tw_request_t *request);

// Sends a copy of up to `TW_NOTIFICATION_BYTES_MAX` bytes to the peer's application. Notifications arrive once and in order.
tw_code_t tw_notify(struct tw_engine_t *engine,
                    struct tw_endpoint_t endpoint,
                    const void *bytes,
                    size_t length,
                    struct tw_request_t *request);

// Orders the endpoint's work, without waiting: nothing submitted after this takes effect at the peer before all that
// was submitted before it has.
tw_code_t tw_fence(struct tw_engine_t *engine,
                   struct tw_endpoint_t endpoint);

// Starts a request that ends when all earlier work of the endpoint has ended and is in the peer's memory. It fails if
// anything has failed since the flush before.
tw_code_t tw_flush(struct tw_engine_t *engine,
                   struct tw_endpoint_t endpoint,
                   struct tw_request_t *request);

// Declares that the application knows of the endpoint's failed and cancelled requests, so that work behind later fences
// runs again.
tw_code_t tw_acknowledge(struct tw_engine_t *engine,
                         struct tw_endpoint_t endpoint);

// Drops what has not been posted of a request. It still gets its completion.
tw_code_t tw_cancel(struct tw_engine_t *engine, struct tw_request_t request);

// Takes the completion of a request and returns its code, or returns `TW_PENDING`. The optional `value` gets what an
// atomic has found.
tw_code_t tw_test(struct tw_engine_t *engine,
                  struct tw_request_t request,
                  uint64_t *value);

// Takes turns until a request has ended, and then does as `tw_test`.
tw_code_t tw_wait(struct tw_engine_t *engine,
                  struct tw_request_t request,
                  uint64_t timeout_us,
                  uint64_t *value);

// Takes the completion of the request that has ended first, or returns `TW_PENDING`.
tw_code_t tw_next_completion(struct tw_engine_t *engine, struct tw_completion_t *completion);

// Takes a notification, or returns `TW_PENDING`. Peers take turns.
tw_code_t tw_next_notification(struct tw_engine_t *engine, struct tw_notification_t *notification);

// Takes the oldest event, or returns `TW_PENDING`.
tw_code_t tw_next_event(struct tw_engine_t *engine, struct tw_event_t *event);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TIDEWIRE_EMBEDDED_H */
