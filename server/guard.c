#include "server/guard.h"

#include "common/checksum.h"
#include "common/clock.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <time.h>
#include <unistd.h>

#define SETTLE_US (2 * RFS_SECOND)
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
    char link[40];
    char path[PATH_MAX];
    ssize_t length;
    struct rfs_hash place;

    if (fstat(fd, &glance->status))
        return -errno;
    rfs_text_format(link, sizeof(link), "/proc/self/fd/%d", fd);
    length = readlink(link, path, sizeof(path));
    place = rfs_hash_of(path, length > 0 ? (size_t)length : 0);
    glance->place = rfs_hash_key(&place);
    glance->leased = fcntl(fd, F_GETLEASE) == F_RDLCK;
    return 0;
}

int rfs_guard_start(struct rfs_guard *guard, int fd)
{
    const struct stat *status = &guard->baseline.status;
    bool leased;
    int result = rfs_glance_take(fd, &guard->baseline);

    if (result)
        return result;
    usleep((useconds_t)wait_since_change_us(status, status->st_ctim.tv_nsec ? FINE_TICK_US
                                                                            : COARSE_TICK_US));
    /* Without an owner, the signal would be addressed to this thread. */
    fcntl(fd, F_SETOWN, getpid());
    leased = fcntl(fd, F_SETLEASE, F_RDLCK) == 0;

    /* On ext4, tmpfs and btrfs this takes the inode's lock, and so waits out a write() that has
     * already moved the timestamps and is still moving bytes. */
    if (!leased)
        lseek(fd, 0, SEEK_DATA);
    guard->baseline.leased = leased;
    guard->settled_us = rfs_now_us() + wait_since_change_us(status, SETTLE_US);
    return 0;
}

static bool same_content_marks(const struct stat *a, const struct stat *b)
{
    return a->st_size == b->st_size && compare_times(&a->st_mtim, &b->st_mtim) == 0;
}

static bool metadata_differs(const struct rfs_glance *a, const struct rfs_glance *b)
{
    return a->status.st_nlink != b->status.st_nlink || a->status.st_mode != b->status.st_mode ||
           a->status.st_uid != b->status.st_uid || a->status.st_gid != b->status.st_gid ||
           a->place != b->place;
}

bool rfs_guard_accepts(struct rfs_guard *guard, const struct rfs_glance *glance)
{
    struct rfs_glance *baseline = &guard->baseline;

    if (!same_content_marks(&baseline->status, &glance->status))
        return false;
    /* Glances are judged out of order, so one may be older than the baseline. */
    if (compare_times(&glance->status.st_ctim, &baseline->status.st_ctim) <= 0)
        return true;
    if (!glance->leased && (guard->writer_seen || !metadata_differs(baseline, glance)))
        return false;
    baseline->status = glance->status;
    baseline->place = glance->place;
    return true;
}

bool rfs_guard_trusts(const struct rfs_guard *guard, uint64_t read_at_us)
{
    return guard->baseline.leased || read_at_us >= guard->settled_us;
}

void rfs_guard_yield(struct rfs_guard *guard, int fd)
{
    struct rfs_glance last;
    bool glanced;

    if (!guard->baseline.leased || fcntl(fd, F_GETLEASE) == F_RDLCK)
        return;
    glanced = rfs_glance_take(fd, &last) == 0;
    /* Unlocking fails if the kernel ran out of patience and let the writer in already. */
    last.leased = fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
    guard->baseline.leased = false;
    guard->writer_seen = true;
    if (glanced)
        rfs_guard_accepts(guard, &last);
}
