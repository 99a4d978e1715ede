/* async_reader FILE HOW [exit]: submits one asynchronous O_DIRECT read on SIGUSR1, and then waits
 * for its result, or exits at once.
 *
 * HOW is aio, thread (native AIO from a thread that ends), uring or sqpoll. It prints "open" and
 * "submitted", and its status is 0 if the read succeeds.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LENGTH = 4096, NOT_ALLOWED = 77 };

static _Alignas(LENGTH) char buffer[LENGTH];
static int file;
static aio_context_t context;
static struct io_uring_params layout;
static int ring = -1;
static char *queues;

static void *submit_aio(void *unused)
{
    static struct iocb request = { .aio_nbytes = LENGTH };
    struct iocb *list = &request;

    request.aio_fildes = (unsigned)file;
    request.aio_buf = (unsigned long)buffer;
    syscall(SYS_io_setup, 1, &context);
    syscall(SYS_io_submit, context, 1, &list);
    return unused;
}

static void submit_uring(void)
{
    const int access = PROT_READ | PROT_WRITE;
    struct io_uring_sqe *request = mmap(NULL, LENGTH, access, MAP_SHARED, ring, IORING_OFF_SQES);

    queues = mmap(NULL, LENGTH, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    *request = (struct io_uring_sqe){
        .opcode = IORING_OP_READ, .fd = file, .addr = (unsigned long)buffer, .len = LENGTH
    };
    __atomic_store_n((unsigned *)(queues + layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    syscall(SYS_io_uring_enter, ring, 1, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0);
}

static long await_result(void)
{
    struct io_event event = { 0 };

    if (ring < 0)
        return syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 ? event.res : -1;
    syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    return ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res;
}

int main(int count, char **arguments)
{
    const char *how = arguments[2];
    pthread_t thread;
    sigset_t start;

    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);
    file = open(arguments[1], O_RDONLY | O_DIRECT);
    layout.flags = strcmp(how, "sqpoll") == 0 ? IORING_SETUP_SQPOLL : 0;
    if (layout.flags || strcmp(how, "uring") == 0) {
        ring = (int)syscall(SYS_io_uring_setup, 1, &layout);
        if (ring < 0)
            _exit(NOT_ALLOWED);
    }
    dprintf(STDOUT_FILENO, "open\n");
    sigwaitinfo(&start, NULL);
    if (ring >= 0)
        submit_uring();
    else if (strcmp(how, "aio") == 0)
        submit_aio(NULL);
    else if (pthread_create(&thread, NULL, submit_aio, NULL) == 0)
        pthread_join(thread, NULL);
    dprintf(STDOUT_FILENO, "submitted\n");
    _exit(count == 3 && await_result() != LENGTH);
}
