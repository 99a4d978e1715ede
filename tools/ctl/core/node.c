/* Names a file on a mount to that mount, whichever path or container it is seen through. */
#include "tools/ctl/core/ctl.h"

#include "common/text.h"
#include "common/units.h"
#include "fs/mount/setup/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>
#include <unistd.h>

static int add_node(json_t *request, const char *path, struct rfs_error *error)
{
    char control[PATH_MAX] = "";
    char digits[24] = "";
    uint64_t id;

    if (getxattr(path, RFS_ATTRIBUTE_CONTROL, control, sizeof(control) - 1) < 0 ||
        getxattr(path, RFS_ATTRIBUTE_NODE, digits, sizeof(digits) - 1) < 0 ||
        rfs_parse_count(digits, 10, &id))
        return rfs_fail(error, RFS_IO, EXDEV, "it is not on an rdmafs mount");
    rfs_json_set_count(request, "node", id);
    json_object_set_new(request, "control", rfs_path_json(control));
    return 0;
}

bool rfs_ctl_is_on_mount(const char *path)
{
    return getxattr(path, RFS_ATTRIBUTE_NODE, NULL, 0) >= 0;
}

json_t *rfs_ctl_ask_about(struct rfs_ctl *ctl, json_t *request, const char *path,
                          struct rfs_error *error)
{
    /* While this is open the kernel does not let the mount forget the node. */
    int fd = open(path, O_PATH | O_CLOEXEC);
    json_t *reply = NULL;

    if (fd < 0)
        rfs_fail_errno(error, RFS_IO, errno, "cannot find it");
    else if (add_node(request, path, error) == 0)
        reply = rfs_ctl_ask(ctl, json_incref(request), error);
    if (fd >= 0)
        close(fd);
    if (!reply)
        rfs_error_prefix(error, "%s", path);
    json_decref(request);
    return reply;
}

int rfs_ctl_connect_for(struct rfs_ctl *ctl, const char *path, struct rfs_error *error)
{
    if (!ctl->socket_path && !ctl->mountpoint && path && rfs_ctl_is_on_mount(path))
        ctl->mountpoint = path;
    return rfs_ctl_connect(ctl, RFS_FOR_MOUNT, error);
}
