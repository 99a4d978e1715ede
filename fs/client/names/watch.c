#include "fs/client/names/watch.h"

#include "fs/client/core/context.h"

#include <errno.h>

#define CHECK_EVERY_US RFS_SECOND

static void plan_check(struct rfs_name_watch *watch)
{
    rfs_timer_start(watch->node->client->loop, &watch->check, rfs_now_us() + CHECK_EVERY_US);
}

/* A look-up leaves the node alone if its whole directory has gone. */
static void looked_up(struct rfs_query *query, int result)
{
    struct rfs_name_watch *watch = container_of(query, struct rfs_name_watch, query);

    watch->asking = false;
    if (result == 0)
        rfs_node_put(query->node, 1);
    plan_check(watch);
    if (result == -ENOENT || !watch->node->current)
        watch->gone(watch);
}

static void check(struct rfs_timer *timer)
{
    struct rfs_name_watch *watch = container_of(timer, struct rfs_name_watch, check);
    struct rfs_node *node = watch->node;

    if (node->current && !rfs_node_fresh_for_us(node)) {
        watch->asking = true;
        watch->query = (struct rfs_query){ .done = looked_up };
        rfs_query_look_up(&watch->query, node->parent, node->name);
        return;
    }
    plan_check(watch);
    if (!node->current)
        watch->gone(watch);
}

void rfs_name_watch_start(struct rfs_name_watch *watch, struct rfs_node *node,
                          void (*gone)(struct rfs_name_watch *watch))
{
    assert(node->parent && !watch->asking);
    watch->node = node;
    watch->gone = gone;
    watch->check.fire = check;
    plan_check(watch);
}

void rfs_name_watch_stop(struct rfs_name_watch *watch)
{
    if (watch->asking)
        rfs_query_cancel(&watch->query);
    watch->asking = false;
    rfs_timer_stop(&watch->check);
}
