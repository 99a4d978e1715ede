/* Starts threads the same way everywhere: named, with a small stack and no signals. */
#ifndef RFS_COMMON_EVENT_THREAD_H
#define RFS_COMMON_EVENT_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* `name` has at most 15 characters. Returns 0 or -errno. */
int rfs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument);
/* Joins the thread. If it does not end in time, detaches it and returns false. */
bool rfs_thread_join_within(pthread_t thread, uint64_t timeout_us);
/* Whether that thread of this process has or awaits a processor. False if /proc does not tell. */
bool rfs_thread_is_runnable(pid_t thread);

#endif
