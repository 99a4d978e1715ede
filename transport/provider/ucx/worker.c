#include "transport/provider/ucx/worker.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

/* A busy worker looks at its other descriptors after this many steps. */
enum { STEPS_A_TURN = 16 };

/* Held while a worker is made, so that new listening sockets are that worker's, and while one is
 * destroyed, so that no descriptor is reused between two looks at it. */
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;

static int create(struct rfs_ucx_worker *worker, struct rfs_error *error)
{
    const ucp_worker_params_t parameters = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                             .thread_mode = UCS_THREAD_MODE_SINGLE };
    ucs_status_t status =
        rfs_ucx_calls.ucp_worker_create(worker->context->handle, &parameters, &worker->handle);

    if (status == UCS_OK)
        status = rfs_ucx_calls.ucp_worker_get_efd(worker->handle, &worker->event_fd);
    if (status == UCS_OK)
        status = rfs_ucx_calls.ucp_worker_get_address(worker->handle, &worker->address,
                                                      &worker->address_size);
    return status == UCS_OK ? 0 : rfs_ucx_fail(error, status, "make a worker");
}

/* A peer that falls silent is given up after six seconds, even while the link is idle. */
static void keep_alive(int socket)
{
    static const struct {
        int level;
        int name;
        int value;
    } options[] = { { IPPROTO_TCP, TCP_KEEPIDLE, 3 },
                    { IPPROTO_TCP, TCP_KEEPINTVL, 1 },
                    { IPPROTO_TCP, TCP_KEEPCNT, 3 },
                    { SOL_SOCKET, SO_KEEPALIVE, 1 } };

    for (size_t i = 0; i < RFS_COUNT_OF(options); i++)
        setsockopt(socket, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

int rfs_ucx_worker_prepare(struct rfs_ucx_worker *worker, struct rfs_ucx *ucx, int socket,
                           struct rfs_error *error)
{
    const union rfs_address local = rfs_socket_local(socket);

    keep_alive(socket);
    if (rfs_ucx_enter(&worker->user, socket, error))
        return -error->code;
    return rfs_ucx_context_get(ucx, &local, &worker->context, error);
}

/* The wait for the lock can outlast the link, and a worker would only make the next one wait. */
static int check_still_wanted(const struct rfs_ucx_worker *worker, struct rfs_error *error)
{
    struct pollfd side = { .fd = worker->user.socket, .events = POLLRDHUP };

    if (poll(&side, 1, 0) <= 0)
        return 0;
    return rfs_fail(error, RFS_NETWORK, ESHUTDOWN, "the link ended before it had a UCX worker");
}

int rfs_ucx_worker_start(struct rfs_ucx_worker *worker, struct rfs_error *error)
{
    struct rfs_ucx_ports before = { 0 };
    bool failed;

    pthread_mutex_lock(&creation_lock);
    failed = check_still_wanted(worker, error) || rfs_ucx_ports_list(&before, error) ||
             create(worker, error) || rfs_ucx_ports_list(&worker->ports, error);
    pthread_mutex_unlock(&creation_lock);
    if (!failed)
        rfs_ucx_ports_narrow(&worker->ports, &before, worker->address, worker->address_size);
    rfs_ucx_ports_forget(&before);
    return failed ? -error->code : 0;
}

void rfs_ucx_worker_stop(struct rfs_ucx_worker *worker)
{
    if (worker->address)
        rfs_ucx_calls.ucp_worker_release_address(worker->handle, worker->address);
    if (worker->handle) {
        pthread_mutex_lock(&creation_lock);
        rfs_ucx_calls.ucp_worker_destroy(worker->handle);
        pthread_mutex_unlock(&creation_lock);
    }
    rfs_ucx_ports_forget(&worker->ports);
    rfs_ucx_leave(&worker->user);
}

static int milliseconds_until(uint64_t due_us)
{
    uint64_t now_us = rfs_now_us();

    if (due_us == RFS_NEVER)
        return -1;
    return due_us > now_us ? (int)rfs_divide_up(due_us - now_us, RFS_MILLISECOND) : 0;
}

bool rfs_ucx_worker_turn(struct rfs_ucx_worker *worker, int wake_fd, uint64_t due_us)
{
    struct pollfd watched[] = { { .fd = worker->user.socket, .events = POLLIN },
                                { .fd = wake_fd, .events = POLLIN },
                                { .fd = worker->event_fd, .events = POLLIN } };
    unsigned steps = 0;
    eventfd_t wakeups;
    bool idle;

    while (steps < STEPS_A_TURN && rfs_ucx_calls.ucp_worker_progress(worker->handle))
        steps++;
    idle = steps == 0 && rfs_ucx_calls.ucp_worker_arm(worker->handle) == UCS_OK;
    poll(watched, RFS_COUNT_OF(watched), idle ? milliseconds_until(due_us) : 0);
    if (watched[1].revents)
        eventfd_read(wake_fd, &wakeups);
    return watched[0].revents != 0;
}
