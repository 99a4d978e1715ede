/* What the client has found its replicas to lag in, directory by directory. lag.h makes the
 * findings, and this module keeps them and gives them to the stats.
 *
 * A directory with findings is surveyed again, less often as they age, so that they clear on an
 * idle client too. That does not count as a use of a model. Without findings nothing is asked.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a record holds its directory's node, until rfs_lag_record_settle finds it empty.
 */
#ifndef RFS_FS_CLIENT_LAG_FINDINGS_H
#define RFS_FS_CLIENT_LAG_FINDINGS_H

#include "fs/client/names/node.h"
#include "fs/client/replica/replica.h"

/* For each replica and kind, so that the models that a replica lacks on purpose crowd out no other
 * finding. It is also the limit of stranded models. */
#define RFS_MOST_LAG_FINDINGS 100

/* The stats list them in this order. */
enum rfs_lag_kind {
    RFS_LAG_EMPTY,      /* the replica has nothing at all */
    RFS_LAG_DIFFERENT,  /* it has another revision of the model */
    RFS_LAG_INCOMPLETE, /* it has some of the model's files */
    RFS_LAG_MISSING,    /* it lacks the model */
    RFS_LAG_KINDS
};

struct rfs_lag_finding {
    struct rfs_list in_record;
    const struct rfs_replica *replica;
    enum rfs_lag_kind kind;
    struct rfs_hash reference; /* the server that the replica was compared with */
    uint64_t since_us;
    bool outdated; /* for the caller, while it judges a survey */

    bool by_content; /* the names and sizes are equal, and the bytes are not */
    /* A file with other bytes, or empty; and the versions of it that were compared. */
    char file[NAME_MAX + 1];
    struct rfs_hash version;
    struct rfs_hash reference_version;

    char link[]; /* a published model's link in the directory; empty for the directory itself */
};

/* The findings at one path. */
struct rfs_lag_record {
    struct rfs_node *directory;
    struct rfs_list findings;

    /* The rest is private. */
    bool stranded;
    uint64_t changed_us;
    struct rfs_timer recheck;
    struct rfs_table_entry by_path;
    struct rfs_list in_all;
};

struct rfs_lag_records {
    struct rfs_table by_path;
    struct rfs_list all;                              /* oldest first */
    unsigned counts[RFS_MAX_REPLICAS][RFS_LAG_KINDS]; /* by the replica's number */
    unsigned stranded_count;
};

/* The record at the directory's path, or NULL. */
struct rfs_lag_record *rfs_lag_record_of(const struct rfs_node *directory);
/* Frees a record that has nothing left in it. Otherwise schedules its next survey. */
void rfs_lag_record_settle(struct rfs_lag_record *record);

/* NULL if there is none. */
struct rfs_lag_finding *rfs_lag_find(const struct rfs_node *directory, const char *link,
                                     const struct rfs_replica *replica);
/* Makes a finding, or renews the one that is there. NULL at the limit, without memory, or if the
 * reference is another relay of the same group. */
struct rfs_lag_finding *rfs_lag_note(struct rfs_node *directory, const char *link,
                                     const struct rfs_replica *replica, enum rfs_lag_kind kind,
                                     const struct rfs_hash *reference);
/* Settle its record afterwards. */
void rfs_lag_drop(struct rfs_lag_finding *finding);
/* Says whether the model's readers wait for its authority. Settle its record afterwards. */
void rfs_lag_set_stranded(struct rfs_node *directory, bool stranded);

/* Drops the findings about a replica; with NULL, everything. */
void rfs_lag_forget(struct rfs_client *client, const struct rfs_replica *replica);

/* A replica that is down shows no findings, since it may have caught up. */
void rfs_lag_add_replica_stats(const struct rfs_replica *replica, json_t *stats);
void rfs_lag_add_stats(const struct rfs_client *client, json_t *stats);

#endif
