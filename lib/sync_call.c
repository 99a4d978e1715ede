#include "lib/library.h"

#include "common/fork.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

int rfs_library_check_process(const struct rdmafs_client *client)
{
    if (client->process == getpid() && client->fork_generation == rfs_fork_generation())
        return 0;
    return rfs_library_refuse(ECHILD, "a client does not work after fork; connect again");
}

/* While one thread chooses jansson's seed the others spin, and in a child they would for ever. */
void rfs_library_seed_json(void)
{
    rfs_fork_forbid();
    json_object_seed(0);
    rfs_fork_allow();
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

static void start_on_loop(struct rfs_task *task)
{
    struct rfs_sync_call *call = container_of(task, struct rfs_sync_call, task);

    call->start(call);
}

int rfs_sync_call_run(struct rfs_sync_call *call)
{
    RFS_NOT_CANCELLABLE;

    if (rfs_library_check_process(call->client))
        return -ECHILD;
    sem_init(&call->finished, 0, 0);
    call->task.run = start_on_loop;
    rfs_loop_post(call->client->loop, &call->task);
    while (sem_wait(&call->finished))
        continue;
    sem_destroy(&call->finished);
    return call->result < 0 ? rfs_library_fail(&call->error) : call->result;
}

void rfs_sync_call_finish(struct rfs_sync_call *call, int result)
{
    assert(rfs_loop_is_current(call->client->loop));
    call->result = result;
    sem_post(&call->finished);
}

int rfs_sync_call_simple(struct rdmafs_client *client, void (*start)(struct rfs_sync_call *call),
                         void *subject)
{
    struct rfs_sync_call call = { .start = start, .client = client, .subject = subject };

    return rfs_sync_call_run(&call);
}
