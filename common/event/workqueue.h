/* Threads that do blocking or heavy work for a loop. More start as needed, up to a limit.
 *
 * Threads:  call in only from the loop's thread.
 * Lifetime: a job belongs to the crew from submit until its `done`.
 */
#ifndef RFS_COMMON_EVENT_WORKQUEUE_H
#define RFS_COMMON_EVENT_WORKQUEUE_H

#include "common/event/loop.h"

struct rfs_crew;

struct rfs_job {
    void (*work)(struct rfs_job *job); /* on a crew thread */
    void (*done)(struct rfs_job *job); /* then on the loop's thread */
    struct rfs_crew *crew;
    struct rfs_list in_queue;
    struct rfs_task finish;
};

int rfs_crew_create(struct rfs_loop *loop, const char *name, unsigned most_threads,
                    struct rfs_crew **out);
/* Turns the loop until every job is done, so do not call it from a callback. */
void rfs_crew_destroy(struct rfs_crew *crew);

/* Jobs start in order. */
void rfs_crew_submit(struct rfs_crew *crew, struct rfs_job *job);

/* The number of processors that this process may use. */
unsigned rfs_processor_count(void);

#endif
