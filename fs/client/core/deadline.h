/* The one rule by which requests time out.
 *
 * A request's deadline is the `timeout` option's time after its arrival, whatever it waits for, and
 * nothing moves it. Past its deadline a request goes on only while what it waits for is advancing.
 */
#ifndef RFS_FS_CLIENT_CORE_DEADLINE_H
#define RFS_FS_CLIENT_CORE_DEADLINE_H

#include "common/clock.h"
#include "fs/client/core/settings.h"

/* However short the timeout, a server that has been asked for a name gets this long to answer. */
#define RFS_TIME_TO_ANSWER_US (2 * RFS_SECOND)

/* `advanced_us` is when the thing that the request waits for last moved on, or 0. */
static inline bool rfs_is_overdue(const struct rfs_client_settings *settings, uint64_t arrived_us,
                                  uint64_t advanced_us)
{
    uint64_t longest_pause_us = rfs_clamp(settings->timeout_us, RFS_SECOND, 10 * RFS_SECOND);
    uint64_t now = rfs_now_us();

    return now - arrived_us >= settings->timeout_us &&
           (advanced_us <= arrived_us || now - advanced_us >= longest_pause_us);
}

#endif
