/* The sources of an open file: what each replica has under the file's name.
 *
 * Bytes are read only from a proven source. That is the origin, while it has the file's version, or
 * another replica whose provenance or digest equals the file's.
 *
 * A file is opened on its origin, and on each of a few stores. On relays, and on many stores, it is
 * opened only where home.h needs it. source_health.h judges the sources that there are.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a source lasts while its file is open and its replica is in use.
 */
#ifndef RFS_FS_CLIENT_FILE_SOURCE_H
#define RFS_FS_CLIENT_FILE_SOURCE_H

#include "fs/client/core/observer.h"
#include "fs/client/file/file.h"
#include "fs/client/file/open_queue.h"
#include "fs/client/replica/replica.h"

/* How many copies of a file a worker hands on. Released workers read no more. */
#define RFS_MOST_FILE_COPIES 64

struct rfs_sources {
    struct rfs_observer observer;
    struct rfs_table by_handle;
    uint64_t last_handle;
    struct rfs_open_queue
        open_queues[RFS_MAX_REPLICAS]; /* by the replica's number; zero until used */
};

struct rfs_source {
    struct rfs_file *file;
    struct rfs_replica *replica;
    struct rfs_remote_file remote;
    struct rfs_list in_file;
    struct rfs_table_entry by_replica;
    struct rfs_table_entry by_handle;
    struct rfs_call call;
    struct rfs_queued_open queued;
    enum { RFS_SOURCE_UNASKED, RFS_SOURCE_ASKING, RFS_SOURCE_OPEN, RFS_SOURCE_REFUSED } state;
    uint64_t connection;  /* the session's `up_since_us` when the server was asked to open */
    int refusal;          /* the errno of the last open, or 0 */
    uint64_t heard_us;    /* when the server was last asked to open, or last granted a lease */
    unsigned disk_errors; /* since it last granted a lease; those during its rest do not count */
    uint64_t silent_since_us; /* since when a lease has been awaited with none granted... */
    uint64_t checked_us;      /* ...as of this time */
    bool suspected;           /* it has been late since `heard_us` */
    uint64_t rest_until_us;
    struct rfs_extent *extent_ahead; /* to be leased once the file is open there */

    /* What the server said that it has. */
    struct rfs_hash server;
    struct rfs_attributes attributes;
    struct rfs_hash digest;
    struct rfs_file_copy provenance;
    bool being_written;
    bool differs;      /* it is known to have other bytes than the file */
    bool contemporary; /* it had this version open while the origin still had the file */
    bool by_name;      /* it is a second source on its replica: see rfs_source_open */

    /* These belong to comparison.h. */
    uint64_t matched_extents; /* the file's `fixed_extents` when it was last found to have them */
    bool read_whole;          /* its server has read all of it, and so should know its digest */

    /* May be set. Runs before the source is destroyed, or is found to have a new version. */
    void (*invalidated)(struct rfs_source *source);
};

void rfs_sources_init(struct rfs_client *client);
void rfs_sources_finish(struct rfs_client *client);

/* Whether it is a store among at most RFS_FEW_STORES servers. */
bool rfs_replica_opens_every_file(const struct rfs_replica *replica);

/* Opens the file on those replicas, on its origin, and wherever it was open on an earlier
 * connection or for an earlier worker. Unless someone waits for the file, that may happen later
 * (open_queue.h). A server that was busy, or had no room for the file, is asked until it has it
 * open. */
void rfs_sources_ask(struct rfs_file *file);
/* Has the sources that cannot serve the file, or are being written, look at its name again. They
 * may have got another copy since. */
void rfs_sources_ask_again(struct rfs_file *file);
/* The replica's ordinary source, or with `by_name` its second one; NULL if it has none. */
struct rfs_source *rfs_file_source_on(const struct rfs_file *file,
                                      const struct rfs_replica *replica, bool by_name);
/* Finds or makes that source on a replica that is up, and asks at once if it needs asking. One
 * `by_name` opens what the name leads to now, and leaves the version that the ordinary source holds
 * open. NULL without memory. */
struct rfs_source *rfs_source_open(struct rfs_file *file, struct rfs_replica *replica,
                                   bool by_name);
/* The same for an ordinary source that may wait for its turn, as in rfs_sources_ask. */
struct rfs_source *rfs_source_open_soon(struct rfs_file *file, struct rfs_replica *replica);
/* Whether it is neither open on this connection, nor being asked, nor resting after a refusal. */
bool rfs_source_needs_asking(const struct rfs_source *source);
/* Leases an extent ahead of need. A source that is being asked does so once it has answered, for
 * the first such extent. */
void rfs_source_lease_ahead(struct rfs_source *source, struct rfs_extent *extent);
/* Learns the file's provenance and digest from its origin, and compares the other sources with it.
 */
void rfs_sources_compare(struct rfs_file *file);
/* Closes the file on the source's server. Whoever waits for a lease from it gets an error. */
void rfs_source_destroy(struct rfs_source *source);

/* Whether the source is on the origin's server, with whatever version. On a relay that version must
 * be from the same store, since another store's is a spare copy. */
bool rfs_source_on_origin(const struct rfs_source *source);
/* Whether it is that, or gets the file from the same store, and so is no other copy. */
bool rfs_source_on_same_store(const struct rfs_source *source);
/* Whether it has shown the provenance of the file. */
bool rfs_source_has_provenance(const struct rfs_source *source);
/* Whether it is known to have the file's bytes. */
bool rfs_source_proven(const struct rfs_source *source);
/* Whether the file has another proven source, reachable or not. */
bool rfs_source_has_alternate(const struct rfs_source *source);
/* Records that the source has other bytes. If it has the file's version or provenance, so have all
 * that share that. */
void rfs_source_mark_changed(struct rfs_source *source);
/* The same, and reports it unless the source reads from the same store as the origin. */
void rfs_source_mark_different(struct rfs_source *source);
/* The source that a lease is on; NULL if that has gone or changed since. */
struct rfs_source *rfs_lease_source(const struct rfs_lease *lease);

/* Stores at most RFS_MOST_FILE_COPIES copies that are proven or may yet be, for this worker or an
 * earlier one. Those that the file's provenance finds again are left out. */
size_t rfs_file_list_copies(const struct rfs_file *file, struct rfs_file_copy *copies);

#endif
