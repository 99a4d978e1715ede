#include "tools/ctl/core/ctl.h"

#include "common/admin/stats.h"
#include "common/text.h"
#include "transport/proto/auth.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { QUICK_ANSWER_SECONDS = 10 };

json_t *rfs_ctl_query(struct rfs_ctl *ctl, const char *command, struct rfs_error *error)
{
    ctl->timeout_seconds = QUICK_ANSWER_SECONDS;
    if (rfs_ctl_connect(ctl, RFS_FOR_EITHER, error))
        return NULL;
    return rfs_ctl_ask(ctl, json_pack("{s:s}", "cmd", command), error);
}

json_t *rfs_ctl_snapshot(struct rfs_ctl *ctl, struct rfs_error *error)
{
    json_t *stats = rfs_ctl_query(ctl, "stats", error);
    json_t *activity = stats ? rfs_ctl_query(ctl, "activity", error) : NULL;

    if (!activity) {
        json_decref(stats);
        return NULL;
    }
    json_object_set_new(stats, "activity", activity);
    return stats;
}

int rfs_ctl_stats(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    json_t *reply;

    if (count)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "stats takes no argument, but got '%s'",
                        arguments[0]);
    reply = rfs_ctl_query(ctl, "stats", error);
    if (!reply)
        return -error->code;
    rfs_ctl_print(ctl, reply);
    json_decref(reply);
    return 0;
}

/* NAME=VALUE, where the value is a number, true or false if it reads as one, and else text. */
static int add_field(json_t *request, char *argument, struct rfs_error *error)
{
    char *text = strchr(argument, '=');
    json_t *value;

    if (!text)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "expected NAME=VALUE, such as link=0, but got '%s'", argument);
    *text++ = '\0';
    value = json_loads(text, JSON_DECODE_ANY, NULL);
    if (json_object_set_new(request, argument, value ? value : rfs_text_json(text)))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "bad field name '%s'", argument);
    return 0;
}

int rfs_ctl_fault(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    json_t *request;
    json_t *reply;
    int result = 0;

    if (count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "fault needs a kind; --help lists them");
    request = json_pack("{s:s, s:o}", "cmd", "fault", "kind", rfs_text_json(arguments[0]));
    for (int i = 1; i < count && result == 0; i++)
        result = add_field(request, arguments[i], error);
    ctl->timeout_seconds = QUICK_ANSWER_SECONDS;
    if (result || rfs_ctl_connect(ctl, RFS_FOR_MOUNT, error)) {
        json_decref(request);
        return -error->code;
    }
    reply = rfs_ctl_ask(ctl, request, error);
    if (!reply)
        return -error->code;
    if (ctl->json)
        rfs_ctl_print(ctl, reply);
    json_decref(reply);
    return 0;
}

int rfs_ctl_upgrade(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    char version[64];
    json_t *reply;

    if (count)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "upgrade takes no argument, but got '%s'",
                        arguments[0]);
    reply = rfs_ctl_connect(ctl, RFS_FOR_MOUNT, error)
                ? NULL
                : rfs_ctl_ask(ctl, json_pack("{s:s}", "cmd", "upgrade"), error);
    if (!reply)
        return -error->code;
    if (ctl->json)
        rfs_ctl_print(ctl, reply);
    else
        printf("rdmafs %s serves the mount now, as process %" PRIu64 "\n",
               rfs_text_escape(version, sizeof(version), rfs_stats_text(reply, "version")),
               rfs_json_get_count(reply, "pid"));
    json_decref(reply);
    return 0;
}

static int prepare_file(void *context, const char *path, uint64_t size, struct rfs_error *error)
{
    struct rfs_ctl *ctl = context;
    char absolute[PATH_MAX];
    char shown[PATH_MAX];
    json_t *reply;

    (void)size;
    if (!realpath(path, absolute))
        return rfs_fail_errno(error, RFS_IO, errno, "%s", path);
    reply = rfs_ctl_ask(
        ctl, json_pack("{s:s, s:o}", "cmd", "prepare", "path", rfs_path_json(absolute)), error);
    if (!reply)
        return -error->code;
    rfs_json_set_text(reply, "path", path);
    if (ctl->json)
        rfs_ctl_print(ctl, reply);
    else
        printf("%s  %s\n", json_string_value(json_object_get(reply, "digest")),
               rfs_text_escape(shown, sizeof(shown), path));
    json_decref(reply);
    return 0;
}

int rfs_ctl_prepare(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    if (count == 0)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "prepare needs a file or directory inside an export");
    if (rfs_ctl_connect(ctl, RFS_FOR_SERVER, error))
        return -error->code;
    return rfs_ctl_walk(arguments, count, prepare_file, ctl, error);
}

int rfs_ctl_keygen(struct rfs_ctl *ctl, int count, char **arguments, struct rfs_error *error)
{
    const char *name = count ? arguments[0] : "standard output";
    char text[2 * RFS_SECRET_SIZE + 1];
    struct rfs_secret key;
    int fd;

    (void)ctl;
    if (count > 1)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "keygen takes at most one file, but also got '%s'", arguments[1]);
    if (rfs_auth_start(error))
        return -error->code;
    key = rfs_secret_random();
    sodium_bin2hex(text, sizeof(text), key.bytes, sizeof(key.bytes));
    fd = count ? open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : STDOUT_FILENO;
    if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || (count && close(fd)))
        return rfs_fail_errno(error, RFS_IO, errno, "cannot write a key to %s", name);
    return 0;
}
