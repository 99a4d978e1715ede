/* Tells a service manager how the process is doing, by the protocol of sd_notify(3). */
#ifndef RFS_COMMON_NOTIFY_H
#define RFS_COMMON_NOTIFY_H

#include "common/basics.h"

/* Sends lines such as "READY=1", "STOPPING=1" or "MAINPID=42" to $NOTIFY_SOCKET, and does nothing
 * without one. Suits any thread. Returns 0 or -errno, and has logged a failure. */
int rfs_notify(const char *format, ...) RFS_PRINTF(1, 2);

#endif
