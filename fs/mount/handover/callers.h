/* Tells whether the caller of a waiting request has been killed, or is exiting.
 *
 * The kernel does not say so, and holds such a caller until the request is answered. So its thread
 * is looked up in /proc: once for all its requests, and less often the longer it waits.
 *
 * Threads: one. Lifetime: it starts zeroed.
 */
#ifndef RFS_FS_MOUNT_HANDOVER_CALLERS_H
#define RFS_FS_MOUNT_HANDOVER_CALLERS_H

#include "common/table.h"
#include "fs/mount/handover/inflight.h"

#define RFS_MAX_HELD_PROCESSES 64

struct rfs_callers {
    struct rfs_table by_thread;
    uint64_t swept_us;
    uint64_t searched_us; /* when all processes were last searched for those held in their exit */
    uint64_t held[RFS_MAX_HELD_PROCESSES]; /* the ids that it found, and then zeros */
};

/* Whether the request is known to be of no more use to its caller. The answer may be half a second
 * old. It is false for a caller outside this process's pid namespace. */
bool rfs_callers_is_ending(struct rfs_callers *callers, const struct rfs_inflight *inflight,
                           const struct rfs_inflight_entry *entry, uint64_t now_us);
/* Forgets every caller, and frees the memory. */
void rfs_callers_clear(struct rfs_callers *callers);

#endif
