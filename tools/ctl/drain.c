/* rdmafsctl drain [--force] [--timeout TIME] | --undo */
#include "tools/ctl/core/ctl.h"

#include "common/admin/options.h"
#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/ctl/core/screen.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

enum { STATS_TIMEOUT_SECONDS = 10 };

struct drain {
    struct rfs_ctl ctl; /* its connection waits for the answer, and ends the drain if it closes */
    bool undo;
    bool force;
    uint64_t timeout_us;
    char progress[PATH_MAX]; /* the last line that was shown */
};

static const struct rfs_option options[] = {
    { .name = "undo", .type = RFS_OPTION_FLAG, .at = offsetof(struct drain, undo) },
    { .name = "force", .type = RFS_OPTION_FLAG, .at = offsetof(struct drain, force) },
    { "timeout", RFS_OPTION_TIME, offsetof(struct drain, timeout_us), "TIME",
      .min = 100 * RFS_MILLISECOND, .max = RFS_SECOND * 3600 * 24 },
    { 0 },
};

static json_t *ask_for_stats(struct rfs_ctl *ctl, struct rfs_error *error)
{
    ctl->timeout_seconds = STATS_TIMEOUT_SECONDS;
    return rfs_ctl_connect(ctl, RFS_FOR_SERVER, error) ? NULL : rfs_ctl_query(ctl, "stats", error);
}

/* Asks on a second connection. That also fails the command if the server hangs. */
static int show_progress(struct rfs_ctl *ctl, struct rfs_error *error)
{
    struct drain *drain = container_of(ctl, struct drain, ctl);
    struct rfs_ctl second = { .socket_path = ctl->socket_path, .mountpoint = ctl->mountpoint };
    json_t *stats = ask_for_stats(&second, error);
    const json_t *first = json_array_get(rfs_stats_at(stats, "drain.clients"), 0);
    uint64_t count = rfs_stats_count(stats, "drain.waiting_for");
    char line[sizeof(drain->progress)];

    rfs_ctl_disconnect(&second);
    if (!stats)
        return -error->code;
    rfs_text_format(line, sizeof(line), "waiting for %" PRIu64 " client%s: %s", count,
                    rfs_plural(count), rfs_stats_text(first, "message"));
    if (count && strcmp(line, drain->progress) != 0) {
        rfs_log("%s", line);
        memcpy(drain->progress, line, sizeof(line));
    }
    json_decref(stats);
    return 0;
}

static void describe(const json_t *reply)
{
    uint64_t count = rfs_stats_count(reply, "waiting_for");
    const json_t *client;
    size_t index;

    json_array_foreach (json_object_get(reply, "clients"), index, client) {
        rfs_say(rfs_stats_flag(client, "safe") ? RFS_PLAIN : RFS_CAUTION, "%s",
                rfs_stats_text(client, "message"));
        putchar('\n');
    }
    if (!rfs_stats_flag(reply, "draining"))
        puts("serving: clients use this server again");
    else if (count)
        printf("drained by force; a stop may hold up %" PRIu64 " client%s\n", count,
               rfs_plural(count));
    else
        puts("drained: it is safe to stop this server");
}

/* A mount and a released server would both only say that the command is unknown. */
static int check_server(struct rfs_ctl *ctl, struct rfs_error *error)
{
    json_t *stats = ask_for_stats(ctl, error);
    int result = stats ? 0 : -error->code;

    if (stats && !rfs_stats_is(stats, "role", "server"))
        result = rfs_fail(error, RFS_REQUEST, EINVAL,
                          "drain is for a server, and this is a mount; name the server with -s");
    else if (stats && !json_object_get(stats, "drain"))
        result = rfs_fail(error, RFS_REQUEST, ENOSYS,
                          "this server (version %s) is too old to drain; stop it as it is, and its "
                          "clients fail over",
                          rfs_stats_text(stats, "version"));
    json_decref(stats);
    return result;
}

static int run(struct drain *drain, struct rfs_error *error)
{
    json_t *request;
    json_t *reply;

    if (check_server(&drain->ctl, error))
        return -error->code;
    request =
        json_pack("{s:s, s:b, s:b}", "cmd", "drain", "undo", drain->undo, "force", drain->force);
    if (drain->timeout_us != RFS_OPTION_UNSET)
        rfs_json_set_count(request, "timeout_us", drain->timeout_us);
    drain->ctl.check_progress = show_progress;
    reply = rfs_ctl_ask(&drain->ctl, request, error);
    if (!reply)
        return -error->code;
    if (drain->ctl.json)
        rfs_ctl_print(&drain->ctl, reply);
    else
        describe(reply);
    json_decref(reply);
    return 0;
}

int rfs_ctl_drain(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    struct drain drain = { .ctl = *ctl };
    int result;

    rfs_options_preset(options, &drain);
    count = rfs_options_parse_words(options, &drain, arguments, count, error);
    if (count < 0)
        return count;
    if (count)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "drain takes no argument, but got '%s'; name a server with -s",
                        arguments[0]);
    if (drain.undo && (drain.force || drain.timeout_us != RFS_OPTION_UNSET))
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "--undo goes with neither --force nor --timeout");
    result = run(&drain, error);
    rfs_ctl_disconnect(&drain.ctl);
    return result;
}
