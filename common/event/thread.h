/* Starts threads the same way everywhere: named, with a small stack and no signals. */
#ifndef RFS_COMMON_EVENT_THREAD_H
#define RFS_COMMON_EVENT_THREAD_H

#include <pthread.h>

/* `name` has at most 15 characters. Returns 0 or -errno. */
int rfs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument);

#endif
