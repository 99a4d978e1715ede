#include "server/relay/resolve.h"

#include "common/access.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct rfs_relay *relay_of(const struct rfs_resolution *resolution)
{
    return rfs_relay_of(resolution->root->export);
}

static void replace_node(struct rfs_node **place, struct rfs_node *node)
{
    if (*place)
        rfs_node_put(*place, 1);
    *place = node;
}

/* A node's `lookups` says whether it is in the ring. */
static void empty_place(struct rfs_node **place)
{
    if (*place)
        (*place)->lookups = 0;
    replace_node(place, NULL);
}

void rfs_relay_keep_node(struct rfs_relay *relay, struct rfs_node *node)
{
    struct rfs_node **place = &relay->kept[relay->next_kept % RFS_RELAY_NODES];

    if (node->lookups || !node->parent || S_ISREG(node->attributes.mode))
        return;
    empty_place(place);
    *place = rfs_node_get(node);
    node->lookups = 1;
    relay->next_kept++;
}

/* `cause` is the query that may have failed. */
static void fail(struct rfs_resolution *resolution, int result, const struct rfs_query *cause)
{
    const char *name = resolution->root->export->name;
    const char *path = resolution->rest ? resolution->path : resolution->root->below;

    if (result == -EXDEV)
        rfs_fail(&resolution->error, RFS_SECURITY, EACCES, "%s/%s leads outside the export", name,
                 path);
    else if (result == -EIO || (result == -ELOOP && cause && cause->error.code == ELOOP))
        rfs_fail(&resolution->error, RFS_IO, -result, "the origin of %s: %s", name,
                 cause->error.message);
    else
        rfs_fail_errno(&resolution->error, result == -ENOMEM ? RFS_RESOURCE : RFS_IO, -result,
                       "%s/%s", name, path);
    replace_node(&resolution->node, NULL);
    resolution->done(resolution, -resolution->error.code);
}

static bool is_at_or_above(const struct rfs_node *directory, const struct rfs_node *node)
{
    while (node && node != directory)
        node = node->parent;
    return node != NULL;
}

/* The walk is still at the directory in which it has found the node. */
static void passed(struct rfs_path_walk *walk, struct rfs_node *node)
{
    struct rfs_resolution *resolution = container_of(walk, struct rfs_resolution, walk);
    const struct rfs_attributes *searched = &walk->at->attributes;
    bool is_open_to_all = searched->mode & S_IXGRP && searched->mode & S_IXOTH;

    rfs_relay_keep_node(relay_of(resolution), node);
    if (is_open_to_all || (resolution->rest && is_at_or_above(walk->at, resolution->node)))
        return;
    if (resolution->gatekeeper_count < RFS_COUNT_OF(resolution->gatekeepers))
        resolution->gatekeepers[resolution->gatekeeper_count] =
            (struct rfs_gatekeeper){ searched->mode, searched->uid, searched->gid };
    resolution->gatekeeper_count++;
}

/* Shown as a directory, a link to one above it would make the tree endless. */
static int note_directory(struct rfs_resolution *resolution, bool is_last)
{
    uint64_t id = resolution->node->id;
    uint64_t *above;

    for (size_t i = 0; is_last && i < resolution->above_count; i++) {
        if (resolution->above[i] == id)
            return -ELOOP;
    }
    above = reallocarray(resolution->above, resolution->above_count + 1, sizeof(*above));
    if (!above)
        return -ENOMEM;
    above[resolution->above_count++] = id;
    resolution->above = above;
    return 0;
}

static void walk_one_name(struct rfs_resolution *resolution)
{
    size_t length = strcspn(resolution->rest, "/");
    char name[PATH_MAX];

    rfs_text_format(name, sizeof(name), "%.*s", (int)length, resolution->rest);
    resolution->rest += length + strspn(resolution->rest + length, "/");
    resolution->gatekeeper_count = 0;
    if (!*resolution->rest)
        resolution->parent = rfs_node_get(resolution->node);
    resolution->walk.keeps_last_link = !*resolution->rest && !resolution->root->follows_symlinks;
    rfs_path_walk_start(&resolution->walk, resolution->node, name);
}

static void walked(struct rfs_path_walk *walk, struct rfs_node *node)
{
    struct rfs_resolution *resolution = container_of(walk, struct rfs_resolution, walk);
    int result = walk->result;

    replace_node(&resolution->node, node);
    if (resolution->root_swaps != relay_of(resolution)->root_swaps)
        result = -ESTALE;
    if (result == 0 && !node->directory && !resolution->parent)
        result = -ENOTDIR;
    if (result == 0 && !resolution->rest)
        resolution->rest = resolution->path + strspn(resolution->path, "/");
    if (result == 0 && node->directory && resolution->root->follows_symlinks)
        result = note_directory(resolution, !*resolution->rest);
    if (result)
        fail(resolution, result, &walk->query);
    else if (*resolution->rest)
        walk_one_name(resolution);
    else
        resolution->done(resolution, 0);
}

static void refreshed(struct rfs_query *query, int result)
{
    struct rfs_resolution *resolution = container_of(query, struct rfs_resolution, refresh);
    struct rfs_relay *relay = relay_of(resolution);

    resolution->refreshing = false;
    if (result) {
        fail(resolution, result, query);
        return;
    }
    resolution->root_swaps = relay->root_swaps;
    resolution->walk = (struct rfs_path_walk){ .done = walked, .passed = passed, .any_kind = true };
    rfs_path_walk_start(&resolution->walk, rfs_client_root(relay->client),
                        strcmp(resolution->root->below, ".") == 0 ? "" : resolution->root->below);
}

static void refresh_root(struct rfs_timer *timer)
{
    struct rfs_resolution *resolution = container_of(timer, struct rfs_resolution, step);

    resolution->refreshing = true;
    resolution->refresh = (struct rfs_query){ .done = refreshed };
    rfs_query_refresh(&resolution->refresh, rfs_client_root(relay_of(resolution)->client));
}

void rfs_resolution_end(struct rfs_resolution *resolution)
{
    rfs_timer_stop(&resolution->step);
    if (resolution->refreshing)
        rfs_query_cancel(&resolution->refresh);
    resolution->refreshing = false;
    rfs_path_walk_cancel(&resolution->walk);
    replace_node(&resolution->node, NULL);
    replace_node(&resolution->parent, NULL);
    free(resolution->above);
    resolution->above = NULL;
}

void rfs_resolution_start(struct rfs_resolution *resolution, const struct rfs_root *root,
                          const char *path)
{
    rfs_resolution_end(resolution);
    resolution->root = root;
    resolution->path = path;
    resolution->rest = NULL;
    resolution->above_count = 0;
    resolution->gatekeeper_count = 0;
    resolution->step.fire = refresh_root;
    rfs_timer_soon(root->export->loop, &resolution->step);
}

struct rfs_attributes rfs_resolution_show(const struct rfs_resolution *resolution)
{
    struct rfs_attributes attributes = rfs_origin_show(relay_of(resolution), resolution->node);
    struct stat status = { .st_mode = attributes.mode,
                           .st_uid = attributes.uid,
                           .st_gid = attributes.gid };
    size_t count = rfs_min(resolution->gatekeeper_count, RFS_COUNT_OF(resolution->gatekeepers));

    for (size_t i = 0; i < count; i++) {
        const struct rfs_gatekeeper *directory = &resolution->gatekeepers[i];

        rfs_access_confine(&status, &(struct stat){ .st_mode = directory->mode,
                                                    .st_uid = directory->uid,
                                                    .st_gid = directory->gid });
    }
    attributes.mode =
        count < resolution->gatekeeper_count ? status.st_mode & S_IFMT : status.st_mode;
    attributes.uid = status.st_uid;
    attributes.gid = status.st_gid;
    return attributes;
}

/* Any other directory gets a new node, and so a new inode. */
static void directory_swapped(struct rfs_observer *observer, struct rfs_node *directory)
{
    if (directory->parent)
        return;
    container_of(observer, struct rfs_relay, name_observer)->root_swaps++;
    directory->checked_us = 0;
}

void rfs_resolutions_start(struct rfs_relay *relay)
{
    static const struct rfs_observer_ops ops = { .directory_swapped = directory_swapped };

    rfs_observer_attach(&relay->name_observer, relay->client, &ops);
}

void rfs_resolutions_stop(struct rfs_relay *relay)
{
    rfs_observer_detach(&relay->name_observer);
    for (size_t i = 0; i < rfs_min(relay->next_kept, RFS_RELAY_NODES); i++)
        empty_place(&relay->kept[i]);
}
