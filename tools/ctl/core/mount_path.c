#include "tools/ctl/core/mount_path.h"

#include "common/text.h"
#include "fs/mount/setup/attributes.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/xattr.h>

/* The control socket tells mounts apart. It is empty for a path that is on none. */
static void read_control(const char *path, char *control)
{
    ssize_t length = getxattr(path, RFS_ATTRIBUTE_CONTROL, control, PATH_MAX - 1);

    control[length < 0 ? 0 : length] = '\0';
}

static bool goes_up(const char *path)
{
    for (const char *at = path; (at = strstr(at, "..")); at += 2) {
        if ((at == path || at[-1] == '/') && (at[2] == '/' || at[2] == '\0'))
            return true;
    }
    return false;
}

const char *rfs_ctl_find_entrance(const char *path, char *entrance)
{
    const char *rest = path + strspn(path, "/");
    char wanted[PATH_MAX];
    char control[PATH_MAX];

    if (!*path)
        return NULL;
    read_control(path, wanted);
    for (;; rest += strcspn(rest, "/"), rest += strspn(rest, "/")) {
        int length = (int)(rest - path);

        if (!rfs_text_format(entrance, PATH_MAX, "%.*s%s", length, path, length ? "" : "."))
            return NULL;
        read_control(entrance, control);
        if (*control && (!*wanted || strcmp(control, wanted) == 0) && !goes_up(rest))
            return rest;
        if (!*rest)
            return NULL;
    }
}

/* Appends the components of `rest` other than ".". Returns whether they fit. */
static bool append(char *name, const char *rest)
{
    while (*rest) {
        size_t length = strcspn(rest, "/");
        size_t used = strcmp(name, "/") == 0 ? 0 : strlen(name);

        if ((length != 1 || *rest != '.') &&
            !rfs_text_format(name + used, PATH_MAX - used, "/%.*s", (int)length, rest))
            return false;
        rest += length + strspn(rest + length, "/");
    }
    return true;
}

int rfs_ctl_name_on_mount(struct rfs_ctl *ctl, const char *path, char *name,
                          struct rfs_error *error)
{
    char entrance[PATH_MAX];
    const char *rest = rfs_ctl_find_entrance(path, entrance);
    json_t *reply;
    bool known;

    *name = '\0';
    if (!rest)
        return 0;
    reply = rfs_ctl_ask_about(ctl, json_pack("{s:s}", "cmd", "cache_claim"), entrance, error);
    if (!reply)
        return -error->code;
    known = rfs_json_get_path(reply, "path", name);
    json_decref(reply);
    if (known && !append(name, rest))
        return rfs_fail_errno(error, RFS_IO, ENAMETOOLONG, "%s", path);
    return 0;
}
