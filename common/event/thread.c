#include "common/event/thread.h"

#include "common/basics.h"
#include "common/clock.h"
#include "common/process.h"
#include "common/text.h"

#include <signal.h>
#include <string.h>
#include <time.h>

#define STACK_SIZE (512 * RFS_KIB)

int rfs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;
    int result = pthread_attr_init(&attributes);

    if (result)
        return -result;
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    result = pthread_create(thread, &attributes, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (result == 0)
        pthread_setname_np(*thread, name);
    return -result;
}

bool rfs_thread_join_within(pthread_t thread, uint64_t timeout_us)
{
    struct timespec deadline = rfs_timespec_after(CLOCK_REALTIME, timeout_us);

    if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
        return true;
    pthread_detach(thread);
    return false;
}

bool rfs_thread_is_runnable(pid_t thread)
{
    char path[40];
    char text[256];

    rfs_text_format(path, sizeof(path), "/proc/self/task/%d/status", thread);
    return rfs_read_small_file(path, text, sizeof(text)) > 0 && strstr(text, "\nState:\tR");
}
