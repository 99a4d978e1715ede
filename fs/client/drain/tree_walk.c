#include "fs/client/drain/tree_walk.h"

#include "fs/client/core/context.h"

#include <sys/stat.h>

/* Takes over the reference. */
static void hold(struct rfs_tree_walk *walk, struct rfs_node *node)
{
    bool is_new = node->directory != NULL;

    for (size_t i = 0; i < walk->count && is_new; i++)
        is_new = walk->directories[i] != node;
    if (is_new)
        walk->directories[walk->count++] = node;
    else
        rfs_node_put(node, 1);
}

static void hold_subdirectories(struct rfs_tree_walk *walk, struct rfs_node *directory,
                                const struct rfs_listing *listing)
{
    struct rfs_lookup_result entry;

    for (size_t i = 0; i < listing->count && walk->count < RFS_MOST_WALKED; i++) {
        struct rfs_node *node;

        rfs_listing_entry(listing, i, &entry);
        if (!S_ISDIR(entry.attributes.mode) || entry.attributes.unexamined)
            continue;
        node = rfs_node_adopt(directory, &entry);
        if (node)
            hold(walk, node);
    }
}

/* A directory that cannot be listed has no names to remember. */
static void listed(struct rfs_query *query, int result)
{
    struct rfs_tree_walk *walk = container_of(query, struct rfs_tree_walk, query);
    struct rfs_node *directory = walk->directories[walk->listed++];

    walk->is_asking = false;
    rfs_timer_soon(directory->client->loop, &walk->step);
    if (result)
        return;
    if (rfs_node_trusts_listing(directory, query->listing))
        hold_subdirectories(walk, directory, query->listing);
    rfs_listing_put(query->listing);
}

static void step(struct rfs_timer *timer)
{
    struct rfs_tree_walk *walk = container_of(timer, struct rfs_tree_walk, step);
    struct rfs_node *directory;

    if (rfs_tree_walk_is_over(walk))
        return;
    directory = walk->directories[walk->listed];
    /* Even a fresh listing may be from before the server got a name. */
    if (directory->listing)
        directory->listing->expired = true;
    walk->is_asking = true;
    walk->query = (struct rfs_query){ .done = listed };
    rfs_query_list(&walk->query, directory);
}

void rfs_tree_walk_start(struct rfs_tree_walk *walk, struct rfs_node *root)
{
    rfs_tree_walk_stop(walk);
    if (walk->count == 0)
        hold(walk, rfs_node_get(root));
    walk->listed = 0;
    walk->step.fire = step;
    rfs_timer_soon(root->client->loop, &walk->step);
}

void rfs_tree_walk_stop(struct rfs_tree_walk *walk)
{
    if (walk->is_asking)
        rfs_query_cancel(&walk->query);
    walk->is_asking = false;
    walk->listed = walk->count;
    rfs_timer_stop(&walk->step);
}

void rfs_tree_walk_clear(struct rfs_tree_walk *walk)
{
    rfs_tree_walk_stop(walk);
    while (walk->count)
        rfs_node_put(walk->directories[--walk->count], 1);
    walk->listed = 0;
}
