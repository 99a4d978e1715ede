/* rdmafsctl cache list|evict|unpin|verify [--all | PATH...] */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/text.h"
#include "common/units.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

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
    char top[PATH_MAX]; /* the argument that is being walked, without symlinks */
    json_t *seen;       /* its keys are the files that symlinks have led to */
    json_t *total;      /* the replies, added up */
};

static const struct rfs_option options[] = {
    { .name = "all", .type = RFS_OPTION_FLAG, .at = offsetof(struct run, all) },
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
        json_t *request = json_pack("{s:s, s:o, s:o}", "cmd", run->action->command, "path",
                                    rfs_path_json(path), "position", rfs_count_json(position));
        json_t *reply = on_mount ? rfs_ctl_ask_about(run->ctl, request, path, error)
                                 : rfs_ctl_ask(run->ctl, request, error);

        if (!reply)
            return -error->code;
        position = rfs_json_get_count(reply, "position");
        json_object_del(reply, "position");
        add_up(run->total, reply);
        json_decref(reply);
    } while (position);
    return 0;
}

/* Puts the file's entry under this path, in case an equal file elsewhere was opened later. */
static int claim(struct run *run, const char *path, struct rfs_error *error)
{
    json_t *reply =
        rfs_ctl_ask_about(run->ctl, json_pack("{s:s}", "cmd", "cache_claim"), path, error);

    if (!reply)
        return -error->code;
    json_decref(reply);
    return 0;
}

/* What lies below the argument is acted on afterwards, but symlinks may lead elsewhere. */
static int visit_file(void *context, const char *path, uint64_t size, struct rfs_error *error)
{
    struct run *run = context;
    size_t length = strlen(run->top);
    char real[PATH_MAX];

    (void)size;
    if (!realpath(path, real) || !rfs_ctl_is_on_mount(real) || json_object_get(run->seen, real))
        return 0;
    if (strncmp(real, run->top, length) == 0 && (real[length] == '/' || real[length] == '\0'))
        return claim(run, real, error);
    json_object_set_new_nocheck(run->seen, real, json_true());
    return act_on(run, real, true, error);
}

static int act_on_argument(struct run *run, char *path, struct rfs_error *error)
{
    int walked;

    if (!rfs_ctl_is_on_mount(path) || !realpath(path, run->top))
        return act_on(run, path, false, error);
    /* If the walk fails, as in an outage, what is listed under the path is still acted on. */
    walked = rfs_ctl_walk(&path, 1, visit_file, run, error);
    return act_on(run, path, true, error) ? -error->code : walked;
}

static const char *path_of(const json_t *entry)
{
    const char *path = json_string_value(json_object_get(entry, "path"));

    return path ? path : "";
}

static int by_path(const void *a, const void *b)
{
    return strcmp(path_of(*(json_t *const *)a), path_of(*(json_t *const *)b));
}

static char flag(const json_t *entry, const char *name, char letter)
{
    return (char)(json_is_true(json_object_get(entry, name)) ? letter : '-');
}

static void print_entry(const json_t *entry)
{
    time_t seconds = (time_t)rfs_json_get_count(entry, "last_used");
    char used[32] = "";
    struct tm local;

    if (localtime_r(&seconds, &local))
        (void)strftime(used, sizeof(used), "%Y-%m-%d %H:%M", &local);
    printf("%10s %10s  %c%c%c    %-16s  %s\n",
           rfs_size_text(rfs_json_get_count(entry, "stored")).text,
           rfs_size_text(rfs_json_get_count(entry, "size")).text, flag(entry, "pinned", 'p'),
           flag(entry, "verified", 'v'), flag(entry, "in_use", 'u'), used, path_of(entry));
}

static int print_listing(const json_t *entries, struct rfs_error *error)
{
    size_t count = json_array_size(entries);
    json_t **sorted = calloc(count + 1, sizeof(json_t *));

    if (!sorted)
        return rfs_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(entries, i);
    qsort(sorted, count, sizeof(json_t *), by_path);
    printf("%10s %10s  %-5s  %-16s  %s\n", "CACHED", "SIZE", "FLAGS", "LAST USED", "PATH");
    for (size_t i = 0; i < count; i++)
        print_entry(sorted[i]);
    free(sorted);
    return 0;
}

static int report(const struct run *run, struct rfs_error *error)
{
    uint64_t count = rfs_json_get_count(run->total, "count");
    uint64_t kept = rfs_json_get_count(run->total, "kept");
    uint64_t damaged = rfs_json_get_count(run->total, "damaged");

    if (run->ctl->json)
        rfs_ctl_print(run->ctl, run->total);
    else if (!run->action->outcome)
        return print_listing(json_object_get(run->total, "entries"), error);
    else
        printf("%s %" PRIu64 " %s, %s\n", run->action->outcome, count,
               count == 1 ? "entry" : "entries",
               rfs_size_text(rfs_json_get_count(run->total, "bytes")).text);
    if (kept)
        return rfs_fail(error, RFS_IO, EBUSY,
                        "kept %" PRIu64 " pinned or in use: unpin them, or close their files",
                        kept);
    if (damaged)
        return rfs_fail(error, RFS_IO, EBADMSG,
                        "found %" PRIu64 " damaged; the bad blocks are dropped, and a read or warm "
                        "fetches them again",
                        damaged);
    return 0;
}

static int carry_out(struct run *run, int count, char **paths, struct rfs_error *error)
{
    if (!run->seen || !run->total)
        return rfs_fail_memory(error);
    if (run->all ? count > 0 : count == 0 && run->action->destructive)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "cache %s needs either paths or --all",
                        run->action->name);
    if (rfs_ctl_connect_for(run->ctl, count ? paths[0] : NULL, error) ||
        (count == 0 && act_on(run, "/", false, error)))
        return -error->code;
    for (int i = 0; i < count; i++) {
        if (act_on_argument(run, paths[i], error))
            return -error->code;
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
    result = carry_out(&run, count - 1, arguments + 1, error);
    json_decref(run.seen);
    json_decref(run.total);
    return result;
}
