/* rdmafsctl cache list|evict|unpin|verify [--entries] [--all | PATH...] */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/ctl/cache_list.h"
#include "tools/ctl/core/mount_path.h"
#include "tools/ctl/core/screen.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct action {
    const char *name;
    const char *command;
    const char *outcome; /* NULL for the listing */
    bool destructive;
};

static const struct action actions[] = {
    { "list", "cache_list", NULL, false },
    { "evict", "cache_evict", "evicted", true },
    { "unpin", "cache_unpin", "unpinned", true },
    { "verify", "cache_verify", "verified", false },
};

struct run {
    struct rfs_ctl *ctl;
    const struct action *action;
    bool all;
    bool entries;
    json_t *total;      /* the replies, added up */
    unsigned unmatched; /* arguments of unpin that name no pin */

    /* The argument that is being acted on. */
    char name[PATH_MAX]; /* as the mount knows it; empty if that cannot say */
    uint64_t selection;  /* marks the entries of its files */
    json_t *replies;     /* added up */
    json_t *seen;        /* its keys are the files that symlinks have led to */
    char top[PATH_MAX];  /* without symlinks */
};

static const struct rfs_option options[] = {
    { .name = "all", .type = RFS_OPTION_FLAG, .at = offsetof(struct run, all) },
    { .name = "entries", .type = RFS_OPTION_FLAG, .at = offsetof(struct run, entries) },
    { 0 },
};

static void add_up(json_t *total, json_t *reply)
{
    const char *name;
    json_t *value;

    json_object_foreach (reply, name, value) {
        if (json_is_integer(value))
            rfs_json_set_count(total, name,
                               rfs_json_get_count(total, name) + rfs_json_get_count(reply, name));
        else if (json_array_extend(json_object_get(total, name), value))
            json_object_set(total, name, value);
    }
}

/* `path` is on the mount, or else one as the listing shows them. */
static int act_on(struct run *run, const char *path, bool on_mount, struct rfs_error *error)
{
    uint64_t position = 0;

    do {
        json_t *request = json_pack(
            "{s:s, s:o, s:o, s:o, s:o}", "cmd", run->action->command, "path", rfs_path_json(path),
            "name", rfs_path_json(on_mount ? run->name : path), "selection",
            rfs_count_json(run->selection), "position", rfs_count_json(position));
        json_t *reply = on_mount ? rfs_ctl_ask_about(run->ctl, request, path, error)
                                 : rfs_ctl_ask(run->ctl, request, error);

        if (!reply)
            return -error->code;
        position = rfs_json_get_count(reply, "position");
        json_object_del(reply, "position");
        add_up(run->replies, reply);
        json_decref(reply);
    } while (position);
    return 0;
}

/* Selects the file's entry, which may be listed under an equal file elsewhere. */
static int claim(struct run *run, const char *path, struct rfs_error *error)
{
    json_t *request =
        json_pack("{s:s, s:o}", "cmd", "cache_claim", "selection", rfs_count_json(run->selection));
    json_t *reply = rfs_ctl_ask_about(run->ctl, request, path, error);

    if (!reply)
        return -error->code;
    json_decref(reply);
    return 0;
}

static int visit_file(void *context, const char *path, uint64_t size, struct rfs_error *error)
{
    struct run *run = context;
    char real[PATH_MAX];

    (void)size;
    if (!realpath(path, real) || !rfs_ctl_is_on_mount(real) || json_object_get(run->seen, real))
        return 0;
    if (*run->name || rfs_path_below(run->top, real))
        return claim(run, real, error);
    /* An rdmafs that knows no models knows no selections, and acts only on what is below a path. */
    json_object_set_new_nocheck(run->seen, real, json_true());
    return act_on(run, real, true, error);
}

static bool matched_nothing(const json_t *replies)
{
    static const char *const counts[] = { "count", "matched_entries", "matched_models" };

    for (size_t i = 0; i < RFS_COUNT_OF(counts); i++) {
        if (rfs_json_get_count(replies, counts[i]))
            return false;
    }
    return json_array_size(json_object_get(replies, "entries")) == 0 &&
           json_array_size(json_object_get(replies, "models")) == 0;
}

static int act_on_argument(struct run *run, char *path, struct rfs_error *error)
{
    int walked;

    run->selection = rfs_max(run->selection + 1, rfs_now_us());
    if (rfs_ctl_name_on_mount(run->ctl, path, run->name, error))
        return -error->code;
    if (!rfs_ctl_is_on_mount(path) || !realpath(path, run->top)) {
        if (*run->name && act_on(run, run->name, false, error))
            return -error->code;
        return matched_nothing(run->replies) ? act_on(run, path, false, error) : 0;
    }
    /* If the walk fails, as in an outage, what is listed under the path is still acted on. */
    walked = rfs_ctl_walk(&path, 1, visit_file, run, error);
    return act_on(run, path, true, error) ? -error->code : walked;
}

/* A path that is cached and has no pin is no error, so that unpinning can be repeated. */
static void check_unpinned(struct run *run, const char *path)
{
    const char *model = rfs_stats_text(run->replies, "pinned_by");

    if (rfs_json_get_count(run->replies, "count") ||
        rfs_json_get_count(run->replies, "matched_models"))
        return;
    if (*model)
        rfs_log("%s has no pin of its own, and is pinned as part of %s: unpin that", path, model);
    else if (matched_nothing(run->replies))
        rfs_log("%s matches nothing in the cache: 'rdmafsctl cache list' shows what is there",
                path);
    else
        return;
    run->unmatched++;
}

static void print_outcome(const struct run *run)
{
    uint64_t count = rfs_json_get_count(run->total, "count");
    uint64_t still_pinned = rfs_json_get_count(run->total, "still_pinned");

    printf("%s %" PRIu64 " %s, %s", run->action->outcome, count, count == 1 ? "entry" : "entries",
           rfs_size_text(rfs_json_get_count(run->total, "bytes")).text);
    if (still_pinned)
        printf("; left %" PRIu64 " pinned for other models, such as %s", still_pinned,
               rfs_stats_text(run->total, "pinned_by"));
    putchar('\n');
}

static int report(const struct run *run, struct rfs_error *error)
{
    uint64_t kept = rfs_json_get_count(run->total, "kept");
    uint64_t damaged = rfs_json_get_count(run->total, "damaged");
    const char *model = rfs_stats_text(run->total, "pinned_by");

    if (!run->action->outcome)
        return rfs_ctl_show_cache(run->ctl, run->total, run->entries, error);
    if (run->ctl->json)
        rfs_ctl_print(run->ctl, run->total);
    else
        print_outcome(run);
    if (run->unmatched)
        return rfs_fail(error, RFS_IO, ENOENT, "found nothing to unpin for %u path%s",
                        run->unmatched, rfs_plural(run->unmatched));
    if (kept)
        return rfs_fail(error, RFS_IO, EBUSY,
                        "kept %" PRIu64 " pinned or in use: unpin %s, or close their files", kept,
                        *model ? model : "them");
    if (damaged)
        return rfs_fail(error, RFS_IO, EBADMSG,
                        "found %" PRIu64 " damaged; the bad blocks are dropped, and a read or warm "
                        "fetches them again",
                        damaged);
    return 0;
}

static int carry_out(struct run *run, int count, char **paths, struct rfs_error *error)
{
    char entrance[PATH_MAX];
    bool enters = count && rfs_ctl_find_entrance(paths[0], entrance);

    if (!run->seen || !run->total || !run->replies)
        return rfs_fail_memory(error);
    if (run->all ? count > 0 : count == 0 && run->action->destructive)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "cache %s needs either paths or --all",
                        run->action->name);
    if (run->entries && run->action->outcome)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "--entries is only for cache list");
    if (rfs_ctl_connect_for(run->ctl, enters ? entrance : NULL, error) ||
        (count == 0 && act_on(run, "/", false, error)))
        return -error->code;
    add_up(run->total, run->replies);
    for (int i = 0; i < count; i++) {
        json_object_clear(run->replies);
        if (act_on_argument(run, paths[i], error))
            return -error->code;
        if (strcmp(run->action->name, "unpin") == 0)
            check_unpinned(run, paths[i]);
        add_up(run->total, run->replies);
    }
    return report(run, error);
}

int rfs_ctl_cache(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct run run = { .ctl = ctl };
    int result;

    count = rfs_options_parse_words(options, &run, arguments, count, error);
    if (count < 0)
        return count;
    for (size_t i = 0; count && i < RFS_COUNT_OF(actions); i++) {
        if (strcmp(arguments[0], actions[i].name) == 0)
            run.action = &actions[i];
    }
    if (!run.action)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "cache needs one of list, evict, unpin and verify");
    run.seen = json_object();
    run.total = json_object();
    run.replies = json_object();
    result = carry_out(&run, count - 1, arguments + 1, error);
    json_decref(run.seen);
    json_decref(run.total);
    json_decref(run.replies);
    return result;
}
