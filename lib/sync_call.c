#include "lib/library.h"

#include <errno.h>
#include <unistd.h>

int rfs_library_check_process(const struct rdmafs_client *client)
{
    if (client->process == getpid())
        return 0;
    return rfs_library_refuse(ECHILD, "a client does not work after fork; connect again");
}

int rfs_library_forbid_cancel(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

void rfs_library_allow_cancel(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

static void arrive(struct rfs_task *task)
{
    struct rfs_errand *errand = RFS_OWNER(task, struct rfs_errand, task);

    errand->start(errand);
}

int rfs_errand_run(struct rfs_errand *errand)
{
    RFS_NOT_CANCELLABLE;

    if (rfs_library_check_process(errand->client))
        return -ECHILD;
    sem_init(&errand->finished, 0, 0);
    errand->task.run = arrive;
    rfs_loop_post(errand->client->loop, &errand->task);
    while (sem_wait(&errand->finished))
        continue;
    sem_destroy(&errand->finished);
    return errand->result < 0 ? rfs_library_fail(&errand->error) : errand->result;
}

void rfs_errand_finish(struct rfs_errand *errand, int result)
{
    errand->result = result;
    sem_post(&errand->finished);
}

int rfs_errand_about(struct rdmafs_client *client, void (*start)(struct rfs_errand *errand),
                     void *subject)
{
    struct rfs_errand errand = { .start = start, .client = client, .subject = subject };

    return rfs_errand_run(&errand);
}
