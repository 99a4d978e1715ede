#include "fs/mount/supervisor/stall.h"

#define MAX_STOPPED_US (400 * RFS_MILLISECOND)
#define MAX_BLOCKED_US (2 * RFS_SECOND)
/* Waits for memory are of this kind. A cgroup above its memory.high sleeps 2 s at a time. */
#define MAX_UNINTERRUPTIBLE_US (5 * RFS_SECOND)
#define MAX_PROCESSOR_US (10 * RFS_SECOND)
/* Far slower than any machine restores or rewrites a state log. */
#define LOG_BYTES_PER_US 4

enum rfs_stall_verdict rfs_stall_judge(struct rfs_stall *stall,
                                       const struct rfs_worker_sample *sample, uint64_t log_bytes)
{
    const struct rfs_worker_sample last = stall->sampled ? stall->last : *sample;
    /* The sum falls when a thread ends, and leaps after a sample that has missed one. */
    uint64_t used_us = sample->processor_us - rfs_min(last.processor_us, sample->processor_us);

    stall->sampled = true;
    stall->last = *sample;
    stall->processor_us += rfs_min(used_us, RFS_SECOND);
    /* A tracer such as strace stops a thread all the time, but lets it run in between. */
    stall->stopped_us = sample->stopped && !used_us ? stall->stopped_us + RFS_STALL_SAMPLE_US : 0;
    /* A worker that is swapping sleeps nearly always, but gets one page after another. */
    if (sample->faults != last.faults)
        stall->blocked_us = 0;
    else if (!sample->runnable)
        stall->blocked_us += RFS_STALL_SAMPLE_US;

    if (stall->stopped_us >= MAX_STOPPED_US)
        return RFS_STALL_STOPPED;
    if (!sample->runnable &&
        stall->blocked_us >= (sample->uninterruptible ? MAX_UNINTERRUPTIBLE_US : MAX_BLOCKED_US))
        return RFS_STALL_BLOCKED;
    if (stall->processor_us >= MAX_PROCESSOR_US + log_bytes / LOG_BYTES_PER_US)
        return RFS_STALL_SPINNING;
    return RFS_STALL_BUSY;
}
