#include "transport/provider/tcp/pollers.h"

#include "common/event/thread.h"
#include "common/event/workqueue.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

/* A thread moves about 40 Gb/s. The least is one for each of a server's usual links. */
enum { MIN_THREADS = 4, MAX_THREADS = 32 };

static int arm(struct rfs_polled_socket *socket, int operation, int event)
{
    struct epoll_event wanted = { .events = (uint32_t)event | EPOLLONESHOT, .data.ptr = socket };

    return epoll_ctl(socket->pollers->epoll_fd, operation, socket->fd, &wanted) ? -errno : 0;
}

/* Returns 0 once the socket waits again, or -errno. */
static int serve(struct rfs_polled_socket *socket)
{
    const struct rfs_pollers *pollers = socket->pollers;
    int result;

    pthread_mutex_lock(&socket->lock);
    do
        result = socket->step(socket);
    while (result == RFS_POLL_AGAIN && pollers->socket_count <= pollers->thread_count);
    /* With more sockets than threads, one that could go on queues behind the others. */
    if (result >= 0)
        result = arm(socket, EPOLL_CTL_MOD, result == RFS_POLL_AGAIN ? EPOLLIN | EPOLLOUT : result);
    pthread_mutex_unlock(&socket->lock);
    return result;
}

/* Returns whether the calling thread is now one too many. */
static bool stop(struct rfs_pollers *pollers, struct rfs_polled_socket *socket, int result)
{
    bool ends_thread;

    epoll_ctl(pollers->epoll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
    pthread_mutex_lock(&pollers->lock);
    ends_thread = pollers->thread_count > --pollers->socket_count;
    pollers->thread_count -= ends_thread;
    pthread_mutex_unlock(&pollers->lock);
    socket->result = result;
    socket->ends_thread = ends_thread;
    socket->thread = pthread_self();
    rfs_loop_post(pollers->loop, &socket->finish);
    return ends_thread;
}

static void *poll_sockets(void *argument)
{
    struct rfs_pollers *pollers = argument;

    for (;;) {
        struct epoll_event event;
        int result = epoll_wait(pollers->epoll_fd, &event, 1, -1) == 1 ? serve(event.data.ptr) : 0;

        if (result && stop(pollers, event.data.ptr, result))
            return NULL;
    }
}

static void drop_user(struct rfs_pollers *pollers)
{
    if (--pollers->user_count == 0)
        close(pollers->epoll_fd);
}

static void finish(struct rfs_task *task)
{
    struct rfs_polled_socket *socket = container_of(task, struct rfs_polled_socket, finish);

    if (socket->ends_thread)
        pthread_join(socket->thread, NULL);
    drop_user(socket->pollers);
    socket->stopped(socket, socket->result);
}

/* Needs the lock. If no thread can be started, those that there are will do. */
static int add_thread(struct rfs_pollers *pollers)
{
    pthread_t thread;
    int result;

    if (pollers->thread_count == pollers->max_threads)
        return 0;
    result = rfs_thread_start(&thread, pollers->thread_name, poll_sockets, pollers);
    pollers->thread_count += result == 0;
    return pollers->thread_count ? 0 : result;
}

int rfs_pollers_add(struct rfs_pollers *pollers, struct rfs_polled_socket *socket, int event)
{
    int result;

    assert(rfs_loop_is_current(pollers->loop));
    if (pollers->user_count == 0 && (pollers->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return -errno;
    pollers->user_count++;
    socket->pollers = pollers;
    socket->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    socket->finish.run = finish;
    pthread_mutex_lock(&pollers->lock);
    result = arm(socket, EPOLL_CTL_ADD, event);
    if (result == 0 && (result = add_thread(pollers)))
        epoll_ctl(pollers->epoll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
    pollers->socket_count += result == 0;
    pthread_mutex_unlock(&pollers->lock);
    if (result)
        drop_user(pollers);
    return result;
}

void rfs_pollers_init(struct rfs_pollers *pollers, struct rfs_loop *loop, const char *thread_name)
{
    *pollers = (struct rfs_pollers){
        .loop = loop,
        .thread_name = thread_name,
        .max_threads = (unsigned)rfs_clamp(rfs_processor_count(), MIN_THREADS, MAX_THREADS),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
}
