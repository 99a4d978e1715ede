#include "fs/mount/admin/cache_commands.h"

#include "common/text.h"
#include "fs/client/fill/caching.h"
#include "fs/mount/admin/warm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS_PER_PAGE = 1000 };

struct change {
    struct rfs_cache_wait settle;
    struct rfs_control_call *call;
    struct rfs_cache *cache; /* NULL unless the manifests must reach the disk */
    json_t *reply;
};

struct choice {
    struct rfs_cache_choice choice;
    char name[PATH_MAX];
    char path[PATH_MAX];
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
    const struct rfs_error *obstacle;

    if (need_mount(mount, error))
        return -error->code;
    if (rfs_caching_cache(mount->client))
        return 0;
    obstacle = rfs_caching_obstacle(mount->client);
    if (obstacle) {
        *error = *obstacle;
        return rfs_error_prefix(error, "the disk cache is off");
    }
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
    bool has_route = json_object_get(request, "model");
    struct rfs_warm_route route;
    struct rfs_warming *warming;

    if (!node)
        return NULL;
    if (!S_ISREG(node->attributes.mode)) {
        rfs_fail(error, RFS_REQUEST, EINVAL, "only a regular file can be warmed");
        return NULL;
    }
    if (has_route && !(rfs_json_get_path(request, "model", route.model) &&
                       rfs_json_get_path(request, "target", route.target) &&
                       rfs_json_get_path(request, "name", route.name))) {
        rfs_fail(error, RFS_REQUEST, EINVAL,
                 "\"model\", \"target\" and \"name\" must all be paths");
        return NULL;
    }
    warming = find_warming(mount, request, error);
    if (!warming || rfs_warming_add(warming, node, has_route ? &route : NULL, error))
        return NULL;
    return warming;
}

/* Whether the name has led to a copy that may have other bytes than the node. Only an open finds
 * out, and only one through the kernel goes on to the new node. */
static bool needs_open(const struct rfs_mount *mount, const json_t *request)
{
    struct rfs_error error;
    const struct rfs_node *node =
        need_mount(mount, &error) ? NULL : find_node(mount, request, &error);

    return node && rfs_hash_known(&node->named.server);
}

void rfs_command_warm_add(void *context, struct rfs_control_call *call, json_t *request)
{
    const struct rfs_warming *warming;
    struct rfs_error error;

    if (json_is_true(json_object_get(request, "can_open")) && needs_open(context, request)) {
        rfs_control_reply(call, json_pack("{s:b}", "needs_open", true));
        return;
    }
    warming = add_file(context, request, &error);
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
        rfs_control_reply(call, json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "files",
                                          rfs_count_json(progress->files), "bytes",
                                          rfs_count_json(progress->bytes), "cached_files",
                                          rfs_count_json(progress->cached_files), "cached_bytes",
                                          rfs_count_json(progress->cached_bytes), "small_files",
                                          rfs_count_json(progress->small_files), "finished",
                                          progress->finished));
}

static void watch(struct rfs_mount *mount, struct rfs_control_call *call, const json_t *request,
                  enum rfs_warm_mode mode)
{
    struct rfs_warming *warming = NULL;
    struct rfs_error error;

    if (json_object_get(request, "job"))
        warming = find_warming(mount, request, &error);
    else
        rfs_fail(&error, RFS_REQUEST, EINVAL, "warm needs a \"job\" from warm_add");
    if (!warming || rfs_warming_watch(warming, mode, reply_with_progress, call, &error))
        rfs_control_refuse(call, &error);
}

void rfs_command_warm(void *context, struct rfs_control_call *call, json_t *request)
{
    watch(context, call, request,
          json_is_true(json_object_get(request, "pin")) ? RFS_WARM_PIN : RFS_WARM_FETCH);
}

void rfs_command_warm_check(void *context, struct rfs_control_call *call, json_t *request)
{
    watch(context, call, request, RFS_WARM_CHECK);
}

/* Fills `path` with that of the request's node. An entry has one path, and equal files may have
 * others: opening it gives it this one. */
static const struct rfs_node *claim_node(const struct rfs_mount *mount, const json_t *request,
                                         char *path, struct rfs_error *error)
{
    const struct rfs_node *node = find_node(mount, request, error);
    uint64_t selection = rfs_json_get_count(request, "selection");
    struct rfs_cache_entry *entry;
    char below_root[PATH_MAX];

    if (!node)
        return NULL;
    if (rfs_node_path(node, NULL, below_root) ||
        !rfs_text_format(path, PATH_MAX, "/%s", below_root)) {
        rfs_fail(error, RFS_REQUEST, ENAMETOOLONG, "the path is too long");
        return NULL;
    }
    entry = S_ISREG(node->attributes.mode) ? rfs_caching_open_entry(node) : NULL;
    if (entry && selection)
        rfs_cache_select(entry, selection);
    if (entry)
        rfs_cache_close(entry);
    return node;
}

static int read_choice(const struct rfs_mount *mount, const json_t *request, struct choice *out,
                       struct rfs_error *error)
{
    const struct rfs_node *node = NULL;

    if (json_object_get(request, "node")) {
        node = claim_node(mount, request, out->path, error);
        if (!node)
            return -error->code;
    } else if (!rfs_json_get_path(request, "path", out->path)) {
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "give a \"node\" or a \"path\"; the path / is everything");
    }
    out->choice = (struct rfs_cache_choice){
        .name = rfs_json_get_path(request, "name", out->name) ? out->name : out->path,
        .path = out->path,
        .is_directory = node && S_ISDIR(node->attributes.mode),
        .selection = rfs_json_get_count(request, "selection"),
    };
    return 0;
}

/* Reads what the request chooses. Else refuses the call, and gives NULL. */
static struct rfs_cache *choose(const struct rfs_mount *mount, struct rfs_control_call *call,
                                const json_t *request, struct choice *out)
{
    struct rfs_error error;

    if (need_cache(mount, &error) == 0 && read_choice(mount, request, out, &error) == 0)
        return rfs_caching_cache(mount->client);
    rfs_control_refuse(call, &error);
    return NULL;
}

/* As choose, for a command that waits for the disk. */
static struct rfs_cache *choose_on_disk(const struct rfs_mount *mount,
                                        struct rfs_control_call *call, const json_t *request,
                                        struct choice *out)
{
    struct rfs_cache *cache = choose(mount, call, request, out);
    struct rfs_error error;

    if (!cache || !rfs_cache_is_stalled(cache))
        return cache;
    rfs_fail(&error, RFS_IO, ETIMEDOUT,
             "the disk of cache_dir hangs or crawls: try again when 'rdmafsctl status' no longer "
             "calls the cache stalled");
    rfs_control_refuse(call, &error);
    return NULL;
}

void rfs_command_cache_claim(void *context, struct rfs_control_call *call, json_t *request)
{
    struct rfs_error error;
    char path[PATH_MAX];

    if (need_cache(context, &error) || !claim_node(context, request, path, &error))
        rfs_control_refuse(call, &error);
    else
        rfs_control_reply(call, json_pack("{s:o}", "path", rfs_path_json(path)));
}

void rfs_command_cache_list(void *context, struct rfs_control_call *call, json_t *request)
{
    uint64_t position = rfs_json_get_count(request, "position");
    struct choice chosen;
    struct rfs_cache *cache = choose(context, call, request, &chosen);
    json_t *reply;

    if (!cache)
        return;
    reply = rfs_cache_list(cache, &chosen.choice, &position, ROWS_PER_PAGE);
    rfs_json_set_count(reply, "position", position);
    rfs_control_reply(call, reply);
}

static json_t *tally_json(const struct rfs_cache_tally *tally)
{
    json_t *reply = json_object();

    rfs_json_set_count(reply, "count", tally->entries);
    rfs_json_set_count(reply, "bytes", tally->bytes);
    rfs_json_set_count(reply, "kept", tally->kept);
    rfs_json_set_count(reply, "matched_entries", tally->matched_entries);
    rfs_json_set_count(reply, "matched_models", tally->matched_models);
    rfs_json_set_count(reply, "still_pinned", tally->still_pinned);
    if (tally->pinned_by)
        rfs_json_set_text(reply, "pinned_by", tally->pinned_by);
    return reply;
}

static void change_committed(struct rfs_cache_wait *wait)
{
    struct change *change = container_of(wait, struct change, settle);
    struct rfs_error error;

    if (change->cache && rfs_cache_check_commit(change->cache, &error))
        rfs_control_refuse(change->call, &error);
    else
        rfs_control_reply(change->call, json_incref(change->reply));
    json_decref(change->reply);
    free(change);
}

/* The answer waits for the disk, so that the caller finds the room free. An unpin that changes
 * nothing may be the repetition of one that was not saved. */
static void make_change(const struct rfs_mount *mount, struct rfs_control_call *call,
                        const json_t *request,
                        struct rfs_cache_tally (*act)(struct rfs_cache *cache,
                                                      const struct rfs_cache_choice *choice))
{
    struct choice chosen;
    struct rfs_cache *cache = choose_on_disk(mount, call, request, &chosen);
    struct rfs_cache_tally tally;
    struct change *change;

    if (!cache)
        return;
    if (rfs_cache_is_read_only(cache)) {
        rfs_control_refuse(call, rfs_cache_failure(cache));
        return;
    }
    change = malloc(sizeof(*change));
    if (!change) {
        rfs_control_reply(call, NULL);
        return;
    }
    tally = act(cache, &chosen.choice);
    *change = (struct change){ .settle.done = change_committed,
                               .call = call,
                               .cache = act == rfs_cache_unpin ? cache : NULL,
                               .reply = tally_json(&tally) };
    if (!rfs_cache_commit(cache, &change->settle))
        change_committed(&change->settle);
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
    struct choice chosen;
    struct rfs_cache *cache = choose_on_disk(context, call, request, &chosen);
    struct verification *verification;

    if (!cache)
        return;
    verification = malloc(sizeof(*verification));
    if (!verification) {
        rfs_control_reply(call, NULL);
        return;
    }
    *verification = (struct verification){ .check.done = verified, .call = call, .mount = context };
    if (!rfs_cache_verify(cache, &chosen.choice, &verification->check))
        verified(&verification->check);
}
