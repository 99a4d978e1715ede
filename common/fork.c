#include "common/fork.h"

#include "common/clock.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_DELAY_US (250 * RFS_MILLISECOND)

/* What a descriptor led to when it was noted. The application may have its number by now. */
struct noted_file {
    dev_t device;
    ino_t inode; /* 0 for none */
};

static pthread_rwlock_t delay = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next three */
static bool holds_delay;
static struct noted_file *files; /* by descriptor */
static size_t file_count;
static unsigned generation;

static void before_fork(void)
{
    uint64_t until_us = rfs_now_us() + LONGEST_DELAY_US;
    const struct timespec until = rfs_timespec_of(until_us);
    bool locked = pthread_rwlock_clockwrlock(&delay, CLOCK_MONOTONIC, &until) == 0;

    pthread_mutex_lock(&lock);
    holds_delay = locked;
}

static void in_parent(void)
{
    if (holds_delay)
        pthread_rwlock_unlock(&delay);
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    struct stat status;

    for (size_t fd = 0; fd < file_count; fd++) {
        if (files[fd].inode && fstat((int)fd, &status) == 0 && status.st_dev == files[fd].device &&
            status.st_ino == files[fd].inode)
            close((int)fd);
        files[fd].inode = 0;
    }
    generation++;
    delay = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

unsigned rfs_fork_generation(void)
{
    return generation;
}

void rfs_fork_forbid(void)
{
    pthread_mutex_lock(&lock);
}

void rfs_fork_allow(void)
{
    pthread_mutex_unlock(&lock);
}

void rfs_fork_delay_begin(void)
{
    pthread_rwlock_rdlock(&delay);
}

void rfs_fork_delay_end(void)
{
    pthread_rwlock_unlock(&delay);
}

/* Without memory the child keeps the descriptor, until it ends or runs another program. */
void rfs_fork_close_in_child(int fd)
{
    struct stat status;

    if (fstat(fd, &status))
        return;
    if ((size_t)fd >= file_count) {
        size_t count = 2 * (size_t)fd + 1;
        struct noted_file *grown = reallocarray(files, count, sizeof(*files));

        if (!grown)
            return;
        memset(grown + file_count, 0, (count - file_count) * sizeof(*files));
        files = grown;
        file_count = count;
    }
    files[fd] = (struct noted_file){ status.st_dev, status.st_ino };
}

void rfs_fork_forget(int fd)
{
    if ((size_t)fd < file_count)
        files[fd].inode = 0;
}

int rfs_fork_safe_socket(int family, int type, int protocol)
{
    int fd;

    rfs_fork_forbid();
    fd = socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
    if (fd < 0)
        fd = -errno;
    else
        rfs_fork_close_in_child(fd);
    rfs_fork_allow();
    return fd;
}
