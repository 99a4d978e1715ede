#include "common/event/thread.h"

#include "common/basics.h"

#include <signal.h>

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
