#include "fs/client/names/path.h"

#include "common/text.h"
#include "fs/client/core/context.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_LINKS 40

/* Copies the first component into NAME_MAX + 1 bytes, and returns the rest; NULL if too long. */
static const char *split_component(const char *path, char *name)
{
    size_t length = strcspn(path, "/");

    if (!rfs_text_format(name, NAME_MAX + 1, "%.*s", (int)length, path))
        return NULL;
    return path + length + strspn(path + length, "/");
}

static bool is_dot_or_dots(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static struct rfs_node *known_step(struct rfs_node *directory, const char *name)
{
    if (is_dot_or_dots(name))
        return name[1] ? directory->parent : directory;
    return rfs_node_child(directory, name);
}

void rfs_path_walk_cancel(struct rfs_path_walk *walk)
{
    if (walk->asking)
        rfs_query_cancel(&walk->query);
    if (walk->at)
        rfs_node_put(walk->at, 1);
    rfs_timer_stop(&walk->step);
    walk->asking = false;
    walk->at = NULL;
}

static void finish(struct rfs_path_walk *walk, int result)
{
    struct rfs_node *file = result ? NULL : rfs_node_get(walk->at);

    rfs_path_walk_cancel(walk);
    walk->result = result;
    walk->done(walk, file);
}

static int follow_link(struct rfs_path_walk *walk, const struct rfs_node *link)
{
    char rest[PATH_MAX];

    if (link->target[0] == '/')
        return -EXDEV;
    if (++walk->links_followed > MAX_LINKS)
        return -ELOOP;
    memcpy(rest, walk->rest, sizeof(rest));
    return rfs_text_format(walk->rest, sizeof(walk->rest), "%s/%s", link->target, rest)
               ? 0
               : -ENAMETOOLONG;
}

/* Takes over the reference to the node. */
static void arrive(struct rfs_path_walk *walk, struct rfs_node *node)
{
    int result = 0;

    if (walk->passed)
        walk->passed(walk, node);
    if (node->target && (walk->rest[0] || !walk->keeps_last_link)) {
        result = follow_link(walk, node);
        rfs_node_put(node, 1);
    } else {
        rfs_node_put(walk->at, 1);
        walk->at = node;
    }
    if (result)
        finish(walk, result);
    else
        rfs_timer_soon(walk->at->client->loop, &walk->step);
}

static void looked_up(struct rfs_query *query, int result)
{
    struct rfs_path_walk *walk = container_of(query, struct rfs_path_walk, query);

    walk->asking = false;
    if (result)
        finish(walk, result);
    else
        arrive(walk, query->node);
}

static void step(struct rfs_timer *timer)
{
    struct rfs_path_walk *walk = container_of(timer, struct rfs_path_walk, step);
    uint32_t mode = walk->at->attributes.mode;
    char name[NAME_MAX + 1];
    const char *rest = split_component(walk->rest, name);

    if (!walk->rest[0]) {
        finish(walk, walk->any_kind || S_ISREG(mode) ? 0 : -EISDIR);
        return;
    }
    if (!rest || !S_ISDIR(mode)) {
        finish(walk, rest ? -ENOTDIR : -ENAMETOOLONG);
        return;
    }
    memmove(walk->rest, rest, strlen(rest) + 1);
    if (is_dot_or_dots(name)) {
        struct rfs_node *node = known_step(walk->at, name);

        if (node)
            arrive(walk, rfs_node_get(node));
        else
            finish(walk, -EXDEV);
        return;
    }
    walk->asking = true;
    walk->query = (struct rfs_query){ .done = looked_up };
    rfs_query_look_up(&walk->query, walk->at, name);
}

void rfs_path_walk_start(struct rfs_path_walk *walk, struct rfs_node *directory, const char *name)
{
    rfs_text_format(walk->rest, sizeof(walk->rest), "%s", name);
    walk->at = rfs_node_get(directory);
    walk->links_followed = 0;
    walk->step.fire = step;
    rfs_timer_soon(directory->client->loop, &walk->step);
}

void rfs_path_note_link(const struct rfs_node *link)
{
    struct rfs_nodes *nodes = link->client->nodes;

    nodes->links[nodes->link_count++ % RFS_LINKS_REMEMBERED] = link->id;
}

static bool leads_to(const struct rfs_node *link, const struct rfs_node *file)
{
    const char *slash = strrchr(link->target, '/');
    const char *path = link->target;
    struct rfs_node *at = link->parent;
    char name[NAME_MAX + 1];

    if (path[0] == '/' || strcmp(slash ? slash + 1 : path, file->name) != 0)
        return false;
    while (at && *path) {
        path = split_component(path, name);
        at = path ? known_step(at, name) : NULL;
    }
    return at == file;
}

struct rfs_node *rfs_path_link_to(const struct rfs_node *file)
{
    const struct rfs_nodes *nodes = file->client->nodes;

    for (uint64_t age = 1; age <= rfs_min(nodes->link_count, RFS_LINKS_REMEMBERED); age++) {
        struct rfs_node *link = rfs_node_with_id(
            file->client, nodes->links[(nodes->link_count - age) % RFS_LINKS_REMEMBERED]);

        if (link && link->current && leads_to(link, file))
            return link;
    }
    return NULL;
}
