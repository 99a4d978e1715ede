/* Notices that the cache's disk hangs or crawls, and when that is over.
 *
 * Reads and changes are judged apart, because a frozen filesystem still gives what it has. Reads
 * count as stalled until a probe, which repeats the slow read, is quick. Changes count as stalled
 * while one is overdue.
 *
 * Each kind has a clock that advances only while its oldest call is seen to wait for the disk. So
 * a process that is paused, or short of processors, does not blame the disk.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CACHE_DISK_HEALTH_H
#define RFS_FS_CACHE_DISK_HEALTH_H

#include "common/event/workqueue.h"
#include "fs/cache/disk/files.h"

enum rfs_disk_call_kind { RFS_DISK_READ, RFS_DISK_CHANGE, RFS_DISK_CALL_KINDS };

/* Work that waits for the disk. */
struct rfs_disk_call {
    enum rfs_disk_call_kind kind;
    /* What a read reads, and the work item that does it. The files are closed. */
    const struct rfs_work *work;
    struct rfs_cache_files files;
    uint64_t extent;
    uint32_t blocks;

    uint64_t started_us; /* by its kind's clock; these two are private */
    struct rfs_list in_health;
};

struct rfs_disk_health {
    struct rfs_loop *loop;
    const char *path;
    struct rfs_workqueue *threads; /* for probes; the owner makes it NULL to end them */
    bool stalled[RFS_DISK_CALL_KINDS];
    uint64_t stalls;

    /* The rest is private. */
    struct rfs_list calls[RFS_DISK_CALL_KINDS]; /* the oldest first */
    uint64_t clocks_us[RFS_DISK_CALL_KINDS];
    uint64_t ended_us[RFS_DISK_CALL_KINDS]; /* by those clocks */
    uint64_t checked_us;
    struct rfs_timer timer;
    struct rfs_disk_call probe;
    struct rfs_work probe_work;
    uint64_t probe_due_us;
    uint64_t quiet_until_us;
    bool announced; /* the log says that the disk is stalled */
};

void rfs_disk_health_init(struct rfs_disk_health *health, struct rfs_loop *loop, const char *path,
                          struct rfs_workqueue *threads);
/* No call may be under way. */
void rfs_disk_health_finish(struct rfs_disk_health *health);

void rfs_disk_call_begin(struct rfs_disk_health *health, struct rfs_disk_call *call);
void rfs_disk_call_end(struct rfs_disk_health *health, struct rfs_disk_call *call);

static inline bool rfs_disk_is_stalled(const struct rfs_disk_health *health)
{
    return health->stalled[RFS_DISK_READ] || health->stalled[RFS_DISK_CHANGE];
}

#endif
