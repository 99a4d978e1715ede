/* One version of a regular file, and the servers that are proven to have it.
 *
 * The file is what its node's server calls `attributes.version`: that server is its origin.
 * Another serves it only if their digests agree, or after taking over (fs/client/file/failover.h).
 * Whatever the route, an extent's hash is fixed by the first bytes fetched, and never changes.
 *
 * Lifetime: a file lasts as long as its node, since the kernel may keep its pages that long. Its
 * sources last only while it is open.
 */
#ifndef RFS_FS_CLIENT_FILE_FILE_H
#define RFS_FS_CLIENT_FILE_FILE_H

#include "fs/client/client.h"

/* How long a server whose disk says nothing keeps a file whose digests are not known. */
#define RFS_SOURCE_DISK_TIMEOUT_US (5 * RFS_SECOND)

struct rfs_extent {
    struct rfs_file *file;
    struct rfs_table_entry entry; /* its key is the extent's number */
    struct rfs_hash hash;         /* zero until bytes are fetched */
    struct rfs_buffer *buffer;
    struct rfs_lease *lease; /* one that may be used again */
    uint32_t in_page_cache;  /* blocks; stale unless `page_epoch` is the file's */
    uint32_t page_epoch;
    uint32_t dropped; /* blocks whose fill of the disk cache was dropped */
    uint32_t failover_round;
    uint32_t bad_tries;
    uint64_t refused_lease; /* when the last that counted among those was asked for */
    uint64_t failed_us;     /* when a read of it last ran out of time */
};

/* The file as one replica has it. */
struct rfs_source {
    struct rfs_file *file;
    struct rfs_replica *replica;
    struct rfs_list in_file;
    struct rfs_table_entry entry; /* its key is the handle */
    struct rfs_call call;
    enum { RFS_SOURCE_UNASKED, RFS_SOURCE_ASKING, RFS_SOURCE_OPEN, RFS_SOURCE_REFUSED } state;
    uint64_t connection; /* the session's `up_since_us` when it was asked */
    int refusal;         /* an errno */
    uint64_t heard_us;   /* when it was last asked to open, or last granted a lease */
    unsigned stalls;
    bool relieved; /* it rests after a stall, because a proven source took its place */
    uint64_t rest_until_us;
    struct rfs_list leases;

    struct rfs_hash server;
    struct rfs_attributes attributes;
    struct rfs_hash digest;
    bool differs; /* it is known to have other bytes */
};

/* What a server other than the origin calls the file. */
struct rfs_file_copy {
    struct rfs_hash server;
    struct rfs_hash version;
};

/* An open that is under way. */
struct rfs_opening {
    /* Runs once, perhaps inside rfs_file_open. After 0 the caller must close the file. -ESTALE
     * means that the name now leads to another version. */
    void (*done)(struct rfs_opening *opening, int result);
    struct rfs_file *file;
    struct rfs_list in_file;
};

struct rfs_file {
    struct rfs_client *client;
    struct rfs_node *node;
    uint64_t size;
    struct rfs_hash digest; /* zero while it is not known */
    /* Of the cached copy that the kernel has read directly, fixing no extent's hash; else zero. */
    struct rfs_hash passed_digest;
    bool overwritten; /* the origin has other bytes now, though under the same version */
    struct rfs_table extents;
    uint32_t page_epoch;
    uint32_t origin_epoch; /* goes up with each failover */
    /* Those that an earlier client had open, and that may have lost their name since. */
    struct rfs_file_copy *former_copies;
    size_t former_copy_count;

    unsigned opens;
    unsigned own_opens; /* those among them that are the client's, and no reader's */
    struct rfs_list in_client;
    struct rfs_list sources;
    struct rfs_list openings;
    struct rfs_list parked_reads;
    struct rfs_timer review;
    uint64_t sourceless_since_us;
    uint64_t progress_us; /* when a server last gave bytes of it, or a failover moved on */
    uint64_t credit_us;   /* from rfs_reads_credit_wait */
    uint64_t credited_us; /* when that was */
    struct rfs_failover *failover;
    uint32_t failover_round;
    struct rfs_prefetcher *prefetcher;
    struct rfs_cached_file *cached;
};

/* Finds or makes a regular file's record, without opening it; NULL without memory. */
struct rfs_file *rfs_file_of(struct rfs_node *node);
/* An open that waits for no server, so its reads do; NULL without memory. */
struct rfs_file *rfs_file_open_at_once(struct rfs_node *node);
void rfs_file_open(struct rfs_opening *opening, struct rfs_node *node);
/* Ends an opening whose `done` has not run. It never will. */
void rfs_opening_cancel(struct rfs_opening *opening);
/* One more open of a file that is open already. */
void rfs_file_hold(struct rfs_file *file);
void rfs_file_close(struct rfs_file *file);
/* For its node. */
void rfs_file_destroy(struct rfs_file *file);

/* Finds or makes the record of an extent; NULL without memory. */
struct rfs_extent *rfs_file_extent(struct rfs_file *file, uint64_t number);
uint32_t rfs_extent_size(const struct rfs_extent *extent);
/* Fixes the extent's hash if this is its first. Returns whether `hash` is the one. */
bool rfs_extent_accept(struct rfs_extent *extent, const struct rfs_hash *hash);

/* Whether no server has the version any more, so that waiting is pointless. */
bool rfs_file_lost(const struct rfs_file *file);
/* Soon: asks replicas that have not been asked, and moves waiting opens and reads on. */
void rfs_file_review(struct rfs_file *file);
void rfs_files_review(struct rfs_client *client);
void rfs_files_forget_replica(struct rfs_replica *replica);

/* The rest is source.c. */

/* Whether an open source proves that this version on this server is the file. */
bool rfs_file_equals(const struct rfs_file *file, const struct rfs_hash *server,
                     const struct rfs_hash *version);
/* Stores at most RFS_MAX_REPLICAS copies that are proven, or were for an earlier client. */
size_t rfs_file_list_copies(const struct rfs_file *file, struct rfs_file_copy *copies);
/* The source to read an extent from now: its home, unless that is down, suspect or slow. NULL if
 * there is none. */
struct rfs_source *rfs_file_choose_source(const struct rfs_file *file, uint64_t extent);
/* Ends the rest of sources that were relieved, if no other is fit to read from any more. */
void rfs_file_resume_sources(struct rfs_file *file);
/* Whether another replica is known to have the same version, up or not. */
bool rfs_source_has_alternate(const struct rfs_source *source);

/* Opens the file on each replica that is up and has not been asked on this connection. */
void rfs_sources_ask(struct rfs_file *file);
void rfs_source_destroy(struct rfs_source *source);
bool rfs_source_on_origin(const struct rfs_source *source);
/* Whether it is known to have the file's bytes, and whether they can be read from it now. */
bool rfs_source_proven(const struct rfs_source *source);
bool rfs_source_reachable(const struct rfs_source *source);
/* It is proof that the source has other bytes. Says so, if it is not the origin. */
void rfs_source_mark_different(struct rfs_source *source);
/* A lease has been awaited since `since_us`. Returns whether the source is now resting, so that
 * another serves the file: that takes a long silence, and another source. */
bool rfs_source_check_stall(struct rfs_source *source, uint64_t since_us);
/* A lease on it was refused. */
void rfs_source_handle_error(struct rfs_source *source, const struct rfs_error *error);
void rfs_source_handle_digest(struct rfs_replica *replica, uint64_t handle,
                              struct rfs_decoder *notice);
/* Learns the file's digest from its origin, and compares the other sources with it. */
void rfs_sources_compare(struct rfs_file *file);

#endif
