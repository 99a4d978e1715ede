/* Look-ups, listings and statfs.
 *
 * A look-up goes to the replicas in their order, and the first that has the name answers. A name is
 * absent only if all replicas that are up, and neither crawl nor hang (delay.h), say so. In a
 * model's directory only the authority is asked about files (model.h). A listing is merged from all
 * replicas (merge.h). One relay answers for its whole group (fs/client/replica/group.h). With many
 * stores, the one that is likely to have the name is asked before the others.
 *
 * If no server can be asked, the query is answered from what the client remembers, or has saved
 * (saved.h). Failing that it waits, and ends with -EIO after the `timeout` option's time
 * (core/deadline.h). A query about a directory that has been swapped ends with -ESTALE, and the
 * caller should resolve its path again.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_NAMES_QUERY_H
#define RFS_FS_CLIENT_NAMES_QUERY_H

#include "fs/client/core/observer.h"
#include "fs/client/names/node.h"
#include "fs/client/replica/replica.h"

struct rfs_queries {
    struct rfs_observer observer;
    struct rfs_list waiting; /* for a server to come up, a survey or a model's failover */
    uint64_t created_us;
    struct rfs_timer retry;
    struct rfs_space last_space;
};

/* It starts zeroed but for its first two fields. */
struct rfs_query {
    /* Runs once, perhaps inside the call that starts the query. */
    void (*done)(struct rfs_query *query, int result);
    uint64_t arrived_us; /* may be set, if the request has waited before */

    /* On success, whichever was asked for. `done` must put the node or the listing. */
    struct rfs_node *node;
    struct rfs_listing *listing;
    struct rfs_space space;
    struct rfs_error error; /* on failure */

    /* The rest is private. */
    const struct rfs_query_kind *kind;
    struct rfs_node *subject;
    char name[NAME_MAX + 1];    /* a child of the subject, or empty for the subject itself */
    struct rfs_replica *asking; /* valid while the call is outstanding, and in its `done` */
    struct rfs_call call;
    struct rfs_hash server;
    struct rfs_hash inode; /* the subject's on that server, as a look-up expects it */
    struct rfs_replica_set answered_by;
    struct rfs_replica_set passed_over; /* those that were slow or busy */
    struct rfs_replica_set given_up;    /* those that it can end without */
    bool overruled;                     /* an answer was set aside for what the client knew */
    bool awaits_survey;
    bool asked_ahead;
    bool suspected; /* the replica that is being asked is late */
    struct rfs_timer timeout;
    uint64_t started_us;
    uint64_t asked_us;
    struct rfs_list in_waiting;
};

void rfs_query_look_up(struct rfs_query *query, struct rfs_node *parent, const char *name);
/* Brings a directory's attributes up to date, if they are stale and it is still there. */
void rfs_query_refresh(struct rfs_query *query, struct rfs_node *directory);
/* Asks `server`, or a model's authority, whether the directory is still the one at its path. It
 * fails only with -ESTALE, and succeeds if that server cannot say. */
void rfs_query_confirm(struct rfs_query *query, struct rfs_node *directory,
                       const struct rfs_hash *server);
void rfs_query_list(struct rfs_query *query, struct rfs_node *directory);
void rfs_query_space(struct rfs_query *query, struct rfs_node *any);

/* Ends a query whose `done` has not run. It never will. */
void rfs_query_cancel(struct rfs_query *query);

/* From now on, no query waits for a server that has yet to answer for the first time. */
void rfs_queries_end_first_attempt(struct rfs_client *client);

void rfs_queries_init(struct rfs_client *client);
void rfs_queries_finish(struct rfs_client *client);

#endif
