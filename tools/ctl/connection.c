#include "tools/ctl/ctl.h"

#include "common/control.h"
#include "common/text.h"
#include "fs/mount/attributes.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The sockets that were found, of which most commands want exactly one. */
struct candidates {
    char path[PATH_MAX]; /* the last */
    size_t count;
    json_t *seen; /* its keys are the paths, since a mount may show in several places */
};

static int socket_of_mount(const char *mountpoint, char *path, struct rfs_error *error)
{
    ssize_t length = getxattr(mountpoint, RFS_ATTRIBUTE_CONTROL, path, PATH_MAX - 1);

    if (length < 0 && (errno == ENODATA || errno == ENOTSUP))
        return rfs_fail(error, RFS_IPC, ENOENT,
                        "%s is not on an rdmafs mount that has a control socket", mountpoint);
    if (length < 0)
        return rfs_fail_errno(error, RFS_IPC, errno, "%s", mountpoint);
    path[length] = '\0';
    return 0;
}

static void add_candidate(struct candidates *candidates, const char *path)
{
    candidates->count += !json_object_get(candidates->seen, path);
    json_object_set_new_nocheck(candidates->seen, path, json_true());
    rfs_text_format(candidates->path, sizeof(candidates->path), "%s", path);
}

static void find_mounts(struct candidates *candidates)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry;
    struct rfs_error ignored;
    char path[PATH_MAX];

    while (table && (entry = getmntent(table))) {
        if (strcmp(entry->mnt_type, RFS_FILESYSTEM_TYPE) == 0 &&
            socket_of_mount(entry->mnt_dir, path, &ignored) == 0)
            add_candidate(candidates, path);
    }
    if (table)
        endmntent(table);
}

static void find_servers(struct candidates *candidates)
{
    char folder[PATH_MAX];
    char path[PATH_MAX];
    struct rfs_error ignored;
    DIR *directory =
        rfs_control_directory(folder, sizeof(folder), false, &ignored) ? NULL : opendir(folder);
    const struct dirent *entry;

    while (directory && (entry = readdir(directory))) {
        int fd;

        rfs_text_format(path, sizeof(path), "%s/%s", folder, entry->d_name);
        fd = strncmp(entry->d_name, "server-", strlen("server-")) == 0
                 ? rfs_control_connect(path, &ignored)
                 : -1;
        if (fd < 0)
            continue;
        close(fd);
        add_candidate(candidates, path);
    }
    if (directory)
        closedir(directory);
}

static int find_socket(const struct rfs_ctl *ctl, enum rfs_audience audience,
                       struct candidates *found, struct rfs_error *error)
{
    static const char *const wanted[] = { "mount", "server", "mount or server" };

    if (ctl->mountpoint)
        return socket_of_mount(ctl->mountpoint, found->path, error);
    found->seen = json_object();
    if (audience != RFS_FOR_SERVER)
        find_mounts(found);
    if (audience != RFS_FOR_MOUNT && found->count == 0)
        find_servers(found);
    json_decref(found->seen);
    if (found->count == 1)
        return 0;
    return rfs_fail(error, RFS_IPC, ENOENT,
                    "found %s rdmafs %s; say which with -s SOCKET or -m MOUNTPOINT",
                    found->count ? "more than one" : "no", wanted[audience]);
}

void rfs_ctl_find_all(void (*visit)(void *context, const char *path), void *context)
{
    struct candidates found = { .seen = json_object() };
    const char *path;
    json_t *value;

    find_mounts(&found);
    find_servers(&found);
    json_object_foreach (found.seen, path, value)
        visit(context, path);
    json_decref(found.seen);
}

int rfs_ctl_connect(struct rfs_ctl *ctl, enum rfs_audience audience, struct rfs_error *error)
{
    struct candidates found = { .count = 0 };
    int fd;

    if (ctl->replies)
        return 0;
    if (!ctl->socket_path && find_socket(ctl, audience, &found, error))
        return -error->code;
    fd = rfs_control_connect(ctl->socket_path ? ctl->socket_path : found.path, error);
    if (fd < 0)
        return fd;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = ctl->patience_seconds },
               sizeof(struct timeval));
    ctl->replies = fdopen(fd, "r");
    if (ctl->replies)
        return 0;
    close(fd);
    return rfs_fail_memory(error);
}

void rfs_ctl_disconnect(struct rfs_ctl *ctl)
{
    if (ctl->replies)
        (void)fclose(ctl->replies);
    ctl->replies = NULL;
}

void rfs_ctl_print(const struct rfs_ctl *ctl, const json_t *value)
{
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9) | (ctl->json ? JSON_COMPACT : JSON_INDENT(2)));
    putchar('\n');
}

/* A program that has closed the connection is an error to report, not a SIGPIPE. */
static bool send_line(int fd, const char *text)
{
    return send(fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text) &&
           send(fd, "\n", 1, MSG_NOSIGNAL) == 1;
}

static json_t *exchange(struct rfs_ctl *ctl, const json_t *request)
{
    char *text = json_dumps(request, JSON_COMPACT);
    bool sent = text && send_line(fileno(ctl->replies), text);
    char *line = NULL;
    size_t size = 0;
    json_t *reply =
        sent && getline(&line, &size, ctl->replies) > 0 ? json_loads(line, 0, NULL) : NULL;

    free(text);
    free(line);
    return reply;
}

json_t *rfs_ctl_ask(struct rfs_ctl *ctl, json_t *request, struct rfs_error *error)
{
    json_t *reply = exchange(ctl, request);
    const char *message =
        json_string_value(json_object_get(json_object_get(reply, "error"), "message"));

    json_decref(request);
    if (json_is_true(json_object_get(reply, "ok")))
        return reply;
    if (reply && ctl->json)
        rfs_ctl_print(ctl, reply);
    rfs_fail(error, RFS_IPC, EIO, "%s", message ? message : "the control socket gave no answer");
    json_decref(reply);
    return NULL;
}
