/* rdmafsctl warm [--pin | --resident] PATH... */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/ctl/core/screen.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

struct warm {
    struct rfs_ctl *ctl;
    bool pin;
    bool resident;
    bool on_terminal;
    uint64_t job; /* 0 until a file has been added */
};

static const struct rfs_option options[] = {
    { .name = "pin", .type = RFS_OPTION_FLAG, .at = offsetof(struct warm, pin) },
    { .name = "resident", .type = RFS_OPTION_FLAG, .at = offsetof(struct warm, resident) },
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

static int add_file(void *context, const char *path, uint64_t size, struct rfs_error *error)
{
    struct warm *warm = context;
    json_t *reply = rfs_ctl_ask_about(warm->ctl, request_for(warm, "warm_add"), path, error);
    bool understood;

    (void)size;
    if (!reply)
        return -error->code;
    warm->job = rfs_json_get_count(reply, "job");
    understood = !warm->resident || json_is_true(json_object_get(reply, "resident"));
    json_decref(reply);
    return understood ? 0
                      : rfs_fail(error, RFS_REQUEST, ENOTSUP,
                                 "the mount's rdmafs is too old for resident files: upgrade it");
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
        progress = rfs_ctl_ask(warm->ctl, request_for(warm, "warm"), error);
        if (progress && warm->on_terminal) {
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
    const char *verb = warm->pin ? "cached and pinned" : "cached";

    printf("%s %" PRIu64 " file%s, %s", warm->resident ? "landed" : verb, files, rfs_plural(files),
           rfs_size_text(rfs_json_get_count(outcome, "bytes")).text);
    if (small)
        printf("; left out %" PRIu64 " file%s below resident_min", small, rfs_plural(small));
    putchar('\n');
}

int rfs_ctl_warm(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct warm warm = { .ctl = ctl, .on_terminal = !ctl->json && isatty(STDERR_FILENO) };
    json_t *outcome;

    count = rfs_options_parse_words(options, &warm, arguments, count, error);
    if (count < 0)
        return count;
    if (count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "warm needs a file or directory on a mount");
    if (warm.pin && warm.resident)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "only the disk cache has pins: run 'warm --resident' and 'warm --pin' one "
                        "after the other");
    if (rfs_ctl_connect_for(ctl, arguments[0], error) ||
        rfs_ctl_walk(arguments, count, add_file, &warm, error))
        return -error->code;
    /* An init container must not succeed on a volume that is empty by mistake. */
    if (!warm.job)
        return rfs_fail(error, RFS_IO, ENOENT, "there is no file to warm in %s", arguments[0]);
    outcome = follow(&warm, error);
    if (!outcome)
        return -error->code;
    if (ctl->json)
        rfs_ctl_print(ctl, outcome);
    else
        print_outcome(&warm, outcome);
    json_decref(outcome);
    return 0;
}
