#include "common/event/conn_limit.h"

#include <assert.h>

static void enforce(struct rfs_timer *timer)
{
    struct rfs_conn_limit *limit = container_of(timer, struct rfs_conn_limit, timer);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&limit->conns, conn, struct rfs_limited_conn, in_limit) {
        if (limit->count <= limit->max_count && now < conn->deadline_us) {
            rfs_timer_advance(limit->loop, timer, conn->deadline_us);
            return;
        }
        limit->evict(limit, conn);
    }
}

void rfs_conn_limit_init(struct rfs_conn_limit *limit, struct rfs_loop *loop, size_t max_count,
                         uint64_t timeout_us, rfs_conn_evict *evict)
{
    assert(max_count > 0);
    *limit = (struct rfs_conn_limit){ .loop = loop,
                                      .max_count = max_count,
                                      .timeout_us = timeout_us,
                                      .evict = evict,
                                      .timer.fire = enforce };
    rfs_list_init(&limit->conns);
}

void rfs_conn_limit_add(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    assert(rfs_loop_is_current(limit->loop) && !rfs_list_linked(&conn->in_limit));
    conn->deadline_us =
        limit->timeout_us == RFS_NEVER ? RFS_NEVER : rfs_now_us() + limit->timeout_us;
    rfs_list_append(&limit->conns, &conn->in_limit);
    limit->count++;
    enforce(&limit->timer);
}

void rfs_conn_limit_remove(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    if (!rfs_list_linked(&conn->in_limit))
        return;
    assert(limit->count > 0);
    rfs_list_remove(&conn->in_limit);
    if (--limit->count == 0)
        rfs_timer_stop(&limit->timer);
}
