/* What sessions and leases need from an export, whatever is behind it: a local directory (local.h)
 * or other servers (server/relay/relay.h).
 *
 * There are five operations. Look up, list, statfs and open are requests on a session's queue, and
 * read fills a buffer with one extent of an open version.
 *
 * Threads: the loop's thread only. Nothing here blocks, and no `done` runs inside a call, except
 * where the call says so.
 */
#ifndef RFS_SERVER_BACKEND_BACKEND_H
#define RFS_SERVER_BACKEND_BACKEND_H

#include "transport/proto/wire.h"

/* How many requests of one session may wait for their turn. */
#define RFS_MAX_WAITING_REQUESTS 4096

/* Room for the reply to a look-up, or for the longest entry of a listing and the end of its page.
 */
#define RFS_LONGEST_ENTRY (NAME_MAX + PATH_MAX + 512)

struct rfs_export;
struct rfs_version;

/* What a client mounted. */
struct rfs_root {
    struct rfs_export *export;
    char *below; /* "." or a path inside the export */
    bool follows_symlinks;
};

/* The versions whose reads may all hang together: those of one disk, or of one relay. */
struct rfs_fill_group {
    size_t fills; /* under way; the arena counts them */
};

struct rfs_request {
    enum rfs_message type; /* RFS_LOOKUP, RFS_LIST, RFS_STATFS or RFS_OPEN */
    struct rfs_root root;
    const char *path;       /* below the root, which is "" */
    uint64_t cookie;        /* a listing's */
    struct rfs_hash parent; /* a look-up's: the inode that the path's directory must have, or 0 */
    struct rfs_hash wanted; /* an open's: the version that the client would rather have, or 0 */
    /* `result` is 0 or -errno. -ECANCELED means that the request was dropped. -ENOMEDIUM means that
     * the export can say nothing now, and that the request may be submitted again. */
    void (*done)(struct rfs_request *request, int result);

    /* The backend sets these. */
    struct rfs_error error;
    struct rfs_encoder reply;   /* `done` frees its data */
    struct rfs_version *opened; /* `done` puts it */
    bool took_descriptor;       /* for `opened` */
};

/* One session's requests. Only a few of them run at a time, so that it starves no other. */
struct rfs_request_queue {
    /* The owner sets these. No request starts while the queue is paused. */
    bool (*is_paused)(void *owner);
    void *owner;
};

/* Reads one extent, with its sums, and makes sure that it belongs to the version. */
struct rfs_extent_read {
    struct rfs_version *version;
    uint64_t extent;
    void *buffer;
    enum rfs_need need;
    bool patient; /* nobody waits for it yet, so `done` may wait for other reads to end */
    /* `error` is NULL on success. */
    void (*done)(struct rfs_extent_read *read, const struct rfs_error *error);
    /* Only for a read that `lingers`: the backend no longer uses the buffer. It follows `done`. */
    void (*released)(struct rfs_extent_read *read);

    /* The backend sets these. */
    bool lingers;
    struct rfs_extent_sums sums;
    bool trusted; /* nobody was writing to the file */
    uint64_t took_us;
    void *state; /* its own, until `done` */
};

struct rfs_backend {
    /* NULL without memory. */
    struct rfs_request_queue *(*create_queue)(struct rfs_export *export);
    /* All its requests must be done. */
    void (*destroy_queue)(struct rfs_request_queue *queue);
    /* Returns 0, or -errno with the request's `error` set; `done` then never runs. */
    int (*submit)(struct rfs_request_queue *queue, struct rfs_request *request);
    /* Call it when `is_paused` may have become false. */
    void (*resume)(struct rfs_request_queue *queue);
    /* Ends the requests that wait, inside this call. Their `done` must not destroy the queue. */
    void (*drop)(struct rfs_request_queue *queue);
    /* A relay's only: whether the answers that it waits for can be expected. */
    bool (*origin_answers)(const struct rfs_export *export);

    /* Holds the version until `done`. Returns 0, or -ENOMEM; `done` then never runs. */
    int (*read)(struct rfs_extent_read *read);
    /* The read's `need` or `patient` has changed. */
    void (*hurry)(struct rfs_extent_read *read);
    /* Nobody wants the read any more. Returns whether it will now end early, with an error. */
    bool (*withdraw)(struct rfs_extent_read *read);
    /* Whether bytes that were read earlier, perhaps while the version was open before, may be
     * served again. */
    bool (*reuse)(struct rfs_version *version, const struct rfs_extent_read *earlier);

    /* Whether someone has the file open for writing, or may have. */
    bool (*is_being_written)(struct rfs_version *version);
    /* Whether its reads are known to get no answer. */
    bool (*hangs)(const struct rfs_version *version);
    void (*want_digest)(struct rfs_version *version);
    /* No session has it open any more. */
    void (*note_unused)(struct rfs_version *version);
    /* Its last reference has gone. */
    void (*close)(struct rfs_version *version);
};

#endif
