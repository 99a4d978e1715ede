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

int rfs_compare_times(const struct timespec *a, const struct timespec *b)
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

int rfs_stat_snapshot_take(int fd, struct rfs_stat_snapshot *snapshot)
{
    char path[PATH_MAX];
    ssize_t length;
    struct rfs_hash hash;
    struct statx refreshed;

    /* A network filesystem would otherwise answer from attributes that are up to a minute old. */
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &refreshed) ||
        fstat(fd, &snapshot->status))
        return -errno;
    length = readlink(rfs_descriptor_link(fd).path, path, sizeof(path));
    hash = rfs_hash_of(path, length > 0 ? (size_t)length : 0);
    snapshot->path_hash = rfs_hash_key(&hash);
    snapshot->leased = fcntl(fd, F_GETLEASE) == F_RDLCK;
    return 0;
}

bool rfs_filesystem_is_local(uint32_t type)
{
    static const uint32_t local[] = { EXT4_SUPER_MAGIC,     XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                      F2FS_SUPER_MAGIC,     TMPFS_MAGIC,     ZFS_MAGIC,
                                      OVERLAYFS_SUPER_MAGIC };

    for (size_t i = 0; i < RFS_COUNT_OF(local); i++) {
        if (type == local[i])
            return true;
    }
    return false;
}

static bool still_has_ctime(int fd, const struct stat *before)
{
    struct stat status;

    return fstat(fd, &status) == 0 && rfs_compare_times(&status.st_ctim, &before->st_ctim) == 0;
}

static int set_file_lease(int fd)
{
    /* Without an owner, the signal would be addressed to this thread. */
    fcntl(fd, F_SETOWN, getpid());
    return fcntl(fd, F_SETLEASE, F_RDLCK) ? -errno : 0;
}

int rfs_change_detector_start(struct rfs_change_detector *detector, int fd)
{
    const struct stat *status = &detector->baseline.status;
    int result = rfs_stat_snapshot_take(fd, &detector->baseline);
    struct statfs filesystem;

    if (result)
        return result;
    detector->filesystem = fstatfs(fd, &filesystem) ? 0 : (uint32_t)filesystem.f_type;
    /* The lease comes first, so that it holds back a writer that arrives during the wait. On other
     * filesystems one may be granted, and yet know nothing of other machines' writers. */
    result = rfs_filesystem_is_local(detector->filesystem) ? set_file_lease(fd) : -ENOLCK;
    detector->baseline.leased = result == 0;
    detector->leased_throughout = result == 0 && still_has_ctime(fd, status);
    detector->leasable = result == 0 || result == -EAGAIN;
    usleep((useconds_t)wait_since_change_us(status, status->st_ctim.tv_nsec ? FINE_TICK_US
                                                                            : COARSE_TICK_US));
    /* On ext4, tmpfs and btrfs this takes the inode's lock, and so waits out a write() that has
     * already moved the timestamps and is still moving bytes. */
    if (result)
        lseek(fd, 0, SEEK_DATA);
    detector->trusted_from_us =
        detector->leasable ? 0 : rfs_now_us() + wait_since_change_us(status, SETTLE_US);
    return 0;
}

static bool same_size_and_mtime(const struct stat *a, const struct stat *b)
{
    return a->st_size == b->st_size && rfs_compare_times(&a->st_mtim, &b->st_mtim) == 0;
}

/* A file that has lost its name cannot be opened again to compare it, so it counts as unchanged. */
static bool has_lost_its_name(const struct rfs_stat_snapshot *before,
                              const struct rfs_stat_snapshot *now)
{
    return now->status.st_nlink < before->status.st_nlink || now->path_hash != before->path_hash;
}

enum rfs_verdict rfs_change_detector_check(struct rfs_change_detector *detector,
                                           const struct rfs_stat_snapshot *snapshot)
{
    struct rfs_stat_snapshot *baseline = &detector->baseline;
    int order = rfs_compare_times(&snapshot->status.st_ctim, &baseline->status.st_ctim);

    if (!same_size_and_mtime(&baseline->status, &snapshot->status))
        return RFS_CHANGED;
    /* Snapshots are checked out of order, so one may be older than the baseline. */
    if (order < 0)
        return RFS_UNCHANGED;
    if (order > 0 && !snapshot->leased && !has_lost_its_name(baseline, snapshot))
        return detector->leasable && !baseline->leased ? RFS_CHANGED : RFS_UNSURE;
    baseline->status = snapshot->status;
    baseline->path_hash = snapshot->path_hash;
    return RFS_UNCHANGED;
}

bool rfs_change_detector_trusts(const struct rfs_change_detector *detector, uint64_t read_at_us)
{
    return detector->leasable == detector->baseline.leased &&
           read_at_us >= detector->trusted_from_us;
}

bool rfs_change_detector_rules_out_writers(const struct rfs_change_detector *detector, int fd)
{
    return detector->leased_throughout && fcntl(fd, F_GETLEASE) == F_RDLCK;
}

void rfs_change_detector_yield(struct rfs_change_detector *detector, int fd)
{
    struct rfs_stat_snapshot last = { 0 };
    bool have_snapshot;

    if (!detector->baseline.leased || fcntl(fd, F_GETLEASE) == F_RDLCK)
        return;
    have_snapshot = rfs_stat_snapshot_take(fd, &last) == 0;
    /* Unlocking fails if the kernel has timed the lease out and let the writer in already. */
    last.leased = fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
    detector->baseline.leased = false;
    detector->leased_throughout = false;
    detector->renew_at_us = rfs_now_us() + RENEW_AFTER_US;
    if (have_snapshot)
        rfs_change_detector_check(detector, &last);
}

void rfs_change_detector_renew(struct rfs_change_detector *detector, int fd)
{
    if (!detector->leasable || detector->baseline.leased || rfs_now_us() < detector->renew_at_us)
        return;
    /* After a refusal we try again at the next call, without a delay, because what was read while
     * the writer had the file is served until this succeeds. */
    if (set_file_lease(fd))
        return;
    detector->renew_at_us = rfs_now_us() + RENEW_AFTER_US;
    detector->baseline.leased = still_has_ctime(fd, &detector->baseline.status);
    detector->trusted_from_us = rfs_now_us();
    if (!detector->baseline.leased)
        fcntl(fd, F_SETLEASE, F_UNLCK);
}
