#include "tests/fuzz/world.h"

#include "common/address.h"
#include "common/event/workqueue.h"
#include "common/log.h"
#include "tests/fuzz/fuzz.h"
#include "transport/proto/auth.h"

#include <errno.h>
#include <liburing.h>
#include <netdb.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

/* The Makefile finds the wrapped names by this macro. */
#define WRAP(name)                                                                                 \
    __typeof__(name) __real_##name;                                                                \
    __typeof__(name) __wrap_##name

WRAP(bind);
WRAP(connect);
WRAP(epoll_wait);
WRAP(fdatasync);
WRAP(getaddrinfo);
WRAP(io_uring_queue_init);
WRAP(rfs_workqueue_create);
WRAP(rfs_workqueue_destroy);
WRAP(rfs_workqueue_submit);
WRAP(rfs_log);
WRAP(rfs_now_us);
WRAP(timerfd_settime);

#define NAP_US (10 * RFS_MILLISECOND)
#define MAX_BUSY_TURNS 100000

struct rfs_workqueue {
    unsigned unfinished;
};

struct rfs_loop *world_loop;
void (*world_accept)(int fd, uint16_t port);

static const struct sockaddr_un door = { .sun_family = AF_UNIX, .sun_path = "door" };
static _Atomic uint64_t clock_us = 1000 * RFS_SECOND;
static enum { SKIP_TIME, NOTE_IDLE, WAIT } when_idle;
static bool idle;

void world_start(void)
{
    struct rfs_error error;

    if (world_loop)
        return;
    fuzz_enter_scratch();
    REQUIRE(signal(SIGIO, SIG_IGN) != SIG_ERR && signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    REQUIRE(rfs_auth_start(&error) == 0 && rfs_loop_create(&world_loop) == 0);
}

uint64_t __wrap_rfs_now_us(void)
{
    return ++clock_us;
}

int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *value,
                           struct itimerspec *old)
{
    (void)fd, (void)flags, (void)value, (void)old;
    return 0;
}

int __wrap_epoll_wait(int fd, struct epoll_event *events, int max, int timeout)
{
    int count = __real_epoll_wait(fd, events, max, timeout && when_idle == WAIT);

    idle = timeout && count == 0;
    if (idle && when_idle == SKIP_TIME)
        clock_us += NAP_US;
    return count;
}

void world_settle(void)
{
    unsigned turns = 0;

    when_idle = NOTE_IDLE;
    do {
        rfs_loop_turn(world_loop);
        REQUIRE(++turns < MAX_BUSY_TURNS);
    } while (!idle);
    when_idle = SKIP_TIME;
}

void world_pass_time(uint64_t duration_us)
{
    clock_us += duration_us;
    world_settle();
}

void world_wait_for_threads(void)
{
    when_idle = WAIT;
    rfs_loop_turn(world_loop);
    when_idle = SKIP_TIME;
}

static int unix_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    REQUIRE(fd >= 0);
    return fd;
}

static void replace_descriptor(int fd, int replacement)
{
    REQUIRE(dup2(replacement, fd) == fd);
    close(replacement);
}

int __wrap_bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    if (address.__sockaddr__->sa_family == AF_UNIX)
        return __real_bind(fd, address, length);
    replace_descriptor(fd, unix_socket());
    return __real_bind(fd, (const struct sockaddr *)&door, sizeof(door));
}

int world_connect(void)
{
    int fd = unix_socket();

    REQUIRE(__real_connect(fd, (const struct sockaddr *)&door, sizeof(door)) == 0);
    return fd;
}

int __wrap_connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    int ends[2];

    (void)length;
    if (address.__sockaddr__->sa_family == AF_UNIX || !world_accept) {
        errno = ECONNREFUSED;
        return -1;
    }
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    replace_descriptor(fd, ends[0]);
    world_accept(ends[1], ntohs(address.__sockaddr_in__->sin_port));
    return 0;
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    struct addrinfo numeric = *hints;

    numeric.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
    return __real_getaddrinfo(host, service, &numeric, found);
}

int __wrap_fdatasync(int fd)
{
    (void)fd;
    return 0;
}

int __wrap_io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    (void)entries, (void)ring, (void)flags;
    return -ENOSYS;
}

int __wrap_rfs_workqueue_create(struct rfs_loop *loop, const char *name, unsigned max_threads,
                                struct rfs_workqueue **out)
{
    (void)loop, (void)name, (void)max_threads;
    *out = calloc(1, sizeof(**out));
    return *out ? 0 : -ENOMEM;
}

void __wrap_rfs_workqueue_destroy(struct rfs_workqueue *workqueue)
{
    while (workqueue->unfinished)
        rfs_loop_turn(world_loop);
    free(workqueue);
}

static void finish_work(struct rfs_task *task)
{
    struct rfs_work *work = container_of(task, struct rfs_work, finish);

    work->workqueue->unfinished--;
    work->done(work);
}

/* The work and its end take a turn each, so that other things can come between. */
static void run_work(struct rfs_task *task)
{
    struct rfs_work *work = container_of(task, struct rfs_work, finish);

    work->run(work);
    task->run = finish_work;
    rfs_loop_post(world_loop, task);
}

void __wrap_rfs_workqueue_submit(struct rfs_workqueue *workqueue, struct rfs_work *work)
{
    workqueue->unfinished++;
    work->workqueue = workqueue;
    work->patient = false;
    work->finish.run = run_work;
    rfs_loop_post(world_loop, &work->finish);
}

RFS_PRINTF(1, 2) void __wrap_rfs_log(const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    if (getenv("FUZZ_LOG"))
        __real_rfs_log("%s", message);
}
