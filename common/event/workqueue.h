/* Threads that do blocking or heavy work for a loop. More start as needed, up to a limit, and
 * all but one end when they have been idle for a while.
 *
 * Waking a thread costs more than most bookkeeping, so work is handed over in batches. For all that
 * it submits at once the loop wakes one thread, which wakes or starts the others. Work that is
 * `patient` comes back together with other work.
 *
 * Threads:  call in only from the loop's thread.
 * Lifetime: a work item belongs to the workqueue from submit until its `done`.
 */
#ifndef RFS_COMMON_EVENT_WORKQUEUE_H
#define RFS_COMMON_EVENT_WORKQUEUE_H

#include "common/event/loop.h"

#include <sys/types.h>

#define RFS_WORK_PATIENCE_US (10 * RFS_MILLISECOND)

struct rfs_workqueue;

struct rfs_work {
    void (*run)(struct rfs_work *work);  /* on a workqueue thread */
    void (*done)(struct rfs_work *work); /* then on the loop's thread */
    /* Its `done` may wait RFS_WORK_PATIENCE_US for other patient work to end. That wait takes up a
     * thread. */
    bool patient;
    /* Its `done` waits for the loop's next turn, which the owner must cause. Not with `patient`. */
    bool quiet;

    struct rfs_workqueue *workqueue;
    struct rfs_work *next_in_batch;
    bool has_run;
    struct rfs_list in_queue;
    struct rfs_task finish;
    _Atomic pid_t thread; /* its id, while the work item runs */
};

int rfs_workqueue_create(struct rfs_loop *loop, const char *name, unsigned max_threads,
                         struct rfs_workqueue **out);
/* Turns the loop until every work item is done, so do not call it from a callback. */
void rfs_workqueue_destroy(struct rfs_workqueue *workqueue);

/* How long a thread stays without work; 10 s at first. Call it before the first submit. */
void rfs_workqueue_set_idle_time(struct rfs_workqueue *workqueue, uint64_t idle_us);

/* Work items start in order. */
void rfs_workqueue_submit(struct rfs_workqueue *workqueue, struct rfs_work *work);
/* The submitted work item is patient no longer. */
void rfs_work_hurry(struct rfs_work *work);
/* Whether a submitted work item waits for something other than a processor at this moment: its
 * thread sleeps, or other work has taken every thread. It reads /proc, so call it rarely. */
bool rfs_work_is_blocked(const struct rfs_work *work);

/* The number of processors that this process may use. */
unsigned rfs_processor_count(void);

#endif
