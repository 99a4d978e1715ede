#include "fs/client/fill/name_walk.h"

#include "fs/client/core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_NAMES = 1000000 };

static struct rfs_walked_name *find(const struct rfs_name_walk *walk, const struct rfs_node *node)
{
    return node ? RFS_TABLE_FIND(&walk->by_node, node->id, struct rfs_walked_name, by_node) : NULL;
}

int rfs_name_walk_include(struct rfs_name_walk *walk, struct rfs_node *node,
                          struct rfs_error *error)
{
    while (!find(walk, node)) {
        struct rfs_node *top = node;
        struct rfs_walked_name *name;

        while (top->parent && !find(walk, top->parent))
            top = top->parent;
        if (walk->by_node.count == MAX_NAMES)
            return rfs_fail(error, RFS_CAPACITY, ENOSPC, "it has over %d names", MAX_NAMES);
        name = malloc(sizeof(*name));
        if (!name)
            return rfs_fail_memory(error);
        *name = (struct rfs_walked_name){ .node = rfs_node_get(top),
                                          .parent = find(walk, top->parent),
                                          .number = (uint32_t)walk->by_node.count };
        rfs_table_insert(&walk->by_node, &name->by_node, top->id);
        rfs_list_append(&walk->all, &name->in_all);
    }
    return 0;
}

/* Takes over the reference to the node. */
static void visit(struct rfs_name_walk *walk, struct rfs_node *node)
{
    struct rfs_walked_name *name =
        rfs_name_walk_include(walk, node, &walk->error) ? NULL : find(walk, node);

    if (name && !name->queued && !S_ISREG(node->attributes.mode)) {
        name->queued = true;
        rfs_list_append(&walk->queue, &name->in_queue);
    }
    rfs_node_put(node, 1);
}

static void passed(struct rfs_path_walk *path, struct rfs_node *node)
{
    struct rfs_name_walk *walk = container_of(path, struct rfs_name_walk, path);

    rfs_name_walk_include(walk, node, &walk->error);
}

/* A symlink that leads nowhere, or out of the mount, is only a name. */
static void resolved(struct rfs_path_walk *path, struct rfs_node *node)
{
    struct rfs_name_walk *walk = container_of(path, struct rfs_name_walk, path);

    if (node)
        visit(walk, node);
    else if (path->result == -EIO || path->result == -ESTALE)
        walk->error = path->query.error;
    rfs_timer_soon(walk->client->loop, &walk->step);
}

static void examined(struct rfs_query *query, int result)
{
    struct rfs_name_walk *walk = container_of(query, struct rfs_name_walk, query);

    walk->is_asking = false;
    rfs_timer_soon(walk->client->loop, &walk->step);
    if (result == 0)
        visit(walk, query->node);
    else if (result != -ENOENT)
        walk->error = query->error;
}

/* Stops after it has begun to look an unexamined entry up. */
static void visit_entries(struct rfs_name_walk *walk)
{
    struct rfs_lookup_result seen;

    while (walk->next_entry < walk->entries->count && !walk->error.code) {
        struct rfs_node *node;

        rfs_listing_entry(walk->entries, walk->next_entry++, &seen);
        if (seen.attributes.unexamined) {
            walk->is_asking = true;
            walk->query = (struct rfs_query){ .done = examined };
            rfs_query_look_up(&walk->query, walk->directory->node, seen.name);
            return;
        }
        node = rfs_node_adopt(walk->directory->node, &seen);
        if (node)
            visit(walk, node);
        else
            rfs_fail_memory(&walk->error);
    }
    rfs_listing_put(walk->entries);
    walk->entries = NULL;
    rfs_timer_soon(walk->client->loop, &walk->step);
}

static void listed(struct rfs_query *query, int result)
{
    struct rfs_name_walk *walk = container_of(query, struct rfs_name_walk, query);

    walk->is_asking = false;
    if (result) {
        walk->error = query->error;
        rfs_timer_soon(walk->client->loop, &walk->step);
        return;
    }
    walk->directory->complete = !query->listing->partial;
    walk->entries = query->listing;
    walk->next_entry = 0;
    visit_entries(walk);
}

static void step(struct rfs_timer *timer)
{
    struct rfs_name_walk *walk = container_of(timer, struct rfs_name_walk, step);
    struct rfs_walked_name *name;

    if (walk->entries) {
        visit_entries(walk);
        return;
    }
    name = RFS_LIST_POP(&walk->queue, struct rfs_walked_name, in_queue);
    if (!name || walk->error.code) {
        walk->done(walk, walk->error.code ? &walk->error : NULL);
    } else if (name->node->directory) {
        walk->directory = name;
        walk->is_asking = true;
        walk->query = (struct rfs_query){ .done = listed };
        rfs_query_list(&walk->query, name->node);
    } else {
        rfs_path_walk_start(&walk->path, name->node->parent, name->node->name);
    }
}

void rfs_name_walk_init(struct rfs_name_walk *walk, struct rfs_client *client)
{
    walk->client = client;
    walk->path = (struct rfs_path_walk){ .done = resolved, .passed = passed, .any_kind = true };
    walk->step.fire = step;
    rfs_list_init(&walk->all);
    rfs_list_init(&walk->queue);
}

void rfs_name_walk_start(struct rfs_name_walk *walk, const char *path)
{
    rfs_path_walk_start(&walk->path, walk->client->nodes->root, path + strspn(path, "/"));
}

static void release(struct rfs_table_entry *by_node)
{
    struct rfs_walked_name *name = container_of(by_node, struct rfs_walked_name, by_node);

    rfs_node_put(name->node, 1);
    free(name);
}

void rfs_name_walk_finish(struct rfs_name_walk *walk)
{
    rfs_path_walk_cancel(&walk->path);
    if (walk->is_asking)
        rfs_query_cancel(&walk->query);
    if (walk->entries)
        rfs_listing_put(walk->entries);
    rfs_timer_stop(&walk->step);
    rfs_table_clear(&walk->by_node, release);
}
