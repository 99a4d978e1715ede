#include "server/backend/change_detector.h"

#include "common/checksum.h"
#include "common/clock.h"
#include "common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define SETTLE_US (2 * RFS_SECOND)
/* Long enough for a writer that got EWOULDBLOCK to try again. */
#define RENEW_AFTER_US RFS_SECOND
#define ZFS_MAGIC 0x2fc12fc1
/* Two changes within one tick of the filesystem's clock leave the same timestamps. */
#define FINE_TICK_US (12 * RFS_MILLISECOND)
#define COARSE_TICK_US (RFS_SECOND + FINE_TICK_US)

static int compare_times(const struct timespec *a, const struct timespec *b)
{
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? -1 : 1;
    return (a->tv_nsec > b->tv_nsec) - (a->tv_nsec < b->tv_nsec);
}

/* How much of `wanted_us` is still to pass since the last change. */
static uint64_t wait_since_change_us(const struct stat *status, uint64_t wanted_us)
{
    struct timespec now;
    double age_us;

    clock_gettime(CLOCK_REALTIME, &now);
    age_us = ((double)now.tv_sec - (double)status->st_ctim.tv_sec) * 1e6 +
             (double)(now.tv_nsec - status->st_ctim.tv_nsec) / 1e3;
    if (age_us >= (double)wanted_us)
        return 0;
    return age_us > 0 ? wanted_us - (uint64_t)age_us : wanted_us;
}

int rfs_glance_take(int fd, struct rfs_glance *glance)
{
    char path[PATH_MAX];
    ssize_t length;
    struct rfs_hash place;
    struct statx refreshed;

    /* A network filesystem would otherwise answer from attributes that are up to a minute old. */
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &refreshed) ||
        fstat(fd, &glance->status))
        return -errno;
    length = readlink(rfs_descriptor_link(fd).path, path, sizeof(path));
    place = rfs_hash_of(path, length > 0 ? (size_t)length : 0);
    glance->place = rfs_hash_key(&place);
    glance->leased = fcntl(fd, F_GETLEASE) == F_RDLCK;
    return 0;
}

/* Elsewhere a lease may be granted, and yet know nothing of other machines' writers. */
static bool is_on_local_filesystem(int fd)
{
    static const unsigned long local[] = { EXT4_SUPER_MAGIC,     XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                           F2FS_SUPER_MAGIC,     TMPFS_MAGIC,     ZFS_MAGIC,
                                           OVERLAYFS_SUPER_MAGIC };
    struct statfs filesystem;

    if (fstatfs(fd, &filesystem))
        return false;
    for (size_t i = 0; i < RFS_COUNT_OF(local); i++) {
        if ((unsigned long)filesystem.f_type == local[i])
            return true;
    }
    return false;
}

static int take_lease(int fd)
{
    /* Without an owner, the signal would be addressed to this thread. */
    fcntl(fd, F_SETOWN, getpid());
    return fcntl(fd, F_SETLEASE, F_RDLCK) ? -errno : 0;
}

int rfs_guard_start(struct rfs_guard *guard, int fd)
{
    const struct stat *status = &guard->baseline.status;
    int result = rfs_glance_take(fd, &guard->baseline);

    if (result)
        return result;
    /* The lease comes first, so that it holds back a writer that arrives during the wait. */
    result = is_on_local_filesystem(fd) ? take_lease(fd) : -ENOLCK;
    guard->baseline.leased = result == 0;
    guard->leasable = result == 0 || result == -EAGAIN;
    usleep((useconds_t)wait_since_change_us(status, status->st_ctim.tv_nsec ? FINE_TICK_US
                                                                            : COARSE_TICK_US));
    /* On ext4, tmpfs and btrfs this takes the inode's lock, and so waits out a write() that has
     * already moved the timestamps and is still moving bytes. */
    if (result)
        lseek(fd, 0, SEEK_DATA);
    guard->trusted_from_us =
        guard->leasable ? 0 : rfs_now_us() + wait_since_change_us(status, SETTLE_US);
    return 0;
}

static bool same_content_marks(const struct stat *a, const struct stat *b)
{
    return a->st_size == b->st_size && compare_times(&a->st_mtim, &b->st_mtim) == 0;
}

/* A file that has lost its name cannot be opened again to compare it, so it is believed. */
static bool has_lost_its_name(const struct rfs_glance *before, const struct rfs_glance *now)
{
    return now->status.st_nlink < before->status.st_nlink || now->place != before->place;
}

enum rfs_verdict rfs_guard_judge(struct rfs_guard *guard, const struct rfs_glance *glance)
{
    struct rfs_glance *baseline = &guard->baseline;
    int order = compare_times(&glance->status.st_ctim, &baseline->status.st_ctim);

    if (!same_content_marks(&baseline->status, &glance->status))
        return RFS_CHANGED;
    /* Glances are judged out of order, so one may be older than the baseline. */
    if (order < 0)
        return RFS_UNCHANGED;
    if (order > 0 && !glance->leased && !has_lost_its_name(baseline, glance))
        return guard->leasable && !baseline->leased ? RFS_CHANGED : RFS_UNSURE;
    baseline->status = glance->status;
    baseline->place = glance->place;
    return RFS_UNCHANGED;
}

bool rfs_guard_trusts(const struct rfs_guard *guard, uint64_t read_at_us)
{
    return guard->leasable == guard->baseline.leased && read_at_us >= guard->trusted_from_us;
}

void rfs_guard_yield(struct rfs_guard *guard, int fd)
{
    struct rfs_glance last = { 0 };
    bool glanced;

    if (!guard->baseline.leased || fcntl(fd, F_GETLEASE) == F_RDLCK)
        return;
    glanced = rfs_glance_take(fd, &last) == 0;
    /* Unlocking fails if the kernel ran out of patience and let the writer in already. */
    last.leased = fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
    guard->baseline.leased = false;
    guard->renew_at_us = rfs_now_us() + RENEW_AFTER_US;
    if (glanced)
        rfs_guard_judge(guard, &last);
}

void rfs_guard_renew(struct rfs_guard *guard, int fd)
{
    struct stat status;

    if (!guard->leasable || guard->baseline.leased || rfs_now_us() < guard->renew_at_us)
        return;
    /* A refusal earns no pause: what was read under the writer is served until this succeeds. */
    if (take_lease(fd))
        return;
    guard->renew_at_us = rfs_now_us() + RENEW_AFTER_US;
    guard->baseline.leased = fstat(fd, &status) == 0 &&
                             compare_times(&status.st_ctim, &guard->baseline.status.st_ctim) == 0;
    guard->trusted_from_us = rfs_now_us();
    if (!guard->baseline.leased)
        fcntl(fd, F_SETLEASE, F_UNLCK);
}
