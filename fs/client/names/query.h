/* Questions about names, put to the replicas in their order.
 *
 * The first that is up and not stuck answers, but a name is absent only if all that are up say so.
 * With none up, what is already known is the answer; failing that the query waits, and after
 * `timeout` ends with -EIO.
 */
#ifndef RFS_FS_CLIENT_NAMES_QUERY_H
#define RFS_FS_CLIENT_NAMES_QUERY_H

#include "fs/client/names/listing.h"
#include "transport/client/session.h"

/* It starts zeroed but for `done`, which runs once, perhaps inside the call that starts it. */
struct rfs_query {
    void (*done)(struct rfs_query *query, int result);

    /* On success, whichever was asked for. The node and the listing are `done`'s to put. */
    struct rfs_node *node;
    struct rfs_listing *listing;
    struct rfs_space space;
    struct rfs_error error; /* on failure */

    const struct rfs_query_kind *kind;
    struct rfs_node *subject;
    char name[NAME_MAX + 1]; /* a child of the subject, or empty for the subject itself */
    struct rfs_session *session;
    struct rfs_call call;
    struct rfs_hash server;
    uint64_t answered_by; /* a bit for each replica's number */
    uint64_t passed_over; /* the same, for those that were slow or busy */
    unsigned asking;
    struct rfs_timer timeout;
    uint64_t asked_us;
    uint64_t cookie;
    uint64_t waiting_since_us;
    struct rfs_list in_waiting;
};

void rfs_query_look_up(struct rfs_query *query, struct rfs_node *parent, const char *name);
/* Brings a directory's attributes up to date, if they are stale and it is still there. */
void rfs_query_refresh(struct rfs_query *query, struct rfs_node *directory);
void rfs_query_list(struct rfs_query *query, struct rfs_node *directory);
void rfs_query_space(struct rfs_query *query, struct rfs_node *any);

/* Ends a query whose `done` has not run. It never will. */
void rfs_query_cancel(struct rfs_query *query);

void rfs_queries_init(struct rfs_client *client);
void rfs_queries_review(struct rfs_client *client);

#endif
