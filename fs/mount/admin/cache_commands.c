#include "fs/mount/admin/cache_commands.h"

#include "common/text.h"
#include "fs/client/fill/caching.h"
#include "fs/mount/admin/warm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { ENTRIES_PER_PAGE = 1000 };

struct change {
    struct rfs_cache_wait settle;
    struct rfs_control_call *call;
    struct rfs_cache_tally tally;
};

struct verification {
    struct rfs_cache_check check;
    struct rfs_control_call *call;
    const struct rfs_mount *mount;
};

static int need_mount(const struct rfs_mount *mount, struct rfs_error *error)
{
    if (mount->resident && !mount->stopping)
        return 0;
    return rfs_fail(error, RFS_IPC, ENOTCONN, "the mount is %s",
                    mount->stopping ? "ending" : "starting");
}

static int need_resident(const struct rfs_mount *mount, struct rfs_error *error)
{
    const char *reason = rfs_resident_why_off(mount->resident);

    if (!reason)
        return 0;
    return rfs_fail(error, RFS_REQUEST, ENOTSUP, "this mount has no resident files: %s",
                    mount->settings->resident.limit ? reason : "mount it with resident=SIZE");
}

static int need_cache(const struct rfs_mount *mount, struct rfs_error *error)
{
    if (need_mount(mount, error))
        return -error->code;
    if (rfs_caching_cache(mount->client))
        return 0;
    return rfs_fail(error, RFS_REQUEST, ENOTSUP,
                    "this mount has no disk cache: mount it with cache_dir=DIR, on a working disk");
}

/* Node ids are not unique across mounts, so a request may name the control socket of the mount that
 * it means. */
static struct rfs_node *find_node(const struct rfs_mount *mount, const json_t *request,
                                  struct rfs_error *error)
{
    struct rfs_node *node = rfs_node_with_id(mount->client, rfs_json_get_count(request, "node"));
    char control[PATH_MAX];

    if (rfs_json_get_path(request, "control", control) &&
        strcmp(control, rfs_control_path(mount->control)) != 0) {
        rfs_fail(error, RFS_REQUEST, EXDEV, "it is not on the mount at %s", mount->mountpoint);
        return NULL;
    }
    if (!node)
        rfs_fail(error, RFS_REQUEST, ENOENT, "\"node\" is not the number of a known file");
    return node;
}

/* Without a "job" in the request, it makes one. */
static struct rfs_warming *find_warming(struct rfs_mount *mount, const json_t *request,
                                        struct rfs_error *error)
{
    bool resident = json_is_true(json_object_get(request, "resident"));
    struct rfs_warming *warming = NULL;

    if (need_mount(mount, error))
        return NULL;
    if (!json_object_get(request, "job")) {
        if (resident ? need_resident(mount, error) : need_cache(mount, error))
            return NULL;
        return rfs_warming_create(mount, resident, &warming, error) ? NULL : warming;
    }
    warming = rfs_warming_find(mount, rfs_json_get_count(request, "job"));
    if (!warming)
        rfs_fail(error, RFS_REQUEST, ENOENT, "that warming has ended, or was left alone too long");
    return warming;
}

static struct rfs_warming *add_file(struct rfs_mount *mount, const json_t *request,
                                    struct rfs_error *error)
{
    struct rfs_node *node = need_mount(mount, error) ? NULL : find_node(mount, request, error);
    struct rfs_warming *warming;

    if (!node)
        return NULL;
    if (!S_ISREG(node->attributes.mode)) {
        rfs_fail(error, RFS_REQUEST, EINVAL, "only a regular file can be warmed");
        return NULL;
    }
    warming = find_warming(mount, request, error);
    return warming && rfs_warming_add(warming, node, error) == 0 ? warming : NULL;
}

void rfs_command_warm_add(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_error error;
    const struct rfs_warming *warming = add_file(context, request, &error);

    if (warming)
        rfs_control_reply(call,
                          json_pack("{s:o, s:b}", "job", rfs_count_json(rfs_warming_id(warming)),
                                    "resident", rfs_warming_is_resident(warming)));
    else
        rfs_control_refuse(call, &error);
}

static void reply_with_progress(void *call, const struct rfs_warm_progress *progress)
{
    if (progress->error)
        rfs_control_refuse(call, progress->error);
    else
        rfs_control_reply(
            call, json_pack("{s:o, s:o, s:o, s:o, s:b}", "files", rfs_count_json(progress->files),
                            "bytes", rfs_count_json(progress->bytes), "cached_bytes",
                            rfs_count_json(progress->cached_bytes), "small_files",
                            rfs_count_json(progress->small_files), "finished", progress->finished));
}

void rfs_command_warm(void *context, struct rfs_control_call *call, json_t *request)
{
    bool pin = json_is_true(json_object_get(request, "pin"));
    struct rfs_warming *warming = NULL;
    struct rfs_error error;

    if (json_object_get(request, "job"))
        warming = find_warming(context, request, &error);
    else
        rfs_fail(&error, RFS_REQUEST, EINVAL, "warm needs a \"job\" from warm_add");
    if (!warming || rfs_warming_watch(warming, pin, reply_with_progress, call, &error))
        rfs_control_refuse(call, &error);
}

/* An entry has one path, and equal files may have others: opening it gives it this one. */
static void claim_entry(const struct rfs_node *node)
{
    struct rfs_cache_entry *entry =
        S_ISREG(node->attributes.mode) ? rfs_caching_open_entry(node) : NULL;

    if (entry)
        rfs_cache_close(entry);
}

static int read_choice(const struct rfs_mount *mount, const json_t *request, char *under,
                       struct rfs_error *error)
{
    const struct rfs_node *node;

    if (!json_object_get(request, "node"))
        return rfs_json_get_path(request, "path", under)
                   ? 0
                   : rfs_fail(error, RFS_REQUEST, EINVAL,
                              "give a \"node\" or a \"path\"; the path / is everything");
    node = find_node(mount, request, error);
    if (!node)
        return -error->code;
    if (rfs_node_path(node, NULL, under))
        return rfs_fail(error, RFS_REQUEST, ENAMETOOLONG, "the path is too long");
    claim_entry(node);
    return 0;
}

/* Fills `under` with the path that the request chooses. Else refuses the call, and gives NULL. */
static struct rfs_cache *choose(const struct rfs_mount *mount, struct rfs_control_call *call,
                                const json_t *request, char *under)
{
    struct rfs_error error;

    if (need_cache(mount, &error) == 0 && read_choice(mount, request, under, &error) == 0)
        return rfs_caching_cache(mount->client);
    rfs_control_refuse(call, &error);
    return NULL;
}

void rfs_command_cache_claim(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_error error;
    const struct rfs_node *node =
        need_cache(context, &error) ? NULL : find_node(context, request, &error);

    if (!node) {
        rfs_control_refuse(call, &error);
        return;
    }
    claim_entry(node);
    rfs_control_reply(call, json_object());
}

void rfs_command_cache_list(void *context, struct rfs_control_call *call, json_t *request)
{
    uint64_t position = rfs_json_get_count(request, "position");
    char under[PATH_MAX];
    const struct rfs_cache *cache = choose(context, call, request, under);
    json_t *entries = cache ? rfs_cache_list(cache, under, &position, ENTRIES_PER_PAGE) : NULL;

    if (cache)
        rfs_control_reply(call, json_pack("{s:o, s:o}", "entries", entries, "position",
                                          rfs_count_json(position)));
}

static void reply_with_tally(struct rfs_control_call *call, struct rfs_cache_tally tally)
{
    rfs_control_reply(call,
                      json_pack("{s:o, s:o, s:o}", "count", rfs_count_json(tally.entries), "bytes",
                                rfs_count_json(tally.bytes), "kept", rfs_count_json(tally.kept)));
}

static void change_settled(struct rfs_cache_wait *wait)
{
    struct change *change = container_of(wait, struct change, settle);

    reply_with_tally(change->call, change->tally);
    free(change);
}

/* The answer waits for the disk, so that the caller finds the room free. */
static void make_change(const struct rfs_mount *mount, struct rfs_control_call *call,
                        const json_t *request,
                        struct rfs_cache_tally (*act)(struct rfs_cache *cache, const char *under))
{
    char under[PATH_MAX];
    struct rfs_cache *cache = choose(mount, call, request, under);
    struct rfs_cache_tally tally;
    struct change *change;

    if (!cache)
        return;
    tally = act(cache, under);
    change = malloc(sizeof(*change));
    if (change)
        *change = (struct change){ .settle.done = change_settled, .call = call, .tally = tally };
    if (change && rfs_cache_settle(cache, &change->settle))
        return;
    free(change);
    reply_with_tally(call, tally);
}

void rfs_command_cache_evict(void *context, struct rfs_control_call *call, json_t *request)
{
    make_change(context, call, request, rfs_cache_evict);
}

void rfs_command_cache_unpin(void *context, struct rfs_control_call *call, json_t *request)
{
    make_change(context, call, request, rfs_cache_unpin);
}

static void verified(struct rfs_cache_check *check)
{
    struct verification *verification = container_of(check, struct verification, check);
    struct rfs_error error;

    if (need_cache(verification->mount, &error))
        rfs_control_refuse(verification->call, &error);
    else
        rfs_control_reply(verification->call,
                          json_pack("{s:o, s:o, s:o}", "count", rfs_count_json(check->entries),
                                    "bytes", rfs_count_json(check->good_bytes), "damaged",
                                    rfs_count_json(check->damaged_entries)));
    free(verification);
}

void rfs_command_cache_verify(void *context, struct rfs_control_call *call, json_t *request)
{
    char under[PATH_MAX];
    struct rfs_cache *cache = choose(context, call, request, under);
    struct verification *verification;

    if (!cache)
        return;
    verification = malloc(sizeof(*verification));
    if (!verification) {
        rfs_control_reply(call, NULL);
        return;
    }
    *verification = (struct verification){ .check.done = verified, .call = call, .mount = context };
    if (!rfs_cache_verify(cache, under, &verification->check))
        verified(&verification->check);
}
