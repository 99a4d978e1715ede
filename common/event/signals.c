#include "common/event/signals.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

static void signals_ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_signals *signals = container_of(watch, struct rfs_signals, watch);
    struct signalfd_siginfo information;

    (void)events;
    if (read(watch->fd, &information, sizeof(information)) == sizeof(information))
        signals->caught(signals, (int)information.ssi_signo);
}

int rfs_signals_start(struct rfs_signals *signals, struct rfs_loop *loop, const int *numbers)
{
    sigset_t set;
    int result;

    (void)signal(SIGPIPE, SIG_IGN);
    sigemptyset(&set);
    for (; *numbers; numbers++)
        sigaddset(&set, *numbers);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    signals->watch.ready = signals_ready;
    signals->watch.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals->watch.fd < 0)
        return -errno;
    result = rfs_watch_start(loop, &signals->watch, EPOLLIN);
    if (result)
        close(signals->watch.fd);
    return result;
}

void rfs_signals_stop(struct rfs_signals *signals, struct rfs_loop *loop)
{
    if (!signals->watch.active)
        return;
    rfs_watch_stop(loop, &signals->watch);
    close(signals->watch.fd);
}
