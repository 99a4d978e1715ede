/* Keeps the most processor time that the main thread has used from one epoll_wait to the next, in
 * the file LOOP_TURNS/PID, as a native 64-bit count of nanoseconds. Write zero there to start anew.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static uint64_t processor_ns(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

static _Atomic uint64_t *map_record(void)
{
    char path[PATH_MAX];
    void *record;
    int fd;

    snprintf(path, sizeof(path), "%s/%d", getenv("LOOP_TURNS"), getpid());
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    record = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (record == MAP_FAILED || ftruncate(fd, sizeof(uint64_t)))
        abort();
    close(fd);
    return record;
}

int epoll_wait(int fd, struct epoll_event *events, int maxevents, int timeout)
{
    static _Atomic uint64_t *longest_ns;
    static pid_t owner;
    static uint64_t woke_ns;
    uint64_t turn_ns;
    int result;

    if (gettid() != getpid())
        return epoll_pwait(fd, events, maxevents, timeout, NULL);
    turn_ns = processor_ns() - woke_ns;
    if (!longest_ns || owner != getpid())
        longest_ns = map_record();
    else if (turn_ns > *longest_ns)
        *longest_ns = turn_ns;
    owner = getpid();
    result = epoll_pwait(fd, events, maxevents, timeout, NULL);
    woke_ns = processor_ns();
    return result;
}
