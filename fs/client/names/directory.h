/* What the client knows about one directory, beyond its name.
 *
 * A directory has an identity: the inode that each server had at its path. If a server that the
 * client relies on shows another inode there, the directory has been swapped. This module keeps
 * those inodes. node.h acts on a swap, and survey.h and model.h fill in the other fields.
 *
 * Threads:  the loop's thread only.
 * Lifetime: that of its node.
 */
#ifndef RFS_FS_CLIENT_NAMES_DIRECTORY_H
#define RFS_FS_CLIENT_NAMES_DIRECTORY_H

#include "common/checksum.h"
#include "common/list.h"
#include "fs/client/replica/replica_set.h"

/* The directory on one server. */
struct rfs_directory_copy {
    struct rfs_hash server;
    struct rfs_hash inode; /* zero if the server does not say */
    uint64_t seen_us;
    bool used; /* the directory itself, or a file in it, was found on this server */

    /* These belong to model.h: when the copy last lost a model or failed to take it over, and a
     * hash of the two listings if its bytes differed. */
    uint64_t tried_us;
    bool failed; /* on that try, and not by being slow or out of reach */
    struct rfs_hash rejected;
};

struct rfs_directory {
    struct rfs_list children; /* nodes, the disowned ones too */
    struct rfs_directory_copy *copies;
    size_t copy_count;
    bool swapped;        /* another directory has taken its path, and so it answers nothing more */
    uint64_t rebound_us; /* listings from before this time may be another authority's */

    struct rfs_survey *survey;                /* while one is under way */
    uint64_t surveyed_us;                     /* when the last one began; 0 for never */
    struct rfs_replica_set surveyed_replicas; /* those that took part in it */
    struct rfs_replica_set linked_replicas;   /* those with a symlink or a file in its place */
    uint64_t progress_us;                     /* when a survey of the directory last moved on */
    bool too_large;                           /* to be a model's */

    struct rfs_model *model;   /* NULL unless it is a model's */
    struct rfs_hash authority; /* the server that answers for a model's files */
    bool has_spare; /* the last survey found a replica that may yet take the model over */
};

/* NULL without memory. */
struct rfs_directory *rfs_directory_create(void);
void rfs_directory_destroy(struct rfs_directory *directory);

/* NULL if the directory has not been seen on that server. */
struct rfs_directory_copy *rfs_directory_copy_on(const struct rfs_directory *directory,
                                                 const struct rfs_hash *server);
/* Whether a swap on that server is a swap of the directory. That holds for a model's authority
 * alone, and otherwise for each server whose copy was used. */
bool rfs_directory_relies_on(const struct rfs_directory *directory, const struct rfs_hash *server);
/* Whether an inode that the server showed at that time means that the directory was swapped. Relays
 * of one origin show equal inodes, and one that merely catches up with another is no swap, except
 * as a model's authority. */
bool rfs_directory_is_contradicted(const struct rfs_directory *directory,
                                   const struct rfs_hash *server, const struct rfs_hash *inode,
                                   uint64_t seen_us);
/* Records an inode that does not contradict it. NULL without memory. */
struct rfs_directory_copy *rfs_directory_note(struct rfs_directory *directory,
                                              const struct rfs_hash *server,
                                              const struct rfs_hash *inode, uint64_t seen_us);
/* Whatever the server has at the path from now on is no swap. */
void rfs_directory_forget(struct rfs_directory *directory, const struct rfs_hash *server);

#endif
