/* Delivers signals as callbacks on a loop.
 *
 * Threads: the loop's thread only. Start it before any other thread that does not block the
 *          signals, or the kernel may deliver them to that thread instead.
 */
#ifndef RFS_COMMON_EVENT_SIGNALS_H
#define RFS_COMMON_EVENT_SIGNALS_H

#include "common/event/loop.h"

#include <signal.h>

struct rfs_signals {
    void (*caught)(struct rfs_signals *signals, int number);
    struct rfs_watch watch;
};

/* `numbers` ends with 0. Also ignores SIGPIPE. Returns 0 or -errno. */
int rfs_signals_start(struct rfs_signals *signals, struct rfs_loop *loop, const int *numbers);
void rfs_signals_stop(struct rfs_signals *signals, struct rfs_loop *loop);

#endif
