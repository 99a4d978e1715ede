/* rdmafsctl warm [--pin | [--resident] [--check]] [--no-follow] PATH... */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/ctl/core/mount_path.h"
#include "tools/ctl/core/screen.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct warm {
    struct rfs_ctl *ctl;
    bool pin;
    bool resident;
    bool check;
    bool no_follow;
    bool on_terminal;
    uint64_t job; /* 0 until a file has been added */

    /* The argument that is being walked: without symlinks, and as the mount knows it. */
    char top[PATH_MAX];
    char model[PATH_MAX]; /* empty if no model is to be recorded */
    char target[PATH_MAX];
};

static const struct rfs_option options[] = {
    { .name = "pin", .type = RFS_OPTION_FLAG, .at = offsetof(struct warm, pin) },
    { .name = "resident", .type = RFS_OPTION_FLAG, .at = offsetof(struct warm, resident) },
    { .name = "check", .type = RFS_OPTION_FLAG, .at = offsetof(struct warm, check) },
    { .name = "no-follow", .type = RFS_OPTION_FLAG, .at = offsetof(struct warm, no_follow) },
    { 0 },
};

static json_t *request_for(const struct warm *warm, const char *command)
{
    json_t *request =
        json_pack("{s:s, s:b, s:b}", "cmd", command, "pin", warm->pin, "resident", warm->resident);

    if (warm->job)
        rfs_json_set_count(request, "job", warm->job);
    return request;
}

static bool add_route(const struct warm *warm, json_t *request, const char *path)
{
    const char *below = rfs_path_below(warm->top, path);
    const char *model = strcmp(warm->model, "/") == 0 && *below ? "" : warm->model;
    char name[PATH_MAX];

    if (!rfs_text_format(name, sizeof(name), "%s%s", model, below))
        return false;
    json_object_set_new(request, "model", rfs_path_json(warm->model));
    json_object_set_new(request, "target", rfs_path_json(warm->target));
    json_object_set_new(request, "name", rfs_path_json(name));
    return true;
}

static json_t *ask_to_add(const struct warm *warm, const char *path, bool can_open,
                          struct rfs_error *error)
{
    json_t *request = request_for(warm, "warm_add");

    json_object_set_new(request, "can_open", json_boolean(can_open));
    if (!*warm->model || add_route(warm, request, path))
        return rfs_ctl_ask_about(warm->ctl, request, path, error);
    json_decref(request);
    rfs_fail_errno(error, RFS_IO, ENAMETOOLONG, "%s", path);
    return NULL;
}

static int add_file(void *context, const char *path, uint64_t size, struct rfs_error *error)
{
    struct warm *warm = context;
    json_t *reply = ask_to_add(warm, path, true, error);
    bool understood;

    (void)size;
    if (json_is_true(json_object_get(reply, "needs_open"))) {
        int fd = open(path, O_RDONLY | O_CLOEXEC);

        json_decref(reply);
        if (fd < 0)
            return rfs_fail_errno(error, RFS_IO, errno, "cannot open %s", path);
        close(fd);
        reply = ask_to_add(warm, path, false, error);
    }
    if (!reply)
        return -error->code;
    warm->job = rfs_json_get_count(reply, "job");
    understood = !warm->resident || json_is_true(json_object_get(reply, "resident"));
    json_decref(reply);
    return understood ? 0
                      : rfs_fail(error, RFS_REQUEST, ENOTSUP,
                                 "the mount's rdmafs is too old for resident files: upgrade it");
}

/* The argument is resolved once, so that a publish meanwhile cannot mix two revisions. */
static int add_argument(struct warm *warm, char *path, struct rfs_error *error)
{
    char model[PATH_MAX] = "";

    if (!realpath(path, warm->top)) {
        *warm->model = '\0';
        /* The walk says what is wrong with it. */
        return rfs_ctl_walk(&path, 1, add_file, warm, error);
    }
    if (!warm->resident && !warm->check && rfs_ctl_is_on_mount(warm->top) &&
        (rfs_ctl_name_on_mount(warm->ctl, path, model, error) ||
         rfs_ctl_name_on_mount(warm->ctl, warm->top, warm->target, error)))
        return -error->code;
    if (*model && strcmp(model, warm->model) == 0)
        return 0;
    memcpy(warm->model, model, sizeof(model));
    return rfs_ctl_walk_tree(warm->top, !warm->no_follow, add_file, warm, error);
}

static void draw_bar(const json_t *progress)
{
    static const char bar[] = "##############################";
    uint64_t bytes = rfs_json_get_count(progress, "bytes");
    uint64_t cached = rfs_json_get_count(progress, "cached_bytes");
    double share = cached < bytes ? (double)cached / (double)bytes : 1;
    int width = sizeof(bar) - 1;

    (void)fprintf(stderr, "\r[%-*.*s] %3d%%  %s of %s\033[K", width, (int)(share * width), bar,
                  (int)(share * 100), rfs_size_text(cached).text, rfs_size_text(bytes).text);
}

/* Returns the last reply, or NULL with `error` set. */
static json_t *follow(const struct warm *warm, struct rfs_error *error)
{
    json_t *progress = NULL;
    bool drawn = false;

    do {
        json_decref(progress);
        progress =
            rfs_ctl_ask(warm->ctl, request_for(warm, warm->check ? "warm_check" : "warm"), error);
        if (progress && warm->on_terminal && !warm->check) {
            draw_bar(progress);
            drawn = true;
        }
    } while (progress && !json_is_true(json_object_get(progress, "finished")));
    if (drawn)
        (void)fputc('\n', stderr);
    return progress;
}

static void print_outcome(const struct warm *warm, const json_t *outcome)
{
    uint64_t files = rfs_json_get_count(outcome, "files");
    uint64_t small = rfs_json_get_count(outcome, "small_files");
    struct rfs_unit_text bytes = rfs_size_text(rfs_json_get_count(outcome, "bytes"));
    const char *verb = warm->pin ? "cached and pinned" : "cached";

    if (warm->check)
        printf("%s: %" PRIu64 " of %" PRIu64 " file%s, %s of %s",
               warm->resident ? "resident" : "cached", rfs_json_get_count(outcome, "cached_files"),
               files, rfs_plural(files),
               rfs_size_text(rfs_json_get_count(outcome, "cached_bytes")).text, bytes.text);
    else
        printf("%s %" PRIu64 " file%s, %s", warm->resident ? "landed" : verb, files,
               rfs_plural(files), bytes.text);
    if (small)
        printf("; left out %" PRIu64 " file%s below resident_min", small, rfs_plural(small));
    putchar('\n');
}

static int report(const struct warm *warm, const json_t *outcome, struct rfs_error *error)
{
    uint64_t missing =
        rfs_json_get_count(outcome, "bytes") - rfs_json_get_count(outcome, "cached_bytes");

    if (warm->ctl->json)
        rfs_ctl_print(warm->ctl, outcome);
    else
        print_outcome(warm, outcome);
    if (!warm->check || missing == 0)
        return 0;
    (void)fflush(stdout);
    return rfs_fail(error, RFS_IO, ENODATA, "%s is missing: 'rdmafsctl warm%s' brings it here",
                    rfs_size_text(missing).text, warm->resident ? " --resident" : "");
}

int rfs_ctl_warm(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct warm warm = { .ctl = ctl, .on_terminal = !ctl->json && isatty(STDERR_FILENO) };
    json_t *outcome;
    int result;

    count = rfs_options_parse_words(options, &warm, arguments, count, error);
    if (count < 0)
        return count;
    if (count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "warm needs a file or directory on a mount");
    if (warm.pin && warm.resident)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "only the disk cache has pins: run 'warm --resident' and 'warm --pin' one "
                        "after the other");
    if (warm.pin && warm.check)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "--check changes nothing, so it takes no --pin: 'cache list' shows pins");
    if (rfs_ctl_connect_for(ctl, arguments[0], error))
        return -error->code;
    for (int i = 0; i < count; i++) {
        if (add_argument(&warm, arguments[i], error))
            return -error->code;
    }
    /* An init container must not succeed on a volume that is empty by mistake. */
    if (!warm.job)
        return rfs_fail(error, RFS_IO, ENOENT, "there is no file to warm in %s", arguments[0]);
    outcome = follow(&warm, error);
    if (!outcome)
        return -error->code;
    result = report(&warm, outcome, error);
    json_decref(outcome);
    return result;
}
