/* The world of one schedule: a real client engine, its readers, and scripted servers.
 *
 * world.c takes the place of the clock and the loop, and peer.c that of transport/client. The
 * linker prefers their functions to those in the product's archive, so no socket or thread is ever
 * made.
 */
#ifndef RFS_TESTS_SIMULATION_CLIENT_WORLD_H
#define RFS_TESTS_SIMULATION_CLIENT_WORLD_H

#include "fs/client/client.h"
#include "fs/client/io/read.h"
#include "fs/client/names/query.h"
#include "transport/client/peer.h"

enum { MAX_SERVERS = 3, FILES = 2, MAX_EXTENTS = 8, MAX_READERS = 6, MAX_SLOTS = 12 };
enum { MAX_COPIES = 128, MAX_NODES = 2048 };

/* The edition of an extent that was overwritten with no sign in its file's version or digest. */
enum { SILENT_EDITION = 255 };

/* The client's `timeout` option. */
#define TIMEOUT_US (8 * RFS_SECOND)

/* clang-format off */
#define EVENTS(X) \
    X(READ_DELIVERED) X(READ_ACROSS_EXTENTS) X(READ_INTO_BORROWED) \
    X(READ_STARVED) X(READ_ABANDONED_PARKED) X(READ_ABANDONED) \
    X(READ_STALE) X(READ_TIMED_OUT) X(READ_FAILED_EARLY) \
    X(OPEN_CANCELLED) X(OPEN_STALE) X(LOOK_UP_CANCELLED) \
    X(LOOK_UP_FAILED) X(PREFETCH_USED) X(FAILOVER) \
    X(REPLICA_DIFFERED) X(LEASE_EXPIRED) X(LEASE_HURRIED) \
    X(LEASE_LOOKED_AHEAD) X(LEASE_REFUSED) X(LEASES_RECALLED) \
    X(DIGEST_CAME_LATE) X(SESSION_RESUMED) X(SESSION_REPLACED)
/* clang-format on */
#define AS_CONSTANT(name) name,

/* What the schedules must reach between them. */
enum event { EVENTS(AS_CONSTANT) EVENT_COUNT };

/* One version of a file on one server. Its version hash holds its index among the world's. */
struct copy {
    struct server *server;
    unsigned file;
    uint8_t editions[MAX_EXTENTS]; /* two extents have the same bytes if these are equal; never 0 */
    unsigned silent_extents;       /* a bit for each that has SILENT_EDITION instead */
    time_t modified;
    bool digest_known;
    bool changed; /* it was replaced, overwritten or touched */
    int refusal;  /* the errno that its leases get since, or 0 */
};

enum disk { DISK_WORKS, DISK_SLOW, DISK_HANGS, DISK_FAILS };

struct server {
    struct rfs_peer *peer;
    struct rfs_list messages; /* on their way, in either direction */
    struct rfs_list transfers;
    uint64_t last_arrival_us;

    struct copy *named[FILES];
    struct rfs_list name_requests;
    struct rfs_list handles;
    struct rfs_list leases;
    struct rfs_timer digest_timer;
    uint64_t lease_us;

    enum disk disk;
    bool corrupts;
    bool suspect;
    bool spared; /* it keeps its connection, its links and its disk throughout this round */
};

/* What the readers have been given of one node. */
struct history {
    const struct copy *origin;
    bool found_elsewhere;          /* a look-up has found another copy under its name */
    uint8_t editions[MAX_EXTENTS]; /* 0 for an extent that nobody has read */
};

enum reader_state { IDLE, LOOKING_UP, CLOSED, OPENING, OPEN, READING, HOLDING, RETURNING };

struct reader {
    enum reader_state state;
    struct rfs_timer timer;
    bool impatient; /* it gives up what it waits for when the timer fires */
    struct rfs_query query;
    struct rfs_node *node;
    struct rfs_opening opening;
    struct rfs_read read;
    int read_result;
    enum rfs_reader_kind kind;
    bool sequential;
    const struct copy
        *spared_copy; /* proven and open on a spared server at the start of the read */
    struct rfs_buffer borrowed;
    char *memory;
};

struct world {
    uint64_t seed;
    uint64_t random;
    uint64_t now_us;
    uint64_t *counts;                /* by enum event */
    struct rfs_list timers;          /* earliest first */
    const struct rfs_memory *memory; /* MAX_SLOTS for the client, and then one for each reader */

    struct rfs_client_settings settings;
    struct rfs_client *client;
    struct rfs_observer observer;

    uint64_t sizes[FILES];
    bool silently_overwritten[FILES];
    struct copy copies[MAX_COPIES];
    size_t copy_count;
    struct server servers[MAX_SERVERS];
    size_t server_count;

    struct history histories[MAX_NODES]; /* by node id */
    struct reader readers[MAX_READERS];
    size_t reader_count;
    bool draining; /* readers finish what they do, close their files and put their nodes */
};

extern struct world world;

/* world.c */
#define REQUIRE(condition) ((condition) ? (void)0 : world_fail(__FILE__, __LINE__, #condition))
_Noreturn void world_fail(const char *file, int line, const char *what);
uint64_t world_below(uint64_t limit);
bool world_one_in(uint64_t odds);
/* From 1 to `max_us`, with each order of magnitude as likely as the next. */
uint64_t world_duration_us(uint64_t max_us);
void *world_allocate(size_t size);
void world_start_timer(struct rfs_timer *timer, void (*fire)(struct rfs_timer *timer),
                       uint64_t delay_us);
void world_run_for(uint64_t duration_us);

/* peer.c */
/* The type says which way the message goes. Without a connection it is lost. */
void peer_send(struct server *server, enum rfs_message type, uint64_t id,
               const struct rfs_encoder *body);
/* Does nothing while there is a connection. */
void peer_connect(struct server *server, bool resume);
void peer_disconnect(struct server *server);
void peer_set_path(struct server *server, bool has_path);

/* server.c */
void server_init(struct server *server);
void server_receive(struct server *server, enum rfs_message type, uint64_t id,
                    struct rfs_decoder *body);
void server_join(struct server *server, bool resumed);
void server_end_session(struct server *server);
void server_set_disk(struct server *server, enum disk disk);
/* Puts a copy of `model` under its file's name. */
struct copy *server_publish(struct server *server, const struct copy *model);
/* The copy with that version, or NULL. */
struct copy *server_copy_with(const struct rfs_hash *version);
/* Gives the stamp that a READ of block 0 brings under this lease, which the server must hold. */
uint64_t server_leased_stamp(const struct server *server, uint64_t lease_id);
void server_require_nothing_held(const struct server *server);

/* reader.c */
void reader_start(struct reader *reader);

/* oracle.c */
/* Each block starts with 8 bytes that say what it is: this stamp plus the block's number. */
uint64_t oracle_stamp(unsigned file, uint64_t extent, uint8_t edition);
void oracle_start(void);
void oracle_note_node(const struct rfs_node *node);
void oracle_note_read(struct reader *reader);
void oracle_check_bytes(const struct rfs_read *read);
void oracle_check_look_up_error(int result);
void oracle_check_error(const struct reader *reader, int result);
/* The buffer that the transfer writes to, which must be pinned and must expect its blocks. */
const struct rfs_buffer *oracle_target_of(const struct rfs_transfer *transfer);
void oracle_require_nothing_held(void);

#endif
