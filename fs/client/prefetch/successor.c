#include "fs/client/prefetch/successor.h"

#include "fs/client/core/context.h"
#include "fs/client/prefetch/shard_search.h"

#include <stdlib.h>

#define LASTS_US (3 * RFS_SECOND)

struct successor {
    struct rfs_client *client;
    struct rfs_successors *successors;
    struct rfs_loader loader;
    struct rfs_shard_search *search; /* until it has ended */
    bool is_opening;
    struct rfs_opening opening;
    struct rfs_file *shard; /* once it is open */
    struct rfs_timer end;
    struct rfs_list in_all;
};

static void destroy(struct successor *successor)
{
    if (successor->search)
        rfs_shard_search_cancel(successor->search);
    if (successor->is_opening)
        rfs_opening_cancel(&successor->opening);
    if (successor->shard)
        rfs_file_close_internal(successor->shard);
    rfs_timer_stop(&successor->end);
    rfs_list_remove(&successor->in_all);
    free(successor);
}

static void expire(struct rfs_timer *timer)
{
    destroy(container_of(timer, struct successor, end));
}

static void opened(struct rfs_opening *opening, int result)
{
    struct successor *successor = container_of(opening, struct successor, opening);

    successor->is_opening = false;
    if (result == 0) {
        successor->shard = opening->file;
        rfs_file_mark_internal(successor->shard);
    }
    if (result || successor->client->stopping)
        destroy(successor);
    else
        successor->successors->opened(successor->shard, &successor->loader);
}

static void found(void *context, const char *name, struct rfs_node *node)
{
    struct successor *successor = context;

    (void)name;
    successor->search = NULL;
    if (!node) {
        destroy(successor);
        return;
    }
    rfs_timer_start(successor->client->loop, &successor->end, rfs_now_us() + LASTS_US);
    successor->is_opening = true;
    successor->opening = (struct rfs_opening){ .done = opened };
    rfs_file_open(&successor->opening, node);
    rfs_node_put(node, 1);
}

void rfs_successor_start(struct rfs_successors *successors, struct rfs_file *file,
                         const struct rfs_loader *loader)
{
    const struct rfs_node *named = rfs_shard_known_as(file->node);
    struct successor *successor = calloc(1, sizeof(*successor));

    if (!successor)
        return;
    successor->client = file->client;
    successor->successors = successors;
    successor->loader = *loader;
    successor->end.fire = expire;
    rfs_list_append(&successors->all, &successor->in_all);
    rfs_timer_start(file->client->loop, &successor->end, rfs_now_us() + LASTS_US);
    successor->search = rfs_shard_search_start(named->parent, named->name, false, found, successor);
    if (!successor->search)
        destroy(successor);
}

void rfs_successors_stop(struct rfs_successors *successors)
{
    RFS_LIST_EACH (&successors->all, successor, struct successor, in_all)
        destroy(successor);
}
