/* Opens and closes files, and keeps each open file readable.
 *
 * While a file is open, it is reviewed whenever one of its sources or replicas changes. A review
 * opens the file on the replicas that should hold it, answers the opens that wait, fails the file
 * over if no proven source is left, and lets parked reads go on. A model's files do not fail over
 * singly: see model_failover.h.
 *
 * Threads:  the loop's thread only.
 * Lifetime: opens are counted. An open file holds its node.
 */
#ifndef RFS_FS_CLIENT_FILE_OPEN_H
#define RFS_FS_CLIENT_FILE_OPEN_H

#include "fs/client/core/observer.h"
#include "fs/client/file/file.h"
#include "fs/client/names/query.h"

struct rfs_open_files {
    struct rfs_observer observer;
    struct rfs_list all;
};

/* An open that is under way. */
struct rfs_opening {
    /* Runs once, perhaps inside rfs_file_open. After 0 the caller must close the file. -ESTALE
     * means that the name now leads to another version, or that its directory was swapped. */
    void (*done)(struct rfs_opening *opening, int result);
    struct rfs_file *file;

    /* The rest is private. */
    struct rfs_list in_file;
    uint64_t arrived_us;
    struct rfs_query confirmation; /* of the file's directory */
    bool confirming;
};

void rfs_open_files_init(struct rfs_client *client);

/* Waits until a server has the file open, or until it is clear that none will soon. */
void rfs_file_open(struct rfs_opening *opening, struct rfs_node *node);
/* Ends an opening whose `done` has not run. It never will. */
void rfs_opening_cancel(struct rfs_opening *opening);
/* Opens without waiting for a server; the reads wait instead. NULL without memory. */
struct rfs_file *rfs_file_open_at_once(struct rfs_node *node);
/* Adds an open to a file that is open already. */
void rfs_file_hold(struct rfs_file *file);
void rfs_file_close(struct rfs_file *file);

/* Says that one of the caller's opens is no reader's. End it with rfs_file_close_internal. */
void rfs_file_mark_internal(struct rfs_file *file);
void rfs_file_close_internal(struct rfs_file *file);
/* How many of the opens are readers'. */
unsigned rfs_file_reader_count(const struct rfs_file *file);

/* Takes the next step towards a proven source on a server that is not draining. Call again for as
 * long as it is RFS_LEAVING. */
enum rfs_departure_state rfs_file_leave_draining(struct rfs_file *file);

/* Whether no server has the version any more, so that waiting for one is pointless. */
bool rfs_file_lost(const struct rfs_file *file);

#endif
