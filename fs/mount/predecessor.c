#include "fs/mount/predecessor.h"

#include "common/admin/control.h"
#include "common/admin/stats.h"
#include "common/clock.h"
#include "common/event/thread.h"
#include "common/log.h"
#include "common/text.h"
#include "fs/mount/setup/attributes.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define TIMEOUT_US RFS_SECOND
/* These are fixed by the first mount, or stay with the kernel, or say nothing about how it is
 * served. */
#define OPTIONS_THAT_ARE_NOT_DROPPED                                                               \
    "allow_other,noexec,context,fscontext,defcontext,rootcontext,read_ahead,takeover,role"

struct question {
    char mountpoint[PATH_MAX];
    char control[PATH_MAX];
    json_t *stats;
};

static json_t *ask_at(const char *control, const char *mountpoint)
{
    static const char request[] = "{\"cmd\":\"stats\"}\n";
    struct rfs_error error;
    int fd = control[0] ? rfs_control_connect(control, &error) : -1;
    FILE *replies = fd < 0 ? NULL : fdopen(fd, "r");
    json_t *stats = NULL;

    if (replies && send(fd, request, strlen(request), MSG_NOSIGNAL) > 0)
        stats = json_loadf(replies, JSON_DISABLE_EOF_CHECK, NULL);
    if (replies)
        (void)fclose(replies);
    else if (fd >= 0)
        close(fd);
    if (rfs_stats_is(stats, "mountpoint", mountpoint))
        return stats;
    json_decref(stats);
    return NULL;
}

static void *ask(void *argument)
{
    struct question *question = argument;
    char named[PATH_MAX] = "";

    getxattr(question->mountpoint, RFS_ATTRIBUTE_CONTROL, named, sizeof(named) - 1);
    question->stats = ask_at(named, question->mountpoint);
    if (!question->stats)
        question->stats = ask_at(question->control, question->mountpoint);
    return NULL;
}

/* A request to a stopped worker cannot be cancelled, so a thread makes it. One that does not
 * return keeps the question for good. */
json_t *rfs_predecessor_stats(const char *mountpoint, const char *control)
{
    static struct question question;
    static bool given_up;
    pthread_t thread;

    if (given_up)
        return NULL;
    rfs_text_format(question.mountpoint, sizeof(question.mountpoint), "%s", mountpoint);
    rfs_text_format(question.control, sizeof(question.control), "%s", control);
    given_up = rfs_thread_start(&thread, "predecessor", ask, &question) ||
               !rfs_thread_join_within(thread, TIMEOUT_US);
    return given_up ? NULL : question.stats;
}

static json_t *options_of(const struct rfs_mount_settings *settings)
{
    json_t *options = rfs_client_options_json(&settings->client);

    json_object_update_new(options, rfs_options_json(rfs_mount_options, settings));
    return options;
}

/* An option that the predecessor does not know has not changed. */
static bool has_changed(const json_t *stats, const json_t *options, const char *name)
{
    const json_t *before = json_object_get(rfs_stats_at(stats, "settings"), name);

    return before && !json_equal(before, json_object_get(options, name));
}

void rfs_predecessor_warn_of_dropped_options(const json_t *stats,
                                             const struct rfs_mount_settings *settings)
{
    json_t *options = options_of(settings);
    const char *name;
    json_t *value;

    json_object_foreach (options, name, value) {
        if (has_changed(stats, options, name) && !rfs_text_lists(settings->given, name) &&
            !rfs_text_lists(OPTIONS_THAT_ARE_NOT_DROPPED, name))
            rfs_log("warning: the mount has the option '%s' set, but this command does not give "
                    "it, so it goes back to its default; to keep it, give it again",
                    name);
    }
    json_decref(options);
}

bool rfs_predecessor_shares_outage(const json_t *stats, const struct rfs_mount_settings *settings)
{
    static const char *const connecting[] = { "key_file", "transport", "devices", "rails",
                                              "follow_symlinks" };
    json_t *options = options_of(settings);
    bool shares = options && rfs_stats_is(stats, "source", settings->source);
    const json_t *server;
    size_t index;

    for (size_t i = 0; i < RFS_COUNT_OF(connecting); i++)
        shares = shares && !has_changed(stats, options, connecting[i]);
    json_array_foreach (rfs_stats_at(stats, "servers"), index, server)
        shares = shares && !rfs_stats_is(server, "state", "ok");
    json_decref(options);
    return shares;
}

/* In another container, its directory may have a path that means nothing here. */
bool rfs_predecessor_may_hold_cache(const json_t *stats, const char *cache_dir)
{
    const char *its_dir = rfs_stats_text(stats, "settings.cache_dir");
    struct statx its;
    struct statx ours;

    if (!stats || strcmp(its_dir, cache_dir) == 0)
        return true;
    if (!its_dir[0])
        return false;
    return statx(AT_FDCWD, its_dir, AT_STATX_DONT_SYNC, STATX_INO, &its) ||
           statx(AT_FDCWD, cache_dir, AT_STATX_DONT_SYNC, STATX_INO, &ours) ||
           (its.stx_ino == ours.stx_ino && its.stx_dev_major == ours.stx_dev_major &&
            its.stx_dev_minor == ours.stx_dev_minor);
}
