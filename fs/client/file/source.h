/* The sources of an open file: what each replica has under the file's name.
 *
 * Bytes are read only from a proven source. That is the origin, while it has the file's version, or
 * another replica whose digest equals the file's. A source that fails rests for a while, and
 * the other proven sources serve its extents. So they do while its disk is slow. If there are none,
 * see comparison.h.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a source lasts while its file is open and its replica is in use.
 */
#ifndef RFS_FS_CLIENT_FILE_SOURCE_H
#define RFS_FS_CLIENT_FILE_SOURCE_H

#include "fs/client/core/observer.h"
#include "fs/client/file/file.h"
#include "fs/client/file/open_queue.h"
#include "fs/client/names/stuck.h"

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
    uint64_t ranking_key; /* of its server, as of the last open */
    struct rfs_table_entry by_handle;
    struct rfs_call call;
    struct rfs_queued_open queued;
    enum { RFS_SOURCE_UNASKED, RFS_SOURCE_ASKING, RFS_SOURCE_OPEN, RFS_SOURCE_REFUSED } state;
    uint64_t connection;  /* the session's `up_since_us` when the server was asked to open */
    int refusal;          /* an errno */
    uint64_t heard_us;    /* when the server was last asked to open, or last granted a lease */
    unsigned disk_errors; /* since it last granted a lease; those during its rest do not count */
    uint64_t silent_since_us; /* since when a lease has been awaited with none granted... */
    uint64_t checked_us;      /* ...as of this time */
    bool suspected;           /* it has been late since `heard_us` */
    uint64_t rest_until_us;

    /* What the server said that it has. */
    struct rfs_hash server;
    struct rfs_attributes attributes;
    struct rfs_hash digest;
    bool being_written;
    bool differs;      /* it is known to have other bytes than the file */
    bool contemporary; /* it had this version open while the origin still had the file */
    bool by_name;      /* it is a second source on its replica: see rfs_source_open_by_name */

    /* These belong to comparison.h. */
    uint64_t matched_extents; /* the file's `fixed_extents` when it was last found to have them */
    bool read_whole;          /* its server has read all of it, and so should know its digest */

    /* May be set. Runs before the source is destroyed, or is found to have a new version. */
    void (*invalidated)(struct rfs_source *source);
};

void rfs_sources_init(struct rfs_client *client);
void rfs_sources_finish(struct rfs_client *client);

/* Opens the file on each replica that is up and has not been asked on this connection. Unless
 * someone waits for the file, that may happen later (open_queue.h). A server that was busy, or had
 * no room for the file, is asked until it has it open. */
void rfs_sources_ask(struct rfs_file *file);
/* Has the sources that cannot serve the file, or are being written, look at its name again. They
 * may have got another copy since. */
void rfs_sources_ask_again(struct rfs_file *file);
/* The replica's ordinary source, or with `by_name` its second one; NULL if it has none. */
struct rfs_source *rfs_file_source_on(const struct rfs_file *file,
                                      const struct rfs_replica *replica, bool by_name);
/* Opens what the file's name leads to now on a replica that is up, and leaves the version that its
 * ordinary source holds open. NULL without memory. */
struct rfs_source *rfs_source_open_by_name(struct rfs_file *file, struct rfs_replica *replica);
/* Learns the file's digest from its origin, and compares the other sources with it. */
void rfs_sources_compare(struct rfs_file *file);
/* Closes the file on the source's server. Whoever waits for a lease from it gets an error. */
void rfs_source_destroy(struct rfs_source *source);

/* Whether the source is on the origin's server, with whatever version. */
bool rfs_source_on_origin(const struct rfs_source *source);
/* Whether it is known to have the file's bytes. */
bool rfs_source_proven(const struct rfs_source *source);
/* Whether it is open, has a path for data and is not resting. */
bool rfs_source_reachable(const struct rfs_source *source);
/* How slow its disk is: to open the file while it is being asked to, and otherwise to read it. */
enum rfs_delay rfs_source_delay(const struct rfs_source *source);
/* The same, for someone who waits for the source. It has the replica probed if the open is late. */
enum rfs_delay rfs_source_check_delay(struct rfs_source *source);
/* Whether the file has another proven source, reachable or not. */
bool rfs_source_has_alternate(const struct rfs_source *source);
/* Records that the source has other bytes, and reports it unless the source is on the origin. */
void rfs_source_mark_different(struct rfs_source *source);
/* The source that a lease is on; NULL if that has gone or changed since. */
struct rfs_source *rfs_lease_source(const struct rfs_lease *lease);

/* The source to read an extent from now, or NULL. Each extent has a home among the proven sources,
 * which is chosen unless it is down, suspect, much slower than the next, or has failed to read
 * the extent. */
struct rfs_source *rfs_file_choose_source(const struct rfs_file *file, uint64_t extent);
/* Stores at most RFS_MOST_FILE_COPIES copies that are proven or may yet be, for this worker or an
 * earlier one. */
size_t rfs_file_list_copies(const struct rfs_file *file, struct rfs_file_copy *copies);

#endif
