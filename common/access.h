/* Modes that let in nobody whom a file's source shuts out, for where only an owner, a group and a
 * mode can be given. An owner's bits are left alone by an ACL, since the owner may change it. */
#ifndef RFS_COMMON_ACCESS_H
#define RFS_COMMON_ACCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Older headers lack it. Calls this new are the same distance apart on every architecture. */
#define RFS_SYS_GETXATTRAT (SYS_openat2 + 27)

/* Narrows the mode in `status`, which is that of the descriptor, by the file's POSIX or NFSv4 ACL.
 * An O_PATH descriptor will do. Blocks. Returns 0 or -errno. */
int rfs_access_apply_acl(int fd, struct stat *status);

/* The cheaper question for the many entries of one directory, of which `status` is one's. True if
 * no ACL narrows that mode; if false, rfs_access_apply_acl decides. Blocks.
 *
 * `unsupported` starts as 0, and remembers the kinds of ACL that the filesystem lacks. */
bool rfs_access_entry_has_no_acl(int directory_fd, const char *name, const struct stat *status,
                                 unsigned *unsupported);

/* These two take an extended attribute's value. One that is malformed admits only the owner. */
mode_t rfs_access_under_posix_acl(const struct stat *status, const uint8_t *acl, size_t size);
mode_t rfs_access_under_nfs4_acl(mode_t mode, const uint8_t *acl, size_t size);

/* Narrows `status` to those who may search `directory`. Unless everybody may, it gets the
 * directory's owner and group. */
void rfs_access_confine(struct stat *status, const struct stat *directory);

/* The mode for a copy that has another group: any user may be in either group, or in neither. */
static inline mode_t rfs_access_for_another_group(mode_t mode)
{
    mode_t both = mode >> 3 & mode & S_IRWXO;

    return (mode & ~(mode_t)(S_IRWXG | S_IRWXO)) | both << 3 | both;
}

#endif
