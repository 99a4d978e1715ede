#include "common/access.h"

#include "common/clock.h"
#include "common/codec.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/nfs4.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#define POSIX_ACL_NAME "system.posix_acl_access"
#define NFS4_ACL_NAME "system.nfs4_acl"

/* `group` and `others` are three bits each. */
static mode_t keep_only(mode_t mode, unsigned group, unsigned others)
{
    return mode & (~(mode_t)(S_IRWXG | S_IRWXO) | group << 3 | others);
}

/* A named user may be in the owning group, or be one of the others. A named group's entry takes
 * nothing from the owning group, because any one of a user's groups may grant access. */
mode_t rfs_access_under_posix_acl(const struct stat *status, const uint8_t *acl, size_t size)
{
    struct rfs_decoder decoder = { .data = acl, .left = size };
    unsigned mask = status->st_mode >> 3 & S_IRWXO;
    unsigned group = S_IRWXO;
    unsigned others = S_IRWXO;
    bool known = rfs_get_u32(&decoder) == POSIX_ACL_XATTR_VERSION;

    while (decoder.left && !decoder.failed) {
        uint16_t tag = rfs_get_u16(&decoder);
        unsigned granted = rfs_get_u16(&decoder) & mask;
        bool is_named_user = rfs_get_u32(&decoder) != status->st_uid && tag == ACL_USER;

        if (is_named_user || tag == ACL_GROUP_OBJ)
            group &= granted;
        if (is_named_user || tag == ACL_GROUP)
            others &= granted;
    }
    return known && !decoder.failed ? keep_only(status->st_mode, group, others)
                                    : keep_only(status->st_mode, 0, 0);
}

static uint32_t get_xdr_number(struct rfs_decoder *decoder)
{
    return __builtin_bswap32(rfs_get_u32(decoder));
}

/* Of a long name only the start is kept, which is none of the special ones. */
static void get_xdr_name(struct rfs_decoder *decoder, char *name, size_t size)
{
    uint64_t length = get_xdr_number(decoder);

    memset(name, 0, size);
    for (uint64_t i = 0; i < rfs_divide_up(length, 4) * 4 && !decoder->failed; i++) {
        char character = (char)rfs_get_u8(decoder);

        if (i < length && i < size - 1)
            name[i] = character;
    }
}

/* The first entry that names a user and a permission decides. So a class keeps what is allowed to
 * all of it before it is denied to anyone who may be in it. */
mode_t rfs_access_under_nfs4_acl(mode_t mode, const uint8_t *acl, size_t size)
{
    struct rfs_decoder decoder = { .data = acl, .left = size };
    struct {
        unsigned allowed;
        unsigned denied;
    } group = { 0 }, others = { 0 };

    for (uint32_t left = get_xdr_number(&decoder); left > 0 && !decoder.failed; left--) {
        uint32_t type = get_xdr_number(&decoder);
        uint32_t flags = get_xdr_number(&decoder);
        uint32_t mask = get_xdr_number(&decoder);
        unsigned bits = (mask & NFS4_ACE_READ_DATA ? S_IROTH : 0U) |
                        (mask & NFS4_ACE_WRITE_DATA ? S_IWOTH : 0U) |
                        (mask & NFS4_ACE_EXECUTE ? S_IXOTH : 0U);
        char who[16];
        bool is_group;
        bool is_everyone;

        get_xdr_name(&decoder, who, sizeof(who));
        if (flags & NFS4_ACE_INHERIT_ONLY_ACE || strcmp(who, "OWNER@") == 0)
            continue;
        is_group = strcmp(who, "GROUP@") == 0;
        is_everyone = strcmp(who, "EVERYONE@") == 0;
        if (type == NFS4_ACE_ACCESS_DENIED_ACE_TYPE) {
            group.denied |= bits;
            others.denied |= is_group ? 0 : bits;
        } else if (type == NFS4_ACE_ACCESS_ALLOWED_ACE_TYPE) {
            group.allowed |= is_group || is_everyone ? bits & ~group.denied : 0;
            others.allowed |= is_everyone ? bits & ~others.denied : 0;
        }
    }
    return decoder.failed ? keep_only(mode, 0, 0) : keep_only(mode, group.allowed, others.allowed);
}

/* Returns 1 if there is such an ACL, 0 if not, or -errno. The size is asked for first, because the
 * kernel clears as much memory as the caller offers. */
static int apply(int fd, const char *name, struct stat *status)
{
    const struct rfs_descriptor_link link = rfs_descriptor_link(fd);
    ssize_t size = getxattr(link.path, name, NULL, 0);
    uint8_t *acl = size > 0 ? malloc(XATTR_SIZE_MAX) : NULL;
    int code;

    if (size > 0)
        size = acl ? getxattr(link.path, name, acl, XATTR_SIZE_MAX) : -1;
    code = size < 0 ? errno : 0;
    if (size > 0 && strcmp(name, POSIX_ACL_NAME) == 0)
        status->st_mode = rfs_access_under_posix_acl(status, acl, (size_t)size);
    else if (size > 0)
        status->st_mode = rfs_access_under_nfs4_acl(status->st_mode, acl, (size_t)size);
    free(acl);
    if (code == EACCES || code == EPERM) {
        status->st_mode = keep_only(status->st_mode, 0, 0);
        return 1;
    }
    return code == 0 || code == ENODATA || code == ENOTSUP ? size > 0 : -code;
}

static bool acl_could_narrow(const struct stat *status)
{
    return !S_ISLNK(status->st_mode) && status->st_mode & (S_IRWXG | S_IRWXO);
}

/* NFS has no block device. */
static bool may_be_on_nfs(const struct stat *status)
{
    return major(status->st_dev) == 0;
}

int rfs_access_apply_acl(int fd, struct stat *status)
{
    struct statx after;
    int result;

    if (!acl_could_narrow(status))
        return 0;
    result = apply(fd, POSIX_ACL_NAME, status);
    if (result == 0 && may_be_on_nfs(status))
        result = apply(fd, NFS4_ACL_NAME, status);
    if (result < 0)
        return result;
    /* If an ACL was removed after `status` was taken, the group's bits there are still its mask. */
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MODE, &after))
        return -errno;
    status->st_mode =
        keep_only(status->st_mode, after.stx_mode >> 3 & S_IRWXO, after.stx_mode & S_IRWXO);
    return 0;
}

/* Returns 0 or -errno. The way through /proc costs three times as much as getxattrat, but that
 * needs Linux 6.13, and a sandbox may refuse it. */
static int find_attribute(int directory_fd, const char *name, const char *attribute)
{
    static atomic_bool lacks_getxattrat;
    const uint64_t no_buffer[2] = { 0 };
    char path[sizeof(struct rfs_descriptor_link) + NAME_MAX + 1];

    if (!lacks_getxattrat) {
        if (syscall(RFS_SYS_GETXATTRAT, directory_fd, name, AT_SYMLINK_NOFOLLOW, attribute,
                    no_buffer, sizeof(no_buffer)) >= 0)
            return 0;
        if (errno != ENOSYS && errno != EPERM)
            return -errno;
        lacks_getxattrat = true;
    }
    rfs_text_format(path, sizeof(path), "/proc/self/fd/%d/%s", directory_fd, name);
    return lgetxattr(path, attribute, NULL, 0) >= 0 ? 0 : -errno;
}

bool rfs_access_entry_has_no_acl(int directory_fd, const char *name, const struct stat *status,
                                 unsigned *unsupported)
{
    static const char *const kinds[] = { POSIX_ACL_NAME, NFS4_ACL_NAME };
    unsigned wanted = (may_be_on_nfs(status) ? 3U : 1U) & ~*unsupported;
    struct stat after;

    if (!wanted || !acl_could_narrow(status))
        return true;
    for (unsigned i = 0; i < RFS_COUNT_OF(kinds); i++) {
        int result = wanted >> i & 1 ? find_attribute(directory_fd, name, kinds[i]) : -ENODATA;

        if (result == -ENOTSUP)
            *unsupported |= 1U << i;
        else if (result != -ENODATA)
            return false;
    }
    /* The name may have gone to another file, or the file lost an ACL, since `status` was taken. */
    return fstatat(directory_fd, name, &after, AT_SYMLINK_NOFOLLOW) == 0 &&
           after.st_ino == status->st_ino && after.st_mode == status->st_mode &&
           rfs_same_time(&after.st_ctim, &status->st_ctim);
}

void rfs_access_confine(struct stat *status, const struct stat *directory)
{
    bool group_may = directory->st_mode & S_IXGRP;
    bool others_may = directory->st_mode & S_IXOTH;

    if (group_may && others_may)
        return;
    /* Whether another owner may search it is not known, so the directory's owner takes its place,
     * with what everybody has. */
    if (status->st_uid != directory->st_uid) {
        status->st_mode &= ~(mode_t)S_IRWXU | (status->st_mode >> 3 & status->st_mode & S_IRWXO)
                                                  << 6;
        status->st_uid = directory->st_uid;
    }
    if (status->st_gid != directory->st_gid) {
        status->st_mode = rfs_access_for_another_group(status->st_mode);
        status->st_gid = directory->st_gid;
    }
    status->st_mode = keep_only(status->st_mode, group_may ? S_IRWXO : 0, others_may ? S_IRWXO : 0);
}
