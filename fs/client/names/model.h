/* A model's directory has one authority: the replica that answers for all its files and symlinks,
 * and for the names that are absent. So a model never comes from two revisions.
 *
 * A survey makes a directory a model's if a replica has a config.json, an index or a numbered shard
 * in it. The authority is the first such replica, unless its files are a strict subset of
 * another's. When the authority fails, is slow, or turns out to be half copied, this module chooses
 * a successor with the same names and sizes. fs/client/file/model_failover.h then compares the
 * bytes.
 *
 * A model is expired once nobody has used it for RFS_RETENTION_US, or its authority has left the
 * client's servers. It then chooses afresh, and needs no proof: without one, its files are
 * superseded. A server that answers at the authority's address with another identity is chosen in
 * the same way, but never a spare.
 *
 * A relay is the authority only together with the store that it had the model from. While it shows
 * another store's, the authority is away, and that copy is a spare like any other.
 *
 * A relay of the authority's group that has another revision from the same store has seen it at
 * another moment. If it still has once its names have had time to expire, and the authority is
 * away, it takes over without proof, or the directory is swapped if it shows another inode.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a model lasts until its directory is destroyed, swapped or no longer a model's.
 */
#ifndef RFS_FS_CLIENT_NAMES_MODEL_H
#define RFS_FS_CLIENT_NAMES_MODEL_H

#include "fs/client/names/delay.h"
#include "fs/client/names/model_listing.h"

struct rfs_model {
    struct rfs_listing *files;     /* the authority's last listing; NULL if it was never seen */
    struct rfs_listing *successor; /* a replica's, while its bytes are compared */
    bool stranded; /* a successor was needed, and the last survey found none that could be tried */
    bool missing;  /* the authority no longer has the directory */
    struct rfs_replica_set rivals; /* those that could be tried instead of the successor */
    /* When a comparison last moved on: in a replica's first try or the one that succeeded, and in
     * the present try. */
    uint64_t progress_us;
    uint64_t trial_progress_us;

    /* The rest is private. */
    bool expired;
    bool awaits_slow_spares;
    bool nowhere;         /* it is missing, and no other replica that is up has it */
    bool outgrown;        /* the successor is to take over even if the authority works */
    uint64_t needed_us;   /* when someone last waited because the authority did not serve them */
    enum rfs_delay delay; /* the authority's, for them */
    uint64_t rivals_us;   /* when the survey began that found the rivals; 0 if none were needed */
    uint64_t sought_us;   /* when a survey for a successor last began or ended */
    uint64_t diverged_us; /* since when its group has had another revision, while it is away */
};

struct rfs_models {
    struct rfs_observer observer;
};

enum rfs_model_state {
    RFS_MODEL_READY,     /* ask the authority */
    RFS_MODEL_AWAY,      /* it is down or hung; what the client remembers of it still holds */
    RFS_MODEL_UNDECIDED, /* wait: the directory may be about to get other files */
    RFS_MODEL_GONE,      /* no replica that is up has the directory */
};

void rfs_models_init(struct rfs_client *client);

/* Whether the directory must be surveyed before a file that was found on the replica is believed,
 * because it might be a model's. Only surveys that began after `since_us` know of the file. */
bool rfs_model_needs_survey(struct rfs_node *directory, struct rfs_replica *replica,
                            const char *name, uint64_t since_us);
/* Whether a file that was found on the replica is no part of the directory: another is the
 * authority, or the replica has reached the file through a symlink in the directory's place. */
bool rfs_model_excludes(const struct rfs_node *directory, const struct rfs_replica *replica);

/* Makes the directory a model's, as it was for an earlier client. `files` may be NULL. Returns 0 or
 * -ENOMEM. */
int rfs_model_restore(struct rfs_node *directory, const struct rfs_hash *authority,
                      struct rfs_listing *files);
/* Does nothing to a directory that is not a model's. */
void rfs_model_end(struct rfs_node *directory);

/* When the failover of a model last moved on; 0 for never, or if it is no model's directory. A
 * successor that keeps failing on one file compares the others on each try, so its later tries
 * count only while they last. */
uint64_t rfs_model_progress_us(const struct rfs_node *directory);
/* The worse of a replica's delays for the listing and for the data of a directory. */
enum rfs_delay rfs_model_delay_on(struct rfs_node *directory, struct rfs_replica *replica);

/* Whether it is a model's, and its authority is a relay that now shows another store's copy. */
bool rfs_model_has_lost_its_store(const struct rfs_directory *directory);

/* Whether surveys are to wait for slow spares: someone needs a successor at this moment, and no
 * prompt replica can be one. */
bool rfs_model_awaits_slow_spares(const struct rfs_model *model);

/* The next five need a model's directory. */

/* Counts as a use, and starts the survey that the model needs, if any. */
enum rfs_model_state rfs_model_use(struct rfs_node *directory);
/* The authority keeps someone waiting with that delay, which is RFS_GONE if it cannot serve them at
 * all. Call again for as long as they wait. */
void rfs_model_need_successor(struct rfs_node *directory, enum rfs_delay delay);
/* Seeks a successor for an authority that drains. Call again for as long as it is RFS_LEAVING. It
 * is never RFS_LEFT: the authority then is another. */
enum rfs_departure_state rfs_model_leave_draining(struct rfs_node *directory);
/* The authority has said that it has no directory at the path. */
void rfs_model_note_missing(struct rfs_node *directory);
/* Whether there is still a reason to compare the successor. */
bool rfs_model_wants_successor(struct rfs_node *directory);

enum rfs_rejection {
    RFS_SUCCESSOR_IS_AWAY, /* or is slow, or is not wanted any more */
    RFS_SUCCESSOR_FAILS,
    RFS_SUCCESSOR_DIFFERS, /* it is not tried again until one of the two listings changes */
};

/* These two end the comparison. The first makes the successor the authority. */
void rfs_model_accept_successor(struct rfs_node *directory);
void rfs_model_reject_successor(struct rfs_node *directory, enum rfs_rejection reason);
/* Whether a comparison has found other bytes in the files that a replica lists for the model. */
bool rfs_model_has_rejected(const struct rfs_node *directory, const struct rfs_listing *listing);

/* Whether a successor must prove this file of a model. A file that the authority has lost counts,
 * since a loader may have read it, but not one that the authority has replaced. */
bool rfs_model_covers(const struct rfs_node *file);

#endif
