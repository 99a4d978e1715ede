#include "tools/ctl/compare/parallel.h"

#include "common/event/thread.h"

#include <stdatomic.h>

/* Half of what a server runs at once for one session. */
enum { THREADS = 8 };

struct run {
    size_t count;
    rfs_parallel_job *job;
    void *context;
    atomic_size_t next;
    atomic_bool failed;
    struct rfs_error *error; /* written by the thread that sets `failed` */
};

static void *work(void *argument)
{
    struct run *run = argument;
    struct rfs_error error;

    for (size_t index; !run->failed && (index = run->next++) < run->count;) {
        if (run->job(run->context, index, &error) && !atomic_exchange(&run->failed, true))
            *run->error = error;
    }
    return NULL;
}

int rfs_parallel_run(size_t count, rfs_parallel_job *job, void *context, struct rfs_error *error)
{
    struct run run = { .count = count, .job = job, .context = context, .error = error };
    pthread_t threads[THREADS - 1];
    size_t started = 0;

    /* The caller works too, so a thread that cannot be started costs only time. */
    while (started + 1 < rfs_min(count, THREADS) &&
           rfs_thread_start(&threads[started], "rdmafs-compare", work, &run) == 0)
        started++;
    work(&run);
    while (started)
        pthread_join(threads[--started], NULL);
    return run.failed ? -error->code : 0;
}
