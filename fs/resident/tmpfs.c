#include "fs/resident/tmpfs.h"

#include "common/process.h"
#include "common/text.h"
#include "common/units.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define HUGE_PAGE_POLICY "/sys/kernel/mm/transparent_hugepage/shmem_enabled"

static struct rfs_unit_text decimal(uint64_t number)
{
    struct rfs_unit_text out;

    rfs_text_format(out.text, sizeof(out.text), "%" PRIu64, number);
    return out;
}

int rfs_tmpfs_check_huge_pages(struct rfs_error *error)
{
    char policy[128];

    if (rfs_read_small_file(HUGE_PAGE_POLICY, policy, sizeof(policy)) > 0 &&
        strstr(policy, "[deny]"))
        return rfs_fail(error, RFS_RESOURCE, ENOTSUP,
                        "this machine denies huge pages to every tmpfs: write 'never' in place of "
                        "'deny' to " HUGE_PAGE_POLICY);
    if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
        return rfs_fail(error, RFS_RESOURCE, ENOTSUP,
                        "huge pages are turned off for this process: start it without "
                        "PR_SET_THP_DISABLE");
    return 0;
}

static int set_option(int context, const char *name, const char *value)
{
    return fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, name, value, 0);
}

/* To the kernel, a size of 0 would mean no limit. */
static int set_size(int context, uint64_t size)
{
    return set_option(context, "size", decimal(rfs_max(size, 1)).text);
}

int rfs_tmpfs_create(uint64_t size, struct rfs_error *error)
{
    int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    int tmpfs = -1;

    /* Unlike "always", this gives no whole huge page to the last bytes of a file. */
    if (context >= 0 && set_option(context, "huge", "within_size")) {
        close(context);
        return rfs_fail(error, RFS_RESOURCE, ENOTSUP,
                        "the kernel has no huge pages for a tmpfs: that takes "
                        "CONFIG_TRANSPARENT_HUGEPAGE");
    }
    if (context >= 0) {
        /* A kernel without NUMA refuses the first, and then has no need of it. The second keeps
         * huge pages from being split and swapped out under a reader. */
        set_option(context, "mpol", "interleave");
        set_option(context, "noswap", NULL);
        if (set_size(context, size) == 0 && set_option(context, "mode", "0700") == 0 &&
            fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
            tmpfs = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOATIME);
    }
    if (tmpfs < 0)
        tmpfs = rfs_fail(error, RFS_RESOURCE, errno,
                         "a tmpfs cannot be made (%m): allow the mount the system calls fsopen, "
                         "fsconfig and fsmount");
    if (context >= 0)
        close(context);
    return tmpfs;
}

bool rfs_tmpfs_resize(int tmpfs, uint64_t size)
{
    int context = fspick(tmpfs, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC);
    bool resized = context >= 0 && set_size(context, size) == 0 &&
                   fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) == 0;

    if (context >= 0)
        close(context);
    return resized;
}

uint64_t rfs_tmpfs_used(int tmpfs)
{
    struct statvfs space;

    return fstatvfs(tmpfs, &space) ? 0 : (space.f_blocks - space.f_bfree) * space.f_frsize;
}

int rfs_tmpfs_create_file(int tmpfs, uint64_t size)
{
    int fd = openat(tmpfs, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    int result;

    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0)
        return fd;
    result = -errno;
    if (fd >= 0)
        close(fd);
    return result;
}

int rfs_tmpfs_open(int tmpfs, uint64_t id)
{
    int fd = openat(tmpfs, decimal(id).text, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int rfs_tmpfs_link(int tmpfs, int fd, uint64_t id)
{
    return linkat(AT_FDCWD, rfs_descriptor_link(fd).path, tmpfs, decimal(id).text,
                  AT_SYMLINK_FOLLOW)
               ? -errno
               : 0;
}

void rfs_tmpfs_unlink(int tmpfs, uint64_t id)
{
    unlinkat(tmpfs, decimal(id).text, 0);
}

void rfs_tmpfs_list(int tmpfs, void (*visit)(void *context, uint64_t id), void *context)
{
    DIR *directory = opendir(rfs_descriptor_link(tmpfs).path);
    const struct dirent *entry;
    uint64_t id;

    while (directory && (entry = readdir(directory))) {
        if (rfs_parse_count(entry->d_name, 10, &id) == 0)
            visit(context, id);
    }
    if (directory)
        closedir(directory);
}

/* The kernel grants a write lease only to a file's sole open, and a mapping counts as an open. */
bool rfs_tmpfs_is_in_use(int fd)
{
    /* An open during the lease would signal us. By default this signal is ignored. */
    fcntl(fd, F_SETSIG, SIGURG);
    if (fcntl(fd, F_SETLEASE, F_WRLCK))
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}
