/* Bounds how many connections a service keeps, and for how long, by closing the oldest first. So
 * peers that connect and then stay silent cannot lock a new peer out.
 *
 * Threads:  the loop's thread only.
 * Lifetime: remove each connection before it is freed. An empty limit needs no cleanup.
 */
#ifndef RFS_COMMON_EVENT_CONN_LIMIT_H
#define RFS_COMMON_EVENT_CONN_LIMIT_H

#include "common/event/loop.h"

/* Embedded in a connection, and zeroed at first. */
struct rfs_limited_conn {
    struct rfs_list in_limit;
    uint64_t deadline_us;
};

struct rfs_conn_limit;

/* Closes this connection and no other, and calls rfs_conn_limit_remove. If it does nothing, the
 * connection is spared and the next oldest is tried. */
typedef void rfs_conn_evict(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn);

struct rfs_conn_limit {
    struct rfs_loop *loop;
    size_t max_count;
    uint64_t timeout_us; /* RFS_NEVER for none */
    rfs_conn_evict *evict;
    struct rfs_list conns; /* oldest first */
    size_t count;
    struct rfs_timer timer;
};

void rfs_conn_limit_init(struct rfs_conn_limit *limit, struct rfs_loop *loop, size_t max_count,
                         uint64_t timeout_us, rfs_conn_evict *evict);
/* Evicts inside this call. If every older connection is spared, it evicts `conn` itself. */
void rfs_conn_limit_add(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn);
/* Does nothing to a connection that is not counted. */
void rfs_conn_limit_remove(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn);

#endif
