#include "csi/mount_table.h"

#include "common/text.h"
#include "csi/record.h"
#include "fs/mount/setup/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MOVE_MOUNT_BENEATH
#define MOVE_MOUNT_BENEATH 0x200
#endif

#define TABLE "/proc/self/mountinfo"
#define DETACH (MNT_DETACH | UMOUNT_NOFOLLOW)

/* Cuts the next field off a line, and turns each \ooo in it into its byte. */
static char *take_field(char **line)
{
    char *field = *line ? strsep(line, " \n") : NULL;
    char *out = field;

    for (const char *at = field; at && *at; at++) {
        if (*at == '\\' && strspn(at + 1, "01234567") >= 3) {
            *out++ = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
            at += 3;
        } else {
            *out++ = *at;
        }
    }
    if (out)
        *out = '\0';
    return field;
}

const char *rfs_csi_mount_parse(char *line, struct rfs_csi_mount *mount)
{
    enum { ID, PARENT, DEVICE, ROOT, POINT, FIXED_FIELDS };
    char *fields[FIXED_FIELDS];
    const char *type;

    for (size_t i = 0; i < FIXED_FIELDS; i++)
        fields[i] = take_field(&line);
    while (line && strcmp(take_field(&line), "-") != 0)
        continue;
    type = take_field(&line);
    if (!type)
        return NULL;
    mount->found = true;
    mount->is_rdmafs = strcmp(type, RFS_FILESYSTEM_TYPE) == 0;
    rfs_text_format(mount->device, sizeof(mount->device), "%s", fields[DEVICE]);
    return fields[POINT];
}

/* Visits each mount, the lower ones first, until a visit fails. */
static int read_table(int (*visit)(void *context, const char *point,
                                   const struct rfs_csi_mount *mount, struct rfs_error *error),
                      void *context, struct rfs_error *error)
{
    FILE *table = fopen(TABLE, "re");
    char *line = NULL;
    size_t size = 0;
    int result = 0;

    if (!table)
        return rfs_fail_errno(error, RFS_INTERNAL, errno, "cannot open " TABLE);
    while (result == 0 && getline(&line, &size, table) > 0) {
        struct rfs_csi_mount mount;
        const char *point = rfs_csi_mount_parse(line, &mount);

        if (point)
            result = visit(context, point, &mount, error);
    }
    if (result == 0 && !feof(table))
        result = rfs_fail_errno(error, RFS_INTERNAL, errno, "cannot read " TABLE);
    free(line);
    (void)fclose(table);
    return result;
}

/* Spells a path as the table does. Looking at its last component could ask a mount that hangs. */
static int resolve_parent(const char *path, char *point)
{
    const char *name = strrchr(path, '/');
    char parent[PATH_MAX];
    char real[PATH_MAX];

    rfs_text_format(parent, sizeof(parent), "%.*s/", (int)(name - path), path);
    if (!realpath(parent, real))
        return -errno;
    return rfs_text_format(point, PATH_MAX, "%s%s", real[1] ? real : "", name) ? 0 : -ENAMETOOLONG;
}

struct search {
    char point[PATH_MAX];
    struct rfs_csi_mount *mount;
};

static int match_point(void *context, const char *point, const struct rfs_csi_mount *mount,
                       struct rfs_error *error)
{
    struct search *search = context;

    (void)error;
    if (strcmp(point, search->point) == 0)
        *search->mount = *mount;
    return 0;
}

int rfs_csi_mount_find(const char *path, struct rfs_csi_mount *mount, struct rfs_error *error)
{
    struct search search = { .mount = mount };
    int result = resolve_parent(path, search.point);

    *mount = (struct rfs_csi_mount){ .found = false };
    if (result == -ENOENT || result == -ENOTDIR)
        return 0;
    if (result)
        return rfs_fail_errno(error, RFS_INTERNAL, -result, "cannot resolve %s", path);
    return read_table(match_point, &search, error);
}

static int refuse_id(void *id, const char *point, const struct rfs_csi_mount *mount,
                     struct rfs_error *error)
{
    char recorded[PATH_MAX];

    if (!mount->is_rdmafs)
        return 0;
    if (rfs_csi_record_read_id(point, recorded, error))
        return -error->code;
    if (strcmp(recorded, id) != 0)
        return 0;
    return rfs_fail(error, RFS_REQUEST, ENOTSUP,
                    "the volume is already published on this node, and its access mode allows no "
                    "second target: use ReadOnlyMany");
}

int rfs_csi_check_unpublished(const char *id, struct rfs_error *error)
{
    return read_table(refuse_id, (void *)id, error);
}

/* Returns 0, or -1 with errno set. A mount that goes beneath the old one never lets the empty
 * directory show, but that needs Linux 6.5. */
static int attach(int tree, const char *target, bool replaces)
{
    if (replaces &&
        move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_BENEATH) == 0)
        return umount2(target, DETACH);
    if (replaces && umount2(target, DETACH))
        return -1;
    return move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH);
}

int rfs_csi_bind(int directory, const char *target, bool noexec, bool replaces,
                 struct rfs_error *error)
{
    /* Private, so that what is later mounted in the volume shows in no other. */
    struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
                                                 MOUNT_ATTR_NODEV |
                                                 (noexec ? MOUNT_ATTR_NOEXEC : 0),
                                     .propagation = MS_PRIVATE };
    struct rfs_csi_mount present;
    int result = 0;
    int tree;

    if (rfs_csi_mount_find(target, &present, error))
        return -error->code;
    if (present.found && !(replaces && present.is_rdmafs))
        return rfs_fail(error, RFS_REQUEST, EINPROGRESS, "someone else has just mounted %s",
                        target);
    if (!present.found && mkdir(target, 0700) && errno != EEXIST)
        return rfs_fail_errno(error, RFS_INTERNAL, errno, "cannot make %s", target);
    tree = open_tree(directory, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) ||
        attach(tree, target, present.found)) {
        result = rfs_fail_errno(error, RFS_INTERNAL, errno,
                                "cannot mount %s (the driver needs CAP_SYS_ADMIN and Linux 5.12)",
                                target);
        rmdir(target);
    }
    if (tree >= 0)
        close(tree);
    return result;
}

int rfs_csi_unbind(const char *id, const char *target, struct rfs_error *error)
{
    struct rfs_csi_mount present;
    char recorded[PATH_MAX];

    if (rfs_csi_record_read_id(target, recorded, error))
        return -error->code;
    for (;;) {
        if (rfs_csi_mount_find(target, &present, error))
            return -error->code;
        if (!present.found)
            break;
        if (!present.is_rdmafs)
            return rfs_fail(error, RFS_REQUEST, ENOENT,
                            "what is mounted on %s is no volume of rdmafs", target);
        if (*recorded && strcmp(recorded, id) != 0)
            return rfs_fail(error, RFS_REQUEST, ENOENT, "another volume is published at %s",
                            target);
        if (umount2(target, DETACH))
            return rfs_fail_errno(error, RFS_INTERNAL, errno, "cannot unmount %s", target);
    }
    if (rmdir(target) && errno != ENOENT)
        return rfs_fail_errno(error, RFS_INTERNAL, errno, "cannot remove %s", target);
    return rfs_csi_record_remove(target, error);
}
